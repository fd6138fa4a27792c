"""Moves data between the host and a device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from mlgraph.gpu.api import wgpu
from mlgraph.gpu.commands import Command, Copy, submit, upload
from mlgraph.gpu.device import Device, DeviceMemory
from mlgraph.gpu.mapping import mapped
from mlgraph.ir.dtypes import Array

# Uploads and read-backs pass through host-visible memory of at most this size at a time.
_STAGING_BYTES = 64 << 20
# One core copies at a fraction of the bus's speed, so a few share each large transfer.
_COPY_THREADS = 4
_LEAST_SHARE = 3 << 19
_PAGE_BYTES = 4096


class Queue:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._copiers = ThreadPoolExecutor(_COPY_THREADS - 1, "mlgraph")
        self._staging: Any = None
        self._staged_bytes = 0

    def write(self, memory: DeviceMemory, data: Array) -> None:
        for buffer, offset, start, length in self._pieces(memory):
            if self._staged_bytes + length > _STAGING_BYTES:
                self.read([DeviceMemory(4, memory.segments)])  # wgpu holds each upload until the device has taken it
            self.write_buffer(buffer, offset, data[start : start + length])
            self._staged_bytes += length

    def write_buffer(self, buffer: Any, offset: int, data: Array) -> None:
        self._in_shares(functools.partial(self._write, buffer, offset, data), data.size)

    def copies(self, source: DeviceMemory, target: DeviceMemory) -> list[Copy]:
        most = self._device.target.segment_bytes
        return [
            Copy(source.segments[segment], 0, target.segments[segment], 0, min(most, source.nbytes - start))
            for segment, start in enumerate(range(0, source.nbytes, most))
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
        size = start + last.size + -last.size % 8
        # Held only here until it is unmapped again, so an interruption cannot leave a mapped buffer to be submitted.
        staging, self._staging = self._staging, None
        if staging is None or staging.size < size:
            usage = wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST
            staging = self._device.buffer(1 << (size - 1).bit_length(), usage)
        copies = [Copy(buffer, offset, staging, start, target.size) for buffer, offset, start, target in pieces]
        submit(self._device.wgpu, before, commands, [*after, *copies])
        for *_, target in pieces:
            target[::_PAGE_BYTES] = 0  # the system finds the pages while the device works
        with mapped(self._device.wgpu, staging, size, may_spin=not self._device.target.is_software) as data:
            for *_, start, target in pieces:
                self._in_shares(functools.partial(_copy, data[start : start + target.size], target), target.size)
        self._staging, self._staged_bytes = staging, 0

    def _write(self, buffer: Any, offset: int, data: Array, share: slice) -> None:
        part, offset = data[share], offset + share.start
        whole = part.size - part.size % 4
        if whole:
            upload(self._device.wgpu, buffer, offset, part[:whole])
        if whole < part.size:
            upload(self._device.wgpu, buffer, offset + whole, np.append(part[whole:], np.zeros(3, np.uint8))[:4])

    def _in_shares(self, copy: Callable[[slice], None], nbytes: int) -> None:
        count = max(min(nbytes // _LEAST_SHARE, _COPY_THREADS, self._device.threads), 1)
        step = nbytes // count // 64 * 64 + 64
        others = [self._copiers.submit(copy, slice(start, start + step)) for start in range(step, nbytes, step)]
        try:
            copy(slice(0, step))
        finally:
            for other in others:
                other.result()

    def _pieces(self, memory: DeviceMemory) -> Iterator[tuple[Any, int, int, int]]:
        """A buffer, an offset in it, the offset in the whole, and a length."""
        most = self._device.target.segment_bytes
        step = min(most, _STAGING_BYTES)
        for start in range(0, memory.nbytes, step):
            yield memory.segments[start // most], start % most, start, min(step, memory.nbytes - start)


def _copy(source: Array, target: Array, share: slice) -> None:
    target[share] = source[share]
