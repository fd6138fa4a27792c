"""Waiting for a buffer to be mapped.

wgpu would hand the wait to another thread and back, which costs more than a small model's last kernels. Polling
from the calling thread is quicker, and Ctrl-C can end it.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from mlgraph.gpu.api import IS_DAWN, checked, ffi, lib, wgpu
from mlgraph.ir.dtypes import Array

# A core that sleeps wakes late and slow, so a short wait for a GPU is spent awake.
_SPIN_SECONDS = 0.02
_LONGEST_SLEEP = 0.005

_tickets = itertools.count(1)
_statuses: dict[int, int | None] = {}
_interruptions: dict[int, BaseException] = {}


def _note_status(status: int, _message: Any, ticket: Any, _unused: Any) -> None:
    if (number := int(ffi.cast("uintptr_t", ticket))) in _statuses:
        _statuses[number] = status


def _note_interruption(_type: Any, error: BaseException, _traceback: Any) -> None:
    _interruptions[threading.get_ident()] = error


# It lives for ever, since a wait that was given up may still be answered.
_CALLBACK = None if IS_DAWN else ffi.callback("WGPUBufferMapCallback", _note_status, onerror=_note_interruption)


@contextlib.contextmanager
def mapped(device: Any, buffer: Any, size: int, *, may_spin: bool) -> Iterator[Array]:
    """A staging buffer's first bytes, once the work that uses them has ended. They must not outlive the block."""
    is_read = buffer.usage & wgpu.BufferUsage.MAP_READ
    mode = wgpu.MapMode.READ if is_read else wgpu.MapMode.WRITE
    if IS_DAWN:
        try:
            buffer.map_sync(mode, 0, size)
        except RuntimeError as error:
            raise wgpu.GPUError(f"the device is lost: {error}") from error
    else:
        _wait(device, buffer, mode, size, may_spin)
    locate = lib.wgpuBufferGetConstMappedRange if is_read else lib.wgpuBufferGetMappedRange
    yield np.frombuffer(ffi.buffer(ffi.cast("char *", locate(buffer._internal, 0, size)), size), np.uint8)
    if IS_DAWN:
        buffer.unmap()
    else:
        checked().wgpuBufferUnmap(buffer._internal)


def _wait(device: Any, buffer: Any, mode: int, size: int, may_spin: bool) -> None:
    ticket, thread, start = next(_tickets), threading.get_ident(), time.perf_counter()
    answer = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": _CALLBACK}
    _statuses[ticket] = None
    try:
        checked().wgpuBufferMapAsync(
            buffer._internal, mode, 0, size, answer | {"userdata1": ffi.cast("void *", ticket)}
        )
        while (status := _statuses[ticket]) is None:
            if (waited := time.perf_counter() - start) > _SPIN_SECONDS or not may_spin:
                time.sleep(min(waited / 100, _LONGEST_SLEEP))
            lib.wgpuDevicePoll(device._internal, False, ffi.NULL)
            if thread in _interruptions:
                raise _interruptions.pop(thread)
    finally:
        del _statuses[ticket]
    if status != lib.WGPUMapAsyncStatus_Success:
        raise wgpu.GPUError("the device is lost: a buffer could not be mapped")
