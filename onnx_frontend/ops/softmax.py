"""Softmax, and its logarithmic and hard forms."""

from __future__ import annotations

import math

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import widened
from onnx_frontend.registry import translation


def _log_softmax(call: NodeCall, x: MLOperand, axis: int) -> MLOperand:
    """The greatest element's share, 1, is kept out of the sum, or a confident row's small loss would round to 0."""
    builder, x = call.builder, widened(call, x)
    shifted = x - builder.reduce_max(x, axes=[axis], keep_dimensions=True)
    is_greatest = builder.cast(shifted >= 0, x.data_type)
    others, ties = (
        builder.reduce_sum(terms, axes=[axis], keep_dimensions=True)
        for terms in (builder.exp(shifted) * (1 - is_greatest), is_greatest)
    )
    return shifted - builder.ext.apply("log1p", others + builder.relu(ties - 1))


def softmax_rows(call: NodeCall, x: MLOperand, axis: int, opset: int) -> MLOperand:
    """Before opset 13, a softmax spans `axis` and all the axes after it."""
    return x if opset >= 13 else call.builder.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])])


@translation("Softmax", "LogSoftmax", "Hardmax")
def softmax(call: NodeCall, x: MLOperand) -> MLOperand:
    builder, axis = call.builder, call.axis(call.attribute("axis"), x.rank)
    if 0 in x.shape:
        return x
    rows = softmax_rows(call, x, axis, call.opset)
    if call.op_type == "Softmax":
        result = builder.softmax(rows, axis)
    elif call.op_type == "LogSoftmax":
        result = _log_softmax(call, rows, axis)
    else:
        places = builder.ext.iota(rows.shape, lambda *index: index[axis])
        result = builder.equal(places, builder.arg_max(rows, axis, keep_dimensions=True))
    return builder.reshape(result, x.shape)
