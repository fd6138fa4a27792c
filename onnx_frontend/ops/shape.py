"""Shapes, and the views that keep or repeat every element."""

from __future__ import annotations

import math

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import ranked, replaced
from onnx_frontend.registry import translation


def sizes(call: NodeCall, name: str, x: MLOperand) -> list[Dim]:
    """An input that lists sizes. Those that are 0 now are plainly 0."""
    ranked(call, name, x, 0, 1)
    listed = call.dims(x)
    for size in listed:
        call.require(size >= 0, f"{name} is {listed}, but must not be negative")
    return [0 if call.guards.equal(size, 0) else size for size in listed]


def broadcast_size(call: NodeCall, a: Dim, b: Dim) -> Dim:
    """The size that two broadcast to, if they do."""
    return a if a != 1 and (call.guards.equal(a, b) or call.guards.equal(b, 1)) else b


def listed_axes(call: NodeCall, axes: MLOperand | None, since: int) -> list[int]:
    """`axes`, which is an input from the opset `since`, and an attribute before."""
    if axes is None:
        return call.attribute("axes", []) if call.opset < since else []
    ranked(call, "axes", axes, 0, 1)
    return call.integers(axes)


@translation("Shape")
def shape(call: NodeCall, x: MLOperand) -> MLOperand:
    return call.builder.ext.sizes(x.shape[call.attribute("start", 0) : call.attribute("end", None)])


@translation("Size")
def size(call: NodeCall, x: MLOperand) -> MLOperand:
    return call.scalar(math.prod(x.shape), "int64")


@translation("Reshape")
def reshape(call: NodeCall, x: MLOperand, shape: MLOperand) -> MLOperand:
    ranked(call, "shape", shape, 1, 1)
    wanted, copies_zero = call.dims(shape), not call.attribute("allowzero", 0)
    complaint = f"data of shape {list(x.shape)} cannot be given the shape {wanted}"
    for axis, size in enumerate(wanted):
        call.require(size >= -1, complaint)
        if call.guards.equal(size, 0):
            call.require(not copies_zero or axis < x.rank, complaint)
            wanted[axis] = x.shape[axis] if copies_zero else 0
    if free := [axis for axis, size in enumerate(wanted) if call.guards.equal(size, -1)]:
        call.require(len(free) == 1 and 0 not in wanted, complaint)
        wanted[free[0]] = math.prod(x.shape) // math.prod(replaced(wanted, free[0]))
    call.require(mlgraph.equal(math.prod(x.shape), math.prod(wanted)), complaint)
    return call.builder.reshape(x, wanted)


@translation("Flatten")
def flatten(call: NodeCall, x: MLOperand) -> MLOperand:
    axis = call.attribute("axis")
    axis = axis if axis == x.rank else call.axis(axis, x.rank)
    return call.builder.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@translation("Squeeze")
def squeeze(call: NodeCall, x: MLOperand, axes: MLOperand | None = None) -> MLOperand:
    dropped = {call.axis(axis, x.rank) for axis in listed_axes(call, axes, 13)}
    dropped = dropped or {axis for axis, size in enumerate(x.shape) if call.guards.equal(size, 1)}
    for axis in dropped:
        call.require(mlgraph.equal(x.shape[axis], 1), f"axis {axis} of shape {list(x.shape)} does not have size 1")
    return call.builder.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@translation("Unsqueeze")
def unsqueeze(call: NodeCall, x: MLOperand, axes: MLOperand | None = None) -> MLOperand:
    listed, shape = listed_axes(call, axes, 13), list(x.shape)
    for axis in sorted(call.axes(listed, x.rank + len(listed))):
        shape.insert(axis, 1)
    return call.builder.reshape(x, shape)


@translation("Transpose")
def transpose(call: NodeCall, x: MLOperand) -> MLOperand:
    order = call.attribute("perm", range(x.rank)[::-1])
    call.require(sorted(order) == list(range(x.rank)), f"perm is {order}, which does not order {x.rank} axes")
    return call.builder.transpose(x, permutation=order)


@translation("Expand")
def expand(call: NodeCall, x: MLOperand, shape: MLOperand) -> MLOperand:
    wanted = sizes(call, "shape", shape)
    rank = max(x.rank, len(wanted))
    own, other = ([*[1] * (rank - len(each)), *each] for each in (x.shape, wanted))
    return call.builder.expand(x, [broadcast_size(call, a, b) for a, b in zip(own, other, strict=True)])


@translation("Tile")
def tile(call: NodeCall, x: MLOperand, repeats: MLOperand) -> MLOperand:
    return call.builder.tile(x, sizes(call, "repeats", repeats))


def _blocks(call: NodeCall, x: MLOperand) -> tuple[int, bool]:
    """The block size, and whether a block's elements are the slow part of the channel axis."""
    ranked(call, "input", x, 4, 4)
    block = call.attribute("blocksize")
    call.require(block > 0, f"blocksize is {block}, but must be positive")
    return block, call.choice("mode", ("DCR", "CRD"), "DCR") == "DCR"


@translation("DepthToSpace")
def depth_to_space(call: NodeCall, x: MLOperand) -> MLOperand:
    builder, (block, blocks_first) = call.builder, _blocks(call, x)
    batch, channels, height, width = x.shape
    call.require(mlgraph.equal(channels % block**2, 0), f"{channels} channels do not fill blocks of {block}")
    depth = channels // block**2
    split, order = (
        ([block, block, depth], [3, 4, 1, 5, 2]) if blocks_first else ([depth, block, block], [1, 4, 2, 5, 3])
    )
    x = builder.transpose(builder.reshape(x, [batch, *split, height, width]), permutation=[0, *order])
    return builder.reshape(x, [batch, depth, height * block, width * block])


@translation("SpaceToDepth")
def space_to_depth(call: NodeCall, x: MLOperand) -> MLOperand:
    builder, (block, blocks_first) = call.builder, _blocks(call, x)
    batch, channels, height, width = x.shape
    for size in (height, width):
        call.require(mlgraph.equal(size % block, 0), f"blocksize is {block}, which does not divide {size}")
    x = builder.reshape(x, [batch, channels, height // block, block, width // block, block])
    x = builder.transpose(x, permutation=[0, 3, 5, 1, 2, 4] if blocks_first else [0, 1, 3, 5, 2, 4])
    return builder.reshape(x, [batch, channels * block**2, height // block, width // block])
