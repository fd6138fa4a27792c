"""LinearAttention, whose state is one matrix for each head, and the gates that hybrid models put around it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend.calls import Inline, NodeCall
from onnx_frontend.ops.attention import merge_heads, split_heads
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import (
    along,
    filled,
    item_at,
    masked,
    move_axis,
    narrow,
    ramp,
    ranked,
    replaced,
    shaped,
    widened,
)
from onnx_frontend.registry import translation

_RULES = ("linear", "gated", "delta", "gated_delta")
_CHUNK = 64
# Up to this many tokens take fewer dispatches one by one than as a chunk.
_FEW_TOKENS = 8


class _Tokens(NamedTuple):
    """Each is [..., batch, heads of state, heads that share one, tokens, width]. Only queries share."""

    query: MLOperand
    key: MLOperand
    value: MLOperand
    decay: MLOperand  # the logarithm of the share of the state that a token keeps
    beta: MLOperand | None  # how far the delta rule moves what the state recalls for a key towards its value

    def map(self, function: Callable[[MLOperand], MLOperand]) -> _Tokens:
        return _Tokens(*(None if x is None else function(x) for x in self))  # type: ignore[arg-type]


@translation("LinearAttention")
@microsoft("LinearAttention", only={"state_window": [0]})
def linear_attention(
    call: NodeCall,
    query: MLOperand,
    key: MLOperand,
    value: MLOperand,
    past_state: MLOperand | None = None,
    decay: MLOperand | None = None,
    beta: MLOperand | None = None,
) -> list[MLOperand] | Inline:
    if call.wants(2) and not call.node.domain:  # the state after every token, which only ONNX's function body gives
        return Inline()
    call.ignore("chunk_size")  # a hint
    builder, rule = call.builder, call.choice("update_rule", _RULES, "gated_delta")
    for name, x, is_used in (("decay", decay, "gated" in rule), ("beta", beta, "delta" in rule)):
        call.require(x is not None or not is_used, f"update_rule is {rule!r}, which needs {name}")
    tokens = _arranged(call, query, key, value, decay if "gated" in rule else None, beta if "delta" in rule else None)
    batch, heads, sharers, length, depth = tokens.query.shape
    shape = [batch, heads, depth, tokens.value.shape[-1]]
    past = builder.expand(filled(call, 0, query), shape) if past_state is None else past_state
    state = builder.reshape(widened(call, shaped(call, "past_state", past, shape)), replaced(shape, 1, heads, 1))

    if call.guards.equal(length, 1):
        y, state = _step(call, tokens, state)
    elif tokens.decay.shape[-1] == 1 and call.guards.decide(length > _FEW_TOKENS):
        y, state = _in_chunks(call, tokens, state)
    else:
        y, state = _one_by_one(call, tokens, state)
    scale = call.attribute("scale", 0.0) or 1 / math.sqrt(call.guards.fix(depth))
    y = merge_heads(call, builder.reshape(y * scale, [batch, heads * sharers, length, shape[3]]))
    return [builder.cast(y, query.data_type), builder.cast(builder.reshape(state, shape), past.data_type)]


def _arranged(
    call: NodeCall, query: MLOperand, key: MLOperand, value: MLOperand, decay: MLOperand | None, beta: MLOperand | None
) -> _Tokens:
    query_heads, heads = (
        call.attribute("q_num_heads"),
        call.attribute("v_num_heads", 0) or call.attribute("kv_num_heads"),
    )
    call.ignore("kv_num_heads")  # beside v_num_heads it counts the heads of keys, which their width tells
    batch, _, length, depth = split_heads(call, "query", query, query_heads).shape
    call.require(depth > 0, "query has no values")
    sharers = max(query_heads // max(heads, 1), 1)

    def spread(name: str, x: MLOperand, given: Dim, width: Dim, sharers: int = 1) -> MLOperand:
        """An input with `given` heads, each of which serves a run of neighbouring heads of state."""
        given, wanted = call.guards.fix(given), heads * sharers
        call.require(given > 0 and wanted % given == 0, f"the {given} heads of {name} do not fit {heads} of values")
        x = widened(call, shaped(call, name, x, [batch, length, given * width]))
        return call.builder.ext.reindex(
            x,
            [batch, heads, sharers, length, width],
            lambda item, head, sharer, token, k: (item, token, (head * sharers + sharer) * given // wanted * width + k),
        )

    def last_size(name: str, x: MLOperand) -> Dim:
        return ranked(call, name, x, 3, 3)[2]

    decay = call.builder.expand(filled(call, 0, query), [batch, length, heads]) if decay is None else decay
    return _Tokens(
        value=spread("value", value, heads, split_heads(call, "value", value, heads).shape[3]),
        query=spread("query", query, query_heads, depth, sharers),
        key=spread("key", key, last_size("key", key) // depth, depth),
        decay=spread("decay", decay, heads, 1 if call.guards.equal(last_size("decay", decay), heads) else depth),
        beta=None
        if beta is None
        else spread("beta", beta, 1 if call.guards.equal(last_size("beta", beta), 1) else heads, 1),
    )


def _transposed(call: NodeCall, x: MLOperand) -> MLOperand:
    return move_axis(call, x, -1, -2)


def _cut(call: NodeCall, tokens: _Tokens, size: int) -> _Tokens:
    """With a first axis that counts runs of `size` tokens. The zeros that fill the last leave a state as it is."""
    count = (tokens.query.shape[-2] + size - 1) // size

    def cut(x: MLOperand) -> MLOperand:
        shape = [count, *replaced(x.shape, -2, size)]
        return call.builder.ext.reindex(x, shape, lambda run, *i: replaced(i, -2, run * size + i[-2]), padding=0)

    return tokens.map(cut)


def _joined(call: NodeCall, x: MLOperand, length: Dim) -> MLOperand:
    """The opposite of `_cut`."""
    size, shape = x.shape[-2], replaced(x.shape[1:], -2, length)
    return call.builder.ext.reindex(x, shape, lambda *i: (i[-2] // size, *replaced(i, -2, i[-2] % size)))


def _step(call: NodeCall, token: _Tokens, state: MLOperand) -> tuple[MLOperand, MLOperand]:
    """One token's output, and the state after it."""
    kept, written = call.builder.exp(token.decay), token.value
    if token.beta is not None:
        recalled = kept * (token.key @ state) if kept.shape[-1] == 1 else (kept * token.key) @ state
        written = token.beta * (written - recalled)
    state = state * _transposed(call, kept) + _transposed(call, token.key) * written
    return token.query @ state, state


def _one_by_one(call: NodeCall, tokens: _Tokens, state: MLOperand) -> tuple[MLOperand, MLOperand]:
    builder, length, singles = call.builder, tokens.query.shape[-2], _cut(call, tokens, 1)
    blank = builder.expand(filled(call, 0, state), [*tokens.query.shape[:-2], 1, state.shape[-1]])

    def advance(carried: list[MLOperand], step: MLOperand) -> tuple[MLOperand, MLOperand]:
        return _step(call, singles.map(lambda x: item_at(call, x, step)), carried[1])

    outputs, state = builder.ext.loop([blank, state], length, advance, history=[True, False])
    return _joined(call, narrow(call, outputs, 0, 1, length), length), state


def _in_chunks(call: NodeCall, tokens: _Tokens, state: MLOperand) -> tuple[MLOperand, MLOperand]:
    """The same recurrence as matrix products within each chunk, so that the loop takes one step a chunk."""
    builder, (query, key, value, decay, beta) = call.builder, _cut(call, tokens, _CHUNK)
    count, axis = query.shape[0], query.rank - 2
    later, earlier = ramp(call, _CHUNK, 0, 2), ramp(call, _CHUNK, 1, 2)
    # The share of an earlier token's write that is left at a later one. Each span is summed by itself, since a
    # difference of running sums would cancel.
    spans = builder.ext.scan(masked(call, later > earlier, decay), "add", axis)
    left = masked(call, later >= earlier, builder.exp(spans))
    kept = builder.exp(builder.ext.scan(decay, "add", axis))

    # A chunk writes `value - recall @ state`, given the state before it.
    recall = None
    if beta is not None:
        solver = _unit_lower_inverse(call, beta * left * (key @ _transposed(call, key)))
        value, recall = solver @ (beta * value), solver @ (beta * kept * key)
    last_keys = _transposed(call, key) * narrow(call, left, -2, _CHUNK - 1, 1)
    last_kept = narrow(call, kept, -2, _CHUNK - 1, 1)

    def advance(state: MLOperand, step: MLOperand) -> MLOperand:
        written = item_at(call, value, step)
        written = written if recall is None else written - item_at(call, recall, step) @ state
        return state * item_at(call, last_kept, step) + item_at(call, last_keys, step) @ written

    states = builder.ext.repeat(state, count, advance)
    before = narrow(call, states, 0, 0, count)
    written = value if recall is None else value - recall @ before
    y = kept * (query @ before) + (left * (query @ _transposed(call, key))) @ written
    return _joined(call, y, tokens.query.shape[-2]), builder.reshape(narrow(call, states, 0, count, 1), state.shape)


def _unit_lower_inverse(call: NodeCall, x: MLOperand) -> MLOperand:
    """The inverse of the matrices that are `x` below the diagonal and 1 on it, from blocks that double in size.

    A series in powers of `x` would be shorter to write, but its terms grow huge when keys are alike.
    """
    builder = call.builder

    def between_blocks(size: int) -> MLOperand:
        """`x` where the rows are those of the second block of a pair, and the columns those of the first."""
        rows = builder.ext.iota([_CHUNK, 1], lambda row, _: row // size)
        partners = builder.ext.iota([_CHUNK], lambda column: column // (2 * size) * 2 + 1)
        return masked(call, builder.equal(rows, partners) & (rows > ramp(call, _CHUNK, 0, 1) / size), x)

    inverse = builder.cast(builder.equal(ramp(call, _CHUNK, 0, 2), ramp(call, _CHUNK, 1, 2)), x.data_type)
    inverse -= between_blocks(1)
    for level in range(1, _CHUNK.bit_length() - 1):
        inverse -= inverse @ between_blocks(2**level) @ inverse
    return inverse


@microsoft("LinearAttentionGate")
def linear_attention_gate(
    call: NodeCall, a: MLOperand, dt_bias: MLOperand, decay_scale: MLOperand, b: MLOperand | None
) -> list[MLOperand]:
    builder = call.builder
    rate = builder.softplus(widened(call, a) + along(call, "dt_bias", dt_bias, a, -1))
    decay = builder.cast(along(call, "decay_scale", decay_scale, a, -1) * rate, a.data_type)
    call.require(b is not None or not call.wants(1), "the output beta needs the input b")
    return [decay] if b is None else [decay, builder.sigmoid(shaped(call, "b", b, a.shape))]


@microsoft("GatedRMSNorm", only={"activation": ["silu", "swish", "sigmoid"]})
def gated_rms_norm(call: NodeCall, x: MLOperand, scale: MLOperand, gate: MLOperand) -> MLOperand:
    builder, (*rows, hidden), (width,) = call.builder, ranked(call, "X", x, 1), ranked(call, "scale", scale, 1, 1)
    complaint = f"the {width} values of scale do not divide X's {hidden}"
    call.require(width > 0, complaint)
    call.require(mlgraph.equal(hidden % width, 0), complaint)
    heads = builder.reshape(widened(call, x), [*rows, hidden // width, width])
    y = builder.ext.rms_norm(heads, scale=widened(call, scale), epsilon=call.attribute("epsilon", 1e-5))
    gate = widened(call, shaped(call, "gate", gate, x.shape))
    gate = builder.sigmoid(gate) if call.attribute("activation", "silu") == "sigmoid" else gate * builder.sigmoid(gate)
    return builder.cast(builder.reshape(y, x.shape) * gate, x.data_type)


@microsoft("GatedAdd")
def gated_add(call: NodeCall, x: MLOperand, y: MLOperand, gate: MLOperand) -> MLOperand:
    shape = ranked(call, "X", x, 1)
    return x + shaped(call, "Y", y, shape) * shaped(call, "gate", gate, replaced(shape, -1, 1))
