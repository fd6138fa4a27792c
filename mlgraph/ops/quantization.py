"""Linear quantisation, with one scale and zero point for each block of elements."""

from __future__ import annotations

from mlgraph.ir import build
from mlgraph.ir.build import apply, cast
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node
from mlgraph.ops.declare import BYTES, FLOATS, NIBBLES, BuilderCall, Takes, operator
from mlgraph.ops.elementwise import clamped

_FLOATS = Takes(FLOATS)
_LEVELS = Takes(NIBBLES | BYTES | {DataType.INT32, DataType.UINT32})


@operator(_LEVELS, input=_FLOATS, scale=_FLOATS, zero_point=_LEVELS)
def quantize_linear(call: BuilderCall, input: Node, scale: Node, zero_point: Node) -> Node:
    call.same_type(input=input, scale=scale)
    scale, zero_point = _blockwise(call, input, scale, zero_point)
    dtype = zero_point.dtype
    steps = apply("round_even", apply("div", input, scale))
    if dtype.bits <= 8:
        return cast(apply("add", steps, cast(zero_point, steps.dtype)), dtype)  # a cast from a float saturates
    # A float cannot hold every 32-bit level.
    steps = clamped(cast(steps, DataType.INT64), -(2**32), 2**32)
    return cast(clamped(apply("add", steps, cast(zero_point, DataType.INT64)), dtype.lowest, dtype.highest), dtype)


@operator(_FLOATS, input=_LEVELS, scale=_FLOATS, zero_point=_LEVELS)
def dequantize_linear(call: BuilderCall, input: Node, scale: Node, zero_point: Node) -> Node:
    call.same_type(input=input, zero_point=zero_point)
    scale, zero_point = _blockwise(call, input, scale, zero_point)
    dtype = scale.dtype
    if input.dtype.bits <= 8:
        return apply("mul", apply("sub", cast(input, dtype), cast(zero_point, dtype)), scale)
    steps = apply("sub", cast(input, DataType.INT64), cast(zero_point, DataType.INT64))
    return build.relabel(apply("mul", cast(steps, dtype.wide), cast(scale, dtype.wide)), dtype)


def _blockwise(call: BuilderCall, input: Node, scale: Node, zero_point: Node) -> list[Node]:
    """The scale and zero point of each element of `input`."""
    shapes = f"scale has shape {list(scale.shape)} and input has {list(input.shape)}"
    call.require(scale.rank == input.rank, f"{shapes}, but their ranks must be equal")
    zero_point = call.shaped("zero_point", zero_point, scale.shape)
    for size, blocks in zip(input.shape, scale.shape, strict=True):
        call.same_size(size if blocks == 0 else size % blocks, 0, f"{shapes}, but its sizes must divide the input's")
    return [
        build.reindex(
            parameter,
            input.shape,
            lambda *index: (i // (input.shape[axis] // scale.shape[axis]) for axis, i in enumerate(index)),
        )
        for parameter in (scale, zero_point)
    ]
