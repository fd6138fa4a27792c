"""onnxruntime's activations, and its products with an activation or a transpose fused in."""

from __future__ import annotations

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.activation import KNOWN_ACTIVATIONS, named_activation, tanh_gelu
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.convolution import conv
from onnx_frontend.ops.matrix import gemm, oriented
from onnx_frontend.ops.operands import as_matrices, biased_along, move_axis, ranked, shaped


@microsoft("FusedConv", only=KNOWN_ACTIVATIONS)
def fused_conv(call: NodeCall, x: MLOperand, w: MLOperand, bias: MLOperand | None, z: MLOperand | None) -> MLOperand:
    y = conv(call, x, w, bias)
    y = y if z is None else y + shaped(call, "Z", z, y.shape)
    coefficients = iter(call.attribute("activation_params", []))
    return named_activation(call, call.attribute("activation", "Affine"), coefficients, coefficients)(y)


@microsoft("FusedGemm", only=KNOWN_ACTIVATIONS)
def fused_gemm(call: NodeCall, a: MLOperand, b: MLOperand, c: MLOperand | None) -> MLOperand:
    first, *second = (call.attribute(f"activation_{name}", None) for name in ("alpha", "beta", "gamma"))
    sources = ((value for value in values if value is not None) for values in ([first], second))
    return named_activation(call, call.attribute("activation", "Affine"), *sources)(gemm(call, a, b, c))


@microsoft("FusedMatMul", "TransposeMatMul")
def fused_matmul(call: NodeCall, a: MLOperand, b: MLOperand) -> MLOperand:
    def arranged(name: str, x: MLOperand) -> MLOperand:
        if call.attribute(f"transBatch{name}", 0):
            ranked(call, name, x, 3)
            x = move_axis(call, x, 0, -2)
        return oriented(call, name, x)

    y = as_matrices(call, arranged("A", a), arranged("B", b), call.builder.matmul)
    return call.builder.linear(y, alpha=call.attribute("alpha", 1.0))


@microsoft("Gelu", "BiasGelu")
def gelu(call: NodeCall, x: MLOperand, bias: MLOperand | None) -> MLOperand:
    return call.builder.gelu(biased_along(call, "the bias", bias, x, -1))


@microsoft("FastGelu")
def fast_gelu(call: NodeCall, x: MLOperand, bias: MLOperand | None) -> MLOperand:
    return tanh_gelu(call, biased_along(call, "the bias", bias, x, -1))


@microsoft("QuickGelu")
def quick_gelu(call: NodeCall, x: MLOperand) -> MLOperand:
    return x * call.builder.sigmoid(call.builder.linear(x, alpha=call.attribute("alpha", 1.702)))


@microsoft("BiasSplitGelu")
def bias_split_gelu(call: NodeCall, x: MLOperand, bias: MLOperand) -> MLOperand:
    values, gates = call.builder.split(biased_along(call, "the bias", bias, x, -1), 2, axis=x.rank - 1)
    return values * call.builder.gelu(gates)


@microsoft("BiasAdd")
def bias_add(call: NodeCall, x: MLOperand, bias: MLOperand, skip: MLOperand) -> MLOperand:
    return biased_along(call, "the bias", bias, x, -1) + shaped(call, "skip", skip, x.shape)
