"""The builder's life cycle: inputs, constants, applying an operator, and building."""

from __future__ import annotations

import array
import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, MutableSequence, Sequence
from typing import Any, overload

import numpy as np

from mlgraph.arrays import as_array, as_bytes, is_array, to_numpy
from mlgraph.context import MLContext
from mlgraph.errors import InvalidStateError, OperationError
from mlgraph.graph import STATUS, MLGraph
from mlgraph.ir import build, dims
from mlgraph.ir.broadcasts import without_repeats
from mlgraph.ir.dims import Condition, Dim, Shape
from mlgraph.ir.dtypes import Array, DataType
from mlgraph.ir.graph import Graph, loops_are_closed, walk
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Input, Node, originating
from mlgraph.ir.symbolic import SymbolicEvaluator, names_read
from mlgraph.ir.weights import Weights
from mlgraph.operand import MLOperand
from mlgraph.ops.call import UNDEFINED, BuilderCall
from mlgraph.ops.declare import OPERATORS, Operator
from mlgraph.provenance import Provenance
from mlgraph.signature import Descriptor, Signature
from mlgraph.spelling import EitherSpelling
from mlgraph.tensor import MLTensor, data_of
from mlgraph.text import printable

# A size may nest this many divisions, minima and maxima. The algebra recurses through them.
_DEEPEST_SIZE = 40
# So few checks are the rows of one reduction, each padded to the longest, and take one dispatch.
_MAX_STACKED_CHECKS = 4
# A provenance copies the arguments that the caller could change, or that reading uses up. The set skips a slow test.
_CHANGING = (MutableSequence, np.ndarray, Iterator)
_UNCHANGING = frozenset({MLOperand, type(None), int, float, bool, str, tuple})


class BuilderCore(EitherSpelling):
    def __init__(self, context: MLContext, *, extended: bool = False, guards: Guards | None = None) -> None:
        """A builder for one graph.

        An `extended` builder accepts what other formats need and WebNN forbids: empty tensors, ranks up to 16,
        more data types (float64 only in constants, or on an unaccelerated context), and outputs that are inputs
        or constants. `guards` that have sizes at hand let it decide whether a named dimension broadcasts.
        """
        if not isinstance(context, MLContext):
            raise TypeError(f"MLGraphBuilder needs an MLContext, not {type(context).__name__}")
        context._check_alive()
        self._context = context
        self._extended = extended
        self._guards = guards or Guards()
        self._known = SymbolicEvaluator(self._guards)
        self._fitting: set[tuple[DataType, Shape]] = set()  # checking a size is slow, and most recur
        self._has_built = False
        self._scope = ""
        self._inputs: dict[str, Node] = {}
        self._states: dict[str, Node] = {}
        self._checks: dict[Node, str] = {}  # a condition that every layer repeats is tested once

    def input(self, name: str, *, data_type: str, shape: Sequence[Dim | str]) -> MLOperand:
        """A value that each run supplies. A string in `shape` names a size that may change between runs."""
        call = self._call("input", name if isinstance(name, str) else "")
        call.require(isinstance(name, str) and name != "", f"the name is {name!r}, but must be a non-empty string")
        call.require(name not in self._inputs, "there is already an input of this name")
        dtype, sizes = call.data_type("data_type", data_type), call.dims("shape", shape)
        call.check_size("the input", dtype, sizes, is_stored=True)
        self._inputs[name] = Input(dtype, sizes, (), name, object())
        node = build.fill(0, dtype, sizes) if 0 in sizes else self._inputs[name]
        provenance = Provenance("input", {"name": name, "data_type": dtype.value, "shape": sizes})
        return MLOperand(self, node, provenance, inputs=frozenset() if self._extended else frozenset([name]))

    @overload
    def constant(self, data_type: str, value: int | float, /) -> MLOperand: ...
    @overload
    def constant(self, tensor: MLTensor, /) -> MLOperand: ...
    @overload
    def constant(
        self, data: Any, /, *, data_type: str | None = None, shape: Sequence[int] | None = None
    ) -> MLOperand: ...
    def constant(
        self, source: Any, value: Any = None, /, *, data_type: str | None = None, shape: Sequence[int] | None = None
    ) -> MLOperand:
        """A constant: a copy of an array or buffer, a number cast to a data type, or a constant tensor.

        The array may be of any library, such as a PyTorch parameter, if it is in host memory.
        `data_type` and `shape` default to those of the array. A list needs the former, and raw bytes need both.
        """
        call = self._call("constant", "")
        is_described = data_type is not None or shape is not None
        if isinstance(source, MLTensor):
            call.require(value is None and not is_described, "a tensor has its own data_type and shape")
            weights = data_of(source, self._context, "constant: the tensor")
            if not isinstance(weights, Weights):
                call.fail("the tensor was not made by create_constant_tensor")
            return self._weights(weights)
        if isinstance(source, str | type | np.dtype):
            call.require(not is_described, "a number makes a scalar, which takes no descriptor: expand() it")
            dtype = call.data_type("data_type", source)
            number = call.number("value", value, dtype)
            return MLOperand(self, build.fill(number, dtype), Provenance("constant", {"value": number}))
        call.require(value is None, "give data_type and shape as keywords")
        return self._weights(_copied(call, source, data_type, shape))

    def build(self, outputs: Mapping[str, MLOperand], *, optimize: bool = True) -> MLGraph:
        """Compile the graph that computes `outputs`. A builder builds once.

        `optimize=False` leaves out the rewrites that recognise patterns, such as attention.
        """
        call = self._call("build", "")
        call.require(isinstance(outputs, Mapping), "outputs must be a dict of names and operands")
        call.require(bool(outputs) or self._extended, "there must be at least one output")
        named = {}
        for name, operand in outputs.items():
            call.require(isinstance(name, str) and name != "", f"an output's name is {name!r}, not a non-empty string")
            named[name] = self._node(call, f"output {name!r}", operand)
            is_allowed = self._extended or not operand._is_source
            call.require(is_allowed, f"output {name!r} is an input or a constant: pass it through identity()")
            call.check_size(named[name].origin or f"output {name!r}", named[name].dtype, operand.shape, is_stored=True)
        self._has_built = True

        hidden = {STATUS: self._status()} if self._checks else {}
        graph = Graph(named | hidden, effects=self._states.values())
        used = self._used(call, graph, outputs.values())
        inputs = {name: node for name, node in self._inputs.items() if node in used or not node.is_static}
        signature = _signature(inputs, named, used, self._guards.conditions, self._states, self._checks.values())
        return self._context._new_graph(signature, graph, optimize)

    def _evaluate(self, operand: MLOperand, feeds: Mapping[str, Any], sizes: Mapping[str, int] | None) -> Array:
        """Build and run a graph for one operand, which needs only the inputs and sizes that the operand does."""
        call, context = BuilderCall("evaluate", "", self._guards, self._extended), self._context
        outputs = {"value": self._node(call, "the operand", operand)}
        call.require(isinstance(feeds, Mapping), "feeds must be a dict of names and arrays")
        call.check_size("the value", operand._node.dtype, operand.shape, is_stored=True)
        upstream = set(walk(outputs.values()))
        states = {name: update for name, update in self._states.items() if update in upstream}
        graph = Graph(outputs, effects=states.values())
        used = self._used(call, graph, [operand])
        inputs = {name: node for name, node in self._inputs.items() if node in used or name in feeds}
        given = {*(sizes or ()), *(name for x in inputs.values() for size in x.shape for name in dims.names(size))}
        conditions = {c: why for c, why in self._guards.conditions.items() if dims.names(c.value) <= given}
        with contextlib.ExitStack() as stack:
            compiled = stack.enter_context(
                context._new_graph(_signature(inputs, outputs, used, conditions, states), graph)
            )
            fed = dict(feeds)
            for name in states.keys() & fed.keys():  # updated in a copy, so that looking changes nothing
                state = np.asarray(fed[name])
                copy = context.create_tensor(data_type=inputs[name].dtype.value, shape=state.shape, writable=True)
                fed[name] = stack.enter_context(copy)
                context.write_tensor(copy, state)
            value: Array = context.compute(compiled, fed, sizes=sizes)["value"]
        return value

    def _used(self, call: BuilderCall, graph: Graph, outputs: Iterable[MLOperand]) -> set[Node]:
        """The graph's nodes and the inputs that the outputs were made from, once the graph is seen to be sound."""
        call.require(loops_are_closed(graph), "a value made inside a loop is used outside it, or loops nest")
        for name, update in self._states.items():
            is_shared = update in graph.effects and len(graph.users[self._inputs[name]]) > 1
            call.require(not is_shared, f"the state {name!r} is used other than by its update")
        for node in graph.nodes:
            if isinstance(node, Input) and node.owner is UNDEFINED:
                raise OperationError(node.name)
        return set(graph.nodes).union(self._inputs[name] for operand in outputs for name in operand._inputs)

    def _weights(self, weights: Weights) -> MLOperand:
        return MLOperand(self, build.constant(weights), Provenance("constant", {"weights": weights}))

    def _status(self) -> Node:
        with originating("check"):
            failed = [build.cast(build.apply("equal", without_repeats(x), 0), DataType.UINT32) for x in self._checks]
            longest = functools.reduce(dims.maximum, (x.count for x in failed))
            if 1 < len(failed) <= _MAX_STACKED_CHECKS and longest in (x.count for x in failed):
                rows = [build.reindex(build.reshape(x, [1, x.count]), [1, longest], lambda *i: i, 0) for x in failed]
                return build.reduce("max", build.concat(rows, 0), [1])
            return build.concat([build.reshape(build.reduce("max", x, range(x.rank)), [1]) for x in failed], 0)

    def _call(self, name: str, label: str) -> BuilderCall:
        if self._has_built:
            raise InvalidStateError(f"{name}: this builder has already built its graph; make a new MLGraphBuilder")
        self._context._check_alive()
        if not isinstance(label, str):
            raise TypeError(f"{name}: label is {label!r}, but must be a string")
        return BuilderCall(name, printable(label), self._guards, self._extended)

    def _node(self, call: BuilderCall, argument: str, operand: object) -> Node:
        if not isinstance(operand, MLOperand):
            call.fail(f"{argument} must be an MLOperand, not {type(operand).__name__}")
        if operand._builder is not self:
            call.fail(f"{argument} belongs to another builder")
        return operand._node

    def _apply(self, operator: Operator, label: str, /, **arguments: Any) -> MLOperand:
        (result,) = self._lower(operator, label, arguments, {})
        return result

    def _apply_many(self, operator: Operator, label: str, /, **arguments: Any) -> list[MLOperand]:
        return self._lower(operator, label, arguments, {})

    def _lower(
        self, operator: Operator, label: str, arguments: dict[str, Any], recorded_as: Mapping[str, Any]
    ) -> list[MLOperand]:
        """Validate and lower a call. Its provenance has `recorded_as` in place of the arguments of the same names."""
        call = self._call(operator.name, label)
        inputs: set[str] = set()
        for name, value in arguments.items():
            if type(value) not in _UNCHANGING and isinstance(value, _CHANGING) and getattr(value, "ndim", 1) == 1:
                arguments[name] = list(value)
        recorded = arguments.copy()

        def checked(argument: str, declared: str, operand: Any) -> Node:
            node = self._node(call, argument, operand)
            inputs.update(operand._inputs)
            call.check_limits(argument, node, operator.operands[declared])
            return node

        for name in operator.operands:
            value = arguments[name]
            if name in operator.lists:
                arguments[name] = [checked(f"{name}[{i}]", name, x) for i, x in enumerate(call.items(name, value))]
            elif value is not None or name not in operator.optional:
                arguments[name] = checked(name, name, value)
        with originating(self._scope or call.title):
            result = operator.lower(call, **arguments)
        nodes = [result] if isinstance(result, Node) else result
        for node, takes in zip(nodes, itertools.cycle(operator.outputs.values())):
            if (descriptor := (node.dtype, node.shape)) not in self._fitting:
                call.check_size("the output", *descriptor)
                self._fitting.add(descriptor)
            call.check_limits("the output", node, takes)
        recorded.update(recorded_as)
        method = operator.name if OPERATORS.get(operator.name) is operator else f"ext.{operator.name}"
        sources = frozenset(inputs)
        return [
            MLOperand(self, self._sizes_settled(call, node), Provenance(method, recorded, label, k), inputs=sources)
            for k, node in enumerate(nodes)
        ]

    def _sizes_settled(self, call: BuilderCall, node: Node) -> Node:
        """Settle whether each named size is 0, which nothing downstream expects, and fix one that nests too deeply."""
        if not self._extended or node.is_static:
            return node
        if self._guards.sizes is None:
            for size in node.shape:
                call.require(size == 0 or size >= 1, f"the output would have shape {list(node.shape)}, which is empty")
            return node
        shape = [0 if self._guards.equal(size, 0) else size for size in node.shape]
        return build.broadcast(node, [self._guards.fix(n) if dims.depth(n) > _DEEPEST_SIZE else n for n in shape])


def _signature(
    inputs: Mapping[str, Node],
    outputs: Mapping[str, Node],
    used: set[Node],
    conditions: Mapping[Condition, str],
    states: Iterable[str],
    checks: Iterable[str] = (),
) -> Signature:
    sizes = {size for node in (*used, *inputs.values()) for size in node.shape}
    sizes.update(condition.value for condition in conditions)
    names = set[str]().union(*map(names_read, used), *map(dims.names, sizes))
    return Signature(
        inputs={name: Descriptor(x.dtype, x.shape) for name, x in inputs.items()},
        outputs={name: Descriptor(x.dtype, x.shape) for name, x in outputs.items()},
        conditions=dict(conditions),
        names=tuple(sorted(names)),
        states=tuple(states),
        checks=tuple(checks),
    )


def _copied(call: BuilderCall, data: Any, data_type: str | None, shape: Sequence[int] | None) -> Weights:
    what = "constant: the data"
    if is_array(data) or isinstance(data, array.array):
        data = to_numpy(data, what, allow_float64=call.extended)
    if data_type is None:
        is_typed = isinstance(data, np.ndarray) or (isinstance(data, memoryview) and data.format != "B")
        call.require(is_typed, f"the data is a {type(data).__name__}, not an array, so give a data_type")
        dtype = DataType.of(to_numpy(data, what, allow_float64=call.extended))
    else:
        dtype = call.data_type("data_type", data_type)
    if shape is None:
        call.require(not isinstance(data, bytes | bytearray), "the data is raw bytes, so give a shape")
        shape = as_array(data, dtype, what).shape
    sizes = call.integers("shape", shape)
    call.check_size("the constant", dtype, sizes, is_stored=True)
    return Weights(as_bytes(data, dtype, sizes, what).copy(), dtype, sizes)
