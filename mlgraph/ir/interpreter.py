"""What each primitive means, in numpy: the unaccelerated context, the constant folder and the kernels' oracle."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlgraph.ir import dims, functions, nodes, views
from mlgraph.ir.dims import Condition, Shape
from mlgraph.ir.dtypes import Array
from mlgraph.ir.graph import loop_bodies, walk
from mlgraph.ir.nodes import Node

_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def run(
    outputs: Sequence[Node], feeds: Mapping[str, Array] | None = None, sizes: Mapping[str, int] | None = None
) -> list[Array]:
    """The outputs' values. They may be views of feeds or weights, and float16 ones may be held as float32."""
    order = walk(outputs)
    inside = loop_bodies(order)
    bodies = collections.defaultdict(list)
    for node, loop in inside.items():
        bodies[loop].append(node)
    uses = collections.Counter([*outputs, *(source for node in order for source in node.inputs)])
    values: dict[Node, Array] = {}
    sizes = sizes or {}

    for node in order:
        if node in inside:
            continue
        if isinstance(node, nodes.Input):
            values[node] = (feeds or {})[node.name]
        elif isinstance(node, nodes.Repeat):
            loop = inside[node.inputs[0]]
            for step, member in itertools.product(range(dims.evaluate(loop.steps, sizes)), bodies.pop(loop, ())):
                operands = [values[source] for source in member.inputs]
                values[member] = np.array(step, np.int32) if member is loop else compute(member, operands, sizes)
            values[node] = values[node.inputs[0].inputs[0]]
        else:
            values[node] = compute(node, [values[source] for source in node.inputs], sizes)
            for source in node.inputs:
                uses[source] -= 1
                if not uses[source]:
                    del values[source]
    return [values[node] for node in outputs]


def compute(node: Node, operands: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    """One node's value, from those of its inputs."""
    with np.errstate(all="ignore"):
        return np.asarray(_compute(node, operands, sizes))


def _compute(node: Node, operands: Sequence[Array], sizes: Mapping[str, int]) -> Any:
    shape = dims.concrete(node.shape, sizes)
    match node:
        case nodes.Constant():
            return node.weights.array()
        case nodes.Folded():
            return run([node.expression])[0]
        case nodes.Fill():
            return np.broadcast_to(node.scalar.value, shape)
        case nodes.Iota():
            value = dims.evaluate(node.expression, _grid(node.shape, sizes))
            value = node.dtype.wrapped(value) if isinstance(value, int) else value
            return np.broadcast_to(np.asarray(value).astype(node.dtype.working), shape)
        case nodes.Materialize():
            return operands[0]
        case nodes.Carry():
            return operands[0].copy()
        case nodes.Reindex():
            return _reindex(node, operands[0], sizes)
        case nodes.Concat():
            same = len({x.dtype for x in operands}) == 1
            return np.concatenate(operands if same else _working(node, operands), node.axis)
        case nodes.Gather():
            index = _look_up(node.lookup, node.shape, operands[1:], sizes)
            return np.broadcast_to(operands[0][_clamped(index, operands[0].shape)], shape)
        case nodes.Write():
            target, updates, *positions = operands
            _, *index = np.broadcast_arrays(updates, *_look_up(node.lookup, node.inputs[1].shape, positions, sizes))
            inside = np.logical_and.reduce([(i >= 0) & (i < size) for i, size in zip(index, shape, strict=True)])
            target[tuple(i[inside] for i in index)] = updates[inside]
            return target
    return _arithmetic(node, _working(node, operands), shape, sizes)


def _arithmetic(node: Node, operands: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Any:
    x = operands[0]
    match node:
        case nodes.Map():
            result = functions.apply(node.function, node.dtype, *map(_unbroadcast, operands))
            return np.broadcast_to(result, shape)
        case nodes.Reduce():
            return _UFUNCS[node.combiner].reduce(x, node.axes, dtype=_accumulator(x)).astype(x.dtype)
        case nodes.Scan():
            return _scan(node, *operands)
        case nodes.Sort():
            order = np.argsort(x[..., ::-1] if node.descending else x, -1, stable=True).astype(np.int32)
            return (x.shape[-1] - 1 - order[..., ::-1] if node.descending else order)[..., : shape[-1]]
        case nodes.Merge():  # this and the next two are folded where a scatter's positions are constant
            runs = np.broadcast_to(np.arange(shape[-1]) // (node.run * node.ways), shape)
            return np.take_along_axis(x, np.lexsort((x, runs)), -1)
        case nodes.Claim():
            last, (lines, items) = np.full(shape, -1, np.int32), np.indices(x.shape, np.int32)
            np.maximum.at(last, (lines, x), items)
            return last
        case nodes.Search():
            counts = np.zeros(shape, np.int32)
            np.add.at(counts, (np.arange(shape[0])[:, None], (x >> 32).astype(np.intp)), 1)
            return counts.cumsum(-1, np.int32) - counts
        case nodes.SegmentReduce():
            return _segment_reduce(node, *operands)
        case nodes.Scatter():
            index = _clamped(_look_up(node.lookup, node.inputs[1].shape, operands[2:], sizes), shape)
            offsets = np.broadcast_to(np.ravel_multi_index(index, shape) if shape else 0, operands[1].shape).ravel()
            result = x.flatten()
            if node.combiner is None:
                result[offsets] = operands[1].ravel()
            else:
                _UFUNCS[node.combiner].at(result, offsets, operands[1].ravel())
            return result.reshape(shape)
        case nodes.Contract():
            batch, rows, columns, depth = (math.prod(dims.concrete(part, sizes)) for part in node.extents)
            a, b = (operand.astype(node.dtype.working, copy=False) for operand in operands)
            return (a.reshape(batch, rows, depth) @ b.reshape(batch, depth, columns)).reshape(shape)
    raise AssertionError(f"no meaning for {node}")


def _scan(node: nodes.Scan, x: Array, starts: Array | None = None) -> Array:
    combine, block = _UFUNCS[node.combiner], node.block or x.shape[node.axis]
    blocks = np.split(x, range(block, x.shape[node.axis], block), node.axis)
    totals = np.concatenate([combine.accumulate(each, node.axis, dtype=_accumulator(x)) for each in blocks], node.axis)
    if starts is not None:
        totals = combine(starts.take(np.arange(x.shape[node.axis]) // block, node.axis), totals)
    return totals.astype(x.dtype)


def _segment_reduce(node: nodes.SegmentReduce, totals: Array, offsets: Array, *levels: Array) -> Array:
    for level, items in enumerate(levels, 1):
        starts, ends = offsets[..., :-1, None], offsets[..., 1:, None]
        offsets = -(-offsets // node.block)
        if level < len(levels):
            ends = np.minimum(ends, offsets[..., :-1, None] * node.block)
        for step in range((ends - starts).max()):
            taken = np.take_along_axis(items, np.minimum(starts + step, items.shape[-2] - 1), -2)
            totals = np.where(starts + step < ends, _UFUNCS[node.combiner](totals, taken), totals)
    return totals


def _working(node: Node, operands: Sequence[Array]) -> list[Array]:
    return [
        x if x.dtype == source.dtype.working else np.broadcast_to(_unbroadcast(x).astype(source.dtype.working), x.shape)
        for source, x in zip(node.inputs, operands, strict=True)
    ]


def _accumulator(x: Array) -> Any:
    # numpy sums pairwise only along a contiguous axis; float64 is as good along any.
    return np.float64 if x.dtype.kind == "f" else x.dtype


def _unbroadcast(x: Array) -> Array:
    return x[(*(slice(None) if stride else slice(1) for stride in x.strides), ...)]


def _grid(shape: Shape, sizes: Mapping[str, int]) -> dict[Any, Any]:
    return {**sizes, **views.binding(shape, np.indices(dims.concrete(shape, sizes), sparse=True))}


def _look_up(lookup: nodes.Lookup, shape: Shape, positions: Sequence[Array], sizes: Mapping[str, int]) -> list[Any]:
    grid, remaining = _grid(shape, sizes), iter(positions)
    return [_unbroadcast(next(remaining)) if i is None else dims.evaluate(i, grid) for i in lookup]


def _clamped(index: Sequence[Any], shape: Sequence[int]) -> tuple[Any, ...]:
    return tuple(np.clip(i, 0, size - 1) for i, size in zip(index, shape, strict=True))


def _reindex(node: nodes.Reindex, x: Array, sizes: Mapping[str, int]) -> Any:
    view, shape = node.view, dims.concrete(node.shape, sizes)
    if view.keeps_order:
        return x.reshape(shape)
    if node.padding is None and (strided := _strided(view, x, sizes)) is not None:
        return strided
    grid = _grid(view.shape, sizes)
    result = x[_clamped([dims.evaluate(i, grid) for i in view.index], x.shape)]
    if node.padding is not None:
        valid: Any = True
        for truth in view.valid:
            valid = valid & (truth.holds(grid) if isinstance(truth, Condition) else truth)
        result = np.where(valid, result, np.asarray(node.padding.value, object if x.dtype == object else None))
    return np.broadcast_to(result, shape)


def _strided(view: views.View, x: Array, sizes: Mapping[str, int]) -> Array | None:
    """The view without a copy, if its index is linear in the axes."""
    position = {axis.atom: k for k, axis in enumerate(views.axes(view.shape)) if isinstance(axis, dims.Expr)}
    strides = [0] * len(view.shape)
    corner: list[Any] = []
    for expression, stride in zip(view.index, x.strides, strict=True):
        parts = dict(dims.by_index(expression))
        corner.append(slice(dims.evaluate(parts.pop((), 0), sizes), None))
        for monomial, step in parts.items():
            if len(monomial) > 1 or monomial[0] not in position:
                return None
            strides[position[monomial[0]]] += stride * dims.evaluate(step, sizes)
    # as_strided checks nothing, and cannot describe objects or 4-bit types.
    shape = dims.concrete(view.shape, sizes)
    corners = {**sizes, **views.binding(view.shape, np.ix_(*([0, size - 1] for size in shape)))}
    ends = [dims.evaluate(expression, corners) for expression in view.index]
    if x.dtype.kind not in "fiu" or any(np.any((i < 0) | (i >= n)) for i, n in zip(ends, x.shape, strict=True)):
        return None
    return np.lib.stride_tricks.as_strided(x[(*corner, ...)], shape, strides, writeable=False)
