"""Dawn, from the package wgpudawn. Unlike wgpu, it reaches a GPU's matrix units."""

from __future__ import annotations

import ctypes
from typing import Any

from mlgraph.errors import NotSupportedError
from mlgraph.runtime.webgpu.header import Functions
from mlgraph.runtime.webgpu.implementation import Implementation

try:
    from wgpudawn.backends.dawn import _api, _helpers
    from wgpudawn.backends.dawn._ffi import ffi, lib
except ModuleNotFoundError as error:
    raise NotSupportedError("Dawn needs the package wgpudawn, from mlgraph's extra dawn") from error

_ADAPTER_TOGGLES = ["allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model"]
# No kernel reads workgroup memory that it has not written, and each clamps its indices into buffers.
_DEVICE_TOGGLES = ["allow_unsafe_apis", "disable_workgroup_init", "disable_robustness"]


class Dawn(Implementation):
    name = "dawn"
    is_robust = False

    def __init__(self) -> None:
        self.c = Functions(lambda name: _address(ffi.addressof(lib, name)), {})
        self.features = {
            "timestamps": lib.WGPUFeatureName_TimestampQuery,
            "subgroups": lib.WGPUFeatureName_Subgroups,
            "float16": lib.WGPUFeatureName_ShaderF16,
            "matrices": lib.WGPUFeatureName_ChromiumExperimentalSubgroupMatrix,
            "locking": lib.WGPUFeatureName_ImplicitDeviceSynchronization,
        }
        # The package's own instance, since its objects wait on no other. Our toggles go to adapters and devices.
        self._instance = _helpers.get_wgpu_instance()
        self._texts: list[Any] = []
        self._adapter_toggles = _helpers.new_toggles_struct(_ADAPTER_TOGGLES, [], self._texts)
        self._device_toggles = _helpers.new_toggles_struct(_DEVICE_TOGGLES, ["timestamp_quantization"], self._texts)

    def adapters(self, *, opengl: bool) -> list[int]:
        found: list[int] = []
        for backend in (
            () if opengl else (lib.WGPUBackendType_Vulkan, lib.WGPUBackendType_Metal, lib.WGPUBackendType_D3D12)
        ):
            chain = ffi.cast("WGPUChainedStruct *", self._adapter_toggles)
            options = ffi.new("WGPURequestAdapterOptions *", {"nextInChain": chain, "backendType": backend})
            handles = ffi.new("WGPUAdapter[64]")
            count = lib.wgpu_dawn_enumerate_adapters(self._instance, options, handles, len(handles))
            found += map(_address, handles[0 : min(count, len(handles))])
        return found

    def device_extensions(self) -> tuple[Any, Any]:
        return ctypes.c_char.from_address(_address(self._device_toggles)), None

    def matrix_units(self, adapter: int) -> list[tuple[int, int, int]]:
        kind = lib.WGPUSType_AdapterPropertiesSubgroupMatrixConfigs
        listed = ffi.new("WGPUAdapterPropertiesSubgroupMatrixConfigs *", {"chain": {"sType": kind}})
        info = ffi.new("WGPUAdapterInfo *", {"nextInChain": ffi.cast("WGPUChainedStruct *", listed)})
        lib.wgpuAdapterGetInfo(ffi.cast("WGPUAdapter", adapter), info)
        types = lib.WGPUSubgroupMatrixComponentType_F16, lib.WGPUSubgroupMatrixComponentType_F32
        units = [
            (x.M, x.minSubgroupSize, x.maxSubgroupSize)
            for x in (listed.configs[k] for k in range(listed.configCount))
            if (x.componentType, x.resultComponentType) == types and x.M == x.N == x.K
        ]
        lib.wgpuAdapterPropertiesSubgroupMatrixConfigsFreeMembers(listed[0])
        lib.wgpuAdapterInfoFreeMembers(info[0])
        return units

    def shader_module(self, device: int, descriptor: int, backend: str) -> int:
        return int(self.c.DeviceCreateShaderModule(device, descriptor))

    def poll(self, device: int) -> None:
        lib.wgpuInstanceProcessEvents(self._instance)

    def tick_seconds(self, queue: int) -> float:
        return 1e-9

    def python_layer(self) -> Any:
        return _api

    def users_errors(self) -> Any:
        return _PendingErrors()


class _PendingErrors:
    """The package queues each error of its devices, for the call that caused it to take."""

    def capture(self, _name: str) -> None:
        _api.error_handler.log_pending()

    def release(self, _name: str) -> tuple[str, str] | None:
        errors, _api.error_handler.pending[:] = _api.error_handler.pending[:], []
        return errors[0] if errors else None


def _address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))
