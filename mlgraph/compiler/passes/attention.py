"""Recognises a softmax that is multiplied by values, so that the scores never exist as a tensor."""

from __future__ import annotations

from mlgraph.compiler.passes.tiling import head_fits, keys_fit
from mlgraph.ir import build, dims, nodes, reductions
from mlgraph.ir.graph import Graph, walk
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract, Map, Node
from mlgraph.target import Target


def recognise_attention(graph: Graph, target: Target, guards: Guards) -> Graph:
    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node, Contract) or not node.dtype.is_float:
            return None
        _, rows, columns, depth = node.extents
        if (
            len(columns) != 1
            or len(depth) != 1
            or (found := _logits(node.inputs[0], original.inputs[0], graph)) is None
        ):
            return None
        width = columns[0]
        if not isinstance(width, int) or not head_fits(target, width, width):
            return None
        if not keys_fit(target, guards, dims.product(rows), depth[0]):
            return None
        logits, nan_is_zero = found
        inputs = (build.reshape(logits, node.inputs[0].shape), node.inputs[1])
        with nodes.replacing([*walk([node.inputs[0]], {logits}), node]):
            return nodes.Attention(node.dtype, node.shape, inputs, nan_is_zero)

    return graph.rewrite(rule)


def _logits(weights: Node, original: Node, graph: Graph) -> tuple[Node, bool] | None:
    """What `weights` is the softmax of, if nothing else needs it, and whether NaN is replaced by 0 on the way."""
    nan_is_zero, expected_users = False, 1
    while len(graph.users[original]) == expected_users:
        expected_users = 1
        if isinstance(weights, nodes.Reindex):
            passes = weights.view.keeps_order and weights.inputs[0].shape[-1:] == weights.shape[-1:]
        elif not isinstance(weights, Map):
            return None
        elif weights.function == "where":
            inner = weights.inputs[2]
            passes = nan_is_zero = inner.dtype.is_float and weights is build.where(
                build.apply("is_nan", inner), 0, inner
            )
            expected_users = 2
        elif weights.function == "div":
            x: Node = weights
            for _ in ("div", "exp", "sub"):
                x = x.inputs[0] if x.inputs else x
            is_alike = x.shape == weights.shape and x.dtype.is_float
            return (x, nan_is_zero) if is_alike and reductions.softmax(x, [x.rank - 1]) is weights else None
        else:
            passes = weights.function in ("cast", "narrow") and weights.inputs[0].dtype.is_float
        if not passes:
            return None
        weights, original = weights.inputs[-1], original.inputs[-1]
    return None
