"""`mlgraph inspect`: what a model holds, and the kernels that it compiles to."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from mlgraph import KernelReport, MLError, NotSupportedError, profiling
from onnx_frontend import InferenceSession
from onnx_frontend.cli import benchmark
from onnx_frontend.cli.common import destinations, terminal
from onnx_frontend.cli.common.options import Device, Inputs, Json, ModelPath
from onnx_frontend.cli.common.status import Status, UsageError, status_of
from onnx_frontend.cli.data import files, inputs
from onnx_frontend.cli.diagram import page
from onnx_frontend.loading import reader
from onnx_frontend.loading.reader import Model
from onnx_frontend.model import Node, Value
from onnx_frontend.session import host_nodes
from onnx_frontend.values import Tensor

_SHOWN_NAMES = 3


def inspect(
    model: ModelPath,
    given: Inputs,
    device: Device,
    run: Annotated[bool, typer.Option(help="Run the model, which its kernels and working memory depend on.")] = True,
    every_kernel: Annotated[bool, typer.Option("--kernels", help="List every kernel with its operators.")] = False,
    wgsl: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the shaders' source.")] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the graph with its fused groups, times and shaders.")
    ] = None,
    as_json: Json = False,
) -> Status:
    """Show a model's inputs, outputs, operators, unsupported and host nodes, kernels and memory.

    Example: mlgraph inspect model.onnx --dim seq=128 --html model.html
    """
    if (wgsl or every_kernel) and (device.numpy or not run):
        raise UsageError("--wgsl and --kernels need a run on an adapter, so neither --numpy nor --no-run")
    for path in (wgsl, html):
        destinations.check_destination(path, model)
    with terminal.working("Loading"):
        loaded = reader.read(model)
    unsupported, on_host = reader.unsupported(loaded), host_nodes.host_nodes(loaded.graph)
    report = _survey(model, loaded, unsupported, on_host)
    status = Status.BAD_MODEL if unsupported else Status.OK
    kernels: list[KernelReport] = []
    if run and not unsupported:
        try:
            feeds = inputs.Feeds(loaded, given)
            report["run"], kernels = feeds.used(lambda each: _run(model, each, device, given.seed, bool(html)))
        except (MLError, UsageError) as error:  # what is known without a run is still worth showing
            status, report["error"] = status_of(error), str(error)
    if html is not None:
        destinations.write_text(html, page.render(report, loaded.graph, kernels, unsupported, on_host))
        terminal.note(f"Saved {html}")
    if wgsl is not None and report["run"]:
        destinations.write_text(wgsl, profiling.wgsl(kernels))
        terminal.note(f"Saved {wgsl}")
    if as_json:
        terminal.print_json(report)
    else:
        _show(report)
        if every_kernel and kernels:
            terminal.say(f"\n{profiling.table(kernels)}")
    if report["error"]:
        terminal.complain(f"the model could not be run: {report['error']}")
    return status


def _survey(path: Path, model: Model, unsupported: Sequence[Node], on_host: Sequence[Node]) -> dict[str, Any]:
    graph, proto = model.graph, model.proto
    nodes = [node for node in graph.all_nodes() if not node.is_alias]
    constants = {value: value.constant for node in graph.all_nodes() for value in node.reads if value.constant}
    return {
        "model": path.name,
        "producer": f"{proto.producer_name} {proto.producer_version}".strip(),
        "opsets": {entry.domain or "ai.onnx": entry.version for entry in proto.opset_import},
        "inputs": [_declared(value) for value in graph.inputs if value.constant is None],
        "outputs": [_declared(value) for value in graph.outputs],
        "operators": dict(collections.Counter(node.kind for node in nodes).most_common()),
        "unsupported": _by_kind(unsupported),
        "on_host": _by_kind(on_host),
        "weight_bytes": sum(map(_stored_bytes, constants.values())),
        "run": None,
        "error": None,
    }


def _run(
    path: Path, feeds: files.Named, device: Device, seed: int, timed: bool
) -> tuple[dict[str, Any], list[KernelReport]]:
    context = device.context()
    with terminal.working("Compiling and running"), InferenceSession(path, context=context, seed=seed) as session:
        kernels = session.kernels(feeds)
        usage = context.usage
        if timed:
            try:
                kernels = session.profile(feeds)
            except NotSupportedError as error:
                terminal.note(f"The page has no times: {error}")
    return {
        "adapter": context.adapter,
        "inputs": {name: inputs.described(data) for name, data in feeds.items()},
        "kernels": benchmark.kernel_records(kernels),
        "shaders": len({kernel.wgsl for kernel in kernels}),
        "device_bytes": usage["bytes"] if context.accelerated else None,
    }, kernels


def _declared(value: Value) -> dict[str, Any]:
    declared = value.declared
    shape = None if declared is None or declared.shape is None else list(declared.shape)
    return {"name": value.name, "type": declared and str(declared), "shape": shape}


def _by_kind(nodes: Iterable[Node]) -> dict[str, list[str]]:
    names = collections.defaultdict(list)
    for node in nodes:
        names[node.kind].append(node.name)
    return dict(names)


def _stored_bytes(tensor: Tensor) -> int:
    return math.ceil(math.prod(tensor.data.shape) * tensor.type.bits / 8)


def _show(report: dict[str, Any]) -> None:
    def counts(counter: dict[str, int]) -> str:
        return ", ".join(f"{number} {name}" for name, number in counter.items())

    def shape(sizes: list[int | str | None] | None) -> str:
        return "any" if sizes is None else f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"

    opsets = ", ".join(f"{domain} {version}" for domain, version in report["opsets"].items())
    terminal.say(f"{report['model']}: {opsets}" + (f"; made by {report['producer']}" if report["producer"] else ""))
    terminal.say()
    values = [(role, x) for role in ("input", "output") for x in report[f"{role}s"]]
    rows = [(role, x["name"], x["type"] or "any", shape(x["shape"])) for role, x in values]
    terminal.table(["", "name", "type", "shape"], rows)
    terminal.say(f"\n{terminal.count(sum(report['operators'].values()), 'node')}: {counts(report['operators'])}")
    for key, heading, style in (("unsupported", "Unsupported", "red"), ("on_host", "On the host", "yellow")):
        terminal.say(f"{heading}:{'' if report[key] else ' none'}", style if report[key] else "")
        for kind, names in report[key].items():
            more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
            terminal.say(f"  {kind}: {', '.join(map(repr, names[:_SHOWN_NAMES]))}{more}")
    terminal.say(f"Weights: {terminal.size(report['weight_bytes'])}")
    if (run := report["run"]) is None:
        return
    terminal.say(f"\nOn {run['adapter']}:", "bold")
    if run["device_bytes"] is None:
        terminal.say("It runs, with no kernels.")
        return
    kinds = dict(collections.Counter(kernel["kind"] for kernel in run["kernels"]).most_common())
    totals = f"{terminal.count(len(run['kernels']), 'kernel')} from {terminal.count(run['shaders'], 'shader')}"
    terminal.say(f"{totals}: {counts(kinds) or 'all was folded or ran on the host'}")
    terminal.say(f"Device memory: {terminal.size(run['device_bytes'])}, weights included")
