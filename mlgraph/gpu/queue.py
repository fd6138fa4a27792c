"""Moves data between the host and a device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from mlgraph.gpu.api import wgpu
from mlgraph.gpu.commands import Command, Copy, submit, upload
from mlgraph.gpu.device import Device, DeviceMemory
from mlgraph.gpu.mapping import mapped
from mlgraph.ir.dtypes import Array

# Uploads and read-backs pass through host-visible memory of at most this size at a time.
_STAGING_BYTES = 32 << 20
# One core copies at a fraction of the bus's speed, so a few share each large transfer.
_COPY_THREADS = 4
_LEAST_SHARE = 3 << 19
_PAGE_BYTES = 4096
_FOR_READING = wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST
_FOR_WRITING = wgpu.BufferUsage.MAP_WRITE | wgpu.BufferUsage.COPY_SRC


class Queue:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._copiers = ThreadPoolExecutor(_COPY_THREADS - 1, "mlgraph")
        self._staging: dict[int, Any] = {}
        self._queued_bytes = 0

    def release_staging(self) -> None:
        self._staging.clear()

    def write(self, memory: DeviceMemory, data: Array) -> None:
        for buffer, offset, start, length in self._pieces(memory):
            # wgpu holds each upload until the device has taken it, and only the staging buffer waits for that.
            if length >= 2 * _LEAST_SHARE or self._queued_bytes > _STAGING_BYTES:
                self._write_through_staging(buffer, offset, data[start : start + length])
                self._queued_bytes = 0
            else:
                upload(self._device.wgpu, buffer, offset, data[start : start + length])
                self._queued_bytes += length

    def copies(self, source: DeviceMemory, target: DeviceMemory) -> list[Copy]:
        most = self._device.target.shard_bytes
        return [
            Copy(source.shards[shard], 0, target.shards[shard], 0, min(most, source.nbytes - start))
            for shard, start in enumerate(range(0, source.nbytes, most))
        ]

    def read(
        self,
        memories: Sequence[DeviceMemory],
        before: Sequence[Copy] = (),
        commands: Sequence[Command] = (),
        after: Sequence[Copy] = (),
    ) -> list[Array]:
        """Submit some work, and copy the memories back in as few maps as they fit: nearly always one."""
        results = [np.empty(memory.nbytes, np.uint8) for memory in memories]
        batches: list[list[tuple[Any, int, int, Array]]] = [[]]
        end = 0
        for memory, result in zip(memories, results, strict=True):
            for buffer, offset, start, length in self._pieces(memory):
                if end + length > _STAGING_BYTES:
                    batches.append([])
                    end = 0
                batches[-1].append((buffer, offset, end, result[start : start + length]))
                end += length + -length % 8
        if not batches[0]:
            submit(self._device.wgpu, before, commands, after)
            return results
        self._read_batch(batches[0], before, commands, after)
        for batch in batches[1:]:
            self._read_batch(batch, (), (), ())
        return results

    def _read_batch(
        self,
        pieces: Sequence[tuple[Any, int, int, Array]],
        before: Sequence[Copy],
        commands: Sequence[Command],
        after: Sequence[Copy],
    ) -> None:
        """Each piece is a buffer, an offset in it, an offset in the staging buffer, and the array to fill."""
        *_, start, last = pieces[-1]
        size = start + last.size
        with self._staged(_FOR_READING, size) as staging:
            copies = [Copy(buffer, offset, staging, start, target.size) for buffer, offset, start, target in pieces]
            submit(self._device.wgpu, before, commands, [*after, *copies])
            for *_, target in pieces:
                target[::_PAGE_BYTES] = 0  # the system finds the pages while the device works
            with self._mapped(staging, size) as data:
                for *_, start, target in pieces:
                    self._copy(target, data[start : start + target.size])
        self._queued_bytes = 0

    def _write_through_staging(self, buffer: Any, offset: int, data: Array) -> None:
        with self._staged(_FOR_WRITING, data.size) as staging:
            with self._mapped(staging, data.size) as target:
                self._copy(target[: data.size], data)
                target[data.size :] = 0
            submit(self._device.wgpu, [Copy(staging, 0, buffer, offset, data.size)], (), ())

    @contextlib.contextmanager
    def _staged(self, usage: int, nbytes: int) -> Iterator[Any]:
        """A staging buffer. It is kept only if the block ends well, since submitting one that is mapped would abort."""
        staging = self._staging.pop(usage, None)
        if staging is None or staging.size < nbytes:
            staging = self._device.buffer(1 << (nbytes - 1).bit_length(), usage)
        yield staging
        self._staging[usage] = staging

    def _mapped(self, staging: Any, nbytes: int) -> contextlib.AbstractContextManager[Array]:
        return mapped(self._device.wgpu, staging, nbytes + -nbytes % 4, may_spin=not self._device.target.is_software)

    def _copy(self, target: Array, source: Array) -> None:
        step = -(-source.size // min(max(source.size // _LEAST_SHARE, 1), _COPY_THREADS))
        others = [
            self._copiers.submit(np.copyto, target[start : start + step], source[start : start + step])
            for start in range(step, source.size, step)
        ]
        try:
            target[:step] = source[:step]
        finally:
            for other in others:
                other.result()

    def _pieces(self, memory: DeviceMemory) -> Iterator[tuple[Any, int, int, int]]:
        """A buffer, an offset in it, the offset in the whole, and a length."""
        most = self._device.target.shard_bytes
        step = min(most, _STAGING_BYTES)
        for start in range(0, memory.nbytes, step):
            yield memory.shards[start // most], start % most, start, min(step, memory.nbytes - start)
