"""Rotary position embeddings."""

from __future__ import annotations

import math

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.attention import merge_heads, split_heads
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import check_range, masked, narrow, ramp, ranked, shaped
from onnx_frontend.registry import translation


def angles_at(call: NodeCall, positions: MLOperand, cosines: MLOperand, sines: MLOperand) -> list[MLOperand]:
    """The rows of both tables for `positions`, which is [batch, tokens]."""
    shape = ranked(call, "cos_cache", cosines, 2, 2)
    check_range(call, positions, 0, shape[0] - 1, "a position in cos_cache")
    size = [*ranked(call, "position_ids", positions, 2, 2), shape[1]]
    rows = call.builder.reshape(positions, [*positions.shape, 1])
    return [
        call.builder.ext.gather(table, size, lambda *index: (rows, index[2]))
        for table in (cosines, shaped(call, "sin_cache", sines, shape))
    ]


def rotate(call: NodeCall, x: MLOperand, cosines: MLOperand, sines: MLOperand, *, interleaved: bool) -> MLOperand:
    """Turn pairs of values in [batch, heads, tokens, width] by angles [batch, tokens, pairs]. The rest stay."""
    builder, (batch, heads, tokens, width) = call.builder, x.shape
    pairs = call.guards.fix(ranked(call, "cos_cache", cosines, 3, 3)[2])
    call.require(pairs > 0 and width >= 2 * pairs, f"heads of size {width} do not have {pairs} pairs to rotate")
    shape = [batch, heads, tokens, 2 * pairs]

    def pair(column: Dim) -> Dim:
        return column // 2 if interleaved else column % pairs

    def side(column: Dim) -> Dim:
        return column % 2 if interleaved else column // pairs

    def partner(column: Dim) -> Dim:
        return 2 * pair(column) + 1 - side(column) if interleaved else pair(column) + (1 - side(column)) * pairs

    cosines, sines = (
        builder.ext.reindex(builder.expand(table, [batch, tokens, pairs]), shape, lambda b, _, t, c: (b, t, pair(c)))
        for table in (cosines, sines)
    )
    signs = builder.cast(builder.ext.iota([2 * pairs], lambda column: 2 * side(column) - 1), x.data_type)
    partners = builder.ext.reindex(x, shape, lambda *index: (*index[:3], partner(index[3])))
    turned = narrow(call, x, 3, 0, 2 * pairs) * cosines + partners * signs * sines
    return builder.concat([turned, narrow(call, x, 3, 2 * pairs, width - 2 * pairs)], 3)


def _embed(call: NodeCall, x: MLOperand, heads: Dim, cosines: MLOperand, sines: MLOperand) -> MLOperand:
    is_merged = len(ranked(call, "input", x, 3, 4)) == 3
    x = split_heads(call, "input", x, heads) if is_merged else x
    rotated = call.attribute("rotary_embedding_dim", 0) or x.shape[3]
    complaint = f"cos_cache has shape {list(cosines.shape)}, but its last size must be half of {rotated}"
    call.require(mlgraph.equal(2 * math.prod(cosines.shape[-1:]), rotated), complaint)
    y = rotate(call, x, cosines, sines, interleaved=bool(call.attribute("interleaved", 0)))
    return merge_heads(call, y) if is_merged else y


@translation("RotaryEmbedding")
def rotary_embedding(
    call: NodeCall, x: MLOperand, cosines: MLOperand, sines: MLOperand, positions: MLOperand | None = None
) -> MLOperand:
    if positions is not None:
        cosines, sines = angles_at(call, positions, cosines, sines)
    return _embed(call, x, call.attribute("num_heads", 0), cosines, sines)


@microsoft("RotaryEmbedding", only={"scale": [1.0]})
def microsoft_rotary_embedding(
    call: NodeCall, x: MLOperand, position_ids: MLOperand, cos_cache: MLOperand, sin_cache: MLOperand
) -> MLOperand:
    call.ignore("is_packed_batching")  # it only lifts one of onnxruntime's checks
    *_, tokens, hidden = ranked(call, "input", x, 3, 4)
    if position_ids.rank < 2:  # just the first position
        position_ids = call.builder.reshape(position_ids, []) + ramp(call, tokens, 1, 2, position_ids.data_type)
    cosines, sines = angles_at(call, position_ids, cos_cache, sin_cache)
    return _embed(call, x, call.attribute("num_heads", 0) or hidden // (2 * cos_cache.shape[1]), cosines, sines)


@microsoft("MRotaryEmbedding", only={"mrope_layout": [0, 1]})
def multimodal_rotary_embedding(
    call: NodeCall, x: MLOperand, position_ids: MLOperand, cos_cache: MLOperand, sin_cache: MLOperand
) -> MLOperand:
    """Each token has a time, a row and a column, and each of those turns a section of the pairs."""
    call.ignore("is_packed_batching")  # it only lifts one of onnxruntime's checks
    builder, (batch, *_, tokens, hidden) = call.builder, ranked(call, "input", x, 3, 4)
    length, pairs = ranked(call, "cos_cache", cos_cache, 2, 2)
    sections = call.attribute("mrope_section")
    fits = len(sections) == 3 and min(sections) >= 0 and call.guards.equal(sum(sections), pairs)
    call.require(fits, f"mrope_section is {sections}, but must be three sizes that add up to {pairs}")
    pair = ramp(call, pairs, 0, 1)
    if call.attribute("mrope_layout", 0):  # they take turns, and time has what is left over
        turn = builder.ext.iota([pairs], lambda k: k % 3)
        source = masked(call, pair / 3 < builder.gather(builder.ext.sizes(sections, data_type="int32"), turn), turn)
    else:
        source = builder.cast(pair >= sections[0], "int32") + builder.cast(pair >= sum(sections[:2]), "int32")
    position_ids = shaped(call, "position_ids", position_ids, [3, batch, tokens])
    check_range(call, position_ids, 0, length - 1, "a position in cos_cache")
    shape = [batch, tokens, pairs]
    rows = builder.ext.gather(position_ids, shape, lambda item, token, _: (source, item, token))
    cosines, sines = (
        builder.linear(
            builder.ext.gather(table, shape, lambda *index: (rows, index[2])), alpha=call.attribute("scale", 1.0)
        )
        for table in (cos_cache, shaped(call, "sin_cache", sin_cache, [length, pairs]))
    )
    return _embed(call, x, call.attribute("num_heads", 0) or hidden // (2 * pairs), cosines, sines)
