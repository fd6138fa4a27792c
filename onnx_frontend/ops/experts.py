"""Mixtures of experts. The products gather their weights as they load, so only the chosen experts' are read."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.activation import tanh_gelu
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import filled, masked, narrow, ramp, ranked, replaced, shaped, widened
from onnx_frontend.ops.packed_weights import unpacked
from onnx_frontend.ops.quantize_linear import in_blocks

# With more tokens than this for each expert, it pays to sort them into blocks of `_BLOCK` that share an expert.
_FEW_TOKENS = 4
_BLOCK = 32

_ACTIVATIONS: dict[str, Callable[[NodeCall, MLOperand], MLOperand]] = {
    "identity": lambda _, x: x,
    "relu": lambda call, x: call.builder.relu(x),
    "relu2": lambda call, x: call.builder.relu(x) * call.builder.relu(x),
    "silu": lambda call, x: x * call.builder.sigmoid(x),
    "gelu": tanh_gelu,
    "geglu": tanh_gelu,
}
_OPTIONS: dict[str, Container[object]] = {"activation_type": [*_ACTIVATIONS, "swiglu"], "use_sparse_mixer": [0]}
_BITS = dict.fromkeys((f"{layer}expert_weight_bits" for layer in ("", "fc1_", "fc2_", "fc3_")), (2, 4, 8))


class _Layer(NamedTuple):
    name: str
    weights: MLOperand  # [experts, outputs, inputs]
    bias: MLOperand | None

    def apply(self, call: NodeCall, x: MLOperand, experts: MLOperand) -> MLOperand:
        """`x` is [blocks, rows, inputs], and `experts` has each block's."""
        builder, (count, outputs, inputs) = call.builder, self.weights.shape
        blocks, _, depth = x.shape
        weights = shaped(call, f"{self.name}_experts_weights", self.weights, [count, outputs, depth])
        experts = builder.reshape(experts, [blocks, 1, 1])
        y = x @ builder.ext.gather(weights, [blocks, inputs, outputs], lambda _, k, n: (experts, n, k))
        if self.bias is None:
            return y
        bias = shaped(call, f"{self.name}_experts_bias", self.bias, [count, outputs])
        return y + builder.ext.gather(bias, y.shape, lambda _, __, n: (experts, n))


@microsoft("MoE", only=_OPTIONS)
def mixture_of_experts(
    call: NodeCall,
    x: MLOperand,
    router_probs: MLOperand,
    fc1_weights: MLOperand,
    fc1_bias: MLOperand | None,
    fc2_weights: MLOperand,
    fc2_bias: MLOperand | None,
    fc3_weights: MLOperand | None,
    fc3_bias: MLOperand | None,
) -> MLOperand:
    given = {"fc1": (fc1_weights, fc1_bias), "fc2": (fc2_weights, fc2_bias), "fc3": (fc3_weights, fc3_bias)}
    layers = [
        _Layer(name, _oriented(call, name, weights, x, router_probs), bias)
        for name, (weights, bias) in given.items()
        if weights is not None
    ]
    return _mixture(call, x, router_probs, layers, None, normalize=call.choice("normalize_routing_weights", (0, 1), 0))


@microsoft("QMoE", only=_OPTIONS | _BITS | {"quant_type": ["int"], "weights_prepacked": [-1, 0]})
def quantized_mixture_of_experts(
    call: NodeCall,
    x: MLOperand,
    router_probs: MLOperand,
    fc1_weights: MLOperand,
    fc1_scales: MLOperand,
    fc1_bias: MLOperand | None,
    fc2_weights: MLOperand,
    fc2_scales: MLOperand,
    fc2_bias: MLOperand | None,
    fc3_weights: MLOperand | None,
    fc3_scales: MLOperand | None,
    fc3_bias: MLOperand | None,
    fc1_zero_points: MLOperand | None,
    fc2_zero_points: MLOperand | None,
    fc3_zero_points: MLOperand | None,
    router_weights: MLOperand | None,
) -> MLOperand:
    call.ignore("accuracy_level")  # the least accuracy allowed; `x` keeps all of its own
    given = {
        "fc1": (fc1_weights, fc1_scales, fc1_zero_points, fc1_bias),
        "fc2": (fc2_weights, fc2_scales, fc2_zero_points, fc2_bias),
        "fc3": (fc3_weights, fc3_scales, fc3_zero_points, fc3_bias),
    }
    bits, layers = call.attribute("expert_weight_bits", 4), []
    for name, (weights, scales, zeros, bias) in given.items():
        if weights is None:
            continue
        if scales is None:
            call.fail(f"the input {name}_scales is missing")
        own = call.attribute(f"{name}_expert_weight_bits", bits)
        levels = _oriented(call, name, unpacked(call, f"{name}_experts_weights", weights, own), x, router_probs)
        layers.append(
            _Layer(name, call.builder.cast(_dequantized(call, name, levels, own, scales, zeros), x.data_type), bias)
        )
    # Without router_weights, onnxruntime's CPU kernel normalises whatever the attribute says.
    normalize = call.choice("normalize_routing_weights", (0, 1), 0) or router_weights is None
    return _mixture(call, x, router_probs, layers, router_weights, normalize=normalize)


def _oriented(call: NodeCall, layer: str, weights: MLOperand, x: MLOperand, logits: MLOperand) -> MLOperand:
    """A layer's [experts, outputs, inputs]. Older files hold the same values but swap the last two sizes."""
    hidden, count = ranked(call, "input", x, 2, 3)[-1], ranked(call, "router_probs", logits, 2, 2)[1]
    name, axis = f"{layer}_experts_weights", 1 if layer == "fc2" else 2
    given, outputs, inputs = ranked(call, name, weights, 3, 3)
    if not call.guards.equal(weights.shape[axis], hidden) and call.guards.equal(weights.shape[3 - axis], hidden):
        weights = call.builder.reshape(weights, [given, inputs, outputs])
    return shaped(call, name, weights, replaced([count, *weights.shape[1:]], axis, hidden))


def _dequantized(
    call: NodeCall, layer: str, levels: MLOperand, bits: int, scales: MLOperand, zeros: MLOperand | None
) -> MLOperand:
    """The scales and zero points are those of whole rows, or with a third axis, of blocks in a row."""
    block = call.attribute("block_size", 0)

    def spread(name: str, table: MLOperand) -> MLOperand:
        if table.rank == 3:
            return in_blocks(call, name, table, levels, 2, block)
        return call.builder.reshape(shaped(call, name, table, levels.shape[:2]), [*levels.shape[:2], 1])

    if zeros is None:
        zeros = filled(call, 2 ** (bits - 1), scales)
    else:  # their last byte may have fields to spare
        name = f"{layer}_zero_points"
        zeros = spread(name, narrow(call, unpacked(call, name, zeros, bits), -1, 0, scales.shape[-1]))
    return call.builder.ext.dequantize(levels, spread(f"{layer}_scales", scales), zero_point=zeros)


def _mixture(
    call: NodeCall,
    x: MLOperand,
    logits: MLOperand,
    layers: Sequence[_Layer],
    router_weights: MLOperand | None,
    *,
    normalize: bool,
) -> MLOperand:
    builder, tokens, hidden = call.builder, math.prod(x.shape[:-1]), x.shape[-1]
    count, k = call.guards.fix(logits.shape[1]), call.attribute("k", 1)
    call.require(1 <= k <= count, f"k is {k}, but there are {count} experts")
    logits, rows = shaped(call, "router_probs", logits, [tokens, count]), builder.reshape(x, [tokens, hidden])
    places = _places(call, logits)
    is_in_place = builder.equal(builder.reshape(places, [tokens, 1, count]), ramp(call, k, 1, 3))
    chosen = builder.ext.reduce(masked(call, is_in_place, ramp(call, count, 2, 3)), "max", [2])

    def of_chosen(table: MLOperand) -> MLOperand:
        return builder.ext.gather(table, [tokens, k], lambda token, _: (token, chosen))

    if router_weights is not None:
        shares = of_chosen(widened(call, shaped(call, "router_weights", router_weights, logits.shape)))
        total = builder.reduce_sum(shares, axes=[1], keep_dimensions=True)
        shares = masked(call, abs(total) > 0, shares / total) if normalize else shares
    else:
        logits = widened(call, logits)
        shares = builder.softmax(of_chosen(logits), 1) if normalize else of_chosen(builder.softmax(logits, 1))

    # A tiled product gathers as it loads only from constants. From anything else it would copy the weights first.
    if all(builder.ext.is_constant(layer.weights) for layer in layers) and call.guards.decide(
        tokens * k > _FEW_TOKENS * count
    ):
        experts, sources, targets = _sorted_into_blocks(call, places < k, tokens * k)
        blocks = builder.ext.gather(rows, [*sources.shape[:2], hidden], lambda *index: (sources, index[2]))
        results = builder.reshape(_feed_forward(call, blocks, experts, layers), [math.prod(sources.shape), hidden])
        results = builder.gather(results, of_chosen(targets))
    else:
        blocks = builder.ext.reindex(rows, [tokens * k, 1, hidden], lambda block, _, column: (block // k, column))
        results = builder.reshape(_feed_forward(call, blocks, chosen, layers), [tokens, k, hidden])
    y = builder.reduce_sum(widened(call, results) * builder.reshape(shares, [tokens, k, 1]), axes=[1])
    return builder.reshape(builder.cast(y, x.data_type), x.shape)


def _places(call: NodeCall, logits: MLOperand) -> MLOperand:
    """How many experts beat each one, for each token. That takes one dispatch, where a sort takes several.

    Of two that tie the later wins, as in onnxruntime.
    """
    builder, (tokens, count) = call.builder, logits.shape
    own, other = builder.reshape(logits, [tokens, count, 1]), builder.reshape(logits, [tokens, 1, count])
    beats = builder.where(ramp(call, count, 2, 3) > ramp(call, count, 1, 3), other >= own, other > own)
    return builder.reduce_sum(builder.cast(beats, "int32"), axes=[2])


def _sorted_into_blocks(call: NodeCall, is_chosen: MLOperand, choices: Dim) -> list[MLOperand]:
    """Give each expert's tokens rows of their own, in whole blocks. Nothing reads the results of rows to spare.

    Returns each block's expert, each row's token as [blocks, rows, 1], and for each token and expert, the row.
    """
    builder, (tokens, count) = call.builder, is_chosen.shape
    blocks = choices // _BLOCK + count  # enough, however the tokens fall

    def how_many(flags: MLOperand) -> MLOperand:
        return builder.reduce_sum(builder.cast(flags, "int32"), axes=[flags.rank - 1], keep_dimensions=True)

    running = builder.ext.scan(builder.cast(is_chosen, "int32"), "add", 0)
    lengths = (narrow(call, running, 0, tokens - 1, 1) + (_BLOCK - 1)) / _BLOCK * _BLOCK
    ends = builder.ext.scan(lengths, "add", 1)
    targets = ends - lengths + running - 1
    experts = builder.reshape(how_many(ends <= ramp(call, blocks, 0, 2) * _BLOCK), [blocks, 1, 1])
    # An expert's rows rise with its tokens, so a row's token is the number of tokens whose rows come before it.
    own = builder.ext.gather(targets, [blocks, 1, tokens], lambda _, __, token: (token, experts))
    return [experts, how_many(own < builder.ext.iota([blocks, _BLOCK, 1], lambda b, row, _: b * _BLOCK + row)), targets]


def _feed_forward(call: NodeCall, x: MLOperand, experts: MLOperand, layers: Sequence[_Layer]) -> MLOperand:
    first, last, *third = layers
    name, fusion = call.attribute("activation_type", "relu"), call.choice("swiglu_fusion", (0, 1, 2), 0)
    gate, up = first.apply(call, x, experts), third[0].apply(call, x, experts) if third else None
    if name in ("swiglu", "geglu"):
        call.require(bool(fusion) != bool(third), f"{name} needs either swiglu_fusion or fc3_experts_weights")
        gate, up = _halves(call, gate, last.weights.shape[2], interleaved=fusion == 1) if fusion else (gate, up)
    if name == "swiglu" and up is not None:
        return last.apply(call, _swiglu(call, gate, up), experts)
    call.ignore("activation_alpha", "activation_beta", "swiglu_limit", "swiglu_limit_after_activation")  # for swiglu
    gate = call.builder.cast(_ACTIVATIONS[name](call, gate), x.data_type)
    return last.apply(call, gate if up is None else gate * up, experts)


def _halves(call: NodeCall, x: MLOperand, width: Dim, *, interleaved: bool) -> tuple[MLOperand, MLOperand]:
    call.require(call.guards.equal(x.shape[2], 2 * width), f"fc1 has {x.shape[2]} outputs, but must have {2 * width}")
    step, offset = (2, 1) if interleaved else (1, width)

    def half(start: Dim) -> MLOperand:
        return call.builder.ext.reindex(x, replaced(x.shape, 2, width), lambda b, row, k: (b, row, start + k * step))

    return half(0), half(offset)


def _swiglu(call: NodeCall, gate: MLOperand, up: MLOperand) -> MLOperand:
    builder, limit = call.builder, call.attribute("swiglu_limit", math.inf)
    before, after = (math.inf, limit) if call.choice("swiglu_limit_after_activation", (0, 1), 0) else (limit, math.inf)
    gate = builder.clamp(gate, max_value=before)
    gate *= builder.sigmoid(builder.linear(gate, alpha=call.attribute("activation_alpha", 1.0)))
    up = builder.linear(
        builder.clamp(up, min_value=-limit, max_value=limit), beta=call.attribute("activation_beta", 0.0)
    )
    return builder.clamp(gate, max_value=after) * up
