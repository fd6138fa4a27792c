"""How far a result is from the reference's."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from onnx_frontend.cli.data.files import Data, as_builtin
from onnx_frontend.cli.data.inputs import described
from onnx_frontend.types import Array

TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
# Masks hold numbers from this size up, which say nothing of the size of the data around them.
_MASK = 1e4


class Difference(NamedTuple):
    """A float's error is |actual - expected| / (|expected| + mean |expected|). An integer's is |actual - expected|."""

    name: str
    largest: float
    total: float
    tolerance: float
    # What is beyond the tolerance, in words; empty if nothing is.
    complaint: str


def compare(name: str, actual: Data, expected: Data, tolerance: float | None) -> Difference:
    """How far `actual` is from `expected`. Integers, NaN and infinities must match exactly.

    `tolerance` applies to floats. If it is None, their type's entry in TOLERANCES does.
    """
    if described(actual) != described(expected):
        return failure(name, f"is {described(actual)}, but should be {described(expected)}")
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
        return _compare_arrays(name, actual, expected, tolerance)
    pairs = enumerate(zip(actual or (), expected or (), strict=True))
    items = [compare(f"{name}[{index}]", *pair, tolerance) for index, pair in pairs]
    return max(items, key=lambda item: item.largest, default=Difference(name, 0, 0, 0, ""))


def failure(name: str, complaint: str) -> Difference:
    return Difference(name, math.inf, math.inf, 0, complaint)


def _compare_arrays(name: str, actual: Array, expected: Array, tolerance: float | None) -> Difference:
    is_float = expected.dtype.name in TOLERANCES
    limit = 0 if not is_float else TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    ours, theirs = as_builtin(actual).ravel(), as_builtin(expected).ravel()
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    if not differs.any():
        return Difference(name, 0, 0, limit, "")
    with np.errstate(all="ignore"):
        errors = np.abs(np.subtract(ours[differs], theirs[differs], dtype=np.float64))
        if is_float:
            sizes = np.abs(theirs)
            counted = sizes[np.isfinite(sizes) & (differs | (sizes < np.float64(_MASK)))]
            errors /= sizes[differs] + (counted.mean(dtype=np.float64) if counted.size else 0)
        else:
            errors = np.maximum(errors, 1)  # float64 cannot tell large integers apart
    errors[np.isnan(errors)] = math.inf
    complaint = ""
    if beyond := np.count_nonzero(errors > limit):
        worst = np.flatnonzero(differs)[errors.argmax()]
        index = [int(i) for i in np.unravel_index(worst, expected.shape)]
        complaint = (
            f"differs in {beyond:,} of {expected.size:,} values; "
            f"at {index} it is {ours[worst]!s}, but should be {theirs[worst]!s}"
        )
    return Difference(name, float(errors.max()), float(errors.sum()), limit, complaint)
