"""The implementation of WebGPU in use, and the few things that need its C interface or differ between the two.

wgpu is the default. With MLGRAPH_WEBGPU=dawn it is Dawn, which can reach a GPU's matrix units.
"""

from __future__ import annotations

import os
from typing import Any

from mlgraph.errors import NotSupportedError

_NAME = os.environ.get("MLGRAPH_WEBGPU", "").strip().lower() or "wgpu"
if _NAME not in ("wgpu", "dawn"):
    raise NotSupportedError(f"MLGRAPH_WEBGPU is {_NAME!r}, but must be wgpu or dawn")
IS_DAWN = _NAME == "dawn"

if IS_DAWN:
    try:
        import wgpudawn as wgpu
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
    import wgpu
    from wgpu.backends.wgpu_native import _api
    from wgpu.backends.wgpu_native._ffi import ffi, lib

__all__ = ["ffi", "lib", "wgpu"]

_MATRIX_FEATURES = {"chromium-experimental-subgroup-matrix", "shader-f16", "subgroups"}
CHECKS = [1]


def wanted_features(adapter: Any) -> list[str]:
    return sorted(adapter.features & {"timestamp-query", *(_MATRIX_FEATURES if IS_DAWN else ())})


def matrix_unit(device: Any) -> tuple[int, int] | None:
    """The side of the largest square float16 product with float32 sums, and the one subgroup size that runs it."""
    if not IS_DAWN or not _MATRIX_FEATURES.issubset(device.features):
        return None
    return max(
        (
            (config["m"], config["min_subgroup_size"])
            for config in extras.get_adapter_properties(device.adapter)["subgroup_matrix_configs"]
            if (config["component_type"], config["result_component_type"]) == ("f16", "f32")
            and config["m"] == config["n"] == config["k"] in (8, 16)
            and config["min_subgroup_size"] == config["max_subgroup_size"] <= 32
        ),
        default=None,
    )


def shader_module(device: Any, source: str) -> Any:
    """Our loops all end, so wgpu need not add the counters that keep drivers from unrolling them."""
    if IS_DAWN:
        return device.create_shader_module(code=source)
    text = ffi.new("char[]", source.encode())
    wgsl = ffi.new(
        "WGPUShaderSourceWGSL *", {"chain": {"sType": lib.WGPUSType_ShaderSourceWGSL}, "code": (text, len(text) - 1)}
    )
    descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(wgsl, "chain")})
    handle = _api.libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, CHECKS[0])
    return _api.GPUShaderModule("", handle, device)


def tick_seconds(device: Any) -> float:
    """The unit of timestamp queries."""
    return 1e-9 * (1.0 if IS_DAWN else float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal)))
