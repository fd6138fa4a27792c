"""Makes `import onnxruntime` give this runtime."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import sys

from mlgraph import InvalidStateError

# The release whose Python interface this runtime follows. Libraries compare it with the least that they need.
ONNXRUNTIME_VERSION = "1.32.0"

_SUBMODULES = ("backend", "capi", "capi.onnxruntime_pybind11_state")


def replace_onnxruntime() -> None:
    """From now on, in this process, `import onnxruntime` gives this runtime. Call it before importing its users.

    onnxruntime need not be installed.
    """
    runtime = importlib.import_module("onnx_frontend")
    if (imported := sys.modules.get("onnxruntime")) is not None:
        if getattr(imported, "InferenceSession", None) is runtime.InferenceSession:
            return
        raise InvalidStateError(
            "onnxruntime is already imported, and whatever imported it would go on using it: "
            "call replace_onnxruntime() before those imports"
        )
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("onnxruntime", None, is_package=True))
    submodules = {name: importlib.import_module(f"onnx_frontend.{name}") for name in _SUBMODULES}
    vars(module).update({name: getattr(runtime, name) for name in runtime.__all__})
    vars(module).update(__version__=ONNXRUNTIME_VERSION, backend=submodules["backend"])
    sys.modules.update({f"onnxruntime.{name}": submodule for name, submodule in submodules.items()}, onnxruntime=module)
