"""Reads the environment variables that name a place on disk, or turn a feature `off`."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from platformdirs.api import PlatformDirsABC


def is_off(variable: str) -> bool:
    return _text(variable).lower() in ("off", "0", "false", "no")


def named_path(variable: str) -> Path | None:
    """The absolute path that a variable holds, or None if it is empty or unset."""
    return Path(os.path.abspath(os.path.expanduser(text))) if (text := _text(variable)) else None


def folder(variable: str, default: Callable[[PlatformDirsABC], Path]) -> Path | None:
    """The folder that a variable names, or else a default among the user's own. None if it is off, or there is none."""
    if is_off(variable):
        return None
    if named := named_path(variable):
        return named
    from platformdirs import PlatformDirs

    try:
        return default(PlatformDirs("mlgraph", appauthor=False))
    except (KeyError, RuntimeError):  # the user has no home
        return None


def _text(variable: str) -> str:
    """Windows' `set` keeps the quotes around a value."""
    return os.environ.get(variable, "").strip().strip('"')
