"""Batch, instance, layer and root-mean-square normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlgraph import Dim
from onnx_frontend.export.registry import exports
from onnx_frontend.export.writer import Value, Writer


def _affine(w: Writer, x: Value, scale: Value | None, bias: Value | None, shape: Sequence[Dim]) -> tuple[Value, Value]:
    return scale or w.full(1, x.data_type, shape), bias or w.full(0, x.data_type, shape)


@exports("batch_normalization")
def batch_normalization(
    w: Writer,
    input: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    axis: int,
    epsilon: float,
) -> Value:
    shape = input.shape
    x = input if axis == 1 else w.reshape(input, [math.prod(shape[:axis]), *shape[axis:]])
    parameters = *_affine(w, input, scale, bias, mean.shape), mean, variance
    y = w.op("BatchNormalization", x, *parameters, epsilon=float(epsilon))
    return y if axis == 1 else w.reshape(y, shape)


@exports("instance_normalization")
def instance_normalization(
    w: Writer, input: Value, scale: Value | None, bias: Value | None, epsilon: float, layout: str
) -> Value:
    parameters = _affine(w, input, scale, bias, [input.shape[layout.index("c")]])
    y = w.op("InstanceNormalization", w.arranged(input, layout, "nchw"), *parameters, epsilon=float(epsilon))
    return w.arranged(y, "nchw", layout)


@exports("layer_normalization")
def layer_normalization(
    w: Writer, input: Value, scale: Value | None, bias: Value | None, axes: Sequence[int] | None, epsilon: float
) -> Value:
    return _normalized(
        w, "LayerNormalization", input, range(1, input.rank) if axes is None else axes, epsilon, scale, bias
    )


@exports("ext.rms_norm")
def rms_norm(w: Writer, input: Value, scale: Value | None, axes: Sequence[int] | None, epsilon: float) -> Value:
    return _normalized(w, "RMSNormalization", input, [input.rank - 1] if axes is None else axes, epsilon, scale)


def _normalized(
    w: Writer, op_type: str, x: Value, axes: Sequence[int], epsilon: float, scale: Value | None, *bias: Value | None
) -> Value:
    """ONNX normalises the last axes, of which there must be one."""
    scale = scale or w.full(1, x.data_type, [x.shape[axis] for axis in axes])
    if not axes:
        lines = (each and w.op("Unsqueeze", each, [-1]) for each in (x, scale, *bias))
        return w.op("Squeeze", w.op(op_type, *lines, epsilon=float(epsilon)), [-1])
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    y = w.op(op_type, w.transpose(x, order), scale, *bias, axis=-len(axes), epsilon=float(epsilon))
    return w.arranged(y, order, range(x.rank))
