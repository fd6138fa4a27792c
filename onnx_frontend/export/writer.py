"""ONNX nodes as they are written, with the data types, constants and arithmetic on sizes that every operator needs."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import onnx
from attrs import define, field

from mlgraph import Dim, Expr, Weights, decompose
from onnx_frontend import types
from onnx_frontend.types import Array

# A model gets a later opset only if it has an operator that needs one.
OPSET = 21

_ELEMENTS = {element.numpy.name: element for element in types.ALL}
_BY_SCHEMA_NAME = {f"tensor({element.name})": name for name, element in _ELEMENTS.items()}
# The type to try next, for an operator that does not take this one.
_WIDER = {"bool": "uint8", "int4": "int8", "uint4": "uint8", "int8": "int32", "uint8": "int32", "uint32": "int64"}
# Others take 4-bit types by their schemas too, but few runtimes have those kernels.
_TAKE_NIBBLES = ("Cast", "QuantizeLinear", "DequantizeLinear")
_SIZE_OPERATORS = {"+": "Add", "*": "Mul", "%": "Mod", "min": "Min", "max": "Max"}


@define(eq=False)
class Value:
    """A tensor of the model. Its `data_type` is one of the builder's, or "bool". Only operands have a `shape`."""

    data_type: str
    shape: Sequence[Dim] = ()
    node: Node | None = field(default=None, repr=False)
    constant: Weights | None = None
    # How many loops' bodies it is inside.
    depth: int = 0

    @property
    def is_float(self) -> bool:
        return self.data_type.startswith("float")

    @property
    def rank(self) -> int:
        return len(self.shape)

    def shaped(self, shape: Sequence[Dim]) -> Self:
        """Note the value's shape, for a rule that will read it."""
        self.shape = tuple(shape)
        return self


@define(eq=False)
class Node:
    op_type: str
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]
    outputs: Sequence[Value] = ()
    label: str = ""


@define(eq=False)
class Subgraph:
    inputs: Sequence[Value]
    nodes: list[Node] = field(factory=list)
    outputs: Sequence[Value] = ()


# An input of a node: a value, a number of the node's data type, a list of sizes, or None to leave it out.
Input: TypeAlias = Value | float | Sequence[Dim] | None


def element_of(data_type: str) -> types.ElementType:
    return _ELEMENTS[data_type]


def limits_of(data_type: str) -> tuple[float, float]:
    """The least and greatest value of a data type."""
    if data_type.startswith("float"):
        return -np.inf, np.inf
    bits, is_signed = element_of(data_type).bits, data_type.startswith("int")
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed else (0, (1 << bits) - 1)


class Writer:
    """Writes each distinct node once, and outside any loop that it does not depend on."""

    def __init__(self, size_named: Callable[[str], Value]) -> None:
        self.opset = OPSET
        self.label = ""
        self._size_named = size_named
        self._graphs = [Subgraph(())]
        self._made: dict[Hashable, Any] = {}

    @property
    def nodes(self) -> list[Node]:
        return self._graphs[0].nodes

    def op(self, op_type: str, *inputs: Input, **attributes: Any) -> Value:
        return self.multiple(op_type, 1, *inputs, **attributes)[0]

    def multiple(self, op_type: str, count: int, *inputs: Input, **attributes: Any) -> list[Value]:
        """A node with `count` outputs. If ONNX does not define it for a data type, it computes in a wider one."""
        schema = self._schema(op_type)
        formals = [schema.inputs[min(k, len(schema.inputs) - 1)] for k in range(len(inputs))]
        pairs = list(zip(formals, inputs, strict=True))
        given = {formal.type_str: x.data_type for formal, x in reversed(pairs) if isinstance(x, Value)}

        def converted(formal: Any, x: Input) -> Value | None:
            if x is None:
                return None
            if isinstance(x, Sequence):
                return self.sizes(x)
            data_type = _taken(
                op_type, formal, x.data_type if isinstance(x, Value) else given.get(formal.type_str, "int64")
            )
            return self.cast(x, data_type) if isinstance(x, Value) else self.scalar(x, data_type)

        formal_outputs = [schema.outputs[min(k, len(schema.outputs) - 1)] for k in range(count)]
        wanted = [given.get(formal.type_str) or _only_type(formal) for formal in formal_outputs]
        made = [_taken(op_type, formal, each) for formal, each in zip(formal_outputs, wanted, strict=True)]
        results = self.typed(op_type, made, [converted(*pair) for pair in pairs], **attributes)
        return list(map(self.cast, results, wanted))

    def typed(
        self, op_type: str, data_types: Sequence[str], inputs: Sequence[Value | None], **attributes: Any
    ) -> list[Value]:
        """A node with its inputs as they are, and an output of each of `data_types`."""
        self._schema(op_type)
        key = op_type, tuple(data_types), tuple(inputs), repr(attributes)
        has_body = "body" in attributes
        if has_body or key not in self._made:
            depth = len(self._graphs) - 1 if has_body else max(x.depth for x in inputs if x is not None)
            node = Node(op_type, inputs, attributes, label=self.label)
            node.outputs = self._made[key] = [Value(each, node=node, depth=depth) for each in data_types]
            self._graphs[depth].nodes.append(node)
        return list(self._made[key])

    @contextlib.contextmanager
    def subgraph(self, inputs: Sequence[tuple[str, Sequence[Dim]]]) -> Iterator[Subgraph]:
        """Open a loop's body, whose inputs have these types and shapes."""
        self._graphs.append(Subgraph([Value(*each, depth=len(self._graphs)) for each in inputs]))
        yield self._graphs[-1]
        self._graphs.pop()

    def _schema(self, op_type: str) -> Any:
        version = _first_opset(op_type)
        self.opset = max(self.opset, version)
        return _schema(op_type, version)

    # Data types and constants

    def cast(self, x: Value, data_type: str) -> Value:
        """ONNX's Cast. Truth values that were made uint8 go back to what they were."""
        if x.data_type == data_type:
            return x
        source = x.node.inputs[0] if x.node and x.node.op_type == "Cast" else None
        if source and source.data_type == data_type == "bool":
            return source
        return self.typed("Cast", [data_type], [x], to=element_of(data_type).code)[0]

    def wide(self, x: Value) -> Value:
        """float16 as float32, for arithmetic of several steps that should round only once."""
        return self.cast(x, "float32") if x.data_type == "float16" else x

    def scalar(self, number: float, data_type: str) -> Value:
        """A number cast as the builder casts it: to the nearest value that the type has."""
        if data_type != "bool" and not data_type.startswith("float"):
            low, high = limits_of(data_type)
            number = 0 if number != number else round(min(max(number, low), high))
        elif abs(number) > sys.float_info.max:  # perhaps an integer too large to convert
            number = np.inf if number > 0 else -np.inf
        with np.errstate(over="ignore"):
            return self.array(np.array(number, element_of(data_type).numpy))

    def array(self, array: Array) -> Value:
        if array.dtype == bool:
            return self.cast(self.array(array.astype(np.uint8)), "bool")
        key = array.dtype, array.shape, array.tobytes()
        return self._once(key, lambda: self.weights(Weights(array)))

    def weights(self, weights: Weights) -> Value:
        return self._once(weights, lambda: Value(weights.dtype.value, weights.shape, constant=weights))

    def _once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._made:
            self._made[key] = make()
        value: Value = self._made[key]
        return value

    # Sizes and indices

    def size(self, size: Dim, shape: Sequence[Dim] = ()) -> Value:
        """An int64 scalar. An expression of an index into `shape` gives a tensor that broadcasts to `shape`."""
        if not isinstance(size, Expr):
            return self.scalar(size, "int64")
        return self._once((size, tuple(shape)), lambda: self._expression(size, shape))

    def _expression(self, size: Expr, shape: Sequence[Dim]) -> Value:
        operation, *operands = decompose(size)
        if operation == "size":
            return self._size_named(*operands)
        if operation == "axis":
            return self.positions(shape, *operands)
        a, b = (self.size(each, shape) for each in operands)
        if operation != "//":
            return self.op(_SIZE_OPERATORS[operation], a, b)
        # Div rounds towards zero.
        return self.op("Div", a if (operands[0] >= 0) is True else self.op("Sub", a, self.op("Mod", a, b)), b)

    def sizes(self, sizes: Sequence[Dim]) -> Value:
        """An int64 vector."""
        if not any(isinstance(size, Expr) for size in sizes):
            return self.array(np.array(sizes, np.int64))
        parts = [self.op("Unsqueeze", self.size(n), [0]) if isinstance(n, Expr) else self.sizes([n]) for n in sizes]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def positions(self, shape: Sequence[Dim], axis: int) -> Value:
        """0, 1, 2 and so on along one axis of `shape`, ready to broadcast to it."""
        count = self.op("Range", self.size(0), self.size(shape[axis]), self.size(1))
        return self.op("Unsqueeze", count, range(1, len(shape) - axis)) if axis < len(shape) - 1 else count

    # Arrangements

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """A lone named size is written as -1, which keeps the shape a constant."""
        if sum(isinstance(size, Expr) for size in shape) == 1 and 0 not in shape:
            return self.op("Reshape", x, [-1 if isinstance(size, Expr) else size for size in shape])
        return self.op("Reshape", x, shape, allowzero=1)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == sorted(order) else self.op("Transpose", x, perm=list(map(int, order)))

    def arranged(self, x: Value, layout: Sequence[Any], wanted: Sequence[Any]) -> Value:
        """`x`, whose axes are the items of `layout`, with them in the `wanted` order."""
        return self.transpose(x, [layout.index(item) for item in wanted])

    def full(self, number: float, data_type: str, shape: Sequence[Dim]) -> Value:
        return self.op("Expand", self.scalar(number, data_type), shape)


@functools.cache
def _first_opset(op_type: str) -> int:
    return next(n for n in range(OPSET, onnx.defs.onnx_opset_version() + 1) if onnx.defs.has(op_type, n))


@functools.cache
def _schema(op_type: str, opset: int) -> Any:
    return onnx.defs.get_schema(op_type, opset)


def _only_type(formal: Any) -> str:
    (name,) = formal.types
    return _BY_SCHEMA_NAME[name]


def _taken(op_type: str, formal: Any, data_type: str) -> str:
    """The narrowest type that an input or output may have, and that holds every value of `data_type`."""
    is_nibble = data_type.endswith("int4") and op_type not in _TAKE_NIBBLES
    if not is_nibble and f"tensor({element_of(data_type).name})" in formal.types:
        return data_type
    if data_type not in _WIDER:
        raise NotImplementedError(f"ONNX has no {op_type} of {data_type}")
    return _taken(op_type, formal, _WIDER[data_type])
