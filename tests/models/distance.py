"""How far a result is from its reference. The benchmarks measure imports, so this needs only numpy."""

import numpy as np


def relative_error(actual, expected):
    """The norm of the difference over that of `expected`: infinite for a wrong shape or a NaN."""
    if actual.shape != expected.shape:
        return np.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    return np.inf if np.isnan(error) else float(error)
