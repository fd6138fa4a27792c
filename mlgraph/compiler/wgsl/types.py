"""How each data type is held in a shader's variables, and packed into 32-bit words of storage.

float16 is computed as f32, and narrow integers as i32 or u32 that are kept in range. 64-bit integers are
vec2<u32>, low word first. Only core WebGPU features are used.

No vector is indexed by a run-time value. Direct3D's FXC compiles that as a dot product with a unit vector, so an
infinite neighbour would make the element NaN.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.ir.dtypes import DataType


def value_type(dtype: DataType) -> str:
    return "f32" if dtype.is_float else "vec2u" if dtype.bits == 64 else "i32" if dtype.is_signed else "u32"


def word_type(dtype: DataType) -> str:
    return value_type(dtype) if dtype.bits == 32 else "u32"


def per_word(dtype: DataType) -> int:
    """How many elements share a word, and so must be stored by one thread."""
    return max(32 // dtype.bits, 1)


def unpack(dtype: DataType, word: str, position: int | str) -> str:
    """The element at `position` within a u32."""
    if dtype.bits == 32:
        return f"bitcast<{value_type(dtype)}>({word})"
    if dtype is DataType.FLOAT16:
        if isinstance(position, int):
            return f"unpack2x16float({word}).{'xy'[position]}"
        return f"unpack2x16float({word} >> ({position} * 16u)).x"
    bits = dtype.bits
    shift = f"{position * bits}u" if isinstance(position, int) else f"{position} * {bits}u"
    if dtype.is_signed:
        return f"(bitcast<i32>({word} << ({32 - bits}u - {shift})) >> {32 - bits}u)"
    return f"(({word} >> ({shift})) & {(1 << bits) - 1}u)"


def pack(dtype: DataType, values: Sequence[str]) -> list[str]:
    """The words that hold these elements, which must fill them."""
    if dtype.bits == 64:
        return [f"{value}.{half}" for value in values for half in "xy"]
    groups = [values[start : start + per_word(dtype)] for start in range(0, len(values), per_word(dtype))]
    if dtype.bits == 32:
        return list(values)
    if dtype is DataType.FLOAT16:
        return [f"u32_pack_halves({low}, {high})" for low, high in groups]
    field = f"((bitcast<u32>({{}}) & {(1 << dtype.bits) - 1}u) << {{}}u)"
    return [" | ".join(field.format(value, k * dtype.bits) for k, value in enumerate(group)) for group in groups]
