"""Random operators. Each element is a hash of its position and of a key that is new on every run."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlgraph import Dim, MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.generators import chosen_type
from onnx_frontend.ops.operands import narrow, ranked, refuse_minifloats, scalar_input, widened
from onnx_frontend.registry import translation
from onnx_frontend.types import ElementType
from onnx_frontend.values import Typed

# Uniform numbers have this many random bits, so that float32 holds the middle of each interval exactly.
_BITS = 23


def _mixed(call: NodeCall, x: MLOperand) -> MLOperand:
    """MurmurHash3's finaliser: a permutation of uint32 in which each bit affects all others."""
    apply = call.builder.ext.apply
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        x = apply("bit_xor", x, apply("shift_right", x, call.scalar(shift, "uint32"))) * factor
    return x


def _uniform(call: NodeCall, shape: Sequence[Dim], is_double: bool = False) -> MLOperand:
    """Numbers strictly between 0 and 1. Each call gives others."""
    builder, key = call.builder, call.random_key(call.attribute("seed", None))
    first, second = (builder.reshape(narrow(call, key, 0, word, 1), []) for word in (0, 1))
    counter = builder.cast(builder.reshape(builder.ext.iota([math.prod(shape)], lambda i: i), shape), "uint32")
    bits = _mixed(call, _mixed(call, counter + first) + second)
    top = builder.ext.apply("shift_right", bits, call.scalar(32 - _BITS, "uint32"))
    if is_double:
        return (builder.cast(top, "float64") + builder.cast(_uniform(call, shape), "float64")) * 2.0**-_BITS
    return (builder.cast(top, "float32") + 0.5) * 2.0**-_BITS


def _request(call: NodeCall, like: MLOperand | None) -> tuple[Sequence[Dim], ElementType]:
    element = chosen_type(call)
    call.require(element.is_float, f"the output would be {element}, but must be a floating-point type")
    return call.attribute("shape") if like is None else like.shape, element


@translation("RandomUniform", "RandomUniformLike")
def random_uniform(call: NodeCall, like: MLOperand | None = None) -> Typed:
    (shape, element), low, high = _request(call, like), call.attribute("low"), call.attribute("high")
    return Typed(_uniform(call, shape, element is types.DOUBLE) * (high - low) + low, element)


@translation("RandomNormal", "RandomNormalLike")
def random_normal(call: NodeCall, like: MLOperand | None = None) -> Typed:
    """The Box-Muller transform."""
    builder, (shape, element) = call.builder, _request(call, like)
    radius, turn = (_uniform(call, shape, element is types.DOUBLE) for _ in range(2))
    normal = builder.sqrt(-2 * builder.log(radius)) * builder.cos((turn - 0.5) * math.tau)
    return Typed(normal * call.attribute("scale") + call.attribute("mean"), element)


def _happens(call: NodeCall, chance: MLOperand, shape: Sequence[Dim]) -> MLOperand:
    return _uniform(call, shape, chance.data_type == "float64") < widened(call, chance)


@translation("Bernoulli")
def bernoulli(call: NodeCall, chance: MLOperand) -> Typed:
    return Typed(_happens(call, chance, chance.shape), chosen_type(call))


@translation("Multinomial")
def multinomial(call: NodeCall, logits: MLOperand) -> Typed:
    """A class wins, once Gumbel noise is added to every logit, with just its probability."""
    builder, (batch, classes) = call.builder, ranked(call, "input", logits, 2, 2)
    element = types.from_code(call.attribute("dtype"))
    call.require(element in types.INDICES, f"dtype is {element}, but must be int32 or int64")
    noise = _uniform(call, [batch, call.attribute("sample_size"), classes], logits.data_type == "float64")
    scores = builder.reshape(widened(call, logits), [batch, 1, classes]) - builder.log(-builder.log(noise))
    return Typed(builder.arg_max(scores, 2), element)


@translation("Dropout", since=7)
def dropout(
    call: NodeCall, x: MLOperand, ratio: MLOperand | None = None, training: MLOperand | None = None
) -> list[MLOperand]:
    builder = call.builder
    if training is None or not call.only("training_mode", call.integers(training)):
        call.ignore("ratio", "seed")
        return [x, builder.expand(call.scalar(1, "uint8"), x.shape)] if call.wants(1) else [x]
    refuse_minifloats(call)
    x = widened(call, x)
    ratio = builder.cast(
        call.scalar(0.5, "float32") if ratio is None else scalar_input(call, "ratio", ratio), x.data_type
    )
    call.check((ratio >= 0) & (ratio < 1), "ratio must be at least 0 and less than 1")
    kept = ~_happens(call, ratio, x.shape)
    return [x * builder.cast(kept, x.data_type) / (1 - ratio), kept]
