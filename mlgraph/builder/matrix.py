"""Builder methods: matrix products."""

from __future__ import annotations

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import matrix


class MatrixMethods(BuilderCore):
    def matmul(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """The matrix product over the last two axes. Leading axes broadcast."""
        return self._apply(matrix.matmul, label, a=a, b=b)

    def gemm(
        self,
        a: MLOperand,
        b: MLOperand,
        *,
        c: MLOperand | None = None,
        alpha: float = 1.0,
        beta: float = 1.0,
        a_transpose: bool = False,
        b_transpose: bool = False,
        label: str = "",
    ) -> MLOperand:
        """`alpha * a @ b + beta * c` for two matrices, each transposed first on request. `c` broadcasts."""
        return self._apply(
            matrix.gemm, label, a=a, b=b, c=c, alpha=alpha, beta=beta, a_transpose=a_transpose, b_transpose=b_transpose
        )
