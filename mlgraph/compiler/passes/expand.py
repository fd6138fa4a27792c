"""Ensures that no Sort or Scatter remains, and that every Scan is short enough for one thread."""

from __future__ import annotations

from mlgraph.compiler.passes.fold import fold
from mlgraph.compiler.passes.scatter import expand_scatter
from mlgraph.compiler.passes.sort import Sorter
from mlgraph.compiler.schedule.elementwise import SCAN_BLOCK
from mlgraph.ir import build, dims, functions
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Combiner, Node, Scan, Scatter, Sort
from mlgraph.target import Target


def expand(graph: Graph, target: Target, guards: Guards) -> Graph:
    sorter = Sorter(target, guards)

    def rule(node: Node, _: Node) -> Node | None:
        match node:
            case Scan():
                return _scan_in_blocks(node.combiner, node.inputs[0], guards)
            case Sort():
                return sorter.order(node.inputs[0], node.descending)
            case Scatter():
                return expand_scatter(node, sorter)
        return None

    expanded = graph.rewrite(rule)
    # A scatter's positions are often constant, and then so is all of its sorting.
    return graph if expanded is graph else fold(expanded)


def _scan_in_blocks(combiner: Combiner, x: Node, guards: Guards) -> Node:
    """Scan each block, then the blocks' totals, and combine each element with the total of the blocks before it."""
    *lines, length = x.shape
    if guards.decide(length <= SCAN_BLOCK):
        return build.scan(combiner, x)
    count, identity = dims.ceil_div(length, SCAN_BLOCK), functions.identity(combiner, x.dtype)
    blocks = build.reindex(
        build.cast(x, x.dtype.wide),
        (*lines, count, SCAN_BLOCK),
        lambda *i: (*i[:-2], i[-2] * SCAN_BLOCK + i[-1]),
        identity,
    )
    local = build.scan(combiner, blocks)
    totals = _scan_in_blocks(combiner, build.reindex(local, (*lines, count), lambda *i: (*i, SCAN_BLOCK - 1)), guards)
    before = build.reindex(totals, x.shape, lambda *i: (*i[:-1], i[-1] // SCAN_BLOCK - 1), identity)
    within = build.reindex(local, x.shape, lambda *i: (*i[:-1], i[-1] // SCAN_BLOCK, i[-1] % SCAN_BLOCK))
    return build.relabel(build.apply(combiner, before, within), x.dtype)
