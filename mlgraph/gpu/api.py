"""The implementation of WebGPU in use, and the few things that need its C interface or differ between the two.

wgpu is the default. With MLGRAPH_WEBGPU=dawn it is Dawn, which can reach a GPU's matrix units.
"""

from __future__ import annotations

import ctypes
import os
from typing import Any

from mlgraph.errors import InvalidStateError, NotSupportedError
from mlgraph.gpu import header

_NAME = os.environ.get("MLGRAPH_WEBGPU", "").strip().lower() or "wgpu"
if _NAME not in ("wgpu", "dawn"):
    raise NotSupportedError(f"MLGRAPH_WEBGPU is {_NAME!r}, but must be wgpu or dawn")
IS_DAWN = _NAME == "dawn"

if IS_DAWN:
    try:
        import wgpudawn as wgpu
        from wgpudawn.backends.dawn import _api as native
        from wgpudawn.backends.dawn import extras
        from wgpudawn.backends.dawn._ffi import ffi, lib
    except ModuleNotFoundError as error:
        raise NotSupportedError("MLGRAPH_WEBGPU=dawn needs the package wgpudawn, from mlgraph's extra dawn") from error

    extras.set_instance_extras(
        enable_toggles=[
            "allow_unsafe_apis",
            "vulkan_enable_f16_on_nvidia",
            "use_vulkan_memory_model",
            "disable_workgroup_init",  # no kernel reads workgroup memory that it has not written
        ],
        disable_toggles=["timestamp_quantization"],
    )
else:
    with header.read_quickly():
        import wgpu
        from wgpu.backends.wgpu_native import _api as native
        from wgpu.backends.wgpu_native._ffi import ffi, lib
        from wgpu.backends.wgpu_native._mappings import native_flags
    header.read_names_quickly(ffi)

__all__ = ["ffi", "lib", "native", "wgpu"]

_MATRIX_FEATURES = {"chromium-experimental-subgroup-matrix", "shader-f16", "subgroups"}
_DAWN_LOCK = "implicit-device-synchronization"
_BOUNDS_CHECKS = 1
_PROCESS = os.getpid()


def checked() -> Any:
    """The functions of `lib`, raising the errors that they report."""
    return native.libf


def interfaces(*, opengl: bool) -> int:
    """wgpu's flags for OpenGL, or else for Vulkan, Metal and Direct3D."""
    return int(native_flags["InstanceBackend.GL" if opengl else "InstanceBackend.Primary"])


def check_process() -> None:
    if os.getpid() != _PROCESS:
        raise InvalidStateError(
            "this process was forked from one that had started a GPU driver, and drivers do not survive a fork: "
            "start workers with multiprocessing.get_context('spawn'), or fork before creating a context"
        )


def _disarm_in_child() -> None:
    """A forked child that released what it inherited would hang, or free its parent's memory.

    Without `libf`, wgpu releases nothing. Drivers' exit handlers crash on the threads that a child lacks, so it
    leaves through _exit, with its own status, once Python has finished.
    """
    native.libf = None
    if hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disarm_in_child)


def wanted_features(adapter: Any) -> set[str]:
    return {"timestamp-query", *((*_MATRIX_FEATURES, _DAWN_LOCK) if IS_DAWN else ())}.intersection(adapter.features)


def is_thread_safe(features: set[str]) -> bool:
    return not IS_DAWN or _DAWN_LOCK in features


def matrix_unit(adapter: Any, features: set[str]) -> tuple[int, int] | None:
    """The side of the largest square float16 product with float32 sums, and the one subgroup size that runs it."""
    if not IS_DAWN or not _MATRIX_FEATURES.issubset(features):
        return None
    return max(
        (
            (config["m"], config["min_subgroup_size"])
            for config in extras.get_adapter_properties(adapter)["subgroup_matrix_configs"]
            if (config["component_type"], config["result_component_type"]) == ("f16", "f32")
            and config["m"] == config["n"] == config["k"] in (8, 16)
            and config["min_subgroup_size"] == config["max_subgroup_size"] <= 32
        ),
        default=None,
    )


def shader_module(device: Any, source: str) -> Any:
    """Our loops all end, so wgpu need not add the counters that keep drivers from unrolling them.

    Only storage buffers are ever read past their end. Vulkan's drivers guard those themselves, so there wgpu need
    not clamp indices either, which would cost products a tenth of their speed.
    """
    if IS_DAWN:
        return device.create_shader_module(code=source)
    checks = 0 if device.adapter.info["backend_type"] == "Vulkan" else _BOUNDS_CHECKS
    text = ffi.new("char[]", source.encode())
    wgsl = ffi.new(
        "WGPUShaderSourceWGSL *", {"chain": {"sType": lib.WGPUSType_ShaderSourceWGSL}, "code": (text, len(text) - 1)}
    )
    descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(wgsl, "chain")})
    handle = checked().wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, checks)
    return native.GPUShaderModule("", handle, device)


def tick_seconds(device: Any) -> float:
    """The unit of timestamp queries."""
    return 1e-9 * (1.0 if IS_DAWN else float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal)))
