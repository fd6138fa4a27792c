"""A model runs as a chain of compiled segments. One ends where the host must see data to go on.

Most models are a single segment. Each place where one starts keeps the variants traced there. A variant matches
only the values that would have traced it, so a result does not depend on which variants exist.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from attrs import define, field

from mlgraph import Dim, Guards, MLContext, MLGraph, MLTensor, Weights, concrete
from onnx_frontend.errors import UnsupportedError
from onnx_frontend.model import Node, Value
from onnx_frontend.tracing.size_names import SIZE_LIMIT, Negated, numbers, outline
from onnx_frontend.types import Array, ElementType
from onnx_frontend.values import Concrete, Names, Tensor, Tensors

MAX_VARIANTS = 24
# Each tensor of a sequence costs the host some 300 bytes, however small it is.
_MAX_PIECES = 2**22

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
    # The inputs that some variant took by value, and so are best fetched with the segment before.
    by_value: frozenset[Value] = frozenset()
    folded: dict[Value, Weights] = field(factory=dict)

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
    shape: tuple[int | str, ...]
    items: tuple[int | float | str | Negated, ...] | None = None
    weights: Weights | None = None


# Makes one of a segment's results from its inputs, its graph's outputs and its sizes.
Recipe: TypeAlias = Callable[[Environment, Mapping[str, Any], Mapping[str, int]], Concrete]


def passed(slot: Slot) -> Recipe:
    def recipe(environment: Environment, *_: object) -> Tensor:
        tensor = tensor_at(environment, slot)
        return tensor._replace(is_fresh=False) if tensor.is_fresh else tensor

    return recipe


def fixed(value: Concrete) -> Recipe:
    return lambda *_: value


def computed(name: str, element: ElementType, names: Names) -> Recipe:
    return lambda _, outputs, __: Tensor(outputs[name], element, axis_names=names, is_fresh=True)


def empty(shape: tuple[Dim, ...], element: ElementType, names: Names) -> Recipe:
    return lambda _, __, sizes: Tensor(element.carried(np.empty(concrete(shape, sizes))), element, axis_names=names)


def from_sizes(items: Array, element: ElementType, names: Names) -> Recipe:
    listed: tuple[Dim, ...] = tuple(items.ravel().tolist())
    known = functools.partial(Tensor, type=element, axis_names=(None,) * items.ndim, item_names=names)
    return lambda _, __, sizes: known(np.array(concrete(listed, sizes), element.carrier).reshape(items.shape))


def sequence(recipes: Sequence[Recipe], element: ElementType) -> Recipe:
    return lambda *state: Tensors(tuple(recipe(*state) for recipe in recipes), element)  # type: ignore[misc]


def cut(
    whole: Recipe,
    read: Callable[[Tensor], Array],
    axis: int,
    lengths: tuple[Dim, ...] | Dim,
    keeps_axis: bool,
    names: Names,
) -> Recipe:
    """The sequence that a `Pieces` stands for, as views of one array on the host."""

    def recipe(environment: Environment, outputs: Mapping[str, Any], sizes: Mapping[str, int]) -> Tensors:
        tensor = whole(environment, outputs, sizes)
        assert isinstance(tensor, Tensor)
        if isinstance(lengths, tuple):
            edges = list(itertools.accumulate([0, *concrete(lengths, sizes)]))
        else:
            starts = range(0, tensor.data.shape[axis], *concrete((lengths,), sizes))
            if len(starts) > _MAX_PIECES:
                raise UnsupportedError(f"SplitToSequence gives {len(starts)} tensors, which is more than {_MAX_PIECES}")
            edges = [*starts, starts.stop]
        array, before = read(tensor), (slice(None),) * axis
        places = [slice(start, end) if keeps_axis else start for start, end in itertools.pairwise(edges)]
        return Tensors(tuple(Tensor(array[(*before, x, ...)], tensor.type, names) for x in places), tensor.type)

    return recipe


@define(eq=False)
class Segment:
    outlines: Mapping[Value, Hashable]
    expectations: Sequence[Expectation]
    # The names whose numbers the trace chose, and no input gives.
    parameters: Mapping[str, int]
    guards: Guards
    context: MLContext
    graph: MLGraph | None
    feeds: Mapping[str, Slot]
    # The feeds that the graph updates in place.
    states: Collection[str]
    random_keys: Mapping[str, tuple[Node, float | None]]
    results: Mapping[Value, Recipe]
    # The value that each output of the graph belongs to.
    owners: Mapping[str, Value]
    # What the node at `end` needs to see on the host.
    wanted: Collection[Value]
    end: Position

    def match(self, environment: Environment) -> dict[str, int] | None:
        """The sizes, if the segment is right for these values."""
        if [outline(environment[value]) for value in self.outlines] != list(self.outlines.values()):
            return None
        # Each pattern with the numbers that must fit it. A decoder's many caches all give the same pair.
        pairs: set[tuple[tuple[Any, ...], tuple[Any, ...]]] = set()
        for slot, shape, items, weights in self.expectations:
            data = tensor_at(environment, slot).data
            pairs.add((shape, data.shape))
            if weights is not None and data is not weights:
                return None
            if items is not None:
                if isinstance(data, MLTensor) or data.shape != shape:
                    return None
                pairs.add((items, numbers(on_host(data))))
        sizes = dict(self.parameters)
        if not all(_bind(pattern, actual, sizes) for pattern, actual in pairs):
            return None
        return sizes if self.guards.hold(sizes) else None


def _bind(pattern: tuple[Any, ...], actual: tuple[int, ...], sizes: dict[str, int]) -> bool:
    if pattern == actual:
        return True
    if len(pattern) != len(actual):
        return False
    for expected, number in zip(pattern, actual, strict=True):
        if isinstance(expected, str):
            if not 0 < number < SIZE_LIMIT or sizes.setdefault(expected, number) != number:
                return False
        elif isinstance(expected, Negated):
            if not Negated.covers(number) or sizes.setdefault(expected.name, -number) != -number:
                return False
        elif expected != number:
            return False
    return True
