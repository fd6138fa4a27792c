"""Keeps compiled programs between processes, in the user's cache folder.

An entry is gzipped JSON under a key that covers all that went into it, our own code included. It holds no weights.
The cache only ever saves time: whatever goes wrong with it counts as a miss.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import os
import sys
import time
import weakref
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from mlgraph import files, settings, spill
from mlgraph.ir import listing
from mlgraph.ir.codec import decode, encode
from mlgraph.ir.dtypes import Array
from mlgraph.ir.weights import Weights
from mlgraph.workers import Workers

__all__ = ["MAX_BYTES", "Usage", "clear", "decode", "digest", "encode", "find", "folder", "key", "store", "usage"]

Item = TypeVar("Item")

MAX_BYTES = 256 << 20
# Keys are spread over folders that each keep to their share of the bound, so a write need only look at one.
_FOLDERS = 32
# A file counts as at least this large, which bounds their number too.
_LEAST_BYTES = 16 << 10
_MAX_VARIANTS = 24
_GZIP = 31
_PIECE_BYTES = 4 << 20
_ENTRY_PATTERN = f"{'[0-9a-f]' * 2}/{'[0-9a-f]' * 64}.*"

_imported_at = time.time_ns()
_digests: weakref.WeakKeyDictionary[Weights, bytes] = weakref.WeakKeyDictionary()
_hashers = Workers()


class Usage(NamedTuple):
    entries: int
    nbytes: int


def folder() -> Path | None:
    """Where entries are kept, or None if they are not. MLGRAPH_CACHE names another folder, or is `off`."""
    return None if listing.is_wanted() else settings.folder("MLGRAPH_CACHE", lambda user: user.user_cache_path)


def usage() -> Usage:
    sizes = [status.st_size for status, _ in _statuses(_files())]
    return Usage(len(sizes), sum(sizes))


def clear() -> None:
    """Delete every entry, and no other file."""
    for path in _files():
        path.unlink(missing_ok=True)


def _files() -> list[Path]:
    return list(root.glob(_ENTRY_PATTERN)) if (root := folder()) else []


# Keys


def key(package: str, *parts: str | bytes) -> str | None:
    """The key of what a package makes from some parts. None if there is no cache, or the code is being edited."""
    codes = [_code_digest(name) for name in ("mlgraph", package)] if folder() else [None]
    if None in codes:
        return None
    hashed = hashlib.sha256(f"{codes} {sys.implementation.cache_tag} {np.__version__}".encode())
    for part in parts:
        hashed.update(hashlib.sha256(part if isinstance(part, bytes) else part.encode(errors="surrogatepass")).digest())
    return hashed.hexdigest()


def digest(weights: Sequence[Weights]) -> bytes:
    """A hash of the types, shapes and contents of some weights. Each is read once, on several threads."""
    unread = {base: base.bytes() for x in weights if (base := x.base or x) not in _digests}
    pieces = [(x, data[k : k + _PIECE_BYTES]) for x, data in unread.items() for k in range(0, data.size, _PIECE_BYTES)]
    jobs = [_hashers.submit(_hash, data) if data.size > _PIECE_BYTES // 8 else None for _, data in pieces]
    hashes = {x: hashlib.sha256() for x in unread}
    for (x, data), job in zip(pieces, jobs, strict=True):
        hashes[x].update(job.result() if job else _hash(data))
    _digests.update({x: hashed.digest() for x, hashed in hashes.items()})
    return hashlib.sha256(b"".join(repr(x).encode() + _digests[x.base or x] for x in weights)).digest()


def _hash(data: Array) -> bytes:
    hashed = hashlib.sha256(data.data).digest()
    spill.evict(data)
    return hashed


@functools.cache
def _code_digest(package: str) -> str | None:
    """None if the source cannot be read, or has changed since it was imported and so may not be what runs."""
    hashed, sources = hashlib.sha256(), _sources(package)
    try:
        for name, path in sources:
            with open(path, "rb", buffering=0) as file:
                hashed.update(name.encode() + hashlib.sha256(file.read()).digest())
    except OSError:
        return None
    return hashed.hexdigest() if sources and not _is_edited(package) else None


@functools.cache
def _sources(package: str) -> list[tuple[str, str]]:
    root, paths = sys.modules[package].__path__[0], []
    for parent, children, names in os.walk(root):
        children[:] = [child for child in children if child != "__pycache__"]
        paths += [os.path.join(parent, name) for name in names if name.endswith((".py", ".wgsl"))]
    return [(path.removeprefix(root), path) for path in sorted(paths)]


def _is_edited(package: str) -> bool:
    now = time.time_ns()
    return any(_imported_at < os.stat(path).st_mtime_ns <= now for _, path in _sources(package))


# Entries


def find(key: str | None, accepts: Callable[[str], object], read: Callable[[str], Item]) -> Item | None:
    """`read(body)` for the most recently used entry under a key whose condition passes a test, if there is one."""
    if key is None or (root := folder()) is None:
        return None
    for _, path in _statuses(_variants(root, key)):
        try:
            stored_key, condition, body = zlib.decompress(path.read_bytes(), _GZIP).decode().split("\n")
            if stored_key == key and accepts(condition):
                with contextlib.suppress(OSError):
                    os.utime(path)
                return read(body)
        except Exception as error:  # a damaged entry can fail in any way
            _note(f"could not read {path}: {error!r}")
    return None


def store(key: str | None, condition: str, body: str) -> None:
    """Keep a line of text under a key, with a line that says when it serves. Other processes see all of it or none."""
    if key is None or (root := folder()) is None:
        return
    path = _folder_of(root, key) / f"{key}.{hashlib.sha256(condition.encode()).hexdigest()[:32]}"
    try:
        if _is_edited("mlgraph"):  # the compiler is imported late
            return
        root.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        with files.replacing(path) as draft:
            draft.write_bytes(zlib.compress(f"{key}\n{condition}\n{body}".encode(), 1, _GZIP))
        _trim(path.parent, key)
    except OSError as error:
        _note(f"could not write {path}: {error}")


def _trim(bucket: Path, key: str) -> None:
    """Delete the least recently used files that are past the folder's share of the bound, or their key's variants."""
    nbytes = variants = 0
    for status, path in _statuses(bucket.glob(_ENTRY_PATTERN.partition("/")[2])):
        size, is_variant = max(status.st_size, _LEAST_BYTES), path.name.startswith(key)
        if nbytes + size > MAX_BYTES // _FOLDERS or variants + is_variant > _MAX_VARIANTS:
            path.unlink(missing_ok=True)
        else:
            nbytes, variants = nbytes + size, variants + is_variant


def _folder_of(root: Path, key: str) -> Path:
    return root / f"{int(key[:2], 16) % _FOLDERS:02x}"


def _variants(root: Path, key: str) -> list[Path]:
    bucket = _folder_of(root, key)
    try:
        return [bucket / name for name in os.listdir(bucket) if name.startswith(key) and not files.is_draft(name)]
    except OSError:
        return []


def _statuses(paths: Iterable[Path]) -> list[tuple[os.stat_result, Path]]:
    """Each path that still exists, with its status, the most recently used first."""
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            found.append((path.stat(), path))
    return sorted(found, key=lambda item: -item[0].st_mtime_ns)


def _note(message: str) -> None:
    logging.getLogger("mlgraph").debug("the cache %s", message)
