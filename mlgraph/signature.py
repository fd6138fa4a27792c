"""What a graph takes and gives, and the named sizes that follow from the shapes of its feeds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from mlgraph.ir import dims
from mlgraph.ir.compiled import compiled_shapes
from mlgraph.ir.dims import Condition, Expr, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]


class Descriptor(NamedTuple):
    data_type: DataType
    shape: Shape

    def __repr__(self) -> str:
        return f"{self.data_type}{list(self.shape)}"


class Signature(NamedTuple):
    inputs: Mapping[str, Descriptor]
    outputs: Mapping[str, Descriptor]
    # What the named sizes must meet, each with its complaint.
    conditions: Mapping[Condition, str]
    names: tuple[str, ...]
    # The inputs that are updated in place.
    states: tuple[str, ...]
    # The message of each word of the STATUS output.
    checks: tuple[str, ...]


class Sized(NamedTuple):
    """The value of each named dimension in a run, and the shape of each output."""

    sizes: dict[str, int]
    outputs: Shapes


class Sizer:
    """Reads each size from one input and then compares all shapes at once. It looks for a cause only if they differ."""

    def __init__(self, signature: Signature) -> None:
        self._inputs, self._outputs, conditions, self._names, *_ = signature
        self._guards = Guards(conditions=conditions)
        self._sources = {dim: (name, axis) for dim, name, axis in self._named_axes()}
        self._shapes = compiled_shapes(x.shape for x in (*self._inputs.values(), *self._outputs.values()))

    def sized(self, shapes: Shapes, given: Mapping[str, int]) -> Sized:
        """Raises TypeError unless the inputs' shapes, and the sizes that are `given`, fit the graph."""
        sizes = {dim: shapes[name][axis] for dim, (name, axis) in self._sources.items() if axis < len(shapes[name])}
        sizes |= given
        if (
            all(map(sizes.__contains__, self._names))
            and all(map(_is_size, sizes.values()))
            and self._guards.hold(sizes)
        ):
            found, count = self._shapes(sizes), len(self._inputs)
            if found[:count] == list(map(shapes.__getitem__, self._inputs)):
                return Sized(sizes, dict(zip(self._outputs, found[count:], strict=True)))
        raise TypeError(next(self._faults(shapes, given)))

    def _named_axes(self) -> Iterator[tuple[str, str, int]]:
        """Each axis of an input that is a named dimension and nothing more: that name, the input's, and the axis."""
        for name, (_, shape) in self._inputs.items():
            for axis, dim in enumerate(shape):
                if isinstance(dim, Expr) and (atom := dim.atom) is not None and atom.kind == "name":
                    yield atom.name, name, axis

    def _faults(self, shapes: Shapes, given: Mapping[str, int]) -> Iterator[str]:
        """Only the first is sure to make sense."""

        def misfit(name: str) -> str:
            return f"input {name!r} must have shape {list(self._inputs[name].shape)}, not {list(shapes[name])}"

        yield from (misfit(name) for name, (_, shape) in self._inputs.items() if len(shape) != len(shapes[name]))
        sizes, sources = dict(given), dict.fromkeys(given, "sizes")
        for dim, name, axis in self._named_axes():
            source, size = sources.setdefault(dim, f"input {name!r}"), shapes[name][axis]
            if sizes.setdefault(dim, size) != size:
                yield f"dimension {dim!r} is {sizes[dim]} in {source} but {size} in input {name!r}"
        if missing := set(self._names) - sizes.keys():
            yield f"no input gives the dimensions {sorted(missing)}: pass them as sizes="
        for dim, size in sizes.items():
            if not _is_size(size):
                yield f"dimension {dim!r} is {size!r} in {sources[dim]}, but must be a positive int32"
        self._guards.enforce(sizes)
        yield from (misfit(name) for name, x in self._inputs.items() if shapes[name] != dims.concrete(x.shape, sizes))


def _is_size(size: object) -> bool:
    return isinstance(size, int) and 1 <= size <= dims.MAX_SIZE
