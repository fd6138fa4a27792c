"""Picks the loops whose whole body becomes one kernel.

Ensures that their Step is a FusedStep, and that the weights which their products read are row-major.
"""

from __future__ import annotations

import collections

from mlgraph.compiler.groups import shard_count
from mlgraph.compiler.loops import Body
from mlgraph.compiler.passes.wide_indices import widen_indices
from mlgraph.compiler.schedule import loop
from mlgraph.ir import build
from mlgraph.ir.dims import MAX_SIZE
from mlgraph.ir.graph import Graph, loop_bodies
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract, FusedStep, Node, Reindex, Step
from mlgraph.target import Target


def fuse_loops(graph: Graph, target: Target, guards: Guards) -> Graph:
    if not any(isinstance(node, Step) for node in graph.nodes):
        return graph
    graph = widen_indices(graph, guards)  # now, since a body must not change once it is scheduled
    inside = loop_bodies(graph.nodes)
    members: dict[Node, set[Node]] = collections.defaultdict(set)
    for node, step in inside.items():
        members[step].add(node)
    bodies = [body for body in map(Body, members.values()) if body.can_fuse() and _can_bind(body, target, guards)]
    schedules = {body.step: schedule for body in bodies if (schedule := loop.choose(body, target, guards))}

    def rule(node: Node, original: Node) -> Node | None:
        if isinstance(node, Step) and original in schedules:
            return FusedStep(node.dtype, node.shape, node.inputs, node.steps, schedules[original])
        if isinstance(node, Contract) and inside.get(original) in schedules and original.inputs[1] not in inside:
            return node.evolve(inputs=(node.inputs[0], _row_major(node.inputs[1])))
        return None

    return graph.rewrite(rule)


def _can_bind(body: Body, target: Target, guards: Guards) -> bool:
    lengths = [node.dtype.wide.byte_length(node.count) for node in body.sources]
    if not all(guards.decide(nbytes <= MAX_SIZE) for nbytes in lengths):
        return False
    return sum(shard_count(nbytes, target, guards) for nbytes in lengths) <= target.storage_buffers


def _row_major(weights: Node) -> Node:
    """Constants are packed already. Others are worth a copy, since every step reads them."""
    is_shuffled = isinstance(weights, Reindex) and weights.view.inverse is not None and not weights.view.keeps_order
    return build.materialize(weights) if is_shuffled else weights
