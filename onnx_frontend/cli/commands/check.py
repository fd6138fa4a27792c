"""`mlgraph check`: whether a model's results are a reference's, and if not, which nodes are at fault."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import onnx
import typer

import mlgraph
from onnx_frontend.cli.common import destinations, shell, terminal
from onnx_frontend.cli.common.options import Device, Inputs, Json, ModelPath
from onnx_frontend.cli.common.status import PeerError, Status, UsageError
from onnx_frontend.cli.data import files, inputs
from onnx_frontend.cli.divergence import submodels
from onnx_frontend.cli.divergence.comparison import TOLERANCES, Difference, compare
from onnx_frontend.cli.divergence.diagnosis import Diagnosis, Finding, name_of, run_and_compare
from onnx_frontend.cli.references import Reference
from onnx_frontend.loading import reader
from onnx_frontend.model import Graph

_DATA_FOLDER = "test_data_set_0"
_SHOWN_NODES = 12
_STATUS = {"agrees": Status.OK, "diverges": Status.DIVERGES, "rounding": Status.ROUNDING}


def check(
    model: ModelPath,
    given: Inputs,
    device: Device,
    reference: Annotated[
        Reference | None,
        typer.Option(help="Else onnxruntime if it is installed, and ONNX's evaluator if not.", show_default=False),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="X", help="The relative error allowed in floats; else 1e-4, or 1e-2 for float16."),
    ] = None,
    every_node: Annotated[
        bool, typer.Option("--every-node", help="Check each node even if the outputs agree.")
    ] = False,
    save: Annotated[
        Path | None,
        typer.Option("--save", "-o", metavar="FOLDER", help="Where to save what diverges; else ./MODEL-divergence."),
    ] = None,
    as_json: Json = False,
) -> Status:
    """Compare with a reference, name the first node that diverges, and save it as a small model.

    Example: mlgraph check model.onnx --dim batch=2 --dim seq=128
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise UsageError(f"--tolerance must be a number from 0 up, not {tolerance}")
    if save is not None and save.exists():
        raise UsageError(f"cannot save to {save}: it exists already")
    destinations.check_destination(save, model)
    reference = reference or (Reference.ONNXRUNTIME if Reference.ONNXRUNTIME.is_installed else Reference.ONNX)
    with terminal.working("Loading"):
        loaded = reader.load(model)
    graph, candidates = loaded.graph, inputs.Feeds(loaded, given)
    names, is_random = [value.name for value in graph.outputs], any(submodels.is_random(x.proto) for x in graph.nodes)
    tolerance = _half_precision_tolerance(graph) if tolerance is None else tolerance
    del graph, loaded
    context = device.context()
    with terminal.working(f"Running {reference}"):
        feeds, results = _run_reference(reference, model, candidates)

    def diagnose() -> Diagnosis:
        return Diagnosis(submodels.Extractor(onnx.load(model), feeds), feeds, context, reference, tolerance)

    diagnosis = diagnose() if is_random else None
    with terminal.working(f"Comparing with {reference}"):
        if diagnosis is None:
            expected = dict(zip(names, results, strict=True))
            differences = run_and_compare(model, feeds, expected, context, tolerance)
        else:
            terminal.note("Random nodes are not checked: both runtimes get the reference's draws.")
            differences = diagnosis.outputs()
    differs, finding = any(difference.complaint for difference in differences), None
    if differs or every_node:
        diagnosis = diagnosis or diagnose()
        finding = diagnosis.first_faulty_node()
        if finding is None and differs:
            with terminal.working("Each node passes alone, so checking them together"):
                finding = diagnosis.first_failing_run()

    report: dict[str, Any] = {
        "verdict": "rounding" if finding and finding.is_rounding else "diverges" if finding or differs else "agrees",
        "mlgraph": mlgraph.__version__,
        "adapter": context.adapter,
        "reference": reference.label,
        "outputs": _listed(differences),
        "checked_each_node": differs or every_node,
        "finding": finding and _described(finding, reference, tolerance),
        "saved": None,
    }
    try:
        if finding is not None and (save or not finding.is_rounding):
            report["saved"] = str(_save(finding, report, save or _free_folder(model)))
    finally:
        (terminal.print_json if as_json else _show)(report)
    return _STATUS[report["verdict"]]


def _run_reference(reference: Reference, model: Path, candidates: inputs.Feeds) -> tuple[files.Named, list[files.Data]]:
    """Only the reference judges a guess at the sizes: if we alone refuse one, that is a finding."""
    run = reference.open(model)
    return candidates.used(lambda feeds: (feeds, run(feeds)), batch=2)


def _half_precision_tolerance(graph: Graph) -> float | None:
    """A model converted to 16-bit floats often keeps float32 outputs, which are no more precise than its weights."""
    kinds = {value.constant.type.numpy for node in graph.all_nodes() for value in node.reads if value.constant}
    return max((TOLERANCES[x.name] for x in kinds if x.name in TOLERANCES and x.itemsize == 2), default=None)


def _listed(differences: Sequence[Difference]) -> list[dict[str, Any]]:
    return [
        {"name": x.name, "error": files.to_json(x.largest), "tolerance": x.tolerance, "complaint": x.complaint or None}
        for x in differences
    ]


def _described(finding: Finding, reference: Reference, tolerance: float | None) -> dict[str, Any]:
    return {
        "nodes": [{"name": name_of(node), "op_type": node.op_type, "domain": node.domain} for node in finding.nodes],
        "inputs": {name: inputs.described(data) for name, data in finding.submodel.feeds.items()},
        "outputs": _listed([difference for difference in finding.differences if difference.complaint]),
        "references_agree": None if finding.is_rounding else _references_agree(finding, reference, tolerance),
    }


def _references_agree(finding: Finding, reference: Reference, tolerance: float | None) -> bool | None:
    """A reference has faults too, so ask the other one. None if it cannot say."""
    other = next(x for x in Reference if x is not reference)
    try:
        with terminal.working(f"Asking {other} too"):
            results = other.open(finding.submodel.model)(finding.submodel.feeds)
    except PeerError:
        return None
    return not any(compare("", *pair, tolerance).complaint for pair in zip(results, finding.expected, strict=True))


def _free_folder(model: Path) -> Path:
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(path for suffix in suffixes if not (path := Path(f"{model.stem}-divergence{suffix}")).exists())


def _save(finding: Finding, report: dict[str, Any], folder: Path) -> Path:
    """Save the faulty nodes as a model with its data, in the layout of ONNX's own test cases."""
    with destinations.replacing(folder) as draft:
        (data := draft / _DATA_FOLDER).mkdir(parents=True)
        onnx.save(model := submodels.typed(finding.submodel, finding.expected), draft / "model.onnx")
        values = {**finding.submodel.feeds, **dict(zip(finding.submodel.outputs, finding.expected, strict=True))}
        for kind, infos in (("input", model.graph.input), ("output", model.graph.output)):
            for index, info in enumerate(infos):
                proto = files.to_proto(info.name, values[info.name], info.type.HasField("optional_type"))
                (data / f"{kind}_{index}.pb").write_bytes(proto)
        (draft / "report.json").write_text(json.dumps(report | {"saved": str(folder)}, indent=2) + "\n")
    return folder


def _show(report: dict[str, Any]) -> None:
    terminal.say(f"{report['adapter']} against {report['reference']}\n")
    rows = [
        (x["name"], f"{float(x['error']):.2g}", f"{x['tolerance']:g}", x["complaint"] or "agrees")
        for x in report["outputs"]
    ]
    terminal.table(["output", "error", "allowed", "result"], rows)
    terminal.say()
    if (finding := report["finding"]) is not None:
        _show_finding(finding, report["verdict"] == "rounding")
    elif report["verdict"] == "agrees":
        terminal.say(f"The outputs agree{', and so does each node' * report['checked_each_node']}.", "green")
    else:
        terminal.say("No part of the model fails. Either runtime may differ from itself on another run.", "yellow")
    if (saved := report["saved"]) is not None:
        command = shell.command(["mlgraph", "check", str(Path(saved, "model.onnx")), str(Path(saved, _DATA_FOLDER))])
        terminal.say(f"\nSaved with its weights and inputs in {saved}. To see it again:\n  {command}")


def _show_finding(finding: dict[str, Any], is_rounding: bool) -> None:
    titles = [f"{node['name']!r} ({node['op_type']})" for node in finding["nodes"]]
    if is_rounding:
        terminal.say(f"No node is at fault: the model amplifies rounding, first at {titles[-1]}.", "yellow")
        terminal.say("Noise in the last places of its values moves the reference's own result as far.")
    elif len(titles) == 1:
        terminal.say(f"The first node that diverges is {titles[0]}.", "red")
    else:
        terminal.say(f"Each node passes alone, but the result diverges at {titles[-1]}.", "red")
    if len(titles) > 1:
        if len(titles) > _SHOWN_NODES:
            terminal.say(f"  {terminal.count(len(titles) - _SHOWN_NODES, 'node')} from {titles[0]}, then")
        terminal.say("\n".join(f"  node {title}" for title in titles[-_SHOWN_NODES:]))
    for name, described in finding["inputs"].items():
        terminal.say(f"  input {name!r}: {described}")
    for output in finding["outputs"]:
        terminal.say(f"  output {output['name']!r} {output['complaint']}")
    if finding["references_agree"] is not None:
        outcome = "agree" if finding["references_agree"] else "disagree too, so the reference may be at fault"
        terminal.say(f"  Here onnxruntime and ONNX's evaluator {outcome}.")
