"""Lays weights out for the kernels that read them. `fold` then does the copying, once."""

from __future__ import annotations

from mlgraph.ir import build, nodes
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Contract, Node, unviewed


def is_weight(node: Node) -> bool:
    source = unviewed(node)
    is_stored = isinstance(source, nodes.Constant | nodes.Folded)
    return is_stored and node.is_static and (node.count <= 2 * source.count) is True


def pack_weights(graph: Graph) -> Graph:
    """Ensures that a product's constant right side is row-major, unless something else reads it as it is."""

    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node, Contract) or not is_weight(weight := original.inputs[1]):
            return None
        if weight.inputs and any(isinstance(user, nodes.Gather) for user in graph.users[weight.inputs[0]]):
            return None  # an embedding table that is also the output projection
        return node.evolve(inputs=(node.inputs[0], build.materialize(weight)))

    return graph.rewrite(rule)
