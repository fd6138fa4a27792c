"""`mlgraph cache`: the compiled programs that are kept between runs."""

from __future__ import annotations

from typing import Annotated

import typer

from mlgraph import cache as programs
from onnx_frontend.cli.common import terminal
from onnx_frontend.cli.common.options import Json
from onnx_frontend.cli.common.status import Status


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete every entry.")] = False, as_json: Json = False
) -> Status:
    """Show or clear the cache of compiled programs. MLGRAPH_CACHE names another folder, or is `off`."""
    folder, before = programs.folder(), programs.usage()
    if clear:
        programs.clear()
    entries, nbytes = programs.usage()
    if as_json:
        figures = {"entries": entries, "bytes": nbytes, "max_bytes": programs.MAX_BYTES}
        terminal.print_json({"folder": folder and str(folder), **figures})
    elif folder is None:
        terminal.say("The cache is off: MLGRAPH_CACHE says so, or this user has no home folder.")
    elif clear:
        terminal.say(
            f"Deleted {before.entries - entries:,} entries ({(before.nbytes - nbytes) / 1e6:.1f} MB) from {folder}"
        )
    else:
        terminal.say(
            f"{folder}: {entries:,} entries, {nbytes / 1e6:.1f} MB of at most {programs.MAX_BYTES / 1e6:.0f} MB"
        )
    return Status.OK
