"""Gives the system back the memory that our threads have freed, after compiling shaders or packing weights.

glibc keeps a heap for each thread. In a process that uses large arrays, it leaves up to 64 MB free at the top of each,
which not even malloc_trim releases. Sixteen threads that have each compiled a product would keep 150 MB for good.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import sys
import threading

# Together, more than compiling the largest kernel takes.
_BLOCKS, _BLOCK_BYTES = 32, 1 << 19

_own = threading.local()


def release() -> None:
    """Take the free space of this thread's heap as blocks, drop their pages, and hand them back."""
    if sys.platform != "linux":
        return
    libc = _libc()
    for block in filter(None, [libc.malloc(_BLOCK_BYTES) for _ in range(_BLOCKS)]):
        libc.madvise(block + -block % mmap.PAGESIZE, _BLOCK_BYTES - mmap.PAGESIZE, mmap.MADV_DONTNEED)
        libc.free(block)


class _Parting:
    def __del__(self) -> None:
        release()


def release_on_exit() -> None:
    """Have this thread `release` as it ends, since its heap outlives it."""
    _own.parting = _Parting()


@functools.cache
def _libc() -> ctypes.PyDLL:
    libc = ctypes.PyDLL(None)  # keeps the GIL, for which each of the calls would otherwise queue
    libc.malloc.argtypes, libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
    libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    libc.free.argtypes, libc.free.restype = [ctypes.c_void_p], None
    return libc
