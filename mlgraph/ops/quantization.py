"""Linear quantisation, between real numbers and integer levels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mlgraph.ir import build
from mlgraph.ir.build import apply, cast
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import (
    BYTES,
    FLOATS,
    NIBBLES,
    TAKES_FLOATS,
    Takes,
    operator,
)
from mlgraph.ops.elementwise import biased, clamped

_LEVELS = Takes(NIBBLES | BYTES | {DataType.INT32, DataType.UINT32})
# Levels up to this, and their differences, are exact in float32.
_MAX_EXACT_LEVEL = 2**23


@operator(_LEVELS, input=TAKES_FLOATS, scale=TAKES_FLOATS, zero_point=_LEVELS)
def quantize_linear(call: BuilderCall, input: Node, scale: Node, zero_point: Node) -> Node:
    call.same_type(input=input, scale=scale)
    dtype = zero_point.dtype
    return _quantized(input, *_blockwise(call, input, scale, zero_point), dtype, (dtype.lowest, dtype.highest))


@operator(TAKES_FLOATS, input=_LEVELS, scale=TAKES_FLOATS, zero_point=_LEVELS)
def dequantize_linear(call: BuilderCall, input: Node, scale: Node, zero_point: Node) -> Node:
    call.same_type(input=input, zero_point=zero_point)
    return _dequantized(input, *_blockwise(call, input, scale, zero_point))


@operator(_LEVELS, extension=True, input=TAKES_FLOATS, scale=TAKES_FLOATS, zero_point=_LEVELS)
def quantize(
    call: BuilderCall,
    input: Node,
    data_type: str,
    scale: Node | None,
    zero_point: Node | None,
    limits: Sequence[int] | None,
) -> Node:
    call.same_type(input=input, scale=scale)
    dtype = call.data_type("data_type", data_type)
    call.require(dtype in _LEVELS.dtypes, f"data_type is {dtype}, but must be an integer type of at most 32 bits")
    low, high = int(dtype.lowest), int(dtype.highest)
    if limits is not None:
        least, most = call.items("limits", limits, 2)
        low = call.integer("limits[0]", least, low, high)
        high = call.integer("limits[1]", most, low, high)
    scale = scale and call.aligned("scale", scale, input.shape)
    zero_point = zero_point and call.aligned("zero_point", zero_point, input.shape)
    return _quantized(input, scale, zero_point, dtype, (low, high))


@operator(TAKES_FLOATS, extension=True, input=_LEVELS, scale=TAKES_FLOATS, zero_point=Takes(_LEVELS.dtypes | FLOATS))
def dequantize(call: BuilderCall, input: Node, scale: Node, zero_point: Node | None) -> Node:
    scale = call.aligned("scale", scale, input.shape)
    return _dequantized(input, scale, zero_point and call.aligned("zero_point", zero_point, input.shape))


def _quantized(
    x: Node, scale: Node | None, zero_point: Node | None, dtype: DataType, limits: tuple[float, float]
) -> Node:
    steps = apply("round_even", x if scale is None else apply("div", x, scale))
    if max(map(abs, limits)) > _MAX_EXACT_LEVEL:
        steps = clamped(cast(steps, DataType.INT64), -(2**32), 2**32)
    elif dtype.bits > 8:
        steps = cast(steps, steps.dtype.wide)
    levels = biased(steps, zero_point and cast(zero_point, steps.dtype))
    saturates = levels.dtype.is_float and limits == (dtype.lowest, dtype.highest)  # as a cast from a float does
    return cast(levels if saturates else clamped(levels, *limits), dtype)


def _dequantized(levels: Node, scale: Node, zero_point: Node | None) -> Node:
    """Kernels do this as they load, so weights stay quantised on the device."""
    dtype = scale.dtype if levels.dtype.bits <= 8 else scale.dtype.wide
    if zero_point is None:
        steps = cast(levels, dtype)
    elif levels.dtype.bits <= 8 or zero_point.dtype.is_float:
        steps = apply("sub", cast(levels, dtype), cast(zero_point, dtype))
    else:  # a float cannot hold every 32-bit level
        steps = cast(apply("sub", cast(levels, DataType.INT64), cast(zero_point, DataType.INT64)), dtype)
    return build.relabel(apply("mul", steps, cast(scale, dtype)), scale.dtype)


def _blockwise(call: BuilderCall, input: Node, scale: Node, zero_point: Node) -> tuple[Node, Node]:
    """The scale and zero point of each element of `input`."""
    shapes = f"scale has shape {list(scale.shape)} and input has {list(input.shape)}"
    call.require(scale.rank == input.rank, f"{shapes}, but their ranks must be equal")
    zero_point = call.shaped("zero_point", zero_point, scale.shape)
    for size, blocks in zip(input.shape, scale.shape, strict=True):
        call.same_size(size if blocks == 0 else size % blocks, 0, f"{shapes}, but its sizes must divide the input's")

    def locate(*index: Dim) -> Iterable[Dim]:
        return (i // (size // blocks) for i, size, blocks in zip(index, input.shape, scale.shape, strict=True))

    return build.reindex(scale, input.shape, locate), build.reindex(zero_point, input.shape, locate)
