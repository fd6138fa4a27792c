"""Operators that combine or rank the elements along axes."""

from __future__ import annotations

import math

from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import fractional, replaced, widened
from onnx_frontend.ops.shape import listed_axes
from onnx_frontend.registry import translation

_EXACT = {
    "ReduceSum": "reduce_sum",
    "ReduceProd": "reduce_product",
    "ReduceMean": "reduce_mean",
    "ReduceMax": "reduce_max",
    "ReduceMin": "reduce_min",
    "ReduceL1": "reduce_l1",
    "ReduceSumSquare": "reduce_sum_square",
}
_FRACTIONAL = {"ReduceL2": "reduce_l2", "ReduceLogSum": "reduce_log_sum", "ReduceLogSumExp": "reduce_log_sum_exp"}


@translation(*_EXACT, *_FRACTIONAL)
def reduce(call: NodeCall, x: MLOperand, axes: MLOperand | None = None) -> MLOperand:
    listed = sorted(
        {call.axis(axis, x.rank) for axis in listed_axes(call, axes, 13 if call.op_type == "ReduceSum" else 18)}
    )
    reduced = listed if call.attribute("noop_with_empty_axes", 0) else listed or range(x.rank)
    x = fractional(call, x) if call.op_type in _FRACTIONAL else x
    # ONNX leaves the mean of nothing undefined, and onnxruntime gives 0.
    op_type = "ReduceSum" if call.op_type == "ReduceMean" and 0 in x.shape else call.op_type
    method = getattr(call.builder, (_EXACT | _FRACTIONAL)[op_type])
    result: MLOperand = method(x, axes=reduced, keep_dimensions=bool(call.attribute("keepdims")))
    is_empty_truth = call.input_types[0] is types.BOOL and 0 in x.shape
    return types.convert(call.builder, result, types.BOOL) if is_empty_truth else result


@translation("ArgMax", "ArgMin")
def arg_extreme(call: NodeCall, x: MLOperand) -> MLOperand:
    builder, axis = call.builder, call.axis(call.attribute("axis"), x.rank)
    find = builder.arg_max if call.op_type == "ArgMax" else builder.arg_min
    keep = bool(call.attribute("keepdims"))
    if not call.attribute("select_last_index", 0):
        return find(x, axis, keep_dimensions=keep)
    return call.scalar(x.shape[axis] - 1, "int32") - find(builder.reverse(x, axes=[axis]), axis, keep_dimensions=keep)


@translation("TopK")
def top_k(call: NodeCall, x: MLOperand, k: MLOperand | None = None) -> list[MLOperand]:
    builder, axis = call.builder, call.axis(call.attribute("axis"), x.rank)
    count = call.attribute("k") if k is None else call.only("K", call.dims(k))
    for fits in (count >= 0, count <= x.shape[axis]):
        call.require(fits, f"K is {count}, but must be from 0 to {x.shape[axis]}, the size of axis {axis}")
    is_largest = bool(call.attribute("largest", 1))
    call.ignore("sorted")  # any order will do for sorted=0
    return builder.ext.top_k(x, count, axis, largest=is_largest)


def _delayed(call: NodeCall, x: MLOperand, axis: int, steps: int, padding: float) -> MLOperand:
    return call.builder.ext.reindex(x, x.shape, lambda *i: replaced(i, axis, i[axis] - steps), padding=padding)


@translation("CumSum", "CumProd")
def cumulative(call: NodeCall, x: MLOperand, axis: MLOperand) -> MLOperand:
    builder, along = call.builder, call.axis(call.only("axis", call.integers(axis)), x.rank)
    is_sum, flipped = call.op_type == "CumSum", [along] * call.choice("reverse", (0, 1))
    x = _delayed(call, builder.reverse(x, axes=flipped), along, call.choice("exclusive", (0, 1)), 0 if is_sum else 1)
    return builder.reverse(builder.ext.scan(x, "add" if is_sum else "mul", along), axes=flipped)


@translation("LogCumSumExp")
def log_cum_sum_exp(call: NodeCall, x: MLOperand) -> MLOperand:
    """Each pass doubles how far back the sums reach. ONNX's function body takes one pass for each element."""
    builder, axis, reach = call.builder, call.axis(call.attribute("axis"), x.rank), 1
    x = widened(call, x)
    while call.guards.decide(reach < x.shape[axis]):
        earlier = _delayed(call, x, axis, reach, -math.inf)
        larger = builder.max(x, earlier)
        x = builder.where(builder.is_infinite(larger), larger, larger + builder.softplus(-abs(x - earlier)))
        reach *= 2
    return x
