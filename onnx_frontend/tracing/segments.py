"""A model runs as a chain of compiled segments. One ends where the host must see data to go on.

Most models are a single segment. Each place where one starts keeps the variants traced there. A variant matches
only the values that would have traced it, so a result does not depend on which variants exist.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from attrs import define, field

from mlgraph import MLContext, MLGraph, Weights
from onnx_frontend.errors import ModelError
from onnx_frontend.loading.functions import Functions, InputType
from onnx_frontend.model import Node, Value, alias
from onnx_frontend.stages import in_their_stages
from onnx_frontend.tracing.environment import Environment, Slot
from onnx_frontend.tracing.patterns import Pattern
from onnx_frontend.tracing.recipes import Recipe

MAX_VARIANTS = 24

# What takes a node's place: the subgraph with this position, or its function's body for these inputs.
Expansion: TypeAlias = int | tuple[InputType, ...]


class Block:
    """Nodes to run in order: a graph's, or those that take the place of one node.

    Its `path` is the same in every process. That of an expansion is its parent's, the node's index, and the expansion.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Collection[Value],
        path: tuple[Hashable, ...],
        expands: Position | None = None,
    ) -> None:
        nodes = in_their_stages(nodes)
        self.nodes, self.path, self.expands = nodes, path, expands
        self.resume = expands and expands.next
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
    expansions: dict[Expansion, Block] = field(factory=dict)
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

    def blocks(self) -> Iterator[Block]:
        """The block, and those around it."""
        position: Position | None = self
        while position is not None:
            yield position.block
            position = position.block.expands

    def expanded(self, expansion: Expansion, functions: Functions) -> Block:
        if expansion not in self.expansions:
            node = self.block.nodes[self.index]
            if not isinstance(expansion, int):
                nodes = functions.expand(node, expansion)
            elif (count := len((graph := node.subgraphs[expansion]).outputs)) != len(node.outputs):
                raise ModelError(f"it has {len(node.outputs)} outputs, but its subgraph has {count}")
            else:
                pairs = zip(graph.outputs, node.outputs, strict=True)
                nodes = [*graph.nodes, *(alias(source, target) for source, target in pairs if target)]
            if len(self.expansions) >= MAX_VARIANTS:
                del self.expansions[next(iter(self.expansions))]
            self.expansions[expansion] = Block(nodes, (), (*self.block.path, self.index, expansion), self)
        return self.expansions[expansion]

    def find(self, environment: Environment) -> tuple[Segment, dict[str, int]] | None:
        for rank, segment in enumerate(self.variants):
            if (sizes := segment.pattern.match(environment)) is not None:
                if rank:
                    self.variants.insert(0, self.variants.pop(rank))
                return segment, sizes
        return None

    def remember(self, segment: Segment) -> None:
        self.variants[:] = [segment, *self.variants[: MAX_VARIANTS - 1]]
        self.by_value = self.by_value.union(segment.pattern.by_value)


class Segment(NamedTuple):
    end: Position
    pattern: Pattern
    context: MLContext
    graph: MLGraph | None
    feeds: Mapping[str, Slot]
    # The feeds that the graph updates in place.
    states: Sequence[str]
    random_keys: Mapping[str, tuple[Node, float | None]]
    results: Mapping[Value, Recipe]
    # The value that each output of the graph belongs to.
    owners: Mapping[str, Value]
    # What the node at `end` needs to see on the host.
    wanted: Sequence[Value]
    # The nodes that it computes in float64.
    host_nodes: Sequence[Node]
    # Whether a translation of the user's took part.
    is_custom: bool
