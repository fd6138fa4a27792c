"""Which adapters a machine has, and the backend that a context gets."""

from __future__ import annotations

import functools
import logging
import os
import sys
from collections.abc import Mapping
from typing import Any

from attrs import evolve, frozen

from mlgraph.backend import Backend
from mlgraph.errors import NotSupportedError
from mlgraph.host import HostBackend
from mlgraph.runtime import adapters as found
from mlgraph.runtime.backend import DeviceBackend
from mlgraph.runtime.webgpu.adapter import Adapter, description
from mlgraph.shader_compilers import FXC

_DXC_ADVICE = (
    "FXC compiles shaders slowly. DXC needs a driver with shader model 6, and dxcompiler.dll on PATH or in "
    "MLGRAPH_DXC, from a release of Microsoft's DirectXShaderCompiler of 2025 or later."
)
_DAWN_ADVICE = (
    "If this GPU has matrix units (NVIDIA's from RTX 20, AMD's from RDNA 3), float16 models run several times as fast "
    'after `pip install "mlgraph[dawn]"`.'
)


@frozen
class AdapterInfo:
    """A GPU, or a software driver, as one interface shows it."""

    index: int
    name: str
    # DiscreteGPU, IntegratedGPU, CPU or Unknown.
    kind: str
    # Vulkan, Metal, D3D12 or OpenGL.
    backend: str
    features: tuple[str, ...]
    limits: Mapping[str, int]
    # Whether `create_context()` takes it.
    is_default: bool
    # The implementation of WebGPU that a context on it gets: wgpu or dawn.
    implementation: str
    # What would make it faster, if anything.
    advice: str | None
    # What compiles its shaders: FXC, DXC, Metal, or `driver` for the driver's own compiler.
    shader_compiler: str
    # The driver's version.
    driver: str
    # The same GPU as other interfaces show it, with the same index.
    alternatives: tuple[AdapterInfo, ...] = ()

    def __str__(self) -> str:
        """As `MLContext.adapter` has it."""
        return description(self.name, self.kind, self.backend, self.implementation)


def adapters() -> list[AdapterInfo]:
    """This machine's devices, each once, fastest first.

    `create_context(adapter=...)` takes an index, a part of a description, or both, as in "1:d3d12".
    """
    listed = list(found.all_adapters())
    default = found.choose(listed, _from_environment())
    views: dict[int, list[AdapterInfo]] = {}
    for adapter in sorted(listed, key=lambda adapter: (adapter.index, adapter is not default)):
        views.setdefault(adapter.index, []).append(_described(adapter, adapter is default))
    return [evolve(first, alternatives=tuple(others)) for first, *others in views.values()]


def _described(adapter: Adapter, is_default: bool) -> AdapterInfo:
    python, compiler = adapter.as_python(), found.shader_compiler(adapter)
    return AdapterInfo(
        index=adapter.index,
        name=adapter.name,
        kind=adapter.kind,
        backend=adapter.backend,
        features=tuple(sorted(python.features)),
        limits=dict(python.limits),
        is_default=is_default,
        implementation=adapter.api.name,
        advice=_DAWN_ADVICE if found.would_gain_from_dawn(adapter) else _DXC_ADVICE if compiler is FXC else None,
        shader_compiler=compiler.name,
        driver=adapter.driver,
    )


def driver_advice() -> str:
    """How to get an adapter on this system."""
    if sys.platform == "darwin":
        return "mlgraph needs Metal, which some virtual machines do not provide."
    if sys.platform == "win32":
        return "Install your GPU's current driver, which provides Direct3D 12 and Vulkan."
    return (
        "Install your GPU's Vulkan driver and loader or, with no GPU, the software driver lavapipe: "
        "`apt install mesa-vulkan-drivers libvulkan1` or `dnf install mesa-vulkan-drivers vulkan-loader`."
    )


def accelerated_backend(device: Any, wanted: int | str | None, power_preference: str) -> Backend:
    """A backend on the user's device, or on a new one, or in numpy if the machine has no adapter."""
    if device is not None:
        return DeviceBackend.given(device)
    wanted = _from_environment() if wanted is None else wanted
    adapter = _default_with_index(wanted) or found.choose(found.all_adapters(), wanted, power_preference)
    if adapter is None and wanted is not None:
        listed = "; ".join(f"{x.index}: {x}" for x in found.all_adapters())
        advice = f"There are {listed}" if listed else driver_advice()
        raise NotSupportedError(f"no adapter matches {wanted!r}. {advice}")
    if adapter is None:
        _say_once(f"No GPU adapter was found, so graphs run in numpy. {driver_advice()}")
        return HostBackend()
    if adapter.is_software:
        _say_once(f"Shaders run on {adapter}, a software driver that is far slower than a GPU.")
    return DeviceBackend.opening(adapter)


def _default_with_index(wanted: int | str | None) -> Adapter | None:
    """An index means its device as `adapters` shows it, and so through the interface that MLGRAPH_ADAPTER names."""
    setting = _from_environment()
    if setting in (None, wanted) or not str(wanted).isdecimal():
        return None
    default = found.choose(found.all_adapters(), setting)
    return default if default and str(default.index) == str(wanted) else None


def _from_environment() -> str | None:
    return os.environ.get("MLGRAPH_ADAPTER", "").strip() or None


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("mlgraph").warning(message)
