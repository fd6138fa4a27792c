"""Tensors as the web-platform-tests' JSON writes them, and the distances that its tolerances bound."""

from __future__ import annotations

import math
import re
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Json = dict[str, Any]

_NUMBER = re.compile(r"NaN|-?Infinity|-?\d+")


def numpy_type(data_type: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, data_type) if data_type.endswith("int4") else data_type)


def read_number(value: Any) -> Any:
    """JSON has no NaN, infinities or long integers, so those are strings. Anything else is returned as it is."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return int(value) if value[-1].isdigit() else float(value)
    return value


def write_number(value: Any) -> int | float | str:
    if isinstance(value, float | np.floating):
        special = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        return float(str(value)) if math.isfinite(value) else special  # str gives the fewest digits for its type
    return int(value) if abs(int(value)) <= 2**53 else str(value)


def read_tensor(tensor: Json, dtype: npt.DTypeLike | None = None) -> Array:
    """The data, in its own type unless another is given. A lone number fills the tensor."""
    data, target = tensor["data"], numpy_type(tensor["dataType"]) if dtype is None else dtype
    with np.errstate(over="ignore"):
        if not isinstance(data, list):
            return np.full(tensor["shape"], read_number(data), target)
        return np.array(list(map(read_number, data)), target).reshape(tensor["shape"])


def write_tensor(array: Array) -> Json:
    return {"dataType": array.dtype.name, "shape": list(array.shape), "data": list(map(write_number, array.flat))}


def distance(actual: Array, expected: Array, metric: str) -> float:
    """The greatest distance between corresponding elements, in ULP or as ATOL. NaN matches NaN and nothing else."""
    differs = (actual != expected) & ((actual == actual) | (expected == expected))
    a, b = actual[differs], expected[differs]
    if not a.size:
        return 0
    if actual.dtype.kind != "f":
        return float(max(abs(int(x) - int(y)) for x, y in zip(a, b, strict=True)))
    if np.isnan(a).any() or np.isnan(b).any():
        return math.inf
    if metric == "ATOL":
        return float(np.abs(a.astype(np.float64) - b).max())
    return float(np.abs(_ordinal(a) - _ordinal(b)).max())


def _ordinal(floats: Array) -> Array:
    if floats.dtype == np.float16:  # the tests compare its bits as they are
        return floats.view(np.uint16).astype(np.int64)
    return np.abs(floats).view(f"i{floats.itemsize}").astype(np.int64) * np.where(floats < 0, -1, 1)
