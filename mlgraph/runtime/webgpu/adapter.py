"""An adapter: a GPU or a software driver, as one implementation of WebGPU shows it."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from mlgraph.runtime.webgpu import header, process
from mlgraph.runtime.webgpu.implementation import Implementation


class Abilities(NamedTuple):
    """What an adapter offers, or a device was given."""

    features: frozenset[str]
    storage_buffers: int
    buffer_bytes: int
    workgroup_bytes: int
    workgroup_threads: int

    @classmethod
    def of(cls, api: Implementation, handle: int, get_limits: Callable[..., int], has: Callable[..., int]) -> Abilities:
        get_limits(handle, ctypes.byref(limits := header.Limits()))
        return cls(
            frozenset(name for name, code in api.features.items() if has(handle, code)),
            limits.maxStorageBuffersPerShaderStage,
            min(limits.maxStorageBufferBindingSize, limits.maxBufferSize),
            limits.maxComputeWorkgroupStorageSize,
            min(limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX),
        )


class Adapter:
    """It takes over one reference to `handle`."""

    def __init__(self, api: Implementation, handle: int) -> None:
        self.api, self.handle = api, handle
        weakref.finalize(self, _release, api, handle).atexit = False
        api.c.AdapterGetInfo(handle, ctypes.byref(info := header.AdapterInfo()))
        self.name = header.text_of(info.device)
        self.kind = header.ADAPTER_TYPES.get(info.adapterType, "Unknown")
        self.backend = header.BACKEND_TYPES.get(info.backendType, "Unknown")
        # Its device's place in the machine's list, once that is made.
        self.index = 0
        self.vendor_id: int = info.vendorID
        self.hardware = info.vendorID, info.deviceID, self.backend
        self.driver = _driver_version(f"{header.text_of(info.description)} {header.text_of(info.vendor)}")
        api.c.AdapterInfoFreeMembers(info)
        if not self.is_software:
            process.protect_from_children()
        self.abilities = Abilities.of(api, handle, api.c.AdapterGetLimits, api.c.AdapterHasFeature)

    def __str__(self) -> str:
        return description(self.name, self.kind, self.backend, self.api.name)

    @property
    def is_software(self) -> bool:
        return self.kind == "CPU"

    def as_python(self) -> Any:
        """As an object of the package's own Python layer."""
        layer = self.api.python_layer()
        self.api.c.AdapterAddRef(self.handle)
        return layer.gpu._create_adapter(layer.ffi.cast("WGPUAdapter", self.handle))


def description(name: str, kind: str, backend: str, implementation: str) -> str:
    return f"{name} ({kind}, {backend}{', Dawn' if implementation == 'dawn' else ''})"


def _driver_version(text: str) -> str:
    """wgpu and Dawn put other words around the same number. Metal has none, since it comes with the system."""
    if found := re.search(r"\d+(\.\d+)+", text):
        return found[0]
    return os.uname().release if sys.platform == "darwin" else text.strip()


def adapters_of(api: Implementation, *, opengl: bool) -> list[Adapter]:
    process.claim()
    return [Adapter(api, handle) for handle in api.adapters(opengl=opengl)]


def _release(api: Implementation, handle: int) -> None:
    if not process.is_forked():
        api.c.AdapterRelease(handle)
