"""What a measurement gives, how it is taken, and how engines are compared by it."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

# One workload on one engine. Its speed is `ms` a call, or a `rate` in the workload's unit. `wrong` marks a large error.
Figures: TypeAlias = dict[str, float]
# By workload, then by engine.
Table: TypeAlias = Mapping[str, Mapping[str, Figures]]

ONNX_RUNTIME = ("ort", "ort-capture", "ort-cpu")

_SECONDS = 1.0
_LEAST_CALLS = 4


def median_seconds(action: Callable[[int], object]) -> float:
    """Time `action` for about a second. It is given the number of the call."""
    action(0)
    times: list[float] = []
    while len(times) < _LEAST_CALLS or sum(times) < _SECONDS:
        start = time.perf_counter()
        action(len(times))
        times.append(time.perf_counter() - start)
    return settled_median(times)


def settled_median(samples: Sequence[float]) -> float:
    """The median of the later half: an idle GPU takes a moment to reach its full clock rate."""
    return statistics.median(samples[len(samples) // 2 :])


def host_memory() -> Figures:
    """The most that this process has held so far, on Linux."""
    if sys.platform != "linux":
        return {}
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return {"host_mb": int(line.split()[1]) * 1024 / 1e6}


def accuracy(error: float, *, is_rounded: bool) -> Figures:
    """`is_rounded` allows for float16 or 8-bit activations, which round at every layer."""
    return {"error": error} if error < (0.1 if is_rounded else 1e-4) else {"error": error, "wrong": True}


def speedups(table: Table, peers: Sequence[str] = ONNX_RUNTIME) -> dict[str, dict[str, float]]:
    """Each other engine's speed over that of the fastest of `peers`. A wrong output counts for nothing."""
    ratios = {}
    for workload, row in table.items():
        speeds = {
            engine: 1 / x["ms"] if "ms" in x else x["rate"]
            for engine, x in row.items()
            if ("ms" in x or "rate" in x) and not x.get("wrong")
        }
        best = max((speeds.pop(peer) for peer in peers if peer in speeds), default=None)
        if best and speeds:
            ratios[workload] = {engine: speed / best for engine, speed in speeds.items()}
    return ratios
