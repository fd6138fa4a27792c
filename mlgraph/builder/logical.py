"""Builder methods: comparisons, logic and selection."""

from __future__ import annotations

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import logical


class LogicalMethods(BuilderCore):
    """Truth values are uint8: any but 0 is true, and results are 0 or 1. Shapes broadcast."""

    def equal(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """Whether `a == b`. NaN equals nothing."""
        return self._apply(logical.equal, label, a=a, b=b)

    def not_equal(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """Whether `a != b`, which holds if either is NaN."""
        return self._apply(logical.not_equal, label, a=a, b=b)

    def greater(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """Whether `a > b`."""
        return self._apply(logical.greater, label, a=a, b=b)

    def greater_or_equal(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """Whether `a >= b`."""
        return self._apply(logical.greater_or_equal, label, a=a, b=b)

    def lesser(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """Whether `a < b`."""
        return self._apply(logical.lesser, label, a=a, b=b)

    def lesser_or_equal(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """Whether `a <= b`."""
        return self._apply(logical.lesser_or_equal, label, a=a, b=b)

    def logical_and(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """Whether both are true."""
        return self._apply(logical.logical_and, label, a=a, b=b)

    def logical_or(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """Whether either is true."""
        return self._apply(logical.logical_or, label, a=a, b=b)

    def logical_xor(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """Whether exactly one is true."""
        return self._apply(logical.logical_xor, label, a=a, b=b)

    def logical_not(self, a: MLOperand, *, label: str = "") -> MLOperand:
        """Whether `a` is false."""
        return self._apply(logical.logical_not, label, a=a)

    def is_nan(self, a: MLOperand, *, label: str = "") -> MLOperand:
        """Whether `a` is NaN."""
        return self._apply(logical.is_nan, label, a=a)

    def is_infinite(self, a: MLOperand, *, label: str = "") -> MLOperand:
        """Whether `a` is positive or negative infinity."""
        return self._apply(logical.is_infinite, label, a=a)

    def where(
        self, condition: MLOperand, true_value: MLOperand, false_value: MLOperand, *, label: str = ""
    ) -> MLOperand:
        """`true_value` where `condition` is true, and `false_value` elsewhere."""
        return self._apply(logical.where, label, condition=condition, true_value=true_value, false_value=false_value)
