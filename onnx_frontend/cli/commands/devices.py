"""`mlgraph devices`: the adapters of this machine, and a test of one."""

from __future__ import annotations

import os
import platform
import time
from importlib import metadata
from typing import Annotated, Any

import attrs
import typer

import mlgraph
from onnx_frontend.cli.common import terminal
from onnx_frontend.cli.common.options import Json
from onnx_frontend.cli.common.status import Status, UsageError

# Those that decide how fast a graph runs, and how large its tensors can be before they are split.
_FEATURES = ("shader-f16", "subgroup", "timestamp-query")
_LIMITS = (
    "max-buffer-size",
    "max-storage-buffer-binding-size",
    "max-storage-buffers-per-shader-stage",
    "max-compute-workgroup-storage-size",
    "max-compute-invocations-per-workgroup",
)
# The variables that change which shaders run, or how.
_SETTINGS = ("MLGRAPH_ADAPTER", "MLGRAPH_WEBGPU", "MLGRAPH_PROFILE")


def devices(
    everything: Annotated[bool, typer.Option("--all", help="Show every feature and limit.")] = False,
    test: Annotated[bool, typer.Option("--test", help="Check every kind of kernel against numpy.")] = False,
    adapter: Annotated[
        str | None, typer.Option(metavar="INDEX|NAME", help="The one to test; else the one in use.", show_default=False)
    ] = None,
    as_json: Json = False,
) -> Status:
    """List the adapters with their features and limits, and say which one is used. Or test one."""
    if test and everything:
        raise UsageError("give either --test or --all")
    if adapter is not None and not test:
        raise UsageError("--adapter goes with --test")
    return _test(adapter, as_json) if test else _list(everything, as_json)


def _list(everything: bool, as_json: bool) -> Status:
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


def _test(wanted: str | None, as_json: bool) -> Status:
    from mlgraph import self_test, tuner

    start, context = time.perf_counter(), mlgraph.create_context(adapter=wanted)
    if not context.accelerated:
        raise mlgraph.NotSupportedError("there is no adapter to test")
    report = _circumstances(context.adapter)
    profile = tuner.status(context)
    report["profile"] = f"{profile.profile.family}, {profile.profile.cores} cores{', tuned' * bool(profile.path)}"
    # A driver may take the process down with it, so each line is printed as soon as it is known.
    if not as_json:
        terminal.say("".join(f"{name}: {value}\n" for name, value in report.items()))
    outcomes = []
    for check in self_test.CHECKS:
        if context.lost.done():
            context = mlgraph.create_context(adapter=wanted)
        with terminal.working(check.name):
            outcomes.append(outcome := check.run(context))
        if not as_json:
            line = f"{'FAILED' if outcome.faults else 'ok':6}  {outcome.name}  [{', '.join(outcome.kernels)}]"
            terminal.say("\n          ".join([line, *outcome.faults]), "red" if outcome.faults else "")
    failures, seconds = sum(bool(outcome.faults) for outcome in outcomes), time.perf_counter() - start
    if as_json:
        checks = [outcome._asdict() for outcome in outcomes]
        terminal.print_json(report | {"checks": checks, "failures": failures, "seconds": seconds})
    elif failures:
        terminal.say(
            f"\n{failures} of {len(outcomes)} checks failed. Please paste all of this into a bug report.", "red"
        )
    else:
        terminal.say(f"\nAll {len(outcomes)} checks passed, in {seconds:.0f} s.", "green")
    return Status.DIVERGES if failures else Status.OK


def _circumstances(description: str) -> dict[str, Any]:
    """What a bug report must say. It names no user, machine or path."""
    adapter = next(x for each in mlgraph.adapters() for x in (each, *each.alternatives) if str(x) == description)
    packages = ("numpy", "wgpudawn" if adapter.implementation == "dawn" else "wgpu")
    versions = [f"mlgraph {mlgraph.__version__}", *(f"{name} {metadata.version(name)}" for name in packages)]
    return {
        "versions": ", ".join([*versions, f"Python {platform.python_version()}"]),
        "system": platform.platform(),
        "adapter": description,
        "driver": adapter.driver,
        "shader_compiler": adapter.shader_compiler,
        **{name: os.environ[name] for name in _SETTINGS if name in os.environ},
    }
