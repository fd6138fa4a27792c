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
_DEEPEST_LINE = 10


class Line(NamedTuple):
    """The integer `slope * counter + offset`."""

    slope: Dim
    offset: Dim


class Counter(NamedTuple):
    """The int64 count of a loop's finished iterations, and a bound that it stays below, if one is known."""

    operand: MLOperand
    end: Dim | None = None

    def line(self, call: NodeCall, x: MLOperand, depth: int = 0) -> Line | None:
        """How one int64 follows from the counter, if that is by a little linear arithmetic."""
        if x is self.operand:
            return Line(1, 0)
        if x.data_type != "int64" or x.size != 1 or depth > _DEEPEST_LINE:
            return None
        if (known := call.peek(x)) is not None:
            return Line(0, known.item())
        method, arguments = x.provenance.operator, x.provenance.arguments
        if method in ("reshape", "cast"):
            return self.line(call, arguments["input"], depth + 1)
        if method == "ext.apply":
            method, operands = arguments["function"], arguments["operands"]
        else:
            operands = arguments.get("a"), arguments.get("b")
        if method not in ("add", "sub", "mul"):
            return None
        a, b = (self.line(call, each, depth + 1) for each in operands)
        if a is None or b is None or (method == "mul" and a.slope != 0 and b.slope != 0):
            return None
        if method == "mul":
            return Line(a.slope * b.offset + a.offset * b.slope, a.offset * b.offset)
        sign = 1 if method == "add" else -1
        return Line(a.slope + sign * b.slope, a.offset + sign * b.offset)


class Translated(NamedTuple):
    outputs: list[Typed]
    # What must hold if the subgraph runs, each with its complaint. The caller knows whether it does.
    checks: list[tuple[MLOperand, str]]


class BodyTranslator(Translator):
    """What needs the host on the way is an UnsupportedError, after which the host runs the loop instead."""

    def __init__(self, call: NodeCall, counter: Counter) -> None:
        outer = call.trace
        assert isinstance(outer, Translator)
        super().__init__(outer._knowledge, outer._functions, outer._environment)
        self.counter = counter
        self._outer, self.rounds_activations = outer, outer.rounds_activations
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
        return self._outer.random_key(node, seed) + self.counter.operand.astype("uint32") * _KEY_STEP

    def shares_memory(self, source: Value | None, result: Value | None) -> bool:
        return False

    def update(self, state: MLOperand, updates: MLOperand, axis: int, start: MLOperand, label: str) -> MLOperand:
        raise AssertionError("nothing shares memory in a loop")


def varying_in(call: NodeCall, operand: MLOperand) -> BodyTranslator | None:
    """The body that the node is in, if that computes the operand, whose value the host then cannot be asked for."""
    body = call.trace
    if isinstance(body, BodyTranslator) and not (call.builder.ext.is_known(operand) or body.is_captured(operand)):
        return body
    return None
