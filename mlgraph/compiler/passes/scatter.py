"""Scatter turned inside out: each element of the result looks for its own updates, so every run gives the same bits.

Updates that overwrite claim their destinations, and the last wins. Those that combine are sorted by destination.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.compiler.passes.sort import Sorter, in_blocks, key_of, position_of
from mlgraph.compiler.schedule.sort import LONGEST_SEGMENT, SEGMENT_BLOCK
from mlgraph.ir import build, dims, functions, views
from mlgraph.ir.broadcasts import varying_axes
from mlgraph.ir.build import apply
from mlgraph.ir.dims import Expr
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Claim, Combiner, Node, Scatter, Search, SegmentReduce


def expand_scatter(node: Scatter, sorter: Sorter, guards: Guards) -> Node:
    """Both tensors are seen as [lines, items, width]: lines are kept apart, and an item moves as a whole."""
    base, updates, *_ = node.inputs
    base_axes, update_axes = _classify_axes(node)
    keys = _first_of_items(_grouped(_destinations(node, base_axes[1]), update_axes))
    old, new = _grouped(base, base_axes), _grouped(updates, update_axes)
    if node.combiner is None:
        last = _across(Claim(DataType.INT32, old.shape[:2], (keys,)), old)
        result = build.where(apply("lesser", last, 0), old, _take(new, last))
    else:
        records = sorter.records(keys)
        offsets = Search(DataType.INT32, (old.shape[0], old.shape[1] + 1), (records,))
        levels = _levels(node.combiner, new, records, offsets, guards)
        result = build.relabel(_segment_reduce(node.combiner, old, offsets, *levels), node.dtype)
    order = [axis for axes in base_axes for axis in axes]
    result = build.reshape(result, [node.shape[axis] for axis in order])
    return build.transpose(result, [order.index(axis) for axis in range(node.rank)])


def _levels(combiner: Combiner, updates: Node, records: Node, offsets: Node, guards: Guards) -> list[Node]:
    """The updates in sorted order, then ever fewer totals of them, so that no thread walks a long segment alone.

    Each total is of those items at the front of a block that go to one destination.
    """
    lines, _, width = updates.shape
    levels, stride = [_take(updates, position_of(_across(records, updates)))], 1
    while guards.decide(levels[-1].shape[1] > LONGEST_SEGMENT):
        count = dims.ceil_div(levels[-1].shape[1], SEGMENT_BLOCK)
        if stride == 1:  # the blocks have a gather of their own, since one that two kernels shared would be stored
            items = _take(updates, position_of(in_blocks(_across(records, updates), 1, SEGMENT_BLOCK)))
        else:
            items = in_blocks(levels[-1], 1, SEGMENT_BLOCK)
        firsts = _every(records, stride * SEGMENT_BLOCK, (lines, count, 2))
        ends = _take(offsets, apply("add", build.cast(key_of(firsts), DataType.INT32), 1))
        ends = apply("div", apply("add", ends, stride - 1), stride)
        lengths = apply("sub", ends, build.iota(ends.shape, lambda _, block, __: block * SEGMENT_BLOCK))
        fronts = apply("min", lengths, build.iota(ends.shape, lambda *index: index[-1] * SEGMENT_BLOCK))
        nothing = build.fill(functions.identity(combiner, updates.dtype), updates.dtype, (lines, count, 1, width))
        levels.append(build.reshape(_segment_reduce(combiner, nothing, fronts, items), (lines, count, width)))
        stride *= SEGMENT_BLOCK
    return levels


def _segment_reduce(combiner: Combiner, initial: Node, offsets: Node, *levels: Node) -> Node:
    first, *rest = (build.cast(x, x.dtype.wide) for x in (initial, *levels))
    return SegmentReduce(first.dtype, first.shape, (first, offsets, *rest), combiner, SEGMENT_BLOCK)


def _take(x: Node, items: Node) -> Node:
    """Items of [lines, items] or [lines, items, width], at positions of shape [lines, ..., width]."""
    return build.gather(x, items.shape, lambda *index: (index[0], items, index[-1])[: x.rank])


def _every(x: Node, step: int, shape: dims.Shape) -> Node:
    return build.reindex(x, shape, lambda line, item, _: (line, item * step))


def _classify_axes(node: Scatter) -> tuple[list[list[int]], list[list[int]]]:
    """The axes of the base, and of the updates, that make up lines, items and width.

    An axis that the two simply share is part of the width, or of the lines if the positions vary along it.
    """
    _, updates, *positions = node.inputs
    varying = {axis for x in positions for axis in varying_axes(x)}
    expressions = [i for i in node.lookup if i is not None]
    base_axes: list[list[int]] = [[], list(range(node.rank)), []]
    update_axes: list[list[int]] = [[], list(range(updates.rank)), []]
    for axis, index in enumerate(views.axes(updates.shape)):
        if not isinstance(index, Expr) or [i for i in expressions if index.atom in dims.variables(i)] != [index]:
            continue
        base_axis = node.lookup.index(index)
        if node.shape[base_axis] == updates.shape[axis]:
            for groups, moved in ((base_axes, base_axis), (update_axes, axis)):
                groups[1].remove(moved)
                groups[0 if axis in varying else 2].append(moved)
    return base_axes, update_axes


def _destinations(node: Scatter, item_axes: Sequence[int]) -> Node:
    """For each update, the item of the base that it goes to."""
    shape, positions = node.inputs[1].shape, iter(node.inputs[2:])
    offset = build.fill(0, DataType.INT32, shape)
    for axis in item_axes:
        size, expression = build.size(node.shape[axis], DataType.INT32), node.lookup[axis]
        index = next(positions) if expression is None else build.iota(shape, lambda *_, value=expression: value)
        offset = apply("add", apply("mul", offset, size), apply("min", apply("max", index, 0), apply("sub", size, 1)))
    return build.cast(offset, DataType.UINT32)


def _grouped(x: Node, groups: Sequence[Sequence[int]]) -> Node:
    shape = [dims.product(x.shape[axis] for axis in axes) for axes in groups]
    return build.reshape(build.transpose(x, [axis for axes in groups for axis in axes]), shape)


def _first_of_items(x: Node) -> Node:
    return build.reindex(x, x.shape[:2], lambda line, item: (line, item, 0))


def _across(x: Node, like: Node) -> Node:
    """[lines, items] repeated across the width."""
    return _every(x, 1, like.shape)
