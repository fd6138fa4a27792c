"""NonZero and Compress. They count on the device, and the host reads the count alone."""

from __future__ import annotations

import math

import mlgraph
from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.model import Node, Value
from onnx_frontend.ops.compaction import comparable, count_then_select, counted, set_bits
from onnx_frontend.ops.operands import narrow, replaced, typed
from onnx_frontend.registry import in_stages
from onnx_frontend.values import Typed


@in_stages("NonZero")
def non_zero(node: Node, x: Value) -> list[Node]:
    return count_then_select(node, _count_non_zeros, _coordinates, [], "shape")


def _count_non_zeros(call: NodeCall, x: MLOperand) -> list[MLOperand]:
    builder = call.builder
    mask = types.convert(builder, comparable(call, x.ravel()), types.BOOL)
    return [*counted(call, mask), builder.ext.sizes(x.shape or [1])]


def _coordinates(call: NodeCall, words: MLOperand, totals: MLOperand, count: MLOperand, shape: MLOperand) -> MLOperand:
    builder, length, sizes = call.builder, call.count(count), call.dims(shape)
    if length == 0:
        return builder.expand(call.scalar(0, "int64"), [len(sizes), 0])
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    steps, ends = (builder.ext.sizes(column, data_type="int32")[:, None] for column in (strides, sizes))
    return builder.ext.apply("rem", set_bits(call, words, totals, length) / steps, ends).astype("int64")


def _along_axis(call: NodeCall, x: MLOperand) -> tuple[MLOperand, int]:
    """Without the attribute `axis`, the input is flattened."""
    axis = call.attribute("axis", None)
    return (x.ravel(), 0) if axis is None else (x, call.axis(axis, x.ndim))


@in_stages("Compress")
def compress(node: Node, x: Value, condition: Value) -> list[Node]:
    return count_then_select(node, _count_conditions, _slices, [x])


def _count_conditions(call: NodeCall, x: MLOperand, condition: MLOperand) -> list[MLOperand]:
    call.require(condition.rank == 1, f"condition has shape {list(condition.shape)}, but must be a vector")
    x, axis = _along_axis(call, x)
    return counted(call, narrow(call, condition, 0, 0, mlgraph.minimum(condition.shape[0], x.shape[axis])))


def _slices(call: NodeCall, words: MLOperand, totals: MLOperand, count: MLOperand, x: MLOperand) -> Typed:
    builder, length, ((_, element),) = call.builder, call.count(count), typed(call, [x], call.input_types[-1:])
    x, axis = _along_axis(call, x)
    at = builder.reshape(set_bits(call, words, totals, length), [length, *[1] * (x.rank - axis - 1)])
    shape = replaced(x.shape, axis, length)
    return Typed(builder.ext.gather(x, shape, lambda *index: (*index[:axis], at, *index[axis + 1 :])), element)
