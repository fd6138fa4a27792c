"""Data types, and how numpy arrays of them become bytes."""

from __future__ import annotations

import enum
import math
from typing import Any, TypeAlias, overload

import ml_dtypes
import numpy as np
import numpy.typing as npt

from mlgraph.ir.dims import Dim, ceil_div

Array: TypeAlias = npt.NDArray[Any]


class DataType(enum.StrEnum):
    """WebNN's eight types, the 4-bit types of quantised weights, and float64, which only the interpreter runs."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT32 = "int32"
    UINT32 = "uint32"
    INT64 = "int64"
    UINT64 = "uint64"
    INT8 = "int8"
    UINT8 = "uint8"
    INT4 = "int4"
    UINT4 = "uint4"
    FLOAT64 = "float64"

    def __init__(self, name: str) -> None:
        self.bits = int(name.lstrip("floatuin"))
        self.is_float = name.startswith("float")
        self.is_signed = not name.startswith("u")
        self.numpy: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name) if self.bits == 4 else name)
        # What numpy computes in: it has no 4-bit arithmetic, and float16 intermediates keep float32 precision.
        self.working: np.dtype[Any] = np.dtype({"float16": "f4", "int4": "i1", "uint4": "u1"}.get(name, name))

    def __repr__(self) -> str:
        return self.value

    @classmethod
    def of(cls, array: Array) -> DataType:
        try:
            return _BY_NUMPY.get(array.dtype) or cls(array.dtype.name)
        except ValueError:
            raise TypeError(f"arrays of {array.dtype} are not supported; the types are {', '.join(cls)}") from None

    @property
    def lowest(self) -> int | float:
        return -math.inf if self.is_float else -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def highest(self) -> int | float:
        return math.inf if self.is_float else (1 << self.bits - self.is_signed) - 1

    @property
    def wide(self) -> DataType:
        """The type of at least 32 bits that holds the same values."""
        if self.bits >= 32:
            return self
        return DataType.FLOAT32 if self.is_float else DataType.INT32 if self.is_signed else DataType.UINT32

    def wrapped(self, number: int) -> int:
        """An integer brought into range as overflow would bring it."""
        return number if self.is_float else (number - int(self.lowest)) % (1 << self.bits) + int(self.lowest)

    @overload
    def byte_length(self, count: int) -> int: ...
    @overload
    def byte_length(self, count: Dim) -> Dim: ...
    def byte_length(self, count: Dim) -> Dim:
        return count * (self.bits // 8) if self.bits >= 8 else ceil_div(count, 2)


_BY_NUMPY = {dtype.numpy: dtype for dtype in DataType}


def to_bytes(array: Array, dtype: DataType) -> Array:
    """The flat bytes of a tensor, 4-bit values two to a byte with the first in the low half. May be a view."""
    if array.dtype != dtype.numpy:
        with np.errstate(over="ignore"):
            array = array.astype(dtype.numpy, "C")
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if dtype.bits != 4:
        return flat
    packed: Array = flat[::2] & 15
    packed[: flat.size // 2] |= flat[1::2] << 4
    return packed


def from_bytes(data: Array, dtype: DataType, shape: tuple[int, ...]) -> Array:
    """The inverse of `to_bytes`. Bytes past the end are ignored. May be a view."""
    count = math.prod(shape)
    if dtype.bits == 4:
        data = np.stack([data & 15, data >> 4], axis=-1).reshape(-1)
    return data[: count * dtype.numpy.itemsize].view(dtype.numpy).reshape(shape)
