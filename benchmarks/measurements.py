"""One workload on one engine. Each of these is meant to have a process to itself."""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import engines
from benchmarks.models import MODELS
from benchmarks.streams import STREAMS
from tests.models.distance import relative_error

_SECONDS = 1.0
_MATMUL_SIDE = 4096


class Result(NamedTuple):
    # Calls a second or, for a stream, its own unit.
    rate: float
    # Against PyTorch in float32 or, for a stream, against ONNX Runtime's CPU provider; in relative norm.
    error: float
    cold_seconds: float | None = None
    host_bytes: int | None = None
    device_bytes: int | None = None


def make(name: str, path: Path) -> None:
    (MODELS[name].make if name in MODELS else STREAMS[name].make)(path)


def measure(name: str, engine: str, path: Path) -> Result:
    """Drivers keep compiled shaders on disk. NVIDIA's and Mesa's are given an empty folder, as on a first run."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(__GL_SHADER_DISK_CACHE_PATH=folder, MESA_SHADER_CACHE_DIR=folder)
        return (_measure_model if name in MODELS else _measure_stream)(name, engine, path)


def open_only(engine: str, path: Path) -> None:
    """Bring an engine's files, and the driver's, into the system's cache, so that the first to run does not pay."""
    engines.open_session(engine, path)


def _measure_model(name: str, engine: str, path: Path) -> Result:
    model, expected = MODELS[name], np.load(path.with_suffix(".npy"))
    feeds = [model.feeds(seed) for seed in (0, 1)]
    start = time.perf_counter()
    if engine == "torch":
        session, run = model.in_pytorch(half=model.is_half)
    else:
        session = engines.open_session(engine, path)
        run = engines.runner(session, engine, feeds[0], [expected.astype(np.float16 if model.is_half else np.float32)])
    run(feeds[1])
    cold = time.perf_counter() - start
    rate = 1 / _median_seconds(lambda turn: run(feeds[turn % 2]))
    error = relative_error(run(feeds[0])[0], expected)
    if engine == "torch":
        return Result(rate, error)
    return Result(
        rate, error, cold, _peak_host_bytes(), session.context.usage["bytes"] if engine == "mlgraph" else None
    )


def _measure_stream(name: str, engine: str, path: Path) -> Result:
    stream = STREAMS[name]
    session = engines.open_session(engine, path)
    rate = stream.measure(session, engine)
    expected = stream.sample(engines.open_session("ort-cpu", path), "ort-cpu")
    return Result(rate, relative_error(stream.sample(session, engine), expected))


def matmul_rate(left: str, right: str) -> float:
    """Operations a second in a large product of two data types, on tensors that stay on the device."""
    import mlgraph

    context, shape = mlgraph.create_context(), [_MATMUL_SIDE] * 2
    builder = mlgraph.MLGraphBuilder(context)
    a, b = builder.input("a", data_type=left, shape=shape), builder.input("b", data_type=right, shape=shape)
    c = builder.ext.matmul_integer(a, b) if "int" in left else a @ b
    graph = builder.build({"c": c})
    types = {"a": left, "b": right, "c": c.data_type}
    tensors = {name: context.create_tensor(data_type=kind, shape=shape, writable=True) for name, kind in types.items()}
    for seed, name in enumerate("ab"):
        values = np.random.default_rng(seed).uniform(-100, 100, shape)
        context.write_tensor(tensors[name], (values.astype(int) if "int" in left else values / 100).astype(types[name]))
    marker = context.create_tensor(data_type="uint8", shape=[1], readable=True)

    def multiply(_: int) -> None:
        context.dispatch(graph, {"a": tensors["a"], "b": tensors["b"]}, {"c": tensors["c"]})
        context.read_tensor(marker)

    return 2 * _MATMUL_SIDE**3 / _median_seconds(multiply)


def _median_seconds(action: Callable[[int], object]) -> float:
    """Of the later half of the calls: an idle GPU takes a moment to reach its full clock rate."""
    times: list[float] = []
    while len(times) < 6 or sum(times) < _SECONDS:
        start = time.perf_counter()
        action(len(times))
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 2 :])


def _peak_host_bytes() -> int | None:
    if sys.platform != "linux":
        return None
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return 1024 * int(line.split()[1])
