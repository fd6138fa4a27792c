"""Schedules of kernels whose threads share nothing: maps, in-place writes, searches and segments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from mlgraph.compiler.groups import MAX_UNROLLED, Group, reduced_length
from mlgraph.ir import dims, nodes
from mlgraph.ir.dtypes import DataType
from mlgraph.target import Target

_SMALL_COUNT = 4096
_MANY_TERMS = 8


class Schedule(NamedTuple):
    threads: int
    # The neighbouring elements that a thread takes at once.
    lanes: int


def candidates(group: Group, outputs: Sequence[DataType], target: Target) -> list[Schedule]:
    """The fewest lanes first. A thread must store whole words."""
    least = max(32 // min(dtype.bits for dtype in outputs), 1)
    if isinstance(group.anchor, nodes.SegmentReduce):
        lanes = [math.gcd(dims.alignment(group.anchor.shape[-1]), 4)]
    elif group.anchor is None and not _is_long(group):
        lanes = sorted({least, max(least, 2 if max(dtype.bits for dtype in outputs) == 64 else 4)})
    else:
        lanes = [least]
    return [Schedule(64 if target.is_software else 128, count) for count in lanes]


def _is_long(group: Group) -> bool:
    """Whether each element reduces a whole row of its own in line. Four of those would share no load."""
    rows = (x for x in group.members if isinstance(x, nodes.Reduce) and x.axes == (x.rank,))
    return any(reduced_length(x) == MAX_UNROLLED for x in rows)


def choose(group: Group, outputs: Sequence[DataType], target: Target) -> Schedule:
    """Vectors, unless each lane has its own run to reduce, or its own index in a small or a sampled tensor."""
    count, last = dims.product(group.space), dims.product(group.space[-1:])
    is_small = isinstance(count, int) and count < _SMALL_COUNT
    sums = [x for x in group.members if isinstance(x, nodes.Reduce) and reduced_length(x) >= _MANY_TERMS]
    is_sampled = bool(sums) and any(isinstance(x, nodes.Gather) for x in group.members)
    reads_runs = any(x.axes == (x.rank,) and reduced_length(x) == MAX_UNROLLED for x in sums)
    is_scalar = reads_runs or ((is_small or is_sampled) and dims.alignment(last) % 4)
    return candidates(group, outputs, target)[0 if is_scalar else -1]
