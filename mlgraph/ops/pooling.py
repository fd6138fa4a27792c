"""Pooling. Padding only moves the windows: it adds no elements to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, get_args

from mlgraph.ir import build, dims, windows
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Node
from mlgraph.ir.windows import Sliding
from mlgraph.ops.declare import BuilderCall, Operator, Size, Takes, operator
from mlgraph.ops.images import IMAGES, Axis, InputLayout, arranged, spatial_axes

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
        ceil = call.choice("output_shape_rounding", output_shape_rounding, get_args(Rounding)) == "ceil"
        counts = [axis.count(ceil=ceil) for axis in axes] if output_sizes is None else _given(call, axes, output_sizes)
        slidings = [axis.sliding(call, count) for axis, count in zip(axes, counts, strict=True)]
        return arranged(combine(image, slidings), "nhwc", layout)

    return declared


def _given(call: BuilderCall, axes: Sequence[Axis], output_sizes: Sequence[Size]) -> Sequence[Dim]:
    sizes = call.dims("output_sizes", output_sizes, 2)
    floors, ceilings = ([axis.count(ceil=ceil) for axis in axes] for ceil in (False, True))
    complaint = f"output_sizes is {list(sizes)}, but must be {floors}, rounding down, or {ceilings}, rounding up"
    # A constraint cannot say "or", but a product is zero if either factor is.
    off_floor, off_ceiling = (
        dims.total((size - end) * (size - end) for size, end in zip(sizes, ends, strict=True))
        for ends in (floors, ceilings)
    )
    call.same_size(off_floor * off_ceiling, 0, complaint)
    return sizes


def _average(image: Node, slidings: Sequence[Sliding]) -> Node:
    def elements(*index: Dim) -> Dim:
        return dims.product(map(_taps_inside, slidings, index, image.shape[1:3]))

    counts = build.iota([*(sliding.count for sliding in slidings), 1], elements)
    divisor = build.relabel(build.cast(counts, image.dtype.wide), image.dtype)
    return build.apply("div", windows.pool("add", image, slidings), divisor)


def _taps_inside(sliding: Sliding, step: Dim, size: Dim) -> Dim:
    """How many of a window's taps are not padding. At least 1, so that a window with none averages to 0."""
    start = sliding.position(step, 0)
    first = dims.maximum(dims.ceil_div(-start, sliding.dilation), 0)
    end = dims.minimum(dims.ceil_div(size - start, sliding.dilation), sliding.window)
    return dims.maximum(end - first, 1)


def _l2(image: Node, slidings: Sequence[Sliding]) -> Node:
    taps = windows.unfold(image, slidings, 0)
    return build.apply("sqrt", build.reduce("add", build.apply("mul", taps, taps), windows.window_axes(slidings)))


average_pool2d = _pooling("average_pool2d", IMAGES, _average)
l2_pool2d = _pooling("l2_pool2d", IMAGES, _l2)
max_pool2d = _pooling("max_pool2d", Takes(min_rank=4, max_rank=4), lambda *both: windows.pool("max", *both))
