"""`mlgraph run`: one run of a model, with its outputs summarised or saved."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from onnx_frontend import InferenceSession
from onnx_frontend.cli.common import destinations, terminal
from onnx_frontend.cli.common.options import Device, Inputs, Json, ModelPath
from onnx_frontend.cli.common.status import Status, UsageError
from onnx_frontend.cli.data import files, images, inputs
from onnx_frontend.loading import reader
from onnx_frontend.types import Array

_SHOWN_VALUES = 8


def run(
    model: ModelPath,
    given: Inputs,
    device: Device,
    save: Annotated[
        Path | None,
        typer.Option("--save", "-o", metavar="FILE", help="Save the outputs: .npz, .json, .npy, .pb or an image."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option("--only", metavar="NAME", help="Compute only this output or internal tensor. Repeatable."),
    ] = None,
    top: Annotated[
        int, typer.Option(metavar="K", min=0, help="List each output's K largest values.", show_default=False)
    ] = 0,
    as_json: Json = False,
) -> Status:
    """Run a model once, and summarise or save its outputs.

    Example: mlgraph run model.onnx ids=ids.npy mask=mask.npy -o outputs.npz
    """
    with terminal.working("Loading"):
        loaded = reader.load(model)
    names = list(dict.fromkeys(only or [value.name for value in loaded.graph.outputs]))
    if save is not None:
        _check_format(save, names)
        destinations.check_destination(save, model)
    feeds = inputs.Feeds(loaded, given)
    del loaded
    context = device.context()
    with terminal.working("Compiling and running"):
        session = InferenceSession(model, context=context, seed=given.seed)
        outputs = dict(zip(names, feeds.used(lambda each: session.run(names, each)), strict=True))
    arrays = files.tensors(outputs)
    if save is not None:
        if save.suffix.lower() not in (".json", ".pb"):
            _check_format(save, list(arrays))
        if save.suffix.lower() in images.SUFFIXES:
            images.save(save, *next(iter(arrays.items())), given)
        else:
            files.save(save, outputs)
    summaries = [_summary(name, array, top) for name, array in arrays.items()]
    if as_json:
        terminal.print_json({"adapter": context.adapter, "outputs": summaries, "saved": save and str(save)})
    else:
        _show(summaries)
        if save is not None:
            terminal.note(f"Saved {save}")
    return Status.OK


def _check_format(path: Path, names: list[str]) -> None:
    suffix = path.suffix.lower()
    if suffix not in (known := files.SUFFIXES + images.SUFFIXES):
        raise UsageError(f"cannot tell the format of {path}: its name must end in {', '.join(known)}")
    if suffix not in (".npz", ".json") and len(names) != 1:
        raise UsageError(f"a {suffix} file holds one output, but there are {names}: use .npz or .json, or --only NAME")


def _summary(name: str, array: Array, top: int) -> dict[str, Any]:
    flat = files.as_builtin(array).ravel()
    finite = flat[np.isfinite(flat)]
    summary = {
        "name": name,
        "type": array.dtype.name,
        "shape": list(array.shape),
        "min": finite.min().item() if finite.size else None,
        "max": finite.max().item() if finite.size else None,
        "mean": files.to_json(finite.mean(dtype=np.float64).item()) if finite.size else None,
        "not_finite": flat.size - finite.size,
        "first": files.to_json(flat[:_SHOWN_VALUES]),
    }
    if top:
        order = np.argsort(-flat.astype(np.float64), kind="stable")[:top]
        indices = [[int(i) for i in np.unravel_index(position, array.shape)] for position in order]
        summary["top"] = [{"index": i, "value": x} for i, x in zip(indices, files.to_json(flat[order]), strict=True)]
    return summary


def _show(summaries: list[dict[str, Any]]) -> None:
    def number(value: Any) -> str:
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    for summary in summaries:
        terminal.say(f"{summary['name']}: {summary['type']}{summary['shape']}", "bold")
        is_cut = np.prod(summary["shape"]) > _SHOWN_VALUES
        terminal.say(f"  values  {' '.join(map(number, summary['first'])) or 'none'}{' ...' * int(is_cut)}")
        if is_cut and summary["min"] is not None:
            terminal.say("  " + "  ".join(f"{key} {number(summary[key])}" for key in ("min", "max", "mean")))
        if summary["not_finite"]:
            terminal.say(f"  NaN or infinite: {summary['not_finite']:,}", "yellow")
        for item in summary.get("top", ()):
            terminal.say(f"  {item['index']}  {number(item['value'])}")
