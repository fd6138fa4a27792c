"""Ensures that three or more projections of one tensor, such as queries, keys and values, are one product.

Their biases are one too, so that whatever reads a part finds it finished.
"""

from __future__ import annotations

import collections

from mlgraph.compiler.passes.pack import is_weight
from mlgraph.compiler.schedule.matmul import LEAST_MERGED, MOST_MERGED, is_worth_merging
from mlgraph.ir import build, nodes
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Contract, Node, unviewed


def merge_products(graph: Graph) -> Graph:
    siblings = collections.defaultdict(list)
    for node in graph.nodes:
        if isinstance(node, Contract) and node.batch_rank == 0 and node.inputs[1].rank == node.depth_rank + 1:
            a, b = node.inputs
            if is_weight(b) and is_worth_merging(b):
                siblings[a, node.depth_rank, node.dtype, b.dtype].append(node)
    families = [x[start : start + MOST_MERGED] for x in siblings.values() for start in range(0, len(x), MOST_MERGED)]
    family_of = {member: family for family in families if len(family) >= LEAST_MERGED for member in family}
    biases = {member: _bias(member, graph) for member in family_of}
    # Each member's last node: the sum with its bias, or else itself.
    end_of = {member: (bias and graph.users[member][0]) or member for member, bias in biases.items()}
    member_of = {end: member for member, end in end_of.items()}
    lefts: dict[Node, Node] = {}

    def rule(node: Node, original: Node) -> Node | None:
        if original in family_of:
            lefts[original] = node.inputs[0]
        if (member := member_of.get(original)) is None:
            return None
        family = family_of[member]
        weights = build.concat([x.inputs[1] for x in family], -1)
        with nodes.replacing([*family, *(end_of[x] for x in family)]):
            merged = build.contract(lefts[member], build.materialize(weights), 0, member.depth_rank, node.dtype)
            if any(biases[x] for x in family):
                vectors = [biases[x] or build.fill(-0.0, x.dtype, x.shape[-1:]) for x in family]
                merged = build.apply("add", merged, build.concat(vectors, 0))
        start = sum(x.shape[-1] for x in family[: family.index(member)])
        return build.narrow(merged, -1, start, node.shape[-1])

    return graph.rewrite(rule)


def _bias(product: Node, graph: Graph) -> Node | None:
    """The constant vector that is added to each row of the product, if that is all that is done with it."""
    (user, *others) = graph.users[product]
    if others or not isinstance(user, nodes.Map) or user.function != "add":
        return None
    for addend in user.inputs:
        vector = unviewed(addend)
        is_vector = is_weight(vector) and vector.count == product.shape[-1]
        if is_vector and build.broadcast(vector := build.reshape(vector, product.shape[-1:]), product.shape) is addend:
            return vector
    return None
