"""The only importer of wgpu: adapters, buffers, pipelines and submission."""

from __future__ import annotations

import functools
import logging
from typing import Any

from mlgraph.backend import Backend
from mlgraph.errors import NotSupportedError
from mlgraph.gpu import adapters
from mlgraph.gpu.api import wanted_features, wgpu
from mlgraph.gpu.backend import GpuBackend


def open_backend(device: Any, adapter: int | str | None, power_preference: str) -> Backend | None:
    """A backend on the user's device, or on a new one. None if the machine has no adapter."""
    if device is not None:
        if not isinstance(device, wgpu.GPUDevice):
            raise TypeError(f"create_context: device must be a wgpu.GPUDevice, not {type(device).__name__}")
        return GpuBackend(device)
    chosen = adapters.choose(adapter, power_preference)
    if chosen is None:
        return None
    if adapters.is_software(chosen):
        _say_software(adapters.describe(chosen))
    try:
        features = wanted_features(chosen)
        return GpuBackend(chosen.request_device_sync(required_features=features, required_limits=chosen.limits))
    except (wgpu.GPUError, RuntimeError) as error:
        raise NotSupportedError(f"could not open {adapters.describe(chosen)}: {error}") from error


@functools.cache
def _say_software(description: str) -> None:
    logging.getLogger("mlgraph").warning(
        "Shaders run on %s, a software driver that is far slower than a GPU.", description
    )
