"""How large products are cut into workgroups, from their shape and the device."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection

from attrs import evolve, frozen

from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Tile
from mlgraph.target import Target

# A product with no more rows than this is bound by reading its weights, and runs as a reduction.
FEW_ROWS = 4
# Sums longer than this are always split, which bounds both a thread's loop and its rounding error.
MAX_DEPTH = 32_768


# Each tile, and the multiply-adds a microsecond that one core makes with it. All the figures here were fitted to
# timings of a thousand products on an H100, where the choice is on average 3% slower than the best one.
_RATES = {
    Tile(128, 128, 16, 8, 8): 178_000,
    Tile(64, 128, 16, 8, 8): 182_000,
    Tile(128, 64, 16, 8, 8): 174_000,
    Tile(64, 64, 16, 8, 4): 169_000,
    Tile(64, 32, 16, 4, 4): 150_000,
    Tile(32, 64, 32, 4, 4): 141_000,
    Tile(32, 32, 32, 4, 4): 122_000,
}
# The same for matrix units, with a tile's rows and columns, and a subgroup's, counted in matrices.
_MATRIX_RATES = {(8, 8, 4, 2): 736_000, (8, 4, 4, 2): 638_000, (4, 4, 2, 2): 537_000, (4, 2, 1, 2): 400_000}
# Starting and finishing a workgroup costs as much as this much more depth.
_OVERHEAD_DEPTH, _MATRIX_OVERHEAD_DEPTH = 21, 320
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
# In microseconds: waiting for a step's loads, one more dispatch, and one core storing and reloading a partial sum.
_STEP_LATENCY, _DISPATCH, _PARTIAL_SUM = 0.44, 4.0, 9e-5


def workgroup_bytes(tile: Tile) -> int:
    if tile.matrix_side:
        operands = sum(2 * (outer + 8) * (tile.depth + 8) for outer in (tile.rows, tile.columns))
        subgroups = tile.rows // tile.thread_rows * (tile.columns // tile.thread_columns)
        return operands + 4 * subgroups * tile.matrix_side * (tile.thread_columns + 4)
    return (tile.rows + tile.columns + 8) * tile.depth * 4


def contraction_tile(
    target: Target, batch: int, rows: int, columns: int, depth: int, may_split: bool, operands: Collection[DataType]
) -> tuple[Tile, int]:
    """The tile, and the number of parts in which to sum the depth."""
    if target.is_software:
        return _software_tile(batch * rows * columns * depth, rows, columns), 1
    rates, overhead = _RATES, _OVERHEAD_DEPTH
    if all(dtype.bits == 8 for dtype in operands):  # a dot product of two words takes as long as two multiply-adds
        rates = {evolve(tile, packing=4): rate // 2 for tile, rate in _RATES.items()}
    elif all(dtype is DataType.FLOAT16 for dtype in operands) and (side := target.matrix_side):
        rates = {
            Tile(down * side, across * side, 32, own_down * side, own_across * side, side): rate
            for (down, across, own_down, own_across), rate in _MATRIX_RATES.items()
        }
        overhead = _MATRIX_OVERHEAD_DEPTH

    def microseconds(tile: Tile, splits: int) -> float:
        workgroups = batch * splits * math.ceil(rows / tile.rows) * math.ceil(columns / tile.columns)
        steps = math.ceil(depth / splits / tile.step)
        each = tile.rows * tile.columns * (steps * tile.depth + overhead) / rates[tile]
        summing = _DISPATCH + _PARTIAL_SUM * batch * splits * rows * columns / target.cores if splits > 1 else 0
        return math.hypot(math.ceil(workgroups / target.cores) * each, steps * _STEP_LATENCY) + summing

    tiles = [tile for tile in rates if workgroup_bytes(tile) <= target.workgroup_bytes]
    splits = [count for count in _SPLITS if count == 1 or (may_split and depth >= count * 48)]
    return min(itertools.product(tiles, splits), key=lambda option: microseconds(*option))


def plain_tile(target: Target) -> Tile:
    """One that is fair for any shape."""
    return Tile(4, 32, 4, 4, 4) if target.is_software else Tile(64, 64, 16, 8, 4)


def _software_tile(work: int, rows: int, columns: int) -> Tile:
    """Loads are what is slow, so large tiles pay, unless the product is quicker than compiling them."""
    thread_rows = 16 if rows >= 12 and work >= 1 << 20 else 4
    thread_columns = 8 if columns >= 64 and work >= 1 << 24 else 4
    return Tile(thread_rows, 8 * thread_columns, 4, thread_rows, thread_columns)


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
    AttentionTile(64, 64, 16),
    AttentionTile(32, 64, 16),
    AttentionTile(32, 32, 8),
    AttentionTile(16, 16, 8),
    AttentionTile(8, 8, 8),
)
MAX_HEAD_SIZE = 160
# As many as one token has for a head of keys that its query heads share.
_FEW_QUERIES = 8


def _fitting_attention_tiles(target: Target, depth: int, width: int) -> list[AttentionTile]:
    return [tile for tile in _ATTENTION_TILES if 16 * sum(tile.quads(depth, width)) <= target.workgroup_bytes]


def head_fits(target: Target, depth: int, width: int) -> bool:
    return max(depth, width) <= MAX_HEAD_SIZE and bool(_fitting_attention_tiles(target, depth, width))


def keys_fit(target: Target, guards: Guards, queries: Dim, keys: Dim) -> bool:
    """A software kernel loops once a key, and a tiled one at most eight times.

    For a few queries, very many keys are better spread over the whole device by separate kernels.
    """
    if target.is_software:
        return guards.decide(keys <= target.max_iterations)
    return guards.decide(keys <= (4096 if guards.decide(queries <= _FEW_QUERIES) else target.max_iterations // 8))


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
        each_core = many_heads * count / target.cores
        if tile.queries > 32:
            return each_core >= 2 and count * tile.queries <= 1.2 * many_queries
        return tile.keys <= 32 or each_core < 3  # the smaller tiles have half the threads

    return next(filter(suits, _fitting_attention_tiles(target, depth, width)))
