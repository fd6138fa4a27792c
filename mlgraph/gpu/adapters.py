"""Finding and choosing an adapter."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import frozen

from mlgraph.errors import NotSupportedError
from mlgraph.gpu.api import wgpu

_BY_PERFORMANCE = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")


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
    found = _all()
    default = _choose_from(found, _wanted(None), "default")
    return [
        AdapterInfo(
            index=index,
            name=adapter.info["device"],
            kind=adapter.info["adapter_type"],
            backend=adapter.info["backend_type"],
            features=tuple(sorted(adapter.features)),
            limits=dict(adapter.limits),
            is_default=adapter is default,
        )
        for index, adapter in enumerate(found)
    ]


def _all() -> list[Any]:
    """OpenGL comes after the modern interface to the same kind of hardware."""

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
    found, wanted = _all(), _wanted(wanted)
    chosen = _choose_from(found, wanted, power_preference)
    if chosen is None and wanted is not None:
        listed = "; ".join(f"{index}: {describe(adapter)}" for index, adapter in enumerate(found))
        raise NotSupportedError(
            f"no adapter matches {wanted!r}. " + (f"There are {listed}" if listed else driver_advice())
        )
    return chosen


def _wanted(given: int | str | None) -> int | str | None:
    return os.environ.get("MLGRAPH_ADAPTER", "").strip() or None if given is None else given


def _choose_from(found: Sequence[Any], wanted: int | str | None, power_preference: str) -> Any | None:
    if wanted is None:
        frugal = [a for a in found if a.info["adapter_type"] == "IntegratedGPU" and power_preference == "low-power"]
        return next(iter([*frugal, *found]), None)
    text = str(wanted).casefold()
    # A short number is an index. A long one, such as 4090, is part of a name.
    if text.lstrip("-").isdecimal() and len(text) < 3:
        return found[int(text)] if 0 <= int(text) < len(found) else None
    return next((adapter for adapter in found if text in describe(adapter).casefold()), None)


def driver_advice() -> str:
    if sys.platform == "darwin":
        return "mlgraph needs Metal, which some virtual machines do not provide."
    if sys.platform == "win32":
        return "Install your GPU's current driver, which provides Direct3D 12 and Vulkan."
    return (
        "Install your GPU's Vulkan driver and loader or, with no GPU, the software driver lavapipe: "
        "`apt install mesa-vulkan-drivers libvulkan1` or `dnf install mesa-vulkan-drivers vulkan-loader`."
    )
