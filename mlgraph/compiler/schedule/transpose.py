"""Schedules of elementwise kernels that read along one axis and write along another."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from mlgraph.compiler.access import Accesses
from mlgraph.compiler.groups import Group, Stored, shard_count
from mlgraph.ir import build, dims, nodes
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.target import Target

_THREADS = 256
_ACROSS = 8
_ROWS = 4
# With fewer elements, caches hide the order. With a shorter side, neighbouring threads cover it anyway.
_LEAST_COUNT = 1 << 14
_LEAST_SIDE = 8
# A kernel with more members than this takes one row a thread, to stay quick to compile.
_MOST_MEMBERS = 24


class Tile(NamedTuple):
    """The output is seen as a matrix, with the axes after `axis` as its width. Loads run down, and stores across."""

    axis: int
    # A workgroup's threads.
    down: int
    across: int
    # A thread's elements.
    rows: int
    lanes: int


def choose(group: Group, stored: Mapping[Node, Stored], target: Target, guards: Guards) -> Tile | None:
    """None if the kernel does as well in the order of its output."""
    count, space = dims.product(group.space), group.space
    if group.anchor is not None or (count < _LEAST_COUNT) is True:
        return None
    # Which input is the largest is not worth a guard.
    axis = _read_axis(group, Accesses(group.members, stored, Guards(guards.sizes)))
    if axis is None:
        return None
    columns = dims.product(space[axis + 1 :])
    if not all(map(guards.decide, (count >= _LEAST_COUNT, columns >= 2 * _LEAST_SIDE, space[axis] >= _LEAST_SIDE))):
        return None
    if shard_count(stored[group.root].nbytes, target, guards) > 1:  # a tile might reach more shards than can be bound
        return None
    bits = [stored[node].dtype.bits for node in group.outputs]
    lanes = max(math.gcd(dims.alignment(columns), 2 if max(bits) == 64 else 4), 32 // min(bits))
    is_long = len(group.members) > _MOST_MEMBERS or any(isinstance(x, nodes.Reduce) for x in group.members)
    return Tile(axis, _THREADS // _ACROSS, _ACROSS, 1 if is_long else _ROWS, lanes)


def _read_axis(group: Group, accesses: Accesses) -> int | None:
    """The axis along which an operand lies in memory, if it is not the output's last."""
    origin = (0,) * len(group.space)
    axes = [axis for axis, size in enumerate(group.space) if size != 1]
    if len(axes) < 2:
        return None
    first, *others, last = (
        group.index_in(group.root, index) for index in (origin, *(build.replace(origin, axis, 1) for axis in axes))
    )
    for x in _operands(group):
        if accesses.main(x, first) != accesses.main(x, last) and not accesses.are_neighbours(x, first, last):
            for axis, index in zip(axes, others, strict=False):
                if accesses.are_neighbours(x, first, index):
                    return axis
    return None


def _operands(group: Group) -> list[Node]:
    """What the kernel's last run of arithmetic reads, each at the index of the result."""
    found, pending = {}, [group.root]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = node in group.members and isinstance(node, nodes.Map | nodes.Materialize)
            pending += node.inputs if found[node] else ()
    return [node for node, is_arithmetic in found.items() if not is_arithmetic]
