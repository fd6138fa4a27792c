"""Matrix products of 8-bit levels. They are summed exactly, in int32."""

from __future__ import annotations

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.matrix import oriented
from onnx_frontend.ops.multi_head import PLAIN_SELF_ATTENTION, attend_to_self
from onnx_frontend.ops.operands import along, as_matrices, biased, filled, ranked, refuse_minifloats, shaped, widened
from onnx_frontend.ops.quantize_linear import (
    is_single,
    output_levels,
    per_tensor,
    quantize_dynamically,
    unless_zero,
)
from onnx_frontend.registry import translation
from onnx_frontend.values import Typed


def _per_line(call: NodeCall, name: str, parameter: MLOperand, matrix: MLOperand, axis: int) -> MLOperand:
    """A parameter of the whole matrix, or of each row (axis -2) or column (-1), ready to broadcast."""
    if is_single(call, parameter):
        return call.builder.reshape(parameter, [])
    if parameter.rank == 1:
        return along(call, name, parameter, matrix, axis)
    across = -3 - axis
    return shaped(call, name, parameter, [1 if k - matrix.rank == across else n for k, n in enumerate(matrix.shape)])


def _offset(call: NodeCall, name: str, zero: MLOperand | None, matrix: MLOperand, axis: int) -> MLOperand | None:
    """The zero point of a matrix, or of each of its rows or columns, as int32. None if it is 0."""
    zero = unless_zero(call, zero)
    return None if zero is None else call.builder.cast(_per_line(call, name, zero, matrix, axis), "int32")


def _sums(call: NodeCall, a: MLOperand, a_zero: MLOperand | None, b: MLOperand, b_zero: MLOperand | None) -> MLOperand:
    """(a - a_zero) @ (b - b_zero). The product is of the raw levels, which a device can multiply four at a time."""
    builder = call.builder

    def totals(x: MLOperand, axis: int) -> MLOperand:
        return builder.reduce_sum(builder.cast(x, "int32"), axes=[x.rank + axis], keep_dimensions=True)

    y, columns = builder.ext.matmul_integer(a, b), totals(b, -2)
    if (b_zero := _offset(call, "b_zero_point", b_zero, b, -1)) is not None:
        y, columns = y - totals(a, -1) * b_zero, columns - filled(call, b.shape[-2], y) * b_zero
    a_zero = _offset(call, "a_zero_point", a_zero, a, -2)
    return y if a_zero is None else y - a_zero * columns


def _step(call: NodeCall, a: MLOperand, a_scale: MLOperand, b: MLOperand, b_scale: MLOperand) -> MLOperand:
    """The scale of the product of two quantised matrices."""
    rows, columns = _per_line(call, "a_scale", a_scale, a, -2), _per_line(call, "b_scale", b_scale, b, -1)
    return widened(call, rows) * widened(call, columns)


def _floats(call: NodeCall, sums: MLOperand) -> MLOperand:
    return call.builder.cast(sums, "float32")


@translation("MatMulInteger")
def matmul_integer(
    call: NodeCall, a: MLOperand, b: MLOperand, a_zero: MLOperand | None = None, b_zero: MLOperand | None = None
) -> MLOperand:
    return as_matrices(call, a, b, lambda a, b: _sums(call, a, a_zero, b, b_zero))


@translation("QLinearMatMul")
def qlinear_matmul(call: NodeCall, *inputs: MLOperand) -> Typed:
    refuse_minifloats(call)
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs

    def steps(a: MLOperand, b: MLOperand) -> MLOperand:
        step = _step(call, a, a_scale, b, b_scale) / per_tensor(call, "y_scale", y_scale)
        return _floats(call, _sums(call, a, a_zero, b, b_zero)) * step

    return output_levels(call, as_matrices(call, a, b, steps), y_zero, a)


@microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(
    call: NodeCall,
    a: MLOperand,
    b: MLOperand,
    a_scale: MLOperand,
    b_scale: MLOperand,
    a_zero_point: MLOperand | None,
    b_zero_point: MLOperand | None,
    bias: MLOperand | None,
) -> MLOperand:
    def product(a: MLOperand, b: MLOperand) -> MLOperand:
        y = _floats(call, _sums(call, a, a_zero_point, b, b_zero_point)) * _step(call, a, a_scale, b, b_scale)
        return biased(y, None if bias is None else widened(call, along(call, "bias", bias, y, -1)))

    return call.builder.cast(as_matrices(call, a, b, product), a_scale.data_type)


@microsoft("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    call: NodeCall,
    a: MLOperand,
    b: MLOperand,
    b_scale: MLOperand,
    b_zero_point: MLOperand | None,
    bias: MLOperand | None,
) -> MLOperand:
    levels, scale, zero = quantize_dynamically(call, a)
    return matmul_integer_to_float(call, levels, b, scale, b_scale, zero, b_zero_point, bias)


@microsoft("QAttention", only=PLAIN_SELF_ATTENTION)
def quantized_attention(
    call: NodeCall,
    x: MLOperand,
    weight: MLOperand,
    bias: MLOperand,
    input_scale: MLOperand,
    weight_scale: MLOperand,
    mask_index: MLOperand | None,
    input_zero_point: MLOperand | None,
    weight_zero_point: MLOperand | None,
    past: MLOperand | None,
) -> list[MLOperand]:
    packed = matmul_integer_to_float(
        call, x, weight, input_scale, weight_scale, input_zero_point, weight_zero_point, bias
    )
    return attend_to_self(call, packed, mask_index, past, None)


@microsoft("QGemm")
def quantized_gemm(
    call: NodeCall,
    a: MLOperand,
    a_scale: MLOperand,
    a_zero_point: MLOperand,
    b: MLOperand,
    b_scale: MLOperand,
    b_zero_point: MLOperand,
    c: MLOperand | None,
    y_scale: MLOperand | None,
    y_zero_point: MLOperand | None,
) -> MLOperand | Typed:
    ranked(call, "A", a, 2, 2)
    ranked(call, "B", b, 2, 2)
    a, b = oriented(call, "A", a), oriented(call, "B", b)
    sums = _floats(call, biased(_sums(call, a, a_zero_point, b, b_zero_point), c))
    step = _step(call, a, a_scale, b, b_scale) * float(call.attribute("alpha", 1.0))
    if y_scale is None:
        return sums * step
    return output_levels(call, sums * (step / per_tensor(call, "y_scale", y_scale)), y_zero_point, a)
