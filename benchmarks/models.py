"""Workloads of fixed shape: real architectures with seeded random weights, so nothing is downloaded."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.engines import Feeds, Runner
from tests.models import inputs, networks


class Model(NamedTuple):
    network: Callable[[], Any]
    inputs: Mapping[str, inputs.Input]
    output: str
    is_half: bool = False

    def feeds(self, seed: int) -> Feeds:
        arrays = inputs.feeds(self.inputs, {}, seed)
        return {name: x.astype(np.float16) if self.is_half and x.dtype.kind == "f" else x for name, x in arrays.items()}

    def in_pytorch(self, *, half: bool) -> tuple[Any, Runner]:
        """The module, on a CUDA device if there is one, and a function that runs it from arrays to arrays."""
        import torch

        torch.manual_seed(0)
        torch.backends.cudnn.allow_tf32 = False
        device, dtype = "cuda" if torch.cuda.is_available() else "cpu", torch.float16 if half else torch.float32
        module = networks.positional(self.network(), list(self.inputs), [self.output]).to(device, dtype)

        @torch.no_grad()
        def run(feeds: Feeds) -> list[np.ndarray]:
            tensors = (torch.from_numpy(x).to(device) for x in feeds.values())
            return [y.cpu().numpy() for y in module(*(x.to(dtype) if x.is_floating_point() else x for x in tensors))]

        return module, run

    def make(self, path: Path) -> None:
        """Write the ONNX file and, beside it, PyTorch's float32 results for the first feeds."""
        import torch

        module, run = self.in_pytorch(half=False)
        np.save(path.with_suffix(".npy"), run(self.feeds(0))[0])
        # Exported as it comes, attention has a node that ONNX Runtime's WebGPU provider leaves to the CPU.
        module.network.set_attn_implementation("eager")
        device = next(module.parameters()).device
        example = tuple(torch.from_numpy(x).to(device) for x in self.feeds(0).values())
        with torch.no_grad():
            module = module.half() if self.is_half else module
            torch.onnx.export(module, example, path, input_names=list(self.inputs), opset_version=17, dynamo=False)


def _images(network: Callable[[bool], Any], batch: int, side: int = 224, output: str = "logits") -> Model:
    return Model(lambda: network(False), {"pixel_values": inputs.normal(batch, 3, side, side)}, output)


def _mobilenet(_: bool) -> Any:
    return networks.transformer("MobileNetV2ForImageClassification", num_labels=1000, tf_padding=False)


def _bert(batch: int) -> Model:
    tokens = {"input_ids": inputs.ids(30_000, batch, 128), "attention_mask": inputs.mask(batch, 128)}
    return Model(lambda: networks.transformer("BertModel"), tokens, "last_hidden_state")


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
}
