"""Translates nodes, one after another, into calls of a builder."""

from __future__ import annotations

import abc
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from mlgraph import Guards, MLOperand
from onnx_frontend import types
from onnx_frontend.calls import Inline, NeedsData, NodeCall, Trace, blaming
from onnx_frontend.loading.functions import Functions, InputType
from onnx_frontend.model import Node, Value
from onnx_frontend.registry import BODIES, handler_of
from onnx_frontend.tracing.environment import Environment
from onnx_frontend.tracing.known import Knowledge
from onnx_frontend.tracing.segments import Position
from onnx_frontend.types import Array, ElementType
from onnx_frontend.values import Operands, Pieces, Symbolic, Typed


class Translator(Trace):
    """A subclass says where values come from, and what happens to a node that the graph cannot hold."""

    def __init__(self, knowledge: Knowledge, functions: Functions, environment: Environment) -> None:
        self.builder = knowledge.builder
        self.guards: Guards = knowledge.guards
        self._knowledge = knowledge
        self._functions = functions
        self._environment = environment
        self._entered: dict[Value, Symbolic] = {}
        self._defined: dict[Value, Symbolic] = {}
        self._is_custom = False
        self._fed: set[Value] = set()

    @abc.abstractmethod
    def _enter(self, value: Value) -> Symbolic:
        """A value that no node so far has defined."""

    @abc.abstractmethod
    def _compute(self, call: NodeCall, is_double: bool) -> None:
        """Make a node's work part of the graph."""

    @abc.abstractmethod
    def _obtain(self, need: NeedsData, node: Node, inputs: Sequence[Symbolic]) -> NoReturn:
        """The node needs the value of an operand that depends on data."""

    @abc.abstractmethod
    def _reach_host_step(self, position: Position) -> NoReturn:
        """The next node runs on concrete values."""

    def _translate(self, position: Position, node: Node) -> Position:
        """Translate the node at a position, and return the position after it."""
        with blaming(node), self.builder.ext.scope(f"{node.op_type} {node.name}"):
            return self._step(position, node)

    def _step(self, position: Position, node: Node) -> Position:
        handler = handler_of(node, self._environment)
        if handler is not None and handler.kind != "translation":
            self._reach_host_step(position)
        inputs = [None if value is None else self._value(value) for value in node.inputs]
        call = NodeCall(node, inputs, self)
        self._is_custom |= handler is not None and not handler.is_built_in
        try:
            answer = Inline() if handler is None else handler.function(call, *map(_argument, inputs))
        except NeedsData as need:
            self._obtain(need, node, inputs)
        if isinstance(answer, Inline):
            given = () if node.op_type in BODIES else tuple(map(_input_type, inputs))
            expansion = given if answer.graph is None else node.subgraphs.index(answer.graph)
            return position.expanded(expansion, self._functions).at(0)
        results = [self._typed(*pair, inputs) for pair in zip(call.finish(answer), call.output_types, strict=False)]
        is_double = call.uses_float64 or any(x and x.type is types.DOUBLE for x in [*inputs, *results])
        new = set(operands_of(results)).difference(operands_of(inputs))
        if call.checks or not all(map(self.builder.ext.is_known, new)):
            self._compute(call, is_double)
        if not self._fed.isdisjoint(node.inputs):
            self._fed.update(filter(None, node.outputs))
        for value, result in zip(node.outputs, results, strict=False):
            if value is not None:
                self._defined[value] = self._folded(result, new, is_double)
        return position.next

    def _value(self, value: Value) -> Symbolic:
        if value in self._defined:
            return self._defined[value]
        if value not in self._entered:
            self._entered[value] = self._enter(value)
        return self._entered[value]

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
        """A known result is cut off from the arithmetic behind it: always if that was float64, which no shader has."""

        def folded(operand: MLOperand) -> MLOperand:
            if operand not in new or not self.builder.ext.is_known(operand):
                return operand
            if is_double:
                return self._knowledge.operand(self.builder.ext.evaluate(operand), operand.data_type)
            return self._knowledge.simplified(operand)

        if isinstance(x, Operands):
            return x if isinstance(x.items, Pieces) else Operands(tuple(map(folded, x.items)), x.type)
        return x and Typed(folded(x.operand), x.type)

    def is_fed(self, value: Value | None) -> bool:
        return value in self._fed

    def peek(self, operand: MLOperand, *, may_decide: bool = False) -> Array | None:
        return self._knowledge.peek(operand, may_decide=may_decide)


def _argument(x: Symbolic) -> MLOperand | Operands | None:
    return x.operand if isinstance(x, Typed) else x


def _input_type(x: Symbolic) -> InputType:
    if isinstance(x, Typed):
        return x.type, tuple(size if isinstance(size, int) else None for size in x.operand.shape)
    return x and x.type


def operands_of(values: Sequence[Symbolic]) -> list[MLOperand]:
    return [operand for x in values if x for operand in _operands(x)]


def _operands(x: Typed | Operands) -> Sequence[MLOperand]:
    if isinstance(x, Typed):
        return [x.operand]
    return [x.items.whole] if isinstance(x.items, Pieces) else x.items
