"""Which names a node uses, and an order of nodes in which each is defined first."""

from __future__ import annotations

import collections
import heapq
from collections.abc import Iterator, Sequence

import onnx

from onnx_frontend.errors import ModelError
from onnx_frontend.loading.wire import text


def names_defined(graph: onnx.GraphProto) -> set[str]:
    given = [*graph.input, *graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    return {*(x.name for x in given), *(name for node in graph.node for name in node.output)}


def names_used(proto: onnx.NodeProto) -> Iterator[str]:
    """A node's inputs, and the outer values that its subgraphs use."""
    yield from proto.input
    for attribute in proto.attribute:
        if attribute.type == attribute.GRAPH:
            graph, own = attribute.g, names_defined(attribute.g)
            used = [*(name for node in graph.node for name in names_used(node)), *(x.name for x in graph.output)]
            yield from (name for name in used if name not in own)


def in_order(protos: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Producers before consumers, and otherwise as written: not every exporter sorts its nodes."""
    protos = list(protos)
    producers: dict[str, int] = {}
    for index, proto in enumerate(protos):
        for name in filter(None, proto.output):
            if producers.setdefault(name, index) != index:
                raise ModelError(f"two nodes define the value {name!r}")
    waiting = [{producers[name] for name in names_used(proto) if name in producers} for proto in protos]
    if all(source < index for index, sources in enumerate(waiting) for source in sources):
        return protos
    consumers = collections.defaultdict(list)
    for index, sources in enumerate(waiting):
        for source in sources:
            consumers[source].append(index)
    ready, order = [index for index, sources in enumerate(waiting) if not sources], []
    while ready:
        order.append(index := heapq.heappop(ready))
        for consumer in consumers[index]:
            waiting[consumer].remove(index)
            if not waiting[consumer]:
                heapq.heappush(ready, consumer)
    if len(order) < len(protos):
        stuck = protos[_on_a_cycle(waiting)]
        name = stuck.name or next(filter(None, stuck.output))
        raise ModelError(f"the graph has a cycle: the node {name!r} ({text(stuck.op_type)}) depends on its own output")
    return [protos[index] for index in order]


def _on_a_cycle(waiting: Sequence[set[int]]) -> int:
    index, seen = next(index for index, sources in enumerate(waiting) if sources), set()
    while index not in seen:
        seen.add(index)
        index = min(waiting[index])
    return index
