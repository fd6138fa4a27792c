"""Normalisations. Statistics always have at least float32's precision, whatever `stash_type` allows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import mlgraph
from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import without_schema
from onnx_frontend.ops.operands import along, biased, ranked, replaced, shaped, widened
from onnx_frontend.registry import translation
from onnx_frontend.values import Typed

# onnxruntime has normalisations for which ONNX has no schema to give this default.
_EPSILON = 1e-5


def mean(call: NodeCall, x: MLOperand, axes: Sequence[int]) -> MLOperand:
    return call.builder.reduce_mean(x, axes=axes, keep_dimensions=True)


def inverse_rms(call: NodeCall, x: MLOperand, axes: Sequence[int], epsilon: float) -> MLOperand:
    """The reciprocal of the root mean square, which some operators can output for training."""
    x = widened(call, x)
    return 1 / call.builder.sqrt(call.builder.linear(mean(call, x * x, axes), beta=epsilon))


def statistics(call: NodeCall, x: MLOperand, axes: Sequence[int], epsilon: float) -> list[MLOperand]:
    """The mean, and the reciprocal of the standard deviation."""
    x = widened(call, x)
    centre = mean(call, x, axes)
    return [centre, inverse_rms(call, x - centre, axes, epsilon)]


def _stashed(call: NodeCall, x: MLOperand) -> tuple[MLOperand, types.ElementType]:
    """The input in a type that is precise enough, and the type of any statistics that are saved."""
    stash = types.from_code(call.attribute("stash_type", types.FLOAT.code))
    call.require(stash.is_float, f"stash_type is {stash}, but must be a floating-point type")
    return call.in_float64(x) if stash is types.DOUBLE else x, stash


def _trailing_axes(call: NodeCall, x: MLOperand) -> range:
    return range(call.axis(call.attribute("axis", -1), x.rank), x.rank)


def _affine(call: NodeCall, x: MLOperand, scale: MLOperand, bias: MLOperand | None) -> MLOperand:
    result = biased(call.builder.cast(x, scale.data_type) * scale, bias)
    return shaped(call, "X, broadcast with the scale and bias,", result, x.shape)


@without_schema("LayerNormalization", until=16)
@translation("LayerNormalization", since=17)
def layer_normalization(
    call: NodeCall, x: MLOperand, scale: MLOperand, bias: MLOperand | None = None
) -> list[MLOperand | Typed]:
    axes, epsilon, (x, stash) = _trailing_axes(call, x), call.attribute("epsilon", _EPSILON), _stashed(call, x)
    y = _affine(call, call.builder.layer_normalization(x, axes=axes, epsilon=epsilon), scale, bias)
    saved = statistics(call, x, axes, epsilon) if len(call.node.outputs) > 1 else []
    return [y, *(Typed(statistic, stash) for statistic in saved)]


@without_schema("SimplifiedLayerNormalization")
@translation("RMSNormalization")
def rms_normalization(call: NodeCall, x: MLOperand, scale: MLOperand) -> list[Typed]:
    axes, epsilon, (x, stash) = _trailing_axes(call, x), call.attribute("epsilon", _EPSILON), _stashed(call, x)
    y = _affine(call, call.builder.ext.rms_norm(x, axes=axes, epsilon=epsilon), scale, None)
    saved = [inverse_rms(call, x, axes, epsilon)] if call.wants(1) else []
    return [Typed(y, call.input_types[1] or stash), *(Typed(statistic, stash) for statistic in saved)]


@translation("InstanceNormalization")
def instance_normalization(call: NodeCall, x: MLOperand, scale: MLOperand, bias: MLOperand) -> MLOperand:
    space = range(2, len(ranked(call, "input", x, 2)))
    y = call.builder.layer_normalization(x, axes=space, epsilon=call.attribute("epsilon"))
    return y * along(call, "scale", scale, x, 1) + along(call, "B", bias, x, 1)


def normalized_groups(call: NodeCall, x: MLOperand, attribute: str) -> MLOperand:
    """[batch, groups, channels in a group, *space], with as many groups as the attribute says."""
    channels, groups = ranked(call, "X", x, 2)[1], call.attribute(attribute)
    complaint = f"{attribute} is {groups}, which must divide the {channels} channels"
    call.require(groups > 0 and mlgraph.equal(channels % groups, 0), complaint)
    x = call.builder.reshape(x, replaced(x.shape, 1, groups, channels // groups))
    return call.builder.layer_normalization(x, axes=range(2, x.rank), epsilon=call.attribute("epsilon", _EPSILON))


@translation("GroupNormalization")
def group_normalization(call: NodeCall, x: MLOperand, scale: MLOperand, bias: MLOperand) -> MLOperand:
    builder, y = call.builder, normalized_groups(call, _stashed(call, x)[0], "num_groups")
    y = builder.cast(y, x.data_type)
    if call.opset >= 21:  # before, the scale and bias had one value for each group
        y = builder.reshape(y, x.shape)
    return builder.reshape(y * along(call, "scale", scale, y, 1) + along(call, "bias", bias, y, 1), x.shape)


@translation("BatchNormalization", since=7)
def batch_normalization(call: NodeCall, x: MLOperand, *parameters: MLOperand) -> list[MLOperand]:
    builder, shape, momentum = call.builder, ranked(call, "X", x, 1), call.attribute("momentum")
    if x.rank == 1 or not call.attribute("spatial", 1):
        x = builder.reshape(x, [shape[0], math.prod(shape[1:])])
        parameters = tuple(builder.reshape(p, [math.prod(p.shape)]) for p in parameters)
    widest = max(operand.data_type for operand in (x, *parameters))
    x = builder.cast(x, widest)
    scale, bias, centre, variance = (
        builder.cast(shaped(call, name, parameter, [x.shape[1]]), widest)
        for name, parameter in zip(("scale", "B", "the mean", "the variance"), parameters, strict=True)
    )
    running = []
    if call.attribute("training_mode", 0):
        others, given = [0, *range(2, x.rank)], (centre, variance)
        centred = x - mean(call, x, others)
        centre, variance = (builder.reduce_mean(values, axes=others) for values in (x, centred * centred))
        running = [
            builder.linear(old, alpha=momentum) + builder.linear(new, alpha=1 - momentum)
            for old, new in zip(given, (centre, variance), strict=True)
        ]
    y = builder.batch_normalization(x, centre, variance, scale=scale, bias=bias, epsilon=call.attribute("epsilon"))
    return [builder.reshape(y, shape), *running]


@translation("MeanVarianceNormalization", since=9)
def mean_variance_normalization(call: NodeCall, x: MLOperand) -> MLOperand:
    axes = [call.axis(axis, x.rank) for axis in call.attribute("axes")] or range(x.rank)
    centred = x - mean(call, x, axes)
    deviation = call.builder.sqrt(mean(call, centred * centred, axes))
    return centred / call.builder.linear(deviation, beta=call.attribute("epsilon", 1e-9))


@translation("LpNormalization")
def lp_normalization(call: NodeCall, x: MLOperand) -> MLOperand:
    builder, axes = call.builder, [call.axis(call.attribute("axis"), x.rank)]
    norm = builder.reduce_l1 if call.choice("p", (1, 2)) == 1 else builder.reduce_l2
    one, zero = builder.constant(x.data_type, 1), builder.constant(x.data_type, 0)
    # Dividing by the largest value first keeps the squares in range.
    largest = builder.reduce_max(abs(x), axes=axes, keep_dimensions=True)
    x = x / builder.where((largest > 0) & (largest < math.inf), largest, one)
    return x / builder.where(builder.equal(largest, zero), one, norm(x, axes=axes, keep_dimensions=True))


@translation("LRN")
def local_response_normalization(call: NodeCall, x: MLOperand) -> MLOperand:
    builder, size = call.builder, call.attribute("size")
    call.require(size > 0, f"size is {size}, but must be positive")
    shape = [*ranked(call, "X", x, 2), size]
    near = builder.ext.reindex(x, shape, lambda *i: replaced(i[:-1], 1, i[1] + i[-1] - (size - 1) // 2), padding=0)
    squares = builder.reduce_sum_square(widened(call, near), axes=[x.rank])
    base = builder.linear(squares, alpha=call.attribute("alpha") / size, beta=call.attribute("bias"))
    return widened(call, x) / base ** float(call.attribute("beta"))
