"""Ensures that x * (1 + erf(x / √2)) * 0.5, in any order of its factors, is gelu(x), which is more accurate."""

from __future__ import annotations

import math

from mlgraph.compiler.passes.simplify import number_of
from mlgraph.ir import build, nodes
from mlgraph.ir.graph import Graph, walk
from mlgraph.ir.nodes import Node


def recognise_gelu(graph: Graph) -> Graph:

    def rule(node: Node, _: Node) -> Node | None:
        factors = [inner for outer in _operands(node, "mul") for inner in _operands(outer, "mul") or [outer]]
        if len(factors) != 3 or len(others := [x for x in factors if number_of(x) != 0.5]) != 2:
            return None
        for x, gate in (others, others[::-1]):
            terms = [term for term in _operands(gate, "add") if number_of(term) != 1]
            if len(terms) == 1 and (scaled := _operands(terms[0], "erf")) and _is_over_root_two(scaled[0], x):
                with nodes.replacing(walk([node], {x})):
                    return build.apply("gelu", x)
        return None

    return graph.rewrite(rule)


def _operands(node: Node, function: str) -> tuple[Node, ...]:
    return node.inputs if nodes.is_map(node, function) else ()


def _is_over_root_two(node: Node, x: Node) -> bool:
    for function, factor in (("div", math.sqrt(2)), ("mul", math.sqrt(0.5))):
        if (operands := _operands(node, function)) and operands[0] is x:
            return number_of(operands[1]) == float(x.dtype.numpy.type(factor))
    return False
