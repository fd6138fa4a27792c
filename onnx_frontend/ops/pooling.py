"""Pooling, in any number of dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import mlgraph
from mlgraph import Dim, MLOperand, Sliding
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import check_range, ranked, shaped
from onnx_frontend.ops.windows import per_axis, slidings
from onnx_frontend.registry import translation

_NOWHERE = 2**31 - 1


def _slidings(call: NodeCall, x: MLOperand) -> list[Sliding]:
    space = ranked(call, "X", x, 3)[2:]
    window = per_axis(call, "kernel_shape", len(space), None, 1)
    return slidings(call, space, window, is_pool=True)


@translation("MaxPool")
def max_pool(call: NodeCall, x: MLOperand) -> list[MLOperand]:
    moves = _slidings(call, x)
    by_columns = call.choice("storage_order", (0, 1), 0)
    greatest = call.builder.ext.pool(x, "max", moves)
    if not call.wants(1):
        return [greatest]
    indices = _first_offsets(call, x, greatest, moves)
    if by_columns:
        flipped = call.builder.transpose(
            _offsets(call, (*x.shape[:2], *x.shape[:1:-1])), permutation=[0, 1, *range(x.rank - 1, 1, -1)]
        )
        indices = call.builder.gather(call.builder.reshape(flipped, [math.prod(x.shape)]), indices)
    return [greatest, indices]


def _offsets(call: NodeCall, shape: Sequence[Dim]) -> MLOperand:
    return call.builder.reshape(call.builder.ext.iota([math.prod(shape)], lambda offset: offset), shape)


def _first_offsets(call: NodeCall, x: MLOperand, values: MLOperand, moves: Sequence[Sliding]) -> MLOperand:
    """Where in the flattened `x` each window first holds its greatest value, given those `values`."""
    builder = call.builder
    windows = builder.ext.unfold(x, moves)
    found = builder.equal(windows, builder.reshape(values, [*values.shape, *[1] * len(moves)]))
    found = found | builder.not_equal(windows, windows)  # NaN is the greatest
    offsets = builder.ext.unfold(_offsets(call, x.shape), moves, padding=_NOWHERE)
    candidates = builder.where(found, offsets, builder.constant("int32", _NOWHERE))
    return builder.reduce_min(candidates, axes=range(x.rank, windows.rank))


@translation("MaxUnpool")
def max_unpool(call: NodeCall, x: MLOperand, indices: MLOperand, output_shape: MLOperand | None = None) -> MLOperand:
    builder, rank = call.builder, len(ranked(call, "X", x, 3)) - 2
    window, strides = per_axis(call, "kernel_shape", rank, None, 1), per_axis(call, "strides", rank, 1, 1)
    pads = per_axis(call, "pads", 2 * rank, 0, 0)
    space = [(x.shape[2 + k] - 1) * strides[k] + window[k] - pads[k] - pads[rank + k] for k in range(rank)]
    shape = [*x.shape[:2], *space] if output_shape is None else call.dims(output_shape)
    call.require(len(shape) == x.rank, f"output_shape is {shape}, but must have {x.rank} items")
    indices = shaped(call, "I", indices, x.shape)
    check_range(call, indices, 0, math.prod(shape) - 1, "an index")
    zeros = builder.expand(builder.constant(x.data_type, 0), [math.prod(shape)])
    return builder.reshape(builder.ext.scatter(zeros, x, lambda *_: [indices]), shape)


@translation("AveragePool")
def average_pool(call: NodeCall, x: MLOperand) -> MLOperand:
    count_padding = bool(call.attribute("count_include_pad", 0))
    return call.builder.ext.average_pool(x, _slidings(call, x), count_padding=count_padding)


@translation("LpPool")
def lp_pool(call: NodeCall, x: MLOperand) -> MLOperand:
    return call.builder.ext.lp_pool(x, _slidings(call, x), p=call.attribute("p"))


def _space(call: NodeCall, x: MLOperand) -> range:
    return range(2, len(ranked(call, "X", x, 2)))


@translation("GlobalAveragePool")
def global_average_pool(call: NodeCall, x: MLOperand) -> MLOperand:
    return call.builder.reduce_mean(x, axes=_space(call, x), keep_dimensions=True)


@translation("GlobalMaxPool")
def global_max_pool(call: NodeCall, x: MLOperand) -> MLOperand:
    return call.builder.reduce_max(x, axes=_space(call, x), keep_dimensions=True)


@translation("GlobalLpPool")
def global_lp_pool(call: NodeCall, x: MLOperand) -> MLOperand:
    builder, axes = call.builder, _space(call, x)
    length = math.prod(x.shape[2:])
    whole = Sliding(mlgraph.maximum(length, 1), 1)
    norms = builder.ext.lp_pool(builder.reshape(x, [*x.shape[:2], length]), [whole], p=call.attribute("p"))
    return builder.reshape(norms, [*x.shape[:2], *[1] * len(axes)])
