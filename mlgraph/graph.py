"""MLGraph: a compiled graph and the signature that its feeds must fit."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import NamedTuple, Self

from mlgraph.errors import InvalidStateError
from mlgraph.ir import dims
from mlgraph.ir.dims import Condition, Expr, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.spelling import EitherSpelling
from mlgraph.tensor import MLTensor
from mlgraph.variants import Source, Variants

# The hidden output that holds the outcome of the graph's checks. Users' names are never empty.
STATUS = ""


class Descriptor(NamedTuple):
    data_type: DataType
    shape: Shape

    def __repr__(self) -> str:
        return f"{self.data_type}{list(self.shape)}"


class Sized(NamedTuple):
    """The value of each named dimension in a run, and the type and shape of each output."""

    sizes: dict[str, int]
    outputs: dict[str, tuple[DataType, tuple[int, ...]]]


class Signature(NamedTuple):
    """What a graph takes and gives."""

    inputs: Mapping[str, Descriptor]
    outputs: Mapping[str, Descriptor]
    # What the named sizes must meet, each with its complaint.
    conditions: Mapping[Condition, str]
    names: tuple[str, ...]
    # The inputs that are updated in place.
    states: tuple[str, ...]
    # The message of each word of the STATUS output.
    checks: tuple[str, ...]


class GraphRecord(NamedTuple):
    """A graph as plain data, apart from its weights."""

    signature: Signature
    source: Source


# What `mlgraph.cache.decode` must be given to read a GraphRecord.
GRAPH_RECORDS = (Descriptor, Signature, Source, GraphRecord)


class MLGraph(EitherSpelling):
    """Made by `MLGraphBuilder.build`. Its memory goes with `destroy`, a `with` block or garbage collection."""

    def __init__(self, context: object, signature: Signature, variants: Variants) -> None:
        self._context = context
        self._signature = signature
        self._variants: Variants | None = variants
        self._inputs, self._outputs, conditions, _, self._states, self._checks = signature
        self._guards = Guards(conditions=conditions)
        self._names = frozenset(signature.names)
        # For each input, the first that has the same declared shape.
        first: dict[Shape, str] = {}
        self._alike = {name: first.setdefault(shape, name) for name, (_, shape) in self._inputs.items()}
        # The tensors that `MLContext.bind` has taken out of the inputs, and their distinct shapes.
        self._bound: dict[str, MLTensor] = {}
        self._bound_shapes: dict[str, tuple[int, ...]] = {}
        self._derived: weakref.WeakSet[MLGraph] = weakref.WeakSet()
        # The shapes and sizes of the last run, with the sizes and the outputs that they gave.
        self._last: tuple[object, Sized] | None = None

    @property
    def inputs(self) -> Mapping[str, Descriptor]:
        """What each run must be given. Inputs of fixed shape that no output depends on are left out."""
        return self._inputs

    @property
    def outputs(self) -> Mapping[str, Descriptor]:
        return self._outputs

    def record(self) -> GraphRecord:
        """The graph as plain data and `Weights`, from which `MLContext.restore` makes it again. See `mlgraph.cache`."""
        return GraphRecord(self._signature, self._live().source)

    def destroy(self) -> None:
        """Release the graph's weights and working memory. Work already dispatched is unaffected."""
        self._variants, self._bound = None, {}
        for graph in list(self._derived):
            graph.destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def __repr__(self) -> str:
        return f"MLGraph({self._inputs} -> {self._outputs})"

    def _live(self) -> Variants:
        if (variants := self._variants) is None:
            raise InvalidStateError("the graph is destroyed")
        return variants

    def _with_bound(self, tensors: Mapping[str, MLTensor]) -> MLGraph:
        self._derived.add(graph := MLGraph(self._context, self._signature, self._live()))
        graph._bound = {**self._bound, **tensors}
        graph._bound_shapes = self._distinct({name: tensor.shape for name, tensor in graph._bound.items()})
        graph._inputs = {name: x for name, x in self._inputs.items() if name not in tensors}
        return graph

    def _sized(self, shapes: Mapping[str, tuple[int, ...]], given: Mapping[str, int]) -> Sized:
        """What follows from the inputs' shapes, once they are seen to fit the graph."""
        if (last := self._last) is None or last[0] != (shapes, given):
            sizes = self._sizes(self._bound_shapes | self._distinct(shapes), given)
            concrete = {shape: dims.concrete(shape, sizes) for shape in {x.shape for x in self._outputs.values()}}
            outputs = {name: (dtype, concrete[shape]) for name, (dtype, shape) in self._outputs.items()}
            last = self._last = (shapes, dict(given)), Sized(sizes, outputs)
        return last[1]

    def _distinct(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """A decoder's dozens of caches are all alike, so one input stands for each pair of declared and given shape."""
        pairs = {(self._alike[name], shape): name for name, shape in shapes.items()}
        return {name: shape for (_, shape), name in pairs.items()}

    def _sizes(self, shapes: Mapping[str, tuple[int, ...]], given: Mapping[str, int]) -> dict[str, int]:
        sizes = dict(given)
        sources = dict.fromkeys(given, "sizes")
        distinct = [(self._signature.inputs[name].shape, shape, name) for name, shape in shapes.items()]
        for expected, shape, name in distinct:
            if shape == expected:
                continue
            self._expect(len(shape) == len(expected), name, shape)
            for dim, size in zip(expected, shape, strict=True):
                if isinstance(dim, Expr) and (atom := dim.atom) is not None and atom.kind == "name":
                    source = sources.setdefault(atom.name, f"input {name!r}")
                    if sizes.setdefault(atom.name, size) != size:
                        raise TypeError(
                            f"dimension {atom.name!r} is {sizes[atom.name]} in {source} but {size} in input {name!r}"
                        )
        if missing := self._names - sizes.keys():
            raise TypeError(f"no input gives the dimensions {sorted(missing)}: pass them as sizes=")
        for name, size in sizes.items():
            if not isinstance(size, int) or not 1 <= size <= dims.MAX_SIZE:
                raise TypeError(f"dimension {name!r} is {size!r} in {sources[name]}, but must be a positive int32")
        self._guards.enforce(sizes)
        for expected, shape, name in distinct:
            self._expect(shape == dims.concrete(expected, sizes), name, shape)
        return sizes

    def _expect(self, fits: bool, name: str, shape: tuple[int, ...]) -> None:
        if not fits:
            declared = self._signature.inputs[name].shape
            raise TypeError(f"input {name!r} must have shape {list(declared)}, not {list(shape)}")
