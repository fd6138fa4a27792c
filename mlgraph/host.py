"""The unaccelerated backend: the numpy interpreter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from mlgraph.backend import Backend, Executable, Memory
from mlgraph.ir import dims, interpreter, slices
from mlgraph.ir.dtypes import Array, from_bytes, to_bytes
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Fill, Input


class HostMemory(Memory):
    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.data = np.zeros(nbytes, np.uint8)


def _bytes(source: Array | Memory) -> Array:
    return source.data if isinstance(source, HostMemory) else np.asarray(source)


class HostExecutable(Executable):
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._inputs = [node for node in graph.nodes if isinstance(node, Input)]
        self._fits = slices.size_test(graph)

    def prepare(self, sizes: Mapping[str, int]) -> None:
        """The interpreter needs no preparation."""

    def run(
        self,
        sizes: Mapping[str, int],
        inputs: Mapping[str, Array | Memory],
        outputs: Mapping[str, Memory],
        fetch: Sequence[str | Memory],
    ) -> list[Array]:
        feeds = {
            node.name: from_bytes(_bytes(inputs[node.name]), node.dtype, dims.concrete(node.shape, sizes))
            for node in self._inputs
        }
        graph = self._graph
        if not self._fits(sizes):
            graph = slices.in_slices(graph, sizes)
            slices.check_sizes((node for node in graph.nodes if not isinstance(node, Fill)), Guards(sizes))
        nodes = graph.outputs
        values = interpreter.run([*nodes.values(), *graph.effects], feeds, sizes)
        results = {name: to_bytes(value, nodes[name].dtype) for name, value in zip(nodes, values, strict=False)}
        for name, memory in outputs.items():
            _bytes(memory)[:] = results[name]
        return [(results[item] if isinstance(item, str) else _bytes(item)).copy() for item in fetch]


class HostBackend(Backend):
    accelerated = False
    description = "numpy interpreter"

    def allocate(self, nbytes: int) -> Memory:
        return HostMemory(nbytes)

    def write(self, memory: Memory, data: Array) -> None:
        _bytes(memory)[:] = data

    def read(self, memories: Sequence[Memory]) -> list[Array]:
        return [_bytes(memory).copy() for memory in memories]
