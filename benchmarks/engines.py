"""The engines that are compared. Those that run ONNX files are imported only when a session opens."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Feeds: TypeAlias = dict[str, np.ndarray]
Runner: TypeAlias = Callable[[Feeds], Sequence[np.ndarray]]

# The WebGPU implementation under each of our engines.
OURS = {"mlgraph": "wgpu", "mlgraph-dawn": "dawn"}
CUDA, LLAMA_CPP = "cuda-graph", "llama.cpp"

_CAPTURE_OPTIONS = {"enableGraphCapture": "1", "enableInt64": "1", "validationMode": "disabled"}


def environment(engine: str, caches: str) -> dict[str, str]:
    """The variables that choose an engine, and move our programs and NVIDIA's and Mesa's shaders to one folder."""
    moved = dict.fromkeys(("MLGRAPH_CACHE", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR"), caches)
    return moved | ({"MLGRAPH_WEBGPU": OURS[engine]} if engine in OURS else {})


def preload(engine: str) -> None:
    """Bring an engine's files, and the driver's, into the system's cache, so that no timed start pays for the disk."""
    import onnx.parser

    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) {y = Relu(x)}'
    )
    open_session(engine, model.SerializeToString()).run(None, {"x": np.ones(4, np.float32)})


def open_session(engine: str, model: Path | bytes) -> Any:
    if engine in OURS:
        import onnx_frontend

        return onnx_frontend.InferenceSession(model)

    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if engine != "ort-cpu":
        import onnxruntime_ep_webgpu as plugin

        onnxruntime.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
        devices = [x for x in onnxruntime.get_ep_devices() if x.ep_name == plugin.get_ep_name()]
        if not devices:
            raise RuntimeError("ONNX Runtime's WebGPU provider finds no GPU")
        options.enable_mem_pattern = engine != "ort-capture"
        options.add_provider_for_devices(devices[:1], _CAPTURE_OPTIONS if engine == "ort-capture" else {})
    return onnxruntime.InferenceSession(model, options)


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
