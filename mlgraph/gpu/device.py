"""One wgpu device: its buffers and its pipelines."""

from __future__ import annotations

import collections
import functools
import os
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

from mlgraph.backend import Memory
from mlgraph.compiler.kernels.kernel import Kernel
from mlgraph.errors import UnknownError
from mlgraph.gpu import adapter as adapters
from mlgraph.gpu import heap
from mlgraph.gpu.api import is_thread_safe, shader_module, wanted_features, wgpu
from mlgraph.target import Target

_MAX_PIPELINES = 1024
_USAGE = wgpu.BufferUsage
STORAGE = _USAGE.STORAGE | _USAGE.COPY_SRC | _USAGE.COPY_DST


class DeviceMemory(Memory):
    """Buffers are never destroyed by hand: wgpu aborts the process if one is still in use. They are dropped."""

    def __init__(self, nbytes: int, shards: Sequence[Any]) -> None:
        super().__init__(nbytes)
        self.shards = shards
        # Whether the user's own code holds the buffer too, and so might destroy it.
        self.is_shared = False


class Pipeline(NamedTuple):
    pipeline: Any
    layout: Any


class Device:
    """Drivers take a tenth of a second to open a device, and up to a third to compile a shader.

    Both happen on other threads, while the caller goes on planning.
    """

    def __init__(self, adapter: Any, features: set[str], target: Target, opened: Callable[[], Any]) -> None:
        self.description, self.target = adapters.describe(adapter), target
        self.compiled_shaders = 0
        # OpenGL has one context, and wgpu aborts if a thread waits long for it.
        is_threaded = is_thread_safe(features) and not adapters.is_opengl(adapter)
        threads = min(os.cpu_count() or 1, 16) if is_threaded else 1
        self._pool = ThreadPoolExecutor(threads, "mlgraph") if threads > 1 else None
        self._opened = self._soon(opened)
        self._buffers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._working: weakref.WeakSet[Any] = weakref.WeakSet()
        self._pipelines: collections.OrderedDict[str, Callable[[], Pipeline]] = collections.OrderedDict()

    @classmethod
    def opening(cls, adapter: Any) -> Self:
        features = wanted_features(adapter)
        target = adapters.target_of(adapter, adapter.limits, features)
        return cls(adapter, features, target, functools.partial(adapters.open_device, adapter))

    @classmethod
    def given(cls, device: Any) -> Self:
        if not isinstance(device, wgpu.GPUDevice):
            raise TypeError(f"create_context: device must be a wgpu.GPUDevice, not {type(device).__name__}")
        target = adapters.target_of(device.adapter, device.limits, device.features)
        return cls(device.adapter, device.features, target, lambda: device)

    @functools.cached_property
    def wgpu(self) -> Any:
        return self._opened()

    @functools.cached_property
    def one_buffer_layout(self) -> Any:
        entry = {"binding": 0, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": "storage"}}
        return self.wgpu.create_bind_group_layout(entries=[entry])

    def _soon(self, job: Callable[[], Any]) -> Callable[[], Any]:
        """Start a job on another thread, if there may be one. Gives the function that waits for its result."""
        if self._pool is None:
            return functools.cache(job)
        future = self._pool.submit(job)
        future.add_done_callback(lambda _: heap.release())
        return future.result

    def allocated_bytes(self, *, staging: bool = False) -> int:
        """In the device's own memory, or else in the host's memory through which data crosses."""
        mappable = _USAGE.MAP_READ | _USAGE.MAP_WRITE
        return sum(buffer.size for buffer in list(self._buffers) if bool(buffer.usage & mappable) == staging)

    def buffer(self, nbytes: int, usage: int = STORAGE) -> Any:
        """A buffer of zeros, padded so that a vector access to its last element stays inside."""
        size = max(nbytes + -nbytes % 16, 16)
        try:
            buffer = self.wgpu.create_buffer(size=size, usage=usage)
        except wgpu.GPUError as error:
            if is_loss(error):
                raise
            held = self.allocated_bytes()
            raise UnknownError(f"out of device memory: no room for {size} bytes beside the {held} in use") from error
        self._buffers.add(buffer)
        return buffer

    def memory(self, nbytes: int) -> DeviceMemory:
        most = self.target.shard_bytes
        return DeviceMemory(
            nbytes, [self.buffer(min(most, nbytes - start)) for start in range(0, max(nbytes, 1), most)]
        )

    def working_buffers(self, sizes: Sequence[int]) -> list[Any]:
        """Distinct buffers of at least these sizes. Runs take turns, so all graphs share what working memory fits."""
        free = sorted(self._working, key=lambda buffer: buffer.size)
        buffers = []
        for size in sizes:
            index = next((index for index, buffer in enumerate(free) if size <= buffer.size <= 4 * size + 4096), None)
            buffers.append(self.buffer(size) if index is None else free.pop(index))
        self._working.update(buffers)
        return buffers

    def compile(self, kernel: Kernel) -> Callable[[], Pipeline]:
        """Start on a kernel's pipeline, unless it is at hand. Gives the function that waits for it."""
        if kernel.source not in self._pipelines:
            self._pipelines[kernel.source] = self._soon(functools.partial(_pipeline, self._opened, kernel))
            self.compiled_shaders += 1
            if len(self._pipelines) > _MAX_PIPELINES:
                self._pipelines.popitem(last=False)
        self._pipelines.move_to_end(kernel.source)
        return self._pipelines[kernel.source]

    def pipeline(self, kernel: Kernel) -> Pipeline:
        try:
            return self.compile(kernel)()
        except wgpu.GPUError:
            del self._pipelines[kernel.source]  # it may only have lacked memory
            raise


def is_loss(error: Exception) -> bool:
    """wgpu has no other sign that a device is gone."""
    return "device is lost" in str(error).casefold()


def _pipeline(opened: Callable[[], Any], kernel: Kernel) -> Pipeline:
    device = opened()
    kinds = [{"type": "uniform", "has_dynamic_offset": True}]
    kinds += [{"type": "storage" if is_written else "read-only-storage"} for _, _, is_written in kernel.bindings]
    entries = [{"binding": k, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": kind} for k, kind in enumerate(kinds)]
    layout = device.create_bind_group_layout(entries=entries)
    pipeline = device.create_compute_pipeline(
        layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
        compute={"module": shader_module(device, kernel.source), "entry_point": "main"},
    )
    return Pipeline(pipeline, layout)
