"""Finding an adapter, telling what it can do, and opening it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from mlgraph.errors import NotSupportedError
from mlgraph.gpu import api, drivers
from mlgraph.target import Target

_BY_PERFORMANCE = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")


def all_adapters() -> Iterator[Any]:
    """Fastest first. Starting OpenGL is slow, so it waits until the GPUs of modern interfaces have been passed over."""
    modern = _fastest_first(_listed(opengl=False))
    yield from (adapter for adapter in modern if not is_software(adapter))
    yield from _fastest_first([*filter(is_software, modern), *_listed(opengl=True)])


def _listed(*, opengl: bool) -> list[Any]:
    """Mesa looks for a Wayland display, whose library prints an error if it has no folder to look in."""
    if sys.platform != "linux" or "XDG_RUNTIME_DIR" in os.environ:
        return drivers.adapters(opengl=opengl)
    os.environ["XDG_RUNTIME_DIR"] = "/nonexistent"
    try:
        return drivers.adapters(opengl=opengl)
    finally:
        os.environ.pop("XDG_RUNTIME_DIR", None)


def _fastest_first(adapters: list[Any]) -> list[Any]:
    return sorted(adapters, key=lambda adapter: _BY_PERFORMANCE.index(kind_of(adapter)))


def kind_of(adapter: Any) -> str:
    return next((kind for kind in _BY_PERFORMANCE if kind == adapter.info["adapter_type"]), "Unknown")


def describe(adapter: Any) -> str:
    return "{device} ({adapter_type}, {backend_type})".format(**adapter.info)


def is_software(adapter: Any) -> bool:
    return kind_of(adapter) == "CPU"


def is_opengl(adapter: Any) -> bool:
    return str(adapter.info["backend_type"]).startswith("OpenGL")


def choose(adapters: Iterable[Any], wanted: int | str | None, power_preference: str = "default") -> Any | None:
    """The adapter with an index or a part of a description, or else the preferred one, if there is any."""
    if wanted is None:
        if power_preference == "low-power":
            adapters = sorted(adapters, key=lambda adapter: kind_of(adapter) != "IntegratedGPU")
        return next(iter(adapters), None)
    text = str(wanted).casefold()
    # A short number is an index. A long one, such as 4090, is part of a name.
    if text.lstrip("-").isdecimal() and len(text) < 3:
        return next((adapter for index, adapter in enumerate(adapters) if index == int(text)), None)
    return next((adapter for adapter in adapters if text in describe(adapter).casefold()), None)


def target_of(adapter: Any, limits: dict[str, int], features: set[str]) -> Target:
    largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 31)
    matrix_side, subgroup_size = api.matrix_unit(adapter, features) or (0, 0)
    return Target(
        is_software=is_software(adapter),
        cores={"DiscreteGPU": 132, "CPU": 4}.get(kind_of(adapter), 16),
        storage_buffers=min(limits["max-storage-buffers-per-shader-stage"], 28),
        shard_bytes=1 << largest.bit_length() - 1,
        workgroup_bytes=limits["max-compute-workgroup-storage-size"],
        max_iterations=60_000 if is_software(adapter) else 1 << 31,
        matrix_side=matrix_side,
        subgroup_size=subgroup_size,
    )


def open_device(adapter: Any) -> Any:
    """A device with all of the adapter's limits."""
    try:
        return drivers.device(adapter, api.wanted_features(adapter))
    except (api.wgpu.GPUError, RuntimeError) as error:
        raise NotSupportedError(f"could not open {describe(adapter)}: {error}") from error
