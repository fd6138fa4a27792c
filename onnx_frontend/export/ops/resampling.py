"""Resizing images."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph import MLOperand
from onnx_frontend.export.registry import exports
from onnx_frontend.export.writer import Value, Writer


@exports("resample2d")
def resample2d(w: Writer, output: MLOperand, input: Value, mode: str, axes: Sequence[int], **_: object) -> Value:
    if mode == "linear":
        # With the two axes last, which is all that most runtimes interpolate.
        order = [*(axis for axis in range(4) if axis not in axes), *sorted(axes)]
        x = w.transpose(input if input.is_float else w.cast(input, "float32"), order)
        y = w.op("Resize", x, None, None, [output.shape[axis] for axis in order], mode="linear")
        return w.arranged(y if input.is_float else w.op("Round", y), order, range(4))
    pairs = list(zip(input.shape, output.shape, strict=True))
    if all(new % old == 0 for old, new in pairs):
        return w.op("Resize", input, None, None, output.shape, mode="nearest")
    # Resize finds neighbours in floating point, and so breaks ties by chance.
    for axis, (old, new) in enumerate(pairs):
        if old != new:
            centres = w.op("Add", w.op("Mul", w.positions([new], 0), w.size(2 * old)), w.size(old - 1))
            input = w.op("Gather", input, w.op("Div", centres, w.size(2 * new)), axis=axis)
    return input
