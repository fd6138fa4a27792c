"""Schedules of running sums and products."""

from __future__ import annotations

import math
from typing import NamedTuple

from mlgraph.compiler.groups import scans_in_quads
from mlgraph.ir import dims
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Scan
from mlgraph.target import Target

_THREADS = 256
_SOFTWARE_BLOCK = 256
_LANES = 8
# Each round of sharing a team's totals reaches this many times as far back.
RADIX = 4


class Schedule(NamedTuple):
    """A `team` of threads walks each line, and a workgroup has several `teams`."""

    team: int
    teams: int
    # The elements along the line that a thread takes at each step.
    lanes: int
    # The neighbouring lines that it takes together, where they lie side by side in memory.
    columns: int
    # The elements along the line that it loads and stores as one vector.
    width: int


def candidates(node: Scan, target: Target) -> list[Schedule]:
    """The smallest team first."""
    inner = dims.product(node.shape[node.axis + 1 :])
    columns, width = math.gcd(dims.alignment(inner), 4), 4 if inner == 1 and scans_in_quads(node) else 1
    if target.is_software:
        return [Schedule(1, 64, width, columns, width)]
    # Enough neighbouring lines to read whole cache lines.
    least_teams = min(1 << (inner // columns - 1).bit_length(), 32 // columns) if isinstance(inner, int) else 32
    teams = [_THREADS >> k for k in range(_THREADS.bit_length()) if _THREADS >> k >= least_teams]
    return [Schedule(_THREADS // count, count, _LANES if width > 1 else 4, columns, width) for count in teams]


def choose(node: Scan, target: Target, guards: Guards) -> Schedule:
    """The smallest team that takes a line, or a block of one, in one step."""
    *smaller, largest = candidates(node, target)
    length = guards.bucket(node.block or node.shape[node.axis], (32, 256, 4096)) if smaller else 0
    return next((schedule for schedule in smaller if schedule.team * schedule.lanes >= length), largest)


def block_length(node: Scan, target: Target, guards: Guards) -> int | None:
    """The blocks in which to cut lines that are too long or too few, at the cost of reading them twice. Else None."""
    length, (team, teams, lanes, columns, _) = node.shape[node.axis], candidates(node, target)[-1]
    if target.is_software:
        return None if guards.decide(length <= _SOFTWARE_BLOCK) else _SOFTWARE_BLOCK
    step, lines = team * lanes, dims.product(node.shape[: node.axis] + node.shape[node.axis + 1 :])
    if guards.decide(length <= 8 * step):
        return None
    is_busy = guards.decide(length <= 256 * step) and guards.decide(lines >= target.cores * teams * columns)
    return None if is_busy else 2 * step
