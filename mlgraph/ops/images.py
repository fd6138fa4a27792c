"""What the operators on images share: layouts, and windows that slide over height and width."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from attrs import frozen

from mlgraph.ir import build, dims
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Node
from mlgraph.ir.windows import Sliding
from mlgraph.ops.declare import FLOATS, MAX_COUNT, BuilderCall, Size, Takes

InputLayout: TypeAlias = Literal["nchw", "nhwc"]

IMAGES = Takes(FLOATS, min_rank=4, max_rank=4)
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

    @property
    def reach(self) -> Dim:
        """The extent of the dilated window."""
        return (self.window - 1) * self.dilation + 1

    def count(self, *, ceil: bool = False) -> Dim:
        """How many windows there are: those that fit, and with `ceil` one more if elements are left over."""
        room = self.before + self.size + self.after - self.reach
        return (dims.ceil_div(room, self.stride) if ceil else room // self.stride) + 1

    def sliding(self, call: BuilderCall, count: Dim) -> Sliding:
        call.require(count >= call.least_size, f"the output's {self.name} would be {count}: {self}")
        padded = self.before + self.size + self.after
        for extent in (padded, self.reach, self.stride):
            call.require(extent <= MAX_COUNT, f"positions would exceed {MAX_COUNT}: {self}")
        return Sliding(self.window, count, self.stride, self.dilation, self.before)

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
