"""Decodes packed integers of 4 or 8 bits, with no shift or conversion for each.

A field that is left where it lies in its word, under the right exponent, reads as a power of two plus its value.
Subtracting that power along with the zero point is exact. Conversion instructions run at an eighth of this speed.
"""

from __future__ import annotations

from typing import NamedTuple

from mlgraph.compiler.wgsl.shader import HIDDEN_ZERO, Shader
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
    # An instruction holds one constant. With this one hidden in a register, masking and setting are one instruction.
    bits = shader.let(f"{exponent | offset << shift:#x}u | {HIDDEN_ZERO}", "exponent")
    return shader.let(f"bitcast<f32>(({word} & {mask:#x}u) ^ {bits}) - {origin}", "steps")


def as_bytes(shader: Shader, words: str, dtype: DataType, zero_point: str | None = None) -> list[str]:
    """A vec4u of levels less their zero point, as vec4u of signed bytes. Levels of 8 bits must have it mid-range."""
    if dtype.bits == 8:
        return [words if dtype.is_signed else f"{words} ^ vec4u(0x80808080u)"]
    words, zero = _unsigned(shader, words, dtype, zero_point)
    # Raised by 128, no byte borrows from its neighbour.
    bias = shader.snapshot(f"vec4u(0x80808080u - {zero} * 0x01010101u)", "bias")
    return [f"(u32_spread_nibbles({words}.{pair}) + {bias}) ^ vec4u(0x80808080u)" for pair in ("xy", "zw")]


def as_halves(shader: Shader, words: str, dtype: DataType, scale: str, zero_point: str) -> list[str]:
    """A vec4u of levels, dequantised to vec4u of float16, two at a time. The shader must enable f16."""
    words, zero = _unsigned(shader, words, dtype, zero_point)
    # The float16 1024 counts in ones from its lowest bit, and 64 from its fifth.
    mask, powers, step = (0x00F0000F, 0x54006400, 0x100001) if dtype.bits == 4 else (0x00FF00FF, 0x64006400, 0x10001)
    origin = shader.snapshot(f"bitcast<vec2<f16>>(({powers:#x}u | ({zero} * {step:#x}u)) ^ {HIDDEN_ZERO})", "origin")
    bits = shader.let(f"{powers:#x}u | {HIDDEN_ZERO}", "exponents")
    factor, pairs = shader.snapshot(f"f16({scale})", "factor"), []
    for word in (f"{words}.{component}" for component in "xyzw"):
        if dtype.bits == 4:
            twice = [f"({word} & 0xffffu) * 0x10001u", f"({word} >> 16u) * 0x10001u"]
            fields = [f"({shader.snapshot(x, 'twice')} >> {{}}u)" for x in twice]
            pairs += [field.format(shift) for field in fields for shift in (0, 8)]
        else:
            for half in (f"({word} & 0xffffu)", f"({word} >> 16u)"):
                pairs.append(f"({half} | ({half} << 8u))")
    halves = [f"bitcast<u32>((bitcast<vec2<f16>>(({x} & {mask:#x}u) | {bits}) - {origin}) * {factor})" for x in pairs]
    return [f"vec4u({', '.join(halves[k : k + 4])})" for k in range(0, len(halves), 4)]


def _unsigned(shader: Shader, words: str, dtype: DataType, zero_point: str | None) -> tuple[str, str]:
    """Levels and their zero point, moved so that the least is 0."""
    if not dtype.is_signed:
        return words, zero_point or "0u"
    signs = 0x88888888 if dtype.bits == 4 else 0x80808080
    return shader.snapshot(f"{words} ^ vec4u({signs:#x}u)", "levels"), f"u32({zero_point or 0} + {-int(dtype.lowest)})"
