"""What a file should give for some inputs, and how far from that a session is."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from tests.models.distance import relative_error

TOLERANCE = 1e-4


class Run(NamedTuple):
    feeds: dict[str, np.ndarray]
    expected: list[np.ndarray]
    # The error allowed in each output.
    tolerances: list[float]


class Reference(NamedTuple):
    path: Path
    runs: list[Run]


def onnxruntime_session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, its 8-bit products saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def exact_run(feeds, expected):
    return Run(feeds, expected, [TOLERANCE] * len(expected))


def lossy_run(feeds, expected, rounded, exact):
    """Each output may be as far from `expected` as fewer bits took `rounded` from `exact`."""
    return Run(feeds, expected, [max(relative_error(*pair), TOLERANCE) for pair in zip(rounded, exact, strict=True)])


def worst_error(session, runs):
    """The error that is the largest share of its tolerance, and that tolerance."""
    pairs = [
        (relative_error(actual, expected), tolerance)
        for run in runs
        for actual, expected, tolerance in zip(session.run(None, run.feeds), run.expected, run.tolerances, strict=True)
    ]
    return max(pairs, key=lambda pair: pair[0] / pair[1])
