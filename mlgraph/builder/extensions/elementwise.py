"""builder.ext: scalar functions and quantisation."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.builder.extensions.core import ExtensionCore
from mlgraph.operand import MLOperand
from mlgraph.ops import (
    elementwise,
    quantization,
)


class ElementwiseExtensions(ExtensionCore):
    def apply(self, function: str, *operands: MLOperand, label: str = "") -> MLOperand:
        """A scalar function, broadcasting: atan, expm1, log1p, rem (as C's fmod), bit_not, bit_and, bit_or, bit_xor,
        shift_left, shift_right, or one that the specification has, on any data type for which it makes sense.
        """
        return self._builder._apply(elementwise.apply, label, function=function, operands=operands)

    def bitcast(self, input: MLOperand, data_type: str, *, label: str = "") -> MLOperand:
        """The same bits as another type of the same width. float16 has no such other."""
        return self._builder._apply(elementwise.bitcast, label, input=input, data_type=data_type)

    def quantize(
        self,
        input: MLOperand,
        data_type: str,
        *,
        scale: MLOperand | None = None,
        zero_point: MLOperand | None = None,
        limits: Sequence[int] | None = None,
        label: str = "",
    ) -> MLOperand:
        """`round_even(input / scale) + zero_point` as the integer `data_type`. Both parameters broadcast to `input`.

        The result saturates at `limits`, the least and greatest level, which default to those of the type.
        """
        options = {"data_type": data_type, "scale": scale, "zero_point": zero_point, "limits": limits}
        return self._builder._apply(quantization.quantize, label, input=input, **options)

    def dequantize(
        self, input: MLOperand, scale: MLOperand, *, zero_point: MLOperand | None = None, label: str = ""
    ) -> MLOperand:
        """`(input - zero_point) * scale`, in the data type of `scale`. Both parameters broadcast to `input`.

        An integer zero point, of any type, is subtracted exactly. A float is subtracted from the levels as floats.
        """
        return self._builder._apply(quantization.dequantize, label, input=input, scale=scale, zero_point=zero_point)
