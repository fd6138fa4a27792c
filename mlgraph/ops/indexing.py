"""Gathers and scatters. A negative index counts from the end of its axis, and one out of range is clamped."""

from __future__ import annotations

from mlgraph.ir import build, dims
from mlgraph.ir.dims import Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import ANY, INTEGERS, TAKES_ANY, TAKES_NUMBERS, Takes, operator

_INDEX_TYPES = frozenset({DataType.INT32, DataType.UINT32, DataType.INT64})
_INDICES = Takes(_INDEX_TYPES, extended=INTEGERS)
_INDEX_LINES = Takes(_INDEX_TYPES, min_rank=1, extended=INTEGERS)
_SOURCES = Takes(ANY, min_rank=1)
_TARGETS = Takes(min_rank=1)


@operator(TAKES_ANY, input=_SOURCES, indices=_INDICES)
def gather(call: BuilderCall, input: Node, indices: Node, axis: int) -> Node:
    axis = call.axis("axis", axis, input.rank)
    shape = build.replace(input.shape, axis, *indices.shape)
    positions = _positions(call, indices, input, axis, trailing=input.rank - axis - 1)
    return build.gather(input, shape, lambda *index: (*index[:axis], positions, *index[axis + indices.rank :]))


@operator(_SOURCES, input=_SOURCES, indices=_INDEX_LINES)
def gather_elements(call: BuilderCall, input: Node, indices: Node, axis: int) -> Node:
    return build.gather(input, indices.shape, _along_axis(call, input, indices, axis))


@operator(_TARGETS, input=_TARGETS, indices=_INDEX_LINES, updates=_TARGETS)
def scatter_elements(call: BuilderCall, input: Node, indices: Node, updates: Node, axis: int) -> Node:
    call.same_type(input=input, updates=updates)
    locate = _along_axis(call, input, indices, axis)
    return build.scatter(input, call.shaped("updates", updates, indices.shape), locate)


@operator(TAKES_ANY, input=_SOURCES, indices=_INDEX_LINES)
def gather_nd(call: BuilderCall, input: Node, indices: Node) -> Node:
    shape, coordinates = _slices(call, input, indices)
    indexed, rest = input.shape[: len(coordinates)], input.shape[len(coordinates) :]
    # One tensor of positions, because a shader may be unable to bind one for each axis.
    offsets = build.fill(0, DataType.INT32)
    for axis, coordinate in enumerate(coordinates):
        last = build.size(indexed[axis] - 1, DataType.INT32)
        inside = build.apply("min", build.apply("max", coordinate, 0), last)
        stride = build.size(dims.product(indexed[axis + 1 :]), DataType.INT32)
        offsets = build.apply("add", offsets, build.apply("mul", inside, stride))
    slices = build.reshape(input, (dims.product(indexed), *rest))
    return build.gather(slices, shape, lambda *index: (offsets, *index[indices.rank - 1 :]))


@operator(_TARGETS, input=_TARGETS, indices=_INDEX_LINES, updates=TAKES_NUMBERS)
def scatter_nd(call: BuilderCall, input: Node, indices: Node, updates: Node) -> Node:
    call.same_type(input=input, updates=updates)
    shape, coordinates = _slices(call, input, indices)
    updates = call.shaped("updates", updates, shape)
    return build.scatter(input, updates, lambda *index: (*coordinates, *index[indices.rank - 1 :]))


def as_positions(indices: Node) -> Node:
    """Indices as int32, saturating rather than wrapping."""
    if indices.dtype is not DataType.INT32 and indices.dtype.bits >= 32:
        indices = build.apply("min", indices, DataType.INT32.highest)
        indices = build.apply("max", indices, DataType.INT32.lowest) if indices.dtype.is_signed else indices
    return build.cast(indices, DataType.INT32)


def _positions(call: BuilderCall, indices: Node, input: Node, axis: int, trailing: int = 0) -> Node:
    """Positions along an axis of `input`, followed by `trailing` axes of size 1."""
    size = input.shape[axis]
    complaint = f"input has shape {list(input.shape)}, so no index fits axis {axis}"
    call.require(size != 0 or 0 in indices.shape, complaint)
    positions = as_positions(indices)
    if indices.dtype.is_signed:
        from_end = build.apply("add", positions, build.size(size, DataType.INT32))
        positions = build.where(build.apply("lesser", positions, 0), from_end, positions)
    return build.reshape(positions, (*indices.shape, *(1,) * trailing))


def _along_axis(call: BuilderCall, input: Node, indices: Node, axis: int) -> build.Locator:
    """Where in `input` each element of `indices` points."""
    axis = call.axis("axis", axis, input.rank)
    call.has_shape("indices", indices, build.replace(input.shape, axis, indices.shape[min(axis, indices.rank - 1)]))
    positions = _positions(call, indices, input, axis)
    return lambda *index: (*index[:axis], positions, *index[axis + 1 :])


def _slices(call: BuilderCall, input: Node, indices: Node) -> tuple[Shape, list[Node]]:
    """The shape of the slices that rows of coordinates pick out, and their positions along each indexed axis."""
    rows = indices.shape[:-1]
    depth = call.fixed("the last dimension of indices", indices.shape[-1])
    complaint = f"indices has shape {list(indices.shape)}, but input, of shape {list(input.shape)}, has fewer axes"
    call.require(depth <= input.rank, complaint)
    columns = [build.reshape(build.narrow(indices, -1, axis, 1), rows) for axis in range(depth)]
    coordinates = [_positions(call, column, input, axis, input.rank - depth) for axis, column in enumerate(columns)]
    return (*rows, *input.shape[depth:]), coordinates
