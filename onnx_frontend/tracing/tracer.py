"""Traces one segment: translates nodes into builder calls until the model ends or the host must see data."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NoReturn

from attrs import define, field

import mlgraph
from mlgraph import Dim, MLContext, MLOperand, UndecidedError
from onnx_frontend.calls import NeedsData, NodeCall
from onnx_frontend.errors import Fail, ModelError
from onnx_frontend.loading.functions import Functions
from onnx_frontend.model import Node, Value
from onnx_frontend.registry import handler_of
from onnx_frontend.tracing import size_names
from onnx_frontend.tracing.environment import Environment, read
from onnx_frontend.tracing.inputs import Attempt, Entry
from onnx_frontend.tracing.known import Knowledge, SparingGuards
from onnx_frontend.tracing.outputs import Exit
from onnx_frontend.tracing.patterns import Pattern
from onnx_frontend.tracing.segments import Position, Segment
from onnx_frontend.tracing.translator import Translator, operands_of
from onnx_frontend.values import Symbolic, Tensor, Typed

# An input of more integers than this is taken for data, such as token ids, rather than for lengths or a shape.
_MAX_LENGTHS = 8


@define
class Settings:
    """What all the traces of one session share."""

    context: MLContext
    functions: Functions
    optimize: bool
    round_activations: bool
    # float64 is computed here, whatever `context` is.
    host: MLContext = field(factory=lambda: mlgraph.create_context(accelerated=False))


class _Again(Exception):
    """What was just learnt changes how the segment must start."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt


class _Stop(Exception):
    """The segment ends before this node, which needs the `wanted` values on the host."""

    def __init__(self, wanted: Collection[Value] = ()) -> None:
        self.wanted = wanted


def trace(settings: Settings, start: Position, environment: Environment, shared: Mapping[Value, Value]) -> Segment:
    """`shared` maps outputs to the inputs whose memory they use."""

    attempt = Attempt(settings.context)
    while True:
        sizes: dict[str, int] = {}
        try:
            return _Tracer(settings, attempt, sizes, start, environment, shared).run()
        except _Again as again:
            attempt = again.attempt
        except Fail as failure:
            if not sizes:
                raise
            attempt = _with_numbers(attempt, sizes, failure)


def _with_numbers(attempt: Attempt, sizes: Mapping[str, int], failure: BaseException | None) -> Attempt:
    """How to start again after a failure, which may only mean that the algebra could not decide something.

    The sizes in doubt become numbers, or else all do. A true fault then recurs, and is clearer for the numbers.
    """
    while failure is not None and not isinstance(failure, UndecidedError):
        failure = failure.__cause__
    doubted = {(name.rstrip("'"), sizes[name]) for name in (failure.names if failure else ()) if name in sizes}
    if doubted <= attempt.pinned:
        return attempt._replace(has_names=False)
    return attempt._replace(pinned=attempt.pinned | doubted)


class _Tracer(Translator):
    def __init__(
        self,
        settings: Settings,
        attempt: Attempt,
        sizes: dict[str, int],
        start: Position,
        environment: Environment,
        shared: Mapping[Value, Value],
    ) -> None:
        guards = SparingGuards(sizes)
        builder = mlgraph.MLGraphBuilder(attempt.context, extended=True, guards=guards)
        super().__init__(Knowledge(builder, guards), settings.functions, environment)
        reader = functools.partial(read, settings.context)
        self._entry = Entry(self._knowledge, sizes, attempt, environment, reader)
        self._settings, self.rounds_activations = settings, settings.round_activations
        self._attempt = attempt
        self._start = start
        self._shared = shared
        self._random_keys: dict[str, tuple[Node, float | None]] = {}
        self._states: list[str] = []
        self._host_nodes: dict[Node, None] = {}
        self._has_computed = False

    def run(self) -> Segment:
        position = self._start
        try:
            while (node := position.node) is not None:
                position = self._translate(position, node)
                if pinned := self._entry.pinned():
                    raise _Again(self._attempt._replace(pinned=self._attempt.pinned | pinned))
        except _Stop as stop:
            return self._finish(position, stop.wanted)
        return self._finish(position, ())

    def _enter(self, value: Value) -> Symbolic:
        if (value, None) in self._attempt.by_value:
            self._fed.add(value)
        return self._entry.enter(value)

    def _reach_host_step(self, position: Position) -> NoReturn:
        raise _Stop(_read_on_host(position))

    def _compute(self, call: NodeCall, is_double: bool) -> None:
        """A graph has one context, which the first node that computes chooses."""
        context = self._settings.host if is_double and self._settings.context.accelerated else self._settings.context
        if context is not self._attempt.context:
            raise _Stop() if self._has_computed else _Again(self._attempt._replace(context=context))
        self._has_computed = True
        for condition, complaint in call.checks:
            self.builder.ext.check(condition, f"{call.node}: {complaint}")
        if is_double:
            self._host_nodes[call.node.origin] = None

    def _obtain(self, need: NeedsData, node: Node, inputs: Sequence[Symbolic]) -> NoReturn:
        """Have an operand known: by tracing again with its sources taken by value, or else by ending the segment."""
        operand = need.operand
        sources = self.builder.ext.sources(operand)
        slots = {self._entry.feeds[name] for name in sources if name in self._entry.feeds}
        is_input = operand in self._entry.slots or not self._defined
        is_cheap = not need.is_count and all(_are_lengths(self._entry.tensor_at(x)) for x in slots)
        # The result of a loop is unknown even with no sources.
        if slots and len(slots) == len(sources) and (is_input or is_cheap):
            raise _Again(self._attempt._replace(by_value=self._attempt.by_value | slots))
        if not self._defined:
            raise ModelError("it needs a value that cannot be known before it runs")
        holders = [value for value, x in zip(node.inputs, inputs, strict=True) if value and operand in operands_of([x])]
        raise _Stop(holders or node.reads)

    def _finish(self, end: Position, wanted: Collection[Value]) -> Segment:
        leaving = Exit(self._knowledge, self._entry, self._start)
        results = {value: leaving.recipe(value, x) for value, x in self._defined.items() if end.needs(value)}
        is_needed = leaving.outputs or self._has_computed
        try:
            graph = self.builder.build(leaving.outputs, optimize=self._settings.optimize) if is_needed else None
        except TypeError as error:  # a result is too large
            raise ModelError(str(error).removeprefix("build: ")) from error
        used = graph.inputs if graph else {}
        entry = self._entry
        by_value = dict.fromkeys(x.slot[0] for x in entry.expectations if x.slot in self._attempt.by_value)
        return Segment(
            end=end,
            pattern=Pattern(entry.outlines, entry.expectations, entry.parameters, self.guards, tuple(by_value)),
            context=self._attempt.context,
            graph=graph,
            feeds={name: slot for name, slot in entry.feeds.items() if name in used},
            states=self._states,
            random_keys={name: key for name, key in self._random_keys.items() if name in used},
            results=results,
            owners=leaving.owners,
            wanted=(*wanted, *leaving.possible_shapes()) if wanted else (),
            host_nodes=tuple(self._host_nodes),
            is_custom=self._is_custom,
        )

    # What translations ask of a trace

    def constant(self, tensor: Tensor) -> Typed:
        return self._entry.constant(tensor)

    def defer(self) -> None:
        raise _Stop()

    def parameter(self, number: int) -> Dim:
        return self._entry.parameter(number)

    def random_key(self, node: Node, seed: float | None) -> MLOperand:
        name = f"random key {len(self._random_keys)}"
        self._random_keys[name] = node, seed
        return self.builder.input(name, data_type="uint32", shape=[2])

    def shares_memory(self, source: Value | None, result: Value | None) -> bool:
        return result is not None and source is not None and self._shared.get(result) is source

    def update(self, state: MLOperand, updates: MLOperand, axis: int, start: MLOperand, label: str) -> MLOperand:
        result = self.builder.ext.update(state, updates, axis=axis, start=start, label=label)
        self._states += self.builder.ext.sources(state)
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
    is_short = count == 1 or (count <= _MAX_LENGTHS and len(tensor.data.shape) == 1)
    return is_short and not tensor.type.is_float and not any(size_names.axis_names(tensor))
