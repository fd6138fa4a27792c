"""MLGraph: a compiled graph."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping
from typing import NamedTuple, Self

from mlgraph.errors import InvalidStateError
from mlgraph.signature import Descriptor, Shapes, Signature, Sized, Sizer
from mlgraph.spelling import EitherSpelling
from mlgraph.tensor import MLTensor
from mlgraph.variants import Source, Variants

# The hidden output that holds the outcome of the graph's checks. Users' names are never empty.
STATUS = ""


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
        self._inputs, self._outputs, _, _, self._states, self._checks = signature
        # The tensors that `MLContext.bind` has taken out of the inputs.
        self._bound: dict[str, MLTensor] = {}
        self._bound_shapes: dict[str, tuple[int, ...]] = {}
        # The graphs that it has made of this one, and the one that it made this from.
        self._origin: MLGraph | None = None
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
        self._variants, self._origin, self._bound = None, None, {}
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
        bound = {**self._bound, **tensors}
        self._derived.add(graph := MLGraph(self._context, self._signature, self._live()))
        graph._origin, graph._bound = self, bound
        graph._inputs = {name: x for name, x in self._inputs.items() if name not in tensors}
        # A decoder's dozens of caches are all alike, so one stands for each pair of declared and given shape.
        declared = self._signature.inputs
        distinct = {(declared[name].shape, tensor.shape): name for name, tensor in bound.items()}.values()
        graph._bound_shapes = {name: bound[name].shape for name in distinct}
        return graph

    @functools.cached_property
    def _sizer(self) -> Sizer:
        inputs = self._signature.inputs.items()
        checked = {name: x for name, x in inputs if name in self._inputs or name in self._bound_shapes}
        return Sizer(self._signature._replace(inputs=checked))

    def _sized(self, shapes: Shapes, given: Mapping[str, int]) -> Sized:
        if (last := self._last) is None or last[0] != (shapes, given):
            last = self._last = (shapes, dict(given)), self._sizer.sized({**self._bound_shapes, **shapes}, given)
        return last[1]
