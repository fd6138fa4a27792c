"""Traces one segment: translates nodes into builder calls until the model ends or the host must see data."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import define, field

import mlgraph
from mlgraph import Expr, Guards, MLContext, MLGraphBuilder, MLOperand, Weights
from onnx_frontend import segments, types
from onnx_frontend.calls import Inline, NeedsData, NodeCall, blaming
from onnx_frontend.errors import ModelError
from onnx_frontend.functions import Functions, InputType
from onnx_frontend.model import Node, Value
from onnx_frontend.parsing import Parser
from onnx_frontend.registry import handler_of
from onnx_frontend.segments import Block, Environment, Expectation, Position, Recipe, Segment, Slot
from onnx_frontend.types import Array, ElementType
from onnx_frontend.values import Operands, Symbolic, Tensor, Tensors, Typed

# Tensors up to this many elements can be traced by value.
MAX_SHAPE_ITEMS = 64


@define
class Settings:
    """What all the traces of one session share."""

    context: MLContext
    functions: Functions
    optimize: bool
    # float64 is computed here, whatever `context` is.
    host: MLContext = field(factory=lambda: mlgraph.create_context(accelerated=False))
    host_nodes: dict[Node, None] = field(factory=dict)


class _Again(Exception):
    """What was just learnt changes how the segment must start."""

    def __init__(self, context: MLContext) -> None:
        self.context = context


def trace(settings: Settings, start: Position, environment: Environment, shared: Mapping[Value, Value]) -> Segment:
    """`shared` maps outputs to the inputs whose memory they use."""
    context = settings.context
    while True:
        try:
            return _Tracer(settings, context, start, environment, shared).run()
        except _Again as again:
            context = again.context


class _Tracer:
    def __init__(
        self,
        settings: Settings,
        context: MLContext,
        start: Position,
        environment: Environment,
        shared: Mapping[Value, Value],
    ) -> None:
        self._sizes: dict[str, int] = {}
        self.guards = Guards(self._sizes)
        self.builder = MLGraphBuilder(context, extended=True, guards=self.guards)
        self._settings = settings
        self._context = context
        self._start = start
        self._environment = environment
        self._shared = shared
        self._values: dict[Value, Symbolic] = {}
        self._defined: list[Value] = []
        self._outlines: dict[Value, Hashable] = {}
        self._expectations: list[Expectation] = []
        self._feeds: dict[str, Slot] = {}
        self._entered: dict[MLOperand, Slot] = {}
        self._random_keys: dict[str, tuple[Node, float | None]] = {}
        self._updated: dict[MLOperand, Slot] = {}
        self._has_computed = False

    def run(self) -> Segment:
        position = self._start
        while (node := position.node) is not None:
            with blaming(node), self.builder.ext.scope(f"{node.op_type} {node.name}"):
                outcome = self._step(position, node)
            if not isinstance(outcome, Position):
                return self._finish(position, outcome)
            position = outcome
        return self._finish(position, [])

    def _step(self, position: Position, node: Node) -> Position | list[Value]:
        """The position after the node, or else the values that the host must see before it."""
        handler = handler_of(node)
        if handler is not None and handler.kind != "translation":
            return node.reads if handler.kind == "host" else []
        inputs = [None if value is None else self._value(value) for value in node.inputs]
        call = NodeCall(node, [x and x.type for x in inputs], self)
        reads_data = not all(map(self.builder.ext.is_known, _operands(inputs)))
        if reads_data and _has_double(inputs) and not self._may_run_on(self._settings.host):
            return []
        try:
            answer = Inline() if handler is None else handler.function(call, *(_argument(x) for x in inputs))
        except NeedsData as need:
            return self._values_behind(need.operand, node, inputs)
        if isinstance(answer, Inline):
            return self._expansion(position, node, answer, inputs).at(0)
        results = [
            self._typed(x, element, inputs) for x, element in zip(call.finish(answer), call.output_types, strict=False)
        ]
        if _has_double([*inputs, *results]) and all(map(self.builder.ext.is_known, _operands(results))):
            results = [self._folded(x) if isinstance(x, Typed) else x for x in results]
        elif not set(_operands(results)) <= set(_operands(inputs)) and not all(
            map(self.builder.ext.is_known, _operands(results))
        ):
            is_double = _has_double([*inputs, *results])
            if not self._may_run_on(self._settings.host if is_double else self._settings.context):
                return []
            self._has_computed = True
            if is_double:
                self._settings.host_nodes[node] = None
        for value, result in zip(node.outputs, results, strict=False):
            if value is not None:
                self._values[value] = result
                self._defined.append(value)
        return position.next

    def _may_run_on(self, context: MLContext) -> bool:
        if context is self._context or not self._settings.context.accelerated:
            return True
        if not self._has_computed:
            raise _Again(context)
        return False

    def _values_behind(self, operand: MLOperand, node: Node, inputs: Sequence[Symbolic]) -> list[Value]:
        """The node's inputs to fetch so that `operand` is known, unless tracing some by value is enough."""
        sources = self.builder.ext.sources(operand)
        slots = [self._feeds[name] for name in sources if name in self._feeds]
        tensors = [segments.tensor_at(self._environment, slot) for slot in slots]
        is_direct = operand in self._entered
        is_at_hand = all(
            isinstance(x.data, np.ndarray) and x.data.size <= MAX_SHAPE_ITEMS and not x.type.is_float for x in tensors
        )
        if (
            (is_direct or not self._defined or is_at_hand)
            and len(slots) == len(sources)
            and not self._start.by_value >= set(slots)
        ):
            self._start.by_value.update(slots)
            raise _Again(self._context)
        if not self._defined:
            raise ModelError("it needs a value that cannot be known before it runs")
        pairs = [(value, x) for value, x in zip(node.inputs, inputs, strict=True) if value is not None]
        return [value for value, x in pairs if operand in _operands([x])] or [value for value, _ in pairs]

    def _expansion(self, position: Position, node: Node, answer: Inline, inputs: Sequence[Symbolic]) -> Block:
        input_types: list[InputType] = [
            (x.type, tuple(size if isinstance(size, int) else None for size in x.operand.shape))
            if isinstance(x, Typed)
            else None
            for x in inputs
        ]
        key = answer.graph or tuple(input_types)
        if key not in position.expansions:
            if answer.graph is None:
                nodes = self._settings.functions.expand(node, input_types)
            elif len(answer.graph.outputs) != len(node.outputs):
                raise ModelError(
                    f"it has {len(node.outputs)} outputs, but its subgraph has {len(answer.graph.outputs)}"
                )
            else:
                pairs = zip(answer.graph.outputs, node.outputs, strict=True)
                nodes = [*answer.graph.nodes, *(Parser({}, None).alias(a, b) for a, b in pairs if b is not None)]
            if len(position.expansions) >= segments.MAX_VARIANTS:
                del position.expansions[next(iter(position.expansions))]
            position.expansions[key] = Block(nodes, (), position.next)
        return position.expansions[key]

    def _typed(self, result: Any, element: ElementType | None, inputs: Sequence[Symbolic]) -> Symbolic:
        if result is None or isinstance(result, Operands):
            return result
        if not isinstance(result, Typed):
            same = [x for x in inputs if isinstance(x, Typed) and x.operand is result and element in (None, x.type)]
            if same:
                return same[0]
            result = Typed(result, element or types.BY_NUMPY[result.data_type])
        return Typed(types.reconcile(self.builder, result.operand, result.type), result.type)

    def _folded(self, x: Typed) -> Typed:
        """A known value, cut off from the float64 arithmetic that gave it, which no shader could do."""
        return Typed(self._known(self.builder.ext.evaluate(x.operand), x.type), x.type)

    def _known(self, items: Array, element: ElementType) -> MLOperand:
        if items.dtype != object:
            return self.builder.ext.weights(Weights(items))
        return self.builder.reshape(self.builder.ext.sizes(list(items.flat), data_type=element.carrier), items.shape)

    # What translations ask of a trace

    def constant(self, tensor: Tensor) -> Typed:
        assert isinstance(tensor.data, Weights)
        return Typed(self.builder.ext.weights(tensor.data), tensor.type)

    def random_key(self, node: Node, seed: float | None) -> MLOperand:
        name = f"random key {len(self._random_keys)}"
        self._random_keys[name] = node, seed
        return self.builder.input(name, data_type="uint32", shape=[2])

    def shares_memory(self, source: Value | None, result: Value | None) -> bool:
        return result is not None and source is not None and self._shared.get(result) is source

    def update(self, state: MLOperand, updates: MLOperand, axis: int, start: MLOperand, label: str) -> MLOperand:
        result = self.builder.ext.update(state, updates, axis=axis, start=start, label=label)
        self._updated[result] = self._entered[state]
        return result

    # Values entering the segment

    def _value(self, value: Value) -> Symbolic:
        if value not in self._values:
            if value in self._environment:
                self._values[value] = self._enter(value)
            else:
                assert value.constant is not None
                self._values[value] = self.constant(value.constant)
        return self._values[value]

    def _enter(self, value: Value) -> Symbolic:
        held = self._environment[value]
        self._outlines[value] = segments.outline(held)
        if isinstance(held, Tensors):
            return Operands(tuple(self._enter_tensor((value, i), x) for i, x in enumerate(held.items)), held.type)
        return held and Typed(self._enter_tensor((value, None), held), held.type)

    def _enter_tensor(self, slot: Slot, tensor: Tensor) -> MLOperand:
        data, shape = tensor.data, tensor.data.shape
        if isinstance(data, Weights):
            self._expectations.append(Expectation(slot, tensor.type, shape, weights=data))
            operand = self.constant(tensor).operand
        elif slot in self._start.by_value or tensor.varying_items is not None:
            operand = self._enter_by_value(slot, tensor)
        else:
            pattern = self._generalised((slot, "axis"), shape, tensor.varying)
            self._expectations.append(Expectation(slot, tensor.type, pattern))
            name = f"{slot[0].name} #{len(self._feeds)}"
            self._feeds[name] = slot
            operand = self.builder.input(name, data_type=tensor.type.carrier, shape=pattern)
        self._entered[operand] = slot
        return operand

    def _enter_by_value(self, slot: Slot, tensor: Tensor) -> MLOperand:
        array = np.array(segments.read(self._settings.context, tensor))
        items: tuple[Any, ...] = segments.numbers(array)
        if array.size <= MAX_SHAPE_ITEMS and tensor.type in (types.INT32, types.INT64):
            items = self._generalised((slot, "item"), items, tensor.varying_items or frozenset())
        self._expectations.append(Expectation(slot, tensor.type, array.shape, items))
        if any(isinstance(item, str) for item in items):
            array = np.array([mlgraph.named(x) if isinstance(x, str) else x for x in items], object).reshape(
                array.shape
            )
        return self._known(array, tensor.type)

    def _generalised(self, what: Hashable, numbers: Sequence[int], varying: frozenset[int]) -> tuple[int | str, ...]:
        """A name in place of each number that changes between runs. Those equal now are assumed to stay equal."""
        pattern: list[int | str] = []
        for index, number in enumerate(numbers):
            if (self._start.has_varied((what, index), number) or index in varying) and 0 < number < 2**31:
                name = next((name for name, size in self._sizes.items() if size == number), f"n{len(self._sizes)}")
                self._sizes[name] = number
                pattern.append(name)
            else:
                pattern.append(number)
        return tuple(pattern)

    # Values leaving it

    def _finish(self, end: Position, wanted: Sequence[Value]) -> Segment:
        outputs: dict[str, MLOperand] = {}
        owners: dict[str, Value] = {}

        def recipe(value: Value, operand: MLOperand, element: ElementType) -> Recipe:
            if (without_graph := self._recipe(operand, element)) is not None:
                return without_graph
            name = f"{value.name} #{len(outputs)}"
            outputs[name], owners[name] = operand, value
            varying = frozenset(axis for axis, size in enumerate(operand.shape) if isinstance(size, Expr))
            return segments.computed(name, element, varying)

        results: dict[Value, Recipe] = {}
        for value in filter(end.needs, self._defined):
            x = self._values[value]
            if isinstance(x, Operands):
                results[value] = segments.sequence([recipe(value, item, x.type) for item in x.items], x.type)
            else:
                results[value] = segments.fixed(None) if x is None else recipe(value, *x)
        graph = self.builder.build(outputs, optimize=self._settings.optimize) if outputs or self._has_computed else None
        used = graph.inputs if graph else {}
        return Segment(
            self._outlines,
            self._expectations,
            self.guards,
            self._context,
            graph,
            {name: slot for name, slot in self._feeds.items() if name in used},
            {name: key for name, key in self._random_keys.items() if name in used},
            results,
            owners,
            frozenset(wanted),
            end,
        )

    def _recipe(self, operand: MLOperand, element: ElementType) -> Recipe | None:
        """How to get a result without computing it in the graph, if there is a way."""
        ext = self.builder.ext
        if operand in self._entered and segments.tensor_at(self._environment, self._entered[operand]).type is element:
            return segments.passed(self._entered[operand])
        if operand in self._updated:
            return segments.passed(self._updated[operand])
        shape: Sequence[Any] = operand.shape
        if 0 in shape:
            return segments.empty(operand.shape, element)
        is_small = all(isinstance(size, int) for size in shape) and math.prod(shape) <= MAX_SHAPE_ITEMS
        if is_small and element in (types.INT32, types.INT64, types.BOOL) and ext.is_known(operand):
            return segments.from_sizes(ext.evaluate(operand), element)
        if ext.is_constant(operand):
            array = ext.evaluate(operand)
            return segments.fixed(
                Tensor(array, element, varying_items=frozenset()) if is_small else Tensor(Weights(array), element)
            )
        return None


def _argument(x: Symbolic) -> MLOperand | Operands | None:
    return x.operand if isinstance(x, Typed) else x


def _operands(values: Sequence[Symbolic]) -> list[MLOperand]:
    return [
        operand for x in values if x is not None for operand in (x.items if isinstance(x, Operands) else [x.operand])
    ]


def _has_double(values: Sequence[Symbolic]) -> bool:
    return any(x is not None and x.type is types.DOUBLE for x in values)
