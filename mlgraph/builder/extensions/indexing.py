"""builder.ext: tensors, views, gathers and scatters that a function of an index describes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from mlgraph.builder.extensions.core import ExtensionCore
from mlgraph.ir import build, views
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Combiner, Input
from mlgraph.operand import MLOperand
from mlgraph.ops import (
    index_maps,
)
from mlgraph.ops.declare import Operator

Locator = Callable[..., Iterable[Dim | MLOperand]]


class IndexingExtensions(ExtensionCore):
    """Several methods take a function of an index. It is called once, with a symbolic integer for each axis,
    and may use `+ - * // %`, `mlgraph.minimum` and `mlgraph.maximum` on those and on sizes.
    """

    def iota(
        self, shape: Sequence[Dim], value: Callable[..., Dim], *, data_type: str = "int32", label: str = ""
    ) -> MLOperand:
        """The int32 or int64 tensor whose element at `index` is `value(*index)`."""
        sizes = self._builder._call("iota", label).dims("shape", shape)
        expression = 0 if 0 in sizes else value(*views.axes(sizes))
        return self._builder._apply(index_maps.iota, label, shape=sizes, value=expression, data_type=data_type)

    def sizes(self, sizes: Sequence[Dim], *, data_type: str = "int64") -> MLOperand:
        """A list of sizes, such as an operand's shape, as a 1-D tensor."""
        return self._builder._apply(index_maps.sizes, "", sizes=sizes, data_type=data_type)

    def reindex(
        self,
        input: MLOperand,
        shape: Sequence[Dim],
        locate: Callable[..., Iterable[Dim]],
        *,
        padding: float | None = None,
        label: str = "",
    ) -> MLOperand:
        """The tensor whose element at `index` is `input[locate(*index)]`, or `padding` where that is outside."""
        sizes = self._builder._call("reindex", label).dims("shape", shape)
        return self._located(index_maps.reindex, label, sizes, locate, input=input, shape=sizes, padding=padding)

    def gather(self, input: MLOperand, shape: Sequence[Dim], locate: Locator, *, label: str = "") -> MLOperand:
        """Like `reindex`, but `locate` may also give integer operands that broadcast to `shape`. They are clamped."""
        sizes = self._builder._call("gather", label).dims("shape", shape)
        return self._located(index_maps.gather, label, sizes, locate, input=input, shape=sizes)

    def scatter(
        self,
        input: MLOperand,
        updates: MLOperand,
        locate: Locator,
        *,
        combiner: Combiner | None = None,
        label: str = "",
    ) -> MLOperand:
        """`input` with each `updates[index]` put at `locate(*index)`, which is as for `gather`.

        `combiner` (add, mul, max or min) merges updates into what is there. Without one, the last update wins.
        """
        sizes = self._builder._node(self._builder._call("scatter", label), "updates", updates).shape
        return self._located(index_maps.scatter, label, sizes, locate, input=input, updates=updates, combiner=combiner)

    def update(
        self, state: MLOperand, updates: MLOperand, *, axis: int, start: MLOperand, label: str = ""
    ) -> MLOperand:
        """Write `updates` into the input `state` in place, and return the whole state.

        Each run must be given an MLTensor for `state`, and the graph may read it only through the result. `start`,
        which broadcasts to the other axes, is where along `axis` the updates go. If they do not fit, the run raises
        CheckError, having written only those that do.
        """
        builder = self._builder
        result = builder._apply(index_maps.update, label, state=state, updates=updates, axis=axis, start=start)
        name = cast(Input, state._node).name
        builder._states[name] = result._node
        first = build.cast(start._node, DataType.INT64)
        room = build.size(state.shape[axis] - updates.shape[axis], DataType.INT64)
        fits = build.apply(
            "bit_and", build.apply("lesser_or_equal", 0, first), build.apply("lesser_or_equal", first, room)
        )
        builder._checks.setdefault(fits, f"{builder._call('update', label).title}: the state {name!r} is full")
        return result

    def _located(self, operator: Operator, label: str, sizes: Shape, locate: Locator, **arguments: Any) -> MLOperand:
        """Apply an operator whose `index` is what `locate` gives for an element of `sizes`."""
        call = self._builder._call(operator.name, label)
        items = call.items("the index", locate(*views.axes(sizes)))
        index = [self._builder._node(call, "the index", i) if isinstance(i, MLOperand) else i for i in items]
        return self._builder._lower(operator, label, {**arguments, "index": index}, {"index": items})[0]
