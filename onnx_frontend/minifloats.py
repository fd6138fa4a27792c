"""Floats of 8 and 4 bits. Tensors hold their bits, which kernels decode as they load and encode as they store."""

from __future__ import annotations

from typing import Any, Literal

import ml_dtypes
import numpy as np

from mlgraph import MLGraphBuilder, MLOperand

RoundMode = Literal["up", "down", "nearest"]

_FRACTION_BITS, _BIAS = 23, 127  # of float32
_INFINITY, _NAN = 0x7F800000, 0x7FC00000
# The bits of float8e8m0's least and greatest values. The least is a subnormal float32.
_LEAST_POWER, _GREATEST_POWER = 0x00400000, 0x7F000000


def _code(dtype: np.dtype[Any], value: float) -> int:
    return int(np.array(value, np.float32).astype(dtype).view(np.uint8))


def _rebias(dtype: np.dtype[Any]) -> int:
    """What to add to a code for its exponent to have float32's bias."""
    info = ml_dtypes.finfo(dtype)
    return int((_BIAS + info.minexp - 1) << info.nmant)


def decode(builder: MLGraphBuilder, codes: MLOperand, dtype: np.dtype[Any]) -> MLOperand:
    """The float32 that each code of the type `dtype` stands for."""
    info, codes = ml_dtypes.finfo(dtype), builder.cast(codes, "uint32")
    if not info.nmant:
        bits = _replace(builder, codes < 1, _LEAST_POWER, with_number(builder, "shift_left", codes, _FRACTION_BITS))
        return builder.ext.bitcast(_replace(builder, codes >= 0xFF, _NAN, bits), "float32")

    sign = 1 << (info.bits - 1)
    magnitude = with_number(builder, "bit_and", codes, sign - 1)
    normal = with_number(builder, "shift_left", magnitude + _rebias(dtype), _FRACTION_BITS - info.nmant)
    subnormal = builder.ext.bitcast(builder.cast(magnitude, "float32") * float(info.smallest_subnormal), "uint32")
    bits = builder.where(magnitude < 1 << info.nmant, subnormal, normal)
    if (largest := _code(dtype, float(info.max))) < sign - 1:  # its fraction tells NaN from infinity, as float32's does
        bits = builder.where(magnitude > largest, with_number(builder, "bit_or", normal, _INFINITY), bits)
    elif _code(dtype, -0.0) != sign:
        bits = _replace(builder, with_number(builder, "equal", codes, sign), _NAN, bits)
    signs = with_number(builder, "shift_left", with_number(builder, "bit_and", codes, sign), 32 - info.bits)
    return builder.ext.bitcast(builder.ext.apply("bit_or", bits, signs), "float32")


def encode(
    builder: MLGraphBuilder, x: MLOperand, dtype: np.dtype[Any], *, saturate: bool = True, round_mode: RoundMode = "up"
) -> MLOperand:
    """The code of the nearest value, with ties to even. `round_mode` is for float8e8m0, which has only powers of 2.

    Without `saturate`, what is too large becomes infinity, or NaN in a type that has none.
    """
    info, x = ml_dtypes.finfo(dtype), builder.cast(x, "float32")
    bits = builder.ext.bitcast(x, "uint32")
    magnitude = with_number(builder, "bit_and", bits, 0x7FFFFFFF)
    if not info.nmant:
        return builder.cast(_power_of_two(builder, magnitude, saturate, round_mode), "uint8")

    dropped, largest = _FRACTION_BITS - info.nmant, _code(dtype, float(info.max))
    to_even = with_number(builder, "bit_and", with_number(builder, "shift_right", magnitude, dropped), 1)
    rounded = with_number(builder, "shift_right", magnitude + to_even + (2 ** (dropped - 1) - 1), dropped)
    subnormal = builder.cast(builder.round_even(abs(x) * (1 / float(info.smallest_subnormal))), "uint32")
    is_normal = magnitude >= (_BIAS + info.minexp) << _FRACTION_BITS
    code = builder.where(is_normal, rounded - _rebias(dtype), subnormal)
    code = _replace(builder, code > largest, largest if saturate else _code(dtype, np.inf), code)
    code = _replace(builder, magnitude > _INFINITY, _code(dtype, np.nan), code)
    sign = with_number(builder, "shift_left", with_number(builder, "shift_right", bits, 31), info.bits - 1)
    if not _code(dtype, -0.0):  # that code is the type's NaN
        sign = _replace(builder, code < 1, 0, sign)
    return builder.cast(builder.ext.apply("bit_or", code, sign), f"uint{info.bits}")


def _power_of_two(builder: MLGraphBuilder, magnitude: MLOperand, saturate: bool, round_mode: RoundMode) -> MLOperand:
    """float8e8m0's code, which is float32's exponent. 0xFF is NaN."""
    whole = 1 << _FRACTION_BITS
    # What to add before the fraction is dropped, and the first magnitude that does not round to the least value.
    carry, second = {
        "up": (whole - 1, _LEAST_POWER + 1),
        "down": (0, whole),
        "nearest": (whole // 2, _LEAST_POWER * 3 // 2),
    }[round_mode]
    code = with_number(builder, "shift_right", magnitude + carry, _FRACTION_BITS)
    code = _replace(builder, magnitude < second, 0, code)
    if saturate:
        return _replace(builder, magnitude > _INFINITY, 0xFF, with_number(builder, "min", code, 0xFE))
    return _replace(builder, (magnitude < _LEAST_POWER) | (magnitude > _GREATEST_POWER), 0xFF, code)


def with_number(builder: MLGraphBuilder, function: str, x: MLOperand, number: int) -> MLOperand:
    """A scalar function of an operand and a number."""
    return builder.ext.apply(function, x, builder.constant(x.data_type, number))


def _replace(builder: MLGraphBuilder, condition: MLOperand, number: int, x: MLOperand) -> MLOperand:
    return builder.where(condition, builder.constant(x.data_type, number), x)
