"""Numbers from a file or from JSON, in the type of a model's input."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from onnx_frontend import types
from onnx_frontend.cli.common.status import UsageError
from onnx_frontend.cli.data import files
from onnx_frontend.types import Array, ElementType


def converted(raw: Any, element: ElementType | None, what: str) -> Array:
    """`raw` as an array of type `element`. Floats may be rounded. Any other change of a value is an error."""
    array = raw if isinstance(raw, np.ndarray) else _from_json(raw, what)
    if array.dtype == "V2":  # how np.save stores bfloat16, for which its format has no name
        array = array.view(types.BFLOAT16.numpy)
    array = files.as_builtin(array)
    if array.dtype.kind not in "biufO":
        raise UsageError(f"{what} must hold real numbers, not {array.dtype.name}")
    if element is None:
        return np.array(array.tolist()) if array.dtype == object else array
    if array.dtype != element.numpy and np.any(unfit := _unfit(array, element)):
        index = tuple(np.argwhere(unfit)[0].tolist())
        raise UsageError(f"{what} is {element.numpy.name}, which cannot hold the {array[index]} at {list(index)}")
    return array.astype(element.numpy, copy=False)


@np.errstate(invalid="ignore")
def _unfit(array: Array, element: ElementType) -> Any:
    """Where `array` has a value that `element` cannot hold."""
    # numpy would convert the limits to these types, in which they overflow.
    array = array.astype({"bool": np.uint8, "float16": np.float32}.get(array.dtype.name, array.dtype), copy=False)
    if element.is_float or element.is_minifloat:
        limit = np.float64(ml_dtypes.finfo(element.numpy).max)
        unfit = ((array < -limit) | (array > limit)) & (abs(array) != math.inf)
        if not element.is_minifloat or np.any(unfit):
            return unfit
        # Most of these types lack infinity, and some lack NaN, zero or a sign.
        given = array.astype(np.float32)
        held = given.astype(element.numpy).astype(np.float32)
        return (np.isnan(given) != np.isnan(held)) | (np.isinf(given) != np.isinf(held))
    limits = ml_dtypes.iinfo(types.UINT8.numpy if element is types.BOOL else element.numpy)
    end = 2 if element is types.BOOL else limits.max + 1
    return (array < limits.min) | (array >= end) | (array % 1 != 0)


def _from_json(raw: Any, what: str) -> Array:
    """An array of Python's own numbers, so that a 64-bit integer beside a float stays exact."""
    with files.reading(what, "an array"):
        array = np.array(raw, object)
    for position, item in enumerate(flat := array.reshape(-1)):
        if isinstance(item, str) and item in files.NON_FINITE:
            flat[position] = files.NON_FINITE[item]
        elif isinstance(item, list):
            raise UsageError(f"{what} has lists of different lengths at depth {array.ndim + 1}")
        elif not isinstance(item, int | float):
            index = [int(i) for i in np.unravel_index(position, array.shape)]
            shown = "null" if item is None else "an object" if isinstance(item, dict) else f"the string {item!r}"
            raise UsageError(f"{what} must hold numbers, but has {shown} at {index}")
    return array
