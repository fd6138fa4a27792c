"""onnxruntime's Attention, MultiHeadAttention and DecoderMaskedMultiHeadAttention."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import ml_dtypes

from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops import kv_cache
from onnx_frontend.ops.attention import merge_heads, per_batch, split_heads, swap_heads, with_past
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import (
    biased,
    biased_along,
    check_range,
    narrow,
    ramp,
    ranked,
    replaced,
    shaped,
    single,
)

PLAIN_SELF_ATTENTION = {"do_rotary": [0], "past_present_share_buffer": [0]}


def _padding(call: NodeCall, mask: MLOperand, batch: Dim, keys: Dim) -> MLOperand:
    """Which scores a mask hides.

    The mask holds each sequence's length, or all their ends and then their starts, or a flag for each key or score.
    """
    if mask.rank in (2, 3):
        flags = call.builder.reshape(mask, [mask.shape[0], *[1] * (4 - mask.rank), *mask.shape[1:]])
        return flags <= 0
    positions = ramp(call, keys, 0, 1)
    # The longer form adds offsets that only a kernel for packed batches needs.
    if mask.rank == 1 and any(call.guards.equal(mask.shape[0], size) for size in (batch, 3 * batch + 2)):
        return positions >= per_batch(call, "the mask", narrow(call, mask, 0, 0, batch), batch)
    if mask.rank != 1 or not call.guards.equal(mask.shape[0], 2 * batch):
        call.refuse(f"a mask of shape {list(mask.shape)}, for a batch of {batch},")
    ends, starts = (per_batch(call, "the mask", half, batch) for half in call.builder.split(mask, 2))
    return (positions >= ends) | (positions < starts)


def _attend(
    call: NodeCall, query: MLOperand, key: MLOperand, value: MLOperand, mask: MLOperand | None, bias: MLOperand | None
) -> tuple[MLOperand, MLOperand | None]:
    """The output, and the softmax's input if the node has that as its fourth output."""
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
    attend = functools.partial(
        call.builder.ext.attention,
        query,
        key,
        value,
        scale=scale,
        bias=bias,
        mask=visible,
        window=window,
        query_offset=offset,
    )
    # onnxruntime gives a key that comes after the query the lowest finite score.
    lowest = float(ml_dtypes.finfo(query.data_type).min)
    logits = call.builder.clamp(attend(result="logits"), min_value=lowest) if call.wants(3) else None
    return merge_heads(call, attend()), logits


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
    return [_attend(call, query, key, value, mask, bias)[0], *present]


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
    past_sequence_length: MLOperand | None,
    cache_indirection: MLOperand | None,
) -> list[MLOperand | None]:
    query, *new = _projections(call, query, key, value, bias)
    present, seen = _with_cache(call, 6, new, [past_key, past_value], past_sequence_length, cache_indirection)
    y, logits = _attend(call, query, seen[0], seen[1], key_padding_mask, attention_bias)
    return [y, *present, logits]


@microsoft("DecoderMaskedMultiHeadAttention")
def decoder_masked_multi_head_attention(
    call: NodeCall,
    query: MLOperand,
    key: MLOperand | None,
    value: MLOperand | None,
    mask_index: MLOperand | None,
    attention_bias: MLOperand | None,
    past_key: MLOperand | None,
    past_value: MLOperand | None,
    past_sequence_length: MLOperand | None,
    beam_width: MLOperand | None,
    cache_indirection: MLOperand | None,
    bias: MLOperand | None,
) -> list[MLOperand | None]:
    """Keys are laid out as values are, as in onnxruntime's CPU kernel. Its CUDA kernel reorders them."""
    is_shared = call.choice("past_present_share_buffer", (0, 1), 0) and past_key is not None
    call.require(not is_shared or past_sequence_length is not None, "a shared buffer needs past_sequence_length")
    call.require(call.choice("output_qk", (0, 1), 0) or not call.wants(3), "the output qk needs output_qk")
    if beam_width is not None and past_key is not None:
        beams = 1 if cache_indirection is None else ranked(call, "cache_indirection", cache_indirection, 3, 3)[1]
        check_range(call, beam_width, beams, beams, "beam_width, given cache_indirection,")
    if key is None and value is None:
        query, key, value = call.builder.split(query, 3, axis=len(ranked(call, "query", query, 3, 3)) - 1)
    query, *new = _projections(call, query, key, value, bias)
    used = past_sequence_length if is_shared else None
    present, seen = _with_cache(call, 5, new, [past_key, past_value], used, cache_indirection)
    y, logits = _attend(call, query, seen[0], seen[1], mask_index, attention_bias)
    return [y, *present, logits]


def _projections(
    call: NodeCall, query: MLOperand, key: MLOperand | None, value: MLOperand | None, bias: MLOperand | None
) -> list[MLOperand]:
    """The queries, keys and values, with their biases, however the inputs hold them."""
    builder, heads = call.builder, call.attribute("num_heads")
    given = {name: x for name, x in {"query": query, "key": key, "value": value}.items() if x is not None}
    parts = [part for name, x in given.items() for part in _heads_in(call, name, x, heads)]
    call.require(len(parts) == 3, "its inputs must hold one query, one key and one value")
    if bias is not None:
        biases = builder.split(bias, [heads * part.shape[3] for part in parts])
        # Keys and values that come with their heads apart were projected before, bias and all.
        for index in range(1 if key is not None and key.rank == 4 else 3):
            parts[index] += builder.reshape(biases[index], [heads, 1, parts[index].shape[3]])
    return parts


def _with_cache(
    call: NodeCall,
    position: int,
    new: Sequence[MLOperand],
    pasts: Sequence[MLOperand | None],
    past_sequence_length: MLOperand | None,
    cache_indirection: MLOperand | None,
) -> tuple[list[MLOperand], list[MLOperand]]:
    """The present keys and values, and those that the queries see. The past keys are the input at `position`.

    With `past_sequence_length` the cache has a fixed capacity, of which that much is in use. Otherwise it grows.
    """
    given = [past for past in pasts if past is not None]
    call.require(len(given) != 1, "past_key and past_value must be given together")
    if not given:
        return list(new), list(new)
    if past_sequence_length is None:
        call.require(cache_indirection is None, "cache_indirection needs a cache of fixed capacity")
        present = [with_past(call, *each) for each in zip(("past_key", "past_value"), given, new, strict=True)]
        return present, present
    used = single(call, "past_sequence_length", past_sequence_length)
    call.require(used >= 0, f"past_sequence_length is {used}, but may not be negative")
    present = [_written(call, position + k, 1 + k, given[k], new[k], used) for k in range(2)]
    seen = [narrow(call, x, 2, 0, used + new[0].shape[2]) for x in present]
    return present, seen if cache_indirection is None else _along_beams(call, seen, cache_indirection, used)


def _written(call: NodeCall, position: int, output: int, past: MLOperand, new: MLOperand, start: Dim) -> MLOperand:
    room, end = kv_cache.capacity(call, past, new), start + new.shape[2]
    kv_cache.check_room(call, end, room)
    if call.may_update(position, output):
        return call.update(past, new, 2, call.scalar(start, "int32"))
    past = call.builder.expand(past, replaced(new.shape, 2, room))
    return call.builder.concat([narrow(call, past, 2, 0, start), new, narrow(call, past, 2, end, room - end)], 2)


def _along_beams(call: NodeCall, caches: Sequence[MLOperand], table: MLOperand, used: Dim) -> list[MLOperand]:
    """What each beam has seen. `table` says which beam of the same search holds each of its `used` older tokens."""
    builder, (searches, beams, length) = call.builder, ranked(call, "cache_indirection", table, 3, 3)
    batch, _, total, _ = caches[0].shape
    complaint = f"cache_indirection has shape {list(table.shape)}, but there are {batch} sequences of {used} tokens"
    call.require(call.guards.equal(searches * beams, batch) and call.guards.decide(length >= used), complaint)
    older = narrow(call, table, 2, 0, used)
    check_range(call, older, 0, beams - 1, "cache_indirection")
    own = builder.expand(ramp(call, beams, 1, 3), [searches, beams, total - used])
    items = builder.concat([older, own], 2) + builder.ext.iota([searches, 1, 1], lambda search, *_: search * beams)
    items = builder.reshape(items, [batch, 1, total, 1])
    return [builder.ext.gather(x, x.shape, lambda _, *index: (items, *index)) for x in caches]


def _heads_in(call: NodeCall, name: str, x: MLOperand, heads: int) -> list[MLOperand]:
    """What an input holds, each as [batch, heads, tokens, width]."""
    if len(ranked(call, name, x, 3, 5)) == 3:
        return [split_heads(call, name, x, heads)]
    x = shaped(call, name, x, replaced(x.shape, x.rank - 3, heads))
    if x.rank == 4:
        return [x]
    parts = (narrow(call, x, 3, index, 1) for index in range(call.guards.fix(x.shape[3])))
    return [swap_heads(call, call.builder.reshape(part, replaced(x.shape, 3))) for part in parts]
