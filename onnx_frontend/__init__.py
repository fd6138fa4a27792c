"""An ONNX runtime on mlgraph, with onnxruntime's interface."""

import importlib
from typing import TYPE_CHECKING, Any

from mlgraph import __version__
from onnx_frontend import capi
from onnx_frontend.errors import Fail, InvalidArgument, ModelError, UnsupportedError
from onnx_frontend.session.inference_session import InferenceSession
from onnx_frontend.session.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from onnx_frontend.session.providers import get_all_providers, get_available_providers, get_device, shared_context
from onnx_frontend.session.replacement import replace_onnxruntime

if TYPE_CHECKING:
    from onnx_frontend import ops, types
    from onnx_frontend.calls import NodeCall
    from onnx_frontend.export.exporter import export_model
    from onnx_frontend.importer import import_model
    from onnx_frontend.registry import on_host, translation
    from onnx_frontend.session.io_binding import IOBinding
    from onnx_frontend.session.metadata import ModelMetadata, NodeArg
    from onnx_frontend.session.ort_value import OrtValue
    from onnx_frontend.values import Typed, Varying

# The modules of the names that need onnx. They are imported on first use, which a session overlaps with the driver.
_LATER = {
    "NodeCall": "calls",
    "export_model": "export.exporter",
    "import_model": "importer",
    "on_host": "registry",
    "translation": "registry",
    "IOBinding": "session.io_binding",
    "ModelMetadata": "session.metadata",
    "NodeArg": "session.metadata",
    "OrtValue": "session.ort_value",
    "Typed": "values",
    "Varying": "values",
}

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "NodeCall",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "Typed",
    "UnsupportedError",
    "Varying",
    "__version__",
    "capi",
    "disable_telemetry_events",
    "export_model",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "import_model",
    "on_host",
    "ops",
    "preload_dlls",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "shared_context",
    "translation",
    "types",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_LATER.get(name, name)}")
    return getattr(module, name) if name in _LATER else module


def __dir__() -> list[str]:
    return [*globals(), *__all__]
