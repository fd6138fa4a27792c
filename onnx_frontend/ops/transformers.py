"""The layers that onnxruntime's transformer optimiser fuses."""

from __future__ import annotations

import math

from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.attention import merge_heads, per_batch, split_heads, swap_heads, with_past
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.normalization import inverse_rms, statistics
from onnx_frontend.ops.operands import (
    biased,
    biased_along,
    check_range,
    filled,
    narrow,
    ramp,
    ranked,
    replaced,
    shaped,
)

_EPSILON = 1e-12
PLAIN_SELF_ATTENTION = {"do_rotary": [0], "past_present_share_buffer": [0]}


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


def _padding(call: NodeCall, mask: MLOperand, batch: Dim, keys: Dim) -> MLOperand:
    """Which scores a mask hides.

    The mask holds each sequence's length, or all their ends and then their starts, or a flag for each key or score.
    """
    if mask.rank in (2, 3):
        flags = call.builder.reshape(mask, [mask.shape[0], *[1] * (4 - mask.rank), *mask.shape[1:]])
        return flags <= 0
    positions = ramp(call, keys, 0, 1)
    if mask.rank == 1 and call.guards.equal(mask.shape[0], batch):
        return positions >= per_batch(call, "the mask", mask, batch)
    if mask.rank != 1 or not call.guards.equal(mask.shape[0], 2 * batch):
        call.refuse(f"a mask of shape {list(mask.shape)}, for a batch of {batch},")
    ends, starts = (per_batch(call, "the mask", half, batch) for half in call.builder.split(mask, 2))
    return (positions >= ends) | (positions < starts)


def _attend(
    call: NodeCall, query: MLOperand, key: MLOperand, value: MLOperand, mask: MLOperand | None, bias: MLOperand | None
) -> MLOperand:
    batch, _, queries, _ = query.shape
    keys, penalty = key.shape[2], call.attribute("mask_filter_value", -10000.0)
    window = (None, 0 if call.attribute("unidirectional", 0) else None)
    visible = None
    if mask is not None and penalty == -math.inf:
        visible = ~_padding(call, mask, batch, keys)
    elif mask is not None:
        hidden = call.builder.cast(_padding(call, mask, batch, keys), query.data_type)
        bias = biased(call.builder.linear(hidden, alpha=penalty), bias)
    offset, scale = call.scalar(keys - queries, "int32"), call.attribute("scale", 0.0) or None
    y = call.builder.ext.attention(
        query, key, value, scale=scale, bias=bias, mask=visible, window=window, query_offset=offset
    )
    return merge_heads(call, y)


def attend_to_self(
    call: NodeCall, packed: MLOperand, mask: MLOperand | None, past: MLOperand | None, bias: MLOperand | None
) -> list[MLOperand]:
    """The output and the present state, from queries, keys and values that lie side by side."""
    call.ignore("rotary_embedding_dim")
    builder, heads = call.builder, call.attribute("num_heads")
    sizes = call.attribute("qkv_hidden_sizes", None)
    call.require(sizes is None or len(sizes) == 3, f"qkv_hidden_sizes is {sizes}, but must have 3 items")
    query, key, value = (
        split_heads(call, "the projection", x, heads) for x in builder.split(packed, sizes or 3, axis=2)
    )
    if past is not None:
        ranked(call, "past", past, 5, 5)
        past_key, past_value = (builder.reshape(half, past.shape[1:]) for half in builder.split(past, 2))
        key, value = with_past(call, "past", past_key, key), with_past(call, "past", past_value, value)
    present = [builder.concat([builder.reshape(x, [1, *x.shape]) for x in (key, value)], 0)] if call.wants(1) else []
    return [_attend(call, query, key, value, mask, bias), *present]


@microsoft("Attention", only=PLAIN_SELF_ATTENTION)
def self_attention(
    call: NodeCall,
    x: MLOperand,
    weights: MLOperand,
    bias: MLOperand | None,
    mask_index: MLOperand | None,
    past: MLOperand | None,
    attention_bias: MLOperand | None,
) -> list[MLOperand]:
    ranked(call, "input", x, 3, 3)
    packed = biased_along(call, "bias", bias, x @ weights, -1)
    return attend_to_self(call, packed, mask_index, past, attention_bias)


@microsoft("MultiHeadAttention")
def multi_head_attention(
    call: NodeCall,
    query: MLOperand,
    key: MLOperand | None,
    value: MLOperand | None,
    bias: MLOperand | None,
    key_padding_mask: MLOperand | None,
    attention_bias: MLOperand | None,
    past_key: MLOperand | None,
    past_value: MLOperand | None,
) -> list[MLOperand]:
    builder, heads = call.builder, call.attribute("num_heads")
    given = {name: x for name, x in {"query": query, "key": key, "value": value}.items() if x is not None}
    parts = [part for name, x in given.items() for part in _heads_in(call, name, x, heads)]
    call.require(len(parts) == 3, "its inputs must hold one query, one key and one value")
    if bias is not None:
        biases = builder.split(bias, [heads * part.shape[3] for part in parts])
        # Keys and values that come with their heads apart were projected before, bias and all.
        for index in range(1 if key is not None and key.rank == 4 else 3):
            parts[index] += builder.reshape(biases[index], [heads, 1, parts[index].shape[3]])
    call.require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    key, value = with_past(call, "past_key", past_key, parts[1]), with_past(call, "past_value", past_value, parts[2])
    return [_attend(call, parts[0], key, value, key_padding_mask, attention_bias), key, value]


def _heads_in(call: NodeCall, name: str, x: MLOperand, heads: int) -> list[MLOperand]:
    """What an input holds, each as [batch, heads, tokens, width]."""
    if len(ranked(call, name, x, 3, 5)) == 3:
        return [split_heads(call, name, x, heads)]
    x = shaped(call, name, x, replaced(x.shape, x.rank - 3, heads))
    if x.rank == 4:
        return [x]
    parts = (narrow(call, x, 3, index, 1) for index in range(call.guards.fix(x.shape[3])))
    return [swap_heads(call, call.builder.reshape(part, replaced(x.shape, 3))) for part in parts]
