"""Imports an ONNX model into the user's own builder, so that what they do before and after it fuses with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from mlgraph import Guards, MLGraphBuilder, MLOperand, Weights, concrete, equal
from onnx_frontend import types
from onnx_frontend.calls import NeedsData, NodeCall
from onnx_frontend.errors import InvalidArgument, UnsupportedError
from onnx_frontend.loading.functions import Functions
from onnx_frontend.loading.reader import Source, load
from onnx_frontend.model import Node, Value
from onnx_frontend.session.feeds import check_complete, check_names, check_output_type
from onnx_frontend.tracing.known import Knowledge, SparingGuards
from onnx_frontend.tracing.segments import Block, Position
from onnx_frontend.tracing.translator import Translator
from onnx_frontend.values import Operands, Symbolic, Tensor, Typed


def import_model(
    builder: MLGraphBuilder,
    model: Source,
    inputs: Mapping[str, MLOperand],
    *,
    outputs: Sequence[str] | None = None,
    sizes: Mapping[str, int] | None = None,
) -> dict[str, MLOperand]:
    """Add a model's operators to `builder`, with operands as its inputs, and return its outputs, or those named.

    `sizes` gives a typical size for each named dimension of the operands. The graph serves every size for which the
    model translates in the same way, and refuses any other. A model that cannot be one graph is an UnsupportedError,
    and leaves the builder as it was.
    """
    loaded = load(model)
    declared_inputs = {value.name: value for value in loaded.graph.inputs}
    declared_outputs = {value.name: value for value in loaded.graph.outputs}
    check_names("input", inputs, declared_inputs)
    check_names("output", outputs or (), declared_outputs)
    check_complete(inputs, declared_inputs)
    guards = _DeferredGuards({**(builder.ext.guards.sizes or {}), **(sizes or {})})
    given = {declared_inputs[name]: _accept(declared_inputs[name], x, guards) for name, x in inputs.items()}
    wanted = [declared_outputs[name] for name in outputs or declared_outputs]
    with builder.ext.extended(guards):
        importer = _Importer(Knowledge(builder, guards), loaded.functions, given)
        results = importer.run(Block(loaded.graph.needed_for(wanted), wanted, ()).at(0), wanted)
    for condition, complaint in importer.checks:
        builder.ext.check(condition, complaint)
    for truth, complaint in guards.assumed:
        builder.ext.guards.require(truth, complaint)
    return results


class _DeferredGuards(SparingGuards):
    """Keeps what the import assumes, for the builder to take on once all of it has succeeded."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__(sizes)
        self.assumed: list[tuple[Any, str]] = []

    def require(self, truth: Any, complaint: str) -> None:
        super().require(truth, complaint)
        self.assumed.append((truth, complaint))


class _Importer(Translator):
    def __init__(self, knowledge: Knowledge, functions: Functions, given: Mapping[Value, Typed]) -> None:
        super().__init__(knowledge, functions, {})
        self.checks: list[tuple[MLOperand, str]] = []
        self._given = given

    def run(self, position: Position, outputs: Sequence[Value]) -> dict[str, MLOperand]:
        while (node := position.node) is not None:
            position = self._translate(position, node)
        return {value.name: _result(value, self._value(value)) for value in outputs}

    def _enter(self, value: Value) -> Symbolic:
        if (given := self._given.get(value)) is not None:
            # A carrier can hold more than its type does, as a uint8 of 2 does for a bool. A minifloat's holds its bits.
            return given if given.type.is_minifloat else Typed(types.convert(self.builder, *given), given.type)
        return value.constant and self.constant(value.constant)

    def _compute(self, call: NodeCall, is_double: bool) -> None:
        if is_double:
            _refuse("it computes in float64, which only the host has")
        self.checks += [(condition, f"{call.node}: {complaint}") for condition, complaint in call.checks]

    def _obtain(self, need: NeedsData, node: Node, inputs: Sequence[Symbolic]) -> NoReturn:
        if need.is_count:
            _refuse("the size of its output depends on data")
        sources = ", ".join(map(repr, sorted(self.builder.ext.sources(need.operand))))
        _refuse(f"a shape or a branch depends on the data of {sources}, which is not a constant")

    def _reach_host_step(self, position: Position) -> NoReturn:
        _refuse("it is a loop that the host must drive, or the size of its output depends on data")

    def constant(self, tensor: Tensor) -> Typed:
        assert isinstance(tensor.data, Weights)
        return Typed(self.builder.ext.weights(tensor.data), tensor.type)

    def defer(self) -> None:
        """An import is one graph, so the node stays in it."""

    def parameter(self, number: int) -> int:
        return number

    def random_key(self, node: Node, seed: float | None) -> MLOperand:
        _refuse("it needs a new random key on every run")

    def shares_memory(self, source: Value | None, result: Value | None) -> bool:
        return False

    def update(self, state: MLOperand, updates: MLOperand, axis: int, start: MLOperand, label: str) -> MLOperand:
        raise AssertionError("nothing shares memory in an import")


def _refuse(reason: str) -> NoReturn:
    raise UnsupportedError(f"{reason}, so the model cannot be part of one graph. An InferenceSession can run it")


def _accept(value: Value, operand: MLOperand, guards: Guards) -> Typed:
    what, declared = f"input {value.name!r}", value.declared
    if not isinstance(operand, MLOperand):
        raise TypeError(f"{what} must be an MLOperand, not {type(operand).__name__}; builder.constant makes one")
    try:
        shape = concrete(operand.shape, guards.sizes or {})
    except KeyError as name:
        raise InvalidArgument(
            f"{what} has a named dimension, so give its typical size: sizes={{{name}: ...}}"
        ) from None
    if declared is None:
        return Typed(operand, types.BY_NUMPY[operand.data_type])
    if declared.is_sequence:
        _refuse(f"{what} is a sequence")
    if operand.data_type != declared.element.carrier:
        raise InvalidArgument(f"{what} must be {declared.element.carrier}, not {operand.data_type}")
    if declared.shape:
        complaint = f"{what} must have shape {list(declared.shape)}, not {list(operand.shape)}"
        fixed = {axis: size for axis, size in enumerate(declared.shape) if isinstance(size, int)}
        if len(shape) != len(declared.shape) or any(shape[axis] != size for axis, size in fixed.items()):
            raise InvalidArgument(complaint)
        for axis, size in fixed.items():
            guards.require(equal(operand.shape[axis], size), complaint)
    return Typed(operand, declared.element)


def _result(value: Value, x: Symbolic) -> MLOperand:
    if x is None or isinstance(x, Operands):
        _refuse(f"output {value.name!r} is not a tensor")
    check_output_type(value, x.type)
    return x.operand
