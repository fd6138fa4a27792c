"""Ensures that a convolution reads the parts of a concatenation of channels where they are, with no copy."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from mlgraph.ir import build, views
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Concat, Contract, Materialize, Node, Reindex

# Each part takes a binding, and a branch in every load.
_MAX_PARTS = 8
# No load may straddle two parts.
_ALIGNMENT = 8


def read_parts_in_place(graph: Graph) -> Graph:
    def is_only_multiplied(node: Node) -> bool:
        users = graph.users[node]
        return all(isinstance(x, Contract) or (isinstance(x, Reindex) and is_only_multiplied(x)) for x in users)

    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node, Materialize):
            return None
        (joined,), order = node.inputs, list(range(node.rank))
        if isinstance(joined, Reindex):
            axes, index = views.axes(joined.shape), joined.view.index
            moves_channels = joined.view.inverse is not None and index == (*axes[:1], *axes[-1:], *axes[1:-1])
            joined, order = joined.inputs[0] if moves_channels else joined, [0, *range(2, node.rank), 1]
        if not isinstance(joined, Concat) or joined.axis != order[-1] or not is_only_multiplied(original):
            return None
        parts = list(itertools.islice(_parts(joined, joined.axis, _MAX_PARTS), _MAX_PARTS + 1))
        if not 1 < len(parts) <= _MAX_PARTS or not all((x.shape[joined.axis] % _ALIGNMENT == 0) is True for x in parts):
            return None
        return build.concat([build.materialize(build.transpose(part, order)) for part in parts], -1)

    return graph.rewrite(rule)


def _parts(node: Node, axis: int, reach: int) -> Iterator[Node]:
    if isinstance(node, Concat) and node.axis == axis and reach:
        for part in node.inputs:
            yield from _parts(part, axis, reach - 1)
    else:
        yield node
