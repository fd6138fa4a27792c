"""onnxruntime's interface, and the engine behind it. Each module is imported when it is first used."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx_frontend.session import engine, io_binding, loader, metadata, ort_value

__all__ = ["engine", "io_binding", "loader", "metadata", "ort_value"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
