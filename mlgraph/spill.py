"""Arrays that lie in temporary files, so that a large model's weights take no memory once a device has them.

The files have no name, except on Windows, and the system deletes them when the last array goes or the process ends.
They are mapped, so the arrays are like any others, in a forked child too.
"""

from __future__ import annotations

import ctypes
import logging
import mmap
import os
import sys
from typing import IO, Any

import numpy as np
import numpy.typing as npt

from mlgraph import settings

__all__ = ["Spill", "evict"]

# Each file holds a descriptor open, so many arrays share one.
_FILE_BYTES = 512 << 20
# A disk is never filled further than this from its end.
_SPARE_BYTES = 1 << 30


class _Mapping(mmap.mmap):
    """A mapping of a spill file. Evicting the pages of any other mapping could lose what was written there."""

    address: int


class Spill:
    def __init__(self) -> None:
        self._folders = _folders()
        self._unused: npt.NDArray[np.uint8] = np.empty(0, np.uint8)

    def empty(self, nbytes: int) -> npt.NDArray[np.uint8]:
        """Bytes to fill: on a disk if one has room, or else in memory."""
        while self._unused.size < nbytes:
            if not self._folders:
                return np.empty(nbytes, np.uint8)
            try:
                self._unused = _mapped(self._folders[0], max(nbytes, _FILE_BYTES))
            except OSError as error:
                folder = self._folders.pop(0) or "the temporary folder"
                logging.getLogger("mlgraph").info("weights cannot be kept in %s: %s", folder, error)
        taken, self._unused = self._unused[:nbytes], self._unused[nbytes + -nbytes % mmap.PAGESIZE :]
        return taken


def evict(array: npt.NDArray[Any]) -> None:
    """Give back the memory of a spilled array, or of a part of one, until it is next read. Others are left alone."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if not isinstance(owner, _Mapping) or not array.size:
        return
    start, end = np.lib.array_utils.byte_bounds(array)
    start -= start % mmap.PAGESIZE
    if sys.platform == "win32":
        # Unlocking pages that are not locked takes them out of the working set.
        ctypes.windll.kernel32.VirtualUnlock(ctypes.c_void_p(start), ctypes.c_size_t(end - start))
    elif hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED, start - owner.address, end - start)


def _folders() -> list[str | None]:
    """Where to try, in order. None is the system's temporary folder. MLGRAPH_SPILL names another, or is `off`."""
    if settings.is_off("MLGRAPH_SPILL"):
        return []
    if named := settings.named_path("MLGRAPH_SPILL"):
        return [str(named)]
    return [None, "/var/tmp"] if sys.platform == "linux" else [None]


def _mapped(folder: str | None, nbytes: int) -> npt.NDArray[np.uint8]:
    import shutil
    import tempfile

    if shutil.disk_usage(folder := folder or tempfile.gettempdir()).free < nbytes + _SPARE_BYTES:
        raise OSError("its disk is nearly full")
    with tempfile.TemporaryFile(dir=folder, prefix="mlgraph") as file:
        if _is_in_memory(file):
            raise OSError("it is itself in memory")
        # A write to a mapping cannot report a full disk, so the room is claimed first.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, nbytes)
        elif sys.platform != "win32":  # where mapping claims it, and `truncate` would write every byte
            file.truncate(nbytes)
        mapping = _Mapping(file.fileno(), nbytes)
    data = np.frombuffer(mapping, np.uint8)
    mapping.address = data.ctypes.data
    return data


def _is_in_memory(file: IO[bytes]) -> bool:
    """Of Linux's file systems, only tmpfs and its like know of seals."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        fcntl.fcntl(file, getattr(fcntl, "F_GET_SEALS", 1034))  # a Python built for an old libc lacks the name
    except OSError:
        return False
    return True
