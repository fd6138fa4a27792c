"""Schedules of reductions over sliding windows: pools, and convolutions with few channels to a group.

A thread computes a tile of results. Their windows overlap, so they share most of their loads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlgraph.compiler.access import Accesses
from mlgraph.compiler.groups import MAX_UNROLLED, Group
from mlgraph.compiler.schedule.matmul import ROW_BUCKETS
from mlgraph.compiler.stencils import overlaps, patches_of
from mlgraph.ir import dims, nodes, views
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node, Reduce
from mlgraph.ir.views import Index
from mlgraph.target import Target

_QUAD = 4
_MAX_TILE = 16
# Each result of a tile takes a register for its sum, and more for the inputs and weights on their way to it.
_REGISTERS_PER_RESULT = 8
# The taps that are written out in line, times the results of a tile.
_MAX_TERMS = 256
# With fewer results for each core, tiles would leave it too few threads to hide the wait for memory.
_RESULTS_PER_CORE = 8192


class Window(NamedTuple):
    """A reduction over windows, and how it reads memory."""

    node: Reduce
    # Its index, in terms of the axes of the group's space.
    at: Index
    extents: tuple[int, ...]
    # For each axis of the space along which it slides, the axis of the window that lies that way.
    slides: dict[int, int]
    # The axis of the space whose steps are shortest in memory, and the axis of the window whose taps are neighbours.
    densest_axis: int | None
    dense_taps: int | None

    @classmethod
    def of(cls, node: Reduce, at: Index, group: Group, accesses: Accesses) -> Window:
        patches = patches_of(node)
        assert patches is not None
        extents = tuple(int(patches.shape[axis]) for axis in node.axes)
        axes, taps = views.axes(group.space), [dims.variable(f"tap{k}", 0, n - 1) for k, n in enumerate(extents)]
        index = views.interleave(at, taps, node.axes)
        slides = dict(overlaps(patches.view.at(index), axes, taps))
        # A kernel that is short of bindings finds its terms stored.
        access = accesses.main(patches if patches in group.members else node.inputs[0], index)
        offset = access[0] if access else 0
        strides, tap_strides = _strides(offset, axes), _strides(offset, taps)
        dense_taps = next((axis for axis, stride in tap_strides.items() if stride == 1), None)
        return cls(node, at, extents, slides, min(strides, key=strides.__getitem__, default=None), dense_taps)


class Problem(NamedTuple):
    space: Shape
    windows: tuple[Window, ...]
    # The results that share a word of an output, and so a thread.
    per_word: int

    @classmethod
    def of(cls, group: Group, accesses: Accesses, outputs: Sequence[DataType]) -> Problem | None:
        """None unless each result of the group is a function of one result of some reductions over windows."""
        if group.row_statistics or not (group.anchor is None or patches_of(group.anchor)):
            return None
        if not any(map(patches_of, group.members)):
            return None
        found = tuple(Window.of(node, at, group, accesses) for node, at in _reductions(group))
        return cls(group.space, found, max(32 // min(dtype.bits for dtype in outputs), 1)) if found else None


class Schedule(NamedTuple):
    threads: int
    # The group's space, reshaped; a thread's extent along each axis of that; and how many results it stores at once.
    shape: Shape
    tile: tuple[int, ...]
    lanes: int
    # The axis along which neighbouring threads lie.
    inner_axis: int
    # Each window, with how many taps along each of its axes are written out in line. Loops take the rest.
    unrolled: tuple[tuple[Window, tuple[int, ...]], ...]


def candidates(problem: Problem, target: Target) -> list[Schedule]:
    """The smallest tile first. Threads follow the input's order in memory, and store runs in the output's."""
    space, first, threads = problem.space, problem.windows[0], 64 if target.is_software else 128
    while len(space) > 1 and space[-1] == 1:
        space = space[:-1]
    widest = max(problem.per_word, _QUAD)
    lanes = math.gcd(dims.alignment(space[-1]), widest) if space else 0
    if lanes < problem.per_word:  # a word may hold the ends of two rows
        unrolled = tuple((window, _unrolled(window, (widest,), ())) for window in problem.windows)
        return [Schedule(threads, (dims.product(space),), (widest,), widest, 0, unrolled)]

    last, largest = len(space) - 1, min(target.profile.registers // _REGISTERS_PER_RESULT, _MAX_TILE)
    inner = last if first.densest_axis is None else first.densest_axis
    tiles = [(1,) * last + (lanes,)]
    # A warp's loads spread out as a tile grows along the inner axis, so that is the last resort.
    outer = [(axis, 2 * _QUAD) for axis in sorted(first.slides, reverse=True) if axis != inner]
    for axis, most in [(inner, _QUAD)] * (inner != last or not outer) + outer:
        while (tile := tiles[-1])[axis] < most and 2 * math.prod(tile) <= largest:
            if (space[axis] <= tile[axis]) is True:
                break
            tiles.append((*tile[:axis], 2 * tile[axis], *tile[axis + 1 :]))
    return [tiled(problem, Schedule(threads, space, tile, lanes, inner, ())) for tile in tiles]


def tiled(problem: Problem, schedule: Schedule) -> Schedule:
    """The schedule, with the taps unrolled that suit its tile."""
    axes = [axis for axis, extent in enumerate(schedule.tile) if extent > 1]
    return schedule._replace(unrolled=tuple((x, _unrolled(x, schedule.tile, axes)) for x in problem.windows))


def choose(problem: Problem, target: Target, guards: Guards) -> Schedule:
    listed, (*positions, channels) = candidates(problem, target), problem.windows[0].node.shape
    if len(listed) == 1:
        return listed[0]
    # The buckets are those of the products on either side, so that they make no further variants.
    rows = guards.bucket(
        dims.product(positions), ROW_BUCKETS[-1:] if target.is_software else (*ROW_BUCKETS[:-1], 1 << 16)
    )
    is_large = rows * guards.bucket(channels, (64,)) >= max(target.cores, 64) * _RESULTS_PER_CORE
    return listed[-1 if is_large else 0]


def _unrolled(window: Window, tile: Sequence[int], tiled_axes: Sequence[int]) -> tuple[int, ...]:
    """Taps share loads only within one pass of a loop, so those that can are the first to be unrolled."""
    room, blocks = min(_MAX_TERMS // math.prod(tile), MAX_UNROLLED), [1] * len(window.extents)
    sharing = [window.slides[axis] for axis in reversed(tiled_axes) if axis in window.slides]
    if window.dense_taps is not None and window.dense_taps not in window.slides.values():
        blocks[window.dense_taps] = min(window.extents[window.dense_taps], _QUAD)
    for axis in dict.fromkeys([*sharing, *reversed(range(len(blocks)))]):
        fitting = room * blocks[axis] // math.prod(blocks)
        if window.extents[axis] <= fitting:
            blocks[axis] = window.extents[axis]
        elif math.prod(blocks) == 1:
            blocks[axis] = min(fitting, 4 * _QUAD)
    return tuple(blocks)


def _reductions(group: Group) -> Iterator[tuple[Reduce, Index]]:
    """The reductions over windows that the root reads through Maps and unpadded views alone, with their indices."""
    pending: list[tuple[Node, Index]] = [(group.root, group.index_in(group.root, views.axes(group.space)))]
    seen: set[Node] = set()
    while pending:
        node, index = pending.pop()
        if node in seen or node not in group.members:
            continue
        seen.add(node)
        if isinstance(node, Reduce) and patches_of(node):
            yield node, index
        elif isinstance(node, nodes.Reindex) and node.padding is None:
            pending.append((node.inputs[0], node.view.at(index)))
        elif isinstance(node, nodes.Map | nodes.Materialize | nodes.Carry | nodes.Gather):
            pending += ((source, index) for source in node.inputs[isinstance(node, nodes.Gather) :])


def _strides(offset: Dim, axes: Sequence[Dim]) -> dict[int, int]:
    """For each axis that moves the offset by a fixed amount, the least such amount."""
    strides: dict[int, int] = {}
    for monomial, step in dims.by_index(offset).items():
        moved = dims.variables(dims.term(monomial))
        for position, axis in enumerate(axes):
            if isinstance(step, int) and not moved.isdisjoint(dims.variables(axis)):
                strides[position] = min(abs(step), strides.get(position, abs(step)))
    return strides
