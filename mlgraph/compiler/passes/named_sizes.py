"""Tells the rest of the compiler what is worth a guard about the named sizes at hand."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from mlgraph.compiler.groups import is_unrolled
from mlgraph.compiler.passes.simplify import simplify
from mlgraph.compiler.schedule.elementwise import ALIGNED_COUNT
from mlgraph.ir import dims, nodes, views
from mlgraph.ir.dims import Atom, Condition, Dim, Expr
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.ir.views import View


def fix_unit_sizes(graph: Graph, guards: Guards) -> Graph:
    """Ensures that a named size that is 1, as a batch and a decoder's new tokens mostly are, is the number.

    Kernels then need no division to find their place along it, and its reductions need no kernels of their own.
    """
    names = sorted({name for node in graph.nodes for size in node.shape for name in dims.names(size)})
    return _substituted(graph, {name: 1 for name in names if guards.equal(dims.named(name), 1)})


def align_sizes(graph: Graph, guards: Guards) -> Graph:
    """Ensures that the last axis of a large result or reduced tensor shows it if it is whole vectors."""
    reduced = [node.inputs[0] for node in graph.nodes if isinstance(node, nodes.Reduce) and not is_unrolled(node)]
    aligned: dict[str, Dim] = {}
    for node in (*graph.outputs.values(), *reduced):
        last = dims.product(node.shape[-1:])
        name = last.atom.name if isinstance(last, Expr) and last.atom and last.atom.kind == "name" else None
        if name is not None and guards.decide(node.count >= ALIGNED_COUNT) and guards.equal(last % 4, 0):
            aligned[name] = 4 * dims.maximum(last // 4, 1)
    return _substituted(graph, aligned)


def _substituted(graph: Graph, values: Mapping[str, Dim]) -> Graph:
    if not values:
        return graph

    def atom(old: Atom) -> Dim:
        if old.kind == "name":
            return values.get(old.name, dims.term((old,)))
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
                return views.compared(fixed(value.value), value.relation)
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
    shapes = {size for node in graph.nodes for size in node.shape}
    is_empty = any(isinstance(size := fixed(x), int) and size <= 0 for x in shapes if isinstance(x, Expr))
    return graph if is_empty else simplify(graph.rewrite(rule))
