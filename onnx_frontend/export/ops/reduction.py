"""The operators that combine or rank the elements along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from mlgraph import Dim
from onnx_frontend.export.registry import RULES, exports
from onnx_frontend.export.writer import Value, Writer

_REDUCTIONS = {
    "reduce_l1": "ReduceL1",
    "reduce_l2": "ReduceL2",
    "reduce_log_sum": "ReduceLogSum",
    "reduce_log_sum_exp": "ReduceLogSumExp",
    "reduce_max": "ReduceMax",
    "reduce_mean": "ReduceMean",
    "reduce_min": "ReduceMin",
    "reduce_product": "ReduceProd",
    "reduce_sum": "ReduceSum",
    "reduce_sum_square": "ReduceSumSquare",
}
COMBINERS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def reduced(op_type: str, w: Writer, input: Value, axes: Sequence[int] | None, keep_dimensions: bool = False) -> Value:
    axes = range(input.rank) if axes is None else axes
    if not axes:  # runtimes disagree on what no axes mean, so reduce a new one
        return reduced(op_type, w, w.op("Unsqueeze", input, [0]).shaped([1, *input.shape]), [0])
    if not input.is_float and op_type not in ("ReduceMax", "ReduceMin") and 0 not in input.shape:
        result = _of_integers(op_type, w, input, axes)
        return result if keep_dimensions else w.op("Squeeze", result, axes)

    def along(op_type: str, x: Value) -> Value:
        return w.op(op_type, x, axes, keepdims=int(keep_dimensions))

    if input.is_float and op_type in ("ReduceMax", "ReduceMin"):
        return with_nans(w, input, along(op_type, input), functools.partial(along, "ReduceMax"))
    return along(op_type, _signed(w, input))


def with_nans(w: Writer, x: Value, extremes: Value, greatest: Callable[[Value], Value]) -> Value:
    """ONNX does not say what the greatest is of values that include NaN. `greatest` combines the same elements."""
    return w.op("Where", w.cast(greatest(_nans(w, x)), "bool"), math.nan, extremes)


def _of_integers(op_type: str, w: Writer, x: Value, axes: Sequence[int]) -> Value:
    """The end of a scan along each axis, since runtimes reduce integers in floating point."""
    terms = w.op("Abs", x) if op_type == "ReduceL1" else w.op("Mul", x, x) if op_type == "ReduceSumSquare" else x
    total = w.cast(terms, "int64")  # which wraps around as the narrower and unsigned types do
    for axis in axes:
        running = w.op("CumProd" if op_type == "ReduceProd" else "CumSum", total, axis)
        total = w.op("Slice", running, [-1], [2**63 - 1], [axis])
    if op_type != "ReduceMean":
        return total
    total = w.cast(total, "uint64") if x.data_type == "uint64" else total
    return w.op("Div", total, w.cast(w.size(math.prod(x.shape[axis] for axis in axes)), total.data_type))


RULES.update({name: functools.partial(reduced, op_type) for name, op_type in _REDUCTIONS.items()})


def _signed(w: Writer, x: Value) -> Value:
    """Few runtimes reduce uint32."""
    return w.cast(x, "int64") if x.data_type == "uint32" else x


def _nans(w: Writer, x: Value) -> Value:
    return w.cast(w.op("IsNaN", x), "uint8")


@exports("ext.reduce")
def reduce(w: Writer, input: Value, combiner: str, axes: Sequence[int], keep_dimensions: bool) -> Value:
    return reduced(COMBINERS[combiner], w, input, axes, keep_dimensions)


def _arg(op_type: str, w: Writer, input: Value, axis: int, keep_dimensions: bool, output_data_type: object) -> Value:
    keep = int(keep_dimensions)
    found = w.op(op_type, _signed(w, input), axis=axis, keepdims=keep)
    if not input.is_float:
        return found
    has_nan = w.cast(w.op("ReduceMax", _nans(w, input), [axis], keepdims=keep), "bool")
    return w.op("Where", has_nan, w.op("ArgMax", _nans(w, input), axis=axis, keepdims=keep), found)


RULES.update(arg_max=functools.partial(_arg, "ArgMax"), arg_min=functools.partial(_arg, "ArgMin"))


@exports("cumulative_sum")
def cumulative_sum(w: Writer, input: Value, axis: int, exclusive: bool, reversed: bool) -> Value:
    return w.op("CumSum", _signed(w, input), axis, exclusive=int(exclusive), reverse=int(reversed))


@exports("ext.scan")
def scan(w: Writer, input: Value, combiner: str, axis: int) -> Value:
    return w.op("CumSum" if combiner == "add" else "CumProd", _signed(w, input), axis)


@exports("ext.arg_sort")
def arg_sort(w: Writer, input: Value, axis: int, descending: bool) -> Value:
    return top_k(w, input, input.shape[axis], axis, descending)[1]


@exports("ext.top_k")
def top_k(w: Writer, input: Value, k: Dim, axis: int, largest: bool) -> list[Value]:
    def best(keys: Value, count: Dim) -> list[Value]:
        return w.multiple("TopK", 2, keys, [count], axis=axis, largest=int(largest))

    if not input.is_float:
        return best(_signed(w, input), k)
    # TopK has no place for NaN. It is stable, so sort by value, and then by whether each is NaN.
    is_nan = w.op("IsNaN", input)
    numbers = best(w.op("Where", is_nan, -math.inf if largest else math.inf, input), input.shape[axis])[1]
    flags = w.op("GatherElements", w.cast(is_nan, "int32"), numbers, axis=axis)
    positions = w.op("GatherElements", numbers, best(flags, k)[1], axis=axis)
    return [w.op("GatherElements", input, positions, axis=axis), positions]
