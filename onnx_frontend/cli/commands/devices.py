"""`mlgraph devices`: the adapters of this machine."""

from __future__ import annotations

from typing import Annotated

import attrs
import typer

import mlgraph
from onnx_frontend.cli.common import terminal
from onnx_frontend.cli.common.options import Json
from onnx_frontend.cli.common.status import Status

# Those that decide how fast a graph runs, and how large its tensors can be before they are split.
_FEATURES = ("shader-f16", "subgroup", "timestamp-query")
_LIMITS = (
    "max-buffer-size",
    "max-storage-buffer-binding-size",
    "max-storage-buffers-per-shader-stage",
    "max-compute-workgroup-storage-size",
    "max-compute-invocations-per-workgroup",
)


def devices(
    everything: Annotated[bool, typer.Option("--all", help="Show every feature and limit.")] = False,
    as_json: Json = False,
) -> Status:
    """List the adapters with their features and limits, and say which one is used."""
    adapters = mlgraph.adapters()
    advice = None if any(adapter.kind != "CPU" for adapter in adapters) else mlgraph.driver_advice()
    if as_json:
        terminal.print_json({"adapters": [attrs.asdict(adapter) for adapter in adapters], "advice": advice})
    elif adapters:
        for adapter in adapters:
            _show(adapter, everything)
        terminal.say("Choose one by its index or a part of its name: with --adapter, MLGRAPH_ADAPTER or, in Python,")
        terminal.say("mlgraph.create_context(adapter=...).")
        if advice:
            terminal.say("All of these are software. If this machine has a GPU, its driver is missing.")
    else:
        terminal.say(f"No adapter was found, so models run in numpy, slowly.\n{advice}")
    return Status.OK if adapters else Status.CANNOT_RUN


def _show(adapter: mlgraph.AdapterInfo, everything: bool) -> None:
    chosen = "  <- chosen" if adapter.is_default else ""
    terminal.say(f"{adapter.index}: {adapter}{chosen}", "bold")
    if adapter.advice:
        terminal.say(f"   {adapter.advice}")
    terminal.say(f"   driver: {adapter.driver or 'unknown'}; shader compiler: {adapter.shader_compiler}")
    for other in adapter.alternatives:
        choice = f"--adapter {other.index}:{other.backend.lower()}"
        terminal.say(f"   the same GPU: {other}; shader compiler: {other.shader_compiler}; {choice}")
    features = [name for name in adapter.features if everything or name.endswith(_FEATURES)]
    others = len(adapter.features) - len(features)
    terminal.say(f"   features: {', '.join([*features, *[f'{others} more (see --all)'] * bool(others)]) or 'none'}")
    for name, value in sorted(adapter.limits.items()):
        if everything or name in _LIMITS:
            terminal.say(f"   {name}: {value:,}")
    terminal.say()
