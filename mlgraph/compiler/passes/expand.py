"""Ensures that no Sort or Scatter remains, and that every Scan is short enough for one workgroup."""

from __future__ import annotations

from mlgraph.compiler.passes.fold import fold
from mlgraph.compiler.passes.scatter import expand_scatter
from mlgraph.compiler.passes.sort import Sorter
from mlgraph.compiler.schedule import scan
from mlgraph.ir import build, functions
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node, Scan, Scatter, Sort
from mlgraph.target import Target


def expand(graph: Graph, target: Target, guards: Guards) -> Graph:
    sorter = Sorter(target, guards)

    def rule(node: Node, _: Node) -> Node | None:
        match node:
            case Scan():
                return _scan_in_blocks(node, target, guards)
            case Sort():
                return sorter.order(node)
            case Scatter():
                return expand_scatter(node, sorter, guards)
        return None

    expanded = graph.rewrite(rule)
    # A scatter's positions are often constant, and then so is all of its sorting.
    return graph if expanded is graph else fold(expanded)


def _scan_in_blocks(node: Node, target: Target, guards: Guards) -> Node:
    """Total each block but the last, scan those totals, and start each block from the total of those before it."""
    if not isinstance(node, Scan) or (block := scan.block_length(node, target, guards)) is None:
        return node
    (x,), axis, combiner = node.inputs, node.axis, node.combiner
    whole = (x.shape[axis] - 1) // block
    blocks = build.reindex(
        x,
        build.replace(x.shape, axis, whole, block),
        lambda *i: (*i[:axis], i[axis] * block + i[axis + 1], *i[axis + 2 :]),
    )
    totals = build.materialize(build.reduce(combiner, build.cast(blocks, x.dtype.wide), [axis + 1]))
    starts = build.reindex(
        _scan_in_blocks(build.scan(combiner, totals, axis), target, guards),
        build.replace(x.shape, axis, whole + 1),
        lambda *i: build.replace(i, axis, i[axis] - 1),
        functions.identity(combiner, x.dtype),
    )
    return node.evolve(inputs=(x, starts), block=block)
