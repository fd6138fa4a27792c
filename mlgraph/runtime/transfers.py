"""Moves data between the host and a device."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from mlgraph import spill
from mlgraph.ir.dtypes import Array
from mlgraph.runtime.memory import Allocator, DeviceMemory
from mlgraph.runtime.queue import Queue
from mlgraph.runtime.webgpu.device import Buffer, Copy, Device, Work
from mlgraph.runtime.webgpu.header import Usage
from mlgraph.workers import Workers

# Uploads and read-backs pass through host-visible memory of at most this size at a time.
_STAGING_BYTES = 32 << 20
# One core copies at a fraction of the bus's speed, so a few share each large transfer.
_COPY_THREADS = 4
_LEAST_SHARE = 3 << 19
_PAGE_BYTES = 4096
_FOR_READING = int(Usage.MAP_READ | Usage.COPY_DST)
_FOR_WRITING = int(Usage.MAP_WRITE | Usage.COPY_SRC)

_copiers = Workers(_COPY_THREADS - 1)


# Part of a tensor that is read back: a buffer, an offset in it, an offset in the staging buffer, and the array to fill.
_Piece: TypeAlias = tuple[Buffer, int, int, Array]


class Transfers:
    def __init__(self, device: Device, queue: Queue, allocator: Allocator) -> None:
        self._device, self._queue, self._allocator = device, queue, allocator
        # A buffer is taken out while in use, and put back only if all goes well: submitting a mapped one would abort.
        self._staging: dict[int, Buffer] = {}
        self._queued_bytes = 0
        self._step = min(allocator.shard_bytes, _STAGING_BYTES)
        self._unread: weakref.WeakSet[Buffer] = weakref.WeakSet()

    @property
    def is_host_ahead(self) -> bool:
        """Whether a read has been begun and not yet waited for."""
        return bool(self._unread)

    def release_staging(self) -> None:
        self._staging.clear()

    def write(self, memory: DeviceMemory, data: Array) -> None:
        for buffer, offset, start, length in self._pieces(memory):
            # wgpu holds each upload until the device has taken it, and only the staging buffer waits for that.
            if length >= 2 * _LEAST_SHARE or self._queued_bytes > _STAGING_BYTES:
                self._write_through_staging(buffer, offset, data[start : start + length])
                self._queued_bytes = 0
            else:
                self._queue.upload(buffer, offset, data[start : start + length])
                self._queued_bytes += length

    def copies(self, source: DeviceMemory, target: DeviceMemory) -> list[Copy]:
        most = self._allocator.shard_bytes
        return [
            (source.shards[shard], 0, target.shards[shard], 0, min(most, source.nbytes - start))
            for shard, start in enumerate(range(0, source.nbytes, most))
        ]

    def begin_read(
        self, memories: Sequence[DeviceMemory], submit: Callable[[list[Work]], None] | None = None
    ) -> Callable[[], list[Array]]:
        """Start copying memories back, in as few maps as they fit. Gives the function that waits for the last map.

        `submit` is given the first copies, to submit them after work of its own.
        """
        results: list[Array] = []
        pieces: list[_Piece] = []
        end = 0
        for memory in memories:
            results.append(result := np.empty(memory.nbytes, np.uint8))
            for buffer, offset, start, length in self._pieces(memory):
                if end + length > _STAGING_BYTES:
                    self._begin_map(pieces, end, submit or self._queue.submit, results)()
                    pieces, end, submit = [], 0, None
                pieces.append((buffer, offset, end, result[start : start + length]))
                end += length + -length % 8
        return self._begin_map(pieces, end, submit or self._queue.submit, results)

    def _begin_map(
        self, pieces: Sequence[_Piece], size: int, submit: Callable[[list[Work]], None], results: list[Array]
    ) -> Callable[[], list[Array]]:
        if not pieces:
            submit([])
            return lambda: results
        device, staging = self._device, self._take_staging(_FOR_READING, size)
        submit([(buffer, offset, staging, start, target.size) for buffer, offset, start, target in pieces])
        mapping = self._queue.request_map(staging, size)
        self._unread.add(staging)
        if size > _PAGE_BYTES:
            for _, _, _, target in pieces:
                target[::_PAGE_BYTES] = 0  # the system finds the pages while the device works

        def finish() -> list[Array]:
            self._unread.discard(staging)
            data = device.mapped(staging, size, mapping)
            for _, _, start, target in pieces:
                _copy(target, data[start : start + target.size], staging)
            device.unmap(staging)
            self._staging[_FOR_READING], self._queued_bytes = staging, 0
            return results

        return finish

    def _write_through_staging(self, buffer: Buffer, offset: int, data: Array) -> None:
        device, staging, size = self._device, self._take_staging(_FOR_WRITING, data.size), data.size + -data.size % 4
        target = device.mapped(staging, size, self._queue.request_map(staging, size))
        _copy(target[: data.size], data, staging)
        spill.evict(data)
        target[data.size :] = 0
        device.unmap(staging)
        self._queue.submit([(staging, 0, buffer, offset, data.size)])
        self._staging[_FOR_WRITING] = staging

    def _take_staging(self, usage: int, nbytes: int) -> Buffer:
        staging = self._staging.pop(usage, None)
        is_fit = staging is not None and staging.size >= nbytes
        return staging if staging and is_fit else self._allocator.buffer(1 << (nbytes - 1).bit_length(), usage)

    def _pieces(self, memory: DeviceMemory) -> list[tuple[Buffer, int, int, int]]:
        """The memory in pieces that fit staging: a buffer, an offset in it, the offset in the whole, and a length."""
        most, step, nbytes = self._allocator.shard_bytes, self._step, memory.nbytes
        if 0 < nbytes <= step:
            return [(memory.shards[0], 0, 0, nbytes)]
        return [(memory.shards[at // most], at % most, at, min(step, nbytes - at)) for at in range(0, nbytes, step)]


def _copy(target: Array, source: Array, staging: Buffer) -> None:
    if source.size < 2 * _LEAST_SHARE:
        target[:] = source
        return

    def share(start: int, _staging: Buffer) -> None:
        """The job holds the mapped buffer, since Ctrl-C may end the caller's wait."""
        np.copyto(target[start : start + step], source[start : start + step])

    step = -(-source.size // min(source.size // _LEAST_SHARE, _COPY_THREADS))
    others = [_copiers.submit(share, start, staging) for start in range(step, source.size, step)]
    share(0, staging)
    for other in others:
        other.result()
