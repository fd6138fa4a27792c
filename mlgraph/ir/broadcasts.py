"""Finds the axes along which a tensor only repeats itself, through any arithmetic that followed its broadcast."""

from __future__ import annotations

from collections.abc import Iterable

from mlgraph.ir import build, dims, views
from mlgraph.ir.dims import Condition, Dim
from mlgraph.ir.graph import walk
from mlgraph.ir.nodes import Fill, Iota, Map, Node, Reindex


class _Opaque:
    def __contains__(self, node: object) -> bool:
        return not isinstance(node, Map | Reindex | Fill | Iota)


def varying_axes(x: Node) -> set[int]:
    """The axes along which elements may differ."""
    found: dict[Node, set[int]] = {}

    def of(node: Node) -> set[int]:
        return found.get(node, set(range(node.rank)))

    for node in walk([x], _Opaque()):
        if isinstance(node, Reindex):
            tested = [truth.value for truth in node.view.valid if isinstance(truth, Condition)]
            found[node] = _axes_in(node, [*tested, *(node.view.index[axis] for axis in of(node.inputs[0]))])
        elif isinstance(node, Iota):
            found[node] = _axes_in(node, [node.expression])
        else:
            found[node] = set[int]().union(*map(of, node.inputs))
    return of(x)


def without_repeats(x: Node) -> Node:
    """The tensor with one element along each axis that only repeats."""
    varying = varying_axes(x)
    return build.reindex(x, [size if axis in varying else 1 for axis, size in enumerate(x.shape)], lambda *index: index)


def _axes_in(node: Node, expressions: Iterable[Dim]) -> set[int]:
    axes = views.binding(node.shape, range(node.rank))
    return {axes[atom] for expression in expressions for atom in dims.variables(expression)}
