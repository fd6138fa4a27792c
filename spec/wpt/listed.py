"""The tests that no implementation of today's specification can pass here. listed.toml names them."""

from __future__ import annotations

import functools
import tomllib
from pathlib import Path
from typing import Any

from spec.wpt.page import Result


@functools.cache
def _groups() -> list[dict[str, Any]]:
    return list(tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["group"])


def reason_for(file: str, result: Result) -> str | None:
    """Why this test is expected to fail as it did. None if it is not listed, or failed in another way."""
    for group in _groups():
        if result.name in group.get(file, ()) and group["failure"] in (result.complaint or ""):
            return str(group["reason"])
    return None
