"""Reading images at coordinates that are data."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.convolution import filter_window, with_bias
from onnx_frontend.ops.operands import filled, is_float, masked, narrow, ramp, ranked, shaped, widened
from onnx_frontend.ops.resize import RADIUS, as_real, filter_weights, saturated
from onnx_frontend.ops.windows import slidings
from onnx_frontend.registry import translation

_FAR = 2**30


class Tap(NamedTuple):
    """One of the elements that a sample reads along an axis. It counts only where `is_used`, if that is given."""

    position: MLOperand
    weight: MLOperand | None
    is_used: MLOperand | None = None


def taps(call: NodeCall, mode: str, coordinates: MLOperand) -> list[Tap]:
    builder = call.builder
    whole = builder.round_even(coordinates) if mode == "nearest" else builder.floor(coordinates)
    positions = builder.cast(builder.clamp(whole, min_value=-_FAR, max_value=_FAR), "int32")
    if mode == "nearest":
        return [Tap(positions, None)]
    offsets = range(1 - RADIUS[mode], 1 + RADIUS[mode])
    return [Tap(positions + offset, filter_weights(call, mode, coordinates - whole - offset)) for offset in offsets]


def weighted_corners(
    call: NodeCall,
    x: MLOperand,
    shape: Sequence[Dim],
    locate: Callable[..., Sequence[Dim | MLOperand]],
    axes: Sequence[Sequence[Tap]],
) -> Iterator[MLOperand]:
    """The terms of samples of `shape`. `locate` gives their image and channel in `x`; positions are clamped."""

    def corner(chosen: Sequence[Tap]) -> MLOperand:
        value = call.builder.ext.gather(x, shape, lambda *index: (*locate(*index), *(tap.position for tap in chosen)))
        if weights := [tap.weight for tap in chosen if tap.weight is not None]:
            weight = functools.reduce(operator.mul, weights)
            value = call.builder.cast(value, weight.data_type) * weight
        conditions = [tap.is_used for tap in chosen if tap.is_used is not None]
        return masked(call, functools.reduce(operator.and_, conditions), value) if conditions else value

    return map(corner, itertools.product(*axes))


def _padded(call: NodeCall, tap: Tap, size: Dim, padding: str, aligned: bool = False) -> Tap:
    builder, position = call.builder, tap.position
    if padding == "zeros":
        return tap._replace(is_used=(position >= 0) & (position < filled(call, size, position)))
    if padding == "reflection":
        # The mirrors stand on the outermost elements if corners are aligned, and otherwise just beyond them.
        period = mlgraph.maximum(2 * size - 2, 1) if aligned else 2 * size
        position = abs(position) if aligned else builder.max(position, -1 - position)
        position = builder.ext.apply("rem", position, filled(call, period, position))
        position = builder.min(position, filled(call, period - (not aligned), position) - position)
    return tap._replace(position=position)


@translation("GridSample")
@microsoft("GridSample")
def grid_sample(call: NodeCall, x: MLOperand, grid: MLOperand) -> MLOperand:
    builder, (batch, channels, *space) = call.builder, ranked(call, "X", x, 3)
    modes = ("nearest", "linear", "cubic") if call.opset >= 20 else ("nearest", "bilinear", "bicubic")
    mode = call.choice("mode", modes, modes[1]).removeprefix("bi")
    padding = call.choice("padding_mode", ("zeros", "border", "reflection"), "zeros")
    aligned = bool(call.attribute("align_corners", 0))
    is_truncated = mode != "nearest" and not is_float(x)
    x = as_real(call, x) if is_truncated else x
    points = ranked(call, "grid", grid, x.rank, x.rank)[1:-1]
    grid = widened(call, shaped(call, "grid", grid, [batch, *points, len(space)]))
    grid = builder.cast(grid, max(grid.data_type, x.data_type) if mode != "nearest" else grid.data_type)
    axes = []
    for axis, size in enumerate(space):
        unit = builder.reshape(narrow(call, grid, -1, len(space) - 1 - axis, 1), [batch, 1, *points]) + 1
        coordinates = unit / 2 * filled(call, size - 1, grid) if aligned else (unit * filled(call, size, grid) - 1) / 2
        axes.append([_padded(call, tap, size, padding, aligned) for tap in taps(call, mode, coordinates)])
    corners = weighted_corners(call, x, [batch, channels, *points], lambda *index: index[:2], axes)
    y = functools.reduce(operator.add, corners)
    return saturated(call, y) if is_truncated else y


@translation("AffineGrid")
def affine_grid(call: NodeCall, theta: MLOperand, size: MLOperand) -> MLOperand:
    builder, shape, aligned = call.builder, call.dims(size), call.attribute("align_corners")
    call.require(len(shape) in (4, 5), f"size is {shape}, but must have 4 or 5 items")
    batch, _, *space = shape
    rank = len(space)
    theta = widened(call, shaped(call, "theta", theta, [batch, rank, rank + 1]))
    *columns, grid = (builder.reshape(x, [batch, *[1] * rank, rank]) for x in builder.split(theta, rank + 1, axis=2))
    for axis, (count, column) in enumerate(zip(space, reversed(columns), strict=True), 1):
        extent = mlgraph.maximum(count - 1, 1) if aligned else count
        centres = 2 * ramp(call, count, axis, rank + 2, theta.data_type) + (0 if aligned else 1)
        grid += (centres - filled(call, extent, theta)) / filled(call, extent, theta) * column
    return grid


@translation("DeformConv")
def deform_conv(
    call: NodeCall,
    x: MLOperand,
    w: MLOperand,
    offset: MLOperand,
    bias: MLOperand | None = None,
    mask: MLOperand | None = None,
) -> MLOperand:
    builder, window = call.builder, filter_window(call, x, w)
    (batch, channels, *space), filters = x.shape, w.shape[0]
    groups, fields = call.attribute("group"), call.attribute("offset_group")
    for name, count, whole in (
        ("group", groups, channels),
        ("group", groups, filters),
        ("offset_group", fields, channels),
    ):
        call.require(count > 0 and mlgraph.equal(whole % count, 0), f"{name} is {count}, which must divide {whole}")
    w = shaped(call, "W", w, [filters, channels // groups, *window])
    moves, rank, area = slidings(call, space, window), len(space), math.prod(window)
    counts = [move.count for move in moves]
    offset = widened(call, shaped(call, "offset", offset, [batch, fields * area * rank, *counts]))
    offset = builder.reshape(offset, [batch, fields, area, rank, *counts])

    axes, shared = [], [batch, fields, 1, *window, *counts]
    for axis, (move, size) in enumerate(zip(moves, space, strict=True)):
        step, tap = ramp(call, move.count, axis, rank), ramp(call, move.window, axis, 2 * rank)
        regular = step * move.stride + tap * move.dilation - filled(call, move.before, step)
        coordinates = builder.cast(regular, offset.data_type) + builder.reshape(
            narrow(call, offset, 3, axis, 1), shared
        )
        axes.append([_padded(call, near, size, "zeros") for near in taps(call, "linear", coordinates)])
    shape = [batch, fields, channels // fields, *window, *counts]
    corners = weighted_corners(call, x, shape, lambda n, field, c, *_: (n, field * (channels // fields) + c), axes)
    columns = functools.reduce(operator.add, corners)
    if mask is not None:
        columns *= builder.reshape(widened(call, shaped(call, "mask", mask, [batch, fields * area, *counts])), shared)
    depth = channels // groups * area
    columns = builder.reshape(builder.cast(columns, x.data_type), [batch, groups, depth, math.prod(counts)])
    y = builder.reshape(w, [groups, filters // groups, depth]) @ columns
    return with_bias(call, builder.reshape(y, [batch, filters, *counts]), bias)
