"""Has a decoder's attention write the new keys and values to their caches itself, which saves a dispatch for each.

Where one workgroup has all the queries of a head, no other reads the rows that it writes, so a barrier is enough.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mlgraph.compiler.access import Accesses
from mlgraph.compiler.groups import Group, Stored, shard_count
from mlgraph.compiler.schedule import attention
from mlgraph.ir import dims, nodes, views
from mlgraph.ir.graph import Graph, loop_bodies
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Attention, Node, Write
from mlgraph.target import Target


def merge_cache_writes(
    graph: Graph, groups: Sequence[Group], stored: Mapping[Node, Stored], target: Target, guards: Guards
) -> list[Group]:
    def holders(*some: Group) -> set[Node]:
        touched = {x for group in some for x in (*group.sources, *group.outputs)}
        return {stored[x].holder for x in touched}

    def may_take(reader: Group, write: Group) -> bool:
        if not isinstance(anchor := reader.anchor, Attention) or anchor in in_loops:
            return False
        if not _reads_by_head(reader, write, Accesses(reader.members, stored, guards)):
            return False
        bindings = sum(shard_count(stored[x].nbytes, target, guards) for x in holders(reader, write))
        problem = attention.Problem.of(anchor, reader.scores)
        return bindings <= target.storage_buffers and attention.has_workgroup_a_head(problem, target, guards)

    in_loops = loop_bodies(graph.nodes)
    merged: set[Group] = set()
    # The writes that no later kernel has yet needed, nor disturbed.
    pending: list[Group] = []
    for group in groups:
        for write in pending[:]:
            is_disturbed = isinstance(group.root, Write) and stored[group.root].holder in holders(write)
            if is_disturbed or stored[write.root].holder in holders(group):
                pending.remove(write)
                if isinstance(write.root, Write) and may_take(group, write):
                    group.cache_writes.append(write.root)
                    group.members |= write.members - {write.root}
                    merged.add(write)
        if group.root in graph.effects:
            pending.append(group)
    return [group for group in groups if group not in merged]


def _reads_by_head(reader: Group, write: Group, accesses: Accesses) -> bool:
    """Whether the write adds whole rows to [*heads, rows, width], which is read only as the keys or values of those."""
    cache, anchor, scores = write.root, reader.anchor, reader.scores
    assert isinstance(cache, Write) and anchor is not None
    own, heads = views.axes(cache.inputs[1].shape), dims.product(anchor.inputs[1].shape[:-2])
    if cache.rank < 2 or cache.lookup != (*own[:-2], None, own[-1]) or dims.product(cache.shape[:-2]) != heads:
        return False
    *_, rows, width = cache.shape
    if cache.inputs[1].shape != (*cache.shape[:-2], cache.inputs[1].shape[-2], width) or dims.alignment(width) % 4:
        return False

    def is_in_order(operand: Node, key_axis: int) -> bool:
        *batch, first, second = index = views.axes(operand.shape)
        key, column = (first, second) if key_axis == -2 else (second, first)
        offset = (views.flatten(tuple(batch), operand.shape[:-2]) * rows + key) * width + column
        is_whole = dims.product(operand.shape[:-2]) == heads and operand.shape[-3 - key_axis] == width
        return is_whole and [x[1:] for x in accesses.places(operand, index) or ()] == [(offset, (), True)]

    def is_cache(x: Node) -> bool:
        return x is cache or (isinstance(x, nodes.Reindex) and x.inputs[0] is cache)

    uses = [(x, position) for x in reader.members for position, source in enumerate(x.inputs) if is_cache(source)]
    key_axes: dict[tuple[Node | None, int], int] = {(anchor, 1): -2, (scores, 1): -1}
    return bool(uses) and all(
        (x, position) in key_axes and is_in_order(x.inputs[1], key_axes[x, position])
        for x, position in uses
        if not is_cache(x)
    )
