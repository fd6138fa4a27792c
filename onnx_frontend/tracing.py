"""Traces one segment: translates nodes into builder calls until the model ends or the host must see data."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

from attrs import define, field

import mlgraph
from mlgraph import MLContext, MLOperand
from onnx_frontend import segments, types
from onnx_frontend.calls import Inline, NeedsData, NodeCall, blaming
from onnx_frontend.entering import Entry
from onnx_frontend.errors import ModelError
from onnx_frontend.functions import Functions, InputType
from onnx_frontend.known import Knowledge
from onnx_frontend.leaving import Exit
from onnx_frontend.model import Node, Value, alias
from onnx_frontend.registry import handler_of
from onnx_frontend.segments import Block, Environment, Position, Segment
from onnx_frontend.types import Array, ElementType
from onnx_frontend.values import Operands, Symbolic, Tensor, Typed

# An input of more integers than this is taken for data, such as token ids, rather than for lengths or a shape.
_MAX_LENGTHS = 8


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


class _Stop(Exception):
    """The segment ends before this node, which needs the `wanted` values on the host."""

    def __init__(self, wanted: Collection[Value] = ()) -> None:
        self.wanted = wanted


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
        sizes: dict[str, int] = {}
        self._knowledge = Knowledge(context, sizes)
        self.builder = self._knowledge.builder
        self.guards: mlgraph.Guards = self._knowledge.guards
        read = functools.partial(segments.read, settings.context)
        self._entry = Entry(self._knowledge, sizes, start, environment, read)
        self._settings = settings
        self._context = context
        self._start = start
        self._environment = environment
        self._shared = shared
        self._entered: dict[Value, Symbolic] = {}
        self._defined: dict[Value, Symbolic] = {}
        self._random_keys: dict[str, tuple[Node, float | None]] = {}
        self._has_computed = False

    def run(self) -> Segment:
        position = self._start
        try:
            while (node := position.node) is not None:
                with blaming(node), self.builder.ext.scope(f"{node.op_type} {node.name}"):
                    position = self._step(position, node)
        except _Stop as stop:
            return self._finish(position, stop.wanted)
        return self._finish(position, ())

    def _step(self, position: Position, node: Node) -> Position:
        handler = handler_of(node, self._environment)
        if handler is not None and handler.kind != "translation":
            raise _Stop(_read_on_host(position))
        inputs = [value and self._value(value) for value in node.inputs]
        call = NodeCall(node, inputs, self)
        try:
            answer = Inline() if handler is None else handler.function(call, *map(_argument, inputs))
        except NeedsData as need:
            self._obtain(need.operand, node, inputs)
        if isinstance(answer, Inline):
            return self._expansion(position, node, answer, inputs).at(0)
        results = [self._typed(*pair, inputs) for pair in zip(call.finish(answer), call.output_types, strict=False)]
        is_double = call.uses_float64 or any(x and x.type is types.DOUBLE for x in [*inputs, *results])
        new = set(_operands(results)).difference(_operands(inputs))
        if call.checks or not all(map(self.builder.ext.is_known, new)):
            self._compute(call, is_double)
        for value, result in zip(node.outputs, results, strict=False):
            if value is not None:
                self._defined[value] = self._folded(result, new, is_double)
        return position.next

    def _value(self, value: Value) -> Symbolic:
        if value in self._defined:
            return self._defined[value]
        if value not in self._entered:
            self._entered[value] = self._entry.enter(value)
        return self._entered[value]

    def _compute(self, call: NodeCall, is_double: bool) -> None:
        """Make a node's work part of the graph. A graph has one context, which the first such node chooses."""
        context = self._settings.host if is_double and self._settings.context.accelerated else self._settings.context
        if context is not self._context:
            raise _Stop() if self._has_computed else _Again(context)
        self._has_computed = True
        for condition, complaint in call.checks:
            self.builder.ext.check(condition, f"{call.node}: {complaint}")
        if is_double:
            self._settings.host_nodes[call.node.caller or call.node] = None

    def _obtain(self, operand: MLOperand, node: Node, inputs: Sequence[Symbolic]) -> NoReturn:
        """Have an operand known: by tracing again with its sources taken by value, or else by ending the segment."""
        sources = self.builder.ext.sources(operand)
        slots = {self._entry.feeds[name] for name in sources if name in self._entry.feeds}
        is_input = operand in self._entry.slots or not self._defined
        if len(slots) == len(sources) and (is_input or all(_are_lengths(self._entry.tensor_at(x)) for x in slots)):
            self._start.by_value.update(slots)
            raise _Again(self._context)
        if not self._defined:
            raise ModelError("it needs a value that cannot be known before it runs")
        holders = [value for value, x in zip(node.inputs, inputs, strict=True) if value and operand in _operands([x])]
        raise _Stop(holders or node.reads)

    def _expansion(self, position: Position, node: Node, answer: Inline, inputs: Sequence[Symbolic]) -> Block:
        input_types = tuple(map(_input_type, inputs))
        key = answer.graph or input_types
        if key not in position.expansions:
            if answer.graph is None:
                nodes = self._settings.functions.expand(node, input_types)
            elif (count := len(answer.graph.outputs)) != len(node.outputs):
                raise ModelError(f"it has {len(node.outputs)} outputs, but its subgraph has {count}")
            else:
                pairs = zip(answer.graph.outputs, node.outputs, strict=True)
                nodes = [*answer.graph.nodes, *(alias(source, target) for source, target in pairs if target)]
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

    def _folded(self, x: Symbolic, new: Collection[MLOperand], is_double: bool) -> Symbolic:
        """A known result is cut off from the arithmetic that gave it: always if that was float64, which no shader has."""

        def folded(operand: MLOperand) -> MLOperand:
            if operand not in new or not self.builder.ext.is_known(operand):
                return operand
            if is_double:
                return self._knowledge.operand(self.builder.ext.evaluate(operand), operand.data_type)
            return self._knowledge.simplified(operand)

        if isinstance(x, Operands):
            return Operands(tuple(map(folded, x.items)), x.type)
        return x and Typed(folded(x.operand), x.type)

    def _finish(self, end: Position, wanted: Collection[Value]) -> Segment:
        leaving = Exit(self._knowledge, self._entry, self._start)
        results = {value: leaving.recipe(value, x) for value, x in self._defined.items() if end.needs(value)}
        is_needed = leaving.outputs or self._has_computed
        graph = self.builder.build(leaving.outputs, optimize=self._settings.optimize) if is_needed else None
        used = graph.inputs if graph else {}
        return Segment(
            self._entry.outlines,
            self._entry.expectations,
            self.guards,
            self._context,
            graph,
            {name: slot for name, slot in self._entry.feeds.items() if name in used},
            {name: key for name, key in self._random_keys.items() if name in used},
            results,
            leaving.owners,
            frozenset([*wanted, *leaving.possible_shapes()] if wanted else ()),
            end,
        )

    # What translations ask of a trace

    def constant(self, tensor: Tensor) -> Typed:
        return self._entry.constant(tensor)

    def peek(self, operand: MLOperand, *, may_decide: bool = False) -> Array | None:
        return self._knowledge.peek(operand, may_decide=may_decide)

    def random_key(self, node: Node, seed: float | None) -> MLOperand:
        name = f"random key {len(self._random_keys)}"
        self._random_keys[name] = node, seed
        return self.builder.input(name, data_type="uint32", shape=[2])

    def shares_memory(self, source: Value | None, result: Value | None) -> bool:
        return result is not None and source is not None and self._shared.get(result) is source

    def update(self, state: MLOperand, updates: MLOperand, axis: int, start: MLOperand, label: str) -> MLOperand:
        result = self.builder.ext.update(state, updates, axis=axis, start=start, label=label)
        self._entry.slots[result] = self._entry.slots[state]
        return result


def _read_on_host(position: Position) -> list[Value]:
    """The inputs of the numpy steps that come next, which one round trip can fetch."""
    wanted = []
    while (node := position.node) and (handler := handler_of(node)) and handler.kind == "host":
        wanted += node.reads
        position = position.next
    return wanted


def _are_lengths(tensor: Tensor) -> bool:
    count = math.prod(tensor.data.shape)
    is_short = count == 1 or (count <= _MAX_LENGTHS and len(tensor.data.shape) == 1 and not tensor.varying)
    return is_short and not tensor.type.is_float


def _argument(x: Symbolic) -> MLOperand | Operands | None:
    return x.operand if isinstance(x, Typed) else x


def _input_type(x: Symbolic) -> InputType:
    if isinstance(x, Typed):
        return x.type, tuple(size if isinstance(size, int) else None for size in x.operand.shape)
    return x and x.type


def _operands(values: Sequence[Symbolic]) -> list[MLOperand]:
    return [operand for x in values if x for operand in (x.items if isinstance(x, Operands) else [x.operand])]
