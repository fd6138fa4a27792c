"""Schedules of kernels whose threads share nothing: maps, in-place writes, short scans, and the steps of a sort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlgraph.compiler.groups import Group
from mlgraph.ir import dims, nodes
from mlgraph.ir.dtypes import DataType
from mlgraph.target import Target

# A scan is done in blocks of this length, one a thread.
SCAN_BLOCK = 64
_SMALL_COUNT = 4096


class Schedule(NamedTuple):
    threads: int
    # The neighbouring elements that a thread takes at once.
    lanes: int


def candidates(group: Group, outputs: Sequence[DataType], target: Target) -> list[Schedule]:
    """The fewest lanes first. A thread must store whole words."""
    least = max(32 // min(dtype.bits for dtype in outputs), 1)
    if isinstance(group.anchor, nodes.Scan):
        lanes = [count for count in (1, 4) if dims.alignment(group.root.shape[-1]) % count == 0]
    elif group.anchor is None:
        lanes = sorted({least, max(least, 2 if max(dtype.bits for dtype in outputs) == 64 else 4)})
    else:
        lanes = [least]
    return [Schedule(64 if target.is_software else 128, count) for count in lanes]


def choose(group: Group, outputs: Sequence[DataType], target: Target) -> Schedule:
    """Vectors, unless a small tensor's rows would make each lane work out an index of its own."""
    count, last = dims.product(group.space), dims.product(group.space[-1:])
    is_small = isinstance(count, int) and count < _SMALL_COUNT and dims.alignment(last) % 4 != 0
    return candidates(group, outputs, target)[0 if is_small else -1]


def merge_ways(target: Target) -> int:
    """How many sorted runs one step of a sort joins. Wider merges do more work in fewer dispatches."""
    return 4 if target.is_software else 16
