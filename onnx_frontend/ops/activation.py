"""Activation functions. Mish, Swish and the gated units are ONNX's own compositions of these."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import ml_dtypes
import numpy as np

from mlgraph import MLGraphBuilder, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import without_schema
from onnx_frontend.ops.operands import fractional, scalar_input, shaped, widened
from onnx_frontend.registry import translation

Activation = Callable[[MLOperand], MLOperand]


def _scaled(function: Callable[[MLGraphBuilder, MLOperand], MLOperand]) -> Callable[..., MLOperand]:
    return lambda b, x, alpha, beta: b.linear(function(b, b.linear(x, alpha=beta)), alpha=alpha)


def _thresholded_relu(builder: MLGraphBuilder, x: MLOperand, alpha: float) -> MLOperand:
    wide = builder.cast(x, "float32") if x.data_type == "float16" else x
    return builder.where(wide > alpha, x, builder.constant(x.data_type, 0))


# Each function takes a builder, an operand, and its coefficients, whose names and defaults follow it.
_FUNCTIONS: dict[str, tuple[Callable[..., MLOperand], dict[str, float]]] = {
    "Affine": (MLGraphBuilder.linear, {"alpha": 1, "beta": 0}),
    "Elu": (MLGraphBuilder.elu, {"alpha": 1}),
    "HardSigmoid": (MLGraphBuilder.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (MLGraphBuilder.hard_swish, {}),
    "LeakyRelu": (MLGraphBuilder.leaky_relu, {"alpha": 0.01}),
    "ParametricSoftplus": (_scaled(MLGraphBuilder.softplus), {"alpha": 1, "beta": 1}),
    "Relu": (MLGraphBuilder.relu, {}),
    "ScaledTanh": (_scaled(MLGraphBuilder.tanh), {"alpha": 1, "beta": 1}),
    "Selu": (
        lambda b, x, alpha, gamma: b.linear(b.elu(x, alpha=alpha), alpha=gamma),
        {"alpha": 1.67326324, "gamma": 1.05070099},
    ),
    "Sigmoid": (MLGraphBuilder.sigmoid, {}),
    "Softplus": (MLGraphBuilder.softplus, {}),
    "Softsign": (MLGraphBuilder.softsign, {}),
    "Tanh": (MLGraphBuilder.tanh, {}),
    "ThresholdedRelu": (_thresholded_relu, {"alpha": 1}),
}
_EXPERIMENTS = {"Affine", "ParametricSoftplus", "ScaledTanh"}
_NAMED = {name.lower(): entry for name, entry in _FUNCTIONS.items()}
_NAMED["clip"] = MLGraphBuilder.clamp, {"min_value": -math.inf, "max_value": math.inf}


class _ActivationNames:
    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.lower() in _NAMED


# For operators that use `named_activation`.
KNOWN_ACTIVATIONS = dict.fromkeys(("activation", "activations"), _ActivationNames())


@without_schema(*_EXPERIMENTS, "ThresholdedRelu", until=9)
@translation(*_FUNCTIONS.keys() - _EXPERIMENTS)
def activation(call: NodeCall, x: MLOperand) -> MLOperand:
    function, defaults = _FUNCTIONS[call.op_type]
    # An attribute's default is a float32, even for float64 data.
    coefficients = {name: call.attribute(name, float(np.float32(value))) for name, value in defaults.items()}
    return function(call.builder, x, **coefficients)


def named_activation(call: NodeCall, name: str, *sources: Iterator[float]) -> Activation:
    """The function that an attribute names. Its first coefficient comes from the first source, and so on."""
    function, defaults = _NAMED[name.lower()]
    coefficients = {key: next(source, defaults[key]) for key, source in zip(defaults, sources, strict=False)}
    return lambda x: function(call.builder, x, **coefficients)


@translation("Celu")
def celu(call: NodeCall, x: MLOperand) -> MLOperand:
    x, alpha = widened(call, x), call.attribute("alpha")
    return call.builder.where(x < 0, alpha * call.builder.ext.apply("expm1", x / alpha), x)


@translation("Shrink")
def shrink(call: NodeCall, x: MLOperand) -> MLOperand:
    x, bias, threshold = widened(call, fractional(call, x)), call.attribute("bias"), call.attribute("lambd")
    above = call.builder.where(x > threshold, x - bias, call.scalar(0, x.data_type))
    return call.builder.where(x < -threshold, x + bias, above)


@translation("PRelu", since=7)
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
