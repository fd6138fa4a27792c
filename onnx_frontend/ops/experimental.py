"""Operators that ONNX had as experiments until opset 10. Old converters wrote them, and onnxruntime runs them."""

from __future__ import annotations

import numpy as np

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import without_schema
from onnx_frontend.ops.operands import along, ranked, widened
from onnx_frontend.ops.slicing import sliced
from onnx_frontend.ops.windows import per_axis


@without_schema("ImageScaler", until=9)
def image_scaler(call: NodeCall, x: MLOperand) -> MLOperand:
    ranked(call, "input", x, 4, 4)
    y = call.builder.linear(widened(call, x), alpha=call.attribute("scale", 1.0))
    if bias := call.attribute("bias", None):
        y += along(call, "bias", call.constant(np.array(bias, y.data_type)), y, 1)
    return call.builder.cast(y, x.data_type)


@without_schema("Crop", until=9)
def crop(call: NodeCall, x: MLOperand) -> MLOperand:
    batch, channels, height, width = ranked(call, "input", x, 4, 4)
    left, top, right, bottom = per_axis(call, "border", 4, None, 0)
    size = call.attribute("scale", None) or [height - top - bottom, width - left - right]
    return call.builder.slice(x, [0, 0, top, left], [batch, channels, *size])


@without_schema("DynamicSlice", until=9)
def dynamic_slice(
    call: NodeCall, x: MLOperand, starts: MLOperand, ends: MLOperand, axes: MLOperand | None
) -> MLOperand:
    return sliced(call, x, call.dims(starts), call.dims(ends), None if axes is None else call.integers(axes), None)
