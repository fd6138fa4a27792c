"""Writes a file or a folder so that it appears only once it is whole."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

__all__ = ["is_draft", "replacing"]

_DRAFT = ".draft-"
# A file system limits the length of a name, and a draft's has more after this much of the stem.
_LONGEST_STEM = 64


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write, with the same suffix, which takes the place of `path` if the block ends without an error.

    Other processes, and whatever follows an interruption, see all of the old file or all of the new.
    """
    draft = path.with_name(f"{path.stem[:_LONGEST_STEM]}{_DRAFT}{os.urandom(8).hex()}{path.suffix}")
    try:
        yield draft
        os.replace(draft, path)
    except BaseException:
        _discard(draft)
        raise


def is_draft(name: str) -> bool:
    return _DRAFT in name


def _discard(draft: Path) -> None:
    import shutil

    shutil.rmtree(draft, ignore_errors=True)
    with contextlib.suppress(OSError):
        draft.unlink()
