"""Convolutions of 8-bit levels. They are summed exactly, in int32."""

from __future__ import annotations

import math

import attrs

from mlgraph import Dim, MLOperand, Sliding
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.convolution import filter_window, with_bias
from onnx_frontend.ops.operands import along, channels_first, filled
from onnx_frontend.ops.quantize_linear import (
    is_single,
    output_levels,
    per_tensor,
    unless_zero,
)
from onnx_frontend.ops.windows import slidings
from onnx_frontend.registry import translation
from onnx_frontend.values import Typed


def _per_filter(call: NodeCall, name: str, parameter: MLOperand, x: MLOperand, axis: int) -> MLOperand:
    return per_tensor(call, name, parameter) if is_single(call, parameter) else along(call, name, parameter, x, axis)


def _padded_with(call: NodeCall, x: MLOperand, level: MLOperand, moves: list[Sliding]) -> MLOperand:
    """`x` padded with a level known only at run time. A view pads with 0, which XOR then turns into the level."""
    ext = call.builder.ext
    space = [move.before + size + move.after for move, size in zip(moves, x.shape[2:], strict=True)]
    if tuple(space) == x.shape[2:]:
        return x

    def locate(*index: Dim) -> list[Dim]:
        return [*index[:2], *(i - move.before for i, move in zip(index[2:], moves, strict=True))]

    padded = ext.reindex(ext.apply("bit_xor", x, level), [*x.shape[:2], *space], locate, padding=0)
    return ext.apply("bit_xor", padded, level)


@translation("ConvInteger")
def conv_integer(
    call: NodeCall, x: MLOperand, w: MLOperand, x_zero: MLOperand | None = None, w_zero: MLOperand | None = None
) -> MLOperand:
    """The raw levels are multiplied, four at a time, and the zero points' share is subtracted afterwards."""
    builder, groups = call.builder, call.attribute("group", 1)
    call.require({x.data_type, w.data_type} <= {"int8", "uint8"}, "the input and the filter must be 8-bit integers")
    moves = slidings(call, x.shape[2:], filter_window(call, x, w))
    x_zero = None if x_zero is None else unless_zero(call, per_tensor(call, "x_zero_point", x_zero))
    if x_zero is not None:
        x = _padded_with(call, x, builder.cast(x_zero, x.data_type), moves)
        moves = [attrs.evolve(move, before=0, after=0) for move in moves]

    def sums(filters: MLOperand) -> MLOperand:
        return builder.cast(builder.ext.conv(x, filters, moves, groups=groups), "int32")

    y = sums(w)
    totals = along(call, "w", builder.reduce_sum(builder.cast(w, "int32"), axes=list(range(1, w.rank))), y, 1)
    w_zero = None if w_zero is None else unless_zero(call, _per_filter(call, "w_zero_point", w_zero, y, 1))
    if w_zero is not None:
        windows = sums(builder.expand(filled(call, 1, x), [groups, *w.shape[1:]]))
        windows = builder.ext.reindex(windows, y.shape, lambda n, k, *i: [n, k // (w.shape[0] // groups), *i])
        w_zero = builder.cast(w_zero, "int32")
        y, totals = y - windows * w_zero, totals - filled(call, math.prod(w.shape[1:]), y) * w_zero
    return y if x_zero is None else y - builder.cast(x_zero, "int32") * totals


@translation("QLinearConv")
@microsoft("QLinearConv")
def qlinear_conv(
    call: NodeCall,
    x: MLOperand,
    x_scale: MLOperand,
    x_zero_point: MLOperand,
    w: MLOperand,
    w_scale: MLOperand,
    w_zero_point: MLOperand,
    y_scale: MLOperand,
    y_zero_point: MLOperand,
    bias: MLOperand | None = None,
) -> Typed:
    def steps(x: MLOperand) -> MLOperand:
        sums = with_bias(call, conv_integer(call, x, w, x_zero_point, w_zero_point), bias)
        step = per_tensor(call, "x_scale", x_scale) * _per_filter(call, "w_scale", w_scale, sums, 1)
        return call.builder.cast(sums, "float32") * (step / per_tensor(call, "y_scale", y_scale))

    y = channels_first(call, x, steps, is_last=call.attribute("channels_last", 0))
    return output_levels(call, y, y_zero_point, x)
