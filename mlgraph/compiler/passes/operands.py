"""Ensures that a convolution reads an image where it is, with no copy, if it is a concatenation or a view."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from mlgraph.ir import build, dims, views
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Concat, Constant, Contract, Folded, Materialize, Node, Reindex

# Each part takes a binding, and a branch in every load.
_MAX_PARTS = 8
# No load may straddle two parts.
_ALIGNMENT = 8
# The whole of a sliced tensor may have to be copied, to put its channels last. It is at most this many times the slice.
_MAX_SURPLUS = 4


def read_operands_in_place(graph: Graph) -> Graph:
    def is_only_multiplied(node: Node) -> bool:
        users = graph.users[node]
        return all(isinstance(x, Contract) or (isinstance(x, Reindex) and is_only_multiplied(x)) for x in users)

    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node, Materialize) or not node.rank or not is_only_multiplied(original):
            return None
        has_windows = any(isinstance(x, Reindex) and x.count != node.count for x in graph.users[original])
        (joined,), order = node.inputs, list(range(node.rank))
        if isinstance(joined, Reindex):
            axes, index = views.axes(joined.shape), joined.view.index
            moves_channels = joined.view.inverse is not None and index == (*axes[:1], *axes[-1:], *axes[1:-1])
            joined, order = joined.inputs[0] if moves_channels else joined, [0, *range(2, node.rank), 1]
        if not isinstance(joined, Concat) or joined.axis != order[-1]:
            return _view_of_stored(node.inputs[0], has_windows)
        parts = list(itertools.islice(_parts(joined, joined.axis, _MAX_PARTS), _MAX_PARTS + 1))
        if not 1 < len(parts) <= _MAX_PARTS or not all((x.shape[joined.axis] % _ALIGNMENT == 0) is True for x in parts):
            return None
        images = [build.transpose(part, order) for part in parts]
        return build.concat(
            [_view_of_stored(x, has_windows, may_pad=False) or build.materialize(x) for x in images], -1
        )

    return graph.rewrite(rule)


def _view_of_stored(image: Node, has_windows: bool, *, may_pad: bool = True) -> Node | None:
    """The same view of its source stored channels-last, if it leaves runs of channels whole."""
    if not isinstance(image, Reindex):
        return None
    (source,), view, channel = image.inputs, image.view, views.axes(image.shape)[-1]
    if isinstance(source, Constant | Folded) or (source.count > _MAX_SURPLUS * image.count) is True:
        return None
    if image.padding is not None and (any(image.padding.bits) or not may_pad):
        return None
    tested = [truth.value for truth in view.valid if isinstance(truth, dims.Condition)]
    moved = [k for k, x in enumerate([*view.index, *tested]) if dims.variables(x) & dims.variables(channel)]
    if len(moved) != 1 or (axis := moved[0]) >= source.rank:
        return None
    if has_windows and not all(map(_is_affine, view.index)):
        return None
    start, channels = view.index[axis] - channel, source.shape[axis]
    is_aligned = isinstance(start, int) and start % _ALIGNMENT == 0 and channels % _ALIGNMENT == 0
    if not is_aligned and (start, channels) != (0, image.shape[-1]):
        return None
    stored = build.materialize(build.move_axis(source, axis, -1))
    return build.view(build.move_axis(stored, -1, axis), view, image.padding)


def _is_affine(index: dims.Dim) -> bool:
    """A division or a clamp for every tap would cost a product more than the copy does."""
    return all(atom.kind == "variable" for indices in dims.by_index(index) for atom in indices)


def _parts(node: Node, axis: int, reach: int) -> Iterator[Node]:
    if isinstance(node, Concat) and node.axis == axis and reach:
        for part in node.inputs:
            yield from _parts(part, axis, reach - 1)
    else:
        yield node
