"""`mlgraph tune`: fit the compiler's choices to this machine's GPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlgraph import MLContext
from onnx_frontend import InferenceSession
from onnx_frontend.cli.common import terminal
from onnx_frontend.cli.common.options import Device, Inputs, Json
from onnx_frontend.cli.common.status import Status, UsageError
from onnx_frontend.cli.data import files, inputs
from onnx_frontend.loading import reader

if TYPE_CHECKING:
    from mlgraph import tuner


def tune(
    model: Annotated[
        Path | None,
        typer.Argument(metavar="[MODEL]", help="An ONNX file whose own sizes count most.", show_default=False),
    ] = None,
    *,
    given: Inputs,
    device: Device,
    seconds: Annotated[float, typer.Option(metavar="S", help="About how long to take.")] = 60.0,
    show: Annotated[bool, typer.Option("--show", help="Only say which profile is in use.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Delete the tuned profile.")] = False,
    as_json: Json = False,
) -> Status:
    """Time the candidate kernels on this GPU, and keep a faster profile for later runs.

    MLGRAPH_PROFILE=FAMILY starts from another family's profile. Example: mlgraph tune model.onnx --dim seq=128
    """
    from mlgraph import tuner  # with the whole compiler, which other commands may not need

    if not 0 < seconds < math.inf:
        raise UsageError(f"--seconds must be a positive number, not {seconds}")
    if show + undo + (model is not None) > 1:
        raise UsageError("give only one of MODEL, --show and --undo")
    if model is None and given != Inputs():
        raise UsageError("the options for inputs need a MODEL")
    context = device.context()
    if show or undo:
        is_deleted = undo and tuner.undo(context)
        if undo:
            terminal.note("Deleted the tuned profile." if is_deleted else "There was no tuned profile.")
        _show_status(context.adapter, tuner.status(context), as_json)
        return Status.OK

    def load(path: Path, feeds: files.Named, context: MLContext) -> Callable[[], object]:
        return functools.partial(InferenceSession(path, context=context, seed=given.seed).run, None, feeds)

    def tuned(loader: Callable[[MLContext], Callable[[], object]] | None) -> tuner.Outcome:
        with terminal.progress() as advance:
            return tuner.tune(context, loader, seconds=seconds, on_progress=advance)

    try:
        if model is None:
            outcome = tuned(None)
        else:
            feeds = inputs.Feeds(reader.load(model), given)
            outcome = feeds.used(lambda made: tuned(functools.partial(load, model, made)))
    except KeyboardInterrupt:
        terminal.note("Stopped. The profile is as it was.")
        raise
    _show_outcome(context.adapter, outcome, as_json)
    return Status.OK


def _plain(value: Any) -> Any:
    """For JSON."""
    if hasattr(value, "_asdict"):
        return {name: _plain(part) for name, part in value._asdict().items()}
    return list(map(_plain, value)) if isinstance(value, tuple) else str(value) if isinstance(value, Path) else value


def _show_status(adapter: str, status: tuner.Status, as_json: bool) -> None:
    if as_json:
        terminal.print_json({"adapter": adapter, **_plain(status)})
        return
    family, cores = status.profile.family, terminal.count(status.profile.cores, "core")
    source = f"a profile tuned from `{family}`, in {status.path}" if status.path else f"the profile `{family}`, untuned"
    terminal.say(f"{adapter} counts as {cores}, with {source}.")
    if status.complaint:
        terminal.say(f"{status.complaint}, so it is ignored.")


def _show_outcome(adapter: str, outcome: tuner.Outcome, as_json: bool) -> None:
    if as_json:
        terminal.print_json({"adapter": adapter, **_plain(outcome)})
        return
    cores, candidates = terminal.count(outcome.after.cores, "core"), terminal.count(outcome.candidates, "candidate")
    terminal.say(f"{adapter}: {cores}. Checked and timed {candidates}.\n")
    rows = [
        (x.work, f"{1e3 * x.before:,.3f} ms", f"{1e3 * x.after:,.3f} ms", f"{x.speedup:.2f}x") for x in outcome.gains
    ]
    terminal.table(["", "before", "after", "speed"], rows)
    terminal.say()
    for fault in outcome.rejected:
        terminal.say(f"Rejected: {fault}.")
    if outcome.rejected:
        terminal.say("That is a fault of this driver or of mlgraph. Please report it.\n")
    if outcome.path:
        terminal.say(f"Kept the new profile in {outcome.path}. `mlgraph tune --undo` deletes it.")
    else:
        terminal.say("The new profile is no clear gain, so the old one stays.")
