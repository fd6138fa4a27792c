"""Activation functions. Mish, Swish and the gated units are ONNX's own compositions of these."""

from __future__ import annotations

import math

import ml_dtypes

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.operands import scalar_input, shaped, widened
from onnx_frontend.ops.elementwise import fractional
from onnx_frontend.registry import translation

# For each operator, the builder's method, and the attributes that are its options.
_METHODS = {
    "Relu": ("relu", ()),
    "Sigmoid": ("sigmoid", ()),
    "Softplus": ("softplus", ()),
    "Softsign": ("softsign", ()),
    "HardSwish": ("hard_swish", ()),
    "HardSigmoid": ("hard_sigmoid", ("alpha", "beta")),
    "LeakyRelu": ("leaky_relu", ("alpha",)),
    "Elu": ("elu", ("alpha",)),
}


@translation(*_METHODS)
def activation(call: NodeCall, x: MLOperand) -> MLOperand:
    method, options = _METHODS[call.op_type]
    result: MLOperand = getattr(call.builder, method)(x, **{name: call.attribute(name) for name in options})
    return result


@translation("Selu")
def selu(call: NodeCall, x: MLOperand) -> MLOperand:
    return call.builder.linear(call.builder.elu(x, alpha=call.attribute("alpha")), alpha=call.attribute("gamma"))


@translation("Celu")
def celu(call: NodeCall, x: MLOperand) -> MLOperand:
    x, alpha = widened(call, x), call.attribute("alpha")
    return call.builder.where(x < 0, alpha * call.builder.ext.apply("expm1", x / alpha), x)


@translation("ThresholdedRelu")
def thresholded_relu(call: NodeCall, x: MLOperand) -> MLOperand:
    return call.builder.where(widened(call, x) > call.attribute("alpha"), x, call.scalar(0, x.data_type))


@translation("Shrink")
def shrink(call: NodeCall, x: MLOperand) -> MLOperand:
    x, bias, threshold = widened(call, fractional(call, x)), call.attribute("bias"), call.attribute("lambd")
    above = call.builder.where(x > threshold, x - bias, call.scalar(0, x.data_type))
    return call.builder.where(x < -threshold, x + bias, above)


@translation("PRelu")
def prelu(call: NodeCall, x: MLOperand, slope: MLOperand) -> MLOperand:
    return shaped(call, "X, broadcast with the slope,", call.builder.prelu(x, slope), x.shape)


def tanh_gelu(call: NodeCall, x: MLOperand) -> MLOperand:
    """GELU's tanh approximation, as the sigmoid that it equals: 1 + tanh would cancel for negative inputs."""
    scale = 2 * math.sqrt(2 / math.pi)
    return x * call.builder.sigmoid(x * call.builder.linear(x * x, alpha=0.044715 * scale, beta=scale))


@translation("Gelu")
def gelu(call: NodeCall, x: MLOperand) -> MLOperand:
    return tanh_gelu(call, x) if call.choice("approximate", ("none", "tanh")) == "tanh" else call.builder.gelu(x)


@translation("Clip")
def clip(call: NodeCall, x: MLOperand, low: MLOperand | None = None, high: MLOperand | None = None) -> MLOperand:
    builder, element = call.builder, call.input_types[0]
    if call.opset < 11:
        low, high = (call.scalar(call.attribute(name), x.data_type) for name in ("min", "max"))
    elif element is not None and element.is_float:  # a missing bound is the largest finite number
        largest = float(ml_dtypes.finfo(element.numpy).max)
        low = call.scalar(-largest, x.data_type) if low is None else low
        high = call.scalar(largest, x.data_type) if high is None else high
    for name, bound, limit in (("min", low, builder.max), ("max", high, builder.min)):
        if bound is not None:
            x = limit(x, scalar_input(call, name, bound))
    return x
