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
# From this many elements, the rate at which workgroups start can limit a kernel, so each is given more to do.
_LARGE_COUNT = 1 << 20
# The elements from which vectors along a named axis gain more than another variant costs.
ALIGNED_COUNT = 1 << 22
# More members than this, written out for every lane of 16 bytes, would be slow to compile.
_FEW_MEMBERS = 12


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
    if target.is_software or (dims.product(group.space) < _LARGE_COUNT) is True:
        return [Schedule(64 if target.is_software else 128, count) for count in lanes]
    if group.anchor is None and group.root.is_static and _is_plain(group):
        lanes.append(max(lanes[-1], 128 // _widest(group, outputs)))
    return [Schedule(256, count) for count in dict.fromkeys(lanes)]


def _is_plain(group: Group) -> bool:
    return len(group.members) <= _FEW_MEMBERS and not any(isinstance(x, nodes.Reduce) for x in group.members)


def _widest(group: Group, outputs: Sequence[DataType]) -> int:
    """The bits of the widest type that is stored, or loaded from a large tensor."""
    sources = (x for member in group.members for x in member.inputs if x not in group.members)
    return max(x.bits for x in [*outputs, *(x.dtype for x in sources if (x.count < _LARGE_COUNT) is not True)])


def _is_long(group: Group) -> bool:
    """Whether each element reduces a whole row of its own in line. Four of those would share no load."""
    rows = (x for x in group.members if isinstance(x, nodes.Reduce) and x.axes == (x.rank,))
    return any(reduced_length(x) == MAX_UNROLLED for x in rows)


def choose(group: Group, outputs: Sequence[DataType], target: Target) -> Schedule:
    """Vectors, unless each lane has its own index in a small or a sampled tensor."""
    count, last = dims.product(group.space), dims.product(group.space[-1:])
    is_small = isinstance(count, int) and count < _SMALL_COUNT
    sums = [x for x in group.members if isinstance(x, nodes.Reduce) and reduced_length(x) >= _MANY_TERMS]
    is_sampled = bool(sums) and any(isinstance(x, nodes.Gather) for x in group.members)
    is_scalar = (is_small or is_sampled) and dims.alignment(last) % 4
    return candidates(group, outputs, target)[0 if is_scalar else -1]
