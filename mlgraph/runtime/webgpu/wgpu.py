"""wgpu: the C library that the package carries, loaded without importing the package."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
from ctypes import addressof, c_float, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from mlgraph.errors import NotSupportedError
from mlgraph.runtime.webgpu import header
from mlgraph.runtime.webgpu.header import ChainedStruct, Functions, struct
from mlgraph.runtime.webgpu.implementation import Implementation

# The release of wgpu-native whose headers these declarations follow.
MAJOR_VERSION = 29
_MAX_ADAPTERS = 4096

InstanceDescriptor = struct("InstanceDescriptor", nextInChain=c_void_p, _after=c_void_p * 3)
InstanceExtras = struct(
    "InstanceExtras",
    chain=ChainedStruct,
    backends=c_uint64,
    flags=c_uint64,
    dx12ShaderCompiler=c_uint32,
    _opengl=c_uint32 * 2,
    dxcPath=header.StringView,
    dxcMaxShaderModel=c_uint32,
    _after=c_uint64 * 5,
)
NativeLimits = struct("NativeLimits", chain=ChainedStruct, _after=c_uint32 * 4)
CONSTANTS = {
    "Dx12Compiler_Fxc": 1,
    "Dx12Compiler_Dxc": 2,
    "DxcMaxShaderModel_V6_5": 5,
    "InstanceBackend_Vulkan": 0b1,
    "InstanceBackend_GL": 0b10,
    "InstanceBackend_Metal": 0b100,
    "InstanceBackend_DX12": 0b1000,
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
    encodes_when_finished = True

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
        if opengl:
            return self._adapters_of("GL")
        return self._adapters_of("Vulkan", "Metal") + (self._direct3d_adapters() if sys.platform == "win32" else [])

    def _direct3d_adapters(self) -> list[int]:
        """Through DXC, unless that hides a GPU: it may not load, and drivers before shader model 6 cannot use it."""
        from mlgraph.runtime.webgpu import dxc

        path = dxc.find()
        handles = self._adapters_of("DX12", dxc=path) if path else []
        if len(handles) < 2:  # Windows always adds a software adapter
            older = self._adapters_of("DX12")
            if len(older) > len(handles):
                handles, older, path = older, handles, None
            for handle in older:
                self.c.AdapterRelease(handle)
        self.dxc = path
        return handles

    def _adapters_of(self, *backends: str, dxc: Path | None = None) -> list[int]:
        """The package's own instance is the user's to configure, and would start every interface at once."""
        path = os.fsencode(dxc or "")
        extras = InstanceExtras(
            chain=(None, CONSTANTS["SType_InstanceExtras"]),
            backends=sum(CONSTANTS[f"InstanceBackend_{name}"] for name in backends),
            dx12ShaderCompiler=CONSTANTS["Dx12Compiler_Dxc" if dxc else "Dx12Compiler_Fxc"],
            dxcPath=(path, len(path)),
            dxcMaxShaderModel=CONSTANTS["DxcMaxShaderModel_V6_5"],
        )
        instance = self.c.CreateInstance(ctypes.byref(InstanceDescriptor(addressof(extras))))
        handles = (c_void_p * _MAX_ADAPTERS)()  # to ask for their count first would query every driver twice
        count = self.c.InstanceEnumerateAdapters(instance, None, handles)
        self.c.InstanceRelease(instance)  # so that a driver stops when its last adapter goes
        return list(filter(None, handles[:count]))

    def device_extensions(self) -> tuple[Any, Any]:
        return None, NativeLimits(ChainedStruct(None, CONSTANTS["SType_NativeLimits"]))

    def shader_module(self, device: int, descriptor: int, backend: str) -> int:
        """Our loops all end, so wgpu need not add the counters that keep drivers from unrolling them.

        Only storage buffers are ever read past their end. wgpu can guard those only by clamping every index into any
        array, which would cost products a tenth of their speed. Vulkan's drivers guard them, and on Metal and Direct3D
        our shaders do.
        """
        checks = CONSTANTS["ShaderRuntimeChecks_BoundsChecks"] if backend.startswith("OpenGL") else 0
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
