"""Scatter turned inside out: the updates are sorted by destination, and each element of the result looks for its own.

Nothing races, so the result is the same on every run, and the last step is elementwise and fuses like any other.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.compiler.passes.sort import Sorter, key_of, position_of
from mlgraph.ir import build, dims, functions, views
from mlgraph.ir.build import apply
from mlgraph.ir.dims import Atom, Expr
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Combiner, Fill, Node, Reindex, Scatter, Search


def expand_scatter(node: Scatter, sorter: Sorter) -> Node:
    """Both tensors are seen as [lines, items, width]: lines are sorted separately, and an item moves as a whole."""
    base, updates, *_ = node.inputs
    base_axes, update_axes = _classify_axes(node)
    records = sorter.records(_first_of_items(_grouped(_destinations(node, base_axes[1]), update_axes)))
    old, new = _grouped(base, base_axes), _grouped(updates, update_axes)
    last = _across(Search(DataType.INT32, old.shape[:2], (records,)), old)

    def take(x: Node, items: Node) -> Node:
        return build.gather(x, items.shape, lambda line, _, column: (line, items, column)[: x.rank])

    if node.combiner is None:
        changed = take(new, position_of(take(records, last)))
    else:
        in_order = build.cast(take(new, position_of(_across(records, new))), node.dtype.wide)
        totals = take(_running_totals(node.combiner, in_order, records, sorter), last)
        changed = build.relabel(apply(node.combiner, build.cast(old, totals.dtype), totals), node.dtype)
    order = [axis for axes in base_axes for axis in axes]
    result = build.reshape(build.where(apply("lesser", last, 0), old, changed), [node.shape[axis] for axis in order])
    return build.transpose(result, [order.index(axis) for axis in range(node.rank)])


def _classify_axes(node: Scatter) -> tuple[list[list[int]], list[list[int]]]:
    """The axes of the base, and of the updates, that make up lines, items and width.

    An axis that the two simply share is part of the width, or of the lines if the positions vary along it.
    """
    _, updates, *positions = node.inputs
    varying = frozenset[Atom]().union(*map(_varies_with, positions))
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
                groups[0 if index.atom in varying else 2].append(moved)
    return base_axes, update_axes


def _varies_with(x: Node) -> frozenset[Atom]:
    index = () if isinstance(x, Fill) else views.axes(x.shape)
    if isinstance(x, Reindex) and x.padding is None:
        index = x.view.index
    return frozenset[Atom]().union(*map(dims.variables, index))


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
    return build.reindex(x, like.shape, lambda line, item, _: (line, item))


def _running_totals(combiner: Combiner, x: Node, records: Node, sorter: Sorter) -> Node:
    """Each item combined with those before it that have the same key. Every pass reaches several times as far back."""
    lines, items, width = x.shape
    identity = functions.identity(combiner, x.dtype)
    for run, ways in sorter.passes(items):
        shape, reach = (ways, lines, items, width), run * (ways - 1)
        back = views.axes(shape)[0] * run - reach
        earlier, values = (
            build.reindex(source, shape, lambda _, line, item, k: (line, item + back, k)[: source.rank], padding)  # noqa: B023
            for source, padding in ((records, DataType.UINT64.highest), (x, identity))
        )
        own = build.broadcast(_across(records, x), shape)
        is_same = apply("equal", key_of(earlier), key_of(own))
        x = build.materialize(build.reduce(combiner, build.where(is_same, values, identity), [0]))
    return x
