"""A graph's executables, one for each range of sizes that needs other kernels. It asks the cache, then the compiler."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from mlgraph import cache, program
from mlgraph.backend import Backend, Executable
from mlgraph.host import HostExecutable
from mlgraph.ir import codec
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Constant
from mlgraph.ir.weights import Weights
from mlgraph.program import Program

if TYPE_CHECKING:
    from mlgraph.compiler import Compiler

_MAX_VARIANTS = 16


class Source(NamedTuple):
    """A graph as plain data."""

    text: str
    weights: tuple[Weights, ...]
    optimize: bool
    # A hash of the weights' contents.
    digest: bytes


class Variants:
    def __init__(self, backend: Backend, graph: Graph | Source, optimize: bool = True) -> None:
        self._backend = backend
        self._executables: list[Executable] = []
        self.pool = backend.pool()
        if isinstance(graph, Source):
            self.source, self.weights, self._optimize = graph, graph.weights, graph.optimize
        else:
            self._graph, self._optimize = graph, optimize

    @functools.cached_property
    def source(self) -> Source:
        graph, positions = self._graph, {weights: k for k, weights in enumerate(self.weights)}
        text = codec.encode((graph.outputs, graph.effects), positions.__getitem__)
        return Source(text, self.weights, self._optimize, cache.digest(self.weights))

    @functools.cached_property
    def _graph(self) -> Graph:
        return Graph(*codec.decode_with_weights(self.source.text, self.weights))

    @functools.cached_property
    def weights(self) -> tuple[Weights, ...]:
        return tuple(node.weights for node in self._graph.nodes if isinstance(node, Constant))

    def serving(self, sizes: Mapping[str, int]) -> Executable:
        executables = self._executables
        if executables and executables[0].serves(sizes):
            return executables[0]
        found = next((x for x in executables[1:] if x.serves(sizes)), None) or self._made(sizes)
        self._executables = [found, *(x for x in executables if x is not found)][:_MAX_VARIANTS]
        return found

    def _made(self, sizes: Mapping[str, int]) -> Executable:
        if (target := self._backend.target) is None:
            return HostExecutable(self._graph)
        key = None
        if cache.folder() is not None:
            key = cache.key("mlgraph", self.source.text, self.source.digest, repr((target, self._optimize)))
        found: Program | None = cache.find(
            key,
            lambda guards: Guards(conditions=dict.fromkeys(_decoded(guards), "")).hold(sizes),
            _decoded,
        )
        if found is None:
            found = self.compiler.program(target, sizes, self._backend.foresee)
            if key is not None:
                cache.store(key, codec.encode(found.guards), codec.encode(found))
        return self._backend.load(found, self.weights)

    @functools.cached_property
    def compiler(self) -> Compiler:
        from mlgraph.compiler import Compiler  # a start from the cache never imports it

        return Compiler(self._graph, self.weights, self._optimize)


_decoded = functools.partial(codec.decode, records=program.RECORDS)
