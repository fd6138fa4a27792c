"""A model runs as a chain of compiled segments. One ends where the host must see data to go on.

Most models are a single segment. Each place where one starts keeps the variants traced there, and learns which
sizes change between runs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from attrs import define, field

from mlgraph import Dim, Guards, MLContext, MLGraph, MLTensor, Weights, concrete
from onnx_frontend.model import Node, Value
from onnx_frontend.types import Array, ElementType
from onnx_frontend.values import Concrete, Tensor, Tensors

MAX_VARIANTS = 24
# A name can stand for any positive number below this.
SIZE_LIMIT = 2**31

Environment: TypeAlias = dict[Value, Concrete]
# A value and, if it is a sequence, a position in it.
Slot: TypeAlias = tuple[Value, int | None]


def tensor_at(environment: Environment, slot: Slot) -> Tensor:
    value: Any = environment[slot[0]]
    tensor: Tensor = value if slot[1] is None else value.items[slot[1]]
    return tensor


def read(context: MLContext, tensor: Tensor) -> Array:
    """The data on the host, as its carrier."""
    return context.read_tensor(tensor.data) if isinstance(tensor.data, MLTensor) else on_host(tensor.data)


def on_host(data: Array | Weights) -> Array:
    return data.array() if isinstance(data, Weights) else data


class Block:
    """Nodes to run in order: a graph's, or those that take the place of one node."""

    def __init__(self, nodes: Sequence[Node], outputs: Collection[Value], resume: Position | None) -> None:
        self.nodes = nodes
        self.resume = resume
        self.last_use = {value: index for index, node in enumerate(nodes) for value in node.reads}
        self.last_use.update(dict.fromkeys(outputs, len(nodes)))
        self._positions: dict[int, Position] = {}

    def at(self, index: int) -> Position:
        if index == len(self.nodes) and self.resume is not None:
            return self.resume
        return self._positions.get(index) or self._positions.setdefault(index, Position(self, index))


@define(eq=False)
class Position:
    """The place before a node, or the end of the outermost block."""

    block: Block
    index: int
    variants: list[Segment] = field(factory=list)
    expansions: dict[Hashable, Block] = field(factory=dict)
    # Inputs of a segment from here that must be traced by value, since they decide shapes.
    by_value: set[Slot] = field(factory=set)
    folded: dict[Value, Weights] = field(factory=dict)
    _first_seen: dict[Hashable, int | None] = field(factory=dict)

    @property
    def node(self) -> Node | None:
        return self.block.nodes[self.index] if self.index < len(self.block.nodes) else None

    @property
    def next(self) -> Position:
        return self.block.at(self.index + 1)

    def needs(self, value: Value) -> bool:
        position: Position | None = self
        while position is not None and position.block.last_use.get(value, -1) < position.index:
            position = position.block.resume
        return position is not None

    def has_varied(self, what: Hashable, number: int) -> bool:
        if self._first_seen.setdefault(what, number) != number:
            self._first_seen[what] = None
        return self._first_seen[what] is None

    def find(self, environment: Environment) -> tuple[Segment, dict[str, int]] | None:
        for rank, segment in enumerate(self.variants):
            if (sizes := segment.match(environment)) is not None:
                self.variants.insert(0, self.variants.pop(rank))
                return segment, sizes
        return None

    def remember(self, segment: Segment) -> None:
        self.variants[:] = [segment, *self.variants[: MAX_VARIANTS - 1]]


class Expectation(NamedTuple):
    """What a segment assumes of one input. A string is a size's name, which stands for any positive number."""

    slot: Slot
    type: ElementType
    shape: tuple[int | str, ...]
    items: tuple[int | float | str, ...] | None = None
    weights: Weights | None = None


def outline(value: Concrete) -> Hashable:
    """What must stay the same for a value's slots to exist."""
    return (len(value.items), value.type) if isinstance(value, Tensors) else value is None


# Makes one of a segment's results from its inputs, its graph's outputs and its sizes.
Recipe: TypeAlias = Callable[[Environment, Mapping[str, Any], Mapping[str, int]], Concrete]


def passed(slot: Slot) -> Recipe:
    return lambda environment, _, __: tensor_at(environment, slot)._replace(is_fresh=False)


def fixed(value: Concrete) -> Recipe:
    return lambda *_: value


def computed(name: str, element: ElementType, varying: frozenset[int]) -> Recipe:
    return lambda _, outputs, __: Tensor(outputs[name], element, varying, is_fresh=True)


def empty(shape: tuple[Dim, ...], element: ElementType) -> Recipe:
    varying = frozenset(axis for axis, size in enumerate(shape) if not isinstance(size, int) or size == 0)
    return lambda _, __, sizes: Tensor(element.carried(np.empty(concrete(shape, sizes))), element, varying)


def from_sizes(items: Array, element: ElementType) -> Recipe:
    listed: tuple[Dim, ...] = tuple(items.ravel().tolist())
    varying = frozenset(index for index, item in enumerate(listed) if not isinstance(item, int))
    array = functools.partial(np.array, dtype=element.carrier)
    return lambda _, __, sizes: Tensor(
        array(concrete(listed, sizes)).reshape(items.shape), element, frozenset(), varying
    )


def sequence(recipes: Sequence[Recipe], element: ElementType) -> Recipe:
    return lambda *state: Tensors(tuple(recipe(*state) for recipe in recipes), element)  # type: ignore[misc]


@define(eq=False)
class Segment:
    outlines: Mapping[Value, Hashable]
    expectations: Sequence[Expectation]
    guards: Guards
    context: MLContext
    graph: MLGraph | None
    feeds: Mapping[str, Slot]
    random_keys: Mapping[str, tuple[Node, float | None]]
    results: Mapping[Value, Recipe]
    # The value that each output of the graph belongs to.
    owners: Mapping[str, Value]
    # What the node at `end` needs to see on the host.
    wanted: Collection[Value]
    end: Position

    def match(self, environment: Environment) -> dict[str, int] | None:
        """The sizes, if the segment is right for these values."""
        if any(outline(environment[value]) != expected for value, expected in self.outlines.items()):
            return None
        sizes: dict[str, int] = {}
        for slot, element, shape, items, weights in self.expectations:
            tensor = tensor_at(environment, slot)
            data = tensor.data
            if tensor.type is not element or not _bind(shape, data.shape, sizes):
                return None
            if weights is not None and data is not weights:
                return None
            if items is not None and (isinstance(data, MLTensor) or not _bind(items, numbers(on_host(data)), sizes)):
                return None
        return sizes if self.guards.hold(sizes) else None


def numbers(array: Array) -> tuple[Any, ...]:
    """An array's items in a form that compares exactly: NaN equals itself, and -0.0 differs from 0.0."""
    return tuple((array.view(f"i{array.itemsize}") if array.dtype.kind == "f" else array).ravel().tolist())


def _bind(pattern: tuple[Any, ...], actual: tuple[int, ...], sizes: dict[str, int]) -> bool:
    if pattern == actual:
        return True
    if len(pattern) != len(actual):
        return False
    for expected, number in zip(pattern, actual, strict=True):
        if isinstance(expected, str):
            if not 0 < number < SIZE_LIMIT or sizes.setdefault(expected, number) != number:
                return False
        elif expected != number:
            return False
    return True
