"""Schedules of sorts, of selections of the first few, and of the scatters that sort their updates."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mlgraph.ir.dims import MAX_SIZE, Dim
from mlgraph.ir.guards import Guards
from mlgraph.target import Target

# One thread combines up to this many updates of a scatter. More are first totalled in blocks.
LONGEST_SEGMENT = 256
SEGMENT_BLOCK = 64
# Runs to a merge, and up to how many records for each core that is quickest.
_WIDE_MERGES = ((16, 256), (4, 2048))
# The threads that search together for each end of a workgroup's share.
PROBES = 32


class Tile(NamedTuple):
    """The records that a workgroup merges in its own memory. Both numbers are powers of two."""

    threads: int
    # Those of each thread.
    records: int

    @property
    def size(self) -> int:
        return self.threads * self.records


def candidates(target: Target) -> list[Tile]:
    """The largest first. A record takes 8 bytes, and the tile is padded."""
    return [tile for tile in (Tile(256, 8), Tile(128, 8)) if tile.size * 9 <= target.workgroup_bytes]


def tile_for(run: int, ways: int, target: Target) -> Tile | None:
    """A tile serves a sort's first merge, and any of two runs. In other merges each record searches for its rank."""
    return None if target.is_software or (run > 1 and ways > 2) else candidates(target)[0]


def merges(length: Dim, count: Dim, target: Target, guards: Guards) -> Iterator[tuple[int, int]]:
    """For each merge that sorts `count` records in lines of `length`: how long its runs are, and how many it joins."""
    run, ways = 1, 4
    if not target.is_software:
        tile = candidates(target)[0]
        run = min(max(1 << (guards.bucket(length, (32, 256, tile.size)) - 1).bit_length(), tile.records), tile.size)
        yield 1, run
        # Wide merges do more work in fewer dispatches, which pays while the device has cores to spare.
        if guards.decide(length > run):
            ways = next((wide for wide, most in _WIDE_MERGES if guards.decide(count <= target.cores * most)), 2)
    while guards.decide(length > run):
        yield run, min(ways, -(-(length if isinstance(length, int) else MAX_SIZE) // run))
        run *= ways


def selection_block(length: Dim, wanted: Dim, count: Dim, target: Target, guards: Guards) -> int | None:
    """The blocks in which to look for the first `wanted` of each line. None if it is as quick to sort all `count`.

    A key for each block is sorted, and then `wanted` whole blocks. Those are least in sum when they are equal.
    """
    if not guards.decide(length >= 16 * wanted):
        return None
    if not target.is_software and guards.decide(count <= target.cores * 128):
        return None
    sizes = [1 << k for k in range(10, 2, -1 if isinstance(length, int) else -2)]
    return next((block for block in sizes if guards.decide(wanted * block * block <= 2 * length)), 4)
