"""Builder methods: arithmetic, element by element."""

from __future__ import annotations

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import elementwise


class ElementwiseMethods(BuilderCore):
    """Two operands must have the same data type, and their shapes broadcast. Integer arithmetic wraps around."""

    def add(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`a + b`."""
        return self._apply(elementwise.add, label, a=a, b=b)

    def sub(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`a - b`."""
        return self._apply(elementwise.sub, label, a=a, b=b)

    def mul(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`a * b`."""
        return self._apply(elementwise.mul, label, a=a, b=b)

    def div(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`a / b`. Integer division rounds towards zero, and gives 0 for a divisor of 0."""
        return self._apply(elementwise.div, label, a=a, b=b)

    def max(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """The greater of `a` and `b`, or NaN if either is NaN."""
        return self._apply(elementwise.max_, label, a=a, b=b)

    def min(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """The lesser of `a` and `b`, or NaN if either is NaN."""
        return self._apply(elementwise.min_, label, a=a, b=b)

    def pow(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`a` to the power `b`. With integers, a negative power rounds towards zero."""
        return self._apply(elementwise.pow_, label, a=a, b=b)

    def abs(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The absolute value."""
        return self._apply(elementwise.abs_, label, input=input)

    def neg(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`-input`."""
        return self._apply(elementwise.neg, label, input=input)

    def sign(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """-1, 0 or 1, as the input is negative, zero or positive. NaN stays NaN."""
        return self._apply(elementwise.sign, label, input=input)

    def ceil(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """Round up to a whole number."""
        return self._apply(elementwise.ceil, label, input=input)

    def floor(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """Round down to a whole number."""
        return self._apply(elementwise.floor, label, input=input)

    def round_even(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """Round to the nearest whole number, and halves to the even one."""
        return self._apply(elementwise.round_even, label, input=input)

    def reciprocal(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`1 / input`."""
        return self._apply(elementwise.reciprocal, label, input=input)

    def sqrt(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The square root."""
        return self._apply(elementwise.sqrt, label, input=input)

    def exp(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """e to the power of the input."""
        return self._apply(elementwise.exp, label, input=input)

    def log(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The natural logarithm."""
        return self._apply(elementwise.log, label, input=input)

    def sin(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The sine of an angle in radians."""
        return self._apply(elementwise.sin, label, input=input)

    def cos(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The cosine of an angle in radians."""
        return self._apply(elementwise.cos, label, input=input)

    def tan(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The tangent of an angle in radians."""
        return self._apply(elementwise.tan, label, input=input)

    def erf(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The Gauss error function."""
        return self._apply(elementwise.erf, label, input=input)

    def identity(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The same values. This is how an input or a constant becomes an output."""
        return self._apply(elementwise.identity, label, input=input)

    def cast(self, input: MLOperand, data_type: str, *, label: str = "") -> MLOperand:
        """Convert to another data type.

        A float becomes an integer by rounding towards zero and saturating, and NaN becomes 0. An integer that another
        integer type cannot hold wraps around.
        """
        return self._apply(elementwise.cast, label, input=input, data_type=data_type)
