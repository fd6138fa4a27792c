"""Time mlgraph beside ONNX Runtime's WebGPU provider, PyTorch's CUDA graphs and llama.cpp, on one GPU."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import engines, workloads
from benchmarks.chart import chart
from benchmarks.decoders import LLAMA_BENCH
from benchmarks.engines import CUDA, LLAMA_CPP, OURS
from benchmarks.figures import ONNX_RUNTIME, Figures, Table, speedups
from benchmarks.models import MODELS
from benchmarks.workloads import GROUPS, WORKLOADS

_ENGINES = (*OURS, *ONNX_RUNTIME, CUDA, LLAMA_CPP)
_PEERS = {"ONNX Runtime": ONNX_RUNTIME, "CUDA graphs": [CUDA], "llama.cpp": [LLAMA_CPP]}
_OPERATORS = "`python -m benchmarks operators` times single operators instead, and has options of its own."


def main() -> None:
    if sys.argv[1:2] == ["operators"]:
        from benchmarks import operators  # it imports mlgraph, whose start-up the other workloads time

        operators.main(sys.argv[2:])
        return
    options = _options()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    names = _made(options.names, options.folder, options.jobs)
    table: dict[str, dict[str, Figures]] = {name: {} for name in names}
    for engine in options.engines:
        for name, measure in _measurements(engine, names, options.folder):
            try:
                table[name][engine] = {key: x if x is True else float(f"{x:.4g}") for key, x in measure().items()}
                outcome = "  ".join(f"{key} {x}" for key, x in table[name][engine].items())
            except Exception as error:
                outcome = f"failed: {error!r:.300}"
            print(f"{name:18}{engine:14}{outcome}", flush=True)
            if options.json:  # after each, so that a run which is cut short keeps its figures
                options.json.write_text(json.dumps(table, indent=1) + "\n")
    _summarise(table)
    if options.chart and speedups(table):
        options.chart.write_text(chart(table))


def _options() -> argparse.Namespace:
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "mlgraph-benchmarks")
    usual = [x for x in _ENGINES if x != "ort-cpu" and (x != LLAMA_CPP or shutil.which(LLAMA_BENCH))]
    known = " ".join([*GROUPS, *WORKLOADS])
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__, epilog=_OPERATORS)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), help=f"groups or workloads: {known}")
    parser.add_argument("--engines", nargs="*", choices=_ENGINES, default=usual, help="with none, only make the models")
    parser.add_argument("--folder", type=Path, default=folder, help="keeps the models")
    parser.add_argument("--jobs", type=int, default=1, help="how many models to make at once")
    parser.add_argument("--json", type=Path, help="where to write all the figures")
    parser.add_argument("--chart", type=Path, help="where to write the speed-ups as SVG")
    options = parser.parse_args()
    options.names = list(dict.fromkeys(name for given in options.names for name in GROUPS.get(given, [given])))
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {', '.join(unknown)}; the groups and workloads are {known}")
    return options


def _made(names: Sequence[str], folder: Path, jobs: int) -> list[str]:
    """Make the workloads that the folder lacks, and return those that it then has."""
    with _processes(jobs) as pool:
        making = {name: pool.submit(workloads.make, name, folder) for name in names if not (folder / name).exists()}
    for name, job in making.items():
        if job.exception() is not None:
            print(f"{name:18}could not be made: {job.exception()!r:.300}", flush=True)
    return [name for name in names if (folder / name).exists()]


def _measurements(engine: str, names: Sequence[str], folder: Path) -> Iterator[tuple[str, Callable[[], Figures]]]:
    """Each workload that an engine runs, with the function that measures it."""
    names = [name for name in names if WORKLOADS[name].runs_on(engine)]
    if engine == CUDA:  # PyTorch takes seconds to import, and its start-up is not compared
        with _processes() as lasting:
            yield from ((name, lasting.submit(workloads.measure, name, engine, folder).result) for name in names)
        return
    if any(name in MODELS for name in names):
        with tempfile.TemporaryDirectory() as caches, _processes(1, engines.environment(engine, caches)) as process:
            process.submit(engines.preload, engine)
    yield from ((name, partial(_measure, name, engine, folder)) for name in names)


def _measure(name: str, engine: str, folder: Path) -> Figures:
    """In a new process whose caches are empty. A model then starts in a second one, which finds them filled."""
    is_restarted = name in MODELS and engine != "ort-capture"
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as caches:
        for job in [workloads.measure, workloads.restart] if is_restarted else [workloads.measure]:
            with _processes(1, engines.environment(engine, caches)) as process:
                figures |= process.submit(job, name, engine, folder).result()
    return figures


def _processes(count: int = 1, environment: Mapping[str, str] | None = None) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), workloads.enter, (environment or {},))


def _summarise(table: Table) -> None:
    for label, peers in _PEERS.items():
        ratios = speedups(table, peers)
        for engine in OURS:
            for group, names in GROUPS.items():
                if ours := {name: ratios[name][engine] for name in names if engine in ratios.get(name, ())}:
                    mean = statistics.geometric_mean(ours.values())
                    each = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ours.items())
                    print(f"{engine} over {label}, {group}: geometric mean {mean:.2f} ({each})")


if __name__ == "__main__":
    main()
