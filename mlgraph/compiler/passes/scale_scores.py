"""Ensures that a number that multiplies float16 keys scales their scores instead, so keys load as they are."""

from __future__ import annotations

import math

from mlgraph.compiler.passes.attention import all_scores
from mlgraph.ir import build, nodes
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Map, Node


def scale_scores(graph: Graph) -> Graph:
    scores = all_scores(graph)

    def rule(node: Node, original: Node) -> Node | None:
        if original not in scores or node.dtype is not DataType.FLOAT16 or not (found := _unscaled(node.inputs[1])):
            return None
        product = node.evolve(dtype=node.dtype.wide, inputs=(node.inputs[0], found[0]))
        return build.relabel(build.apply("mul", product, found[1]), node.dtype)

    return graph.rewrite(rule)


def _unscaled(x: Node) -> tuple[Node, float] | None:
    if isinstance(x, nodes.Reindex) and x.padding is None and (found := _unscaled(x.inputs[0])):
        return x.evolve(inputs=(found[0],)), found[1]
    if isinstance(x, Map) and x.function == "mul":
        for tensor, number in (x.inputs, x.inputs[::-1]):
            if isinstance(number, nodes.Fill) and 0 < number.scalar.value < math.inf:
                return tensor, float(number.scalar.value)
    return None
