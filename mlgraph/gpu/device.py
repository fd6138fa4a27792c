"""One wgpu device: its buffers, its pipelines, and the translation of its errors."""

from __future__ import annotations

import collections
import contextlib
import os
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from mlgraph.backend import Memory
from mlgraph.errors import MLError, OperationError, UnknownError
from mlgraph.gpu import adapters
from mlgraph.gpu.api import matrix_unit, shader_module, wgpu
from mlgraph.kernels.kernel import Kernel
from mlgraph.passes.target import Target

_MAX_PIPELINES = 1024
_USAGE = wgpu.BufferUsage
STORAGE = _USAGE.STORAGE | _USAGE.COPY_SRC | _USAGE.COPY_DST


class DeviceMemory(Memory):
    """Buffers are never destroyed by hand: wgpu aborts the process if one is still in use. They are dropped."""

    def __init__(self, nbytes: int, segments: Sequence[Any]) -> None:
        super().__init__(nbytes)
        self.segments = segments


class Pipeline(NamedTuple):
    pipeline: Any
    layout: Any


def target_of(device: Any) -> Target:
    limits, kind = device.limits, device.adapter.info["adapter_type"]
    largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 31)
    matrix_side, subgroup_size = matrix_unit(device) or (0, 0)
    return Target(
        is_software=adapters.is_software(device.adapter),
        cores={"DiscreteGPU": 128, "CPU": 4}.get(kind, 16),
        storage_buffers=min(limits["max-storage-buffers-per-shader-stage"], 28),
        segment_bytes=1 << largest.bit_length() - 1,
        workgroup_bytes=limits["max-compute-workgroup-storage-size"],
        matrix_side=matrix_side,
        subgroup_size=subgroup_size,
    )


@contextlib.contextmanager
def raising(kind: type[MLError], doing: str) -> Iterator[None]:
    try:
        yield
    except wgpu.GPUError as error:
        raise kind(f"the device failed {doing}: {error}") from error


class Device:
    def __init__(self, device: Any, target: Target) -> None:
        self.wgpu, self.target = device, target
        self.compiled_shaders = 0
        self._buffers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._working: weakref.WeakSet[Any] = weakref.WeakSet()
        self._pipelines: collections.OrderedDict[str, Pipeline] = collections.OrderedDict()
        # OpenGL has one context, and wgpu aborts if a thread waits long for it.
        self._threads = 1 if adapters.is_opengl(device.adapter) else min(os.cpu_count() or 1, 16)

    @property
    def allocated_bytes(self) -> int:
        return sum(buffer.size for buffer in list(self._buffers))

    def buffer(self, nbytes: int, usage: int = STORAGE) -> Any:
        """A buffer of zeros, padded so that a vector access to its last element stays inside."""
        size = max(nbytes + -nbytes % 16, 16)
        with raising(UnknownError, f"to allocate {size} bytes"):
            buffer = self.wgpu.create_buffer(size=size, usage=usage)
        self._buffers.add(buffer)
        return buffer

    def memory(self, nbytes: int) -> DeviceMemory:
        most = self.target.segment_bytes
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

    @contextlib.contextmanager
    def compiling(self, kernels: Sequence[Kernel]) -> Iterator[list[Pipeline]]:
        """A list that holds the kernels' pipelines once the block ends. Drivers compile them side by side meanwhile."""
        new = {kernel.source: kernel for kernel in kernels if kernel.source not in self._pipelines}
        slowest_first = sorted(new.values(), key=lambda kernel: -len(kernel.source))
        pipelines: list[Pipeline] = []
        with ThreadPoolExecutor(self._threads) as pool:
            compiled = (pool.map if self._threads > 1 and len(new) > 1 else map)(self._compile, slowest_first)
            yield pipelines
            for kernel, pipeline in zip(slowest_first, compiled, strict=True):
                self._pipelines[kernel.source] = pipeline
                self.compiled_shaders += 1
        for kernel in kernels:
            self._pipelines.move_to_end(kernel.source)
            pipelines.append(self._pipelines[kernel.source])
        while len(self._pipelines) > _MAX_PIPELINES:
            self._pipelines.popitem(last=False)

    def _compile(self, kernel: Kernel) -> Pipeline:
        kinds = [{"type": "uniform", "has_dynamic_offset": True}]
        kinds += [{"type": "storage" if is_written else "read-only-storage"} for _, _, is_written in kernel.bindings]
        entries = [
            {"binding": k, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": kind} for k, kind in enumerate(kinds)
        ]
        with raising(OperationError, f"to compile a {kernel.kind} shader"):
            layout = self.wgpu.create_bind_group_layout(entries=entries)
            pipeline = self.wgpu.create_compute_pipeline(
                layout=self.wgpu.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": shader_module(self.wgpu, kernel.source), "entry_point": "main"},
            )
        return Pipeline(pipeline, layout)
