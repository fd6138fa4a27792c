"""Builder methods: linear quantisation."""

from __future__ import annotations

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import quantization


class QuantizationMethods(BuilderCore):
    """`scale` and `zero_point` share a shape whose sizes divide the input's. Each element serves one block of it."""

    def quantize_linear(
        self, input: MLOperand, scale: MLOperand, zero_point: MLOperand, *, label: str = ""
    ) -> MLOperand:
        """`round_even(input / scale) + zero_point`, saturated to the data type of `zero_point`."""
        return self._apply(quantization.quantize_linear, label, input=input, scale=scale, zero_point=zero_point)

    def dequantize_linear(
        self, input: MLOperand, scale: MLOperand, zero_point: MLOperand, *, label: str = ""
    ) -> MLOperand:
        """`(input - zero_point) * scale`, in the data type of `scale`."""
        return self._apply(quantization.dequantize_linear, label, input=input, scale=scale, zero_point=zero_point)
