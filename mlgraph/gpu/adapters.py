"""Finding and choosing an adapter."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

import wgpu

from mlgraph.errors import NotSupportedError

_BY_PERFORMANCE = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")


@functools.cache
def all_adapters() -> list[Any]:
    """Fastest first. OpenGL comes after the modern interface to the same kind of hardware."""

    def rank(adapter: Any) -> tuple[int, bool]:
        kind = adapter.info["adapter_type"]
        return _BY_PERFORMANCE.index(kind if kind in _BY_PERFORMANCE else "Unknown"), is_opengl(adapter)

    return sorted(wgpu.gpu.enumerate_adapters_sync(), key=rank)


def describe(adapter: Any) -> str:
    return "{device} ({adapter_type}, {backend_type})".format(**adapter.info)


def is_software(adapter: Any) -> bool:
    return bool(adapter.info["adapter_type"] == "CPU")


def is_opengl(adapter: Any) -> bool:
    return str(adapter.info["backend_type"]).startswith("OpenGL")


def choose(wanted: int | str | None, power_preference: str) -> Any | None:
    """The adapter with an index or a part of a description, or else the preferred one, or None if there are none."""
    adapters = all_adapters()
    wanted = os.environ.get("MLGRAPH_ADAPTER", "").strip() or None if wanted is None else wanted
    if wanted is None:
        frugal = [a for a in adapters if a.info["adapter_type"] == "IntegratedGPU" and power_preference == "low-power"]
        return next(iter(frugal + adapters), None)
    text = str(wanted).casefold()
    if text.isdecimal() and int(text) < len(adapters):
        return adapters[int(text)]
    # A short number is an index. A long one, such as 4090, is part of a name.
    if not (text.lstrip("-").isdecimal() and len(text) < 3):
        for adapter in adapters:
            if text in describe(adapter).casefold():
                return adapter
    listed = "; ".join(f"{index}: {describe(adapter)}" for index, adapter in enumerate(adapters))
    raise NotSupportedError(f"no adapter matches {wanted!r}. " + (f"There are {listed}" if listed else driver_advice()))


def driver_advice() -> str:
    if sys.platform == "darwin":
        return "mlgraph needs Metal, which some virtual machines do not provide."
    if sys.platform == "win32":
        return "Install your GPU's current driver, which provides Direct3D 12 and Vulkan."
    return (
        "Install your GPU's Vulkan driver and loader or, with no GPU, the software driver lavapipe: "
        "`apt install mesa-vulkan-drivers libvulkan1` or `dnf install mesa-vulkan-drivers vulkan-loader`."
    )
