"""MLGraph: a compiled graph and the signature that its feeds must fit."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

from mlgraph.backend import Executable
from mlgraph.errors import InvalidStateError
from mlgraph.ir import dims
from mlgraph.ir.dims import Expr, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.spelling import EitherSpelling

# The hidden output that holds the outcome of the graph's checks. Users' names are never empty.
STATUS = ""


class Descriptor(NamedTuple):
    data_type: DataType
    shape: Shape

    def __repr__(self) -> str:
        return f"{self.data_type}{list(self.shape)}"


class MLGraph(EitherSpelling):
    """Made by `MLGraphBuilder.build`. Its memory goes with `destroy`, a `with` block or garbage collection."""

    def __init__(
        self,
        context: object,
        executable: Executable,
        inputs: Mapping[str, Node],
        outputs: Mapping[str, Node],
        *,
        guards: Guards,
        names: Collection[str],
        states: Collection[str],
        checks: Sequence[str],
    ) -> None:
        self._context = context
        self._executable: Executable | None = executable
        self._inputs = {name: Descriptor(node.dtype, node.shape) for name, node in inputs.items()}
        self._outputs = {name: Descriptor(node.dtype, node.shape) for name, node in outputs.items()}
        self._guards = guards
        self._names = frozenset(names)
        self._states = frozenset(states)
        self._checks = tuple(checks)
        self._accepted: dict[str, int] | None = None

    @property
    def inputs(self) -> Mapping[str, Descriptor]:
        """What each run must be given. Inputs of fixed shape that no output depends on are left out."""
        return self._inputs

    @property
    def outputs(self) -> Mapping[str, Descriptor]:
        return self._outputs

    def destroy(self) -> None:
        """Release the graph's weights and working memory. Work already dispatched is unaffected."""
        self._executable = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def __repr__(self) -> str:
        return f"MLGraph({self._inputs} -> {self._outputs})"

    def _live(self) -> Executable:
        if (executable := self._executable) is None:
            raise InvalidStateError("the graph is destroyed")
        return executable

    def _bind(self, shapes: Mapping[str, tuple[int, ...]], given: Mapping[str, int]) -> dict[str, int]:
        """The value of each named dimension, once the inputs' shapes are seen to fit the graph."""
        sizes = dict(given)
        sources = dict.fromkeys(given, "sizes")
        # A decoder's dozens of caches are all alike, so each pair of declared and given shapes is checked once.
        distinct = {(expected.shape, shapes[name]): name for name, expected in self._inputs.items()}
        for (expected, shape), name in distinct.items():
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
        if sizes != self._accepted:
            if missing := self._names - sizes.keys():
                raise TypeError(f"no input gives the dimensions {sorted(missing)}: pass them as sizes=")
            for name, size in sizes.items():
                if not isinstance(size, int) or not 1 <= size <= dims.MAX_SIZE:
                    raise TypeError(f"dimension {name!r} is {size!r} in {sources[name]}, but must be a positive int32")
            self._guards.enforce(sizes)
            self._accepted = sizes
        for (expected, shape), name in distinct.items():
            self._expect(shape == dims.concrete(expected, sizes), name, shape)
        return sizes

    def _expect(self, fits: bool, name: str, shape: tuple[int, ...]) -> None:
        if not fits:
            raise TypeError(f"input {name!r} must have shape {list(self._inputs[name].shape)}, not {list(shape)}")
