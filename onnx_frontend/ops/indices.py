"""ONNX's indices: negative ones count from the end, and one out of range is an error, where WebNN would clamp it."""

from __future__ import annotations

import numpy as np

from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.types import Array


def positions(call: NodeCall, indices: MLOperand, size: Dim, name: str = "indices") -> MLOperand:
    """Indices into an axis of `size`, checked, as int32 positions from its front."""
    builder = call.builder
    narrow = builder.cast(indices, "int32")
    if 0 in indices.shape:
        return narrow
    call.require(size > 0, f"{name} is not empty, but the axis that it points into is")
    if builder.ext.is_constant(indices):
        if require_inside(call, call.array(indices), size, name) >= 0:
            return narrow
    else:
        limit = call.scalar(size, indices.data_type)
        bounds = f", from {-size} to {size - 1}" if isinstance(size, int) else ""
        call.check((indices >= -limit) & (indices < limit), f"{name} has an index out of range{bounds}")
    return builder.where(narrow < 0, narrow + call.scalar(size, "int32"), narrow)


def require_inside(call: NodeCall, indices: Array, size: Dim, name: str = "indices") -> Dim:
    """Check indices that are known while tracing, and return the least."""
    least, most = (indices.item(),) * 2 if indices.size == 1 else (int(np.min(indices)), int(np.max(indices)))
    for index, inside in ((least, least >= -size), (most, most < size)):
        call.require(inside, f"{name} has the index {index}, which is out of range for an axis of size {size}")
    return least
