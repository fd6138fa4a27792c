"""Takes a graph through the compiler's stages."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from mlgraph.compiler import memory
from mlgraph.compiler.groups import Group, Stored
from mlgraph.compiler.kernels.codegen import Codegen
from mlgraph.compiler.passes import canonicalise, specialise
from mlgraph.compiler.passes.cache_writes import merge_cache_writes
from mlgraph.compiler.passes.fuse import fuse
from mlgraph.errors import NotSupportedError, TensorSizeError
from mlgraph.ir import codec, dims, nodes
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph, loop_bodies
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.ir.slices import check_sizes, in_slices
from mlgraph.ir.weights import Weights
from mlgraph.program import Constant, Dispatch, Kernel, Program
from mlgraph.target import Target


class Compiler:
    """Compiles one graph. Its programs refer to `weights` by position."""

    def __init__(self, graph: Graph, weights: Sequence[Weights], optimize: bool = True) -> None:
        self._graph, self._optimize = canonicalise(graph, optimize), optimize
        self._positions = {each: position for position, each in enumerate(weights)}
        for node in self._graph.nodes:
            if node.dtype is DataType.FLOAT64 and None not in self._graph.users[node] and node.inputs:
                raise NotSupportedError(f"{node.origin}: shaders have no float64; use a context with accelerated=False")

    def program(
        self, target: Target, sizes: Mapping[str, int], on_kernel: Callable[[Kernel], object] = lambda _: None
    ) -> Program:
        """The program for these sizes and those like them. `on_kernel` gets each kernel as soon as it is written."""
        guards = Guards(dict(sizes))
        try:
            graph, groups, stored = self._fused(self._graph, target, guards)
        except TensorSizeError:
            guards.fix_all()
            graph, groups, stored = self._fused(in_slices(self._graph, sizes), target, guards)

        inside, codegen = loop_bodies(graph.nodes), Codegen(stored, target, guards)
        loops = {step: number for number, step in enumerate(dict.fromkeys(inside.values()))}
        order = {node: position for position, node in enumerate(graph.nodes)}
        buffers = memory.Buffers(stored, target, guards)
        kernels: dict[Kernel, int] = {}
        dispatches = []
        for group in groups:
            if 0 in group.root.shape:
                continue
            written, holders = codegen.generate(group)
            loop = loops[inside[group.root]] if group.root in inside else None
            origins, nbytes = _origins(sorted(group.members, key=order.__getitem__)), _traffic(group, holders, stored)
            for kernel, bindings in written:
                on_kernel(kernel)
                numbers = tuple(buffers.of(holders[position]).buffers[shard] for position, shard in bindings)
                dispatches.append(Dispatch(kernels.setdefault(kernel, len(kernels)), numbers, loop, origins, nbytes))

        updated = {stored[node].holder for node in graph.effects}
        given = [node for node in graph.nodes if isinstance(node, nodes.Input)]
        inputs = {node.name: buffers.of(node) for node in given if node not in updated}
        states = {node.name: buffers.of(node) for node in given if node in updated}
        outputs = {name: buffers.of(stored[node].holder) for name, node in graph.outputs.items()}
        constants = [
            self._constant(node, stored[node], tensor.buffers)
            for node, tensor in buffers.tensors.items()
            if isinstance(node, nodes.Constant | nodes.Folded)
        ]
        placed = buffers.placed(dispatches, inputs.values(), outputs.values(), [*states.values(), *constants])
        return Program(
            guards=tuple(guards.conditions),
            kernels=tuple(kernels),
            dispatches=tuple(dispatches),
            loops=tuple(map(_repetitions, loops)),
            buffers=placed,
            constants=tuple(constants),
            inputs=inputs,
            states=states,
            outputs=outputs,
        )

    def specialised(self, target: Target, guards: Guards) -> Graph:
        """The graph as it is before fusion, with its attention recognised and its products tiled."""
        return specialise(self._graph, target, guards, self._optimize)

    def _fused(self, graph: Graph, target: Target, guards: Guards) -> tuple[Graph, list[Group], dict[Node, Stored]]:
        graph = specialise(graph, target, guards, self._optimize)
        graph = Graph({name: _in_memory(node) for name, node in graph.outputs.items()}, graph.effects)
        groups, stored = fuse(graph, target, guards)
        check_sizes(stored, guards)
        return graph, merge_cache_writes(graph, groups, stored, target, guards), stored

    def _constant(self, node: Node, stored: Stored, buffers: tuple[int, ...]) -> Constant:
        packing, weights = (
            (None, (node.weights,)) if isinstance(node, nodes.Constant) else codec.encode_with_weights(node)
        )
        return Constant(tuple(self._positions[x] for x in weights), packing, stored.dtype, int(stored.nbytes), buffers)


def _repetitions(step: nodes.Step) -> Dim:
    """How often a loop's dispatches run."""
    return dims.ceil_div(step.steps, step.schedule.steps) if isinstance(step, nodes.FusedStep) else step.steps


def _in_memory(node: Node) -> Node:
    return node if isinstance(node, nodes.Materialize) else nodes.Materialize(node.dtype, node.shape, (node,))


def _origins(members: Sequence[Node]) -> tuple[str, ...]:
    """An operator counts where it computes, not where its result is merely viewed."""
    working = [x for x in members if x.inputs and not isinstance(x, nodes.Reindex | nodes.Materialize)]
    return tuple(dict.fromkeys(origin for member in working or members for origin in member.origins))


def _traffic(group: Group, holders: Sequence[Node], stored: Mapping[Node, Stored]) -> Dim:
    """Of a table that is gathered from, or a state that is written to, only the part that is touched counts."""
    touched = {holder: stored[holder].nbytes for holder in holders}
    for member in group.members:
        if isinstance(member, nodes.Gather | nodes.Write) and (table := stored.get(member.inputs[0])):
            count = (member if isinstance(member, nodes.Gather) else member.inputs[1]).count
            touched[table.holder] = dims.minimum(table.nbytes, table.dtype.byte_length(count))
    return dims.total(touched.values())
