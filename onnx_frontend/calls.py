"""What an operator's code is given: its node's attributes, and ways to reach values and subgraphs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar, cast

import numpy as np
import onnx

from mlgraph import Dim, Expr, Guards, MLError, MLGraphBuilder, MLOperand, TensorSizeError, Weights
from onnx_frontend import types
from onnx_frontend.errors import ModelError, UnsupportedError
from onnx_frontend.loading import signatures
from onnx_frontend.loading.parser import plain_attribute
from onnx_frontend.model import Graph, Node, Value
from onnx_frontend.registry import handler_of, schema_of
from onnx_frontend.types import Array, ElementType
from onnx_frontend.values import Concrete, Operands, Symbolic, Tensor, Tensors, Typed

_REQUIRED: Any = object()
# onnxruntime had these before ONNX defined them, so exporters wrote them in earlier opsets.
_AHEAD_OF_ONNX = ("LayerNormalization", "ThresholdedRelu")

Item = TypeVar("Item")


class Inline(NamedTuple):
    """A translation's answer that its node is one of its subgraphs, or (None) its function body."""

    graph: Graph | None = None


class NeedsData(Exception):
    """A translation needs on the host the value of an operand that is not known while tracing."""

    def __init__(self, operand: MLOperand, *, is_count: bool = False) -> None:
        self.operand = operand
        # A count is always computed and read back: to follow it from known values would tie the trace to those.
        self.is_count = is_count


@contextlib.contextmanager
def blaming(node: Node) -> Iterator[None]:
    """Put the node's name, type and opset on whatever goes wrong with it."""
    try:
        yield
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{_culprit(node)}: {error}") from None
    except TensorSizeError as error:
        raise ModelError(f"{_culprit(node)}: {error}") from None
    except MLError:
        raise
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
        raise ModelError(f"{_culprit(node)}: {error}") from error


def _culprit(node: Node) -> str:
    return str(node) if node.caller is None else f"{node.caller}, whose function body has {node}"


class OnnxCall:
    """One node being handled. Every attribute must be read, or explicitly ignored."""

    def __init__(self, node: Node, inputs: Sequence[Concrete | Symbolic]) -> None:
        self.node = node
        self.op_type = node.op_type
        self.opset = node.opset
        self.input_types = tuple(x and x.type for x in inputs)
        self._schema = schema_of(node)
        # Those with a list of supported values were checked when the model loaded.
        self._unread = set(node.attributes).difference(handler.only if (handler := handler_of(node)) else ())
        self.output_types: tuple[ElementType | None, ...] = (None,) * len(node.outputs)
        whole = node.whole
        if (node.inputs, node.outputs) != (whole.inputs, whole.outputs):
            self._unread.clear()  # its stages share them out
        if self._schema is None and not node.domain and self.op_type not in _AHEAD_OF_ONNX:
            self.require(not onnx.defs.has(self.op_type), "ONNX has this operator only in later opsets")
        elif self._schema is not None and self.op_type != "Identity" and node.inputs == whole.inputs:
            ruled = signatures.output_types(self._schema, self.input_types, len(whole.outputs))
            self.output_types = ruled if node.outputs == whole.outputs else self.output_types
            if self.op_type != "Loop" and not self.op_type.startswith("Optional"):
                for value, x in zip(node.inputs, inputs, strict=True):
                    if value is not None and x is None:
                        self.fail(f"the input {value.name!r} is an empty optional")
            signatures.check_sequences(self._schema, [x and isinstance(x, Operands | Tensors) for x in inputs])

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        """The attribute's value, or else `default`, or else the default in ONNX's schema. Tensors are `Tensor`s."""
        self._unread.discard(name)
        declared: Any = None if self._schema is None else self._schema.attributes.get(name)
        if name in self.node.attributes:
            actual = next(proto.type for proto in self.node.proto.attribute if proto.name == name)
            if declared is not None and actual != int(declared.type):
                self.fail(f"the attribute {name} must be of type {declared.type.name.lower()}")
            return self.node.attributes[name]
        if default is not _REQUIRED:
            return default
        if declared is None or not declared.default_value.type:
            self.fail(f"the attribute {name} is missing")
        return plain_attribute(declared.default_value)

    def choice(self, name: str, choices: Collection[Any], default: Any = _REQUIRED) -> Any:
        value = self.attribute(name, default)
        self.require(value in choices, f"{name} is {value!r}, but must be one of {', '.join(map(str, choices))}")
        return value

    def ignore(self, *names: str) -> None:
        """Declare that these attributes cannot change the result."""
        self._unread.difference_update(names)

    def wants(self, output: int) -> bool:
        return output < len(self.node.outputs) and self.node.outputs[output] is not None

    def axis(self, axis: int, rank: int) -> int:
        """An ONNX axis, counted from the front."""
        self.require(-rank <= axis < rank, f"the axis {axis} is out of range for rank {rank}")
        return axis % rank

    def axes(self, axes: Sequence[int], rank: int) -> list[int]:
        counted = [self.axis(axis, rank) for axis in axes]
        self.require(len(set(counted)) == len(counted), f"the axes {list(axes)} have one twice")
        return counted

    def only(self, name: str, items: Sequence[Item]) -> Item:
        """The value of an input that must have exactly one."""
        self.require(len(items) == 1, f"{name} has {len(items)} elements, but must have one")
        return items[0]

    def require(self, holds: Any, complaint: str) -> None:
        if not holds:
            self.fail(complaint)

    def fail(self, complaint: str) -> NoReturn:
        raise ModelError(complaint)

    def refuse(self, feature: str) -> NoReturn:
        raise UnsupportedError(f"{feature} is not supported")

    def finish(self, results: Any) -> list[Any]:
        """A handler's results, one for each output."""
        if self._unread:
            self.refuse(f"the attribute {', '.join(sorted(self._unread))}")
        listed = list(results) if type(results) in (list, tuple) else [results]
        if missing := [index for index in range(len(listed), len(self.node.outputs)) if self.wants(index)]:
            self.refuse(f"output {missing[0]}")
        return listed


class Trace(Protocol):
    builder: MLGraphBuilder
    guards: Guards
    rounds_activations: bool = True

    def constant(self, tensor: Tensor) -> Typed: ...
    def peek(self, operand: MLOperand, *, may_decide: bool = False) -> Array | None: ...
    def defer(self) -> None: ...
    def is_fed(self, value: Value | None) -> bool: ...
    def parameter(self, number: int) -> Dim: ...
    def random_key(self, node: Node, seed: float | None) -> MLOperand: ...
    def shares_memory(self, source: Value | None, result: Value | None) -> bool: ...
    def update(self, state: MLOperand, updates: MLOperand, axis: int, start: MLOperand, label: str) -> MLOperand: ...


class NodeCall(OnnxCall):
    """A node being translated into calls of `builder`, an extended MLGraphBuilder.

    Sizes may be expressions over named dimensions. Never branch on one directly: ask `guards.decide(size > 1)` or
    `guards.equal(a, b)`, which answer for the sizes at hand and have the node translated again for any that would
    answer otherwise.
    """

    def __init__(self, node: Node, inputs: Sequence[Symbolic], trace: Trace) -> None:
        super().__init__(node, inputs)
        self.checks: list[tuple[MLOperand, str]] = []
        self.uses_float64 = False
        self.builder = trace.builder
        self.guards = trace.guards
        self.trace = trace

    def require(self, holds: Any, complaint: str) -> None:
        """Fail unless `holds`, which may be a comparison of sizes."""
        if isinstance(holds, tuple):
            self.guards.require(holds, complaint)  # type: ignore[arg-type]
        else:
            super().require(holds, complaint)

    def finish(self, results: Any) -> list[Any]:
        listed = super().finish(results)
        for result in listed:
            is_operand = isinstance(result, MLOperand | Typed | Operands | None)
            self.require(is_operand, f"its translation must return MLOperands, not a {type(result).__name__}")
        return listed

    def dims(self, operand: MLOperand) -> list[Dim]:
        """The flat values of an input that decides a shape. Those that follow named sizes stay expressions."""
        return [item if isinstance(item, Expr) else int(item) for item in self._evaluated(operand).flat]

    def count(self, operand: MLOperand) -> Dim:
        """The value of a scalar input that an earlier stage counted, as a size."""
        if self.trace.peek(operand, may_decide=True) is None:
            raise NeedsData(operand, is_count=True)
        return self.only("the count", self.dims(operand))

    def numbers(self, operand: MLOperand) -> list[Dim | float]:
        """Like `dims`, but floats are not truncated."""
        return list(self._evaluated(operand).ravel().tolist())

    def peek(self, operand: MLOperand) -> Array | None:
        """An input's value if that comes free, with no round trip and no guard. Items may be expressions."""
        return self.trace.peek(operand)

    def array(self, operand: MLOperand) -> Array:
        """The value of an input that acts as an attribute. The node is translated again whenever it changes."""
        value = self._evaluated(operand)
        if value.dtype != object:
            return value
        return np.array([self.guards.fix(item) for item in value.flat], operand.data_type).reshape(value.shape)

    def integers(self, operand: MLOperand) -> list[int]:
        return [int(item) for item in self.array(operand).flat]

    def _evaluated(self, operand: MLOperand) -> Array:
        if not self.builder.ext.is_known(operand):
            raise NeedsData(operand)
        return self.builder.ext.evaluate(operand)

    def constant(self, value: Tensor | Array) -> MLOperand:
        """A tensor attribute, or an array that will not change, as an operand."""
        if isinstance(value, Tensor):
            return self.trace.constant(value).operand
        return self.builder.ext.weights(Weights(types.BY_NUMPY[value.dtype.name].carried(value)))

    def scalar(self, value: Dim | float, data_type: str) -> MLOperand:
        """A number or a size as an operand of rank 0."""
        if isinstance(value, Expr):
            return self.builder.reshape(self.builder.ext.sizes([value], data_type=data_type), [])
        return self.builder.constant(data_type, value)

    def check(self, condition: MLOperand, complaint: str) -> None:
        """Have the run fail unless every element of `condition` is true. It costs no round trip."""
        if (outcome := self.trace.peek(condition, may_decide=True)) is not None:
            self.require(outcome.all(), complaint)
        else:
            self.checks.append((condition, complaint))

    def in_float64(self, operand: MLOperand) -> MLOperand:
        """The operand as float64, for arithmetic that needs it. The node then computes on the host."""
        self.uses_float64 = True
        return self.builder.cast(operand, "float64")

    def defer(self) -> None:
        """Leave the node to its `on_sequence` handler, by ending the graph before it. Returns if that cannot be."""
        self.trace.defer()

    def is_fed(self, input: int) -> bool:
        """Whether an input follows from a feed's values, which this trace has taken as constants."""
        return self.trace.is_fed(self.node.inputs[input])

    def parameter(self, number: int) -> Dim:
        """A positive number that holds for this trace, as a named size. Traces that differ in it share shaders."""
        return self.trace.parameter(number)

    def random_key(self, seed: float | None) -> MLOperand:
        """Two uint32 that are new on every run: from the node's `seed` if it has one, or else the session's."""
        return self.trace.random_key(self.node, seed)

    def may_update(self, input: int, output: int) -> bool:
        """Whether the user bound one device tensor to both, so that `update` can work in place."""
        return self.wants(output) and self.trace.shares_memory(self.node.inputs[input], self.node.outputs[output])

    def update(self, state: MLOperand, updates: MLOperand, axis: int, start: MLOperand) -> MLOperand:
        """`builder.ext.update` on an input that `may_update` allows. Return the result as that output."""
        return self.trace.update(state, updates, axis, start, self.node.name)


class ControlCall(OnnxCall):
    """A node that runs its subgraphs on concrete values.

    `run(graph, inputs, fetch)` gives a subgraph's outputs, with those at the positions `fetch` brought to the host.
    `array(tensor)` reads any Tensor.
    """

    def __init__(
        self,
        node: Node,
        inputs: Sequence[Concrete],
        run: Callable[[Graph, Sequence[Concrete], Collection[int]], list[Concrete]],
        array: Callable[[Tensor], Array],
    ) -> None:
        super().__init__(node, inputs)
        self.run = run
        self.array = array

    def tensors(self, graph: Graph, inputs: Sequence[Concrete], fetch: Collection[int]) -> list[Tensor]:
        """`run`, for a graph of our own that gives only tensors."""
        return cast(list[Tensor], self.run(graph, inputs, fetch))

    def integers(self, tensor: Tensor) -> list[int]:
        return [int(item) for item in self.array(tensor).flat]
