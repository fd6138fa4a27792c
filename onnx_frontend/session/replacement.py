"""Makes `import onnxruntime` give this runtime."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from mlgraph import InvalidStateError
from onnx_frontend.session import real_onnxruntime

# The release whose Python interface this runtime follows. Libraries compare it with the least that they need.
ONNXRUNTIME_VERSION = "1.32.0"


def replace_onnxruntime() -> None:
    """From now on, in this process, `import onnxruntime` gives this runtime. Call it before importing its users.

    onnxruntime need not be installed. If it is, its tools stay importable, and it runs the models that we cannot.
    """
    if (imported := sys.modules.get("onnxruntime")) is not None:
        if real_onnxruntime.is_replaced(imported):
            return
        raise InvalidStateError(
            "onnxruntime is already imported, and whatever imported it would go on using it: "
            "call replace_onnxruntime() before those imports"
        )
    runtime, backend, exceptions, stand_in = (
        importlib.import_module(f"onnx_frontend{name}")
        for name in ("", ".backend", ".capi.onnxruntime_pybind11_state", ".session.stand_in")
    )
    names = {name: getattr(module, name) for module in (runtime, stand_in) for name in module.__all__}
    names["__version__"] = ONNXRUNTIME_VERSION
    errors = {name: getattr(exceptions, name) for name in exceptions.__all__}
    installed = find_spec("onnxruntime")
    folders = list(installed.submodule_search_locations or ()) if installed else []

    package = _register("onnxruntime", names, folders)
    package.__file__ = installed.origin if installed else None
    _register("onnxruntime.capi", {}, [f"{folder}/capi" for folder in folders])
    for name in ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection"):
        _register(f"onnxruntime.capi.{name}", names | errors)
    vars(package)["backend"] = sys.modules["onnxruntime.backend"] = backend


def _register(name: str, contents: Mapping[str, Any], folders: Sequence[str] | None = None) -> ModuleType:
    """Add a module, which is a package if it has `folders`. A name that it lacks is the real onnxruntime's."""
    spec = ModuleSpec(name, None, origin=real_onnxruntime.REPLACED)
    spec.submodule_search_locations = None if folders is None else list(folders)
    module = sys.modules[name] = module_from_spec(spec)

    def missing(attribute: str) -> Any:
        is_submodule = folders is not None and find_spec(f"{name}.{attribute}") is not None
        real = None if is_submodule or attribute.startswith("_") else real_onnxruntime.load()
        if not hasattr(real, attribute) or real is None:
            raise AttributeError(f"module {name!r}, which onnx_frontend replaces, has no attribute {attribute!r}")
        return getattr(real, attribute)

    vars(module).update(contents, __getattr__=missing)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module
