"""Everything that goes through a device's queue: uploads, dispatches, copies and read-backs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np

from mlgraph.gpu.api import ffi, lib, wgpu
from mlgraph.gpu.device import Device, DeviceMemory
from mlgraph.gpu.mapping import mapped
from mlgraph.ir.dtypes import Array

# A pipeline, a bind group, the offset of its parameters, and a count of workgroups, as wgpu's C interface takes them.
Command: TypeAlias = tuple[Any, Any, Any, int]

# Uploads and read-backs pass through host-visible memory of at most this size at a time.
_STAGING_BYTES = 64 << 20
# One core copies at a fraction of the bus's speed, so a few share each large transfer.
_COPY_THREADS = 4
_LEAST_SHARE = 3 << 19


def command(pipeline: Any, bind_group: Any, offset: int, workgroups: int) -> Command:
    """The caller keeps the pipeline and the bind group alive."""
    return pipeline._internal, bind_group._internal, _pointer_to(offset), workgroups


@functools.lru_cache(maxsize=1024)
def _pointer_to(offset: int) -> Any:
    return ffi.new("uint32_t[1]", [offset])


class Queue:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._copiers = ThreadPoolExecutor(_COPY_THREADS - 1, "mlgraph")
        self._staging: Any = None
        self._staged_bytes = 0

    def encoder(self) -> Any:
        return self._device.wgpu.create_command_encoder()

    def submit(self, encoder: Any) -> None:
        self._device.wgpu.queue.submit([encoder.finish()])

    def dispatch(self, encoder: Any, commands: Sequence[Command], timestamps: dict[str, Any] | None = None) -> None:
        """Straight to the C interface, which is several times cheaper. Errors surface when the encoder finishes."""
        compute = encoder.begin_compute_pass(timestamp_writes=timestamps)
        handle, current = compute._internal, None
        set_pipeline = lib.wgpuComputePassEncoderSetPipeline
        set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
        launch = lib.wgpuComputePassEncoderDispatchWorkgroups
        for pipeline, bind_group, offset, workgroups in commands:
            if pipeline is not current:
                set_pipeline(handle, current := pipeline)
            set_bind_group(handle, 0, bind_group, 1, offset)
            launch(handle, workgroups, 1, 1)
        compute.end()

    def write(self, memory: DeviceMemory, data: Array) -> None:
        for buffer, offset, start, length in self._pieces(memory, data.size):
            if self._staged_bytes + length > 2 * _STAGING_BYTES:
                self.wait()  # wgpu holds a copy of each upload until the device has taken it
            self._in_shares(functools.partial(self._write, buffer, offset, data[start : start + length]), length)
            self._staged_bytes += length

    def _write(self, buffer: Any, offset: int, data: Array, share: slice) -> None:
        part, offset = data[share], offset + share.start
        whole = part.size - part.size % 4
        if whole:
            self._device.wgpu.queue.write_buffer(buffer, offset, part[:whole])
        if whole < part.size:
            self._device.wgpu.queue.write_buffer(buffer, offset + whole, part[whole:].tobytes().ljust(4, b"\0"))

    def _in_shares(self, copy: Callable[[slice], None], nbytes: int) -> None:
        count = max(min(nbytes // _LEAST_SHARE, _COPY_THREADS, self._device.threads), 1)
        step = nbytes // count // 64 * 64 + 64
        others = [self._copiers.submit(copy, slice(start, start + step)) for start in range(step, nbytes, step)]
        try:
            copy(slice(0, step))
        finally:
            for other in others:
                other.result()

    def copy(self, encoder: Any, source: DeviceMemory, destination: DeviceMemory) -> None:
        most, nbytes = self._device.target.segment_bytes, source.nbytes + -source.nbytes % 4
        for segment, start in enumerate(range(0, nbytes, most)):
            encoder.copy_buffer_to_buffer(
                source.segments[segment], 0, destination.segments[segment], 0, min(most, nbytes - start)
            )

    def read(self, memories: Sequence[DeviceMemory], encoder: Any = None) -> list[Array]:
        """Submit `encoder`, and copy the memories back in as few maps as they fit: nearly always one."""
        results = [np.empty(memory.nbytes, np.uint8) for memory in memories]
        batch: list[tuple[Any, int, Array]] = []
        size = 0
        for memory, result in zip(memories, results, strict=True):
            for buffer, offset, start, length in self._pieces(memory, memory.nbytes):
                if size + length > _STAGING_BYTES:
                    self._read_batch(encoder or self.encoder(), batch)
                    encoder, batch, size = None, [], 0
                batch.append((buffer, offset, result[start : start + length]))
                size += length + -length % 8
        self._read_batch(encoder or self.encoder(), batch)
        return results

    def wait(self) -> None:
        self.read([])

    def _read_batch(self, encoder: Any, pieces: Sequence[tuple[Any, int, Array]]) -> None:
        starts = [0]
        for _, _, target in pieces:
            starts.append(starts[-1] + target.size + -target.size % 8)
        size = max(starts[-1], 8)
        # Held only here until it is unmapped again, so an interruption cannot leave a mapped buffer to be submitted.
        staging, self._staging = self._staging, None
        if staging is None or staging.size < size:
            staging = self._device.buffer(
                1 << (size - 1).bit_length(), wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST
            )
        for (buffer, offset, target), start in zip(pieces, starts, strict=False):
            encoder.copy_buffer_to_buffer(buffer, offset, staging, start, target.size + -target.size % 4)
        if not pieces:
            encoder.clear_buffer(staging, 0, size)  # a map waits only for work that touches its buffer
        self.submit(encoder)
        with mapped(self._device.wgpu, staging, size, may_spin=not self._device.target.is_software) as data:
            for (_, _, target), start in zip(pieces, starts, strict=False):
                self._in_shares(functools.partial(_copy, data[start : start + target.size], target), target.size)
        self._staging, self._staged_bytes = staging, 0

    def _pieces(self, memory: DeviceMemory, nbytes: int) -> Iterator[tuple[Any, int, int, int]]:
        """A buffer, an offset in it, the offset in the whole, and a length."""
        most = self._device.target.segment_bytes
        step = min(most, _STAGING_BYTES)
        for start in range(0, nbytes, step):
            yield memory.segments[start // most], start % most, start, min(step, nbytes - start)


def _copy(source: Array, target: Array, share: slice) -> None:
    target[share] = source[share]
