"""Schedules of elementwise kernels that read along one axis and write along another."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mlgraph.compiler.access import Accesses
from mlgraph.compiler.groups import Group, Stored, shard_count
from mlgraph.ir import dims, nodes, views
from mlgraph.ir.dims import Dim
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.target import Target

_THREADS = 256
_ROWS = 4
# With fewer elements, caches hide the order. With a shorter side, neighbouring threads cover it anyway.
_LEAST_COUNT = 1 << 14
_LEAST_SIDE = 8
# A kernel with more members than this takes one row a thread, to stay quick to compile.
_MOST_MEMBERS = 24


class Tile(NamedTuple):
    """The output is seen as a matrix of this `width`. Loads run down it, and stores across."""

    width: Dim
    # A workgroup's threads.
    down: int
    across: int
    # A thread's elements.
    rows: int
    lanes: int


def choose(group: Group, stored: Mapping[Node, Stored], target: Target, guards: Guards) -> Tile | None:
    """None if the kernel does as well in the order of its output."""
    count = dims.product(group.space)
    if group.anchor is not None or (count < _LEAST_COUNT) is True:
        return None
    # Which input is the largest is not worth a guard.
    width = _width(group, Accesses(group.members, stored, Guards(guards.sizes)))
    if width is None or not guards.decide(count >= _LEAST_COUNT) or not guards.decide(width >= 2 * _LEAST_SIDE):
        return None
    if shard_count(stored[group.root].nbytes, target, guards) > 1:  # a tile might reach more shards than can be bound
        return None
    bits = [stored[node].dtype.bits for node in group.outputs]
    lanes = max(math.gcd(dims.alignment(width), 2 if max(bits) == 64 else 4), 32 // min(bits))
    is_long = len(group.members) > _MOST_MEMBERS or any(isinstance(x, nodes.Reduce) for x in group.members)
    across = 8 if lanes >= 4 else 16
    return Tile(width, _THREADS // across, across, 1 if is_long else _ROWS, lanes)


def _width(group: Group, accesses: Accesses) -> Dim | None:
    """How far apart in the output lie the neighbours of an operand that is not read in order, if there is one."""
    count = dims.product(group.space)

    def at(offset: Dim) -> views.Index:
        return group.index_in(group.root, views.unflatten(offset, group.space))

    for x in _operands(group):
        if accesses.distance(x, at(0), at(1)) in (-1, 0, 1):
            continue
        read = accesses.main(x, at(dims.variable("offset", 0, count - 1)))
        for width in _divisors(read[0] if read else 0):
            run = [at(row * width) for row in range(_LEAST_SIDE)]
            if dims.exact_quotient(count, width) is not None and all(
                accesses.are_neighbours(x, *pair) for pair in itertools.pairwise(run)
            ):
                return width
    return None


def _divisors(offset: Dim) -> Iterator[Dim]:
    """What the output's offset is divided by to give an operand's. After a reshape, only these tell of its axes."""
    for atom in (atom for indices in dims.by_index(offset) for atom in indices):
        if atom.kind in ("//", "%"):
            yield from _divisors(atom.operands[0])
            yield atom.operands[1]


def _operands(group: Group) -> list[Node]:
    """What the kernel's last run of arithmetic reads, each at the index of the result."""
    found, pending = {}, [group.root]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = node in group.members and isinstance(node, nodes.Map | nodes.Materialize)
            pending += node.inputs if found[node] else ()
    return [node for node, is_arithmetic in found.items() if not is_arithmetic]
