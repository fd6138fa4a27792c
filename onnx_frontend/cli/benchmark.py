"""Times one runtime on one model, in a new process: its start-up and its memory are then its own."""

from __future__ import annotations

import logging
import multiprocessing
import re
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlgraph import KernelReport, OperationError
from onnx_frontend import InferenceSession
from onnx_frontend.cli import references
from onnx_frontend.cli.common.options import Device
from onnx_frontend.cli.data.files import Named

_MIN_RUNS = 3


class Task(NamedTuple):
    model: Path
    feeds: Named
    # A number of runs, or else as many as fit in `seconds`.
    runs: int | None
    seconds: float


Figures = dict[str, Any]


def in_new_process(measure: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(measure, *arguments).result()
        except BrokenProcessPool:
            raise OperationError("the process that was being timed died, perhaps for want of memory") from None


def mlgraph_figures(task: Task, device: Device, seed: int, profile: bool) -> tuple[Figures, list[KernelReport]]:
    logging.disable(logging.WARNING)  # the figures name the adapter
    session, figures = _timed(task, lambda: InferenceSession(task.model, context=device.context(), seed=seed))
    figures |= {"runtime": "mlgraph", "device": session.context.adapter, "device_bytes": session.context.usage["bytes"]}
    return figures, session.profile(task.feeds) if profile else []


def onnxruntime_figures(task: Task) -> Figures:
    reference = references.Reference.ONNXRUNTIME
    with reference.failing():
        runtime = reference.label  # which imports it, before the clock starts
        session, figures = _timed(task, lambda: references.fastest_onnxruntime(task.model))
    return figures | {"runtime": runtime, "device": session.get_providers()[0], "device_bytes": None}


def kernel_records(kernels: Iterable[KernelReport]) -> list[dict[str, Any]]:
    """The kernels' figures, for a JSON report."""
    return [
        {"kind": x.kind, "operators": list(x.operators), "flops": x.flops, "bytes": x.nbytes, "seconds": x.seconds}
        for x in kernels
    ]


def _timed(task: Task, load: Callable[[], Any]) -> tuple[Any, Figures]:
    def run() -> float:
        start = time.perf_counter()
        session.run(None, task.feeds)
        return (time.perf_counter() - start) * 1e3

    before, start = _peak_memory(), time.perf_counter()
    session = load()
    load_ms, first_ms = (time.perf_counter() - start) * 1e3, run()
    run()  # the second may still grow buffers and warm caches
    times: list[float] = []
    end = time.perf_counter() + task.seconds
    while len(times) < (task.runs or _MIN_RUNS) or (task.runs is None and time.perf_counter() < end):
        times.append(run())
    after = _peak_memory()
    return session, {
        "load_ms": load_ms,
        "first_run_ms": first_ms,
        "median_ms": float(np.median(times)),
        "fastest_ms": min(times),
        "p90_ms": float(np.percentile(times, 90)),
        "runs": len(times),
        "host_bytes": None if before is None or after is None else after - before,
    }


def _peak_memory() -> int | None:
    if sys.platform == "linux":
        # Here getrusage would count the peak of the parent process too.
        found = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(errors="replace"))
        return int(found[1]) * 1024 if found else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "win32":
        import ctypes

        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS, whose second word is the peak working set
        is_read = ctypes.WinDLL("kernel32").K32GetProcessMemoryInfo(
            ctypes.c_void_p(-1), counters, ctypes.sizeof(counters)
        )
        return counters[1] if is_read else None
    return None
