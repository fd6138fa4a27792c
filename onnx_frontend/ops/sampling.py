"""Reading images at coordinates that are data.

Coordinates are expanded to the shape of the samples before any arithmetic, so that all of it fuses into one kernel.
Repeating it for each channel costs less than storing and reading back every position and weight.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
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
    """Along one axis, the elements that samples read. They count only where `is_used`, if that is given."""

    position: MLOperand
    weight: MLOperand | None
    is_used: MLOperand | None = None


def corner_count(mode: str, rank: int) -> int:
    """How many elements one sample reads. They lie along the last axis of its coordinates."""
    return 1 if mode == "nearest" else int((2 * RADIUS[mode]) ** rank)


def taps(call: NodeCall, mode: str, coordinates: MLOperand, axis: int) -> Tap:
    """Each corner's position and weight along the spatial `axis`."""
    builder = call.builder
    whole = builder.round_even(coordinates) if mode == "nearest" else builder.floor(coordinates)
    positions = builder.cast(builder.clamp(whole, min_value=-_FAR, max_value=_FAR), "int32")
    if mode == "nearest":
        return Tap(positions, None)
    side = 2 * RADIUS[mode]
    offsets = builder.ext.iota(coordinates.shape[-1:], lambda corner: corner // side**axis % side + 1 - side // 2)
    distances = coordinates - whole - builder.cast(offsets, whole.data_type)
    return Tap(positions + offsets, filter_weights(call, mode, distances))


def weighted_corners(
    call: NodeCall, x: MLOperand, locate: Callable[..., Sequence[Dim | MLOperand]], axes: Sequence[Tap]
) -> MLOperand:
    """The terms of samples. `locate` gives their image and channel in `x`; positions are clamped."""
    positions = [tap.position for tap in axes]
    values = call.builder.ext.gather(x, positions[0].shape, lambda *index: (*locate(*index), *positions))
    if weights := [tap.weight for tap in axes if tap.weight is not None]:
        weight = functools.reduce(operator.mul, weights)
        values = call.builder.cast(values, weight.data_type) * weight
    conditions = [tap.is_used for tap in axes if tap.is_used is not None]
    return masked(call, functools.reduce(operator.and_, conditions), values) if conditions else values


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
    grid = shaped(call, "grid", grid, [batch, *points, len(space)])
    shape = [batch, channels, *points, corner_count(mode, len(space))]
    real = max("float32", grid.data_type, x.data_type if mode != "nearest" else "")
    axes = []
    for axis, size in enumerate(space):
        given = builder.reshape(narrow(call, grid, -1, len(space) - 1 - axis, 1), [batch, 1, *points, 1])
        unit = builder.cast(builder.expand(given, shape), real) + 1
        coordinates = unit / 2 * filled(call, size - 1, unit) if aligned else (unit * filled(call, size, unit) - 1) / 2
        axes.append(_padded(call, taps(call, mode, coordinates, axis), size, padding, aligned))
    corners = weighted_corners(call, x, lambda *index: index[:2], axes)
    y = builder.reshape(corners, shape[:-1]) if mode == "nearest" else builder.reduce_sum(corners, axes=[x.rank])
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
    offset = shaped(call, "offset", offset, [batch, fields * area * rank, *counts])
    offset = builder.reshape(offset, [batch, fields, area, rank, *counts])

    shape = [batch, fields, channels // fields, *window, *counts]
    corners_shape = [*shape, corner_count("linear", rank)]

    def repeated(values: MLOperand, to: Sequence[Dim]) -> MLOperand:
        shared = [batch, fields, 1, *window, *counts, *[1] * (len(to) - len(shape))]
        return widened(call, builder.expand(builder.reshape(values, shared), to))

    axes = []
    for axis, size in enumerate(space):
        regular = builder.ext.iota([*window, *counts, 1], lambda *i, k=axis: moves[k].position(i[rank + k], i[k]))
        shift = repeated(narrow(call, offset, 3, axis, 1), corners_shape)
        coordinates = builder.cast(regular, shift.data_type) + shift
        axes.append(_padded(call, taps(call, "linear", coordinates, axis), size, "zeros"))
    corners = weighted_corners(call, x, lambda n, field, c, *_: (n, field * (channels // fields) + c), axes)
    columns = builder.reduce_sum(corners, axes=[len(shape)])
    if mask is not None:
        columns *= repeated(shaped(call, "mask", mask, [batch, fields * area, *counts]), shape)
    depth = channels // groups * area
    columns = builder.reshape(builder.cast(columns, x.data_type), [batch, groups, depth, math.prod(counts)])
    y = builder.reshape(w, [groups, filters // groups, depth]) @ columns
    return with_bias(call, builder.reshape(y, [batch, filters, *counts]), bias)
