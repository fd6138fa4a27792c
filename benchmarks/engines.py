"""The runtimes that are compared. All have onnxruntime's interface, and are imported only when a session opens."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Feeds: TypeAlias = dict[str, np.ndarray]
Runner: TypeAlias = Callable[[Feeds], Sequence[np.ndarray]]

_CAPTURE_OPTIONS = {"enableGraphCapture": "1", "enableInt64": "1", "validationMode": "disabled"}


def open_session(engine: str, path: Path) -> Any:
    if engine.startswith("mlgraph"):
        os.environ["MLGRAPH_WEBGPU"] = "dawn" if engine == "mlgraph-dawn" else "wgpu"
        import onnx_frontend

        return onnx_frontend.InferenceSession(path)

    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if engine != "ort-cpu":
        import onnxruntime_ep_webgpu as plugin

        onnxruntime.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
        device = next(x for x in onnxruntime.get_ep_devices() if x.ep_name == plugin.get_ep_name())
        options.enable_mem_pattern = engine != "ort-capture"
        options.add_provider_for_devices([device], _CAPTURE_OPTIONS if engine == "ort-capture" else {})
    return onnxruntime.InferenceSession(path, options)


def device_value(session: Any, engine: str, like: np.ndarray) -> Any:
    """An OrtValue on the engine's device, with the shape and type of an array."""
    return session.create_ortvalue_from_shape_and_type(
        like.shape, like.dtype, "cpu" if engine == "ort-cpu" else "webgpu"
    )


def runner(session: Any, engine: str, feeds: Feeds, outputs: Sequence[np.ndarray]) -> Runner:
    """Arrays in, arrays out. Graph capture replays one recording, so it needs fixed buffers like these examples."""
    if engine != "ort-capture":
        return lambda feeds: session.run(None, feeds)
    binding, held = session.io_binding(), {name: device_value(session, engine, x) for name, x in feeds.items()}
    for name, value in held.items():
        binding.bind_ortvalue_input(name, value)
    for declared, like in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(declared.name, device_value(session, engine, like))

    def replay(feeds: Feeds) -> Sequence[np.ndarray]:
        for name, value in held.items():
            value.update_inplace(feeds[name])
        session.run_with_iobinding(binding)
        return list(binding.copy_outputs_to_cpu())

    return replay
