"""`mlgraph bench`: a model's start-up time, latency and memory, beside onnxruntime's."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Annotated

import typer

import mlgraph
from mlgraph import KernelReport, profiling
from onnx_frontend.cli import benchmark
from onnx_frontend.cli.benchmark import Figures, Task, in_new_process
from onnx_frontend.cli.common import destinations, terminal
from onnx_frontend.cli.common.options import Device, Inputs, Json, ModelPath
from onnx_frontend.cli.common.status import PeerError, Status, UsageError
from onnx_frontend.cli.data import files, inputs
from onnx_frontend.cli.references import Reference
from onnx_frontend.loading import reader

_ROWS = {
    "load_ms": "load",
    "first_run_ms": "first run",
    "median_ms": "median run",
    "fastest_ms": "fastest run",
    "p90_ms": "90th percentile",
    "runs": "runs",
    "host_bytes": "host memory",
    "device_bytes": "device memory",
}


def bench(
    model: ModelPath,
    given: Inputs,
    device: Device,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to keep each runtime running.")] = 2.0,
    runs: Annotated[int | None, typer.Option(metavar="N", min=1, help="A number of runs instead.")] = None,
    alone: Annotated[bool, typer.Option("--alone", help="Do not time onnxruntime too.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Time each kernel on the device.")] = False,
    top: Annotated[int, typer.Option(metavar="K", min=1, help="How many kernels --profile prints.")] = 25,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the kernels' times as a Chrome trace, for Perfetto.")
    ] = None,
    as_json: Json = False,
) -> Status:
    """Measure start-up, latency and memory, beside onnxruntime if it is installed.

    Example: mlgraph bench model.onnx --dim seq=128 --profile
    """
    if not 0 <= seconds < math.inf:
        raise UsageError(f"--seconds must be a number from 0 up, not {seconds}")
    if device.numpy and (profile or trace):
        raise UsageError("--numpy has no kernels to profile or trace")
    destinations.check_destination(trace, model)

    def measure(feeds: files.Named) -> tuple[Task, tuple[Figures, list[KernelReport]]]:
        task = Task(model, feeds, runs, seconds)
        with terminal.working("Timing mlgraph"):
            return task, in_new_process(benchmark.mlgraph_figures, task, device, given.seed, profile or bool(trace))

    task, (ours, kernels) = inputs.Feeds(reader.load(model), given).used(measure)
    results = [ours]
    if not alone and Reference.ONNXRUNTIME.is_installed:
        try:
            with terminal.working("Timing onnxruntime"):
                results.append(in_new_process(benchmark.onnxruntime_figures, task))
        except PeerError as error:
            terminal.note(f"Nothing to compare with: {error}")
    if trace is not None:
        destinations.write_text(trace, json.dumps(profiling.chrome_trace(kernels)))
        terminal.note(f"Saved {trace}")
    if advice := next((x.advice for x in mlgraph.adapters() if str(x) == ours["device"]), None):
        terminal.note(advice)
    if as_json:
        terminal.print_json({"results": results, "kernels": benchmark.kernel_records(kernels) if profile else None})
    else:
        _show(results)
        if profile:
            terminal.say(f"\n{profiling.table(kernels, top=top)}")
    return Status.OK


def _show(results: list[Figures]) -> None:
    def cell(key: str, value: float | None) -> str:
        if value is None:
            return "-"
        return (
            f"{value:,.3f} ms" if key.endswith("_ms") else terminal.size(int(value)) if "bytes" in key else f"{value:,}"
        )

    for figures in results:
        terminal.say(f"{figures['runtime']} on {figures['device']}")
    terminal.say()
    rows = [(label, *(cell(key, figures[key]) for figures in results)) for key, label in _ROWS.items()]
    terminal.table(["", *(figures["runtime"].split()[0] for figures in results)], rows)
    if len(results) == 2:
        terminal.say(
            f"\nmlgraph runs at {results[1]['median_ms'] / results[0]['median_ms']:.3g} times onnxruntime's speed."
        )
