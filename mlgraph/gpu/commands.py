"""Encodes and submits work straight through the C interface.

That is several times cheaper than wgpu's Python objects, and it makes none of them: a Ctrl-C that lands in one's
finaliser is lost.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mlgraph.gpu.api import checked, ffi, lib
from mlgraph.ir.dtypes import Array

# A pipeline, a bind group, the offset of its parameters, and a count of workgroups.
Command: TypeAlias = tuple[Any, Any, Any, int]


class Copy(NamedTuple):
    source: Any
    source_offset: int
    target: Any
    target_offset: int
    nbytes: int


def command(pipeline: Any, bind_group: Any, offset: int, workgroups: int) -> Command:
    """The caller keeps the pipeline and the bind group alive."""
    return pipeline._internal, bind_group._internal, _pointer_to(offset), workgroups


@functools.lru_cache(maxsize=1024)
def _pointer_to(offset: int) -> Any:
    return ffi.new("uint32_t[1]", [offset])


def upload(device: Any, buffer: Any, offset: int, data: Array) -> None:
    """Queue a write of contiguous bytes, with zeros to complete their last word."""
    words = np.append(data, np.zeros(-data.size % 4, np.uint8)) if data.size % 4 else data
    checked().wgpuQueueWriteBuffer(device.queue._internal, buffer._internal, offset, ffi.from_buffer(words), words.size)


def submit(device: Any, before: Iterable[Copy], commands: Sequence[Command], after: Iterable[Copy]) -> None:
    """Errors in recording surface when the encoder finishes, so only that call is checked."""
    encoder, finished = checked().wgpuDeviceCreateCommandEncoder(device._internal, ffi.NULL), None
    try:
        _copy(encoder, before)
        if commands:
            compute = lib.wgpuCommandEncoderBeginComputePass(encoder, ffi.NULL)
            record(compute, commands)
            lib.wgpuComputePassEncoderEnd(compute)
            lib.wgpuComputePassEncoderRelease(compute)
        _copy(encoder, after)
        finished = checked().wgpuCommandEncoderFinish(encoder, ffi.NULL)
        checked().wgpuQueueSubmit(device.queue._internal, 1, [finished])
    finally:
        if finished:
            lib.wgpuCommandBufferRelease(finished)
        lib.wgpuCommandEncoderRelease(encoder)


def record(compute_pass: Any, commands: Iterable[Command]) -> None:
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
    launch = lib.wgpuComputePassEncoderDispatchWorkgroups
    current = None
    for pipeline, bind_group, offset, workgroups in commands:
        if pipeline is not current:
            set_pipeline(compute_pass, current := pipeline)
        set_bind_group(compute_pass, 0, bind_group, 1, offset)
        launch(compute_pass, workgroups, 1, 1)


def _copy(encoder: Any, copies: Iterable[Copy]) -> None:
    for source, source_offset, target, target_offset, nbytes in copies:
        lib.wgpuCommandEncoderCopyBufferToBuffer(
            encoder, source._internal, source_offset, target._internal, target_offset, nbytes + -nbytes % 4
        )
