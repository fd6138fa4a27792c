"""Matrix products."""

from __future__ import annotations

import math

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import as_matrices, is_float, move_axis, ranked
from onnx_frontend.registry import translation


@translation("MatMul")
def matmul(call: NodeCall, a: MLOperand, b: MLOperand) -> MLOperand:
    return as_matrices(call, a, b, call.builder.matmul)


def oriented(call: NodeCall, name: str, x: MLOperand) -> MLOperand:
    """The factor A or B, transposed if transA or transB says so."""
    return move_axis(call, x, -1, -2) if call.attribute(f"trans{name}", 0) and x.rank > 1 else x


@translation("Gemm")
def gemm(call: NodeCall, a: MLOperand, b: MLOperand, c: MLOperand | None = None) -> MLOperand:
    builder = call.builder
    ranked(call, "A", a, *((2, 2) if call.opset < 29 else (1, None)))
    ranked(call, "B", b, 2, 2)
    a, b = oriented(call, "A", a), oriented(call, "B", b)
    alpha, beta = call.attribute("alpha", 1.0), call.attribute("beta", 1.0)
    c = None if beta == 0 else c
    if not is_float(a) and not all(factor.is_integer() and 0 <= factor < 2**31 for factor in (alpha, beta)):
        a, b, c = call.in_float64(a), call.in_float64(b), None if c is None else call.in_float64(c)
    if a.rank == 2:
        return builder.gemm(a, b, c=c, alpha=alpha, beta=beta)
    shape, rows = [*a.shape[:-1], b.shape[1]], math.prod(a.shape[:-1])
    c = None if c is None else builder.reshape(builder.expand(c, shape), [rows, shape[-1]])
    y = builder.gemm(builder.reshape(a, [rows, a.shape[-1]]), b, c=c, alpha=alpha, beta=beta)
    return builder.reshape(y, shape)
