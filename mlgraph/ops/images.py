"""What the operators on images share: layouts, and windows that slide over their spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from attrs import frozen

from mlgraph.ir import build
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.nodes import Node
from mlgraph.ir.windows import Sliding, WindowRounding
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import FLOATS, MAX_COUNT, Size, Takes

InputLayout: TypeAlias = Literal["nchw", "nhwc"]

IMAGES = Takes(FLOATS, min_rank=4, max_rank=4)
# The extensions take [batch, channels, *space], with any number of spatial axes.
VOLUMES = Takes(min_rank=3)
FLOAT_VOLUMES = Takes(FLOATS, min_rank=3)
VECTORS = Takes(FLOATS, min_rank=1, max_rank=1)


def arranged(x: Node, layout: str, wanted: str) -> Node:
    """`x`, whose axes are the letters of `layout`, with them in the `wanted` order."""
    return build.transpose(x, [layout.index(letter) for letter in wanted])


@frozen
class Axis:
    """The height or width of an image, with the checked options that bear on it."""

    name: str
    size: Dim
    window: Dim
    before: Dim
    after: Dim
    stride: int
    dilation: int

    def fitted(self, rounding: WindowRounding = "floor") -> Sliding:
        return Sliding.over(self.size, self.window, self.stride, self.dilation, self.before, self.after, rounding)

    def transposed(self) -> Sliding:
        return Sliding.transposed(self.size, self.window, self.stride, self.dilation, self.before, self.after)

    def sliding(self, call: BuilderCall, count: Dim) -> Sliding:
        """With `count` steps, once the specification's checks have passed."""
        sliding = Sliding(self.window, count, self.stride, self.dilation, self.before, self.after)
        call.require(count >= call.least_size, f"the output's {self.name} would be {count}: {self}")
        for extent in (self.before + self.size + self.after, sliding.reach, self.stride):
            call.require(extent <= MAX_COUNT, f"positions would exceed {MAX_COUNT}: {self}")
        return sliding

    def __str__(self) -> str:
        options = f"padding {[self.before, self.after]}, stride {self.stride} and dilation {self.dilation}"
        return f"the input's {self.name} is {self.size} and the window's is {self.window}, with {options}"


def spatial_axes(
    call: BuilderCall,
    image: Node,
    window: Sequence[Dim],
    padding: Sequence[Size],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> list[Axis]:
    """The height and width of a channels-last image."""
    pads = call.dims("padding", padding, 4)
    steps = call.integers("strides", strides, 2, least=1)
    gaps = call.integers("dilations", dilations, 2, least=1)
    return list(map(Axis, ("height", "width"), image.shape[1:3], window, pads[::2], pads[1::2], steps, gaps))


def checked_slidings(
    call: BuilderCall, space: Shape, slidings: Sequence[Sliding], *, is_transposed: bool = False
) -> list[Sliding]:
    """The `slidings` that an extension was given, one for each size in `space`."""
    checked = []
    for given, size in zip(call.items("slidings", slidings, len(space)), space, strict=True):
        call.require(isinstance(given, Sliding), f"slidings must hold Sliding objects, not {given!r}")
        sliding = Sliding(
            call.dim("a window", given.window, least=1),
            call.dim("a count of windows", given.count, least=call.least_size),
            call.integer("a stride", given.stride, least=1),
            call.integer("a dilation", given.dilation, least=1),
            call.expression("the padding before", given.before),
            call.expression("the padding after", given.after),
        )
        last = sliding.position((size if is_transposed else sliding.count) - 1, sliding.window - 1)
        for extent in (last, sliding.reach, sliding.stride, sliding.before, sliding.after):
            if (fits := extent <= MAX_COUNT) is not True:
                call.require(fits, f"positions would exceed {MAX_COUNT}: {sliding}")
        checked.append(sliding)
    return checked


def channels_last(x: Node) -> Node:
    return build.move_axis(x, 1, -1)


def channels_first(x: Node) -> Node:
    return build.move_axis(x, -1, 1)
