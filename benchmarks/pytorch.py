"""PyTorch's part: it makes the models and their references, and replays them as CUDA graphs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch

from benchmarks.engines import Feeds

_WARM_UP = 3


def seeded(build: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    """Build a module with the same weights in every process. A CUDA device, if there is one, does so far sooner."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = False  # its choices would vary the statistics of batch norms
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with device:
        return build().to(device)


@torch.no_grad()
def evaluate(module: torch.nn.Module, feeds: Feeds) -> np.ndarray:
    return module(*_tensors(module, feeds))[0].cpu().numpy()


@torch.no_grad()
def export(module: torch.nn.Module, example: Feeds, axes: Mapping[str, Mapping[int, str]], path: Path) -> None:
    # As transformers exports it by default, attention has a node that ONNX Runtime's WebGPU provider leaves to the CPU.
    if hasattr(module.network, "set_attn_implementation"):
        module.network.set_attn_implementation("eager")
    options = {"input_names": list(example), "dynamic_axes": axes, "opset_version": 17, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, _tensors(module, example), path, **options)


class CudaGraph:
    """A recording of a module's kernels, so that a call costs its transfers and one launch, with no Python between."""

    @torch.no_grad()
    def __init__(self, module: torch.nn.Module, example: Feeds) -> None:
        if not torch.cuda.is_available():
            raise RuntimeError("PyTorch finds no CUDA device")
        torch.backends.cudnn.benchmark = True
        self._module = module  # the recording holds only the addresses of its weights
        self._inputs, self._graph = _tensors(module, example), torch.cuda.CUDAGraph()
        # Some networks make constants as they run, and a recording cannot copy those from the host.
        with self._inputs[0].device:
            for _ in range(_WARM_UP):  # cuDNN times its algorithms on the first call
                module(*self._inputs)
            with torch.cuda.graph(self._graph):
                self._outputs = module(*self._inputs)

    def __call__(self, feeds: Feeds) -> list[np.ndarray]:
        for tensor, array in zip(self._inputs, feeds.values(), strict=True):
            tensor.copy_(torch.from_numpy(array))
        self._graph.replay()
        return [y.cpu().numpy() for y in self._outputs]


def _tensors(module: torch.nn.Module, feeds: Feeds) -> tuple[torch.Tensor, ...]:
    """Copies of the feeds on the module's device, with floats in its type."""
    weight = next(module.parameters())
    return tuple(
        torch.tensor(x, device=weight.device, dtype=weight.dtype if x.dtype.kind == "f" else None)
        for x in feeds.values()
    )
