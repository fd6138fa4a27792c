"""ONNX files made from PyTorch networks, by either of its exporters."""

import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from attrs import field, frozen
from attrs.validators import min_len

from tests.models.distance import relative_error
from tests.models.inputs import Input, feeds
from tests.models.networks import positional
from tests.models.references import Reference, Run, exact_run, onnxruntime_session

EXPORTERS = ("torchscript", "dynamo")
AXES = ("named", "fixed")


@frozen
class Export:
    network: Callable
    inputs: Mapping[str, Input]
    outputs: Sequence[str]
    # With named axes, it is exported at the first of these, and one session runs them all.
    sizes: Sequence[Mapping[str, int]] = field(validator=min_len(2))
    # The sizes of the export with fixed axes, if they are not the first of `sizes`.
    fixed: Mapping[str, int] | None = None
    # What the network must be told in order to take any size.
    named_options: Mapping[str, object] = field(factory=dict)
    is_half: bool = False
    exporters: Sequence[str] = EXPORTERS

    def prepare(self, stem, source, axes, offline):
        import torch

        torch.manual_seed(0)
        is_named = axes == "named"
        options = self.named_options if is_named else {}
        module = positional(self.network(not offline), list(self.inputs), self.outputs, **options)
        inputs = [feeds(self.inputs, sizes) for sizes in (self.sizes if is_named else [self.fixed or self.sizes[0]])]
        path = f"{stem}.onnx"
        if self.is_half:
            runs = _half_runs(module, inputs)
            self._export(module, runs[0].feeds, path, source, is_named)
            return Reference(path, runs)
        self._export(module, inputs[0], path, source, is_named)
        session = onnxruntime_session(path)
        return Reference(path, [exact_run(x, session.run(None, x)) for x in inputs])

    def _export(self, module, example, path, exporter, is_named):
        import torch

        axes = {name: x.named_axes if is_named else {} for name, x in self.inputs.items()}
        if exporter == "dynamo":
            options = {"dynamo": True, "dynamic_shapes": (tuple(axes.values()),) if is_named else None}
        else:
            options = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
        outputs = [f"output.{name}" if name in self.inputs else name for name in self.outputs]
        names = {"input_names": list(self.inputs), "output_names": outputs}
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, _tensors(module, example), path, verbose=False, **names, **options)


def _tensors(module, arrays):
    import torch

    return tuple(torch.from_numpy(x).to(next(module.parameters()).device) for x in arrays.values())


def _half_runs(module, inputs):
    """Turns the module to float16. The reference is PyTorch in float32 on the same rounded weights and inputs, and
    twice the error of PyTorch's own float16 is allowed: onnxruntime's CPU provider has no float16 arithmetic.
    """
    import torch

    def outputs(dtype):
        module.to("cuda" if torch.cuda.is_available() else "cpu", dtype)
        with torch.no_grad():
            results = [module(*(x.to(dtype) for x in _tensors(module, arrays))) for arrays in halves]
        return [[y.cpu().numpy() for y in ys] for ys in results]

    torch.backends.cudnn.allow_tf32 = False
    halves = [{name: x.astype(np.float16) for name, x in arrays.items()} for arrays in inputs]
    module.half()
    return [
        Run(arrays, exact, [2 * relative_error(*pair) for pair in zip(rounded, exact, strict=True)])
        for arrays, exact, rounded in zip(halves, outputs(torch.float32), outputs(torch.float16), strict=True)
    ]
