"""Gathers."""

from __future__ import annotations

import numpy as np

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.indices import positions, require_inside
from onnx_frontend.ops.operands import check_range, narrow, ramp, ranked, replaced, shaped
from onnx_frontend.registry import translation
from onnx_frontend.types import Array


@translation("Gather")
def gather(call: NodeCall, x: MLOperand, indices: MLOperand) -> MLOperand:
    axis = call.axis(call.attribute("axis"), x.rank)
    shape, end = replaced(x.shape, axis, *indices.shape), axis + indices.rank
    known = call.peek(indices)
    if known is not None and (spacing := _even_spacing(call, known, x.shape[axis])) is not None:
        first, steps = spacing

        def locate(*index: Dim) -> list[Dim]:
            position = first + sum(i * step for i, step in zip(index[axis:end], steps, strict=True))
            return [*index[:axis], position, *index[end:]]

        return call.builder.ext.reindex(x, shape, locate)
    at = call.builder.reshape(positions(call, indices, x.shape[axis]), [*indices.shape, *[1] * (x.rank - axis - 1)])
    return call.builder.ext.gather(x, shape, lambda *index: (*index[:axis], at, *index[end:]))


def _even_spacing(call: NodeCall, indices: Array, size: Dim) -> tuple[Dim, list[int]] | None:
    """The first position and the step along each axis, if the indices pick out a view."""
    if indices.size == 0 or (indices.size > 1 and indices.dtype == object):
        return None
    is_from_end = call.guards.decide(require_inside(call, indices, size) < 0)
    first = indices.item(0)
    if indices.size == 1:
        return first + size * is_from_end, [0] * indices.ndim
    steps = [np.take(indices, min(1, count - 1), axis).item(0) - first for axis, count in enumerate(indices.shape)]
    even = first + np.tensordot(steps, np.indices(indices.shape), 1)
    is_view = np.array_equal(indices, even) and (indices.max() < 0) == is_from_end
    return (first + size * is_from_end, steps) if is_view else None


def elements(call: NodeCall, x: MLOperand, indices: MLOperand) -> tuple[int, MLOperand]:
    """For GatherElements and ScatterElements: the axis, and the positions along it."""
    axis = call.axis(call.attribute("axis"), x.rank)
    ranked(call, "indices", indices, x.rank, x.rank)
    complaint = f"indices has shape {list(indices.shape)}, which reaches outside data of shape {list(x.shape)}"
    for other, (size, room) in enumerate(zip(indices.shape, x.shape, strict=True)):
        call.require(other == axis or size <= room, complaint)
    return axis, positions(call, indices, x.shape[axis])


@translation("GatherElements")
def gather_elements(call: NodeCall, x: MLOperand, indices: MLOperand) -> MLOperand:
    axis, at = elements(call, x, indices)
    return call.builder.ext.gather(x, indices.shape, lambda *index: (*index[:axis], at, *index[axis + 1 :]))


def slices(call: NodeCall, x: MLOperand, indices: MLOperand, batch: int) -> tuple[list[Dim], list[MLOperand]]:
    """For GatherND and ScatterND: the shape of the slices picked out, and their positions along each indexed axis."""
    *rows, last = ranked(call, "indices", indices, batch + 1)
    depth = call.guards.fix(last)
    complaint = f"indices has shape {list(indices.shape)}, which does not fit data of shape {list(x.shape)}"
    call.require(batch + depth <= x.rank, complaint)
    for size, wanted in zip(rows[:batch], x.shape, strict=False):
        call.require(mlgraph.equal(size, wanted), complaint)
    rest = x.shape[batch + depth :]
    columns = (call.builder.reshape(narrow(call, indices, -1, k, 1), [*rows, *[1] * len(rest)]) for k in range(depth))
    return [*rows, *rest], [positions(call, column, x.shape[batch + k]) for k, column in enumerate(columns)]


@translation("GatherND")
def gather_nd(call: NodeCall, x: MLOperand, indices: MLOperand) -> MLOperand:
    batch = call.attribute("batch_dims", 0)
    call.require(batch >= 0, f"batch_dims is {batch}, but must not be negative")
    shape, at = slices(call, x, indices, batch)
    return call.builder.ext.gather(x, shape, lambda *index: (*index[:batch], *at, *index[indices.rank - 1 :]))


@translation("ReverseSequence")
def reverse_sequence(call: NodeCall, x: MLOperand, lengths: MLOperand) -> MLOperand:
    builder, ones = call.builder, [1] * len(ranked(call, "input", x, 2))
    time, batch = call.choice("time_axis", (0, 1)), call.choice("batch_axis", (0, 1))
    call.require(time != batch, "time_axis and batch_axis are the same")
    lengths = shaped(call, "sequence_lens", lengths, [x.shape[batch]])
    check_range(call, lengths, 0, x.shape[time], "sequence_lens")
    lengths = builder.reshape(builder.cast(lengths, "int32"), replaced(ones, batch, x.shape[batch]))
    steps = ramp(call, x.shape[time], time, x.rank)
    at = builder.where(steps < lengths, lengths - 1 - steps, steps)
    return builder.ext.gather(x, x.shape, lambda *index: (*index[:time], at, *index[time + 1 :]))
