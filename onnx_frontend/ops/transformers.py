"""The normalising layers that onnxruntime's transformer optimiser fuses."""

from __future__ import annotations

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.normalization import inverse_rms, statistics
from onnx_frontend.ops.operands import (
    biased_along,
    check_range,
    filled,
    ramp,
    ranked,
    shaped,
)

_EPSILON = 1e-12


def _layer_normalized(call: NodeCall, x: MLOperand, gamma: MLOperand, beta: MLOperand | None) -> MLOperand:
    epsilon = call.attribute("epsilon", _EPSILON)
    return call.builder.layer_normalization(x, scale=gamma, bias=beta, axes=[x.rank - 1], epsilon=epsilon)


def _with_skip(call: NodeCall, x: MLOperand, skip: MLOperand, bias: MLOperand | None) -> MLOperand:
    total = shaped(call, "input, broadcast with skip,", x + skip, ranked(call, "input", x, 1))
    return biased_along(call, "bias", bias, total, -1)


@microsoft("SkipLayerNormalization")
def skip_layer_normalization(
    call: NodeCall, x: MLOperand, skip: MLOperand, gamma: MLOperand, beta: MLOperand | None, bias: MLOperand | None
) -> list[MLOperand | None]:
    x = _with_skip(call, x, skip, bias)
    saved: list[MLOperand | None] = [None, None]
    if call.wants(1) or call.wants(2):
        saved[:] = statistics(call, x, [x.rank - 1], call.attribute("epsilon", _EPSILON))
    return [_layer_normalized(call, x, gamma, beta), *saved, x]


@microsoft("SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    call: NodeCall, x: MLOperand, skip: MLOperand, gamma: MLOperand, bias: MLOperand | None
) -> list[MLOperand | None]:
    x = _with_skip(call, x, skip, bias)
    epsilon = call.attribute("epsilon", _EPSILON)
    saved: list[MLOperand | None] = [None, None]
    if call.wants(1) or call.wants(2):
        inverse = inverse_rms(call, x, [x.rank - 1], epsilon)
        saved[:] = call.builder.expand(call.scalar(0, "float32"), inverse.shape), inverse
    return [call.builder.ext.rms_norm(x, scale=gamma, epsilon=epsilon), *saved, x]


@microsoft("EmbedLayerNormalization")
def embed_layer_normalization(
    call: NodeCall,
    input_ids: MLOperand,
    segment_ids: MLOperand | None,
    word_embedding: MLOperand,
    position_embedding: MLOperand,
    segment_embedding: MLOperand | None,
    gamma: MLOperand,
    beta: MLOperand,
    mask: MLOperand | None,
    position_ids: MLOperand | None,
) -> list[MLOperand]:
    call.ignore("mask_index_type")  # it is for shape inference
    builder, (batch, tokens) = call.builder, ranked(call, "input_ids", input_ids, 2, 2)

    def embedded(name: str, table: MLOperand, ids: MLOperand) -> MLOperand:
        check_range(call, ids, 0, ranked(call, name, table, 2, 2)[0] - 1, f"an index into {name}")
        return builder.gather(table, builder.expand(ids, [batch, tokens]))

    x = embedded("word_embedding", word_embedding, input_ids)
    x += embedded(
        "position_embedding", position_embedding, ramp(call, tokens, 1, 2) if position_ids is None else position_ids
    )
    call.require((segment_ids is None) == (segment_embedding is None), "segment_ids and segment_embedding go together")
    if segment_ids is not None and segment_embedding is not None:
        x += embedded("segment_embedding", segment_embedding, segment_ids)
    mask = builder.expand(call.scalar(0, "int32"), [batch, tokens]) if mask is None else mask
    is_word = builder.equal(shaped(call, "mask", mask, [batch, tokens]), filled(call, 1, mask))
    return [_layer_normalized(call, x, gamma, beta), builder.reduce_sum(builder.cast(is_word, "int32"), axes=[1]), x]
