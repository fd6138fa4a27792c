"""Finding an adapter, and telling the compiler what it can do."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from mlgraph.errors import NotSupportedError
from mlgraph.runtime import webgpu
from mlgraph.runtime.webgpu.adapter import Abilities, Adapter, adapters_of
from mlgraph.target import Target

_BY_PERFORMANCE = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")


def all_adapters() -> Iterator[Adapter]:
    """Fastest first. Starting OpenGL is slow, so it waits until the GPUs of modern interfaces have been passed over."""
    name = os.environ.get("MLGRAPH_WEBGPU", "").strip().lower() or "wgpu"
    if name not in webgpu.NAMES:
        raise NotSupportedError(f"MLGRAPH_WEBGPU is {name!r}, but must be wgpu or dawn")
    api = webgpu.implementation(name)
    modern = _fastest_first(adapters_of(api, opengl=False))
    yield from (adapter for adapter in modern if not adapter.is_software)
    yield from _fastest_first([*(adapter for adapter in modern if adapter.is_software), *adapters_of(api, opengl=True)])


def _fastest_first(adapters: list[Adapter]) -> list[Adapter]:
    return sorted(adapters, key=lambda adapter: _BY_PERFORMANCE.index(adapter.kind))


def choose(adapters: Iterable[Adapter], wanted: int | str | None, power_preference: str = "default") -> Adapter | None:
    """The adapter with an index or a part of a description, or else the preferred one, if there is any."""
    if wanted is None:
        if power_preference == "low-power":
            adapters = sorted(adapters, key=lambda adapter: adapter.kind != "IntegratedGPU")
        return next(iter(adapters), None)
    text = str(wanted).casefold()
    # A short number is an index. A long one, such as 4090, is part of a name.
    if text.lstrip("-").isdecimal() and len(text) < 3:
        return next((adapter for index, adapter in enumerate(adapters) if index == int(text)), None)
    return next((adapter for adapter in adapters if text in str(adapter).casefold()), None)


def matrix_unit(adapter: Adapter, abilities: Abilities) -> tuple[int, int, int] | None:
    """The side of the largest product that our kernels can use, and the least and most threads that share it."""
    units = (
        adapter.api.matrix_units(adapter.handle) if abilities.features >= {"matrices", "float16", "subgroups"} else []
    )
    return max(
        ((side, least, most) for side, least, most in units if side in (8, 16) and side <= least <= most <= 64),
        default=None,
    )


def target_of(adapter: Adapter, abilities: Abilities) -> Target:
    side, *subgroup_sizes = matrix_unit(adapter, abilities) or (0, 0, 0)
    return Target(
        is_software=adapter.is_software,
        cores={"DiscreteGPU": 132, "CPU": 4}.get(adapter.kind, 16),
        storage_buffers=min(abilities.storage_buffers, 28),
        shard_bytes=1 << min(abilities.buffer_bytes, 1 << 31).bit_length() - 1,
        workgroup_bytes=abilities.workgroup_bytes,
        max_iterations=60_000 if adapter.is_software else 1 << 31,
        matrix_side=side,
        subgroup_sizes=(subgroup_sizes[0], subgroup_sizes[1]),
        is_robust=adapter.api.is_robust,
    )


def is_thread_safe(adapter: Adapter, abilities: Abilities) -> bool:
    """OpenGL has one context, and wgpu aborts if a thread waits long for it. Dawn locks only if asked to."""
    needs_feature = "locking" in adapter.api.features
    return not adapter.backend.startswith("OpenGL") and (not needs_feature or "locking" in abilities.features)
