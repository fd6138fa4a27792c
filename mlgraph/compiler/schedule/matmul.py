"""Schedules of matrix products, and through views of convolutions: the tile, and the split of the sum (split-K)."""

from __future__ import annotations

import math
from typing import NamedTuple

from mlgraph.compiler.access import Accesses
from mlgraph.ir import dims, views
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract
from mlgraph.target import Target

# Sums longer than this are always split, which bounds both a thread's loop and its rounding error.
MAX_DEPTH = 32_768
# A product with no more rows than this is bound by reading its weights, and runs as a reduction.
_FEW_ROWS = 4
# The sizes that stand for all named ones up to them. Each is another set of shaders, so there are few.
_ROW_BUCKETS = (128, 1024, 8192)
_OTHER_BUCKETS = (512,)
_LARGE_OPERATIONS = 1 << 31
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24)


class Tile(NamedTuple):
    """A workgroup's rows, columns and step along the sum, and the share of a thread or, on matrix units, subgroup."""

    rows: int
    columns: int
    depth: int
    own_rows: int
    own_columns: int
    # The side of the square products of the matrix units that it runs on, if it does.
    matrix_side: int = 0
    # How many elements make one unit of `depth`: four where 8-bit integers are multiplied a word at a time.
    packing: int = 1
    # How much of `depth` is written out in line.
    unrolled: int = 8
    # Whether operands pass through workgroup memory. Software drivers are very slow at that.
    is_staged: bool = True

    @property
    def step(self) -> int:
        """The elements of the sum that one step takes."""
        return self.depth * self.packing

    @property
    def owners(self) -> tuple[int, int]:
        """The threads or subgroups down and across."""
        return self.rows // self.own_rows, self.columns // self.own_columns

    @property
    def workgroup_bytes(self) -> int:
        if not self.matrix_side:
            return (self.rows + self.columns + 8) * self.depth * 4
        operands = sum(2 * (outer * self.depth + 8 * max(outer, self.depth)) for outer in (self.rows, self.columns))
        return max(operands, 4 * self.owners[0] * self.matrix_side * (self.columns + 4))


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int
    operands: tuple[DataType, ...]
    may_split: bool
    # Whether it is sure to be long enough to repay a slower compilation.
    is_large: bool = False

    @classmethod
    def of(cls, node: Contract, target: Target, guards: Guards) -> Problem:
        batch, rows, columns, depth = extents = tuple(map(dims.product, node.extents))
        return cls(
            guards.bucket(batch, (16,)),
            guards.bucket(rows, (8192,) if target.is_software else _ROW_BUCKETS),
            guards.bucket(columns, _OTHER_BUCKETS),
            guards.bucket(depth, _OTHER_BUCKETS),
            tuple(x.dtype for x in node.inputs),
            may_split=isinstance(depth, int),
            is_large=(2 * dims.product(extents) >= _LARGE_OPERATIONS) is True,
        )


class Schedule(NamedTuple):
    tile: Tile
    # The number of parts in which the depth is summed.
    splits: int = 1


class LoadOrder(NamedTuple):
    """For each operand, whether a load takes neighbours along the depth, or else along its other axis."""

    left_along_depth: bool
    right_along_depth: bool


class _Costs(NamedTuple):
    """A model of a kernel's time, fitted to timings on an H100 and, for matrix units, an H200."""

    # The multiply-adds a microsecond that one core makes with each tile.
    rates: dict[Tile, int]
    # Starting and finishing a workgroup costs as much as this much more depth.
    overhead_depth: int
    # And this much more for each sum of a thread or subgroup, since more registers leave fewer threads to hide it.
    overhead_per_sum: float = 0.0
    # In microseconds: waiting for a step's loads, one more dispatch, and a core storing and reloading a partial sum.
    step_latency: float = 0.44
    dispatch: float = 4.0
    partial_sum: float = 9e-5


_REGISTER_RATES = {
    Tile(128, 128, 16, 8, 8): 178_000,
    Tile(64, 128, 16, 8, 8): 182_000,
    Tile(128, 64, 16, 8, 8): 174_000,
    Tile(64, 64, 16, 8, 4): 169_000,
    Tile(64, 32, 16, 4, 4): 150_000,
    Tile(32, 64, 32, 4, 4): 141_000,
    Tile(32, 32, 32, 4, 4): 122_000,
}
# A tile's rows, columns and depth, and a subgroup's rows and columns, counted in matrices.
_MATRIX_RATES = {
    (8, 8, 2, 4, 4): 1_120_000,
    (8, 8, 2, 4, 2): 1_030_000,
    (8, 6, 2, 4, 3): 940_000,
    (4, 8, 2, 2, 4): 890_000,
    (8, 4, 2, 4, 2): 880_000,
    (4, 4, 2, 2, 2): 820_000,
    (4, 4, 4, 2, 2): 640_000,
    (16, 2, 2, 4, 2): 600_000,
    (8, 2, 2, 2, 2): 490_000,
    (8, 1, 2, 2, 1): 300_000,
}


def is_reduction(node: Contract, guards: Guards) -> bool:
    """Whether a product is better computed as a sum over a map than in tiles."""
    _, rows, columns, depth = map(dims.product, node.extents)
    is_narrow = isinstance(columns, int) and columns <= 2
    return node.dtype.bits == 64 or depth == 1 or is_narrow or guards.decide(rows <= _FEW_ROWS)


def may_normalise(node: Contract, target: Target, guards: Guards) -> bool:
    """Whether repeating the norm of a product's rows for each few columns costs less than a dispatch for it."""
    depth, columns = node.inputs[1].shape
    is_small = (
        isinstance(depth, int) and isinstance(columns, int) and 64 <= depth <= 8192 and depth * columns <= 1 << 24
    )
    return is_small and not target.is_software and is_reduction(node, guards)


def candidates(problem: Problem, target: Target) -> list[Schedule]:
    if target.is_software:
        shares = ((rows, columns) for rows in (4, 16) for columns in (4, 8))
        return [Schedule(Tile(rows, 8 * columns, 4, rows, columns, is_staged=False)) for rows, columns in shares]
    tiles = [tile for tile in _costs(problem, target).rates if _fits(tile, target)]
    splits = [count for count in _SPLITS if count == 1 or (problem.may_split and problem.depth >= count * 48)]
    return [Schedule(tile, count) for tile in tiles for count in splits]


def choose(problem: Problem, target: Target) -> Schedule:
    batch, rows, columns, depth, *_ = problem
    if target.is_software:
        # Loads are what is slow, so large tiles pay, unless the product is quicker than compiling them.
        work = batch * rows * columns * depth
        share = 16 if rows >= 12 and work >= 1 << 20 else 4, 8 if columns >= 64 and work >= 1 << 24 else 4
        return next(x for x in candidates(problem, target) if (x.tile.own_rows, x.tile.own_columns) == share)
    costs = _costs(problem, target)

    def microseconds(schedule: Schedule) -> float:
        tile, splits = schedule
        workgroups = batch * splits * math.ceil(rows / tile.rows) * math.ceil(columns / tile.columns)
        steps = math.ceil(depth / splits / tile.step)
        overhead = costs.overhead_depth + costs.overhead_per_sum * tile.own_rows * tile.own_columns
        each = tile.rows * tile.columns * (steps * tile.depth + overhead) / costs.rates[tile]
        summing = costs.dispatch + costs.partial_sum * batch * splits * rows * columns / target.cores
        busy = math.hypot(math.ceil(workgroups / target.cores) * each, steps * costs.step_latency)
        return busy + summing if splits > 1 else busy

    tile, splits = min(candidates(problem, target), key=microseconds)
    # A whole step in line runs up to a tenth faster, but takes half as long again to compile.
    return Schedule(tile._replace(unrolled=tile.depth) if problem.is_large else tile, splits)


def plain_tile(target: Target) -> Tile:
    """One that is fair for any shape."""
    return Tile(4, 32, 4, 4, 4, is_staged=False) if target.is_software else Tile(64, 64, 16, 8, 4)


def load_order(node: Contract, accesses: Accesses) -> LoadOrder:
    """Loads run along the last axis of an operand, unless only its first lies in order in memory."""
    batch, rows, columns, depth = node.extents

    def is_column_major(operand: int, *shapes: dims.Shape) -> bool:
        def at(row: int, column: int) -> views.Index:
            return (0,) * len(batch) + views.unflatten(row, shapes[0]) + views.unflatten(column, shapes[1])

        x = node.inputs[operand]
        return accesses.are_neighbours(x, at(0, 0), at(1, 0)) and not accesses.are_neighbours(x, at(0, 0), at(0, 1))

    return LoadOrder(not is_column_major(0, rows, depth), is_column_major(1, depth, columns))


def _costs(problem: Problem, target: Target) -> _Costs:
    if all(dtype.bits == 8 for dtype in problem.operands):
        # A dot product of two words takes as long as two multiply-adds.
        return _Costs({tile._replace(packing=4): rate // 2 for tile, rate in _REGISTER_RATES.items()}, 21)
    if all(dtype is DataType.FLOAT16 for dtype in problem.operands) and (side := target.matrix_side):
        rates = {
            Tile(a * side, b * side, c * side, d * side, e * side, side): x
            for (a, b, c, d, e), x in _MATRIX_RATES.items()
        }
        return _Costs(rates, 150, 0.027, dispatch=6.0, partial_sum=7.5e-5)
    return _Costs(_REGISTER_RATES, 21)


def _fits(tile: Tile, target: Target) -> bool:
    threads = math.prod(tile.owners) * (target.subgroup_sizes[1] if tile.matrix_side else 1)
    return tile.workgroup_bytes <= target.workgroup_bytes and threads <= 256
