"""Runs a model's graph: segment by segment, tracing where none fits, with host steps between them."""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from mlgraph import MLGraph, MLTensor
from mlgraph.workers import Lock
from onnx_frontend import types
from onnx_frontend.calls import ControlCall, OnnxCall, blaming
from onnx_frontend.errors import InvalidArgument
from onnx_frontend.loading.reader import Model
from onnx_frontend.model import Graph, Node, Value
from onnx_frontend.registry import Handler, handler_of
from onnx_frontend.session.node_order import scheduled
from onnx_frontend.stages import in_their_stages
from onnx_frontend.tracing import size_names
from onnx_frontend.tracing.environment import Environment, bring_to_host, on_host, read, tensor_at
from onnx_frontend.tracing.known import MAX_SHAPE_ITEMS
from onnx_frontend.tracing.recipes import Ingredients
from onnx_frontend.tracing.segments import Block, Position, Segment
from onnx_frontend.tracing.store import SegmentStore
from onnx_frontend.tracing.tracer import Settings, trace
from onnx_frontend.types import Array
from onnx_frontend.values import Concrete, Tensor, Varying

# Is shown each segment, with its graph's feeds and its sizes, just before it runs. It may raise to end the run.
Watcher: TypeAlias = Callable[[Segment, Mapping[str, Any], Mapping[str, int]], None]


class Plan:
    """The part of a graph that gives some of its outputs. `shared` maps outputs to inputs updated in place.

    `name` tells it from the model's other plans, in any process.
    """

    def __init__(self, graph: Graph, outputs: Sequence[Value], shared: Mapping[Value, Value], name: Hashable) -> None:
        nodes = scheduled(in_their_stages(graph.needed_for(outputs)))
        self.outputs = outputs
        self.start = Block(nodes, outputs, (name,)).at(0)
        # An output is an alias of the value that a node defines, and that node is the one to know.
        defining = {node.outputs[0]: node.inputs[0] for node in nodes if node.op_type == "Identity"}
        self.bodies: dict[Graph, Plan] = {}
        self.shared = {defining[output] or output: source for output, source in shared.items()}


class Runner:
    def __init__(self, model: Model, settings: Settings, seed: int | None) -> None:
        self.settings = settings
        # The nodes that runs so far have computed on the host.
        self.host_nodes: dict[Node, None] = {}
        self._store = SegmentStore(model, settings)
        self._tracing = Lock()
        self._seed = seed
        # One for each node that has a seed, and one for the rest. Made late: numpy.random is slow to import.
        self._generators: dict[Node | None, np.random.Generator] = {}
        self._graphs: weakref.WeakSet[MLGraph] = weakref.WeakSet()

    def release(self) -> None:
        """Free the device's memory now: segments refer to each other, so dropping them would wait for the collector."""
        for graph in list(self._graphs):
            graph.destroy()

    def run(
        self,
        plan: Plan,
        environment: Environment,
        fetch: Collection[Value],
        watch: Watcher,
        loop: size_names.Iterations | None = None,
    ) -> list[Concrete]:
        """The plan's outputs. Those in `fetch` come to the host in the round trip that computes them."""
        position = plan.start
        while (node := position.node) is not None:
            if loop is not None:
                environment.update(loop.changes(position, environment))
            handler = handler_of(node, environment)
            if handler is not None and handler.kind != "translation":
                with blaming(node):
                    self._run_host_step(plan, position, node, handler, environment, watch)
                position = position.next
            else:
                segment, sizes = self._segment(plan, position, environment)
                self._run_segment(segment, sizes, environment, fetch, watch)
                position = segment.end
            if position.node is not None:
                environment = {value: held for value, held in environment.items() if position.needs(value)}
        return [environment[value] for value in plan.outputs]

    def read(self, tensor: Tensor) -> Array:
        """The data on the host, in its ONNX type."""
        return tensor.type.restored(read(self.settings.context, tensor))

    def upload(self, tensor: Tensor) -> MLTensor:
        context = self.settings.context
        kept = context.create_tensor(
            data_type=tensor.type.carrier, shape=tensor.data.shape, readable=True, writable=True
        )
        context.write_tensor(kept, read(context, tensor))
        return kept

    def _segment(self, plan: Plan, position: Position, environment: Environment) -> tuple[Segment, dict[str, int]]:
        bring_to_host(self.settings.context, position.by_value, environment)
        with self._tracing.held:
            if found := position.find(environment):
                return found
            if segment := self._store.find(position, environment):
                sizes = segment.pattern.match(environment)
            else:
                segment = trace(self.settings, position, environment, plan.shared)
                sizes = dict(segment.pattern.guards.sizes or {})
                self._store.keep(position, segment)
            position.remember(segment)
            self.host_nodes.update(dict.fromkeys(segment.host_nodes))
            if segment.graph is not None:
                self._graphs.add(segment.graph)
            return segment, sizes or {}

    def _run_segment(
        self,
        segment: Segment,
        sizes: dict[str, int],
        environment: Environment,
        fetch: Collection[Value],
        watch: Watcher,
    ) -> None:
        outputs: dict[str, Any] = {}
        if segment.graph is None:
            watch(segment, {}, sizes)
        else:
            on_device = []
            if segment.context is self.settings.context:
                fetched = {*fetch, *segment.wanted, *segment.end.by_value}
                on_device = [name for name, value in segment.owners.items() if value not in fetched]
            else:
                bring_to_host(self.settings.context, {value for value, _ in segment.feeds.values()}, environment)
            feeds = {name: _feed(tensor_at(environment, slot)) for name, slot in segment.feeds.items()}
            feeds |= {name: self._random_key(*key) for name, key in segment.random_keys.items()}
            if segment.states:
                _check_states(segment, feeds)
            watch(segment, feeds, sizes)
            outputs = segment.context.compute(segment.graph, feeds, sizes=sizes, on_device=on_device)
        given = Ingredients(self.settings.context, environment, outputs, sizes)
        environment.update({value: recipe.make(given) for value, recipe in segment.results.items()})

    def _random_key(self, node: Node, seed: float | None) -> Array:
        owner, entropy = (None, self._seed) if seed is None else (node, int(np.float64(seed).view(np.uint64)))
        generator = self._generators.get(owner) or self._generators.setdefault(owner, np.random.default_rng(entropy))
        return generator.integers(2**32, size=2, dtype=np.uint32)

    def _run_host_step(
        self, plan: Plan, position: Position, node: Node, handler: Handler, environment: Environment, watch: Watcher
    ) -> None:
        inputs: list[Any] = [None if x is None else environment.get(x, x.constant) for x in node.inputs]
        if handler.kind != "host":
            self._upload_captures(node, environment)
            run_body = functools.partial(self._run_body, plan, position, environment, watch, size_names.Iterations())
            control = ControlCall(node, inputs, run_body, self.read)
            results = control.finish(handler.function(control, *inputs))
        else:
            call = OnnxCall(node, inputs)
            self.host_nodes[node.origin] = None
            arrays = call.finish(handler.function(call, *(x and self.read(x) for x in inputs)))
            outputs = zip(node.outputs, arrays, call.output_types, strict=False)
            results = [value and _host_result(value, array, element, inputs) for value, array, element in outputs]
        environment.update({x: result for x, result in zip(node.outputs, results, strict=False) if x is not None})

    def _upload_captures(self, node: Node, environment: Environment) -> None:
        """Arrays that a loop's body reads go to the device once, rather than on every iteration."""
        for value in (value for graph in node.subgraphs for value in graph.captures):
            held = environment.get(value)
            if not isinstance(held, Tensor) or held.type is types.DOUBLE:
                continue
            if isinstance(held.data, np.ndarray) and held.data.size > MAX_SHAPE_ITEMS:
                environment[value] = held._replace(data=self.upload(held), is_fresh=False)

    def _run_body(
        self,
        plan: Plan,
        position: Position,
        outer: Environment,
        watch: Watcher,
        loop: size_names.Iterations,
        graph: Graph,
        inputs: Sequence[Concrete],
        fetch: Collection[int],
    ) -> list[Concrete]:
        if (body := plan.bodies.get(graph)) is None:
            # A stage may run one graph of its own, which counts as the last of the first node to run it.
            graphs = [*position.block.nodes[position.index].subgraphs, graph]
            name = position.block.path, position.index, graphs.index(graph)
            body = plan.bodies.setdefault(graph, Plan(graph, graph.outputs, {}, name))
        environment = {value: outer[value] for value in graph.captures if value in outer}
        environment |= {x: size_names.as_declared(x, held) for x, held in zip(graph.inputs, inputs, strict=True)}
        return self.run(body, environment, {graph.outputs[index] for index in fetch}, watch, loop)


def _check_states(segment: Segment, feeds: Mapping[str, Array | MLTensor]) -> None:
    uses = collections.Counter(map(id, feeds.values()))
    for name in segment.states:
        if not isinstance(feeds[name], MLTensor) or uses[id(feeds[name])] > 1:
            value, _ = segment.feeds[name]
            raise InvalidArgument(f"input {value.name!r} is updated in place, so it must be an MLTensor of its own")


def _feed(tensor: Tensor) -> Array | MLTensor:
    return tensor.data if isinstance(tensor.data, MLTensor) else on_host(tensor.data)


def _host_result(
    value: Value, result: Array | Varying, element: types.ElementType | None, inputs: Sequence[Tensor | None]
) -> Tensor:
    array = result.array if isinstance(result, Varying) else np.asarray(result)
    element = element or types.BY_NUMPY[array.dtype.name]
    if not isinstance(result, Varying):
        return Tensor(element.carried(array), element)
    # Its other sizes are most often fixed, or those of the first input.
    source = next(filter(None, inputs), None)
    names = list(
        size_names.axis_names(source) if source and len(source.data.shape) == array.ndim else [None] * array.ndim
    )
    names[result.axis] = f"{value.name}[{result.axis}]"
    return Tensor(element.carried(array), element, axis_names=tuple(names))
