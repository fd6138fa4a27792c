"""A loop's body as the phases of one kernel, and the axes along which workgroups can run it without meeting."""

from __future__ import annotations

import collections
import enum
import functools
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple, TypeAlias

from attrs import define, field

from mlgraph.compiler.groups import MAX_COPIES, MAX_DEPTH, MAX_INDEX_WEIGHT, Group, is_unrolled
from mlgraph.ir import build, dims, nodes, views
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph, loop_bodies, walk
from mlgraph.ir.nodes import (
    Contract,
    FusedStep,
    Gather,
    Handover,
    Map,
    Materialize,
    Node,
    Reduce,
    Reindex,
    Step,
    Write,
    unviewed,
)

_SUPPORTED = (Step, Write, Map, Reindex, Gather, nodes.Concat, Materialize, Reduce, Contract)
_MAX_NODES = 400
# Stands for every named size where shapes are compared, so that the outcome does not depend on the sizes at hand.
_TYPICAL_SIZE = 64

# One way in which a node is read: the phase, then each node on the way that changes the index, and which input of it.
_Path: TypeAlias = tuple[Hashable, tuple[tuple[Node, int], ...]]


class Residence(enum.Enum):
    HELD = enum.auto()  # in workgroup memory
    FIXED = enum.auto()  # in a buffer, and the same at every step of a launch
    STREAMED = enum.auto()  # in a buffer, at another place for each step


class Phase(NamedTuple):
    """What a workgroup computes together: a node that it then holds in its memory, or Writes of one shape."""

    nodes: tuple[Node, ...]
    shape: Shape
    # A phase reads only those of lower levels. States, which a step starts from, have level 0.
    level: int
    # The functions that it applies for each element or term.
    operations: int

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @property
    def is_sum(self) -> bool:
        """Whether several threads may share each result."""
        return isinstance(self.node, Contract | Reduce) and not is_unrolled(self.node)


class Axis(NamedTuple):
    """A direction in which the body can be cut into tiles.

    `places` has, for each node that need not be computed whole, the axis of it that is cut. That may be several times
    `extent` long, as a cell's gates are, and then each of its runs is cut alike.
    """

    extent: Dim
    places: Mapping[Node, int]


class Body:
    """The nodes `inside` a loop that lead to its Writes, back to the `earlier` ones, which other kernels compute.

    Only a body that `can_fuse` has phases and axes.
    """

    def __init__(self, writes: Iterable[Write], inside: Set[Node], earlier: Set[Node]) -> None:
        by_carry = {node.inputs[0]: node for node in writes}
        (self.step,) = (node for node in inside if isinstance(node, Step))
        self.writes = [by_carry[carry] for carry in self.step.inputs if carry in by_carry]
        self.inside = inside
        self.nodes = walk(self.writes, {x for node in inside for x in node.inputs if x not in inside} | earlier)
        self._members = set(self.nodes)
        # What its nodes read besides each other, and which of that changes with the step.
        self.outside = dict.fromkeys(x for node in self.nodes for x in node.inputs if x not in self).keys()
        self.handed = self.outside & inside
        # Each value that a step reads from a Carry, and the Write of its successor.
        gathers = (node for node in self.nodes if isinstance(node, Gather))
        self.states: dict[Node, Write] = {x: by_carry[x.inputs[0]] for x in gathers if x.inputs[0] in by_carry}

    def __contains__(self, node: object) -> bool:
        return node in self._members

    @property
    def sources(self) -> list[Node]:
        """What a kernel must bind: the Carries, and all else that the body reads, behind its view."""
        viewed = dict.fromkeys(map(unviewed, self.outside))
        return [x for x in viewed if not isinstance(x, nodes.Fill | nodes.Iota)]

    def can_fuse(self) -> bool:
        """Whether a kernel can compute every node, and each step goes from one slot of a Carry to the next."""
        if len(self.nodes) > _MAX_NODES or not all(map(_is_supported, self.nodes)):
            return False
        carries = set(self.step.inputs)
        readers = {x for x in (*self.nodes, *self.outside) if not carries.isdisjoint(x.inputs)}
        if not readers <= {self.step, *self.writes, *self.states} or len(carries) != len(self.writes):
            return False
        return all(_slot(write) is not None for write in self.writes) and all(map(self._advances, self.states))

    def _advances(self, state: Node) -> bool:
        times = self.step, build.apply("add", self.step, 1)
        slots = [build.slot(time, history=not self.alternates(state)) for time in times]
        return [_slot(state), _slot(self.states[state])] == slots

    def alternates(self, state: Node) -> bool:
        """Whether a state's Carry has two slots that take turns, and not one for every step."""
        return _slot(state) is not self.step

    # Phases

    @functools.cached_property
    def phases(self) -> list[Phase]:
        """In an order that can run."""
        held = self._held()
        roots: dict[Hashable, list[Node]] = {node: [node] for node in self.nodes if node in held}
        for write in self.writes:
            roots.setdefault(shape_of(write), []).append(write)
        levels: dict[Node, int] = {}
        phases = []
        for own in roots.values():
            sources = [] if own[0] in self.states else [x for node in own for x in node.inputs]
            inline = walk(sources, held | self.outside)
            read = (levels[x] for node in (*own, *inline) for x in node.inputs if x in held)
            levels[own[0]] = 0 if own[0] in self.states else 1 + max(read, default=0)
            operations = 1 + sum(isinstance(node, Map) for node in inline)
            if is_unrolled(own[0]):
                operations *= int(dims.product(depth_of(own[0])))
            phases.append(Phase(tuple(own), shape_of(own[0]), levels[own[0]], operations))
        return sorted(phases, key=lambda phase: phase.level)

    def _held(self) -> set[Node]:
        """The nodes that are computed once, into workgroup memory. The rest are computed where they are read."""
        held: set[Node] = set()
        wanted: set[Node] = set()
        paths: dict[Node, set[_Path]] = collections.defaultdict(set)
        depths: collections.Counter[Node] = collections.Counter()
        for node in reversed(self.nodes):
            if node is self.step:
                continue
            own: set[_Path] = {(shape_of(node), ())} if isinstance(node, Write) else paths[node]
            is_needed = node in self.states or isinstance(node, Contract | Reduce) or depths[node] >= MAX_DEPTH
            if (
                is_needed
                or (node in wanted and not _is_free(node) and not self._is_look_up(node))
                or _is_costly(node, own)
            ):
                held.add(node)
                own, depths[node] = {(node, ())}, 0
            if isinstance(node, Contract | Materialize) or (node in wanted and node not in held and _is_free(node)):
                wanted.update(node.inputs)
            for position, source in enumerate(node.inputs):
                moves = isinstance(node, nodes.Concat) or (isinstance(node, Reindex | Gather) and position == 0)
                paths[source] |= {(phase, (*way, (node, position))) for phase, way in own} if moves else own
                depths[source] = max(depths[source], depths[node] + 1)
        return held

    def _is_look_up(self, node: Node) -> bool:
        return isinstance(node, Gather) and node.inputs[0] not in self and node not in self.states

    def residence(self, operand: Node) -> Residence:
        """Where a product finds one of its sides."""
        if operand not in self:
            return Residence.FIXED
        while operand in self and _is_free(operand):
            (operand,) = operand.inputs
        return Residence.STREAMED if operand not in self or self._is_look_up(operand) else Residence.HELD

    # Axes

    def axes(self, *, across_steps: bool) -> list[Axis]:
        """Those of the largest Write. `across_steps`, a tile of each state must need only that tile of the last."""
        largest = max(map(shape_of, self.writes), key=lambda shape: _typical(dims.product(shape)))
        found: list[Axis] = []
        for position, extent in enumerate(largest):
            cuts = {shape: _counterpart(largest, position, shape) for shape in map(shape_of, self.writes)}
            places = self._places(cuts, extent, across_steps) if extent != 1 else {}
            is_taken = any(other.places.get(node) == place for other in found for node, place in places.items())
            if places and cuts[largest] is not None and not is_taken:
                found.append(Axis(extent, places))
        return found

    def _places(self, cuts: dict[Shape, int | None], extent: Dim, across_steps: bool) -> dict[Node, int]:
        """Follows the `cuts` of Writes back through the body, and takes back any that a later step would cross."""
        while True:
            places: dict[Node, int | None] = {write: cuts[shape_of(write)] for write in self.writes}
            for node in reversed(self.nodes):
                for position, source in enumerate(node.inputs):
                    if source in self:
                        place = None if (own := places[node]) is None else _place_in(node, position, own, extent)
                        places[source] = place if places.get(source, place) == place else None
            pairs = self.states.items() if across_steps else ()
            crossed = [state for state, write in pairs if places[write] not in (None, places[state])]
            if not crossed:
                places |= {state: places[write] for state, write in pairs}
                return {node: place for node, place in places.items() if place is not None}
            cuts |= {state.shape: None for state in crossed}


@define(eq=False)
class LoopGroup(Group):
    """A body's kernel. Its anchor is the FusedStep, and its root is the last of the Writes that it stores."""

    body: Body = field(kw_only=True)

    @property
    def outputs(self) -> list[Node]:
        return [*self.body.writes]


def bodies(graph: Graph) -> list[Body]:
    """That of each loop, back to any Handovers."""
    loops: dict[Node, set[Node]] = collections.defaultdict(set)
    for node, step in loop_bodies(graph.nodes).items():
        loops[step].add(node)
    return [
        Body((x for x in inside if isinstance(x, Write)), inside, {x for x in inside if isinstance(x, Handover)})
        for inside in loops.values()
    ]


def fused_bodies(graph: Graph) -> dict[Node, Body]:
    """For each node that a loop's own kernel computes, that kernel's part of the loop."""
    return {node: body for body in bodies(graph) if isinstance(body.step, FusedStep) for node in body.nodes}


def shape_of(node: Node) -> Shape:
    """Of what a step computes, which for a Write is its updates."""
    return node.inputs[1].shape if isinstance(node, Write) else node.shape


def depth_of(node: Node) -> Shape:
    """The axes that a Contract or a Reduce sums over."""
    if isinstance(node, Contract):
        return node.extents[3]
    assert isinstance(node, Reduce)
    return node.reduced_shape


def tile_shape(phase: Phase, axes: Sequence[Axis], tiles: Sequence[int]) -> Shape:
    """The part of a phase that one workgroup computes."""
    shape = list(phase.shape)
    for (extent, places), tile in zip(axes, tiles, strict=True):
        if (place := places.get(phase.node)) is not None:
            shape[place] = shape[place] // extent * tile
    return tuple(shape)


def _is_supported(node: Node) -> bool:
    """An integer power has a loop of its own, which would use up the iterations that a software driver allows."""
    is_power = isinstance(node, Map) and node.function == "pow" and not node.dtype.is_float
    return isinstance(node, _SUPPORTED) and not is_power


def _slot(node: Node) -> Node | None:
    """The scalar that picks the slot, if a Gather or a Write takes one whole."""
    assert isinstance(node, Gather | Write)
    shape, positions = shape_of(node), node.inputs[-1]
    if node.lookup != (None, *views.axes(shape)) or node.inputs[0].shape[1:] != shape:
        return None
    scalar = positions.inputs[0] if isinstance(positions, Reindex) and positions.padding is None else positions
    return scalar if scalar.count == 1 else None


def _is_free(node: Node) -> bool:
    """Whether reading the node takes no arithmetic."""
    if isinstance(node, Map):
        types = node.inputs[0].dtype, node.dtype
        return node.function == "narrow" or types == (DataType.FLOAT16, DataType.FLOAT32)
    return isinstance(node, Reindex | Materialize)


def _is_costly(node: Node, paths: Collection[_Path]) -> bool:
    """Whether computing the node in line, for all the ways in which it is read, costs more than holding it."""
    if node.count == 1 or isinstance(node, Write):
        return False
    ways = [[x for x, _ in way] for _, way in paths]
    weight = max(math.prod(x.view.weight for x in way if isinstance(x, Reindex)) for way in ways)
    if len(ways) > MAX_COPIES or weight > MAX_INDEX_WEIGHT:
        return True
    repeats = any(isinstance(x, Reindex | Gather) and _typical(x.count - x.inputs[0].count) > 0 for x in ways[0])
    return (len(ways) > 1 or repeats) and not _is_free(node) and not isinstance(node, Gather)


def _typical(size: Dim) -> int:
    try:
        return int(dims.evaluate(size, dict.fromkeys(dims.names(size), _TYPICAL_SIZE)))
    except ZeroDivisionError:
        return _TYPICAL_SIZE


def _counterpart(shape: Shape, axis: int, other: Shape) -> int | None:
    """The axis of another shape that most likely means the same. A wrong guess costs only speed."""
    guesses = (axis, axis + len(other) - len(shape), *range(len(other)))
    return next((k for k in guesses if 0 <= k < len(other) and other[k] == shape[axis]), None)


def _place_in(node: Node, position: int, place: int, extent: Dim) -> int | None:
    """The axis of an input whose tiles are all that those of the node's axis `place` read."""
    source = node.inputs[position]

    def is_multiple(size: Dim) -> bool:
        return dims.exact_quotient(size, extent) is not None

    def following(index: nodes.Lookup) -> int | None:
        own = views.axes(node.shape)[place] % extent
        alike = (k for k, i in enumerate(index) if i is not None and is_multiple(source.shape[k]) and i % extent == own)
        return next(alike, None)

    match node:
        case Reindex():
            return following(node.view.index)
        case Gather() if position == 0:
            return following(node.lookup)
        case nodes.Concat() if place == node.axis:
            return place if all(is_multiple(part.shape[place]) for part in node.inputs) else None
        case Reduce():
            return [axis for axis in range(source.rank) if axis not in node.axes][place]
        case Contract() if place >= node.batch_rank:
            rows_end = node.inputs[0].rank - node.depth_rank
            if position == 0:
                return place if place < rows_end else None
            return place - rows_end + node.batch_rank + node.depth_rank if place >= rows_end else None
    return place
