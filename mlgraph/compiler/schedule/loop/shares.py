"""What each thread takes of one phase of a loop's kernel, and what that costs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from mlgraph.compiler.loops import Body, Phase, Residence, depth_of
from mlgraph.compiler.schedule.loop.speeds import Speeds
from mlgraph.ir import dims
from mlgraph.ir.nodes import Contract, Write

_MAX_PARTS = 32
_MAX_SUMS = 32
# The threads that a GPU runs as one, however few have work.
_LOCKSTEP = 32
# The instructions of an average function.
INSTRUCTIONS = 5


class Share(NamedTuple):
    """Rows and columns of a sum's results. Of any other phase, `columns` elements."""

    columns: int
    rows: int = 1
    # The threads that share each sum.
    parts: int = 1
    # Of a thread's terms, those whose weights are loaded once a launch, and how many of the rest are written in line.
    held: int = 0
    unrolled: int = 1
    # The terms whose streamed side is loaded as the step begins.
    early: int = 0


class Cost(NamedTuple):
    """Of one workgroup at one step. A core overlaps the waiting of its workgroups, but not their work."""

    busy: float
    waiting: float
    # Of workgroup memory.
    words: int
    iterations: int
    # The words that it loads only once a launch.
    held: int = 0


class Room(NamedTuple):
    """What a phase may use."""

    threads: int
    keeps_state: bool
    registers: int = 0
    words: int = 0


class Sums(NamedTuple):
    """A workgroup's part of a Contract or a Reduce. The latter has no `sides`."""

    batch: int
    rows: int
    columns: int
    depth: int
    sides: tuple[Residence, ...]
    operations: int
    # The words of one result.
    width: int

    @classmethod
    def of(cls, body: Body, phase: Phase, shape: Sequence[int]) -> Sums:
        node, batch, rows = phase.node, 0, 0
        sides: tuple[Residence, ...] = ()
        if isinstance(node, Contract):
            batch, rows = node.batch_rank, node.inputs[0].rank - node.depth_rank
            sides = tuple(map(body.residence, node.inputs))
        extents = math.prod(shape[:batch]), math.prod(shape[batch:rows]), math.prod(shape[rows:])
        return cls(*extents, int(dims.product(depth_of(node))), sides, phase.operations, node.dtype.wide.bits // 32)

    @property
    def results(self) -> int:
        return self.batch * self.rows * self.columns

    def run(self, parts: int) -> int:
        """How many neighbouring terms a part takes before the next has its turn."""
        return math.gcd(self.depth // parts, 4)

    def per_term(self, rows: int, columns: int, residence: Residence) -> int:
        """The words that so many rows and columns read from one kind of place."""
        return self.width * sum(itertools.compress((rows, columns), (side is residence for side in self.sides)))

    def read(self, residence: Residence) -> int:
        return self.batch * self.depth * self.per_term(self.rows, self.columns, residence)


def of_elements(body: Body, phase: Phase, count: int, room: Room, speeds: Speeds) -> tuple[Share, Cost]:
    lanes = min(math.ceil(count / room.threads), max(speeds.loads // phase.operations, 1))
    rounds, words = math.ceil(count / (room.threads * lanes)), count * phase.node.dtype.wide.bits // 32
    if phase.node in body.states and room.keeps_state:
        return Share(lanes), Cost(0, 0, _in_vectors(2 * words), rounds, words)
    if phase.node in body.states:
        waiting = speeds.barrier + rounds * speeds.load
        return Share(lanes), Cost(words / speeds.device_words, waiting, _in_vectors(words), rounds + 1)
    kept = {write for state, write in body.states.items() if room.keeps_state and body.alternates(state)}
    stored = sum(isinstance(node, Write) and node not in kept for node in phase.nodes)
    busy = INSTRUCTIONS * max(count, min(room.threads, _LOCKSTEP)) * phase.operations / speeds.instructions
    busy += words * (stored / speeds.device_words + 2 / speeds.local_words)
    waiting = speeds.barrier + (rounds - 1) * speeds.load + rounds * phase.operations * speeds.function
    return Share(lanes), Cost(busy, waiting, 0 if isinstance(phase.node, Write) else _in_vectors(words), rounds + 1)


@functools.lru_cache(maxsize=1 << 12)
def of_sums(sums: Sums, room: Room, speeds: Speeds) -> tuple[Share, Cost]:
    """The fastest block of results for a thread, with as many parts as there are threads and memory for."""
    heights = [size for size in (1, 2, 4, 8) if sums.rows % size == 0]
    widths = [size for size in ((1, 2, 3, 4, 6, 8) if sums.sides else (1,)) if sums.columns % size == 0]
    shares = []
    for rows, columns in (pair for pair in itertools.product(heights, widths) if math.prod(pair) <= _MAX_SUMS):
        most = min(room.threads * rows * columns, room.words // sums.width) // sums.results
        shares.append(_filled(Share(columns, rows, _divisor(sums.depth, min(most, _MAX_PARTS))), sums, room, speeds))
    costed = ((share, _cost(share, sums, room, speeds)) for share in shares)
    return min(costed, key=lambda pair: pair[1].busy + pair[1].waiting)


def _filled(share: Share, sums: Sums, room: Room, speeds: Speeds) -> Share:
    """With as much loaded ahead as registers allow, which is possible only if a thread has a single block."""
    columns, rows, parts, *_ = share
    length, run = sums.depth // parts, sums.run(parts)
    is_single = sums.results * parts <= room.threads * rows * columns
    fixed, streamed = (sums.per_term(rows, columns, place) for place in (Residence.FIXED, Residence.STREAMED))
    held = 0
    if fixed and is_single:
        held = min(length, max(room.registers - rows * columns * sums.width, 0) // fixed // run * run)
        held = held if room.keeps_state or (held == length and held * fixed <= 4 * speeds.loads) else 0
    unrolled = run * _divisor((length - held) // run, speeds.loads // run if sums.sides and not held else 1)
    is_early = is_single and length - held <= unrolled and 0 < length * streamed <= speeds.loads
    return share._replace(held=held, unrolled=unrolled, early=length if is_early else 0)


def _cost(share: Share, sums: Sums, room: Room, speeds: Speeds) -> Cost:
    columns, rows, parts, held, unrolled, early = share
    blocks, length = sums.results * parts // (rows * columns), sums.depth // parts
    rounds, turns = math.ceil(blocks / room.threads), (length - held) // unrolled
    lanes = max(blocks, min(room.threads, _LOCKSTEP) * rounds, speeds.instructions)
    arithmetic = lanes * length * rows * columns * (1 if sums.sides else INSTRUCTIONS * sums.operations)
    local, fixed, streamed = (sums.per_term(rows, columns, place) for place in Residence)
    words = length * (local + streamed if sums.sides else 1) + (length - held) * fixed
    reading = blocks * words / speeds.local_words

    weights = sums.read(Residence.FIXED)
    missed = weights * (length - held) // length if room.keeps_state else weights
    missed = 0 if room.keeps_state and missed <= speeds.cached_words else missed
    fetching = (missed + sums.read(Residence.STREAMED)) / speeds.device_words
    busy = max(arithmetic / speeds.instructions + reading / 2, reading, fetching)
    is_far = missed or (streamed and not early)
    waiting = speeds.barrier + rounds * max(turns, bool(streamed)) * (speeds.load if is_far else 3 * speeds.function)
    if missed:
        loaded = length - held if room.keeps_state else length
        waiting += rounds * loaded * fixed / math.gcd(columns, 4) * speeds.next_load
    iterations = rounds * (turns + 2) + 1
    if parts > 1:
        busy += 2 * parts * max(sums.results, min(room.threads, _LOCKSTEP)) / speeds.local_words
        waiting += speeds.barrier + 2 * speeds.function
        iterations += math.ceil(sums.results / room.threads) + 1
    return Cost(busy, waiting, _in_vectors(sums.results * parts * sums.width), iterations, weights - missed)


def _divisor(number: int, most: int) -> int:
    """The greatest that is at most `most`, or else 1."""
    return next((k for k in range(min(most, number), 1, -1) if number % k == 0), 1)


def _in_vectors(words: int) -> int:
    """What an array counts for against the limit on workgroup memory."""
    return words + -words % 4
