"""Constant data that graphs share."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlgraph import spill
from mlgraph.ir.dtypes import Array, DataType, from_bytes, to_bytes


class Weights:
    """An array, wrapped without a copy, that must not change from now on.

    All graphs of a context that use one Weights object share one packed copy of it on the device. With
    `data_type` and `shape`, `array` holds the raw bytes instead: that is how 4-bit weights stay packed.
    """

    def __init__(self, array: Array, data_type: str | None = None, shape: Sequence[int] | None = None) -> None:
        self._is_raw = data_type is not None
        # The weights whose bytes these reinterpret, if any.
        self.base: Weights | None = None
        self._reinterpreted: weakref.WeakValueDictionary[object, Weights] | None = None
        self.dtype = DataType.of(array) if data_type is None else DataType(data_type)
        self.shape = array.shape if shape is None else tuple(map(int, shape))
        self._data = np.ascontiguousarray(array).reshape(-1).view(np.uint8) if self._is_raw else array
        if self.shape != array.shape and not self._is_raw:
            raise TypeError(f"weights of shape {array.shape} cannot have shape {self.shape} without a data_type")
        if self._is_raw and self._data.size != (needed := self.dtype.byte_length(math.prod(self.shape))):
            raise TypeError(f"{self.dtype}{list(self.shape)} takes {needed} bytes, not {self._data.size}")

    def array(self) -> Array:
        if self._is_raw:
            return from_bytes(self._data, self.dtype, self.shape)
        return self._data.astype(self.dtype.numpy, copy=False)

    def bytes(self) -> Array:
        return self._data if self._is_raw else to_bytes(self._data, self.dtype)

    def evict(self) -> None:
        """If the data lies in a temporary file, give back its memory until it is next read."""
        spill.evict(self._data)

    def reinterpreted(self, data_type: str, shape: Sequence[int]) -> Weights:
        """The same bytes as another type and shape. Asking again gives the same object, and so shares its upload."""
        if self._reinterpreted is None:
            self._reinterpreted = weakref.WeakValueDictionary()
        fresh = Weights(self.bytes(), data_type, shape)
        fresh.base = self
        return self._reinterpreted.setdefault((fresh.dtype, fresh.shape), fresh)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self._data, self.dtype.value if self._is_raw else None, self.shape)

    def __repr__(self) -> str:
        return f"Weights({self.dtype}{list(self.shape)})"
