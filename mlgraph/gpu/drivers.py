"""Starting drivers: listing their adapters, and opening a device.

wgpu's own functions for both use its global instance, which is the user's to configure and starts every interface at
once, OpenGL too. They also make a hundred calls, after each of which a thread must queue for the GIL.
"""

from __future__ import annotations

from typing import Any

from mlgraph.gpu.api import IS_DAWN, check_process, checked, ffi, interfaces, lib, native, wgpu


def adapters(*, opengl: bool) -> list[Any]:
    """The adapters of OpenGL, or else those of Vulkan, Metal and Direct3D."""
    check_process()
    if IS_DAWN:
        return [] if opengl else list(wgpu.gpu.enumerate_adapters_sync())
    backends = interfaces(opengl=opengl)
    options = ffi.new("WGPUInstanceExtras *", {"chain": {"sType": lib.WGPUSType_InstanceExtras}, "backends": backends})
    instance = lib.wgpuCreateInstance(
        ffi.new("WGPUInstanceDescriptor *", {"nextInChain": ffi.addressof(options, "chain")})
    )
    handles = ffi.new("WGPUAdapter[]", lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, ffi.NULL))
    lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, handles)
    lib.wgpuInstanceRelease(instance)  # so that a driver stops when its last adapter goes
    return [native.gpu._create_adapter(handle) for handle in handles]


def device(adapter: Any, features: set[str]) -> Any:
    """A device with all of the adapter's limits. Raises RuntimeError if the driver refuses."""
    if IS_DAWN:
        return adapter.request_device_sync(required_features=sorted(features))
    answers = []

    def note(status: int, handle: Any, message: Any, *_: Any) -> None:
        answers.append((status, handle, native.from_c_string_view(message)))

    on_answer = ffi.callback("WGPURequestDeviceCallback", note)
    on_error = ffi.callback("WGPUUncapturedErrorCallback", _report_error)
    on_loss = ffi.callback("WGPUDeviceLostCallback", _report_loss)
    native_limits = ffi.new("WGPUNativeLimits *", {"chain": {"sType": lib.WGPUSType_NativeLimits}})
    limits = ffi.new("WGPULimits *", {"nextInChain": ffi.addressof(native_limits, "chain")})
    checked().wgpuAdapterGetLimits(adapter._internal, limits)
    codes = ffi.new("WGPUFeatureName[]", [native.enummap[f"FeatureName.{name}"] for name in features])
    wishes = {
        "requiredFeatureCount": len(codes),
        "requiredFeatures": codes,
        "requiredLimits": limits,
        "deviceLostCallbackInfo": {"mode": lib.WGPUCallbackMode_AllowSpontaneous, "callback": on_loss},
        "uncapturedErrorCallbackInfo": {"callback": on_error},
    }
    checked().wgpuAdapterRequestDevice(
        adapter._internal,
        ffi.new("WGPUDeviceDescriptor *", wishes),
        {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": on_answer},
    )
    ((status, handle, message),) = answers  # wgpu answers before it returns
    if status != lib.WGPURequestDeviceStatus_Success:
        raise RuntimeError(message)
    queue = native.GPUQueue("", lib.wgpuDeviceGetQueue(handle), None)
    opened = native.GPUDevice("", handle, adapter, set(features), dict(adapter.limits), queue)
    opened._callbacks = on_error, on_loss  # which must live as long as it does
    return opened


def _report_error(_device: Any, kind: int, message: Any, *_: Any) -> None:
    """To wgpu, which raises it from the call that caused it."""
    native.error_handler.handle_error(
        native.enum_int2str["ErrorType"].get(kind, ""), native.from_c_string_view(message).strip()
    )


def _report_loss(_device: Any, _reason: int, message: Any, *_: Any) -> None:
    native.error_handler.log_error(f"the device is lost: {native.from_c_string_view(message)}")
