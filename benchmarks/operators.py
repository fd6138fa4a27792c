"""Time every family of operators, and say how far each is from what the device's memory and arithmetic allow.

A case runs at a small and a large size in each of its data types, and at the large size with named axes. Its distance
is the time of its kernels over the greatest of three: one tiny kernel, its inputs and outputs at the bandwidth of an
addition, and its arithmetic at the rate of a float32 product.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import math
import multiprocessing
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mlgraph
from benchmarks.operator_cases import CASES, SIZES, Input

_CALLS = 10
# Random values repeat after this many, which is a prime so that rows differ.
_PERIOD = 1_000_003

# Processes compile at the same time, and take turns on the device.
_turn: Any = contextlib.nullcontext()


class Trial(NamedTuple):
    case: str
    data_type: str
    # "small", "large", or "named", which is large too.
    size: str

    @property
    def sizes(self) -> Mapping[str, int]:
        return SIZES["small" if self.size == "small" else "large"]

    def fixed(self, shape: Sequence[int | str]) -> tuple[int, ...]:
        return tuple(self.sizes[size] if isinstance(size, str) else size for size in shape)


class Timing(NamedTuple):
    call_seconds: float
    kernel_seconds: float
    dispatches: int
    nbytes: int
    flops: int


class Limits(NamedTuple):
    least_seconds: float
    bytes_a_second: float
    flops_a_second: float

    @classmethod
    def of(cls, timings: Mapping[Trial, Timing]) -> Limits:
        tiny, addition, product = (timings[trial] for trial in YARDSTICKS)
        return cls(
            tiny.kernel_seconds, addition.nbytes / addition.kernel_seconds, product.flops / product.kernel_seconds
        )

    def distance(self, timing: Timing) -> float:
        least = max(self.least_seconds, timing.nbytes / self.bytes_a_second, timing.flops / self.flops_a_second)
        return timing.kernel_seconds / least


YARDSTICKS = Trial("add", "float32", "small"), Trial("add", "float32", "large"), Trial("matmul", "float32", "large")


def trials(words: Sequence[str] = ()) -> list[Trial]:
    """Those of the cases whose names hold one of the words, or of all."""
    names = [name for name in CASES if not words or any(word in name for word in words)]
    return [Trial(name, kind, size) for name in names for kind in CASES[name].types for size in (*SIZES, "named")]


def declared(context: mlgraph.MLContext, trial: Trial) -> tuple[mlgraph.MLGraphBuilder, dict[str, Input], Any]:
    """A trial's builder, its inputs and its result."""
    case, builder = CASES[trial.case], mlgraph.MLGraphBuilder(context, extended=True)
    inputs = {f"x{k}": x if isinstance(x, Input) else Input(x, 0, trial.data_type) for k, x in enumerate(case.inputs)}
    operands = [
        builder.input(name, data_type=x.data_type, shape=x.shape if trial.size == "named" else trial.fixed(x.shape))
        for name, x in inputs.items()
    ]
    return builder, inputs, case.function(builder, *operands)


def measure(trial: Trial) -> Timing:
    context, sizes, fixed = _context(), trial.sizes, trial.fixed
    builder, inputs, result = declared(context, trial)
    graph = builder.build({"y": result})
    named = {name: sizes[name] for _, shape in graph.inputs.values() for name in map(str, shape) if name in sizes}
    context.kernels(graph, sizes=named)  # compiles
    feeds = {name: _tensor(x.data_type, fixed(x.shape), *fixed([x.limit]), name) for name, x in inputs.items()}
    marker = _tensor("float32", (1,), 0, "marker")
    with _turn:
        y = context.compute(graph, feeds, on_device=["y"])["y"]
        context.read_tensor(marker)
        start = time.perf_counter()
        for _ in range(_CALLS):
            context.compute(graph, feeds, on_device=["y"])
        context.read_tensor(marker)
        seconds = (time.perf_counter() - start) / _CALLS
        kernels = context.profile(graph, feeds)
    graph.destroy()
    nbytes = sum(math.prod(x.shape) * np.dtype(x.data_type).itemsize for x in (y, *feeds.values()))
    flops = CASES[trial.case].flops(sizes)
    return Timing(seconds, sum(kernel.seconds or 0 for kernel in kernels), len(kernels), nbytes, flops)


@functools.cache
def _context() -> mlgraph.MLContext:
    return mlgraph.create_context()


@functools.lru_cache(maxsize=24)
def _tensor(data_type: str, shape: tuple[int, ...], limit: int, name: str) -> mlgraph.MLTensor:
    """Random values: normal floats, or whole numbers below `limit` or else 100."""
    random, count = np.random.default_rng(list(name.encode())), min(math.prod(shape), _PERIOD)
    values = random.standard_normal(count) if "float" in data_type else random.integers(0, limit or 100, count)
    array, context = np.resize(values.astype(data_type), shape), _context()
    with _turn:
        tensor = context.create_tensor(data_type=data_type, shape=shape, readable=True, writable=True)
        context.write_tensor(tensor, array)
    return tensor


def _enter(turn: Any) -> None:
    global _turn
    _turn = turn


def sweep(chosen: Sequence[Trial], jobs: int) -> Iterator[tuple[Trial, Timing | BaseException]]:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, spawn, _enter, (spawn.Lock(),)) as pool:
        for trial, job in [(trial, pool.submit(measure, trial)) for trial in chosen]:
            yield trial, job.exception() or job.result()


def table(timings: Mapping[Trial, Timing], limits: Limits) -> str:
    """A line for each case and data type, the furthest first. Each size has its kernels' µs and their distance."""
    lines: dict[str, dict[str, Timing]] = {}
    for trial, timing in timings.items():
        lines.setdefault(f"{trial.case:24}{trial.data_type:8}", {})[trial.size] = timing

    def cell(timing: Timing | None) -> str:
        return f"{1e6 * timing.kernel_seconds:10.0f}{limits.distance(timing):7.1f}x" if timing else " " * 18

    ranked = sorted(lines, key=lambda label: -max(map(limits.distance, lines[label].values())))
    sizes = (*SIZES, "named")
    heading = " " * 32 + "".join(f"{size + ', us':>10}{'':8}" for size in sizes)
    return "\n".join([heading, *(label + "".join(cell(lines[label].get(x)) for x in sizes) for label in ranked)])


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks operators", description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the cases whose names hold one of these")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8), help="how many processes compile")
    parser.add_argument("--json", type=Path, help="where to write all the figures")
    options = parser.parse_args(arguments)
    if not (chosen := trials(options.words)):
        parser.error(f"no case has such a name; the cases are: {'; '.join(CASES)}")
    timings = {}
    for trial, outcome in sweep(list(dict.fromkeys([*YARDSTICKS, *chosen])), options.jobs):
        if isinstance(outcome, Timing):
            timings[trial] = outcome
        elif trial in YARDSTICKS:
            raise SystemExit(f"the device could not be measured: {outcome!r}")
        else:
            print(f"{', '.join(trial)} failed: {outcome!r:.300}", flush=True)
    least, bandwidth, rate = limits = Limits.of(timings)
    print(f"A tiny kernel takes {1e6 * least:.1f} us. {bandwidth / 1e9:.0f} GB/s, {rate / 1e12:.3g} TFLOP/s.")
    print(table({trial: timings[trial] for trial in chosen if trial in timings}, limits))
    if options.json:
        rows = [trial._asdict() | x._asdict() | {"distance": limits.distance(x)} for trial, x in timings.items()]
        options.json.write_text(json.dumps(rows, indent=1) + "\n")
