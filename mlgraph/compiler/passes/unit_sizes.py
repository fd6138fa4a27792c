"""Ensures that a named size that is 1, as a batch and a decoder's new tokens mostly are, is the number.

Kernels then need no division to find their place along it, and its reductions need no kernels of their own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from mlgraph.compiler.passes.simplify import simplify
from mlgraph.ir import dims, nodes, views
from mlgraph.ir.dims import Atom, Condition, Dim, Expr, Truth
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.ir.views import View

_TESTS: dict[str, Callable[[Dim], Truth]] = {
    ">=": dims.nonnegative,
    "==": lambda value: dims.equal(value, 0),
    "!=": lambda value: dims.negation(dims.equal(value, 0)),
}


def fix_unit_sizes(graph: Graph, guards: Guards) -> Graph:
    shapes = {size for node in graph.nodes for size in node.shape}
    names = sorted({name for size in shapes for name in dims.names(size)})
    units = {name for name in names if guards.equal(dims.named(name), 1)}
    if not units:
        return graph

    def atom(old: Atom) -> Dim:
        if old.kind == "name":
            return 1 if old.name in units else dims.term((old,))
        a, b = map(fixed, old.operands)
        return dims.variable(old.name, a, b) if old.kind == "variable" else dims.OPERATIONS[old.kind](a, b)

    @functools.cache
    def fixed(dim: Dim) -> Dim:
        if not isinstance(dim, Expr):
            return dim
        return dims.total(dims.product(map(atom, monomial)) * scale for monomial, scale in dim.terms.items())

    def field(value: Any) -> Any:
        match value:
            case Expr():
                return fixed(value)
            case Condition():
                return _TESTS[value.relation](fixed(value.value))
            case View():
                shape, source = field(value.shape), field(value.source)
                index = tuple(0 if size == 1 else i for i, size in zip(field(value.index), source, strict=True))
                return View(shape, source, index, views.undecided(field(value.valid)), field(value.inverse))
            case tuple():
                return tuple(map(field, value))
        return value

    def rule(node: Node, _: Node) -> Node:
        node = type(node)(*map(field, node.fields))
        return node.evolve(padding=None) if isinstance(node, nodes.Reindex) and not node.view.valid else node

    # No node may be empty.
    is_empty = any(isinstance(size := fixed(x), int) and size <= 0 for x in shapes if isinstance(x, Expr))
    return graph if is_empty else simplify(graph.rewrite(rule))
