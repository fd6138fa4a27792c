"""Tensors made from a shape or a rule."""

from __future__ import annotations

import math
from typing import Any

from mlgraph import Expr, MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import is_float, narrow, ranked, replaced, scalar_input, shaped, widened
from onnx_frontend.ops.shape import sizes
from onnx_frontend.registry import translation
from onnx_frontend.types import ElementType
from onnx_frontend.values import Typed

_INT32_MAX = 2**31 - 1


def chosen_type(call: NodeCall) -> ElementType:
    """The type that `dtype` names, or else that of the first input, or else float."""
    code = call.attribute("dtype", None)
    return types.from_code(code) if code is not None else next(filter(None, call.input_types), types.FLOAT)


@translation("ConstantOfShape")
def constant_of_shape(call: NodeCall, shape: MLOperand) -> Typed:
    value = call.attribute("value", None)
    scalar = call.scalar(0, "float32") if value is None else scalar_input(call, "value", call.constant(value))
    return Typed(call.builder.expand(scalar, sizes(call, "input", shape)), value.type if value else types.FLOAT)


@translation("Range")
def range_(call: NodeCall, start: MLOperand, limit: MLOperand, delta: MLOperand) -> MLOperand:
    builder, guards = call.builder, call.guards
    call.choice("stash_type", [types.FLOAT.code], types.FLOAT.code)
    named = {"start": start, "limit": limit, "delta": delta}
    numbers: list[Any] = [call.only(name, call.numbers(x)) for name, x in named.items()]
    call.require(not guards.equal(numbers[2], 0), "delta is 0")
    if all(isinstance(x, Expr | int) or x.is_integer() for x in numbers):
        first, end, step = (x if isinstance(x, Expr) else int(x) for x in numbers)
        count = -((first - end) // step) if guards.decide(step > 0) else -((end - first) // -step)
        count = count if guards.decide(count > 0) else 0
        if all(guards.decide(sign * x < _INT32_MAX // 2) for x in (first, end, step) for sign in (1, -1)):
            data_type = "int64" if start.data_type == "int64" else "int32"
            return builder.ext.iota([count], lambda i: first + i * step, data_type=data_type)
    else:
        first, end, step = (guards.fix(x) if isinstance(x, Expr) else x for x in numbers)
        # The difference is rounded to the inputs' type, so that a limit meant to be a whole step away is left out.
        steps = call.only("limit", call.array(widened(call, limit) - widened(call, start)).ravel().tolist()) / step
        call.require(math.isfinite(steps), f"the range from {first} to {end} by {step} has no end")
        count = max(math.ceil(steps), 0)
    start, delta = (widened(call, builder.reshape(x, [])) for x in (start, delta))
    return start + builder.cast(builder.ext.iota([count], lambda i: i), start.data_type) * delta


def _diagonals(call: NodeCall, x: MLOperand) -> MLOperand:
    """For each element of the matrices `x`, how far above the main diagonal it is."""
    return call.builder.ext.iota(x.shape[-2:], lambda row, column: column - row)


@translation("EyeLike")
def eye_like(call: NodeCall, x: MLOperand) -> Typed:
    ranked(call, "input", x, 2, 2)
    k = call.scalar(max(-_INT32_MAX, min(call.attribute("k"), _INT32_MAX)), "int32")
    return Typed(call.builder.equal(_diagonals(call, x), k), chosen_type(call))


@translation("Trilu")
@microsoft("Trilu")
def trilu(call: NodeCall, x: MLOperand, k: MLOperand | None = None) -> MLOperand:
    builder = call.builder
    ranked(call, "input", x, 2)
    k = call.scalar(0, "int64") if k is None else scalar_input(call, "k", k)
    edge = builder.cast(builder.clamp(k, min_value=-_INT32_MAX, max_value=_INT32_MAX), "int32")
    kept = _diagonals(call, x) >= edge if call.attribute("upper", 1) else _diagonals(call, x) <= edge
    return builder.where(kept, x, call.scalar(0, x.data_type))


@translation("OneHot")
def one_hot(call: NodeCall, indices: MLOperand, depth: MLOperand, values: MLOperand) -> MLOperand:
    builder, count = call.builder, call.only("depth", call.dims(depth))
    call.require(count > 0, f"depth is {count}, but must be positive")
    axis = call.axis(call.attribute("axis"), indices.rank + 1)
    off, on = (narrow(call, shaped(call, "values", values, [2]), 0, position, 1) for position in (0, 1))
    is_signed = not indices.data_type.startswith("uint")
    indices = builder.cast(indices, "int64" if is_float(indices) or indices.data_type.endswith("64") else "int32")
    if call.opset >= 11 and is_signed:
        indices = builder.where(indices < 0, indices + call.scalar(count, indices.data_type), indices)
    indices = builder.reshape(indices, [*indices.shape[:axis], 1, *indices.shape[axis:]])
    shape = replaced([1] * indices.rank, axis, count)
    classes = builder.ext.iota(shape, lambda *index: index[axis], data_type=indices.data_type)
    return builder.where(builder.equal(indices, classes), on, off)
