"""Pooling, in any number of dimensions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import mlgraph
from mlgraph import Dim, MLOperand, Sliding
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import check_range, ranked, replaced, shaped, widened
from onnx_frontend.ops.windows import per_axis, slidings
from onnx_frontend.registry import translation

_NOWHERE = 2**31 - 1


def _slidings(call: NodeCall, x: MLOperand) -> tuple[list[Sliding], list[Dim]]:
    space = ranked(call, "X", x, 3)[2:]
    window = per_axis(call, "kernel_shape", len(space), None, 1)
    return slidings(call, space, window, ceil_mode=bool(call.attribute("ceil_mode", 0)))


@translation("MaxPool")
def max_pool(call: NodeCall, x: MLOperand) -> list[MLOperand]:
    moves, _ = _slidings(call, x)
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
    """Where in the flattened `x` each window first has its one of `values`."""
    builder, rank = call.builder, x.rank
    shape = [*values.shape, *(move.window for move in moves)]

    def locate(*index: Dim) -> list[Dim]:
        return [*index[:2], *map(Sliding.position, moves, index[2:], index[rank:])]

    windows = builder.ext.reindex(x, shape, locate, padding=0)
    found = builder.equal(windows, builder.reshape(values, [*values.shape, *[1] * len(moves)]))
    found = found | builder.not_equal(windows, windows)  # NaN is the greatest
    offsets = builder.ext.reindex(_offsets(call, x.shape), shape, locate, padding=_NOWHERE)
    candidates = builder.where(found, offsets, builder.constant("int32", _NOWHERE))
    return builder.reduce_min(candidates, axes=range(rank, len(shape)))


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
    builder = call.builder
    moves, trailing = _slidings(call, x)
    counts_padding = call.attribute("count_include_pad", 0)
    total = widened(call, builder.ext.pool(x, "add", moves))
    counts = []
    for axis, (move, after) in enumerate(zip(moves, trailing, strict=True), 2):
        low, high = (-move.before, x.shape[axis] + after) if counts_padding else (0, x.shape[axis])
        taps = builder.ext.iota([move.count], functools.partial(_taps_between, move, low, high))
        counts.append(builder.reshape(taps, replaced([1] * x.rank, axis, move.count)))
    return total / builder.cast(functools.reduce(builder.mul, counts), total.data_type)


def _taps_between(move: Sliding, low: Dim, high: Dim, step: Dim) -> Dim:
    """How many elements of a window lie from `low` up to `high`."""
    first, last = ((end - move.position(step, 0) + move.dilation - 1) // move.dilation for end in (low, high))
    return mlgraph.minimum(last, move.window) - mlgraph.maximum(first, 0)


def _norm(call: NodeCall, x: MLOperand, add_up: Callable[[MLOperand], MLOperand]) -> MLOperand:
    p = call.attribute("p")
    call.require(p > 0, f"p is {p}, but must be positive")
    x = widened(call, x)
    if p == 1:
        return add_up(abs(x))
    return call.builder.sqrt(add_up(x * x)) if p == 2 else add_up(abs(x) ** p) ** (1 / p)


@translation("LpPool")
def lp_pool(call: NodeCall, x: MLOperand) -> MLOperand:
    return _norm(call, x, lambda powers: call.builder.ext.pool(powers, "add", _slidings(call, x)[0]))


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
    return _norm(call, x, functools.partial(call.builder.reduce_sum, axes=_space(call, x), keep_dimensions=True))
