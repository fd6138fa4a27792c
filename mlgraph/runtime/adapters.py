"""Finding an adapter, and telling the compiler what it can do."""

from __future__ import annotations

import importlib.util
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator

from mlgraph import shader_compilers
from mlgraph.device_profiles import AMD, NVIDIA
from mlgraph.errors import NotSupportedError
from mlgraph.runtime import profile_store, webgpu
from mlgraph.runtime.webgpu.adapter import Abilities, Adapter, adapters_of
from mlgraph.target import SOFTWARE_ITERATIONS, Target

_BY_PERFORMANCE = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
# The matrix units of other makers have shapes or types that our kernels cannot use.
_VENDORS_OF_MATRIX_UNITS = (NVIDIA, AMD)


def all_adapters() -> Iterator[Adapter]:
    """Fastest first. A GPU that several interfaces or drivers show comes once for each, with one index."""
    devices: list[list[Adapter]] = []
    for adapter in _listed():
        shown = [views for views in devices if _may_be_another_view(adapter, views)]
        # OpenGL gives no model number, but its name may hold the model's.
        views = min(shown, key=lambda views: views[0].name not in adapter.name, default=[])
        adapter.index = views[0].index if views else len(devices)
        if not views:
            devices.append(views)
        views.append(adapter)
        yield adapter


def _listed() -> Iterator[Adapter]:
    """Starting OpenGL is slow, so it waits until the GPUs of modern interfaces have been passed over."""
    api = webgpu.implementation(_named_implementation() or "wgpu")
    modern = _fastest_first(adapters_of(api, opengl=False))
    yield from _on_dawn_where_better([adapter for adapter in modern if not adapter.is_software])
    yield from _fastest_first([*(adapter for adapter in modern if adapter.is_software), *adapters_of(api, opengl=True)])


def _may_be_another_view(adapter: Adapter, views: list[Adapter]) -> bool:
    """Whether it may be the GPU that those adapters show. One driver lists each of its GPUs once."""
    first = views[0]
    if adapter.backend.startswith("OpenGL"):
        is_alike = adapter.vendor_id == first.vendor_id and not (adapter.is_software or first.is_software)
    else:
        is_alike = adapter.hardware[:2] == first.hardware[:2]
    return is_alike and all((view.backend, view.driver) != (adapter.backend, adapter.driver) for view in views)


def would_gain_from_dawn(adapter: Adapter) -> bool:
    """Whether it may have matrix units, which only the absent package could reach."""
    return _may_have_matrix_units(adapter) and not _has_dawn()


def _named_implementation() -> str:
    name = os.environ.get("MLGRAPH_WEBGPU", "").strip().lower()
    if name and name not in webgpu.NAMES:
        raise NotSupportedError(f"MLGRAPH_WEBGPU is {name!r}, but must be wgpu or dawn")
    return name


def _has_dawn() -> bool:
    return importlib.util.find_spec("wgpudawn") is not None


def _may_have_matrix_units(adapter: Adapter) -> bool:
    return adapter.backend == "Vulkan" and not adapter.is_software and adapter.vendor_id in _VENDORS_OF_MATRIX_UNITS


def _on_dawn_where_better(gpus: list[Adapter]) -> Iterator[Adapter]:
    """wgpu's list, in which Dawn's adapter stands for each GPU whose matrix units it reaches. So indices stay put."""
    others: list[Adapter] = []
    if any(map(_may_have_matrix_units, gpus)) and not _named_implementation() and _has_dawn():
        try:
            others = adapters_of(webgpu.implementation("dawn"), opengl=False)
        except (ImportError, OSError) as error:
            logging.getLogger("mlgraph").warning("wgpudawn does not load, so matrix units go unused: %s", error)
    for gpu in gpus:
        twin = next((other for other in others if other.hardware == gpu.hardware), None)
        others = [other for other in others if other is not twin]  # equal GPUs are listed in the same order
        yield twin if twin and matrix_unit(twin, twin.abilities) else gpu


def _fastest_first(adapters: list[Adapter]) -> list[Adapter]:
    return sorted(adapters, key=lambda adapter: _BY_PERFORMANCE.index(adapter.kind))


def choose(adapters: Iterable[Adapter], wanted: int | str | None, power_preference: str = "default") -> Adapter | None:
    """The adapter with an index or a part of a description, or else the preferred one, if there is any."""
    if wanted is None:
        if power_preference == "low-power":
            adapters = sorted(adapters, key=lambda adapter: adapter.kind != "IntegratedGPU")
        return next(iter(adapters), None)
    # A short number is an index. A long one, such as 4090, is part of a name. 1:d3d12 is both.
    text = str(wanted).casefold()
    index, part = found.groups("") if (found := re.fullmatch(r"(-?\d{1,2})(?:: ?(.*))?", text)) else ("", text)
    return next((x for x in adapters if (not index or x.index == int(index)) and part in str(x).casefold()), None)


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
    compiler = shader_compiler(adapter)
    return Target(
        profile=profile_store.profile_of(adapter),
        storage_buffers=min(abilities.storage_buffers, 28),
        shard_bytes=1 << min(abilities.buffer_bytes, 1 << 31).bit_length() - 1,
        workgroup_bytes=abilities.workgroup_bytes,
        workgroup_threads=min(abilities.workgroup_threads, compiler.most_threads),
        max_iterations=SOFTWARE_ITERATIONS if adapter.is_software else 1 << 31,
        matrix_side=side,
        subgroup_sizes=(subgroup_sizes[0], subgroup_sizes[1]),
        is_robust=adapter.api.is_robust and compiler.is_robust,
        shader_compiler=compiler,
    )


def shader_compiler(adapter: Adapter) -> shader_compilers.ShaderCompiler:
    if adapter.backend == "D3D12":
        return shader_compilers.DXC if adapter.api.dxc else shader_compilers.FXC
    if sys.platform == "darwin":  # where Vulkan, too, is translated to Metal
        return shader_compilers.METAL
    is_known = (adapter.vendor_id == NVIDIA and adapter.backend == "Vulkan") or adapter.name.startswith("llvmpipe")
    return shader_compilers.ANY_DRIVER._replace(rounds_halves=is_known)


def is_thread_safe(adapter: Adapter, abilities: Abilities) -> bool:
    """OpenGL has one context, and wgpu aborts if a thread waits long for it. Dawn locks only if asked to."""
    needs_feature = "locking" in adapter.api.features
    return not adapter.backend.startswith("OpenGL") and (not needs_feature or "locking" in abilities.features)
