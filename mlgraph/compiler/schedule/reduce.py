"""Schedules of reductions, and of rows that are normalised by their own reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from mlgraph.compiler.access import Accesses
from mlgraph.compiler.groups import Group, reduced_length, reduces_in_quads
from mlgraph.ir import dims, views
from mlgraph.ir.broadcasts import varying_axes
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Reduce
from mlgraph.ir.reductions import multiplication
from mlgraph.target import Target

_MAX_THREADS = 256
# Elements that a thread handles without a loop.
_MAX_UNROLLED = 32
# A product that would leave a core fewer threads than this gives each thread less to do.
_BUSY_THREADS = 256
# The parts of a team that one round combines.
RADIX = 8


class Problem(NamedTuple):
    rows: Dim
    length: Dim
    # Whether neighbours in memory belong to neighbouring rows, rather than to one row.
    is_across: bool
    # The size of the elements that it mostly reads along its rows. Smaller ones come more to a load.
    bits: int
    # Whether a thread is to take four neighbouring rows, which then share the vector that multiplies them.
    takes_quads: bool = False
    # How many it reads, with every named size of its result taken as 1, and for one vector.
    elements: Dim = 0
    # Whether it multiplies several matrices at once, as a gate and what it gates.
    is_joint: bool = False
    # How many vectors multiply the same matrix.
    vectors: Dim = 1
    # The bytes of a thread's totals: for each of its rows, and for those that all its rows share.
    total_bytes: tuple[int, int] = (4, 0)

    @classmethod
    def of(cls, group: Group, accesses: Accesses, outputs: Sequence[DataType]) -> Problem:
        node = max(group.reductions, key=lambda x: not group.row_statistics and _has_two_operands(x))
        (source,) = node.inputs
        origin = (0,) * source.rank
        next_row = views.interleave(views.unflatten(1, node.shape), (0,) * len(node.axes), node.axes)
        stores_packed_rows = bool(group.row_statistics) and any(dtype.bits < 32 for dtype in outputs)
        is_across = not stores_packed_rows and node.count != 1 and accesses.are_neighbours(source, origin, next_row)
        access = accesses.main(source, origin)
        bits = 32 if access is None or is_across or group.row_statistics else min(access[1].bits, 32)
        is_narrow = min(bits, *(dtype.bits for dtype in outputs)) < 32
        takes_quads = is_narrow and not group.row_statistics and reduces_in_quads(node)

        def total_bytes(*, is_shared: bool) -> int:
            return sum(max(x.dtype.bits // 8, 4) for x in group.reductions if is_same_across(x) == is_shared)

        vectors = dims.product(node.shape[:-1]) if not group.row_statistics and _has_one_matrix(node) else 1
        return cls(
            node.count,
            reduced_length(node),
            is_across,
            bits,
            takes_quads,
            dims.alignment(node.count) // dims.alignment(vectors) * reduced_length(node),
            sum(map(_has_two_operands, group.reductions)) > 1,
            vectors,
            (total_bytes(is_shared=False), total_bytes(is_shared=True)),
        )


class Schedule(NamedTuple):
    """A `team` of threads shares each row, and a workgroup has several `teams`."""

    # Whether neighbouring threads take neighbouring rows, or else neighbouring parts of one.
    is_across: bool
    row_lanes: int
    column_lanes: int
    team: int
    teams: int
    # The steps along a row that are written out in line. A short row is then loaded once, and stays in registers.
    unrolled: int
    # The vectors for which a team takes its rows of a matrix.
    vector_lanes: int = 1

    @property
    def lanes(self) -> int:
        return self.row_lanes * self.vector_lanes

    @property
    def radix(self) -> int:
        """With many lanes, a round has work for every member even if each combines more parts."""
        return max(RADIX, self.lanes)

    @property
    def stride(self) -> int:
        """From lane to lane in workgroup memory. The gap keeps members that take different lanes in different banks."""
        gap = -(-self.team // self.radix) * (self.teams if self.is_across else 1)
        return self.team * self.teams + (gap if self.lanes > 1 else 0)

    def workgroup_bytes(self, problem: Problem) -> int:
        own, shared = problem.total_bytes
        return 0 if self.team == 1 else self.stride * self.vector_lanes * (self.row_lanes * own + shared)


def candidates(problem: Problem, target: Target, vector_lanes: int = 1) -> list[Schedule]:
    """The smallest team first."""
    if problem.is_across:
        row_lanes, column_lanes = math.gcd(dims.alignment(problem.rows), 4), 1
    else:
        # A load is at most 16 bytes. Without quads, more than 8 lanes would spread the reads of a vector too far.
        most = 128 // problem.bits if problem.takes_quads and not target.is_software else 8 if problem.bits < 32 else 4
        most = min(most, target.profile.registers // (8 if problem.is_joint else 4))
        if vector_lanes > 1:
            most = min(most, 16 if target.profile.registers >= 256 else 8)
        while (
            most > 8
            and isinstance(problem.elements, int)
            and problem.elements < 4 * most * _BUSY_THREADS * target.cores
        ):
            most //= 2
        row_lanes, column_lanes = 4 if problem.takes_quads else 1, math.gcd(dims.alignment(problem.length), most)
    lanes = min((row_lanes + vector_lanes - 1) * column_lanes, _MAX_UNROLLED)

    def with_teams(team: int, teams: int) -> Schedule:
        steps, most = (
            dims.ceil_div(problem.length // column_lanes, team),
            max(min(_MAX_UNROLLED, target.profile.registers // 4) // lanes, 1),
        )
        unrolled = steps if isinstance(steps, int) and steps <= most else 1 if team == 1 else min(most, 4)
        return Schedule(problem.is_across, row_lanes, column_lanes, team, teams, unrolled, vector_lanes)

    if target.is_software:
        return [with_teams(1, 8 if isinstance(problem.rows, int) and problem.rows <= 1024 else 32)]
    largest, threads = (64, _MAX_THREADS) if problem.is_across else (_MAX_THREADS, 128 if vector_lanes == 1 else 64)
    listed = (with_teams(1 << k, max(threads >> k, 1)) for k in range(largest.bit_length()))
    return [x for x in listed if x.team >= vector_lanes and x.workgroup_bytes(problem) <= target.workgroup_bytes]


def choose(problem: Problem, target: Target, guards: Guards) -> Schedule:
    """A team that reads whole cache lines and fills the device, but leaves each thread several loads in flight."""
    vector_lanes = _vector_lanes(problem, target, guards)
    listed = candidates(problem, target, vector_lanes)
    if len(listed) == 1:
        return listed[0]
    chunks = problem.length // listed[0].column_lanes
    if not isinstance(chunks, int):
        # One team serves all named lengths that a decoder is likely to meet, so that it never waits for a compiler.
        chunks = 128 if guards.decide(problem.length <= 4096) else 1024
    enough = target.cores * 1024 // guards.bucket(dims.ceil_div(problem.rows, listed[0].lanes), (1024,))
    least = 1 if problem.is_across else min(max(chunks // 6, 8), 32)
    wanted = min(max(enough, least, chunks // 256), chunks // (1 if problem.takes_quads else 2))
    if vector_lanes > 1 and not problem.is_across:
        # So many lanes are dear to combine that each member should take several steps.
        wanted = 128 if chunks > 256 else min(64, chunks)
    return next((schedule for schedule in listed if schedule.team >= wanted), listed[-1])


def _vector_lanes(problem: Problem, target: Target, guards: Guards) -> int:
    """More than four would leave too few threads on a core to hide their loads."""
    most = min(target.profile.registers // (64 if problem.is_joint else 32), 4)
    if target.is_software or problem.vectors == 1:
        return 1
    fitting = (lanes for lanes in (4, 2) if lanes <= most and candidates(problem, target, lanes))
    return next((lanes for lanes in fitting if guards.decide(problem.vectors > lanes // 2)), 1)


def part_length(rows: Dim, length: Dim, target: Target, guards: Guards) -> int | None:
    """The length of the parts in which to reduce a row that is too long for one workgroup. None to leave it whole."""
    if guards.decide(length <= 8192):
        return None
    is_busy = not target.is_software and guards.decide(length <= 65_536) and guards.decide(rows >= target.cores)
    return None if is_busy else 2048


def _has_two_operands(node: Reduce) -> bool:
    """A product with weights, unlike a sum of squares, decides how memory is best read."""
    return (term := multiplication(node)) is not None and term.inputs[0] is not term.inputs[1]


def _has_one_matrix(node: Reduce) -> bool:
    """Whether a product has an operand that varies only along the sum and the result's last axis."""
    term, (source,) = multiplication(node), node.inputs
    if term is None or term.shape != source.shape or not reduces_in_quads(node):
        return False
    return any(varying_axes(x) == {*node.axes, _last_kept_axis(node)} for x in term.inputs)


def is_same_across(node: Reduce) -> bool:
    """Whether the results only repeat along their last axis, which is in whole quads."""
    return reduces_in_quads(node) and _last_kept_axis(node) not in varying_axes(node.inputs[0])


def _last_kept_axis(node: Reduce) -> int:
    return max(axis for axis in range(node.inputs[0].rank) if axis not in node.axes)
