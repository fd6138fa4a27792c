"""Comparisons, logic and selection."""

from __future__ import annotations

from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.registry import translation

_METHODS = {
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_or_equal",
    "Less": "lesser",
    "LessOrEqual": "lesser_or_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "Not": "logical_not",
    "IsNaN": "is_nan",
    "Where": "where",
}


@translation(*_METHODS)
def logic(call: NodeCall, *operands: MLOperand) -> MLOperand:
    operands = (types.as_numbers(call.builder, operands[0], call.input_types[0]), *operands[1:])
    result: MLOperand = getattr(call.builder, _METHODS[call.op_type])(*operands)
    return result


@translation("IsInf")
def is_inf(call: NodeCall, x: MLOperand) -> MLOperand:
    x = types.as_numbers(call.builder, x, call.input_types[0])
    negative, positive = (call.scalar(bool(call.attribute(f"detect_{s}")), "uint8") for s in ("negative", "positive"))
    return call.builder.is_infinite(x) & call.builder.where(x < 0, negative, positive)
