"""Views, casts and checks of operands that many translations need."""

from __future__ import annotations

import math
from collections.abc import Sequence

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall


def replaced(items: Sequence[Dim], axis: int, *new: Dim) -> list[Dim]:
    """A shape or index with one axis replaced by any number of others."""
    axis %= len(items)
    return [*items[:axis], *new, *items[axis + 1 :]]


def shaped(call: NodeCall, name: str, x: MLOperand, shape: Sequence[Dim]) -> MLOperand:
    """An input, checked to have `shape`, and with its named sizes spelt that way."""
    complaint = f"{name} has shape {list(x.shape)}, but must have {list(shape)}"
    call.require(x.rank == len(shape), complaint)
    for actual, wanted in zip(x.shape, shape, strict=True):
        call.require(mlgraph.equal(actual, wanted), complaint)
    return call.builder.expand(x, shape)


def ranked(call: NodeCall, name: str, x: MLOperand, least: int, most: int | None = None) -> tuple[Dim, ...]:
    """An input's shape, once its rank is seen to be from `least` to `most`."""
    ranks = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
    fits = x.rank >= least and (most is None or x.rank <= most)
    call.require(fits, f"{name} has shape {list(x.shape)}, but its rank must be {ranks}")
    return x.shape


def along(call: NodeCall, name: str, vector: MLOperand, x: MLOperand, axis: int) -> MLOperand:
    """An input with one value for each position along an axis of `x`, ready to broadcast to it."""
    vector = shaped(call, name, vector, [x.shape[axis]])
    return call.builder.reshape(vector, replaced([1] * x.rank, axis, x.shape[axis]))


def narrow(call: NodeCall, x: MLOperand, axis: int, start: Dim, length: Dim) -> MLOperand:
    return call.builder.slice(x, replaced([0] * x.rank, axis, start), replaced(x.shape, axis, length))


def move_axis(call: NodeCall, x: MLOperand, source: int, destination: int) -> MLOperand:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return call.builder.transpose(x, permutation=order)


def widened(call: NodeCall, x: MLOperand) -> MLOperand:
    """float16 as float32, for arithmetic with numbers that float16 cannot hold."""
    return call.builder.cast(x, "float32") if x.data_type == "float16" else x


def biased(x: MLOperand, bias: MLOperand | None) -> MLOperand:
    return x if bias is None else x + bias


def check_range(call: NodeCall, x: MLOperand, low: Dim, high: Dim, what: str) -> None:
    """Have the run fail unless every element of the integers `x` is from `low` to `high` inclusive."""
    inside = (x >= call.scalar(low, x.data_type)) & (x <= call.scalar(high, x.data_type))
    call.check(inside, f"{what} is out of range")


def scalar_input(call: NodeCall, name: str, x: MLOperand) -> MLOperand:
    """An input that must have one element, with rank 0."""
    call.require(mlgraph.equal(math.prod(x.shape), 1), f"{name} has shape {list(x.shape)}, but must be a scalar")
    return call.builder.reshape(x, [])
