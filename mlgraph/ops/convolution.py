"""Convolution and its transpose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from mlgraph.ir import build, dims, windows
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Node
from mlgraph.ops.declare import MAX_COUNT, BuilderCall, Size, operator
from mlgraph.ops.elementwise import biased
from mlgraph.ops.images import IMAGES, VECTORS, Axis, InputLayout, arranged, spatial_axes

FilterLayout: TypeAlias = Literal["oihw", "hwio", "ohwi", "ihwo"]
TransposedFilterLayout: TypeAlias = Literal["iohw", "hwoi", "ohwi"]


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
    result = windows.convolve(image, kernel, [axis.sliding(call, axis.count()) for axis in axes], groups)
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
        result = windows.convolve_transposed(image, kernel, slidings, groups)
    return _output(call, result, bias, input_layout)


def _image(call: BuilderCall, input: Node, layout: InputLayout, channels: Dim, source: str) -> Node:
    """The input with its channels last, once they are as many as `source` takes."""
    image = arranged(input, call.choice("input_layout", layout, get_args(InputLayout)), "nhwc")
    complaint = f"input, {layout} {list(input.shape)}, has {image.shape[-1]} channels, but {source} takes {channels}"
    call.same_size(image.shape[-1], channels, complaint)
    return build.broadcast(image, build.replace(image.shape, -1, channels))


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
        uncropped = (axis.size - 1) * axis.stride + axis.reach
        call.require(uncropped <= MAX_COUNT, f"positions would exceed {MAX_COUNT}: {axis}")
        least = uncropped - axis.before - axis.after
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
