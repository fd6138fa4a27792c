"""Schedules of loops whose body is one kernel: the tile of a workgroup, the steps of a launch, and each thread's share.

A workgroup that needs no other's results runs many steps, with the state in its memory and weights in its registers.
Where every part of the state depends on all of it, and one core would be too slow, a launch runs a single step.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlgraph.compiler.loops import Body, Stage, depth_of, tile_shape
from mlgraph.ir import dims
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract, Node, Write
from mlgraph.target import Target

# The sizes that stand for all named ones up to them.
_BUCKETS = (1, 8, 64, 512)
_MAX_PARTS = 32
# What a thread needs for all but weights and sums.
_WORKING_REGISTERS = 28
# A submission may hold a thousand launches, and must end well before a watchdog resets the device.
_LAUNCH_MICROSECONDS = 250


class Share(NamedTuple):
    """What a thread takes of a stage at once: rows and columns of a sum's results, or else `columns` elements."""

    columns: int
    rows: int = 1
    # The threads that share each sum.
    parts: int = 1
    # Of a thread's terms, those whose weights are loaded once a launch, and how many of the rest are written in line.
    held: int = 0
    unrolled: int = 1


class Schedule(NamedTuple):
    # Whether a workgroup keeps its part of the state from one step to the next. It decides what the axes are.
    keeps_state: bool
    # A workgroup's extent along each of the body's axes.
    tiles: tuple[int, ...]
    threads: int
    # For each stage.
    shares: tuple[Share, ...]
    # The steps of one launch.
    steps: int


class Sums(NamedTuple):
    """A workgroup's part of a Contract or a Reduce."""

    batch: int
    rows: int
    columns: int
    depth: int

    @classmethod
    def of(cls, node: Node, shape: Sequence[int]) -> Sums:
        batch, rows = (node.batch_rank, node.inputs[0].rank - node.depth_rank) if isinstance(node, Contract) else (0, 0)
        extents = shape[:batch], shape[batch:rows], shape[rows:]
        return cls(*map(math.prod, extents), int(dims.product(depth_of(node))))  # type: ignore[call-arg]

    @property
    def results(self) -> int:
        return self.batch * self.rows * self.columns

    def run(self, parts: int) -> int:
        """How many neighbouring terms a part takes before the next has its turn."""
        return math.gcd(self.depth // parts, 4)


class _Speeds(NamedTuple):
    """A model of one core, in its cycles. The defaults were fitted to timings on an H100."""

    cycles_per_microsecond: float = 1600
    # What it does in a cycle: instructions of one thread, and words read from its own memory and from the device's.
    instructions: float = 128
    local_words: float = 32
    device_words: float = 10
    # The words of weights that stay in its cache from one step to the next.
    cached_words: int = 24 << 10
    # Waiting for a barrier, a load from the device's memory, and a function of the last result.
    barrier: float = 60
    load: float = 500
    function: float = 14
    # Microseconds for a dispatch, and how many threads a workgroup may have.
    dispatch: float = 3.0
    threads: tuple[int, ...] = (64, 256, 512)
    # The loads that a thread has in flight, and the registers that each of 256 threads may fill.
    loads: int = 16
    registers: int = 256


# A workgroup is one vector of a CPU, so its barriers are free. Long code would take seconds to compile.
_SOFTWARE = _Speeds(2500, 4, 0.5, 0.3, 0, 30, 0, 0, dispatch=20.0, threads=(8,), loads=4, registers=0)


class _Cost(NamedTuple):
    """Of one workgroup at one step. A core overlaps the waiting of its workgroups, but not their work."""

    busy: float
    waiting: float
    words: int
    iterations: int
    # The weights that it loads once for a launch.
    held: int = 0


def candidates(body: Body, target: Target, guards: Guards) -> list[tuple[float, Schedule]]:
    """Each with the microseconds that a step should take."""
    stages = body.stages()
    if not all(isinstance(dims.product(depth_of(stage.node)), int) for stage in stages if stage.is_sum):
        return []
    searches = (_Search(body, stages, target, guards, keeps_state=keeps) for keeps in (True, False))
    return [found for search in searches for found in search.candidates()]


def choose(body: Body, target: Target, guards: Guards) -> Schedule | None:
    """None if the body does not fit a workgroup, or has so much work that kernels of its own kinds are faster."""
    if not (listed := candidates(body, target, guards)):
        return None
    microseconds, schedule = min(listed)
    return schedule if microseconds < _unfused_microseconds(body, target, guards) else None


def _speeds(target: Target) -> _Speeds:
    if target.is_software:
        return _SOFTWARE
    costs, usual = target.profile.products, _Speeds()
    return usual._replace(
        instructions=max(rate for _, rate in costs.rates) / 1420,
        dispatch=0.75 * costs.dispatch,
        registers=target.profile.registers,
        threads=tuple(count for count in usual.threads if count <= target.workgroup_threads),
    )


def _unfused_microseconds(body: Body, target: Target, guards: Guards) -> float:
    speeds, dispatches, cycles = _speeds(target), 0, 0.0
    for stage in (stage for stage in body.stages() if stage.level):
        count = math.prod(guards.bucket(size, _BUCKETS) for size in stage.shape)
        terms = count * int(dims.product(depth_of(stage.node))) if stage.is_sum else count
        dispatches += len(stage.nodes) + isinstance(stage.node, Contract | Write)
        cycles += 1.5 * terms * stage.operations / speeds.instructions + 2 * count / speeds.device_words
        if isinstance(node := stage.node, Contract):
            read = sum(math.prod(guards.bucket(size, _BUCKETS) for size in x.shape) for x in node.inputs)
            cycles += read / speeds.device_words
    return dispatches * speeds.dispatch + cycles / target.cores / speeds.cycles_per_microsecond


class _Search:
    """Starts from one workgroup for the whole body, and keeps halving the axis that gains most."""

    def __init__(self, body: Body, stages: list[Stage], target: Target, guards: Guards, *, keeps_state: bool) -> None:
        self._body, self._stages, self._target, self._keeps_state = body, stages, target, keeps_state
        self._speeds, self._axes = _speeds(target), body.axes(across_steps=keeps_state)
        self._extents = tuple(guards.bucket(axis.extent, _BUCKETS) for axis in self._axes)

    def candidates(self) -> Iterator[tuple[float, Schedule]]:
        shapes = (tile_shape(stage, self._axes, self._extents) for stage in self._stages)
        if not all(isinstance(size, int) for shape in shapes for size in shape):
            return
        for threads in self._speeds.threads if self._keeps_state else [min(self._speeds.threads[-1], 256)]:
            choices = [self._extents]
            while choices:
                timed = [self._timed(tiles, threads) for tiles in choices]
                yield from (pair for pair in timed if pair[1].steps)
                tiles = min(timed)[1].tiles
                halves = ((k, 1 << (tile - 1).bit_length() - 1) for k, tile in enumerate(tiles) if tile > 1)
                choices = [(*tiles[:k], half, *tiles[k + 1 :]) for k, half in halves]

    def _timed(self, tiles: tuple[int, ...], threads: int) -> tuple[float, Schedule]:
        """A schedule that does not fit the device has no steps."""
        speeds, target = self._speeds, self._target
        shares, costs = zip(*self._shares(tiles, threads), strict=True)
        busy, waiting, words, iterations, held = map(sum, zip(*costs, strict=True))
        workgroups = math.prod(math.ceil(extent / tile) for extent, tile in zip(self._extents, tiles, strict=True))
        waves, at_once = math.ceil(workgroups / target.cores), max(512 // threads, 1)
        microseconds = (busy * waves + waiting * math.ceil(waves / at_once)) / speeds.cycles_per_microsecond
        steps = target.max_iterations // (iterations + 2) if 4 * words <= target.workgroup_bytes else 0
        longest = math.ceil(_LAUNCH_MICROSECONDS * speeds.dispatch / _Speeds().dispatch / microseconds)
        steps = min(steps, longest if self._keeps_state else 1)
        if steps and isinstance(total := self._body.step.steps, int):
            steps = math.ceil(total / math.ceil(total / steps))
        loading = held * waves / speeds.device_words / speeds.cycles_per_microsecond
        microseconds += (speeds.dispatch + loading) / max(steps, 1)
        return microseconds, Schedule(self._keeps_state, tiles, threads, shares, steps)

    def _shares(self, tiles: tuple[int, ...], threads: int) -> Iterator[tuple[Share, _Cost]]:
        """The sums divide the registers by the weights that they read, and the spare memory equally."""
        shapes = [tuple(map(int, tile_shape(stage, self._axes, tiles))) for stage in self._stages]
        pairs = list(zip(self._stages, shapes, strict=True))
        sums = {stage: Sums.of(stage.node, shape) for stage, shape in pairs if stage.is_sum}
        others = {stage: self._elements(stage, math.prod(shape), threads) for stage, shape in pairs if not stage.is_sum}
        spare = self._target.workgroup_bytes // 4 - sum(cost.words for _, cost in others.values())
        weights = {stage: sum(_operand_words(own, self._invariant(stage))) for stage, own in sums.items()}
        registers = self._speeds.registers * 256 // max(threads, 256) - _WORKING_REGISTERS
        for stage in self._stages:
            if stage in others:
                yield others[stage]
                continue
            portion = weights[stage] / max(sum(weights.values()), 1)
            width = stage.node.dtype.wide.bits // 32
            room = _Room(threads, int(registers * portion) // width, spare // len(sums) // width, self._keeps_state)
            share, cost = _best_share(sums[stage], self._invariant(stage), stage.operations, room, self._speeds)
            yield share, cost._replace(words=_padded(cost.words * width))

    def _invariant(self, stage: Stage) -> tuple[bool, ...]:
        """For each side of a Contract, whether it is the same at every step."""
        return tuple(x not in self._body for x in stage.node.inputs) if isinstance(stage.node, Contract) else ()

    def _elements(self, stage: Stage, count: int, threads: int) -> tuple[Share, _Cost]:
        speeds, is_write = self._speeds, isinstance(stage.node, Write)
        lanes = min(math.ceil(count / threads), max(speeds.loads // stage.operations, 1))
        passes = math.ceil(count / (threads * lanes))
        copies = 0 if is_write else 2 if self._keeps_state and not stage.level else 1
        words = _padded(copies * count * stage.node.dtype.wide.bits // 32)
        if self._keeps_state and not stage.level:
            return Share(lanes), _Cost(0, 0, words, passes)
        is_far = is_write or not stage.level
        moved = count * len(stage.nodes) / (speeds.device_words if is_far else speeds.local_words)
        busy = moved + 5 * max(count, min(threads, 32)) * stage.operations / speeds.instructions
        loads = speeds.load * (passes - 1 if stage.level else passes) if is_far else 0
        waiting = speeds.barrier + loads + passes * stage.operations * speeds.function
        return Share(lanes), _Cost(busy, waiting, words, passes + 1)


class _Room(NamedTuple):
    """What one sum may use."""

    threads: int
    registers: int
    words: int
    keeps_weights: bool


def _padded(words: int) -> int:
    """Each array counts against the limit in whole vectors."""
    return words + -words % 4


def _operand_words(sums: Sums, wanted: Sequence[bool]) -> list[int]:
    return [sums.batch * sums.depth * size for size in itertools.compress((sums.rows, sums.columns), wanted)]


@functools.lru_cache(maxsize=1 << 12)
def _best_share(
    sums: Sums, invariant: tuple[bool, ...], operations: int, room: _Room, speeds: _Speeds
) -> tuple[Share, _Cost]:
    """`invariant` is empty for a Reduce."""
    heights = [size for size in (1, 2, 4, 8) if sums.rows % size == 0]
    widths = [size for size in ((1, 2, 3, 4) if invariant else (1,)) if sums.columns % size == 0]
    costed = []
    for rows, columns in itertools.product(heights, widths):
        most = min(room.threads * rows * columns // sums.results, room.words // sums.results, _MAX_PARTS)
        parts = _largest_divisor(sums.depth, most)
        share = _with_depth(Share(columns, rows, parts), sums, invariant, room, speeds)
        costed.append((share, _sum_cost(share, sums, invariant, operations, room, speeds)))
    return min(costed, key=lambda pair: pair[1].busy + pair[1].waiting)


def _largest_divisor(number: int, most: int) -> int:
    return next((k for k in range(min(most, number), 1, -1) if number % k == 0), 1)


def _with_depth(share: Share, sums: Sums, invariant: tuple[bool, ...], room: _Room, speeds: _Speeds) -> Share:
    """With as many terms' weights in registers as fit, if a thread has only one share of the results."""
    length, run = sums.depth // share.parts, sums.run(share.parts)
    each = sum(itertools.compress((share.rows, share.columns), invariant))
    held = 0
    if each and sums.results * share.parts <= room.threads * share.rows * share.columns:
        free = room.registers - share.rows * share.columns
        held = min(length, max(free, 0) // each // run * run)
        held = held if room.keeps_weights or (held == length and held * each <= 4 * speeds.loads) else 0
    most = speeds.loads // run if invariant and not held else 1
    return share._replace(held=held, unrolled=run * _largest_divisor((length - held) // run, most))


def _sum_cost(
    share: Share, sums: Sums, invariant: tuple[bool, ...], operations: int, room: _Room, speeds: _Speeds
) -> _Cost:
    columns, rows, parts, held, unrolled = share
    owners, length = sums.results * parts // (rows * columns), sums.depth // parts
    passes, turns = math.ceil(owners / room.threads), (length - held) // unrolled
    # With fewer threads than a core has lanes, the rest are idle.
    lanes = max(owners, min(room.threads, 32) * passes, speeds.instructions)
    arithmetic = lanes * length * rows * columns * (1 if invariant else 4 * operations) / speeds.instructions
    local = sum(itertools.compress((rows, columns), (not x for x in invariant))) if invariant else 1
    reading = owners * length * local / speeds.local_words / (2 if invariant else 1)
    weights = sum(_operand_words(sums, invariant))
    streamed = weights * (length - held) // length
    is_cached = room.keeps_weights and streamed <= speeds.cached_words
    reading += owners * (length - held) * sum(itertools.compress((rows, columns), invariant)) / speeds.local_words
    fetched = 0 if is_cached else streamed if room.keeps_weights else weights
    busy = max(arithmetic + reading / 2, reading, fetched / speeds.device_words)
    latency = speeds.load if streamed and not is_cached else 3 * speeds.function
    waiting = speeds.barrier + passes * turns * latency
    iterations = passes * (turns + 2) + 1
    if parts > 1:
        busy += 2 * parts * max(sums.results, min(room.threads, 32)) / speeds.local_words
        waiting += speeds.barrier + 2 * speeds.function
        iterations += math.ceil(sums.results / room.threads) + 1
    return _Cost(busy, waiting, sums.results * parts, iterations, weights - fetched)
