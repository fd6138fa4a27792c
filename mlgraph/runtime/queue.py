"""Hands uploads and work to a device in order: at once, or in a batch as one command buffer.

Each submission costs the host as much as several dispatches do, and one long command buffer is encoded faster than
several short ones.
"""

from __future__ import annotations

import functools

import numpy as np

from mlgraph.ir.dtypes import Array
from mlgraph.runtime.launches import MOST_COMMANDS
from mlgraph.runtime.memory import Allocator
from mlgraph.runtime.webgpu.device import Buffer, Device, Mapping, Pass, Work
from mlgraph.runtime.webgpu.header import Usage
from mlgraph.runtime.webgpu.resources import Keeper
from mlgraph.target import Target

_RELAY_BYTES = 256 << 10


class Queue:
    def __init__(self, device: Device, allocator: Allocator, keeper: Keeper, target: Target) -> None:
        self._device, self._allocator, self._keeper = device, allocator, keeper
        self._most_operations = target.work_per_submission
        self.is_batching = False
        self._waiting: list[Work] = keeper.unencoded
        # Of the waiting work: the bytes that it uploads, and how much it does.
        self._uploads = bytearray()
        self._commands = self._operations = 0

    @functools.cached_property
    def _relay(self) -> Buffer:
        """An upload takes effect before a whole submission. So a batch's arrive here, and are copied on in turn."""
        return self._allocator.buffer(_RELAY_BYTES, Usage.COPY_SRC | Usage.COPY_DST)

    def upload(self, buffer: Buffer, offset: int, data: Array) -> None:
        if self.is_batching and (start := len(self._uploads)) + data.size <= _RELAY_BYTES:
            self._uploads += data.tobytes() + bytes(-data.size % 4)
            self._waiting.append((self._relay, start, buffer, offset, data.size))
        else:
            self.flush()
            self._device.upload(buffer, offset, data)

    def submit(self, work: list[Work], operations: int = 0) -> None:
        """`operations` counts its arithmetic, since no batch may outlast the watchdog."""
        if not self.is_batching:
            self.flush()
            self._device.submit(work)
            return
        commands = sum(len(item.commands) if isinstance(item, Pass) else 1 for item in work)
        if self._commands + commands > MOST_COMMANDS or self._operations + operations > self._most_operations:
            self.flush()
        self._waiting += work
        self._commands += commands
        self._operations += operations

    def request_map(self, buffer: Buffer, size: int) -> Mapping:
        self.flush()
        return self._device.request_map(buffer, size)

    def flush(self) -> None:
        if not self._waiting:
            return
        if self._uploads:
            self._device.upload(self._relay, 0, np.frombuffer(bytes(self._uploads), np.uint8))
        self._device.submit(self._waiting)
        self._uploads, self._commands, self._operations = bytearray(), 0, 0
        self._keeper.catch_up()

    def end_batch(self) -> None:
        self.is_batching = False
        self.flush()

    def check_shared(self, buffer: Buffer) -> None:
        """Raise if its owner has destroyed a buffer. They may do so at any time, so no work on it can wait."""
        self.end_batch()
        self._device.check_alive(buffer)
