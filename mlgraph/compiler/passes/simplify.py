"""Local algebra. It merges views, and drops or replaces arithmetic with plain numbers."""

from __future__ import annotations

import math

import numpy as np

from mlgraph.ir import build, dims, functions, nodes
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Fill, Map, Node, Scalar


def simplify(graph: Graph) -> Graph:
    def rule(node: Node, _: Node) -> Node | None:
        if isinstance(node, nodes.Reindex):
            return build.view(node.inputs[0], node.view, node.padding)
        if isinstance(node, nodes.Gather):
            return _gather_as_view(node)
        return _simplify_map(node) if isinstance(node, Map) else None

    return graph.rewrite(rule)


def number_of(node: Node) -> float | None:
    return node.scalar.value.item() if isinstance(node, Fill) else None


def _simplify_map(node: Map) -> Node | None:
    if len(fills := [x for x in node.inputs if isinstance(x, Fill)]) == len(node.inputs):
        with np.errstate(all="ignore"):
            value = functions.apply(node.function, node.dtype, *(np.array([x.scalar.value]) for x in fills))
        return Fill(node.dtype, node.shape, (), Scalar.of(value[0], node.dtype))
    x, last = node.inputs[0], number_of(node.inputs[-1])
    if node.function == "where" and (condition := number_of(x)) is not None:
        return node.inputs[1 if condition else 2]
    if node.function in ("mul", "div", "pow") and last == 1:
        return x
    if node.function == "mul" and number_of(x) == 1:
        return node.inputs[1]
    if node.function == "pow" and last in (2, 3):
        square = build.apply("mul", x, x)
        return square if last == 2 else build.apply("mul", square, x)
    if node.function == "div" and node.dtype.is_float and last and math.frexp(last)[0] == 0.5 and 1e-30 < last < 1e30:
        return build.apply("mul", x, 1 / last)
    return None


def _gather_as_view(node: nodes.Gather) -> Node | None:
    source, *positions = node.inputs
    numbers = [int(number) for x in positions if (number := number_of(x)) is not None]
    if len(numbers) < len(positions) or not source.is_static:
        return None
    taken = iter(numbers)
    index = [
        dims.minimum(max(next(taken), 0), size - 1) if i is None else i
        for i, size in zip(node.lookup, source.shape, strict=True)
    ]
    return build.reindex(source, node.shape, lambda *_: index)
