"""wgpu: the C library that the package carries, loaded without importing the package."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
from ctypes import addressof, c_float, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from mlgraph.errors import NotSupportedError
from mlgraph.runtime.webgpu import header
from mlgraph.runtime.webgpu.header import ChainedStruct, Functions, struct
from mlgraph.runtime.webgpu.implementation import Implementation

# The release of wgpu-native whose headers these declarations follow.
MAJOR_VERSION = 29
_MAX_ADAPTERS = 4096

InstanceDescriptor = struct("InstanceDescriptor", nextInChain=c_void_p, _after=c_void_p * 3)
InstanceExtras = struct("InstanceExtras", chain=ChainedStruct, backends=c_uint64, _after=c_uint64 * 11)
NativeLimits = struct("NativeLimits", chain=ChainedStruct, _after=c_uint32 * 4)
CONSTANTS = {
    "InstanceBackend_GL": 0b10,
    "InstanceBackend_Primary": 0b101101,
    "NativeFeature_Subgroup": 0x30021,
    "ShaderRuntimeChecks_BoundsChecks": 1,
    "SType_InstanceExtras": 0x30004,
    "SType_NativeLimits": 0x30002,
}
FUNCTIONS = {
    "GetVersion": (c_uint32,),
    "CreateInstance": (c_void_p, c_void_p),
    "InstanceEnumerateAdapters": (c_size_t, c_void_p, c_void_p, c_void_p),
    "InstanceRelease": (None, c_void_p),
    "DeviceCreateShaderModuleTrusted": (c_void_p, c_void_p, c_void_p, c_uint64),
    "DevicePoll": (c_uint32, c_void_p, c_uint32, c_void_p),
    "QueueGetTimestampPeriod": (c_float, c_void_p),
}


class Wgpu(Implementation):
    name = "wgpu"

    def __init__(self) -> None:
        library = ctypes.CDLL(path := _library_path())
        self.c = Functions(lambda name: header.address_of(library[name]), FUNCTIONS)
        if (major := self.c.GetVersion() >> 24) != MAJOR_VERSION:
            raise NotSupportedError(
                f"{path} is wgpu-native {major}, but mlgraph needs {MAJOR_VERSION}: reinstall mlgraph"
            )
        self.features = {
            "timestamps": header.CONSTANTS["FeatureName_TimestampQuery"],
            "subgroups": CONSTANTS["NativeFeature_Subgroup"],
        }

    def adapters(self, *, opengl: bool) -> list[int]:
        """The package's own instance is the user's to configure, and would start every interface at once."""
        backends = CONSTANTS["InstanceBackend_GL" if opengl else "InstanceBackend_Primary"]
        extras = InstanceExtras(ChainedStruct(None, CONSTANTS["SType_InstanceExtras"]), backends)
        instance = self.c.CreateInstance(ctypes.byref(InstanceDescriptor(addressof(extras))))
        handles = (c_void_p * _MAX_ADAPTERS)()  # to ask for their count first would query every driver twice
        count = self.c.InstanceEnumerateAdapters(instance, None, handles)
        self.c.InstanceRelease(instance)  # so that a driver stops when its last adapter goes
        return list(filter(None, handles[:count]))

    def device_extensions(self) -> tuple[Any, Any]:
        return None, NativeLimits(ChainedStruct(None, CONSTANTS["SType_NativeLimits"]))

    def shader_module(self, device: int, descriptor: int, backend: str) -> int:
        """Our loops all end, so wgpu need not add the counters that keep drivers from unrolling them.

        Only storage buffers are ever read past their end. Vulkan's drivers guard those themselves, so there wgpu need
        not clamp indices either, which would cost products a tenth of their speed.
        """
        checks = 0 if backend == "Vulkan" else CONSTANTS["ShaderRuntimeChecks_BoundsChecks"]
        return int(self.c.DeviceCreateShaderModuleTrusted(device, descriptor, checks))

    def poll(self, device: int) -> None:
        self.c.DevicePoll(device, False, None)

    def tick_seconds(self, queue: int) -> float:
        return 1e-9 * float(self.c.QueueGetTimestampPeriod(queue))

    def python_layer(self) -> Any:
        from wgpu.backends.wgpu_native import _api

        return _api


def _library_path() -> str:
    """The file that the package itself loads, so that its objects and ours belong to one library."""
    if path := os.environ.get("WGPU_LIB_PATH", "").strip():
        return path
    name = {"win32": "wgpu_native-release.dll", "darwin": "libwgpu_native-release.dylib"}
    spec = importlib.util.find_spec("wgpu")
    for package in (spec and spec.submodule_search_locations) or ():
        path = os.path.join(package, "resources", name.get(sys.platform, "libwgpu_native-release.so"))
        if os.path.exists(path) and not os.environ.get("WGPU_DEBUG"):
            return path
    from wgpu.backends.wgpu_native import lib_path

    return str(lib_path)
