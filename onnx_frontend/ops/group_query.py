"""GroupQueryAttention. Its cache grows, slides, or is updated in place if the user has bound it so."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops import kv_cache
from onnx_frontend.ops.attention import merge_heads, per_batch, softcap, split_heads
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import check_range, filled, masked, narrow, ramp, ranked, replaced, shaped, single
from onnx_frontend.ops.rotary import angles_at, rotate
from onnx_frontend.values import Typed

_PAST_KEY, _PAST_VALUE = 3, 4


class _Counts(NamedTuple):
    """How many tokens each sequence has, as int32 that broadcast to the scores."""

    before: MLOperand  # before the first query
    after: MLOperand  # after this step
    most: Dim  # the most that any sequence has after this step
    is_padded: bool  # whether query_seqlens says that there may be fewer new tokens than queries


class _Cache(NamedTuple):
    present: MLOperand
    seen: MLOperand  # the rows that the queries attend to
    first: MLOperand | None = None  # the position of the first of those, if it may not be 0


@microsoft(
    "GroupQueryAttention",
    only={"k_quant_type": kv_cache.QUANTIZATIONS, "v_quant_type": kv_cache.QUANTIZATIONS},
    minifloats=(_PAST_KEY, _PAST_VALUE),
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
    k_scale: MLOperand | None,
    v_scale: MLOperand | None,
    q_norm_weight: MLOperand | None,
    k_norm_weight: MLOperand | None,
    query_seqlens: MLOperand | None,
) -> list[MLOperand | Typed | None]:
    query, key, value = _unpacked(call, query, key, value)
    batch, _, tokens, _ = query.shape
    total = single(call, "total_sequence_length", total_sequence_length)
    counts = _counts(call, seqlens_k, query_seqlens, total, batch, tokens)

    call.require((q_norm_weight is None) == (k_norm_weight is None), "q_norm_weight and k_norm_weight go together")
    query, key = _normalized(call, "q", query, q_norm_weight), _normalized(call, "k", key, k_norm_weight)
    interleaved = bool(call.attribute("rotary_interleaved", 0))
    if call.attribute("do_rotary", 0):
        if cos_cache is None or sin_cache is None:
            call.fail("do_rotary needs cos_cache and sin_cache")
        angles = angles_at(call, _positions(call, position_ids, counts, tokens), cos_cache, sin_cache)
        query, key = (x if x.shape[2] == 0 else rotate(call, x, *angles, interleaved=interleaved) for x in (query, key))

    call.require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    presents, seen = [], []
    for which, position, past, new, scale in (
        ("k", _PAST_KEY, past_key, key, k_scale),
        ("v", _PAST_VALUE, past_value, value, v_scale),
    ):
        encoding = kv_cache.encoding(call, which, call.input_types[position], scale, new)
        new = encoding.encode(call, new)
        keep = _slid if call.attribute("sliding_window_cache", 0) else functools.partial(_grown, position=position)
        cache = keep(call, narrow(call, new, 2, 0, 0) if past is None else past, new, counts)
        presents.append(Typed(cache.present, encoding.element))
        seen.append(encoding.decode(call, cache.seen, query.data_type))
    y, scores = _attend(call, query, seen[0], seen[1], counts, cache.first, attention_bias, head_sink)
    return [y, *presents, scores]


def _unpacked(call: NodeCall, query: MLOperand, key: MLOperand | None, value: MLOperand | None) -> list[MLOperand]:
    heads, groups = call.attribute("num_heads"), call.attribute("kv_num_heads")
    if key is None and value is None:
        packed = split_heads(call, "the packed query", query, heads + 2 * groups)
        return call.builder.split(packed, [heads, groups, groups], axis=1)
    if key is None or value is None:
        call.fail("key and value must be given together")
    query = split_heads(call, "query", query, heads)
    batch, _, tokens, width = query.shape
    # A layer that shares another's cache adds nothing to it.
    shape = [batch, groups, 0 if ranked(call, "key", key, 3, 3)[1] == 0 else tokens, width]
    named = {"key": key, "value": value}
    return [query, *(shaped(call, name, split_heads(call, name, x, groups), shape) for name, x in named.items())]


def _counts(
    call: NodeCall, seqlens_k: MLOperand, query_seqlens: MLOperand | None, total: Dim, batch: Dim, tokens: Dim
) -> _Counts:
    builder = call.builder
    if query_seqlens is None or not call.attribute("sliding_window_cache", 0):
        call.require(total >= tokens, f"total_sequence_length is {total}, but there are {tokens} new tokens")
    check_range(call, seqlens_k, 0, total - 1, "seqlens_k, given total_sequence_length,")
    after = per_batch(call, "seqlens_k", seqlens_k, batch) + 1
    # A run that fails a check must not overwrite the tokens in a cache.
    longest = filled(call, total, after)
    after = builder.where((after > 0) & (after <= longest), after, longest)
    if query_seqlens is None:
        # A prompt that is padded on the right is shorter than the new tokens, and has nothing before it.
        return _Counts(builder.relu(after - filled(call, tokens, after)), after, total, is_padded=False)
    added = per_batch(call, "query_seqlens", query_seqlens, batch)
    call.check(
        fits := (added >= 0) & (added <= filled(call, tokens, added)) & (added <= after),
        "query_seqlens is out of range",
    )
    return _Counts(after - masked(call, fits, added), after, total, is_padded=True)


def _normalized(call: NodeCall, which: str, x: MLOperand, weight: MLOperand | None) -> MLOperand:
    epsilon = call.attribute(f"{which}_norm_epsilon", call.attribute("qk_norm_epsilon", 1e-6))
    if weight is None:
        return x
    return call.builder.ext.rms_norm(
        x, scale=shaped(call, f"{which}_norm_weight", weight, x.shape[3:]), epsilon=epsilon
    )


def _positions(call: NodeCall, given: MLOperand | None, counts: _Counts, tokens: Dim) -> MLOperand:
    builder = call.builder
    if given is None:
        positions = counts.before + ramp(call, tokens, 3, 4)
        if counts.is_padded:  # padding may reach past the tables
            positions = builder.min(positions, counts.after - 1)
        return builder.reshape(positions, [positions.shape[0], tokens])
    if not counts.is_padded and call.guards.equal(tokens, counts.most):  # only a first prompt's first position counts
        first = builder.slice(given, [0] * given.rank, [1] * given.rank)
        return first + ramp(call, tokens, 1, 2, given.data_type)
    return given


def _split(call: NodeCall, new: MLOperand, counts: _Counts) -> tuple[MLOperand, MLOperand]:
    """How many tokens of each sequence come from the cache, and how many rows of `new` follow them."""
    cached = counts.after if new.shape[2] == 0 else counts.before
    return cached, counts.after - cached if counts.is_padded else filled(call, new.shape[2], cached)


def _grown(call: NodeCall, past: MLOperand, new: MLOperand, counts: _Counts, position: int) -> _Cache:
    """The cache that is the input at `position`, with the new tokens after those that each sequence had."""
    room, total, (cached, added) = kv_cache.capacity(call, past, new), counts.most, _split(call, new, counts)
    if call.may_update(position, position - 2) and new.shape[2] != 0:
        kv_cache.check_room(call, total, room)
        present = call.update(past, new, 2, cached)
    else:
        if counts.is_padded:
            check_range(call, cached, 0, room, "seqlens_k, given the length of the cache,")
        else:
            call.require(total - new.shape[2] <= room, f"total_sequence_length is {total}, but the cache is too short")
        present = kv_cache.joined(call, past, cached, new, added, mlgraph.maximum(room, total))
    return _Cache(present, narrow(call, present, 2, 0, total))


def _slid(call: NodeCall, past: MLOperand, new: MLOperand, counts: _Counts) -> _Cache:
    """A cache that keeps its length, by letting the oldest tokens go."""
    room, window = kv_cache.capacity(call, past, new), call.attribute("local_window_size", -1)
    call.require(window > 0, "sliding_window_cache needs local_window_size")
    call.require(room >= window, f"the cache holds {room} tokens, but local_window_size is {window}")
    cached, added = _split(call, new, counts)
    before, after = (kv_cache.evicted(call, count, room, window) for count in (cached, counts.after))
    rows = functools.partial(kv_cache.joined, call, past, cached - before, new, added)
    present = rows(room, after - before)
    if call.guards.decide(new.shape[2] <= 1):
        return _Cache(present, present, after)
    # The earlier queries need tokens that the step evicts.
    return _Cache(present, rows(room + new.shape[2]), before)


def _attend(
    call: NodeCall,
    query: MLOperand,
    key: MLOperand,
    value: MLOperand,
    counts: _Counts,
    first: MLOperand | None,
    bias: MLOperand | None,
    sink: MLOperand | None,
) -> tuple[MLOperand, MLOperand | None]:
    """The output, and the scores that `qk_output` asks for. `first` is the position of the first key."""
    builder, (batch, heads, tokens, _), keys = call.builder, query.shape, key.shape[2]
    is_causal, window = call.choice("causal", (0, 1), 1), call.attribute("local_window_size", -1)
    call.require(is_causal or window == -1, "local_window_size needs causal")

    def shifted(x: MLOperand, length: Dim, offset: MLOperand) -> MLOperand:
        x, columns = builder.expand(x, [batch, heads, tokens, x.shape[-1]]), ramp(call, length, 3, 4) + offset
        return builder.ext.gather(x, replaced(x.shape, 3, length), lambda *index: (*index[:3], columns))

    if bias is not None:
        bias = narrow(call, bias, -1, 0, counts.most)
        bias = bias if first is None else shifted(bias, keys, first)
    if call.attribute("smooth_softmax", -1) == 1 and sink is None:
        sink = filled(call, 0, query)
    attend = functools.partial(
        builder.ext.attention,
        query,
        key,
        value,
        scale=call.attribute("scale", 0.0) or None,
        softcap=softcap(call),
        mask=None if is_causal else ramp(call, keys, 0, 1) < counts.after,
        window=(window - 1 if window > 0 else None, 0 if is_causal else None),
        query_offset=builder.reshape(counts.before if first is None else counts.before - first, [batch]),
        sink=sink,
    )
    scores = _scores(call, attend, bias)
    if scores is not None and first is not None:
        rows = ramp(call, counts.most, 3, 4) - first
        scores = masked(call, (rows >= 0) & (rows < filled(call, keys, rows)), shifted(scores, counts.most, -first))
    return merge_heads(call, attend(bias=bias)), scores


def _scores(call: NodeCall, attend: Callable[..., MLOperand], bias: MLOperand | None) -> MLOperand | None:
    """The softmax's input (`qk_output` is 1) or its output (2). Either is 0 for a key that the query does not see."""
    mode = call.choice("qk_output", (0, 1, 2), 0)
    call.require(bool(mode) == call.wants(3), "qk_output and the output output_qk go together")
    if mode != 1:
        return attend(bias=bias, result="weights") if mode else None
    unbiased = attend(result="logits")
    is_seen = call.builder.not_equal(unbiased, filled(call, -math.inf, unbiased))
    return masked(call, is_seen, attend(bias=bias, result="logits"))
