"""Schedules of loops whose body is one kernel: the tile of a workgroup, and the steps of a launch.

A workgroup that needs no other's results runs many steps, with the state in its memory and weights in its registers.
Where every part of the state depends on all of it, and one core would be too slow, a launch runs a single step.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mlgraph.compiler.loops import Body, Residence, depth_of, tile_shape
from mlgraph.compiler.schedule.loop import shares
from mlgraph.compiler.schedule.loop.shares import Cost, Room, Share, Sums
from mlgraph.compiler.schedule.loop.speeds import Speeds, speeds_of
from mlgraph.ir import dims
from mlgraph.ir.dims import Shape
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract
from mlgraph.target import Target

# The sizes that stand for all named ones up to them.
_BUCKETS = (8, 64, 512, 1 << 13, 1 << 18)
# What a thread needs for all but weights and sums.
_WORKING_REGISTERS = 28
# The least that the device's memory delivers. A narrower tile of weights wastes the rest.
_SECTOR_WORDS = 8


class Schedule(NamedTuple):
    # Whether a workgroup keeps its part of the state from one step to the next. It decides what the axes are.
    keeps_state: bool
    # A workgroup's extent along each of the body's axes.
    tiles: tuple[int, ...]
    threads: int
    # For each phase.
    shares: tuple[Share, ...]
    # The steps of one launch.
    steps: int


def candidates(body: Body, target: Target, guards: Guards) -> list[tuple[float, Schedule]]:
    """Each with the microseconds that a step should take. There are none if the body does not fit a workgroup."""
    if not all(isinstance(dims.product(depth_of(phase.node)), int) for phase in body.phases if phase.is_sum):
        return []
    kinds = [False] if body.handed else [True, False]
    return [found for keeps_state in kinds for found in _Search(body, target, guards, keeps_state).candidates()]


def choose(bodies: Iterable[Body], target: Target, guards: Guards) -> tuple[Body, Schedule] | None:
    """Of some parts of one loop, that which gains most from being one kernel, if any does."""
    chosen, most = None, 0.0
    for body in bodies:
        if listed := candidates(body, target, guards):
            microseconds, schedule = min(listed)
            if (gain := _unfused_microseconds(body, target, guards) - microseconds) > most:
                chosen, most = (body, schedule), gain
            if chosen and schedule is chosen[1] and schedule.steps > 1:
                break  # what is left needs a dispatch for every step
    return chosen


def _unfused_microseconds(body: Body, target: Target, guards: Guards) -> float:
    def count(shape: Shape) -> int:
        return math.prod(guards.bucket(size, _BUCKETS) for size in shape)

    speeds, dispatches, instructions, words = speeds_of(target), 0, 0.0, 0
    for phase in (phase for phase in body.phases if phase.level):
        node, results = phase.node, count(phase.shape)
        # Several Writes read what they share from a kernel before them.
        kernels = len(phase.nodes) + (len(phase.nodes) > 1)
        dispatches += kernels
        each = 1.5 if isinstance(node, Contract) else shares.INSTRUCTIONS * phase.operations
        instructions += results * each * (count(depth_of(node)) if phase.is_sum else 1)
        words += 2 * results * kernels
        if isinstance(node, Contract):
            words += sum(count(x.shape) for x in node.inputs)
            # One row is a reduction. More are tiles, which wait longer for their loads and mostly split their sums.
            dispatches += 0 if count(node.extents[1]) == 1 else 2
    cycles = (instructions / speeds.instructions + words / speeds.contended_words) / target.cores
    return dispatches * speeds.dispatch_microseconds + cycles / speeds.cycles_per_microsecond


class _Search:
    """Starts from one workgroup for the whole body, and keeps halving the axis that gains most."""

    def __init__(self, body: Body, target: Target, guards: Guards, keeps_state: bool) -> None:
        self._body, self._target, self._guards, self._keeps_state = body, target, guards, keeps_state
        self._speeds, self._axes = speeds_of(target), body.axes(across_steps=keeps_state)
        # The workgroup memory to be had, since each phase's array is rounded up to four words.
        self._words = target.workgroup_bytes // 4 - 3 * len(body.phases)

    def _extents(self) -> tuple[int, ...]:
        return tuple(self._guards.bucket(axis.extent, _BUCKETS) for axis in self._axes)

    def candidates(self) -> Iterator[tuple[float, Schedule]]:
        shapes = (tile_shape(phase, self._axes, [1] * len(self._axes)) for phase in self._body.phases)
        if not all(isinstance(size, int) for shape in shapes for size in shape):
            return
        for threads in self._speeds.threads if self._keeps_state else [min(self._speeds.threads[-1], 256)]:
            choices = [self._extents()]
            while choices:
                timed = [self._timed(tiles, threads) for tiles in choices]
                yield from (pair for pair in timed if pair[1].steps)
                tiles = min(timed)[1].tiles
                halves = ((k, 1 << (tile - 1).bit_length() - 1) for k, tile in enumerate(tiles) if tile > 1)
                choices = [(*tiles[:k], half, *tiles[k + 1 :]) for k, half in halves]

    def _timed(self, tiles: tuple[int, ...], threads: int) -> tuple[float, Schedule]:
        """A schedule that does not fit the device has no steps."""
        speeds, target = self._speeds, self._target
        workgroups = math.prod(math.ceil(extent / tile) for extent, tile in zip(self._extents(), tiles, strict=True))
        bandwidth = speeds.contended_words * max(target.cores / workgroups, 1)
        speeds = speeds._replace(device_words=min(speeds.device_words, bandwidth))
        own, costs = zip(*self._shares(tiles, Room(threads, self._keeps_state), speeds), strict=True)
        busy, waiting, words, iterations, held = map(sum, zip(*costs, strict=True))
        waves, at_once = math.ceil(workgroups / target.cores), max(512 // threads, 1)
        microseconds = (busy * waves + waiting * math.ceil(waves / at_once)) / speeds.cycles_per_microsecond
        steps = target.max_iterations // (iterations + 2) if words <= self._words else 0
        steps = min(steps, math.ceil(speeds.launch_microseconds / microseconds) if self._keeps_state else 1)
        if steps and isinstance(total := self._body.step.steps, int):
            steps = math.ceil(total / math.ceil(total / steps))
        # A launch starts a workgroup a cycle, and each loads what it holds.
        starting = (workgroups + held * waves / speeds.device_words) / speeds.cycles_per_microsecond
        microseconds += (speeds.dispatch_microseconds + starting) / max(steps, 1)
        return microseconds, Schedule(self._keeps_state, tiles, threads, own, steps)

    def _shares(self, tiles: tuple[int, ...], room: Room, speeds: Speeds) -> Iterator[tuple[Share, Cost]]:
        """The sums divide the registers by the weights that they read, and the spare memory equally."""
        body = self._body
        shapes = {phase: tuple(map(int, tile_shape(phase, self._axes, tiles))) for phase in body.phases}
        sums = {phase: Sums.of(body, phase, shape) for phase, shape in shapes.items() if phase.is_sum}
        found = {x: shares.of_elements(body, x, math.prod(shapes[x]), room, speeds) for x in shapes if x not in sums}
        spare = self._words - sum(cost.words for _, cost in found.values())
        registers = speeds.registers * 256 // max(room.threads, 256) - _WORKING_REGISTERS
        weights = max(sum(own.read(Residence.FIXED) for own in sums.values()), 1)
        for phase, own in sums.items():
            part = room._replace(registers=registers * own.read(Residence.FIXED) // weights, words=spare // len(sums))
            cuts = {axis.places.get(phase.node): tile for axis, tile in zip(self._axes, tiles, strict=True)}
            used = min(cuts.get(phase.node.rank - 1, _SECTOR_WORDS) / _SECTOR_WORDS, 1)
            found[phase] = shares.of_sums(own, part, speeds._replace(device_words=speeds.device_words * used))
        return map(found.__getitem__, body.phases)
