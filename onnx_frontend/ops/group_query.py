"""GroupQueryAttention, whose cache of keys and values grows, or is updated in place if the user has bound it so."""

from __future__ import annotations

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.attention import merge_heads, per_batch, softcap, split_heads
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import (
    check_range,
    filled,
    masked,
    narrow,
    ramp,
    ranked,
    replaced,
    resized,
    shaped,
    single,
)
from onnx_frontend.ops.rotary import angles_at, rotate


@microsoft(
    "GroupQueryAttention",
    only={"sliding_window_cache": [0], "qk_output": [0], "k_quant_type": ["NONE"], "v_quant_type": ["NONE"]},
)
def group_query_attention(
    call: NodeCall,
    query: MLOperand,
    key: MLOperand | None,
    value: MLOperand | None,
    past_key: MLOperand | None,
    past_value: MLOperand | None,
    seqlens_k: MLOperand,
    total_sequence_length: MLOperand,
    cos_cache: MLOperand | None,
    sin_cache: MLOperand | None,
    position_ids: MLOperand | None,
    attention_bias: MLOperand | None,
    head_sink: MLOperand | None,
) -> list[MLOperand]:
    # These only qualify inputs and attributes that are refused.
    call.ignore("kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon")
    builder = call.builder
    query, key, value = _unpacked(call, query, key, value)
    batch, _, tokens, _ = query.shape
    total = single(call, "total_sequence_length", total_sequence_length)
    call.require(total >= tokens, f"total_sequence_length is {total}, but there are {tokens} new tokens")
    check_range(call, seqlens_k, 0, total - 1, "seqlens_k, given total_sequence_length,")
    lengths = per_batch(call, "seqlens_k", seqlens_k, batch) + 1
    # A run that fails that check must not overwrite the tokens in a cache.
    longest = filled(call, total, lengths)
    lengths = builder.where((lengths > 0) & (lengths <= longest), lengths, longest)
    # A prompt that is padded on the right is shorter than the new tokens, and has nothing before it.
    cached = builder.relu(lengths - filled(call, tokens, lengths))

    interleaved = bool(call.attribute("rotary_interleaved", 0))
    if call.attribute("do_rotary", 0):
        if cos_cache is None or sin_cache is None:
            call.fail("do_rotary needs cos_cache and sin_cache")
        angles = angles_at(call, _positions(call, position_ids, cached, tokens, total), cos_cache, sin_cache)
        query, key = (rotate(call, x, *angles, interleaved=interleaved) for x in (query, key))
    call.require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    present = [_appended(call, 3, past_key, key, cached, total), _appended(call, 4, past_value, value, cached, total)]

    is_causal, window = call.choice("causal", (0, 1), 1), call.attribute("local_window_size", -1)
    if attention_bias is not None:
        attention_bias = narrow(call, attention_bias, -1, 0, total)
    if call.attribute("smooth_softmax", -1) == 1 and head_sink is None:
        head_sink = filled(call, 0, query)
    key, value = (narrow(call, x, 2, 0, total) for x in present)
    y = builder.ext.attention(
        query,
        key,
        value,
        scale=call.attribute("scale", 0.0) or None,
        softcap=softcap(call),
        bias=attention_bias,
        mask=None if is_causal else ramp(call, total, 0, 1) < lengths,
        window=(window - 1 if window > 0 else None, 0 if is_causal else None),
        query_offset=builder.reshape(cached, [batch]),
        sink=head_sink,
    )
    return [merge_heads(call, y), *present]


def _unpacked(call: NodeCall, query: MLOperand, key: MLOperand | None, value: MLOperand | None) -> list[MLOperand]:
    heads, groups = call.attribute("num_heads"), call.attribute("kv_num_heads")
    if key is None and value is None:
        packed = split_heads(call, "the packed query", query, heads + 2 * groups)
        return call.builder.split(packed, [heads, groups, groups], axis=1)
    if key is None or value is None:
        call.fail("key and value must be given together")
    query = split_heads(call, "query", query, heads)
    shape = replaced(query.shape, 1, groups)
    named = {"key": key, "value": value}
    return [query, *(shaped(call, name, split_heads(call, name, x, groups), shape) for name, x in named.items())]


def _positions(call: NodeCall, given: MLOperand | None, cached: MLOperand, tokens: Dim, total: Dim) -> MLOperand:
    if given is None:
        return call.builder.reshape(cached, cached.shape[:2]) + ramp(call, tokens, 1, 2)
    if call.guards.equal(tokens, total):  # of a first prompt's positions, only the first counts
        first = call.builder.slice(given, [0] * given.rank, [1] * given.rank)
        return first + ramp(call, tokens, 1, 2, given.data_type)
    return given


def _appended(
    call: NodeCall, position: int, past: MLOperand | None, new: MLOperand, cached: MLOperand, total: Dim
) -> MLOperand:
    """The cache that is the input at `position`, with the new tokens after the first `cached` of each sequence."""
    past = narrow(call, new, 2, 0, 0) if past is None else past
    capacity = ranked(call, "the cache", past, 4, 4)[2]
    fitted = shaped(call, "the cache", past, replaced(new.shape, 2, capacity))
    if call.may_update(position, position - 2):
        if call.guards.decide(total > capacity):
            call.fail(f"the cache is full: it holds {call.guards.fix(capacity)} tokens")
        return call.update(past, new, 2, cached)
    call.require(total - new.shape[2] <= capacity, f"total_sequence_length is {total}, but the cache is too short")
    shape = replaced(new.shape, 2, mlgraph.maximum(capacity, total))
    steps = ramp(call, shape[2], 2, 4) - cached
    added = call.builder.ext.gather(new, shape, lambda item, head, _, column: (item, head, steps, column))
    added = masked(call, steps < filled(call, new.shape[2], steps), added)
    return call.builder.where(steps < 0, resized(call, fitted, 2, shape[2]), added)
