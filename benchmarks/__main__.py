"""Time mlgraph beside ONNX Runtime's WebGPU provider and PyTorch on one GPU: python -m benchmarks [names]"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import statistics
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import measurements
from benchmarks.chart import chart
from benchmarks.measurements import Result
from benchmarks.models import MODELS
from benchmarks.streams import STREAMS

_ENGINES = ("mlgraph", "mlgraph-dawn", "ort", "ort-capture", "ort-cpu", "torch")
_NAMES = (*MODELS, *STREAMS, "matmul")
_MATMUL_TYPES = (("float32", "float32"), ("float16", "float16"), ("int8", "int8"), ("uint8", "int8"))


def _processes(count: int = 1) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def _applies(engine: str, name: str) -> bool:
    if engine == "mlgraph-dawn":
        return name in MODELS and MODELS[name].is_half
    return name in MODELS or engine not in ("torch", "ort-capture")


def _is_right(name: str, result: Result) -> bool:
    """float16 rounds at every layer, and the reference for 4-bit weights rounds its activations to 8 bits."""
    is_rounded = MODELS[name].is_half if name in MODELS else STREAMS[name].is_quantised
    return result.error < (0.1 if is_rounded else 1e-4)


def _line(name: str, result: Result) -> str:
    parts = [f"{1e3 / result.rate:9.2f} ms" if name in MODELS else f"{result.rate:9.1f} {STREAMS[name].unit}"]
    parts.append(f"error {result.error:.1e}" + ("" if _is_right(name, result) else " WRONG"))
    if result.cold_seconds is not None:
        parts.append(f"cold {result.cold_seconds:.2f} s")
    for kind, nbytes in (("host", result.host_bytes), ("device", result.device_bytes)):
        if nbytes is not None:
            parts.append(f"{kind} {nbytes / 1e6:.0f} MB")
    return "  ".join(parts)


def _speedups(name: str, results: Mapping[str, Result]) -> dict[str, float]:
    """Over ONNX Runtime's best mode. A wrong output counts for nothing."""
    rates = {engine: result.rate for engine, result in results.items() if _is_right(name, result)}
    best = max((rate for engine, rate in rates.items() if engine.startswith("ort")), default=None)
    return {engine: rate / best for engine, rate in rates.items() if not engine.startswith("ort")} if best else {}


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=_NAMES, help=f"any of: {' '.join(_NAMES)}")
    parser.add_argument("--engines", nargs="+", choices=_ENGINES, default=[x for x in _ENGINES if x != "ort-cpu"])
    parser.add_argument("--folder", type=Path, default=cache / "mlgraph/benchmarks", help="keeps the models")
    parser.add_argument("--jobs", type=int, default=1, help="how many models to export at once")
    parser.add_argument("--json", type=Path, help="where to write all the figures")
    parser.add_argument("--chart", type=Path, help="where to write the speed-ups as SVG")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in _NAMES]:
        parser.error(f"there is no workload {', '.join(unknown)}; the workloads are {', '.join(_NAMES)}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    options.folder.mkdir(parents=True, exist_ok=True)
    paths = {name: options.folder / f"{name}.onnx" for name in options.names if name != "matmul"}
    with _processes(options.jobs) as pool:
        making = {name: pool.submit(measurements.make, name, path) for name, path in paths.items() if not path.exists()}
    for name, made in making.items():
        if made.exception() is not None:
            print(f"{name:18}could not be made: {made.exception()!r:.200}")
            paths.pop(name).unlink(missing_ok=True)

    results: dict[str, dict[str, Result]] = {name: {} for name in paths}
    for engine in options.engines:
        if paths and engine != "torch":
            with _processes() as warming:
                warming.submit(measurements.open_only, engine, next(iter(paths.values())))
        with _processes() as lasting:  # PyTorch takes seconds to start, and its start-up is not compared
            for name in (name for name in paths if _applies(engine, name)):
                with _processes() as fresh:
                    job = (lasting if engine == "torch" else fresh).submit(
                        measurements.measure, name, engine, paths[name]
                    )
                if job.exception() is None:
                    results[name][engine] = job.result()
                outcome = _line(name, job.result()) if engine in results[name] else f"failed: {job.exception()!r:.200}"
                print(f"{name:18}{engine:14}{outcome}", flush=True)
    if "matmul" in options.names:
        for types in _MATMUL_TYPES:
            print(f"{'matmul':18}{' x '.join(types):18}{measurements.matmul_rate(*types) / 1e12:5.1f} Top/s")
    _summarise(results, options.json, options.chart)


def _summarise(results: Mapping[str, Mapping[str, Result]], figures: Path | None, picture: Path | None) -> None:
    speedups = {name: row for name in results if (row := _speedups(name, results[name]))}
    for name, row in speedups.items():
        print(f"{name:18}speed-up: " + ", ".join(f"{engine} {ratio:.2f}" for engine, ratio in row.items()))
    if ours := [row["mlgraph"] for name, row in speedups.items() if name in MODELS and "mlgraph" in row]:
        print(f"{len(ours)} fixed shapes: geometric mean {statistics.geometric_mean(ours):.2f}, least {min(ours):.2f}")
    if figures:
        tables = {name: {engine: x._asdict() for engine, x in row.items()} for name, row in results.items()}
        figures.write_text(json.dumps(tables, indent=1))
    if picture and speedups:
        picture.write_text(chart("Speed, as a multiple of ONNX Runtime WebGPU's best mode", speedups))


if __name__ == "__main__":
    main()
