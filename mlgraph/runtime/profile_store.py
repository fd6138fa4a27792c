"""Which profile an adapter gets: its family's, or the one that `mlgraph tune` measured on it and kept in a file."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import logging
import os
from pathlib import Path
from typing import Any

from mlgraph import files, settings
from mlgraph.device_profiles import FAMILIES, Costs, Profile, default_profile
from mlgraph.errors import NotSupportedError
from mlgraph.runtime.webgpu.adapter import Adapter

# What has been said in this process, for when the folder cannot take a note of it.
_said: set[str] = set()


class UnusableProfileError(Exception):
    """A kept profile is damaged or outdated."""


def profile_of(adapter: Adapter) -> Profile:
    """MLGRAPH_PROFILE names a family to take the adapter for. A tuned profile then counts if it started from that."""
    named = _named_family()
    if adapter.is_software and not named:
        return FAMILIES["software"]
    try:
        tuned = load(adapter)
    except UnusableProfileError as error:
        tuned = None
        _say_once(adapter, f"{error}, so it is ignored. `mlgraph tune` makes another.")
    if tuned and named in ("", tuned.family):
        return tuned
    own = default_profile(adapter.vendor_id, adapter.name, adapter.kind)
    return own if named in ("", own.family) else FAMILIES[named]


def _named_family() -> str:
    name = os.environ.get("MLGRAPH_PROFILE", "").strip().lower()
    if name and name not in FAMILIES:
        raise NotSupportedError(f"MLGRAPH_PROFILE is {name!r}, but must be one of {', '.join(FAMILIES)}")
    return name


def path_of(adapter: Adapter) -> Path | None:
    """Where its tuned profile is kept, or None if nowhere. MLGRAPH_TUNING names another folder, or is `off`."""
    # Not with the cache, which may be emptied at any time.
    folder = settings.folder("MLGRAPH_TUNING", lambda user: user.user_data_path / "profiles")
    # wgpu and Dawn share a file, since the driver behind them is the same.
    return folder and folder / f"{_digest([adapter.vendor_id, adapter.name, adapter.backend])}.json"


def load(adapter: Adapter) -> Profile | None:
    """The adapter's tuned profile, if it has one. Raises UnusableProfileError."""
    if (path := path_of(adapter)) is None:
        return None
    what = f"The tuned profile {path}"
    try:
        record = json.loads(path.read_bytes())
        is_intact = record.pop("checksum") == _digest(record)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UnusableProfileError(f"{what} cannot be read ({error.strerror})") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        is_intact = False
    if not is_intact:
        raise UnusableProfileError(f"{what} is damaged")
    if record.get("defaults") != _digest(FAMILIES):
        raise UnusableProfileError(f"{what} was made for another version of mlgraph")
    if record["driver"] != adapter.driver:
        raise UnusableProfileError(f"{what} was made for driver {record['driver']}, not {adapter.driver}")
    return Profile(**{name: _from_json(value) for name, value in record["profile"].items()})


def prepare_folder(path: Path) -> None:
    """Make the file's folder, or raise OSError now rather than after a minute of tuning."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path.parent))


def save(adapter: Adapter, profile: Profile, path: Path) -> None:
    fields = {name: x._asdict() if isinstance(x, Costs) else x for name, x in profile._asdict().items()}
    record = {"adapter": adapter.name, "driver": adapter.driver, "defaults": _digest(FAMILIES), "profile": fields}
    with files.replacing(path) as draft:
        draft.write_text(json.dumps(record | {"checksum": _digest(record)}) + "\n", encoding="ascii")
    _note_of(path).unlink(missing_ok=True)


def delete(adapter: Adapter) -> bool:
    """Whether there was a file to delete."""
    if (path := path_of(adapter)) is None or not path.exists():
        return False
    path.unlink()
    _note_of(path).unlink(missing_ok=True)
    return True


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return Costs(**{name: _from_json(x) for name, x in value.items()})
    return tuple(map(_from_json, value)) if isinstance(value, list) else value


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _note_of(path: Path) -> Path:
    return path.with_suffix(".ignored")


def _say_once(adapter: Adapter, message: str) -> None:
    """A note beside the file keeps later processes from saying it again."""
    path, text = path_of(adapter), message.encode(errors="replace")
    assert path is not None
    with contextlib.suppress(OSError):
        if _note_of(path).read_bytes() == text:
            return
    try:
        _note_of(path).write_bytes(text)
    except OSError:
        if message in _said:
            return
        _said.add(message)
    logging.getLogger("mlgraph").warning(message)
