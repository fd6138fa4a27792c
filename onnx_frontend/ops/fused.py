"""onnxruntime's activations and fused products, and the activations that attributes choose by name."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from mlgraph import MLGraphBuilder, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.contrib import microsoft
from onnx_frontend.operands import along, as_matrices, biased, move_axis, ranked, shaped
from onnx_frontend.ops.convolution import conv


def _thresholded_relu(builder: MLGraphBuilder, x: MLOperand, alpha: float) -> MLOperand:
    return builder.where(x > alpha, x, builder.constant(x.data_type, 0))


# Each function takes a builder, an operand and its coefficients, whose defaults follow it.
_ACTIVATIONS: dict[str, tuple[Callable[..., MLOperand], tuple[float, ...]]] = {
    "affine": (lambda b, x, alpha, beta: b.linear(x, alpha=alpha, beta=beta), (1, 0)),
    "clip": (lambda b, x, low, high: b.clamp(x, min_value=low, max_value=high), (-math.inf, math.inf)),
    "elu": (lambda b, x, alpha: b.elu(x, alpha=alpha), (1,)),
    "hardsigmoid": (lambda b, x, alpha, beta: b.hard_sigmoid(x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "hardswish": (MLGraphBuilder.hard_swish, ()),
    "leakyrelu": (lambda b, x, alpha: b.leaky_relu(x, alpha=alpha), (0.01,)),
    "relu": (MLGraphBuilder.relu, ()),
    "scaledtanh": (lambda b, x, alpha, beta: b.linear(b.tanh(b.linear(x, alpha=beta)), alpha=alpha), (1, 1)),
    "selu": (lambda b, x, alpha, gamma: b.linear(b.elu(x, alpha=alpha), alpha=gamma), (1.67326319, 1.05070102)),
    "sigmoid": (MLGraphBuilder.sigmoid, ()),
    "softplus": (MLGraphBuilder.softplus, ()),
    "softsign": (MLGraphBuilder.softsign, ()),
    "tanh": (MLGraphBuilder.tanh, ()),
    "thresholdedrelu": (_thresholded_relu, (1,)),
}


def activation(call: NodeCall, name: str, *sources: Iterator[float]) -> Callable[[MLOperand], MLOperand]:
    """The named function. It takes its first coefficient, if it has one, from the first source, and so on."""
    if name.lower() not in _ACTIVATIONS:
        call.refuse(f"the activation {name!r}")
    function, defaults = _ACTIVATIONS[name.lower()]
    coefficients = [next(source, default) for source, default in zip(sources, defaults, strict=False)]
    return lambda x: function(call.builder, x, *coefficients)


@microsoft("FusedConv")
def fused_conv(call: NodeCall, x: MLOperand, w: MLOperand, bias: MLOperand | None, z: MLOperand | None) -> MLOperand:
    y = conv(call, x, w, bias)
    y = y if z is None else y + shaped(call, "Z", z, y.shape)
    coefficients = iter(call.attribute("activation_params", []))
    return activation(call, call.attribute("activation", "Affine"), coefficients, coefficients)(y)


@microsoft("FusedGemm")
def fused_gemm(call: NodeCall, a: MLOperand, b: MLOperand, c: MLOperand | None) -> MLOperand:
    alpha, beta = call.attribute("alpha", 1.0), call.attribute("beta", 1.0)
    flips = {"a_transpose": bool(call.attribute("transA", 0)), "b_transpose": bool(call.attribute("transB", 0))}
    y = call.builder.gemm(a, b, c=c, alpha=alpha, beta=beta, **flips)  # type: ignore[arg-type]
    first, *second = (call.attribute(f"activation_{name}", None) for name in ("alpha", "beta", "gamma"))
    sources = ((value for value in values if value is not None) for values in ([first], second))
    return activation(call, call.attribute("activation", "Affine"), *sources)(y)


@microsoft("FusedMatMul", "TransposeMatMul")
def fused_matmul(call: NodeCall, a: MLOperand, b: MLOperand) -> MLOperand:
    def oriented(name: str, x: MLOperand) -> MLOperand:
        if call.attribute(f"transBatch{name}", 0):
            ranked(call, name, x, 3)
            x = move_axis(call, x, 0, -2)
        return move_axis(call, x, -1, -2) if call.attribute(f"trans{name}", 0) and x.rank > 1 else x

    y = as_matrices(call, oriented("A", a), oriented("B", b), call.builder.matmul)
    return call.builder.linear(y, alpha=call.attribute("alpha", 1.0))


def _with_bias(call: NodeCall, x: MLOperand, bias: MLOperand | None) -> MLOperand:
    return biased(x, None if bias is None else along(call, "the bias", bias, x, -1))


@microsoft("Gelu", "BiasGelu")
def gelu(call: NodeCall, x: MLOperand, bias: MLOperand | None) -> MLOperand:
    return call.builder.gelu(_with_bias(call, x, bias))


@microsoft("FastGelu")
def fast_gelu(call: NodeCall, x: MLOperand, bias: MLOperand | None) -> MLOperand:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
    x, slope = _with_bias(call, x, bias), 2 * math.sqrt(2 / math.pi)
    return x * call.builder.sigmoid(x * call.builder.linear(x * x, alpha=0.044715 * slope, beta=slope))


@microsoft("QuickGelu")
def quick_gelu(call: NodeCall, x: MLOperand) -> MLOperand:
    return x * call.builder.sigmoid(call.builder.linear(x, alpha=call.attribute("alpha", 1.702)))


@microsoft("BiasSplitGelu")
def bias_split_gelu(call: NodeCall, x: MLOperand, bias: MLOperand) -> MLOperand:
    values, gates = call.builder.split(_with_bias(call, x, bias), 2, axis=x.rank - 1)
    return values * call.builder.gelu(gates)


@microsoft("BiasAdd")
def bias_add(call: NodeCall, x: MLOperand, bias: MLOperand, skip: MLOperand) -> MLOperand:
    return _with_bias(call, x, bias) + shaped(call, "skip", skip, x.shape)
