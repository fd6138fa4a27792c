"""The part of webgpu.h that we call, for ctypes. wgpu and Dawn both implement it.

Their Python layers bind all of it, which takes longer to import than a small model takes to load. The tests hold these
declarations to the headers that the two packages carry.
"""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable
from ctypes import c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

STRUCTS: dict[str, Any] = {}


def struct(name: str, /, **fields: Any) -> Any:
    return STRUCTS.setdefault(name, type(name, (ctypes.Structure,), {"_fields_": list(fields.items())}))


def _callback_info(name: str) -> Any:
    return struct(name, nextInChain=c_void_p, mode=c_uint32, callback=c_void_p, userdata1=c_void_p, userdata2=c_void_p)


StringView = struct("StringView", data=c_char_p, length=c_size_t)
ChainedStruct = struct("ChainedStruct", next=c_void_p, sType=c_uint32)
_LABELLED = {"nextInChain": c_void_p, "label": StringView}

AdapterInfo = struct(
    "AdapterInfo",
    nextInChain=c_void_p,
    **dict.fromkeys(("vendor", "architecture", "device", "description"), StringView),
    **dict.fromkeys(("backendType", "adapterType", "vendorID", "deviceID"), c_uint32),
    **dict.fromkeys(("subgroupMinSize", "subgroupMaxSize"), c_uint32),
)
# Fields whose names start with an underscore stand for runs of those that we leave alone.
Limits = struct(
    "Limits",
    nextInChain=c_void_p,
    _before=c_uint32 * 11,
    maxStorageBuffersPerShaderStage=c_uint32,
    _uniforms=c_uint64 * 2,
    maxStorageBufferBindingSize=c_uint64,
    _alignments=c_uint32 * 3,
    maxBufferSize=c_uint64,
    _rendering=c_uint32 * 5,
    maxComputeWorkgroupStorageSize=c_uint32,
    maxComputeInvocationsPerWorkgroup=c_uint32,
    maxComputeWorkgroupSizeX=c_uint32,
    _after=c_uint32 * 4,
)
RequestDeviceCallbackInfo = _callback_info("RequestDeviceCallbackInfo")
BufferMapCallbackInfo = _callback_info("BufferMapCallbackInfo")
DeviceDescriptor = struct(
    "DeviceDescriptor",
    **_LABELLED,
    requiredFeatureCount=c_size_t,
    requiredFeatures=c_void_p,
    requiredLimits=c_void_p,
    defaultQueue=struct("QueueDescriptor", **_LABELLED),
    deviceLostCallbackInfo=_callback_info("DeviceLostCallbackInfo"),
    uncapturedErrorCallbackInfo=struct(
        "UncapturedErrorCallbackInfo", nextInChain=c_void_p, callback=c_void_p, userdata1=c_void_p, userdata2=c_void_p
    ),
)
BufferDescriptor = struct("BufferDescriptor", **_LABELLED, usage=c_uint64, size=c_uint64, mappedAtCreation=c_uint32)
BindGroupLayoutEntry = struct(
    "BindGroupLayoutEntry",
    nextInChain=c_void_p,
    binding=c_uint32,
    visibility=c_uint64,
    bindingArraySize=c_uint32,
    buffer=struct(
        "BufferBindingLayout", nextInChain=c_void_p, type=c_uint32, hasDynamicOffset=c_uint32, minBindingSize=c_uint64
    ),
    _textures=c_uint64 * 8,
)
BindGroupLayoutDescriptor = struct("BindGroupLayoutDescriptor", **_LABELLED, entryCount=c_size_t, entries=c_void_p)
BindGroupEntry = struct(
    "BindGroupEntry",
    nextInChain=c_void_p,
    binding=c_uint32,
    buffer=c_void_p,
    offset=c_uint64,
    size=c_uint64,
    _textures=c_void_p * 2,
)
BindGroupDescriptor = struct("BindGroupDescriptor", **_LABELLED, layout=c_void_p, entryCount=c_size_t, entries=c_void_p)
PipelineLayoutDescriptor = struct(
    "PipelineLayoutDescriptor",
    **_LABELLED,
    bindGroupLayoutCount=c_size_t,
    bindGroupLayouts=c_void_p,
    immediateSize=c_uint32,
)
ShaderSourceWGSL = struct("ShaderSourceWGSL", chain=ChainedStruct, code=StringView)
ShaderModuleDescriptor = struct("ShaderModuleDescriptor", **_LABELLED)
ComputePipelineDescriptor = struct(
    "ComputePipelineDescriptor",
    **_LABELLED,
    layout=c_void_p,
    compute=struct(
        "ComputeState",
        nextInChain=c_void_p,
        module=c_void_p,
        entryPoint=StringView,
        constantCount=c_size_t,
        constants=c_void_p,
    ),
)
PassTimestampWrites = struct(
    "PassTimestampWrites",
    nextInChain=c_void_p,
    querySet=c_void_p,
    beginningOfPassWriteIndex=c_uint32,
    endOfPassWriteIndex=c_uint32,
)
ComputePassDescriptor = struct("ComputePassDescriptor", **_LABELLED, timestampWrites=c_void_p)
QuerySetDescriptor = struct("QuerySetDescriptor", **_LABELLED, type=c_uint32, count=c_uint32)


class Usage(enum.IntFlag):
    MAP_READ = 0x1
    MAP_WRITE = 0x2
    COPY_SRC = 0x4
    COPY_DST = 0x8
    UNIFORM = 0x40
    STORAGE = 0x80
    QUERY_RESOLVE = 0x200


# The constants of the header that we use, under their names less the prefix WGPU.
CONSTANTS = {
    "BufferBindingType_Uniform": 2,
    "BufferBindingType_Storage": 3,
    "BufferBindingType_ReadOnlyStorage": 4,
    "CallbackMode_AllowProcessEvents": 2,
    "CallbackMode_AllowSpontaneous": 3,
    "FeatureName_TimestampQuery": 9,
    "MapAsyncStatus_Success": 1,
    "QueryType_Timestamp": 2,
    "RequestDeviceStatus_Success": 1,
    "ShaderStage_Compute": 4,
    "SType_ShaderSourceWGSL": 2,
}
ADAPTER_TYPES = {1: "DiscreteGPU", 2: "IntegratedGPU", 3: "CPU", 4: "Unknown"}
BACKEND_TYPES = {3: "D3D11", 4: "D3D12", 5: "Metal", 6: "Vulkan", 7: "OpenGL", 8: "OpenGLES"}
ERROR_TYPES = {2: "Validation", 3: "OutOfMemory", 4: "Internal", 5: "Unknown"}

_P, _U32, _U64, _SIZE = c_void_p, c_uint32, c_uint64, c_size_t
_OBJECTS = (
    *("Adapter", "Device", "Queue", "Buffer", "BindGroup", "BindGroupLayout", "PipelineLayout", "ShaderModule"),
    *("ComputePipeline", "CommandEncoder", "ComputePassEncoder", "CommandBuffer", "QuerySet"),
)
_CREATED = (
    *("Buffer", "BindGroup", "BindGroupLayout", "PipelineLayout", "ShaderModule", "ComputePipeline"),
    *("CommandEncoder", "QuerySet"),
)
# The result and the parameters of each function, under its name less the prefix wgpu.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    **{f"{name}Release": (None, _P) for name in _OBJECTS},
    **{f"{name}AddRef": (None, _P) for name in ("Adapter", "Device", "Buffer")},
    **{f"DeviceCreate{name}": (_P, _P, _P) for name in _CREATED},
    "AdapterGetInfo": (_U32, _P, _P),
    "AdapterInfoFreeMembers": (None, AdapterInfo),
    "AdapterGetLimits": (_U32, _P, _P),
    "AdapterHasFeature": (_U32, _P, _U32),
    "AdapterRequestDevice": (_U64, _P, _P, RequestDeviceCallbackInfo),
    "DeviceGetLimits": (_U32, _P, _P),
    "DeviceGetQueue": (_P, _P),
    "DeviceHasFeature": (_U32, _P, _U32),
    "QueueWriteBuffer": (None, _P, _P, _U64, _P, _SIZE),
    "QueueSubmit": (None, _P, _SIZE, _P),
    "BufferMapAsync": (_U64, _P, _U64, _SIZE, _SIZE, BufferMapCallbackInfo),
    "BufferGetMappedRange": (_P, _P, _SIZE, _SIZE),
    "BufferGetConstMappedRange": (_P, _P, _SIZE, _SIZE),
    "BufferUnmap": (None, _P),
    "CommandEncoderBeginComputePass": (_P, _P, _P),
    "CommandEncoderCopyBufferToBuffer": (None, _P, _P, _U64, _P, _U64, _U64),
    "CommandEncoderResolveQuerySet": (None, _P, _P, _U32, _U32, _P, _U64),
    "CommandEncoderFinish": (_P, _P, _P),
    "ComputePassEncoderSetPipeline": (None, _P, _P),
    "ComputePassEncoderSetBindGroup": (None, _P, _U32, _P, _SIZE, _P),
    "ComputePassEncoderDispatchWorkgroups": (None, _P, _U32, _U32, _U32),
    "ComputePassEncoderEnd": (None, _P),
}
# These return at once and never call back. If they let go of the GIL, each would have to queue for it again.
_QUICK = ("ComputePassEncoderSet", "ComputePassEncoderDispatch", "AdapterGet", "AdapterHas", "AdapterInfo", "DeviceHas")


class Functions:
    """A library's functions as attributes. `address` finds one by its full name."""

    def __init__(self, address: Callable[[str], int], extensions: dict[str, tuple[Any, ...]]) -> None:
        self._address, self._signatures = address, FUNCTIONS | extensions

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, function := self._function(name, self._signatures[name]))
        return function

    def unconverted(self, name: str) -> Any:
        """A function whose arguments are ready for C, or are 32-bit integers. It takes a third as long to call."""
        return self._function(name, self._signatures[name][:1])

    def _function(self, name: str, signature: tuple[Any, ...]) -> Any:
        prototype = ctypes.PYFUNCTYPE if name.startswith(_QUICK) else ctypes.CFUNCTYPE
        return prototype(*signature)(self._address(f"wgpu{name}"))


def address_of(callback: Any) -> int:
    return ctypes.cast(callback, c_void_p).value or 0


def text_of(view: Any) -> str:
    """The text of a StringView, which need not end in a zero."""
    start = c_void_p.from_buffer(view).value
    length = -1 if view.length == c_size_t(-1).value else view.length
    return ctypes.string_at(start, length).decode(errors="replace").strip() if start else ""
