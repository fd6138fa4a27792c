"""Matrix products."""

from __future__ import annotations

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import as_matrices, is_float, move_axis, ranked, shaped
from onnx_frontend.registry import translation


@translation("MatMul")
def matmul(call: NodeCall, a: MLOperand, b: MLOperand) -> MLOperand:
    return as_matrices(call, a, b, call.builder.matmul)


def oriented(call: NodeCall, name: str, x: MLOperand) -> MLOperand:
    """The factor A or B, transposed if transA or transB says so."""
    return move_axis(call, x, -1, -2) if call.attribute(f"trans{name}", 0) and x.rank > 1 else x


def _scaled(call: NodeCall, x: MLOperand, factor: float) -> MLOperand:
    if factor == 1:
        return x
    return call.builder.linear(x, alpha=factor) if is_float(x) else x * call.scalar(factor, x.data_type)


@translation("Gemm")
def gemm(call: NodeCall, a: MLOperand, b: MLOperand, c: MLOperand | None = None) -> MLOperand:
    if call.opset < 29:
        ranked(call, "A", a, 2, 2)
    ranked(call, "B", b, 2, 2)
    alpha, beta = call.attribute("alpha", 1.0), call.attribute("beta", 1.0)
    product = matmul(call, oriented(call, "A", a), oriented(call, "B", b))
    if not is_float(a) and not all(factor.is_integer() and factor >= 0 for factor in (alpha, beta)):
        product, c = call.in_float64(product), None if c is None else call.in_float64(c)
    product = _scaled(call, product, alpha)
    if c is None or beta == 0:
        return product
    return shaped(call, "the product, broadcast with C,", product + _scaled(call, c, beta), product.shape)
