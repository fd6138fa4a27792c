"""A device: the few things that the runtime asks of WebGPU."""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from ctypes import addressof, byref, c_uint32, c_void_p
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from mlgraph.errors import NotSupportedError
from mlgraph.ir.dtypes import Array
from mlgraph.runtime.webgpu import errors, header
from mlgraph.runtime.webgpu.adapter import Abilities, Adapter
from mlgraph.runtime.webgpu.errors import DeviceError
from mlgraph.runtime.webgpu.header import CONSTANTS, Usage
from mlgraph.runtime.webgpu.resources import Keeper, Resource

# A core that sleeps wakes late and slow, so a short wait for a GPU is spent awake.
_SPIN_SECONDS = 0.02
_LONGEST_SLEEP = 0.005
# The modes of a mapping have the bits of the usages that allow them.
_MAP_READ, _MAP_MODES = int(Usage.MAP_READ), int(Usage.MAP_READ | Usage.MAP_WRITE)
_Bytes: Any = ctypes.c_uint8 * (2**31 - 1)

_RECORDING = ("SetPipeline", "SetBindGroup", "DispatchWorkgroups")
_ONE_OFFSET = ctypes.c_size_t.from_param(1)

_numbers = itertools.count(1)


class Buffer(Resource):
    size: int
    usage: int
    # Never used again, as an id or a handle may be.
    serial: int


class Pipeline(NamedTuple):
    pipeline: Resource
    layout: Resource


# A source and an offset in it, a target and an offset in it, and a count of bytes.
Copy: TypeAlias = tuple[Buffer, int, Buffer, int, int]
# A pipeline, the position of a bind group, the offset of its parameters, and a count of workgroups.
Command: TypeAlias = tuple[Any, int, Any, int]


class Pass(NamedTuple):
    """`bind_groups` has the `argument` of each group to which the commands refer."""

    commands: Sequence[Command]
    bind_groups: Sequence[Any]


# A number is a command buffer from `Device.command_buffer`. Submitting it uses it up.
Work: TypeAlias = Copy | Pass | int


def command(pipeline: Pipeline, position: int, offset: int, workgroups: int) -> Command:
    """The caller keeps the pipeline alive."""
    return pipeline.pipeline.argument, position, byref(c_uint32(offset)), workgroups


class Mapping:
    """A request to map a buffer. Its callback is a list's own method, so no Python runs there to swallow a Ctrl-C."""

    def __init__(self) -> None:
        self.statuses: list[int] = []
        self._callback = ctypes.CFUNCTYPE(None, c_uint32)(self.statuses.append)
        mode = CONSTANTS["CallbackMode_AllowProcessEvents"]
        self.info = header.BufferMapCallbackInfo(None, mode, header.address_of(self._callback))
        _mappings.append(self)


# A request that was given up may still be answered, so they all live for ever. Those that were answered are reused.
_mappings: list[Mapping] = []
_spare_mappings: list[Mapping] = []


class Device(Resource):
    """It takes over one reference to `handle`. `captures` gets the errors of calls on it."""

    def __init__(self, adapter: Adapter, handle: int, keeper: Keeper, captures: Any, number: int = 0) -> None:
        self.adapter, self.api, self.keeper, self.number = adapter, adapter.api, keeper, number
        self._c = c = adapter.api.c
        super().__init__(handle, c.DeviceRelease, keeper)
        self._captures = captures
        self._queue = Resource(c.DeviceGetQueue(handle), c.QueueRelease, keeper)
        self._recording = [c.unconverted(f"ComputePassEncoder{name}") for name in _RECORDING]
        self._layouts: dict[tuple[bool, ...], tuple[Resource, Resource]] = {}
        self.abilities = Abilities.of(self.api, handle, c.DeviceGetLimits, c.DeviceHasFeature)

    @classmethod
    def open(cls, adapter: Adapter, keeper: Keeper) -> Self:
        """A device with all of the adapter's limits, and those of its features that we use."""
        api, number, answers = adapter.api, next(_numbers), []
        extension, limits_extension = api.device_extensions()
        limits = header.Limits(None if limits_extension is None else addressof(limits_extension))
        api.c.AdapterGetLimits(adapter.handle, byref(limits))
        features = (c_uint32 * len(api.features))(*(api.features[name] for name in adapter.abilities.features))
        spontaneous = CONSTANTS["CallbackMode_AllowSpontaneous"]
        descriptor = header.DeviceDescriptor(
            nextInChain=None if extension is None else addressof(extension),
            requiredFeatureCount=len(adapter.abilities.features),
            requiredFeatures=addressof(features),
            requiredLimits=addressof(limits),
            deviceLostCallbackInfo=(None, spontaneous, header.address_of(errors.on_loss), number),
            uncapturedErrorCallbackInfo=(None, header.address_of(errors.on_error), number),
        )
        on_answer = ctypes.CFUNCTYPE(None, c_uint32, c_void_p, header.StringView)(
            lambda status, handle, message: answers.append((status, handle, header.text_of(message)))
        )
        info = header.RequestDeviceCallbackInfo(None, spontaneous, header.address_of(on_answer))
        api.c.AdapterRequestDevice(adapter.handle, byref(descriptor), info)
        ((status, handle, message),) = answers  # both implementations answer before they return
        if status != CONSTANTS["RequestDeviceStatus_Success"]:
            raise NotSupportedError(f"could not open {adapter}: {message}")
        device = cls(adapter, handle, keeper, errors.CAPTURES, number)
        errors.losses[number] = ""
        weakref.finalize(device, errors.losses.pop, number).atexit = False
        return device

    def _checked(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._captures.capture("mlgraph")
        try:
            function(*arguments)
        finally:
            error = self._captures.release("mlgraph")
        if message := errors.losses.get(self.number) or (error and error[1]):
            raise DeviceError(message)

    def _create(self, kind: str, descriptor: Any, create: Callable[..., int] | None = None, of: type = Resource) -> Any:
        """Even an object that could not be made has a handle to release."""
        create, made = create or getattr(self._c, f"DeviceCreate{kind}"), []
        release = getattr(self._c, f"{kind}Release")
        self._checked(lambda: made.append(of(create(self.handle, addressof(descriptor)), release, self.keeper)))
        return made[0]

    # Objects

    def buffer(self, size: int, usage: int) -> Buffer:
        """A buffer of zeros."""
        return _described(
            self._create("Buffer", header.BufferDescriptor(usage=usage, size=size), of=Buffer), size, usage
        )

    def shared_buffer(self, handle: int, size: int, usage: int) -> Buffer:
        """Another reference to a buffer that someone else made."""
        self._c.BufferAddRef(handle)
        return _described(Buffer(handle, self._c.BufferRelease, self.keeper), size, usage)

    def pipeline(self, source: str, writes: tuple[bool, ...]) -> Pipeline:
        """For a shader whose first binding is its parameters, and whose others are storage."""
        code = source.encode()
        wgsl = header.ShaderSourceWGSL((None, CONSTANTS["SType_ShaderSourceWGSL"]), (code, len(code)))
        module = self._create(
            "ShaderModule",
            header.ShaderModuleDescriptor(addressof(wgsl)),
            lambda device, descriptor: self.api.shader_module(device, descriptor, self.adapter.backend),
        )
        group_layout, layout = self._layout(writes)
        descriptor = header.ComputePipelineDescriptor(layout=layout.handle, compute=(None, module.handle, (b"main", 4)))
        return Pipeline(self._create("ComputePipeline", descriptor), group_layout)

    def _layout(self, writes: tuple[bool, ...]) -> tuple[Resource, Resource]:
        if writes not in self._layouts:
            kinds = ["Uniform", *("Storage" if is_written else "ReadOnlyStorage" for is_written in writes)]
            entries = (header.BindGroupLayoutEntry * len(kinds))()
            for binding, (entry, kind) in enumerate(zip(entries, kinds, strict=True)):
                entry.binding, entry.visibility = binding, CONSTANTS["ShaderStage_Compute"]
                entry.buffer = None, CONSTANTS[f"BufferBindingType_{kind}"], binding == 0
            descriptor = header.BindGroupLayoutDescriptor(entryCount=len(entries), entries=addressof(entries))
            groups = c_void_p((group := self._create("BindGroupLayout", descriptor)).handle)
            descriptor = header.PipelineLayoutDescriptor(bindGroupLayoutCount=1, bindGroupLayouts=addressof(groups))
            self._layouts.setdefault(writes, (group, self._create("PipelineLayout", descriptor)))
        return self._layouts[writes]

    def bind_group(
        self, layout: Resource, uniform: Buffer, parameter_bytes: int, buffers: Sequence[Buffer]
    ) -> Resource:
        entries = (header.BindGroupEntry * (1 + len(buffers)))(
            (None, 0, uniform.handle, 0, parameter_bytes),
            *[(None, binding, buffer.handle, 0, buffer.size) for binding, buffer in enumerate(buffers, 1)],
        )
        descriptor = header.BindGroupDescriptor(
            layout=layout.handle, entryCount=len(entries), entries=addressof(entries)
        )
        group: Resource = self._create("BindGroup", descriptor)
        return group

    def check_alive(self, buffer: Buffer) -> None:
        """Raise if a storage buffer's owner has destroyed it. Binding it tells; submitting work on it would abort."""
        self.bind_group(self._layout((True,))[0], self._any_uniform, 16, [buffer])

    @functools.cached_property
    def _any_uniform(self) -> Buffer:
        return self.buffer(16, Usage.UNIFORM)

    # Work

    def upload(self, buffer: Buffer, offset: int, data: Array) -> None:
        """Queue a write of contiguous bytes, with zeros to complete their last word."""
        padding = -data.size % 4
        source = data.tobytes() + bytes(padding) if padding or data.size <= 4096 else data.ctypes.data
        self._checked(self._c.QueueWriteBuffer, self._queue.handle, buffer.handle, offset, source, data.size + padding)

    def submit(self, work: list[Work]) -> None:
        """Empties the list in the step that submits it, so that whatever Ctrl-C leaves there has not been done."""
        parts: list[Callable[[int], None] | int] = []
        unencoded: list[Copy | Pass] = []
        for item in work:
            if isinstance(item, int):
                parts += [functools.partial(self._record, unencoded), item] if unencoded else [item]
                unencoded = []
            else:
                unencoded.append(item)
        # Even an empty tail is recorded, since that finds out whether the device has been lost.
        self._submit([*parts, functools.partial(self._record, unencoded)], work.clear)

    def command_buffer(self, work: Pass) -> int:
        """It is for `submit`, or else for `release_command_buffer`."""
        finished = c_void_p()
        try:
            self._checked(self._encode, finished, functools.partial(self._record, [work]))
        except DeviceError:
            self.release_command_buffer(finished.value)
            raise
        return finished.value or 0

    def release_command_buffer(self, handle: int | None) -> None:
        if handle:
            self.keeper.release(self._c.CommandBufferRelease, handle)

    def _record(self, work: Iterable[Copy | Pass], encoder: int) -> None:
        for item in work:
            if not isinstance(item, Pass):
                source, source_offset, target, target_offset, nbytes = item
                self._c.CommandEncoderCopyBufferToBuffer(
                    encoder, source.handle, source_offset, target.handle, target_offset, nbytes + -nbytes % 4
                )
            elif item.commands:
                self._compute(encoder, None, *item)

    def timestamps(self, commands: Sequence[Command], bind_groups: Sequence[Any]) -> Buffer:
        """Run commands, and give a buffer with the start and end of each, in units of `tick_seconds`."""
        count = 2 * len(commands)
        queries = self._create(
            "QuerySet", header.QuerySetDescriptor(type=CONSTANTS["QueryType_Timestamp"], count=count)
        )
        ticks = self.buffer(8 * count, Usage.QUERY_RESOLVE | Usage.COPY_SRC)

        def record(encoder: int) -> None:
            for k, one in enumerate(commands):
                writes = header.PassTimestampWrites(None, queries.handle, 2 * k, 2 * k + 1)
                descriptor = header.ComputePassDescriptor(timestampWrites=addressof(writes))
                self._compute(encoder, byref(descriptor), [one], bind_groups)
            self._c.CommandEncoderResolveQuerySet(encoder, queries.handle, 0, count, ticks.handle, 0)

        self._submit([record])
        return ticks

    @property
    def tick_seconds(self) -> float:
        return self.api.tick_seconds(self._queue.handle)

    def _submit(self, parts: Sequence[Callable[[int], None] | int], then: Callable[[], object] = tuple) -> None:
        """Each part is a command buffer, or records one. wgpu aborts on any error here, so those are checked first."""
        c, finished = self._c, [c_void_p(part if isinstance(part, int) else None) for part in parts]
        try:
            for part, handle in zip(parts, finished, strict=True):
                if not isinstance(part, int):
                    self._checked(self._encode, handle, part)
            handles = (c_void_p * len(parts))(*finished)
            calls: list[Any] = [functools.partial(c.QueueSubmit, self._queue.argument, len(parts), handles), then]
            self._checked(list, map(operator.call, calls))  # no Python runs between the two
        finally:
            for handle in filter(None, finished):
                c.CommandBufferRelease(handle)

    def _encode(self, finished: c_void_p, record: Callable[[int], None]) -> None:
        c = self._c
        encoder = c.DeviceCreateCommandEncoder(self.argument, None)
        try:
            record(encoder)
            finished.value = c.CommandEncoderFinish(encoder, None)
        finally:
            c.CommandEncoderRelease(encoder)

    def _compute(self, encoder: int, descriptor: Any, commands: Iterable[Command], bind_groups: Sequence[Any]) -> None:
        c, current, (set_pipeline, set_bind_group, launch) = self._c, None, self._recording
        compute = c_void_p.from_param(c.CommandEncoderBeginComputePass(encoder, descriptor))
        try:
            for pipeline, position, offset, workgroups in commands:
                if pipeline is not current:
                    set_pipeline(compute, current := pipeline)
                set_bind_group(compute, 0, bind_groups[position], _ONE_OFFSET, offset)
                launch(compute, workgroups, 1, 1)
            c.ComputePassEncoderEnd(compute)
        finally:
            c.ComputePassEncoderRelease(compute)

    # Mapping

    def request_map(self, buffer: Buffer, size: int) -> Mapping:
        """Ask for a staging buffer's first bytes, once the work that uses them has ended."""
        try:
            mapping = _spare_mappings.pop()
        except IndexError:
            mapping = Mapping()
        self._checked(self._c.BufferMapAsync, buffer.handle, buffer.usage & _MAP_MODES, 0, size, mapping.info)
        return mapping

    def mapped(self, buffer: Buffer, size: int, mapping: Mapping) -> Array:
        """Wait for a request, and give the bytes. They last until `unmap`.

        Polling from the calling thread is quicker than having another wait, and Ctrl-C can end it.
        """
        poll, start = self.api.poll, time.perf_counter()
        spin_seconds = 0 if self.adapter.is_software else _SPIN_SECONDS
        while not mapping.statuses:
            if (waited := time.perf_counter() - start) > spin_seconds:
                time.sleep(min(waited / 100, _LONGEST_SLEEP))
            poll(self.handle)
        status = mapping.statuses.pop()
        _spare_mappings.append(mapping)
        if status != CONSTANTS["MapAsyncStatus_Success"]:
            raise DeviceError("the device is lost: a buffer could not be mapped")
        locate = self._c.BufferGetConstMappedRange if buffer.usage & _MAP_READ else self._c.BufferGetMappedRange
        return np.frombuffer(_Bytes.from_address(locate(buffer.handle, 0, size)), np.uint8, size)

    def unmap(self, buffer: Buffer) -> None:
        self._checked(self._c.BufferUnmap, buffer.handle)


def _described(buffer: Buffer, size: int, usage: int) -> Buffer:
    buffer.size, buffer.usage, buffer.serial = size, int(usage), next(_numbers)
    return buffer
