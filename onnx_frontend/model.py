"""A loaded model: nodes in order, with every name resolved."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from attrs import define, field, frozen

from onnx_frontend.types import ElementType
from onnx_frontend.values import Tensor


@frozen
class ValueType:
    """What a model declares of a value. `shape` has sizes, names and None; None for all of it is any rank."""

    element: ElementType
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool = False
    is_optional: bool = False

    def __str__(self) -> str:
        text = f"tensor({self.element})"
        text = f"seq({text})" if self.is_sequence else text
        return f"optional({text})" if self.is_optional else text


@define(eq=False)
class Value:
    """One edge of the model. Names may repeat across subgraphs and function calls; Values do not."""

    name: str
    constant: Tensor | None = field(default=None, repr=False)
    declared: ValueType | None = None


class Stage(NamedTuple):
    """What makes a node one of several that take the place of another."""

    whole: Node
    # The registry's Handler for it.
    handler: Any
    # Whether it starts a segment, to learn a size from the one before.
    needs_count: bool


@define(eq=False, repr=False)
class Node:
    op_type: str
    domain: str
    opset: int
    name: str
    inputs: Sequence[Value | None]
    outputs: Sequence[Value | None]
    # Numbers, strings, Tensors, Graphs, and lists of those.
    attributes: Mapping[str, Any]
    proto: onnx.NodeProto
    # How many subgraphs and function calls enclose the node.
    depth: int = 0
    # The model's own node, if this one is from the body of a function that ONNX defines.
    caller: Node | None = None
    stage: Stage | None = None

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.kind}, opset {self.opset})"

    @property
    def kind(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def whole(self) -> Node:
        """The node of which this is a stage, or else itself."""
        return self.stage.whole if self.stage else self

    @property
    def origin(self) -> Node:
        """The model's own node, of which this may be a part."""
        return self.caller or self.whole

    @property
    def is_alias(self) -> bool:
        """Whether `alias` made the node, to give a value a second name."""
        return not self.proto.output

    @property
    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @functools.cached_property
    def reads(self) -> list[Value]:
        """The inputs, and the outer values that subgraphs use."""
        captured = (value for graph in self.subgraphs for value in graph.captures)
        return [*(value for value in self.inputs if value is not None), *captured]


def alias(source: Value, target: Value) -> Node:
    proto = onnx.NodeProto(op_type="Identity")
    return Node("Identity", "", onnx.defs.onnx_opset_version(), target.name, [source], [target], {}, proto)


@define(eq=False, repr=False)
class Graph:
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    nodes: Sequence[Node]
    # What the graph's own nodes give, by name. Values inside functions and subgraphs may reuse these names.
    computed: Mapping[str, Value] = field(factory=dict)

    @functools.cached_property
    def captures(self) -> list[Value]:
        own = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        used = dict.fromkeys([*(value for node in self.nodes for value in node.reads), *self.outputs])
        return [value for value in used if value not in own]

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for graph in node.subgraphs:
                yield from graph.all_nodes()

    def needed_for(self, outputs: Sequence[Value]) -> list[Node]:
        needed: set[Value | None] = set(outputs)
        nodes = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.reads)
                nodes.append(node)
        return nodes[::-1]


def draws_randomly(op_type: str) -> bool:
    """Whether an operator's result is always random, as Dropout's is only in training."""
    return op_type.startswith("Random") or op_type in ("Bernoulli", "Multinomial")


def reads_only_shapes(op_type: str) -> bool:
    """Whether an operator's result is the same whatever its input's elements are."""
    return op_type in ("Shape", "Size", "EyeLike")
