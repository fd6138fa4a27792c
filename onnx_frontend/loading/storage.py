"""The bytes of a model's weights: in its own file, or in files beside it.

They are copied, not mapped. They are needed again for new shapes, and by then a mapped file could have been
overwritten, which would change results, or truncated, which would kill the process. A large model's copy is on disk.
"""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from mlgraph import spill
from mlgraph.workers import CORES, Job, Workers
from onnx_frontend.errors import ModelError
from onnx_frontend.loading import formats
from onnx_frontend.loading.limits import MAX_UNPACKED_BYTES, Allowance
from onnx_frontend.loading.wire import Span
from onnx_frontend.types import Array

_READ_THREADS = min(CORES, 8)
_LEAST_SHARE, _MOST_SHARE = 1 << 19, 8 << 20
# Once a model's files come to this much, its weights are copied to disk, all but the small ones.
_LARGE_MODEL_BYTES = 1 << 30
_LEAST_SPILLED_BYTES = 1 << 16

_readers = Workers(_READ_THREADS)


class Extent(NamedTuple):
    """Some bytes of the file at `location`, or (None) of the model's own."""

    location: str | None
    offset: int
    length: int


class Storage:
    def __init__(
        self, file: BinaryIO | None = None, spans: Mapping[str, Span] | None = None, path: Path | None = None
    ) -> None:
        self.spans = spans or {}
        self._file_bytes = sum(span.length for span in self.spans.values())
        self.allowance = Allowance(
            MAX_UNPACKED_BYTES + self._file_bytes,
            f"the model's weights unpack to over {MAX_UNPACKED_BYTES} bytes more than its files hold",
        )
        self._file = file
        self._path = path
        self._found: dict[str, Path] = {}
        self._counted: set[tuple[int, int]] = set()
        self._spill: spill.Spill | None = None

    def close(self) -> None:
        self._file = self._path = self._spill = None

    def read(self, extent: Extent, *, is_kept: bool) -> Array:
        """`is_kept` says that the bytes will be held as they are, not converted and dropped.

        The message of a ModelError from here lacks its subject: the caller puts the tensor's name before it.
        """
        location, offset, length = extent
        if location is None:
            assert self._file is not None
            return self._read(self._file, extent, is_kept)
        try:
            with self._find(location).open("rb") as file:
                status = os.fstat(file.fileno())
                if offset + length > status.st_size:
                    raise ModelError(
                        f"needs bytes {offset} to {offset + length} of {location!r}, which is too short: it has "
                        f"{status.st_size}{formats.pointer_advice(file.read(formats.HEAD_LENGTH))}"
                    )
                if (identity := (status.st_dev, status.st_ino)) not in self._counted:
                    self._counted.add(identity)
                    self.allowance.left += status.st_size
                    self._file_bytes += status.st_size
                return self._read(file, extent, is_kept)
        except OSError as error:
            raise ModelError(f"is in {location!r}, which cannot be read: {error.strerror}") from None

    def _read(self, file: BinaryIO, extent: Extent, is_kept: bool) -> Array:
        self.allowance.spend(extent.length)
        if is_kept and self._file_bytes >= _LARGE_MODEL_BYTES and extent.length >= _LEAST_SPILLED_BYTES:
            self._spill = self._spill or spill.Spill()
            data = self._spill.empty(extent.length)
        else:
            data = np.empty(extent.length, np.uint8)
        # One core copies at a fraction of the memory's speed.
        is_shared = extent.length >= 2 * _LEAST_SHARE and hasattr(os, "preadv") and not isinstance(file, io.BytesIO)
        step = min(max(-(-extent.length // _READ_THREADS), _LEAST_SHARE), _MOST_SHARE) if is_shared else _MOST_SHARE

        def fill(start: int) -> int:
            share = data[start : start + step]
            if is_shared:
                count = os.preadv(file.fileno(), [share], extent.offset + start)  # type: ignore[list-item]
            else:
                file.seek(extent.offset + start)
                count = file.readinto(share)  # type: ignore[attr-defined]
            spill.evict(share)
            return count

        starts = range(0, extent.length, step)
        counts = map(Job.result, [_readers.submit(fill, start) for start in starts]) if is_shared else map(fill, starts)
        if sum(counts) != extent.length:
            raise ModelError("is in a file that was truncated while being read")
        return data

    def _find(self, location: str) -> Path:
        if location in self._found:
            return self._found[location]
        if self._path is None:
            raise ModelError(f"is in the file {location!r}, so the model must be loaded by its path")
        if not location or "\0" in location:
            raise ModelError(f"is in {location!r}, which is not the name of a file")
        relative, outside = Path(os.path.normpath(location)), f"is in {location!r}, which is outside the model's folder"
        if relative.anchor or os.pardir in relative.parts:
            raise ModelError(outside)
        path = Path(os.path.realpath(self._path.parent / relative))
        if not any(path.is_relative_to(folder) for folder in _folders(self._path)):
            raise ModelError(f"{outside}: it is a link to {path}")
        if not path.is_file():
            raise ModelError(f"is in {location!r}, which is missing from {self._path.parent}")
        self._found[location] = path
        return path


def _folders(model: Path) -> list[Path]:
    """Where links in a model's folder may lead: there, or to where the model itself really is.

    A Hugging Face cache links a repository's snapshots into its blobs, and those into the blobs of the whole cache.
    """
    folder = model.parent.resolve()
    repositories = [parent.parent for parent in folder.parents if parent.name == "snapshots"]
    return [folder, model.resolve().parent, *(each / "blobs" for x in repositories for each in (x, x.parent))]
