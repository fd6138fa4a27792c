"""Checks and writes the files that the user names."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from mlgraph import files
from onnx_frontend.cli.common.status import UsageError


def check_destination(path: Path | None, model: Path) -> None:
    """Raise now if `path` cannot be written, so that no work is wasted."""
    if path is None:
        return
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a regular file")
    if path.resolve() == model.resolve():
        raise UsageError(f"cannot write {path}: it is the model")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """`files.replacing`, through any link, with a failure as the user's to mend."""
    try:
        with files.replacing(path.resolve()) as draft:
            yield draft
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None
