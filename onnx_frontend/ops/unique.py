"""Unique. Single elements are sorted on the device, and slices along an axis on the host."""

from __future__ import annotations

import numpy as np

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall, OnnxCall
from onnx_frontend.model import Node, Value
from onnx_frontend.ops.compaction import comparable, count_then_select, counted, rounded, set_bits, taken
from onnx_frontend.ops.operands import ramp, typed
from onnx_frontend.registry import in_stages
from onnx_frontend.stages import stage
from onnx_frontend.types import Array
from onnx_frontend.values import Typed, Varying


@in_stages("Unique")
def unique(node: Node, x: Value) -> list[Node]:
    if "axis" in node.attributes:
        return [stage(node, _unique_slices, node.inputs, node.outputs, kind="host")]
    return count_then_select(node, _count_runs, _unique_elements, [x], "order", "starts")


def _count_runs(call: NodeCall, x: MLOperand) -> list[MLOperand]:
    """After the count come the order that sorts the elements, and which of them then start a run of equal ones."""
    builder, line = call.builder, rounded(x.ravel())
    order, places = builder.ext.arg_sort(line, 0), ramp(call, line.shape[0], 0, 1)
    keys = taken(call, comparable(call, line), order)
    before = taken(call, keys, places - 1)
    differs = builder.not_equal(keys, before)
    if keys.data_type == "float64":
        differs &= ~builder.is_nan(before)
    starts = differs | (places < 1)
    return [*counted(call, starts), order, starts]


def _unique_elements(
    call: NodeCall,
    words: MLOperand,
    totals: MLOperand,
    count: MLOperand,
    order: MLOperand,
    starts: MLOperand,
    x: MLOperand,
) -> list[Typed | MLOperand]:
    builder, length, (whole,) = call.builder, call.count(count), typed(call, [x], call.input_types[-1:])
    ext, ranks = builder.ext, ramp(call, length, 0, 1)
    edges = set_bits(call, words, totals, length)
    ends = builder.where(ranks + 1 < count, taken(call, edges, ranks + 1), call.scalar(order.shape[0], "int32"))
    first, counts = taken(call, order, edges), ends - edges
    inverse = taken(call, ext.scan(starts.astype("int32"), "add", 0) - 1, ext.arg_sort(order, 0))
    if not call.choice("sorted", (0, 1)):
        as_met = ext.arg_sort(first, 0)
        first, counts = taken(call, first, as_met), taken(call, counts, as_met)
        inverse = taken(call, ext.arg_sort(as_met, 0), inverse)
    return [Typed(taken(call, x.ravel(), first), whole.type), *(y.astype("int64") for y in (first, inverse, counts))]


def _unique_slices(call: OnnxCall, x: Array) -> list[Varying | Array]:
    axis = call.axis(call.attribute("axis"), x.ndim)
    sortable = x.astype(np.float32) if x.dtype.name == "bfloat16" else x
    _, first, inverse, counts = np.unique(sortable, True, True, True, axis if x.ndim > 1 else None)
    inverse = inverse.ravel()
    if not call.choice("sorted", (0, 1)):
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return [Varying(np.take(x, first, axis), axis), Varying(first, 0), inverse, Varying(counts, 0)]
