"""Reaches the installed onnxruntime, even while its name belongs to the stand-in."""

from __future__ import annotations

import builtins
import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from mlgraph.workers import Lock

# The origin of the stand-in's modules.
REPLACED = "onnx_frontend"

_CAPI = "onnxruntime.capi"
_ALIAS = "_real_onnxruntime_capi"
_loading = Lock()


def is_replaced(module: ModuleType) -> bool:
    return getattr(module.__spec__, "origin", None) == REPLACED


def load() -> ModuleType | None:
    """A module with onnxruntime's own classes and functions, or None if it is not installed or cannot be imported."""
    try:
        package = importlib.import_module("onnxruntime")
        with _loading.held:
            return _load_under_alias() if is_replaced(package) else package
    except ImportError:
        return None


@functools.cache
def _load_under_alias() -> ModuleType:
    """Lending it the name for a moment would be simpler, but another thread might then import the wrong one."""
    package = sys.modules[_ALIAS] = module_from_spec(ModuleSpec(_ALIAS, None, is_package=True))
    package.__path__ = list(sys.modules[_CAPI].__path__)
    native = importlib.import_module(f"{_ALIAS}._pybind_state")

    def aliased_import(name: str, *arguments: Any) -> ModuleType:
        return __import__(name.replace(_CAPI, _ALIAS), *arguments)

    spec = find_spec(f"{_ALIAS}.onnxruntime_inference_collection")
    if spec is None or spec.loader is None:
        raise ImportError("this onnxruntime keeps its sessions elsewhere")
    wrappers = sys.modules[spec.name] = module_from_spec(spec)
    vars(wrappers)["__builtins__"] = vars(builtins) | {"__import__": aliased_import}
    spec.loader.exec_module(wrappers)
    for module in (native, wrappers):
        vars(package).update({name: value for name, value in vars(module).items() if not name.startswith("_")})
    return package
