"""Operators that select elements by their values, so that the size of the result depends on data.

NonZero and Compress count on the device. The host reads the count alone, which is a named size of the next graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import mlgraph
from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall, OnnxCall
from onnx_frontend.minifloats import with_number
from onnx_frontend.model import Node, Value
from onnx_frontend.ops.compaction import bit_counts, in_words, set_bits
from onnx_frontend.ops.operands import narrow, replaced
from onnx_frontend.registry import in_stages, on_host
from onnx_frontend.stages import intermediates, stage
from onnx_frontend.types import Array
from onnx_frontend.values import Typed, Varying


def _counted(call: NodeCall, mask: MLOperand) -> list[MLOperand]:
    """A vector of truth values as words of bits, the running totals of their bits, and the last of those."""
    words = in_words(call, mask)
    totals = call.builder.ext.scan(bit_counts(call, words), "add", 0)
    return [words, totals, call.scalar(0, "int32") if 0 in totals.shape else totals[-1]]


def _count_then_select(
    node: Node, count: Callable[..., Any], select: Callable[..., Any], passed: Sequence[Value], *extra: str
) -> list[Node]:
    counted = intermediates(node, "words", "totals", "count", *extra)
    return [
        stage(node, count, node.inputs, counted),
        stage(node, select, [*counted, *passed], node.outputs, needs_count=True),
    ]


@in_stages("NonZero")
def non_zero(node: Node, x: Value) -> list[Node]:
    return _count_then_select(node, _count_non_zeros, _coordinates, [], "shape")


def _count_non_zeros(call: NodeCall, x: MLOperand) -> list[MLOperand]:
    builder = call.builder
    if x.data_type == "float32":  # by its bits, since a GPU may take a subnormal for zero
        x = with_number(builder, "bit_and", builder.ext.bitcast(x, "uint32"), 0x7FFFFFFF)
    return [*_counted(call, types.convert(builder, x.ravel(), types.BOOL)), builder.ext.sizes(x.shape or [1])]


def _coordinates(call: NodeCall, words: MLOperand, totals: MLOperand, count: MLOperand, shape: MLOperand) -> MLOperand:
    builder, length, sizes = call.builder, call.count(count), call.dims(shape)
    if length == 0:
        return builder.expand(call.scalar(0, "int64"), [len(sizes), 0])
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    steps, ends = (builder.ext.sizes(column, data_type="int32")[:, None] for column in (strides, sizes))
    return builder.ext.apply("rem", set_bits(call, words, totals, length) / steps, ends).astype("int64")


def _along_axis(call: OnnxCall, x: Any) -> tuple[Any, int]:
    """An array or operand, and its axis. Without that attribute, it is flattened."""
    axis = call.attribute("axis", None)
    return (x.ravel(), 0) if axis is None else (x, call.axis(axis, x.ndim))


@in_stages("Compress")
def compress(node: Node, x: Value, condition: Value) -> list[Node]:
    return _count_then_select(node, _count_conditions, _slices, [x])


def _count_conditions(call: NodeCall, x: MLOperand, condition: MLOperand) -> list[MLOperand]:
    call.require(condition.rank == 1, f"condition has shape {list(condition.shape)}, but must be a vector")
    x, axis = _along_axis(call, x)
    return _counted(call, narrow(call, condition, 0, 0, mlgraph.minimum(condition.shape[0], x.shape[axis])))


def _slices(call: NodeCall, words: MLOperand, totals: MLOperand, count: MLOperand, x: MLOperand) -> Typed:
    builder, length, element = call.builder, call.count(count), call.input_types[-1]
    assert element is not None
    x, axis = _along_axis(call, x)
    at = builder.reshape(set_bits(call, words, totals, length), [length, *[1] * (x.rank - axis - 1)])
    shape = replaced(x.shape, axis, length)
    return Typed(builder.ext.gather(x, shape, lambda *index: (*index[:axis], at, *index[axis + 1 :])), element)


@on_host("Unique")
def unique(call: OnnxCall, x: Array) -> list[Varying | Array]:
    x, axis = _along_axis(call, x)
    sortable = x.astype(np.float32) if x.dtype.name == "bfloat16" else x
    _, first, inverse, counts = np.unique(sortable, True, True, True, axis if x.ndim > 1 else None)
    inverse = inverse.ravel()
    if not call.choice("sorted", (0, 1)):
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return [Varying(np.take(x, first, axis), axis), Varying(first, 0), inverse, Varying(counts, 0)]
