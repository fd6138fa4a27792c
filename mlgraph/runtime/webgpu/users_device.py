"""Between our objects and those of wgpu's or Dawn's Python layer, which users hold. Each side has its own reference."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from mlgraph.runtime import webgpu
from mlgraph.runtime.webgpu import errors, process
from mlgraph.runtime.webgpu.adapter import Adapter
from mlgraph.runtime.webgpu.device import Buffer, Device
from mlgraph.runtime.webgpu.resources import Keeper

_PACKAGES = {"wgpu": "wgpu", "wgpudawn": "dawn"}

# The Python objects that we made. Their finalisers would call a driver that a forked child does not have.
_made: weakref.WeakSet[Any] = weakref.WeakSet()


def _disarm() -> None:
    for each in list(_made):
        each._internal = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disarm)


class UsersDevice:
    """A device and its Python object, which may be the user's own."""

    def __init__(self, device: Device, python: Any) -> None:
        self.device, self.python, self._layer = device, python, device.api.python_layer()

    @classmethod
    def given(cls, python: Any, keeper: Keeper) -> UsersDevice:
        package = type(python).__module__.partition(".")[0]
        if package not in _PACKAGES or not isinstance(python, sys.modules[package].GPUDevice):
            raise TypeError(f"create_context: device must be a wgpu.GPUDevice, not {type(python).__name__}")
        process.claim()
        api = webgpu.implementation(_PACKAGES[package])
        layer = api.python_layer()
        api.c.AdapterAddRef(adapter := _handle(layer, python.adapter))
        api.c.DeviceAddRef(handle := _handle(layer, python))
        return cls(Device(Adapter(api, adapter), handle, keeper, api.users_errors()), python)

    @classmethod
    def of(cls, device: Device) -> UsersDevice:
        layer, adapter = device.api.python_layer(), device.adapter.as_python()
        device.api.c.DeviceAddRef(device.handle)
        handle = layer.ffi.cast("WGPUDevice", device.handle)
        queue = layer.GPUQueue("", layer.lib.wgpuDeviceGetQueue(handle), None)
        features, limits = layer._get_features(handle, device=True), layer._get_limits(handle, device=True)
        python = layer.GPUDevice("", handle, adapter, features, limits, queue)
        errors.user_handlers[device.number] = layer.error_handler
        _made.update([adapter, queue, python])
        return cls(device, python)

    def check_own(self, resource: Any, kind: str) -> None:
        """Raise unless `resource` is a GPUBuffer or GPUTexture, as `kind` says, of this device."""
        if not isinstance(resource, getattr(self._layer.classes, f"GPU{kind.title()}")):
            raise TypeError(f"the {kind} must be a wgpu.GPU{kind.title()}, not {type(resource).__name__}")
        if resource._device is not self.python:
            raise TypeError(f"the {kind} belongs to another device than the context's")

    def borrow(self, python: Any) -> Buffer:
        return self.device.shared_buffer(_handle(self._layer, python), python.size, python.usage)

    def lend(self, buffer: Buffer) -> Any:
        self.device.api.c.BufferAddRef(buffer.handle)
        handle = self._layer.ffi.cast("WGPUBuffer", buffer.handle)
        _made.add(python := self._layer.GPUBuffer("", handle, self.python, buffer.size, buffer.usage, "unmapped"))
        return python

    @contextlib.contextmanager
    def calling(self) -> Iterator[Any]:
        """The Python device, for calls whose errors are to be ours."""
        try:
            yield self.python
        except self._layer.classes.GPUError as error:
            raise errors.DeviceError(str(error)) from error


def _handle(layer: Any, python: Any) -> int:
    return int(layer.ffi.cast("uintptr_t", python._internal))
