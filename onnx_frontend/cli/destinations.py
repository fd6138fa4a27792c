"""Writes a file so that it appears only once it is whole."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from onnx_frontend.cli.status import UsageError


def check_destination(path: Path | None, model: Path) -> None:
    """Refuse before the work what could not be saved after it."""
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
    """Where to make a file or a folder that takes the place of `path` only once it is whole."""
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".mlgraph-", dir=target.parent) as folder:
            yield (draft := Path(folder, target.name))
            os.replace(draft, target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None
