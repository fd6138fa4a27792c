"""Scaled dot-product attention: ONNX's operator, and the one form in which every attention operator is written."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import check_range, filled, masked, move_axis, ramp, ranked, replaced, resized, shaped
from onnx_frontend.registry import translation

_SWAP_HEADS_AND_TOKENS = (0, 2, 1, 3)


class Attended(NamedTuple):
    """The output, [batch, heads, queries, width], and the `stages` that it came from, [batch, heads, queries, keys].

    Those are the scaled scores, the capped scores, the logits and the weights. Unless one is used, none is stored.
    """

    output: MLOperand
    stages: Sequence[MLOperand]


def split_heads(call: NodeCall, name: str, x: MLOperand, heads: Dim) -> MLOperand:
    """[batch, tokens, heads * width] as [batch, heads, tokens, width]."""
    batch, tokens, hidden = ranked(call, name, x, 3, 3)
    call.require(
        heads > 0 and mlgraph.equal(hidden % heads, 0), f"{heads} heads do not divide {name}'s {hidden} values"
    )
    return swap_heads(call, call.builder.reshape(x, [batch, tokens, heads, hidden // heads]))


def swap_heads(call: NodeCall, x: MLOperand) -> MLOperand:
    return call.builder.transpose(x, permutation=_SWAP_HEADS_AND_TOKENS)


def merge_heads(call: NodeCall, x: MLOperand) -> MLOperand:
    batch, heads, tokens, width = x.shape
    return call.builder.reshape(swap_heads(call, x), [batch, tokens, heads * width])


def per_batch(call: NodeCall, name: str, x: MLOperand, batch: Dim) -> MLOperand:
    """An input with one count for each item of the batch, as int32 that broadcast to the scores."""
    x = shaped(call, name, call.builder.reshape(x, [math.prod(x.shape)]), [batch])
    return call.builder.cast(call.builder.reshape(x, [batch, 1, 1, 1]), "int32")


def lookahead(call: NodeCall, queries: Dim, keys: Dim, first: Dim | MLOperand) -> MLOperand:
    """How far each key lies after each query, when the first query is at position `first` among the keys."""
    distances = call.builder.ext.iota([queries, keys], lambda query, key: key - query)
    return distances - (first if isinstance(first, MLOperand) else filled(call, first, distances))


def with_past(call: NodeCall, name: str, past: MLOperand | None, x: MLOperand) -> MLOperand:
    if past is None:
        return x
    shape = replaced(x.shape, 2, ranked(call, name, past, 4, 4)[2])
    return call.builder.concat([shaped(call, name, past, shape), x], 2)


def attend(
    call: NodeCall,
    query: MLOperand,
    key: MLOperand,
    value: MLOperand,
    *,
    bias: MLOperand | None = None,
    visible: Sequence[MLOperand] = (),
    softcap: float = 0,
    sink: MLOperand | None = None,
    in_float64: bool = False,
) -> Attended:
    """Attention over [batch, heads, tokens, width], with the node's `scale`.

    `bias` and the conditions in `visible` broadcast to the scores. Neighbouring query heads may share a head of keys
    and values. `sink` is the logit of one more key, whose value is zero. `in_float64` is for the softmax.
    """
    builder = call.builder
    batch, heads, queries, width = query.shape
    _, groups, keys, _ = key.shape
    call.require(groups > 0, "there are no heads of keys")
    call.require(mlgraph.equal(heads % groups, 0), f"{groups} heads of keys do not divide {heads} heads of queries")
    key = shaped(call, "the key", key, [batch, groups, keys, width])
    value = shaped(call, "the value", value, [batch, groups, keys, value.shape[3]])
    scale = call.attribute("scale", 0.0) or 1 / math.sqrt(call.guards.fix(width))

    # The heads of a group become rows of one product, so that keys and values are never repeated.
    rows, shared = ([heads], [heads]) if heads == groups else ([groups, heads // groups], [groups, 1])
    columns = keys if sink is None else keys + 1

    def per_group(x: MLOperand) -> MLOperand:
        return builder.reshape(resized(call, x, 2, columns), [batch, *shared, columns, x.shape[3]])

    def per_score(x: MLOperand) -> MLOperand:
        x = resized(call, builder.expand(x, [batch, heads, queries, keys]), 3, columns)
        return builder.reshape(x, [batch, *rows, queries, columns])

    query = builder.reshape(query, [batch, *rows, queries, width])
    scores = builder.linear(query @ move_axis(call, per_group(key), -1, -2), alpha=scale)
    capped = scores
    if softcap > 0:
        capped = builder.linear(builder.tanh(builder.linear(scores, alpha=1 / softcap)), alpha=softcap)
    logits = capped if bias is None else capped + per_score(bias)
    if visible:
        logits = masked(call, per_score(functools.reduce(operator.and_, visible)), logits, -math.inf)
    if sink is not None:
        is_key = ramp(call, columns, 0, 1) < call.scalar(keys, "int32")
        logits = builder.where(is_key, logits, builder.reshape(builder.expand(sink, [heads]), [*rows, 1, 1]))
    weights = builder.softmax(call.in_float64(logits) if in_float64 else logits, logits.rank - 1)
    output = builder.cast(weights, value.data_type) @ per_group(value)
    stages = [builder.reshape(x, [batch, heads, queries, columns]) for x in (scores, capped, logits, weights)]
    return Attended(builder.reshape(output, [batch, heads, queries, value.shape[3]]), stages)


@translation("Attention")
def attention(
    call: NodeCall,
    query: MLOperand,
    key: MLOperand,
    value: MLOperand,
    mask: MLOperand | None = None,
    past_key: MLOperand | None = None,
    past_value: MLOperand | None = None,
    lengths: MLOperand | None = None,
) -> list[MLOperand]:
    builder, is_merged = call.builder, query.rank == 3
    call.require((scale := call.attribute("scale", 1)) > 0, f"scale is {scale}, but must be positive")
    query = _with_heads(call, "Q", query, "q_num_heads")
    key, value = _with_heads(call, "K", key, "kv_num_heads"), _with_heads(call, "V", value, "kv_num_heads")
    call.require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    call.require(past_key is None or lengths is None, "nonpad_kv_seqlen cannot be combined with past_key")
    key, value = with_past(call, "past_key", past_key, key), with_past(call, "past_value", past_value, value)
    batch, _, queries, _ = query.shape
    keys = key.shape[2]

    bias, visible = None, []
    first: Dim | MLOperand = 0 if past_key is None else past_key.shape[2]
    if lengths is not None:
        check_range(call, lengths, 0, keys, "nonpad_kv_seqlen")
        lengths = per_batch(call, "nonpad_kv_seqlen", lengths, batch)
        first = lengths - filled(call, queries, lengths)
        visible.append(ramp(call, keys, 0, 1) < lengths)
    visible += _window(call, lookahead(call, queries, keys, first))
    if mask is not None:
        call.require(ranked(call, "attn_mask", mask, 1, 4)[-1] <= keys, f"attn_mask is longer than the {keys} keys")
        if call.input_types[3] is types.BOOL:
            visible.append(resized(call, mask, -1, keys))
        else:
            bias = resized(call, builder.cast(mask, query.data_type), -1, keys, -math.inf)

    # Kernels give a softmax float32's precision, which serves any request but one for double.
    softcap, is_double = call.attribute("softcap"), call.attribute("softmax_precision", None) == types.DOUBLE.code
    output, stages = attend(call, query, key, value, bias=bias, visible=visible, softcap=softcap, in_float64=is_double)
    if mask is not None or lengths is not None or call.attribute("left_window_size", -1) >= 0:
        sees_a_key = _sees_a_key(call, bias, visible)
        output, stages = masked(call, sees_a_key, output), [*stages[:3], masked(call, sees_a_key, stages[3])]
    stage = stages[call.choice("qk_matmul_output_mode", range(4))]
    return [merge_heads(call, output) if is_merged else output, key, value, stage]


def _with_heads(call: NodeCall, name: str, x: MLOperand, attribute: str) -> MLOperand:
    if len(shape := ranked(call, name, x, 3, 4)) == 3:
        return split_heads(call, name, x, call.attribute(attribute))
    return shaped(call, name, x, replaced(shape, 1, call.attribute(attribute, shape[1])))


def _window(call: NodeCall, ahead: MLOperand) -> list[MLOperand]:
    left, right = call.attribute("left_window_size", -1), call.attribute("right_window_size", -1)
    call.require(min(left, right) >= -1, f"the window sizes are {left} and {right}, but must be at least -1")
    right = 0 if call.attribute("is_causal") else right
    return [distance <= min(most, 2**31 - 1) for distance, most in ((-ahead, left), (ahead, right)) if most >= 0]


def _sees_a_key(call: NodeCall, bias: MLOperand | None, visible: Sequence[MLOperand]) -> MLOperand:
    """A query that sees none gives zeros. The masks alone tell, so that NaN in the data is not hidden."""
    builder = call.builder
    conditions = [*visible, *([] if bias is None else [builder.not_equal(bias, filled(call, -math.inf, bias))])]
    seen = functools.reduce(operator.and_, conditions)
    return builder.reduce_max(seen, axes=[seen.rank - 1], keep_dimensions=True)
