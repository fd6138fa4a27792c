"""Scatters."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from mlgraph import Dim, MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.elementwise import floored_remainder
from onnx_frontend.ops.gather import elements, slices
from onnx_frontend.ops.operands import check_range, is_float, ranked, replaced, shaped, widened
from onnx_frontend.registry import translation

_REDUCTIONS_SINCE = {"none": 1, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}


def _scattered(
    call: NodeCall, x: MLOperand, updates: MLOperand, locate: Callable[..., Iterable[Dim | MLOperand]]
) -> MLOperand:
    builder = call.builder
    reduction = call.choice(
        "reduction", [name for name, since in _REDUCTIONS_SINCE.items() if since <= call.opset], "none"
    )
    if call.input_types[0] is types.BOOL:
        call.require(reduction != "mean", "booleans have no mean")
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    if reduction != "mean":
        combiner: Any = None if reduction == "none" else reduction
        return builder.ext.scatter(x, updates, locate, combiner=combiner)
    roomy = "uint64" if x.data_type == "uint64" else "int64"
    x, updates = (widened(call, each) if is_float(x) else builder.cast(each, roomy) for each in (x, updates))
    total = builder.ext.scatter(x, updates, locate, combiner="add")
    once, each = (builder.expand(call.scalar(1, "int32"), like.shape) for like in (x, updates))
    count = builder.cast(builder.ext.scatter(once, each, locate, combiner="add"), x.data_type)
    return (total if is_float(x) else total - floored_remainder(call, total, count)) / count


@translation("Scatter", "ScatterElements")
def scatter_elements(call: NodeCall, x: MLOperand, indices: MLOperand, updates: MLOperand) -> MLOperand:
    axis, at = elements(call, x, indices)
    updates = shaped(call, "updates", updates, indices.shape)
    return _scattered(call, x, updates, lambda *index: (*index[:axis], at, *index[axis + 1 :]))


@translation("ScatterND")
def scatter_nd(call: NodeCall, x: MLOperand, indices: MLOperand, updates: MLOperand) -> MLOperand:
    shape, at = slices(call, x, indices, 0)
    updates = shaped(call, "updates", updates, shape)
    return _scattered(call, x, updates, lambda *index: (*at, *index[indices.rank - 1 :]))


@translation("TensorScatter")
def tensor_scatter(call: NodeCall, cache: MLOperand, updates: MLOperand, starts: MLOperand | None = None) -> MLOperand:
    builder, axis = call.builder, call.axis(call.attribute("axis"), cache.rank)
    call.require(axis > 0, "axis must not be the batch axis")
    is_linear = call.choice("mode", ("linear", "circular")) == "linear"
    capacity, count = cache.shape[axis], ranked(call, "update", updates, cache.rank, cache.rank)[axis]
    updates = shaped(call, "update", updates, replaced(cache.shape, axis, count))
    call.require(count <= capacity, f"update has {count} positions, but the cache holds only {capacity}")
    ones = [1] * cache.rank
    if starts is None:
        starts = call.scalar(0, "int64")
    else:
        starts = builder.reshape(shaped(call, "write_indices", starts, cache.shape[:1]), [cache.shape[0], *ones[1:]])
    if is_linear and call.may_update(0, 0) and _has_whole_words(cache, axis):
        return call.update(cache, updates, axis, starts)
    if is_linear:
        check_range(call, starts, 0, capacity - count, "the cache is full: write_indices")
    at = starts + builder.ext.iota(replaced(ones, axis, count), lambda *index: index[axis], data_type="int64")
    if not is_linear:
        call.check(starts >= 0, "write_indices is negative")
        at = builder.ext.apply("rem", at, call.scalar(capacity, "int64"))
    return builder.ext.scatter(cache, updates, lambda *index: (*index[:axis], at, *index[axis + 1 :]))


def _has_whole_words(cache: MLOperand, axis: int) -> bool:
    """Whether an update in place would write no part of a 32-bit word."""
    per_word = {"float16": 2, "int8": 4, "uint8": 4, "int4": 8, "uint4": 8}.get(cache.data_type, 1)
    return per_word == 1 or (axis < cache.rank - 1 and cache.shape[-1] % per_word == 0)
