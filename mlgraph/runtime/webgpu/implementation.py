"""What differs between wgpu and Dawn."""

from __future__ import annotations

import abc
from pathlib import Path
from typing import Any

from mlgraph.runtime.webgpu.header import Functions


class Implementation(abc.ABC):
    """Handles are the addresses that the C interface gives."""

    name: str
    # Whether finishing a command buffer does the driver's encoding, or else submitting it does.
    encodes_when_finished = False
    c: Functions
    # The optional features that we ask for, by our own names.
    features: dict[str, int]
    # Whether its devices make an access outside a buffer harmless.
    is_robust = True
    # The copy of DXC that its Direct3D adapters use, if they do.
    dxc: Path | None = None

    @abc.abstractmethod
    def adapters(self, *, opengl: bool) -> list[int]:
        """The adapters of OpenGL, or else those of Vulkan, Metal and Direct3D."""

    @abc.abstractmethod
    def device_extensions(self) -> tuple[Any, Any]:
        """The structures to chain to a device's descriptor and to its limits, or None for either."""

    def matrix_units(self, adapter: int) -> list[tuple[int, int, int]]:
        """For each square float16 product with float32 sums: its side, and the least and most threads that share it."""
        return []

    @abc.abstractmethod
    def shader_module(self, device: int, descriptor: int, backend: str) -> int: ...

    @abc.abstractmethod
    def poll(self, device: int) -> None:
        """Call the callbacks of the work that has ended."""

    @abc.abstractmethod
    def tick_seconds(self, queue: int) -> float:
        """The unit of timestamp queries."""

    @abc.abstractmethod
    def python_layer(self) -> Any:
        """The package's module of Python classes, through which users share a device with us."""

    def users_errors(self) -> Any:
        """What captures the errors of a device that was opened through the Python layer, as `errors.Captures` does."""
        return self.python_layer().error_handler
