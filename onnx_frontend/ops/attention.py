"""ONNX's Attention, and the handling of heads and past keys that onnxruntime's attention operators share with it."""

from __future__ import annotations

import functools
import math

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import check_range, filled, ramp, ranked, replaced, resized, shaped
from onnx_frontend.registry import translation

_SWAP_HEADS_AND_TOKENS = (0, 2, 1, 3)


def split_heads(call: NodeCall, name: str, x: MLOperand, heads: Dim) -> MLOperand:
    """[batch, tokens, heads * width] as [batch, heads, tokens, width]."""
    batch, tokens, hidden = ranked(call, name, x, 3, 3)
    complaint = f"{heads} heads do not divide {name}'s {hidden} values"
    call.require(heads > 0, complaint)
    call.require(mlgraph.equal(hidden % heads, 0), complaint)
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


def softcap(call: NodeCall) -> float | None:
    cap: float = call.attribute("softcap", 0.0)
    return cap if cap > 0 else None


def with_past(call: NodeCall, name: str, past: MLOperand | None, x: MLOperand) -> MLOperand:
    if past is None:
        return x
    shape = replaced(x.shape, 2, ranked(call, name, past, 4, 4)[2])
    return call.builder.concat([shaped(call, name, past, shape), x], 2)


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
    scale = call.attribute("scale", None)
    call.require(scale is None or scale > 0, f"scale is {scale}, but must be positive")
    query = _with_heads(call, "Q", query, "q_num_heads")
    key, value = _with_heads(call, "K", key, "kv_num_heads"), _with_heads(call, "V", value, "kv_num_heads")
    call.require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    call.require(past_key is None or lengths is None, "nonpad_kv_seqlen cannot be combined with past_key")
    key, value = with_past(call, "past_key", past_key, key), with_past(call, "past_value", past_value, value)
    batch, _, queries, _ = query.shape
    keys = key.shape[2]

    offset = call.scalar(0 if past_key is None else past_key.shape[2], "int32")
    bias = visible = None
    if lengths is not None:
        check_range(call, lengths, 0, keys, "nonpad_kv_seqlen")
        lengths = per_batch(call, "nonpad_kv_seqlen", lengths, batch)
        offset = builder.reshape(lengths - filled(call, queries, lengths), [batch])
        visible = ramp(call, keys, 0, 1) < lengths
    if mask is not None:
        call.require(ranked(call, "attn_mask", mask, 1, 4)[-1] <= keys, f"attn_mask is longer than the {keys} keys")
        if call.input_types[3] is types.BOOL:
            flags = resized(call, mask, -1, keys)
            visible = flags if visible is None else visible & flags
        else:
            bias = resized(call, builder.cast(mask, query.data_type), -1, keys, -math.inf)

    # Kernels give a softmax float32's precision, which serves any request but one for double.
    operands = [query, key, value]
    if call.attribute("softmax_precision", None) == types.DOUBLE.code:
        operands, bias = list(map(call.in_float64, operands)), None if bias is None else call.in_float64(bias)
    window = _window(call)
    plain = functools.partial(builder.ext.attention, *operands, scale=scale)
    capped = functools.partial(plain, softcap=softcap(call))
    may_hide_all = mask is not None or lengths is not None or window[0] is not None
    whole = functools.partial(
        capped, bias=bias, mask=visible, window=window, query_offset=offset, zero_masked_rows=may_hide_all
    )
    output, mode = whole(), call.choice("qk_matmul_output_mode", range(4))
    results = [merge_heads(call, output) if is_merged else output, key, value]
    if call.wants(3):
        results.append((plain, capped, whole, whole)[mode](result="weights" if mode == 3 else "logits"))
    return results


def _with_heads(call: NodeCall, name: str, x: MLOperand, attribute: str) -> MLOperand:
    if len(shape := ranked(call, name, x, 3, 4)) == 3:
        return split_heads(call, name, x, call.attribute(attribute))
    return shaped(call, name, x, replaced(shape, 1, call.attribute(attribute, shape[1])))


def _window(call: NodeCall) -> list[int | None]:
    left, right = call.attribute("left_window_size", -1), call.attribute("right_window_size", -1)
    call.require(min(left, right) >= -1, f"the window sizes are {left} and {right}, but must be at least -1")
    return [None if most < 0 else most for most in (left, 0 if call.attribute("is_causal") else right)]
