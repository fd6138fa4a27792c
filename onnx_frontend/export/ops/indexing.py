"""Gathers, scatters and functions of an index. The builder clamps indices, which in ONNX must be in range."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from mlgraph import Dim, MLOperand, maximum, minimum
from onnx_frontend.export.registry import exports
from onnx_frontend.export.writer import Value, Writer

Index: TypeAlias = Sequence[Dim | Value]


def _int64(w: Writer, indices: Value) -> Value:
    return w.cast(w.op("Min", indices, 2**63 - 1) if indices.data_type == "uint64" else indices, "int64")


def _clamped(w: Writer, indices: Value, size: Dim) -> Value:
    """ONNX too counts a negative index from the end."""
    if indices.constant and isinstance(size, int):
        return w.array(np.asarray(np.clip(indices.constant.array().astype(np.float64), -size, size - 1), np.int64))
    return w.op("Clip", _int64(w, indices), w.size(-size), w.size(size - 1))


def _coordinates(w: Writer, input: Value, indices: Value) -> Value:
    if not isinstance(depth := indices.shape[-1], int):
        raise NotImplementedError(f"the last dimension of its indices is {depth}, and must be a fixed size")
    sizes = input.shape[:depth]
    return w.op("Min", w.op("Max", _int64(w, indices), w.sizes([-n for n in sizes])), w.sizes([n - 1 for n in sizes]))


@exports("gather")
def gather(w: Writer, output: MLOperand, input: Value, indices: Value, axis: int) -> Value:
    return w.op("Gather", input, _clamped(w, indices, input.shape[axis]), axis=axis)


@exports("gather_elements")
def gather_elements(w: Writer, output: MLOperand, input: Value, indices: Value, axis: int) -> Value:
    return w.op("GatherElements", input, _clamped(w, indices, input.shape[axis]), axis=axis)


@exports("gather_nd")
def gather_nd(w: Writer, output: MLOperand, input: Value, indices: Value) -> Value:
    if indices.shape[-1] == 0:
        return w.op("Expand", input, output.shape)
    return w.op("GatherND", input, _coordinates(w, input, indices))


@exports("scatter_elements")
def scatter_elements(w: Writer, input: Value, indices: Value, updates: Value, axis: int) -> Value:
    return w.op("ScatterElements", input, _clamped(w, indices, input.shape[axis]), updates, axis=axis)


@exports("scatter_nd")
def scatter_nd(w: Writer, input: Value, indices: Value, updates: Value) -> Value:
    return w.op("ScatterND", input, _coordinates(w, input, indices), updates)


@exports("ext.iota")
def iota(w: Writer, output: MLOperand, shape: Sequence[Dim], value: Dim, data_type: object) -> Value:
    return w.op("Expand", w.size(value, shape), shape)


@exports("ext.sizes")
def sizes(w: Writer, sizes: Sequence[Dim], data_type: object) -> Value:
    return w.sizes(sizes)


def _offsets(w: Writer, sizes: Sequence[Dim], shape: Sequence[Dim], index: Index, is_inside: bool = True) -> Value:
    """Where each element of `shape` is, in a flattened tensor of `sizes`. The result broadcasts to `shape`."""
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    known: Dim = 0
    parts = []
    for item, size, stride in zip(index, sizes, strides, strict=True):
        if isinstance(item, Value):
            parts.append(w.op("Mul", w.op("Clip", _int64(w, item), 0, w.size(size - 1)), w.size(stride)))
        else:
            known += (item if is_inside else minimum(maximum(item, 0), size - 1)) * stride
    return functools.reduce(functools.partial(w.op, "Add"), parts, w.size(known, shape))


@exports("ext.reindex", "ext.gather")
def reindex(
    w: Writer, output: MLOperand, input: Value, shape: Sequence[Dim], index: Index, padding: float | None = None
) -> Value:
    filler = w.scalar(padding or 0, input.data_type)
    if 0 in input.shape:
        return w.op("Expand", filler, shape)
    result = w.op("Gather", w.op("Reshape", input, [-1]), _offsets(w, input.shape, shape, index, padding is None))
    for item, size in zip(index, input.shape, strict=True) if padding is not None else ():
        assert not isinstance(item, Value)
        for margin in (item, size - 1 - item):
            if (margin >= 0) is not True:
                result = w.op("Where", w.op("Less", w.size(margin, shape), 0), filler, result)
    return w.op("Expand", result, shape)


@exports("ext.scatter")
def scatter(w: Writer, output: MLOperand, input: Value, updates: Value, index: Index, combiner: str | None) -> Value:
    if 0 in updates.shape:
        return input
    offsets = w.op("Expand", _offsets(w, input.shape, updates.shape, index), updates.shape)
    lines = (w.op("Reshape", x, [-1]) for x in (w.wide(input), offsets, w.wide(updates)))
    return w.reshape(w.op("ScatterElements", *lines, reduction=combiner or "none"), input.shape)


@exports("ext.update")
def update(w: Writer, **_: object) -> Value:
    raise NotImplementedError("an ONNX model cannot change its inputs. ext.scatter makes an updated copy")
