"""Translates a loop's body, and the branches in it, into the graph around it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NeedsData, NodeCall
from onnx_frontend.errors import UnsupportedError
from onnx_frontend.model import Graph, Node, Value
from onnx_frontend.tracing.segments import Block, Position
from onnx_frontend.tracing.translator import Translator, operands_of
from onnx_frontend.values import Symbolic, Tensor, Typed

# Odd, so that every iteration has a random key of its own.
_KEY_STEP = 0x9E3779B9


class Translated(NamedTuple):
    outputs: list[Typed]
    # What must hold if the subgraph runs, each with its complaint. The caller knows whether it does.
    checks: list[tuple[MLOperand, str]]


class BodyTranslator(Translator):
    """What needs the host on the way is an UnsupportedError, after which the host runs the loop instead."""

    def __init__(self, call: NodeCall, iteration: MLOperand) -> None:
        outer = call.trace
        assert isinstance(outer, Translator)
        super().__init__(outer._knowledge, outer._functions, outer._environment)
        self.iteration = iteration
        self._outer = outer
        self._checks: dict[MLOperand, str] = {}

    def translate(self, graph: Graph, inputs: Sequence[Typed]) -> Translated:
        self._defined.update(zip(graph.inputs, inputs, strict=True))
        position = Block(graph.needed_for(graph.outputs), graph.outputs, ()).at(0)
        while (node := position.node) is not None:
            position = self._translate(position, node)
        self._outer._is_custom |= self._is_custom
        outputs = [x for value in graph.outputs if isinstance(x := self._value(value), Typed)]
        if len(outputs) < len(graph.outputs):
            raise UnsupportedError("an output is not a tensor")
        return Translated(outputs, list(self._checks.items()))

    def is_captured(self, operand: MLOperand) -> bool:
        """Whether the operand comes as it is from outside the loop."""
        if operand not in operands_of(list(self._entered.values())):
            return False
        return not isinstance(self._outer, BodyTranslator) or self._outer.is_captured(operand)

    def _enter(self, value: Value) -> Symbolic:
        entered = self._outer._value(value)
        if self._outer.is_fed(value):
            self._fed.add(value)
        return entered

    def _compute(self, call: NodeCall, is_double: bool) -> None:
        if is_double:
            raise UnsupportedError("it computes in float64")
        for condition, complaint in call.checks:
            self._checks.setdefault(condition, f"{call.node}: {complaint}")

    def _obtain(self, need: NeedsData, node: Node, inputs: Sequence[Symbolic]) -> NoReturn:
        if self.is_captured(need.operand):
            raise need
        raise UnsupportedError("it needs a value on the host")

    def _reach_host_step(self, position: Position) -> NoReturn:
        self.defer()

    # What translations ask of a trace

    def constant(self, tensor: Tensor) -> Typed:
        return self._outer.constant(tensor)

    def defer(self) -> NoReturn:
        raise UnsupportedError("it runs on the host")

    def parameter(self, number: int) -> Dim:
        return self._outer.parameter(number)

    def random_key(self, node: Node, seed: float | None) -> MLOperand:
        return self._outer.random_key(node, seed) + self.iteration.astype("uint32") * _KEY_STEP

    def shares_memory(self, source: Value | None, result: Value | None) -> bool:
        return False

    def update(self, state: MLOperand, updates: MLOperand, axis: int, start: MLOperand, label: str) -> MLOperand:
        raise AssertionError("nothing shares memory in a loop")
