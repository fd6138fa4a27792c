"""Convolution and its transpose, and the patches that they work on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from mlgraph.ir import build, convolutions, dims, windows
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node
from mlgraph.ir.windows import Sliding
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import (
    BYTES,
    MAX_COUNT,
    Size,
    Takes,
    operator,
)
from mlgraph.ops.elementwise import biased
from mlgraph.ops.images import (
    FLOAT_VOLUMES,
    IMAGES,
    VECTORS,
    VOLUMES,
    Axis,
    InputLayout,
    arranged,
    channels_first,
    channels_last,
    checked_slidings,
    spatial_axes,
)

FilterLayout: TypeAlias = Literal["oihw", "hwio", "ohwi", "ihwo"]
TransposedFilterLayout: TypeAlias = Literal["iohw", "hwoi", "ohwi"]

_PATCHES = Takes(min_rank=4)


@operator(IMAGES, input=IMAGES, filter=IMAGES, bias=VECTORS)
def conv2d(
    call: BuilderCall,
    input: Node,
    filter: Node,
    padding: Sequence[Size],
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    input_layout: InputLayout,
    filter_layout: FilterLayout,
    bias: Node | None,
) -> Node:
    call.same_type(input=input, filter=filter, bias=bias)
    kernel = arranged(filter, call.choice("filter_layout", filter_layout, get_args(FilterLayout)), "hwio")
    *window, per_group, outputs = kernel.shape
    groups = call.integer("groups", groups, least=1)
    call.same_size(outputs % groups, 0, f"groups is {groups}, which does not divide the {outputs} output channels")
    source = f"filter, {filter_layout} {list(filter.shape)}, with {groups} groups"
    image = _image(call, input, input_layout, per_group * groups, source)
    axes = spatial_axes(call, image, window, padding, strides, dilations)
    result = convolutions.convolve(image, kernel, [axis.sliding(call, axis.fitted().count) for axis in axes], groups)
    return _output(call, result, bias, input_layout)


@operator(IMAGES, input=IMAGES, filter=IMAGES, bias=VECTORS)
def conv_transpose2d(
    call: BuilderCall,
    input: Node,
    filter: Node,
    output_padding: Sequence[int],
    output_sizes: Sequence[Size] | None,
    padding: Sequence[Size],
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    input_layout: InputLayout,
    filter_layout: TransposedFilterLayout,
    bias: Node | None,
) -> Node:
    call.same_type(input=input, filter=filter, bias=bias)
    kernel = arranged(filter, call.choice("filter_layout", filter_layout, get_args(TransposedFilterLayout)), "ihwo")
    channels, *window, per_group = kernel.shape
    groups = call.integer("groups", groups, least=1)
    image = _image(call, input, input_layout, channels, f"filter, {filter_layout} {list(filter.shape)},")
    axes = spatial_axes(call, image, window, padding, strides, dilations)
    sizes = _transposed_sizes(call, axes, output_padding, output_sizes)
    slidings = [axis.sliding(call, size) for axis, size in zip(axes, sizes, strict=True)]
    divides = dims.equal(channels % groups, 0)
    complaint = f"groups is {groups}, which does not divide the {channels} input channels"
    if divides is False:
        result = call.undefined(complaint, image.dtype, (image.shape[0], *sizes, per_group * groups))
    else:
        call.require(divides, complaint)
        result = convolutions.convolve_transposed(image, kernel, slidings, groups)
    return _output(call, result, bias, input_layout)


@operator(VOLUMES, extension=True, input=VOLUMES, filter=VOLUMES)
def conv(call: BuilderCall, input: Node, filter: Node, slidings: Sequence[Sliding], groups: int) -> Node:
    is_mixed = {input.dtype, filter.dtype} == BYTES
    dtype = DataType.INT32 if is_mixed else call.same_type(input=input, filter=filter)
    groups, slidings = _groups(call, groups, input), checked_slidings(call, input.shape[2:], slidings)
    call.same_size(filter.shape[0] % groups, 0, f"groups is {groups}, which must divide {filter.shape[0]} filters")
    call.has_shape("filter", filter, (filter.shape[0], input.shape[1] // groups, *(s.window for s in slidings)))
    image = _with_channels(channels_last(input), filter.shape[1] * groups)
    kernel = build.transpose(filter, [*range(2, filter.rank), 1, 0])
    return channels_first(
        convolutions.convolve(image, kernel, slidings, groups, dtype if dtype.is_float else dtype.wide)
    )


@operator(FLOAT_VOLUMES, extension=True, input=FLOAT_VOLUMES, filter=VOLUMES)
def conv_transpose(call: BuilderCall, input: Node, filter: Node, slidings: Sequence[Sliding], groups: int) -> Node:
    call.same_type(input=input, filter=filter)
    groups = _groups(call, groups, input)
    slidings = checked_slidings(call, input.shape[2:], slidings, is_transposed=True)
    call.has_shape("filter", filter, (input.shape[1], filter.shape[1], *(s.window for s in slidings)))
    image = _with_channels(channels_last(input), filter.shape[0])
    return channels_first(convolutions.convolve_transposed(image, channels_last(filter), slidings, groups))


@operator(_PATCHES, extension=True, input=VOLUMES)
def unfold(call: BuilderCall, input: Node, slidings: Sequence[Sliding], padding: float) -> Node:
    slidings = checked_slidings(call, input.shape[2:], slidings)
    return channels_first(windows.unfold(channels_last(input), slidings, call.number("padding", padding, input.dtype)))


@operator(VOLUMES, extension=True, patches=_PATCHES)
def fold(call: BuilderCall, patches: Node, slidings: Sequence[Sliding]) -> Node:
    steps = patches.shape[: patches.rank // 2 + 1]
    slidings = checked_slidings(call, steps[2:], slidings, is_transposed=True)
    call.has_shape("patches", patches, (*steps, *(s.window for s in slidings)))
    return channels_first(windows.fold(channels_last(patches), slidings))


def _groups(call: BuilderCall, groups: int, input: Node) -> int:
    groups = call.integer("groups", groups, least=1)
    call.same_size(input.shape[1] % groups, 0, f"groups is {groups}, which must divide {input.shape[1]} channels")
    return groups


def _with_channels(image: Node, channels: Dim) -> Node:
    """A channels-last image with that size spelt as its filter spells it, which is nearly always as a number."""
    return build.broadcast(image, build.replace(image.shape, -1, channels))


def _image(call: BuilderCall, input: Node, layout: InputLayout, channels: Dim, source: str) -> Node:
    """The input with its channels last, once they are as many as `source` takes."""
    image = arranged(input, call.choice("input_layout", layout, get_args(InputLayout)), "nhwc")
    complaint = f"input, {layout} {list(input.shape)}, has {image.shape[-1]} channels, but {source} takes {channels}"
    call.same_size(image.shape[-1], channels, complaint)
    return _with_channels(image, channels)


def _output(call: BuilderCall, result: Node, bias: Node | None, layout: InputLayout) -> Node:
    return arranged(biased(result, bias and call.shaped("bias", bias, result.shape[-1:])), "nhwc", layout)


def _transposed_sizes(
    call: BuilderCall, axes: Sequence[Axis], output_padding: Sequence[int], output_sizes: Sequence[Size] | None
) -> Sequence[Dim]:
    """A stride maps several sizes to one. `output_sizes`, or else `output_padding`, says which to go back to."""
    extras = call.integers("output_padding", output_padding, 2)
    given = None if output_sizes is None else call.dims("output_sizes", output_sizes, 2)
    sizes = []
    for k, axis in enumerate(axes):
        least = axis.transposed().count
        call.require(axis.before + least + axis.after <= MAX_COUNT, f"positions would exceed {MAX_COUNT}: {axis}")
        if given is None:
            size, complaint = least + extras[k], f"output_padding is {list(extras)}, but must be less than the stride"
        else:
            size = given[k]
            complaint = (
                f"output_sizes is {list(given)}, but the {axis.name} must be {least} to {least + axis.stride - 1}"
            )
        call.require(size >= least, f"{complaint}: {axis}")
        call.require(size < least + axis.stride, f"{complaint}: {axis}")
        sizes.append(size)
    return sizes
