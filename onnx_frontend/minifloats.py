"""Floats of 8 and 4 bits. Tensors hold their bits, which kernels decode as they load and encode as they store."""

from __future__ import annotations

import functools
from typing import Any, Literal

import ml_dtypes
import numpy as np

from mlgraph import MLGraphBuilder, MLOperand, Weights

RoundMode = Literal["up", "down", "nearest"]

_FRACTION_BITS, _BIAS = 23, 127  # of float32
_INFINITY = 0x7F800000


@functools.cache
def _values(dtype: np.dtype[Any]) -> Weights:
    return Weights(np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype).astype(np.float32))


def _code(dtype: np.dtype[Any], value: float) -> int:
    return int(np.array(value, np.float32).astype(dtype).view(np.uint8))


def look_up(builder: MLGraphBuilder, table: MLOperand, codes: MLOperand) -> MLOperand:
    """The item of a list for each code."""
    return builder.ext.gather(table, codes.shape, lambda *_: [builder.cast(codes, "int32")])


def decode(builder: MLGraphBuilder, codes: MLOperand, dtype: np.dtype[Any]) -> MLOperand:
    """The float32 that each code of the type `dtype` stands for."""
    return look_up(builder, builder.ext.weights(_values(dtype)), codes)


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
    code = builder.where(is_normal, rounded - ((_BIAS + info.minexp - 1) << info.nmant), subnormal)
    code = _replace(builder, code > largest, largest if saturate else _code(dtype, np.inf), code)
    code = _replace(builder, magnitude > _INFINITY, _code(dtype, np.nan), code)
    sign = with_number(builder, "shift_left", with_number(builder, "shift_right", bits, 31), info.bits - 1)
    if not _code(dtype, -0.0):  # that code is the type's NaN
        sign = _replace(builder, code < 1, 0, sign)
    return builder.cast(builder.ext.apply("bit_or", code, sign), f"uint{info.bits}")


def _power_of_two(builder: MLGraphBuilder, magnitude: MLOperand, saturate: bool, round_mode: RoundMode) -> MLOperand:
    """The code is float32's exponent, except that the least value is a subnormal float32."""
    whole, least, greatest, nan = 1 << _FRACTION_BITS, 0x00400000, 0x7F000000, 0xFF
    carry, second = {"up": (whole - 1, least + 1), "down": (0, whole), "nearest": (whole // 2, least * 3 // 2)}[
        round_mode
    ]
    code = _replace(
        builder, magnitude < second, 0, with_number(builder, "shift_right", magnitude + carry, _FRACTION_BITS)
    )
    code = _replace(builder, magnitude > greatest, nan - 1 if saturate else nan, code)
    return _replace(
        builder, magnitude > _INFINITY if saturate else (magnitude > _INFINITY) | (magnitude < least), nan, code
    )


def with_number(builder: MLGraphBuilder, function: str, x: MLOperand, number: int) -> MLOperand:
    """A scalar function of an operand and a number."""
    return builder.ext.apply(function, x, builder.constant(x.data_type, number))


def _replace(builder: MLGraphBuilder, condition: MLOperand, number: int, x: MLOperand) -> MLOperand:
    return builder.where(condition, builder.constant(x.data_type, number), x)
