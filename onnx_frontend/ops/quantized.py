"""Operators on 8-bit levels. Products are summed exactly, in int32."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.contrib import microsoft
from onnx_frontend.operands import along, as_matrices, biased, channels_first, filled, ranked, shaped, widened
from onnx_frontend.ops import pooling
from onnx_frontend.ops.convolution import convolve, with_bias
from onnx_frontend.ops.matrix import oriented
from onnx_frontend.ops.quantization import dequantize, is_single, quantize_dynamically, to_levels
from onnx_frontend.ops.reduction import softmax_rows
from onnx_frontend.ops.transformers import attend_to_self, embed_layer_normalization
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
    """A zero point as int32, or None if there is nothing to subtract."""
    if zero is None or (call.builder.ext.is_constant(zero) and not call.builder.ext.evaluate(zero).any()):
        return None
    return call.builder.cast(_per_line(call, name, zero, matrix, axis), "int32")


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


def _whole(call: NodeCall, name: str, parameter: MLOperand) -> MLOperand:
    call.require(is_single(call, parameter), f"{name} has shape {list(parameter.shape)}, but must be a single value")
    return widened(call, call.builder.reshape(parameter, []))


def _levels(call: NodeCall, steps: MLOperand, zero: MLOperand | None, like: MLOperand) -> Typed:
    element = types.BY_NUMPY[(like if zero is None else zero).data_type]
    return to_levels(call, steps, None if zero is None else _whole(call, "the output's zero point", zero), element)


@translation("MatMulInteger")
def matmul_integer(
    call: NodeCall, a: MLOperand, b: MLOperand, a_zero: MLOperand | None = None, b_zero: MLOperand | None = None
) -> MLOperand:
    return as_matrices(call, a, b, lambda a, b: _sums(call, a, a_zero, b, b_zero))


@translation("QLinearMatMul")
def qlinear_matmul(call: NodeCall, *inputs: MLOperand) -> Typed:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs

    def steps(a: MLOperand, b: MLOperand) -> MLOperand:
        step = _step(call, a, a_scale, b, b_scale) / _whole(call, "y_scale", y_scale)
        return _floats(call, _sums(call, a, a_zero, b, b_zero)) * step

    return _levels(call, as_matrices(call, a, b, steps), y_zero, a)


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
    return _levels(call, sums * (step / _whole(call, "y_scale", y_scale)), y_zero_point, a)


def _per_filter(call: NodeCall, name: str, parameter: MLOperand, x: MLOperand, axis: int) -> MLOperand:
    return _whole(call, name, parameter) if is_single(call, parameter) else along(call, name, parameter, x, axis)


@translation("ConvInteger")
def conv_integer(
    call: NodeCall, x: MLOperand, w: MLOperand, x_zero: MLOperand | None = None, w_zero: MLOperand | None = None
) -> MLOperand:
    # Padding stands for the zero point, so that is subtracted first.
    builder = call.builder
    x, w = builder.cast(x, "int32"), builder.cast(w, "int32")
    x = x if x_zero is None else x - builder.cast(_whole(call, "x_zero_point", x_zero), "int32")
    w = w if w_zero is None else w - builder.cast(_per_filter(call, "w_zero_point", w_zero, w, 0), "int32")
    return convolve(call, x, w)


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
        step = _whole(call, "x_scale", x_scale) * _per_filter(call, "w_scale", w_scale, sums, 1)
        return _floats(call, sums) * (step / _whole(call, "y_scale", y_scale))

    return _levels(call, channels_first(call, x, steps, is_last=call.attribute("channels_last", 0)), y_zero_point, x)


# The rest dequantise, compute in float32, and quantise again.


def _real(call: NodeCall, x: MLOperand | None, scale: MLOperand | None, zero: MLOperand | None = None) -> MLOperand:
    if x is None or scale is None:
        call.fail("an input or its scale is missing")
    return dequantize(
        call, x, _whole(call, "a scale", scale), None if zero is None else _whole(call, "a zero point", zero)
    )


def _reals(call: NodeCall, triples: Sequence[MLOperand | None]) -> list[MLOperand]:
    return [_real(call, *triples[start : start + 3]) for start in range(0, len(triples), 3)]


def _requantized(op_type: str, arity: int, compute: Callable[..., MLOperand]) -> None:
    """Register an operator whose inputs are each followed by a scale and a zero point, and then come the output's."""

    @microsoft(op_type)
    def translate(call: NodeCall, x: MLOperand, *rest: MLOperand | None) -> Typed:
        inputs = [x, *rest, *[None] * (3 * arity + 1 - len(rest))]
        *triples, scale, zero = inputs
        if scale is None or len(triples) != 3 * arity:
            call.fail(f"it must have {3 * arity + 1} or {3 * arity + 2} inputs")
        return _levels(call, compute(call, *_reals(call, triples)) / _whole(call, "the output's scale", scale), zero, x)


def _in_either_layout(call: NodeCall, x: MLOperand, pool: Callable[[NodeCall, MLOperand], MLOperand]) -> MLOperand:
    return channels_first(call, x, lambda x: pool(call, x), is_last=call.attribute("channels_last", 0))


def _softmax(call: NodeCall, x: MLOperand) -> MLOperand:
    axis = call.axis(call.attribute("axis", -1), x.rank)
    rows = softmax_rows(call, x, axis, call.attribute("opset"))
    return call.builder.reshape(call.builder.softmax(rows, axis), x.shape)


_requantized("QLinearAdd", 2, lambda _, a, b: a + b)
_requantized("QLinearMul", 2, lambda _, a, b: a * b)
_requantized("QLinearSigmoid", 1, lambda call, x: call.builder.sigmoid(x))
_requantized("QLinearLeakyRelu", 1, lambda call, x: call.builder.leaky_relu(x, alpha=call.attribute("alpha", 0.01)))
_requantized("QLinearSoftmax", 1, _softmax)
_requantized("QLinearAveragePool", 1, lambda call, x: _in_either_layout(call, x, pooling.average_pool))
_requantized("QLinearGlobalAveragePool", 1, lambda call, x: _in_either_layout(call, x, pooling.global_average_pool))


@microsoft("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    call: NodeCall, input_ids: MLOperand, segment_ids: MLOperand | None, *rest: MLOperand | None
) -> list[MLOperand]:
    """After the ids come three embeddings, gamma and beta, the mask, and then those five's scales and zero points."""
    call.require(len(rest) == 16, f"it has {2 + len(rest)} inputs, but must have 18")
    words, positions, segments, gamma, beta = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    tables = _real(call, *words), _real(call, *positions), None if segments[0] is None else _real(call, *segments)
    affine = _real(call, *gamma), _real(call, *beta)
    return embed_layer_normalization(call, input_ids, segment_ids, *tables, *affine, rest[5], None)


@microsoft("QLinearConcat")
def qlinear_concat(call: NodeCall, y_scale: MLOperand, y_zero_point: MLOperand, *triples: MLOperand | None) -> Typed:
    scale = _whole(call, "Y_scale", y_scale)
    parts = [_levels(call, part / scale, y_zero_point, y_zero_point) for part in _reals(call, triples)]
    call.require(parts, "there is nothing to join")
    axis = call.axis(call.attribute("axis"), parts[0].operand.rank)
    return Typed(call.builder.concat([part.operand for part in parts], axis), parts[0].type)


@microsoft("QLinearWhere")
def qlinear_where(call: NodeCall, condition: MLOperand, *inputs: MLOperand | None) -> Typed:
    call.require(len(inputs) == 8, f"it has {1 + len(inputs)} inputs, but must have 9")
    *triples, scale, zero = inputs
    if scale is None or zero is None:
        call.fail("the output's scale or zero point is missing")
    chosen = call.builder.where(condition, *_reals(call, triples))
    return _levels(call, chosen / _whole(call, "z_scale", scale), zero, zero)
