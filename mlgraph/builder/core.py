"""The builder's life cycle: inputs, constants, applying an operator, and building."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np

from mlgraph.context import MLContext
from mlgraph.errors import InvalidStateError, OperationError
from mlgraph.graph import STATUS, Descriptor, MLGraph, Signature
from mlgraph.ir import build, dims
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph, loops_are_closed
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Input, Node, originating
from mlgraph.ir.symbolic import SymbolicEvaluator, names_read
from mlgraph.ir.weights import Weights
from mlgraph.operand import MLOperand
from mlgraph.ops.declare import UNDEFINED, BuilderCall, Operator
from mlgraph.spelling import EitherSpelling
from mlgraph.tensor import MLTensor, as_array, as_bytes, data_of

# A size may nest this many divisions, minima and maxima. The algebra recurses through them.
_DEEPEST_SIZE = 40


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
        return MLOperand(self, node, is_source=True, inputs=frozenset() if self._extended else frozenset([name]))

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

        `data_type` and `shape` default to those of the array. A list needs the former, and raw bytes need both.
        """
        call = self._call("constant", "")
        is_described = data_type is not None or shape is not None
        if isinstance(source, MLTensor):
            call.require(value is None and not is_described, "a tensor has its own data_type and shape")
            weights = data_of(source, self._context, "constant: the tensor")
            if not isinstance(weights, Weights):
                call.fail("the tensor was not made by create_constant_tensor")
            node = build.constant(weights)
        elif isinstance(source, str | type | np.dtype):
            call.require(not is_described, "a number makes a scalar, which takes no descriptor: expand() it")
            dtype = call.data_type("data_type", source)
            node = build.fill(call.number("value", value, dtype), dtype)
        else:
            call.require(value is None, "give data_type and shape as keywords")
            node = build.constant(_copied(call, source, data_type, shape))
        return MLOperand(self, node, is_source=True)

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
        call.require(loops_are_closed(graph), "a value made inside a repeat is used outside it, or repeats nest")
        for name in self._states:
            call.require(
                len(graph.users[self._inputs[name]]) == 1, f"the state {name!r} is used other than by its update"
            )
        for node in graph.nodes:
            if isinstance(node, Input) and node.owner is UNDEFINED:
                raise OperationError(node.name)
        used = set(graph.nodes).union(self._inputs[name] for operand in outputs.values() for name in operand._inputs)
        inputs = {name: node for name, node in self._inputs.items() if node in used or not node.is_static}
        shaped = [*graph.nodes, *inputs.values()]
        names = self._guards.names().union(
            *map(names_read, used), *map(dims.names, {n for x in shaped for n in x.shape})
        )
        signature = Signature(
            inputs={name: Descriptor(x.dtype, x.shape) for name, x in inputs.items()},
            outputs={name: Descriptor(x.dtype, x.shape) for name, x in named.items()},
            conditions=dict(self._guards.conditions),
            names=tuple(sorted(names)),
            states=tuple(self._states),
            checks=tuple(self._checks.values()),
        )
        return self._context._new_graph(signature, graph, optimize)

    def _status(self) -> Node:
        with originating("check"):
            failed = [build.cast(build.apply("equal", condition, 0), DataType.UINT32) for condition in self._checks]
            return build.concat([build.reshape(build.reduce("max", x, range(x.rank)), [1]) for x in failed], 0)

    def _call(self, name: str, label: str) -> BuilderCall:
        if self._has_built:
            raise InvalidStateError(f"{name}: this builder has already built its graph; make a new MLGraphBuilder")
        self._context._check_alive()
        if not isinstance(label, str):
            raise TypeError(f"{name}: label is {label!r}, but must be a string")
        # Control characters, those that reverse text among them, could disguise a message.
        shown = label if label.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in label)
        return BuilderCall(name, shown, self._guards, self._extended)

    def _node(self, call: BuilderCall, argument: str, operand: object) -> Node:
        if not isinstance(operand, MLOperand):
            call.fail(f"{argument} must be an MLOperand, not {type(operand).__name__}")
        if operand._builder is not self:
            call.fail(f"{argument} belongs to another builder")
        return operand._node

    def _apply(self, operator: Operator, label: str, /, **arguments: Any) -> MLOperand:
        (result,) = self._apply_many(operator, label, **arguments)
        return result

    def _apply_many(self, operator: Operator, label: str, /, **arguments: Any) -> list[MLOperand]:
        call = self._call(operator.name, label)
        inputs: set[str] = set()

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
            call.check_size("the output", node.dtype, node.shape)
            call.check_limits("the output", node, takes)
        return [MLOperand(self, self._sizes_settled(call, node), inputs=frozenset(inputs)) for node in nodes]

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


def _copied(call: BuilderCall, data: Any, data_type: str | None, shape: Sequence[int] | None) -> Weights:
    what = "constant: the data"
    if data_type is None:
        call.require(hasattr(data, "dtype"), f"the data is a {type(data).__name__}, not an array, so give a data_type")
        dtype = call.data_type("the array's type", np.asarray(data).dtype)
    else:
        dtype = call.data_type("data_type", data_type)
    if shape is None:
        call.require(not isinstance(data, bytes | bytearray), "the data is raw bytes, so give a shape")
        shape = as_array(data, dtype, what).shape
    sizes = call.integers("shape", shape)
    call.check_size("the constant", dtype, sizes, is_stored=True)
    return Weights(as_bytes(data, dtype, sizes, what).copy(), dtype, sizes)
