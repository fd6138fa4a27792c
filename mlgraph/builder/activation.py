"""Builder methods: activation functions."""

from __future__ import annotations

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import activation


class ActivationMethods(BuilderCore):
    def clamp(
        self, input: MLOperand, *, min_value: float | None = None, max_value: float | None = None, label: str = ""
    ) -> MLOperand:
        """Limit to a range. The bounds are cast to the input's data type, and either may be left out."""
        return self._apply(activation.clamp, label, input=input, min_value=min_value, max_value=max_value)

    def relu(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`max(input, 0)`."""
        return self._apply(activation.relu, label, input=input)

    def leaky_relu(self, input: MLOperand, *, alpha: float = 0.01, label: str = "") -> MLOperand:
        """`alpha * input` below zero, and the input elsewhere."""
        return self._apply(activation.leaky_relu, label, input=input, alpha=alpha)

    def prelu(self, input: MLOperand, slope: MLOperand, *, label: str = "") -> MLOperand:
        """`slope * input` below zero, and the input elsewhere. The two shapes broadcast."""
        return self._apply(activation.prelu, label, input=input, slope=slope)

    def elu(self, input: MLOperand, *, alpha: float = 1.0, label: str = "") -> MLOperand:
        """`alpha * (exp(input) - 1)` below zero, and the input elsewhere."""
        return self._apply(activation.elu, label, input=input, alpha=alpha)

    def gelu(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`input * (1 + erf(input / sqrt(2))) / 2`."""
        return self._apply(activation.gelu, label, input=input)

    def sigmoid(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`1 / (1 + exp(-input))`."""
        return self._apply(activation.sigmoid, label, input=input)

    def hard_sigmoid(self, input: MLOperand, *, alpha: float = 0.2, beta: float = 0.5, label: str = "") -> MLOperand:
        """`alpha * input + beta`, limited to the range from 0 to 1."""
        return self._apply(activation.hard_sigmoid, label, input=input, alpha=alpha, beta=beta)

    def hard_swish(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`input * min(max(input + 3, 0), 6) / 6`."""
        return self._apply(activation.hard_swish, label, input=input)

    def linear(self, input: MLOperand, *, alpha: float = 1.0, beta: float = 0.0, label: str = "") -> MLOperand:
        """`alpha * input + beta`."""
        return self._apply(activation.linear, label, input=input, alpha=alpha, beta=beta)

    def tanh(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The hyperbolic tangent."""
        return self._apply(activation.tanh, label, input=input)

    def softplus(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`log(1 + exp(input))`, which does not overflow."""
        return self._apply(activation.softplus, label, input=input)

    def softsign(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`input / (1 + abs(input))`."""
        return self._apply(activation.softsign, label, input=input)

    def softmax(self, input: MLOperand, axis: int, *, label: str = "") -> MLOperand:
        """`exp(input)` divided by its sum along `axis`, which does not overflow."""
        return self._apply(activation.softmax, label, input=input, axis=axis)
