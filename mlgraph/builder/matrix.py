"""Builder methods: matrix products."""

from __future__ import annotations

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import matrix


class MatrixMethods(BuilderCore):
    def matmul(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """The matrix product over the last two axes. Leading axes broadcast."""
        return self._apply(matrix.matmul, label, a=a, b=b)
