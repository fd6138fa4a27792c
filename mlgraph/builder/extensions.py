"""builder.ext: what real models need and the specification's operators cannot compose."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from mlgraph.builder.core import BuilderCore
from mlgraph.ir import build, views
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.dtypes import Array, DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Combiner, Input, Node, originating
from mlgraph.ir.symbolic import Dependence, SymbolicEvaluator
from mlgraph.ir.weights import Weights
from mlgraph.ir.windows import Sliding
from mlgraph.operand import MLOperand
from mlgraph.ops import extensions
from mlgraph.ops.declare import BuilderCall

Locator = Callable[..., Iterable[Dim | MLOperand]]


class Extensions:
    """Several methods take a function of an index. It is called once, with a symbolic integer for each axis,
    and may use `+ - * // %`, `mlgraph.minimum` and `mlgraph.maximum` on those and on sizes.
    """

    def __init__(self, builder: BuilderCore) -> None:
        self._builder = builder

    @contextlib.contextmanager
    def scope(self, origin: str) -> Iterator[None]:
        """Have profiles and printed shaders credit the operators made inside to `origin`."""
        outer, self._builder._scope = self._builder._scope, origin
        try:
            yield
        finally:
            self._builder._scope = outer

    @property
    def guards(self) -> Guards:
        """What the graph assumes of its named sizes."""
        return self._builder._guards

    @contextlib.contextmanager
    def extended(self, guards: Guards) -> Iterator[None]:
        """For importers of other formats: inside, the builder is an extended one, and records in `guards`."""
        builder = self._builder
        outer = builder._extended, builder._guards, builder._known
        builder._extended, builder._guards, builder._known = True, guards, SymbolicEvaluator(guards)
        try:
            yield
        finally:
            builder._extended, builder._guards, builder._known = outer

    # Sources

    def weights(self, weights: Weights) -> MLOperand:
        """A constant that is not copied, and that is packed and uploaded once for all graphs of the context."""
        call = self._builder._call("weights", "")
        call.require(isinstance(weights, Weights), f"weights must be a Weights object, not {type(weights).__name__}")
        call.check_size("the constant", call.data_type("the data type", weights.dtype.value), weights.shape)
        return MLOperand(self._builder, build.constant(weights), is_source=True)

    def iota(
        self, shape: Sequence[Dim], value: Callable[..., Dim], *, data_type: str = "int32", label: str = ""
    ) -> MLOperand:
        """The int32 or int64 tensor whose element at `index` is `value(*index)`."""
        return self._builder._apply(extensions.iota, label, shape=shape, value=value, data_type=data_type)

    def sizes(self, sizes: Sequence[Dim], *, data_type: str = "int64") -> MLOperand:
        """A list of sizes, such as an operand's shape, as a 1-D tensor."""
        return self._builder._apply(extensions.sizes, "", sizes=sizes, data_type=data_type)

    # Values known while building

    def sources(self, operand: MLOperand) -> frozenset[str]:
        """The names of the inputs whose data the operand depends on."""
        return self._builder._known.sources(self._node("sources", operand))

    def is_known(self, operand: MLOperand) -> bool:
        """Whether the operand depends only on constants and sizes, so that `evaluate` can give its value."""
        return self._builder._known.dependence(self._node("is_known", operand)) <= Dependence.SIZES

    def is_constant(self, operand: MLOperand) -> bool:
        """Whether the operand is known, and does not depend on named sizes either."""
        return self._builder._known.dependence(self._node("is_constant", operand)) is Dependence.NOTHING

    def evaluate(self, operand: MLOperand) -> Array:
        """A known operand's value, read-only. Elements that depend on named sizes make it an array of objects."""
        if not self.is_known(operand):
            raise TypeError(f"evaluate: {operand} depends on an input")
        value = self._builder._known.evaluate(operand._node)
        with np.errstate(over="ignore"):
            value = (
                value.view() if value.dtype == object else value.astype(operand._node.dtype.numpy, copy=False).view()
            )
        value.flags.writeable = False
        return value

    # Element by element

    def apply(self, function: str, *operands: MLOperand, label: str = "") -> MLOperand:
        """A scalar function, broadcasting: atan, expm1, log1p, rem (as C's fmod), bit_not, bit_and, bit_or, bit_xor,
        shift_left, shift_right, or one that the specification has, on any data type for which it makes sense.
        """
        return self._builder._apply(extensions.apply, label, function=function, operands=operands)

    def bitcast(self, input: MLOperand, data_type: str, *, label: str = "") -> MLOperand:
        """The same bits as another type of the same width. float16 has no such other."""
        return self._builder._apply(extensions.bitcast, label, input=input, data_type=data_type)

    def check(self, condition: MLOperand, message: str) -> None:
        """Have a run raise CheckError(message) if any element of the uint8 `condition` is 0.

        It costs no round trip: the outcome comes back with the outputs, or with the next read that depends on them.
        """
        node = self._node("check", condition)
        if node.dtype is not DataType.UINT8:
            raise TypeError(f"check: condition is {node.dtype}, but must be uint8")
        if 0 not in node.shape:
            self._builder._checks.setdefault(node, message)

    # Moving elements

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
        return self._builder._apply(extensions.reindex, label, input=input, shape=shape, locate=locate, padding=padding)

    def gather(self, input: MLOperand, shape: Sequence[Dim], locate: Locator, *, label: str = "") -> MLOperand:
        """Like `reindex`, but `locate` may also give integer operands that broadcast to `shape`. They are clamped."""
        call = self._builder._call("gather", label)
        sizes = call.dims("shape", shape)
        return self._builder._apply(
            extensions.gather, label, input=input, shape=sizes, index=self._index(call, sizes, locate)
        )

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
        call = self._builder._call("scatter", label)
        index = self._index(call, self._builder._node(call, "updates", updates).shape, locate)
        return self._builder._apply(
            extensions.scatter, label, input=input, updates=updates, index=index, combiner=combiner
        )

    def update(
        self, state: MLOperand, updates: MLOperand, *, axis: int, start: MLOperand, label: str = ""
    ) -> MLOperand:
        """Write `updates` into the input `state` in place, and return the whole state.

        Each run must be given an MLTensor for `state`, and the graph may read it only through the result. `start`,
        which broadcasts to the other axes, is where along `axis` the updates go. If they do not fit, the run raises
        CheckError, having written only those that do.
        """
        builder = self._builder
        result = builder._apply(extensions.update, label, state=state, updates=updates, axis=axis, start=start)
        name = cast(Input, state._node).name
        builder._states[name] = result._node
        first = build.cast(start._node, DataType.INT64)
        room = build.size(state.shape[axis] - updates.shape[axis], DataType.INT64)
        fits = build.apply(
            "bit_and", build.apply("lesser_or_equal", 0, first), build.apply("lesser_or_equal", first, room)
        )
        builder._checks.setdefault(fits, f"{builder._call('update', label).title}: the state {name!r} is full")
        return result

    # Combining elements

    def reduce(
        self,
        input: MLOperand,
        combiner: Combiner,
        axes: Sequence[int],
        *,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> MLOperand:
        """Combine along `axes` with add, mul, max or min, in any data type."""
        options = {"combiner": combiner, "axes": axes, "keep_dimensions": keep_dimensions}
        return self._builder._apply(extensions.reduce, label, input=input, **options)

    def scan(self, input: MLOperand, combiner: Combiner, axis: int, *, label: str = "") -> MLOperand:
        """Inclusive running sums (add) or products (mul) along `axis`."""
        return self._builder._apply(extensions.scan, label, input=input, combiner=combiner, axis=axis)

    def arg_sort(self, input: MLOperand, axis: int, *, descending: bool = False, label: str = "") -> MLOperand:
        """The int32 positions that sort `axis`. Ties keep their order, and NaN is the greatest value."""
        return self._builder._apply(extensions.arg_sort, label, input=input, axis=axis, descending=descending)

    def matmul_integer(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`matmul` of int8, uint8 or int32 operands, in any mix, summed exactly in int32."""
        return self._builder._apply(extensions.matmul_integer, label, a=a, b=b)

    def conv(
        self, input: MLOperand, filter: MLOperand, slidings: Sequence[Sliding], *, groups: int = 1, label: str = ""
    ) -> MLOperand:
        """Convolve [batch, channels, *space] with [outputs, channels / groups, *window], given one `Sliding` for
        each spatial axis. 8-bit integers are summed in 32 bits, and int8 with uint8 in int32.
        """
        return self._builder._apply(
            extensions.conv, label, input=input, filter=filter, slidings=slidings, groups=groups
        )

    def conv_transpose(
        self, input: MLOperand, filter: MLOperand, slidings: Sequence[Sliding], *, groups: int = 1, label: str = ""
    ) -> MLOperand:
        """The transpose of `conv`, with a filter of [channels, outputs / groups, *window].

        Each `Sliding.count` is an output size, and its `before` is cropped from the output's start.
        """
        options = {"slidings": slidings, "groups": groups}
        return self._builder._apply(extensions.conv_transpose, label, input=input, filter=filter, **options)

    def pool(self, input: MLOperand, combiner: Combiner, slidings: Sequence[Sliding], *, label: str = "") -> MLOperand:
        """Combine each window of [batch, channels, *space] with add, mul, max or min. Padding takes no part."""
        return self._builder._apply(extensions.pool, label, input=input, combiner=combiner, slidings=slidings)

    def repeat(
        self, initial: MLOperand, steps: Dim, advance: Callable[[MLOperand, MLOperand], MLOperand], *, label: str = ""
    ) -> MLOperand:
        """All the states of a recurrence, [steps + 1, *initial.shape], starting with `initial`.

        `advance(state, step)` is called once, with operands for a state and its int32 step, and returns the next
        state. What it makes from them must not be used outside it, and repeats do not nest.
        """
        builder = self._builder
        call = builder._call("repeat", label)
        first, count = builder._node(call, "initial", initial), call.dim("steps", steps)
        call.check_size("the output", first.dtype.wide, (count + 1, *first.shape))

        def lowered(state: Node, step: Node) -> Node:
            result = builder._node(call, "the next state", advance(MLOperand(builder, state), MLOperand(builder, step)))
            call.same_type(initial=first, **{"the next state": result})
            call.has_shape("the next state", result, first.shape)
            return result

        with originating(call.title):
            return MLOperand(builder, build.repeat(first, count, lowered))

    def _node(self, method: str, operand: MLOperand) -> Node:
        return self._builder._node(self._builder._call(method, ""), "the argument", operand)

    def _index(self, call: BuilderCall, shape: Shape, locate: Locator) -> list[Any]:
        items = call.items("the index", locate(*views.axes(shape)))
        return [self._builder._node(call, "the index", i) if isinstance(i, MLOperand) else i for i in items]
