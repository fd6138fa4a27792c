"""Results go to standard output; notes, progress and errors to standard error. Models' names are shown as text."""

from __future__ import annotations

import contextlib
import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn
from rich.text import Text

from mlgraph.text import printable

_out, _err = (Console(stderr=stderr, soft_wrap=True, markup=False, emoji=False) for stderr in (False, True))


def _print(console: Console, text: str, style: str) -> None:
    shown = "\n".join(map(printable, text.split("\n")))
    console.print(Text(shown.encode(console.encoding, "backslashreplace").decode(console.encoding), style))


def say(text: str = "", style: str = "") -> None:
    _print(_out, text, style)


def note(text: str) -> None:
    _print(_err, text, "dim")


def complain(text: str) -> None:
    _print(_err, f"error: {text}", "red")


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))


def print_json(report: Any) -> None:
    sys.stdout.write(json.dumps(report, indent=2, allow_nan=False) + "\n")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns, never wrapped or cut short, so that names can be copied and lines searched."""
    lines = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        say("  ".join(cells).rstrip(), "bold" if line is lines[0] else "")


@contextlib.contextmanager
def working(activity: str) -> Iterator[None]:
    """Show a spinner while the block runs, if standard error is a terminal."""
    with _err.status(Text(activity)) if _err.is_terminal else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """Give the function that shows an activity and the share that is done, if standard error is a terminal."""
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}"
    # It is drawn seldom, since that takes the interpreter from whatever is being timed.
    with Progress(*columns, console=_err, transient=True, disable=not _err.is_terminal, refresh_per_second=2) as bar:
        task = bar.add_task("", total=1)
        yield lambda activity, done: bar.update(task, description=activity, completed=done)


def size(nbytes: int) -> str:
    unit, name = next((pair for pair in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if nbytes >= pair[0]), (1, "B"))
    return f"{nbytes / unit:.4g} {name}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
