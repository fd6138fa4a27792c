"""Who releases a native object, and when.

An object is released after its last reference has gone, so no registry of weak references can hand it out again. The
release waits until no other thread is using the device. Buffers are never destroyed outright: wgpu aborts the process
if one is still in use.
"""

from __future__ import annotations

import collections
import ctypes
import threading
import weakref
from collections.abc import Callable
from typing import Any

from mlgraph.runtime.webgpu import process


class Keeper:
    """The lock that is held around every use of a device, and the releases that wait for it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # Work that is still to be encoded refers to objects by their handles alone, so releases wait for it too.
        self.unencoded: list[Any] = []
        self._waiting: collections.deque[tuple[Callable[[int], None], int]] = collections.deque()

    def release(self, function: Callable[[int], None], handle: int) -> None:
        self._waiting.append((function, handle))
        self.catch_up()

    def catch_up(self) -> None:
        """Make the releases that are waiting, unless another thread holds the lock."""
        if self._waiting and not process.is_forked():
            is_held: list[bool] = []
            try:
                is_held.extend(map(self.lock.acquire, [False]))  # in one step, which Ctrl-C cannot split
                while is_held[0] and self._waiting and not self.unencoded:
                    function, handle = self._waiting.popleft()
                    function(handle)
            finally:
                if is_held == [True]:
                    self.lock.release()


class Resource:
    def __init__(self, handle: int, release: Callable[[int], None], keeper: Keeper) -> None:
        self.handle = handle
        self.argument = ctypes.c_void_p.from_param(handle)
        weakref.finalize(self, keeper.release, release, handle).atexit = False
