"""How large products are cut into workgroups, from their shape and the device."""

from __future__ import annotations

import math
from collections.abc import Iterator

from attrs import frozen

from mlgraph.ir.dims import Dim
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Tile
from mlgraph.passes.target import MAX_ITERATIONS, Target

# A product with no more rows than this is bound by reading its weights, and runs as a reduction.
FEW_ROWS = 4
# Sums longer than this are always split, which bounds both a thread's loop and its rounding error.
MAX_DEPTH = 32_768


@frozen
class _Candidate:
    tile: Tile
    # The share of a core's peak that the inner loop reaches, and how many workgroups it takes to reach it.
    efficiency: float
    residents: int


_CANDIDATES = (
    _Candidate(Tile(128, 128, 16, 8, 8), 1.0, 1),
    _Candidate(Tile(128, 128, 8, 8, 8), 0.9, 1),
    _Candidate(Tile(128, 64, 16, 8, 8), 0.92, 2),
    _Candidate(Tile(64, 64, 16, 8, 4), 0.8, 2),
    _Candidate(Tile(64, 32, 16, 4, 4), 0.6, 2),
    _Candidate(Tile(32, 64, 16, 4, 4), 0.6, 2),
    _Candidate(Tile(32, 32, 16, 4, 4), 0.5, 4),
)
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# In units of the time that one core takes for one multiply-add at its peak.
_STEP_LATENCY = 60_000
_WORKGROUP_LATENCY = 200_000
_DISPATCH_LATENCY = 400_000
_TRANSFER = 10


def _matrix_candidates(side: int) -> Iterator[_Candidate]:
    for rows, columns, own_rows, own_columns, efficiency in (
        (8, 8, 4, 2, 4.0),
        (8, 4, 2, 2, 3.0),
        (4, 4, 2, 2, 2.2),
        (2, 2, 1, 1, 1.0),
    ):
        yield _Candidate(
            Tile(rows * side, columns * side, 32, own_rows * side, own_columns * side, side), efficiency, 2
        )


def workgroup_bytes(tile: Tile) -> int:
    if tile.matrix_side:
        operands = sum(2 * (outer + 8) * (tile.depth + 8) for outer in (tile.rows, tile.columns))
        subgroups = tile.rows // tile.thread_rows * (tile.columns // tile.thread_columns)
        return operands + 4 * subgroups * tile.matrix_side * (tile.thread_columns + 4)
    return (tile.rows + tile.columns + 8) * tile.depth * 4


def contraction_tile(
    target: Target, batch: int, rows: int, columns: int, depth: int, may_split: bool, is_float16: bool
) -> tuple[Tile, int]:
    """The tile, and the number of parts in which to sum the depth."""
    if target.is_software:
        thread_rows = 16 if rows >= 12 else 4
        return Tile(thread_rows, 32, 4, thread_rows, 4), 1

    candidates: tuple[_Candidate, ...] = _CANDIDATES
    if is_float16 and target.matrix_side:
        candidates = tuple(_matrix_candidates(target.matrix_side))

    def cost(candidate: _Candidate, splits: int) -> float:
        tile = candidate.tile
        workgroups = batch * splits * math.ceil(rows / tile.rows) * math.ceil(columns / tile.columns)
        each_core = math.ceil(workgroups / target.cores)
        steps = math.ceil(depth / splits / tile.depth)
        arithmetic = tile.rows * tile.columns * tile.depth / candidate.efficiency
        step = max(each_core * arithmetic, arithmetic * candidate.residents * 0.7, _STEP_LATENCY)
        partial_sums = batch * splits * rows * columns * _TRANSFER * 2 / target.cores
        return steps * step + _WORKGROUP_LATENCY + (_DISPATCH_LATENCY + partial_sums if splits > 1 else 0)

    options = [
        (candidate, splits)
        for candidate in candidates
        for splits in _SPLITS
        if workgroup_bytes(candidate.tile) <= target.workgroup_bytes
        and (splits == 1 or (may_split and depth >= splits * 32))
    ]
    candidate, splits = min(options, key=lambda option: cost(*option))
    return candidate.tile, splits


@frozen
class AttentionTile:
    """A workgroup's queries and the keys of one step. `across` threads share each four queries."""

    queries: int
    keys: int
    across: int

    def quads(self, depth: int, width: int) -> tuple[int, int, int]:
        """The vec4s of workgroup memory for queries, for keys and then weights, and for maxima and then values."""
        depth_quads, width_quads = math.ceil(depth / 4), math.ceil(width / 4)
        weights, maxima = self.keys * self.queries // 4, self.across * self.queries // 4
        return self.queries * depth_quads, max(self.keys * depth_quads, weights), max(self.keys * width_quads, maxima)


_ATTENTION_TILES = (
    AttentionTile(64, 64, 8),
    AttentionTile(32, 64, 16),
    AttentionTile(32, 32, 8),
    AttentionTile(16, 16, 8),
    AttentionTile(8, 8, 8),
)
_MAX_HEAD_SIZE = 160
# As many as one token has for a head of keys that its query heads share.
_FEW_QUERIES = 8


def _fitting_attention_tiles(target: Target, depth: int, width: int) -> list[AttentionTile]:
    return [tile for tile in _ATTENTION_TILES if 16 * sum(tile.quads(depth, width)) <= target.workgroup_bytes]


def head_fits(target: Target, depth: int, width: int) -> bool:
    return max(depth, width) <= _MAX_HEAD_SIZE and bool(_fitting_attention_tiles(target, depth, width))


def keys_fit(target: Target, guards: Guards, queries: Dim, keys: Dim) -> bool:
    """A software kernel loops once a key, and a tiled one at most eight times.

    For a few queries, very many keys are better spread over the whole device by separate kernels.
    """
    if target.is_software:
        return guards.decide(keys <= MAX_ITERATIONS)
    return guards.decide(keys <= (4096 if guards.decide(queries <= _FEW_QUERIES) else MAX_ITERATIONS // 8))


def choose_attention_tile(
    target: Target, guards: Guards, heads: Dim, queries: Dim, depth: int, width: int
) -> AttentionTile:
    """The largest tile that fits in workgroup memory and still gives every core work."""
    if target.is_software:
        return AttentionTile(queries=8, keys=1, across=1)
    if guards.decide(queries <= _FEW_QUERIES):
        return AttentionTile(queries=1, keys=128, across=1)
    many_heads, many_queries = guards.bucket(heads, (16,)), guards.bucket(queries, (512, 4096))

    def suits(tile: AttentionTile) -> bool:
        count = math.ceil(many_queries / tile.queries)
        is_worthwhile = many_heads * count >= 2 * target.cores and count * tile.queries <= 1.2 * many_queries
        return tile.queries <= 32 or is_worthwhile

    return next(filter(suits, _fitting_attention_tiles(target, depth, width)))
