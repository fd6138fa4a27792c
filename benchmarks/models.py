"""Workloads timed at one shape: real architectures with seeded random weights, so nothing is downloaded."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from benchmarks import engines
from benchmarks.engines import CUDA, LLAMA_CPP, OURS, Feeds, Runner
from benchmarks.figures import Figures, accuracy, host_memory, median_seconds
from tests.models import inputs, networks
from tests.models.distance import relative_error

# The size of every named axis during an export. Small sizes trace sooner, and give the same file.
_TRACED_SIZE = 16


class Model(NamedTuple):
    network: Callable[[], Any]
    inputs: Mapping[str, inputs.Input]
    output: str
    is_half: bool = False
    # The sizes at which its named axes are timed.
    sizes: Mapping[str, int] = MappingProxyType({})

    def runs_on(self, engine: str) -> bool:
        """ONNX Runtime cannot capture a graph that computes shapes on the CPU, as one with named axes does."""
        return engine != LLAMA_CPP and not (engine == "ort-capture" and self.sizes)

    def feeds(self, seed: int, sizes: Mapping[str, int] | None = None) -> Feeds:
        arrays = inputs.feeds(self.inputs, sizes or self.sizes, seed)
        return {name: x.astype(self._dtype) if x.dtype.kind == "f" else x for name, x in arrays.items()}

    def make(self, path: Path) -> None:
        """Write the ONNX file and, beside it, PyTorch's float32 result for the first feeds."""
        from benchmarks import pytorch

        module = self._module()
        np.save(path.with_suffix(".npy"), pytorch.evaluate(module, self.feeds(0)))
        example = self.feeds(0, {name: min(size, _TRACED_SIZE) for name, size in self.sizes.items()})
        axes = {name: x.named_axes for name, x in self.inputs.items()}
        pytorch.export(module.half() if self.is_half else module, example, axes, path)

    def measure(self, engine: str, path: Path) -> Figures:
        if engine == CUDA:
            from benchmarks import pytorch

            module = self._module()
            return self._timed(pytorch.CudaGraph(module.half() if self.is_half else module, self.feeds(1)), path)
        session, run, seconds = self._start(engine, path)
        figures = self._timed(run, path) | {"first_start_s": seconds} | host_memory()
        return figures | ({"device_mb": session.context.usage["bytes"] / 1e6} if engine in OURS else {})

    def restart(self, engine: str, path: Path) -> Figures:
        """For a new process that finds the caches as `measure` left them."""
        return {"second_start_s": self._start(engine, path)[-1]}

    @property
    def _dtype(self) -> type[np.floating]:
        return np.float16 if self.is_half else np.float32

    def _module(self) -> Any:
        from benchmarks import pytorch

        return pytorch.seeded(lambda: networks.positional(self.network(), list(self.inputs), [self.output]))

    def _start(self, engine: str, path: Path) -> tuple[Any, Runner, float]:
        """The session, its runner, and the time from before the import to the end of the first call."""
        feeds, output = self.feeds(1), np.load(path.with_suffix(".npy")).astype(self._dtype)
        start = time.perf_counter()
        session = engines.open_session(engine, path)
        run = engines.runner(session, engine, feeds, [output])
        run(feeds)
        return session, run, time.perf_counter() - start

    def _timed(self, run: Runner, path: Path) -> Figures:
        feeds = [self.feeds(seed) for seed in (0, 1)]
        seconds = median_seconds(lambda turn: run(feeds[turn % 2]))
        # Engines start on the other feeds, so one that replays a stale input does not pass.
        error = relative_error(run(feeds[0])[0], np.load(path.with_suffix(".npy")))
        return {"ms": 1e3 * seconds} | accuracy(error, is_rounded=self.is_half)


def _images(network: Callable[[bool], Any], batch: int, side: int = 224, output: str = "logits") -> Model:
    return Model(lambda: network(False), {"pixel_values": inputs.normal(batch, 3, side, side)}, output)


def _mobilenet(_: bool) -> Any:
    return networks.transformer("MobileNetV2ForImageClassification", num_labels=1000, tf_padding=False)


def _bert(batch: int) -> Model:
    tokens = {"input_ids": inputs.ids(30_000, batch, 128), "attention_mask": inputs.mask(batch, 128)}
    return Model(lambda: networks.transformer("BertModel"), tokens, "last_hidden_state")


def denoiser(network: Callable[[bool], Any], text_width: int, side: int) -> Model:
    """One step of Stable Diffusion with classifier-free guidance, which doubles the batch."""
    given = {
        "sample": inputs.normal("batch", 4, "height", "width"),
        "timestep": inputs.given([981]),
        "encoder_hidden_states": inputs.normal("batch", 77, text_width),
    }
    sizes = {"batch": 2, "height": side, "width": side}
    return Model(lambda: network(False), given, "sample", is_half=True, sizes=sizes)


MODELS = {
    "mobilenetv2": _images(_mobilenet, 1),
    "resnet50": _images(networks.resnet50, 1),
    "resnet50-b32": _images(networks.resnet50, 32),
    "resnet50-b32-f16": _images(networks.resnet50, 32)._replace(is_half=True),
    "bert": _bert(1),
    "bert-b16": _bert(16),
    "bert-b16-f16": _bert(16)._replace(is_half=True),
    "vit": _images(networks.vit, 1),
    "clip-text": Model(
        lambda: networks.sd_text_encoder(False), {"input_ids": inputs.ids(49_408, 1, 77)}, "last_hidden_state"
    ),
    "sam-encoder": _images(networks.sam_encoder, 1, 1024, "last_hidden_state"),
    "sd-unet-f16": denoiser(networks.sd_unet, 768, 64),
}
