"""Recognises reductions over small windows that overlap, such as pools and depthwise convolutions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from mlgraph.ir import dims, views
from mlgraph.ir.convolutions import FEW_OUTPUTS, SMALL_GROUP
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Map, Node, Reduce, Reindex

# The most terms that one thread is to take from a window.
_MAX_TAPS = 1024


def patches_of(node: Node) -> Reindex | None:
    """The view through which the node reads, if it is a reduction over small windows that overlap."""
    if not isinstance(node, Reduce):
        return None
    shape, extents = node.inputs[0].shape, node.reduced_shape
    if not isinstance(length := dims.product(extents), int) or length > _MAX_TAPS:
        return None
    steps = [index for axis, index in enumerate(views.axes(shape)) if axis not in node.axes]
    taps = [views.axes(shape)[axis] for axis in node.axes]
    for patches in _views_behind(node.inputs[0], depth=2):
        sliding = {tap for _, tap in overlaps(patches.view.index, steps, taps)}
        # Many results of the same taps are the columns of a product, whose weights matter more than its windows.
        moved = frozenset().union(*map(dims.variables, patches.view.index))
        columns = dims.product(
            n for n, step in zip(node.shape, steps, strict=True) if moved.isdisjoint(dims.variables(step))
        )
        is_narrow = (columns <= FEW_OUTPUTS) is True
        if sliding and is_narrow and length <= SMALL_GROUP * dims.product(extents[tap] for tap in sliding):
            return patches
    return None


def _views_behind(node: Node, depth: int) -> Iterator[Reindex]:
    if isinstance(node, Reindex):
        yield node
    elif isinstance(node, Map) and depth:
        for source in node.inputs:
            yield from _views_behind(source, depth - 1)


def overlaps(index: Iterable[Dim], steps: Sequence[Dim], taps: Sequence[Dim]) -> Iterator[tuple[int, int]]:
    """The positions of each step and tap, both index variables, that move one part of `index` over the same ground."""

    def moves(expression: Dim, variables: Sequence[Dim]) -> Iterator[tuple[int, int, Dim]]:
        """The position of each variable that is a term, its stride, and its last value."""
        for position, variable in enumerate(variables):
            if (
                isinstance(variable, dims.Expr)
                and variable.atom
                and (stride := dims.terms(expression).get((variable.atom,)))
            ):
                yield position, abs(stride), variable.atom.operands[1]

    for expression in index:
        for tap, dilation, last_tap in moves(expression, taps):
            for step, stride, last_step in moves(expression, steps):
                if stride <= dilation * last_tap and (dilation <= stride * last_step) is not False:
                    yield step, tap
