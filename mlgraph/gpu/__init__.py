"""The only importer of wgpu: adapters, buffers, pipelines and submission."""

from typing import Any

from mlgraph.backend import Backend


def open_backend(device: Any, adapter: int | str | None, power_preference: str) -> Backend | None:
    return None


def driver_advice() -> str:
    return ""
