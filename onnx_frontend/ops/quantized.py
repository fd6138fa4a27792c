"""Products and convolutions of 8-bit levels. They are summed exactly, in int32."""

from __future__ import annotations

import math

import attrs

from mlgraph import Dim, MLOperand, Sliding
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.convolution import filter_window, with_bias
from onnx_frontend.ops.matrix import oriented
from onnx_frontend.ops.operands import along, as_matrices, biased, channels_first, filled, ranked, shaped, widened
from onnx_frontend.ops.quantization import (
    is_single,
    output_levels,
    per_tensor,
    quantize_dynamically,
)
from onnx_frontend.ops.transformers import attend_to_self
from onnx_frontend.ops.windows import slidings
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


def _nonzero(call: NodeCall, zero: MLOperand | None) -> MLOperand | None:
    """A zero point, or None if there is nothing to subtract."""
    ext = call.builder.ext
    return None if zero is None or (ext.is_constant(zero) and not ext.evaluate(zero).any()) else zero


def _offset(call: NodeCall, name: str, zero: MLOperand | None, matrix: MLOperand, axis: int) -> MLOperand | None:
    """A `_nonzero` zero point as int32."""
    zero = _nonzero(call, zero)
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
    """What a unit of the sums of two matrices is worth."""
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


@microsoft("QAttention")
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


def _per_filter(call: NodeCall, name: str, parameter: MLOperand, x: MLOperand, axis: int) -> MLOperand:
    return per_tensor(call, name, parameter) if is_single(call, parameter) else along(call, name, parameter, x, axis)


def _padded_with(call: NodeCall, x: MLOperand, level: MLOperand, moves: list[Sliding], after: list[Dim]) -> MLOperand:
    """Padding must be a constant, so the level's bits are taken out, and put back once zeros have been added."""
    ext = call.builder.ext
    space = [move.before + size + more for move, size, more in zip(moves, x.shape[2:], after, strict=True)]
    if tuple(space) == x.shape[2:]:
        return x

    def locate(*index: Dim) -> list[Dim]:
        return [*index[:2], *(i - move.before for i, move in zip(index[2:], moves, strict=True))]

    padded = ext.reindex(ext.apply("bit_xor", x, level), [*x.shape[:2], *space], locate, padding=0)
    return ext.apply("bit_xor", padded, level)


@translation("ConvInteger")
def conv_integer(
    call: NodeCall, x: MLOperand, w: MLOperand, x_zero: MLOperand | None = None, w_zero: MLOperand | None = None
) -> MLOperand:
    """As in `_sums`, the raw levels are multiplied. Padding stands for the zero point."""
    builder, groups = call.builder, call.attribute("group", 1)
    call.require({x.data_type, w.data_type} <= {"int8", "uint8"}, "the input and the filter must be 8-bit integers")
    moves, after = slidings(call, x.shape[2:], filter_window(call, x, w))
    x_zero = None if x_zero is None else _nonzero(call, per_tensor(call, "x_zero_point", x_zero))
    if x_zero is not None:
        x = _padded_with(call, x, builder.cast(x_zero, x.data_type), moves, after)
        moves = [attrs.evolve(move, before=0) for move in moves]

    def sums(filters: MLOperand) -> MLOperand:
        return builder.cast(builder.ext.conv(x, filters, moves, groups=groups), "int32")

    y = sums(w)
    totals = along(call, "w", builder.reduce_sum(builder.cast(w, "int32"), axes=list(range(1, w.rank))), y, 1)
    w_zero = None if w_zero is None else _nonzero(call, _per_filter(call, "w_zero_point", w_zero, y, 1))
    if w_zero is not None:
        windows = sums(builder.expand(filled(call, 1, x), [groups, *w.shape[1:]]))
        windows = builder.ext.reindex(windows, y.shape, lambda n, k, *i: [n, k // (w.shape[0] // groups), *i])
        w_zero = builder.cast(w_zero, "int32")
        y, totals = y - windows * w_zero, totals - filled(call, math.prod(w.shape[1:]), y) * w_zero
    return y if x_zero is None else y - builder.cast(x_zero, "int32") * totals


@translation("QLinearConv")
@microsoft("QLinearConv")
def qlinear_conv(
    call: NodeCall,
    x: MLOperand,
    x_scale: MLOperand,
    x_zero_point: MLOperand,
    w: MLOperand,
    w_scale: MLOperand,
    w_zero_point: MLOperand,
    y_scale: MLOperand,
    y_zero_point: MLOperand,
    bias: MLOperand | None = None,
) -> Typed:
    def steps(x: MLOperand) -> MLOperand:
        sums = with_bias(call, conv_integer(call, x, w, x_zero_point, w_zero_point), bias)
        step = per_tensor(call, "x_scale", x_scale) * _per_filter(call, "w_scale", w_scale, sums, 1)
        return _floats(call, sums) * (step / per_tensor(call, "y_scale", y_scale))

    y = channels_first(call, x, steps, is_last=call.attribute("channels_last", 0))
    return output_levels(call, y, y_zero_point, x)
