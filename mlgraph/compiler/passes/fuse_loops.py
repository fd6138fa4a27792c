"""Picks the loops whose body, or else the end of it, becomes one kernel.

Ensures that their Step is a FusedStep, that what the kernel takes from the rest of the body is a Handover, and that
the weights which its products read are row-major.
"""

from __future__ import annotations

from collections.abc import Iterator

from mlgraph.compiler.groups import shard_count
from mlgraph.compiler.loops import Body, bodies
from mlgraph.compiler.passes.wide_indices import widen_indices
from mlgraph.compiler.schedule import loop
from mlgraph.ir import build, nodes
from mlgraph.ir.dims import MAX_SIZE
from mlgraph.ir.graph import Graph, walk
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract, FusedStep, Handover, Node, Reindex, Step, unviewed
from mlgraph.target import Target

# What both the loop's kernel and an earlier one may compute, since no later pass changes it.
_SHAREABLE = (Step, nodes.Map, Reindex, nodes.Gather)
_ELEMENTWISE = (*_SHAREABLE, nodes.Concat, nodes.Materialize, nodes.Write)
_MAX_TAILS = 3
# The kernel reads its weights from memory, so any that are computed, as quantised ones are, get stored in full.
_MAX_COMPUTED_WEIGHTS = 1 << 22


def fuse_loops(graph: Graph, target: Target, guards: Guards) -> Graph:
    if not any(isinstance(node, Step) for node in graph.nodes):
        return graph
    graph = widen_indices(graph, guards)  # now, since a body must not change once it is scheduled
    schedules: dict[Node, loop.Schedule] = {}
    members: set[Node] = set()
    handed: set[Node] = set()
    for whole in bodies(graph):
        fitting = [x for x in (whole, *_tails(whole)) if x.can_fuse() and _can_store_sources(x, target, guards)]
        if chosen := loop.choose(fitting, target, guards):
            body, schedules[whole.step] = chosen
            members.update(body.nodes)
            handed |= body.handed

    def rule(node: Node, original: Node) -> Node | None:
        if isinstance(node, Step) and original in schedules:
            return FusedStep(node.dtype, node.shape, node.inputs, node.steps, schedules[original])
        if original in handed:
            return Handover(node.dtype, node.shape, (node,))
        if isinstance(node, Contract) and original in members and original.inputs[1] not in members:
            return node.evolve(inputs=(node.inputs[0], _row_major(node.inputs[1])))
        return None

    return graph.rewrite(rule)


def _tails(body: Body) -> Iterator[Body]:
    """What remains when the body's first products, reductions and sorts are left to kernels of their own."""
    # The longest chain of those that ends in each node.
    chains: dict[Node, int] = {}
    for node in body.nodes:
        chains[node] = max(chains.get(x, 0) for x in node.inputs) + (not isinstance(node, _ELEMENTWISE))
    for length in sorted(set(chains.values()) - {0})[-_MAX_TAILS:]:
        left = [node for node in body.nodes if chains[node] <= length and not isinstance(node, _ELEMENTWISE)]
        yield Body(body.writes, body.inside, {x for x in walk(left, body.outside) if not isinstance(x, _SHAREABLE)})


def _can_store_sources(body: Body, target: Target, guards: Guards) -> bool:
    weights = (x for node in body.nodes if isinstance(node, Contract) for x in node.inputs if x not in body.inside)
    computed = (x for x in map(unviewed, weights) if isinstance(x, nodes.Map | nodes.Gather))
    if not all(guards.decide(x.count <= _MAX_COMPUTED_WEIGHTS) for x in computed):
        return False
    lengths = [node.dtype.wide.byte_length(node.count) for node in body.sources]
    if not all(guards.decide(nbytes <= MAX_SIZE) for nbytes in lengths):
        return False
    return sum(shard_count(nbytes, target, guards) for nbytes in lengths) <= target.storage_buffers


def _row_major(weights: Node) -> Node:
    """Constants are packed already. Others are worth a copy, since every step reads them."""
    is_shuffled = isinstance(weights, Reindex) and weights.view.inverse is not None and not weights.view.keeps_order
    return build.materialize(weights) if is_shuffled else weights
