"""Which adapters a machine has, and the backend that a context gets.

Importing wgpu takes a tenth of a second, so that waits until an adapter is wanted.
"""

from __future__ import annotations

import functools
import logging
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from attrs import frozen

from mlgraph.backend import Backend
from mlgraph.errors import NotSupportedError
from mlgraph.host import HostBackend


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


def adapters() -> list[AdapterInfo]:
    """This machine's adapters, fastest first. `create_context(adapter=...)` takes an index or a part of a name."""
    from mlgraph.gpu import adapter as found

    listed = list(found.all_adapters())
    default = found.choose(listed, _from_environment())
    return [
        AdapterInfo(
            index=index,
            name=adapter.info["device"],
            kind=found.kind_of(adapter),
            backend=adapter.info["backend_type"],
            features=tuple(sorted(adapter.features)),
            limits=dict(adapter.limits),
            is_default=adapter is default,
        )
        for index, adapter in enumerate(listed)
    ]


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
    from mlgraph.gpu import adapter as found

    wanted = _from_environment() if wanted is None else wanted
    with ThreadPoolExecutor(1) as pool:  # drivers start without the GIL, so the compiler is imported meanwhile
        choosing = pool.submit(found.choose, found.all_adapters(), wanted, power_preference) if device is None else None
        from mlgraph.gpu.backend import GpuBackend
        from mlgraph.gpu.device import Device

    if choosing is None:
        return GpuBackend(Device.given(device))
    adapter = choosing.result()
    if adapter is None and wanted is not None:
        listed = "; ".join(f"{index}: {found.describe(x)}" for index, x in enumerate(found.all_adapters()))
        advice = f"There are {listed}" if listed else driver_advice()
        raise NotSupportedError(f"no adapter matches {wanted!r}. {advice}")
    if adapter is None:
        _say_once(f"No GPU adapter was found, so graphs run in numpy. {driver_advice()}")
        return HostBackend()
    if found.is_software(adapter):
        _say_once(f"Shaders run on {found.describe(adapter)}, a software driver that is far slower than a GPU.")
    return GpuBackend(Device.opening(adapter))


def _from_environment() -> str | None:
    return os.environ.get("MLGRAPH_ADAPTER", "").strip() or None


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("mlgraph").warning(message)
