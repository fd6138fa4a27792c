"""Turns packed integers of 4 or 8 bits into floats, with no shift or conversion for each.

A field that is left where it lies in its word, under the right exponent, reads as a power of two plus its value.
Subtracting that power along with the zero point is exact. Conversion instructions run at an eighth of this speed.
"""

from __future__ import annotations

from typing import NamedTuple

from mlgraph.compiler.wgsl.shader import Shader
from mlgraph.ir.dtypes import DataType

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


class Field(NamedTuple):
    """Where a loaded integer came from. `Shader.known` has it under (Field, the integer's name)."""

    word: str
    shift: int
    dtype: DataType


def steps_from(shader: Shader, field: Field, zero_point: str) -> str:
    """The field's value less `zero_point`, which must be a small whole f32."""
    word, shift, dtype = field
    if shift >= 16:
        word, shift = shader.let(f"{word} >> 16u", "high"), shift - 16
    power, offset = _MANTISSA_BITS - shift, -int(dtype.lowest)
    mask, exponent = (1 << dtype.bits) - 1 << shift, _EXPONENT_BIAS + power << _MANTISSA_BITS
    origin = shader.opaque(shader.let(f"{(1 << power) + offset}.0f + {zero_point}", "origin"))
    return shader.let(f"bitcast<f32>(({word} & {mask:#x}u) ^ {exponent | offset << shift:#x}u) - {origin}", "steps")
