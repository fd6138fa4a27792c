"""A model as the boxes of a diagram: one for each fused group, with arrows for the data that passes between them."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

from attrs import define, field

from mlgraph import KernelReport
from onnx_frontend.model import Graph, Node, Value, reads_only_shapes

Role = Literal["input", "output", "kernel", "node", "host", "unsupported"]


@define(eq=False)
class Box:
    role: Role
    nodes: Sequence[Node] = ()
    value: Value | None = None
    # Positions among the run's kernels: several if a group needs them, or is in a loop.
    kernels: list[int] = field(factory=list)
    sources: list[Box] = field(factory=list)


def boxes(
    graph: Graph, kernels: Sequence[KernelReport], unsupported: Collection[Node], on_host: Collection[Node]
) -> list[Box]:
    """The diagram's boxes, each after its sources.

    With no kernels, every node gets a box. With kernels, the nodes that were folded into constants get none.
    """
    nodes = list(_bodies_first(graph))
    order = {node: position for position, node in enumerate(nodes)}
    inner = _fused(order, kernels)
    for node in nodes:
        if node in unsupported or node in on_host:
            inner.append(Box("unsupported" if node in unsupported else "host", [node]))
        elif not kernels and not node.is_alias:
            inner.append(Box("node", [node]))
    inner.sort(key=lambda box: order[box.nodes[-1]] if box.nodes else len(nodes))
    entries = [Box("input", value=value) for value in graph.inputs if value.constant is None]
    exits = [Box("output", value=value) for value in graph.outputs]

    producers = {value: node for node in nodes for value in node.outputs if value is not None}
    parents = _parents(graph, nodes, {value for box in inner for node in box.nodes[-1:] for value in node.outputs})
    holders = {box.value: box for box in entries}
    for box in [*inner, *exits]:
        # A group's last node is stored, and stands for all that lies between it and other stored values.
        pending = [box.value] if box.value else [value for node in box.nodes[-1:] for value in _reads(node)]
        seen, members = set(pending), set(box.nodes)
        sources: dict[Box, None] = {}
        while pending:
            if (value := pending.pop()) in holders:
                sources[holders[value]] = None
            elif value in parents:
                pending += (earlier := [x for x in parents[value] if x not in seen])
                seen.update(earlier)
                if box.role == "kernel" and value in producers and not producers[value].is_alias:
                    members.add(producers[value])
        box.nodes, box.sources = sorted(members, key=order.__getitem__), list(sources)
        # Siblings that were merged into the kernel, such as Q, K and V, are stored with it.
        inside = {value for node in box.nodes for value in _reads(node)}
        ends = (value for node in box.nodes for value in node.outputs if value is not None and value not in inside)
        holders |= dict.fromkeys(ends, box)
    return [*entries, *inner, *exits]


def _parents(graph: Graph, nodes: Sequence[Node], computed: Collection[Value | None]) -> dict[Value, list[Value]]:
    """What each value is made of, for those that depend on data, and not just on shapes and constants."""
    parents: dict[Value, list[Value]] = {value: [] for value in graph.inputs if value.constant is None}
    parents |= {x: list(filter(None, node.inputs)) for node in nodes for body in node.subgraphs for x in body.inputs}
    for node in nodes:
        reads = [] if reads_only_shapes(node.op_type) else [value for value in _reads(node) if value in parents]
        parents |= {value: reads for value in node.outputs if value is not None and (reads or value in computed)}
    return parents


def _reads(node: Node) -> list[Value]:
    return [*node.reads, *(value for body in node.subgraphs for value in body.outputs)]


def _bodies_first(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for body in node.subgraphs:
            yield from _bodies_first(body)
        yield node


def _fused(order: Mapping[Node, int], kernels: Sequence[KernelReport]) -> list[Box]:
    """A box for each fused group. Kernels that end in the same node share one."""
    by_name = collections.defaultdict(list)
    for node in order:
        if not node.is_alias:
            by_name[node.name].append(node)

    def find(operator: str) -> list[Node]:
        op_type, _, name = operator.partition(" ")
        found = [node for node in by_name.get(name, ()) if node.op_type == op_type]
        while not found and "/" in name:  # from the body of a function, whose nodes are named after the call
            name = name.rpartition("/")[0]
            found = by_name.get(name, [])
        return found

    groups: dict[Node | None, Box] = {}
    for position, kernel in enumerate(kernels):
        members = {node for operator in kernel.operators for node in find(operator)}
        box = groups.setdefault(max(members, key=order.__getitem__, default=None), Box("kernel"))
        box.nodes = sorted(members.union(box.nodes), key=order.__getitem__)
        box.kernels.append(position)
    return list(groups.values())
