"""Moves an RMS norm into the products that read it, where those are too small to hide the cost of a dispatch.

(x / rms(x) · w) W is ((x · w) W) / rms(x). The mean square is then one more sum over the product's own terms, and
fusion gives the two sums one kernel.
"""

from __future__ import annotations

from typing import NamedTuple

from mlgraph.compiler.schedule import matmul
from mlgraph.ir import build, nodes
from mlgraph.ir.graph import Graph, walk
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract, Fill, Map, Node, Reduce, Reindex, unviewed
from mlgraph.target import Target


class _Norm(NamedTuple):
    """`x`, scaled by a `statistic` of its row through `function`, then multiplied by `gains`."""

    x: Node
    function: str
    statistic: Node
    gains: list[Node]


def move_norms_into_products(graph: Graph, target: Target, guards: Guards) -> Graph:
    def is_small(node: Node | None, left: Node) -> bool:
        if not isinstance(node, Contract) or (node.batch_rank, node.depth_rank, node.inputs[1].rank) != (0, 1, 2):
            return False
        return node.inputs[0] is left and matmul.may_normalise(node, target, guards)

    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node, Contract) or not node.dtype.is_float or (norm := _norm(node.inputs[0])) is None:
            return None
        if not all(is_small(user, original.inputs[0]) for user in graph.users[original.inputs[0]]):
            return None
        with nodes.replacing([*walk([node.inputs[0]], {norm.x, *norm.gains}), node]):
            return _product(node, norm)

    return graph.rewrite(rule)


def _norm(node: Node) -> _Norm | None:
    if not isinstance(node, Map) or node.function not in ("mul", "div"):
        return None
    for x, other in (node.inputs, node.inputs[::-1])[: 2 if node.function == "mul" else 1]:
        source = unviewed(other)
        if (
            source.shape == (*x.shape[:-1], 1)
            and build.broadcast(source, x.shape) is other
            and _is_of_squares(source, x)
        ):
            return _Norm(x, node.function, source, [])
        is_gain = node.function == "mul" and isinstance(source, nodes.Constant | nodes.Folded)
        if is_gain and (inner := _norm(x)) and not inner.gains:
            return inner._replace(gains=[other])
    return None


def _is_of_squares(node: Node, x: Node) -> bool:
    """Whether the node is arithmetic on numbers and the sum of the squares of each row of `x`."""
    if isinstance(node, Map) and node.function in ("add", "mul", "div", "sqrt"):
        varying = [source for source in node.inputs if not isinstance(source, Fill)]
        return len(varying) == 1 and _is_of_squares(varying[0], x)
    is_sum = isinstance(node, Reindex) and isinstance(node.inputs[0], Reduce)
    return is_sum and node is build.reduce("add", build.apply("mul", x, x), [x.rank - 1], keep=True)


def _product(node: Contract, norm: _Norm) -> Node:
    """All in float32, since neither sum is yet of the size of the result."""
    wide, depth_axis = node.dtype.wide, norm.x.rank - 1
    shape = (*norm.x.shape, node.shape[-1])

    def terms(x: Node) -> Node:
        return build.cast(build.broadcast(build.reshape(x, (*x.shape, 1)), shape), wide)

    def rebuilt(part: Node) -> Node:
        if isinstance(part, Fill):
            return build.fill(part.scalar.value, wide, node.shape)
        if isinstance(part, Map):
            return build.apply(part.function, *map(rebuilt, part.inputs))
        return build.reduce("add", build.apply("mul", terms(norm.x), terms(norm.x)), [depth_axis])

    left = terms(norm.x)
    for gain in norm.gains:
        left = build.apply("mul", left, terms(gain))
    right = build.cast(build.broadcast(node.inputs[1], shape), wide)
    sums = build.reduce("add", build.apply("mul", left, right), [depth_axis])
    return build.relabel(build.apply(norm.function, sums, rebuilt(norm.statistic)), node.dtype)
