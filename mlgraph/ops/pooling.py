"""Pooling. Padding only moves the windows: it adds no elements to them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, get_args

from mlgraph.ir import build, dims, windows
from mlgraph.ir.build import apply
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Combiner, Node
from mlgraph.ir.windows import Sliding
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import Operator, Size, Takes, operator
from mlgraph.ops.images import (
    FLOAT_VOLUMES,
    IMAGES,
    VOLUMES,
    Axis,
    InputLayout,
    arranged,
    channels_first,
    channels_last,
    checked_slidings,
    spatial_axes,
)

Rounding: TypeAlias = Literal["floor", "ceil"]


def _pooling(name: str, takes: Takes, combine: Callable[[Node, Sequence[Sliding]], Node]) -> Operator:
    @operator(takes, name=name, input=takes)
    def declared(
        call: BuilderCall,
        input: Node,
        window_dimensions: Sequence[Size] | None,
        padding: Sequence[Size],
        strides: Sequence[int],
        dilations: Sequence[int],
        layout: InputLayout,
        output_shape_rounding: Rounding,
        output_sizes: Sequence[Size] | None,
    ) -> Node:
        image = arranged(input, call.choice("layout", layout, get_args(InputLayout)), "nhwc")
        window = image.shape[1:3]
        if window_dimensions is not None:
            window = call.dims("window_dimensions", window_dimensions, 2, least=1)
        axes = spatial_axes(call, image, window, padding, strides, dilations)
        rounding = call.choice("output_shape_rounding", output_shape_rounding, get_args(Rounding))
        counts = _counts(axes, rounding) if output_sizes is None else _given(call, axes, output_sizes)
        slidings = [axis.sliding(call, count) for axis, count in zip(axes, counts, strict=True)]
        return arranged(combine(image, slidings), "nhwc", layout)

    return declared


def _counts(axes: Sequence[Axis], rounding: Rounding) -> Sequence[Dim]:
    return [axis.fitted(rounding).count for axis in axes]


def _given(call: BuilderCall, axes: Sequence[Axis], output_sizes: Sequence[Size]) -> Sequence[Dim]:
    sizes = call.dims("output_sizes", output_sizes, 2)
    floors, ceilings = _counts(axes, "floor"), _counts(axes, "ceil")
    complaint = f"output_sizes is {list(sizes)}, but must be {floors}, rounding down, or {ceilings}, rounding up"
    # A constraint cannot say "or", but a product is zero if either factor is.
    off_floor, off_ceiling = (
        dims.total((size - end) * (size - end) for size, end in zip(sizes, ends, strict=True))
        for ends in (floors, ceilings)
    )
    call.same_size(off_floor * off_ceiling, 0, complaint)
    return sizes


def _average(image: Node, slidings: Sequence[Sliding], *, count_padding: bool = False) -> Node:
    shape, wide = [*(sliding.count for sliding in slidings), 1], image.dtype.wide

    def taps(axis: int) -> Node:
        sliding, size = slidings[axis], image.shape[1 + axis]
        low, high = (-sliding.before, size + sliding.after) if count_padding else (0, size)
        return build.cast(build.iota(shape, lambda *index: _taps_between(sliding, index[axis], low, high)), wide)

    # Multiplied as floats, since a padded window may have more than 2³¹ taps.
    divisor = functools.reduce(functools.partial(apply, "mul"), map(taps, range(len(slidings))))
    return apply("div", windows.pool("add", image, slidings), build.relabel(divisor, image.dtype))


def _taps_between(sliding: Sliding, step: Dim, low: Dim, high: Dim) -> Dim:
    """How many of a window's taps lie from `low` up to `high`. At least 1, so that a window with none averages to 0."""
    first, end = (dims.ceil_div(edge - sliding.position(step, 0), sliding.dilation) for edge in (low, high))
    return dims.maximum(dims.minimum(end, sliding.window) - dims.maximum(first, 0), 1)


def _norm(image: Node, slidings: Sequence[Sliding], p: float = 2) -> Node:
    wide = image.dtype.wide
    if p == 1:
        return windows.pool("add", image, slidings, lambda taps: apply("abs", taps))
    if p == 2:
        return apply("sqrt", windows.pool("add", image, slidings, lambda taps: apply("mul", taps, taps)))
    powers = apply("pow", apply("abs", build.cast(image, wide)), p)  # too costly to repeat for each window
    return build.relabel(apply("pow", windows.pool("add", powers, slidings), 1 / p), image.dtype)


average_pool2d = _pooling("average_pool2d", IMAGES, _average)
l2_pool2d = _pooling("l2_pool2d", IMAGES, _norm)
max_pool2d = _pooling("max_pool2d", Takes(min_rank=4, max_rank=4), functools.partial(windows.pool, "max"))


@operator(VOLUMES, extension=True, input=VOLUMES)
def pool(call: BuilderCall, input: Node, combiner: Combiner, slidings: Sequence[Sliding]) -> Node:
    slidings = checked_slidings(call, input.shape[2:], slidings)
    return channels_first(windows.pool(call.combiner(combiner), channels_last(input), slidings))


@operator(FLOAT_VOLUMES, extension=True, input=FLOAT_VOLUMES)
def average_pool(call: BuilderCall, input: Node, slidings: Sequence[Sliding], count_padding: bool) -> Node:
    slidings = checked_slidings(call, input.shape[2:], slidings)
    count_padding = call.flag("count_padding", count_padding)
    return channels_first(_average(channels_last(input), slidings, count_padding=count_padding))


@operator(FLOAT_VOLUMES, extension=True, input=FLOAT_VOLUMES)
def lp_pool(call: BuilderCall, input: Node, slidings: Sequence[Sliding], p: float) -> Node:
    slidings, p = checked_slidings(call, input.shape[2:], slidings), call.coefficient("p", p, DataType.FLOAT64)
    call.require(p > 0, f"p is {p:g}, but must be positive")
    return channels_first(_norm(channels_last(input), slidings, p))
