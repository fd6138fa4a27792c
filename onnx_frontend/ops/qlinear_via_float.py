"""onnxruntime's operators on 8-bit levels that dequantise, compute in float32, and quantise again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops import pooling
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import channels_first
from onnx_frontend.ops.quantize_linear import (
    output_levels,
    per_tensor,
)
from onnx_frontend.ops.softmax import softmax_rows
from onnx_frontend.ops.transformers import embed_layer_normalization
from onnx_frontend.values import Typed


def _real(call: NodeCall, x: MLOperand | None, scale: MLOperand | None, zero: MLOperand | None = None) -> MLOperand:
    if x is None or scale is None:
        call.fail("an input or its scale is missing")
    zero = None if zero is None else per_tensor(call, "a zero point", zero)
    return call.builder.ext.dequantize(x, per_tensor(call, "a scale", scale), zero_point=zero)


def _reals(call: NodeCall, triples: Sequence[MLOperand | None]) -> list[MLOperand]:
    return [_real(call, *triples[start : start + 3]) for start in range(0, len(triples), 3)]


def _requantized(op_type: str, arity: int, compute: Callable[..., MLOperand]) -> None:
    """Register an operator. Each operand is followed by its scale and zero point, and the output's come last."""

    @microsoft(op_type)
    def translate(call: NodeCall, x: MLOperand, *rest: MLOperand | None) -> Typed:
        inputs = [x, *rest, *[None] * (3 * arity + 1 - len(rest))]
        *triples, scale, zero = inputs
        if scale is None or len(triples) != 3 * arity:
            call.fail(f"it must have {3 * arity + 1} or {3 * arity + 2} inputs")
        y = compute(call, *_reals(call, triples))
        return output_levels(call, y / per_tensor(call, "the output's scale", scale), zero, x)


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
    """`rest` is five quantised tensors (three embeddings, gamma, beta), the mask, five scales and five zero points."""
    call.require(len(rest) == 16, f"it has {2 + len(rest)} inputs, but must have 18")
    words, positions, segments, gamma, beta = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    tables = _real(call, *words), _real(call, *positions), None if segments[0] is None else _real(call, *segments)
    affine = _real(call, *gamma), _real(call, *beta)
    return embed_layer_normalization(call, input_ids, segment_ids, *tables, *affine, rest[5], None)


@microsoft("QLinearConcat")
def qlinear_concat(call: NodeCall, y_scale: MLOperand, y_zero_point: MLOperand, *triples: MLOperand | None) -> Typed:
    scale = per_tensor(call, "Y_scale", y_scale)
    parts = [output_levels(call, part / scale, y_zero_point, y_zero_point) for part in _reals(call, triples)]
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
    return output_levels(call, chosen / per_tensor(call, "z_scale", scale), zero, zero)
