"""Schedules of matrix products, and through views of convolutions: the tile, and the split of the sum (split-K)."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from mlgraph.compiler.access import Accesses
from mlgraph.compiler.quantised import weights_in_blocks
from mlgraph.device_profiles import Costs
from mlgraph.ir import dims, views
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import BLOCK, Concat, Contract, Node
from mlgraph.target import Target

# Sums longer than this are always split, which bounds both a thread's loop and its rounding error.
MAX_DEPTH = 32_768
# A product with no more rows than this is bound by reading its weights, and runs as a reduction.
_FEW_ROWS = 4
_SMALL_WEIGHTS = 1 << 22
# The sizes that stand for all named ones up to them. Each is another set of shaders, so there are few.
ROW_BUCKETS = (128, 512, 2048, 8192, 32_768, 131_072)
# Quantised weights are a language model's, which often takes a few tokens.
_TOKEN_BUCKETS = (16, *ROW_BUCKETS[:4])
# A schedule for named rows must suit these shares of their bucket. Its own size, a power of two, is the likeliest.
_SHARES = (1.0, 1.0, 0.75, 0.4)
_COLUMN_BUCKETS = (128, 1024, 8192)
# On matrix units, the rows of a result that a thread finishes together, so that their loads overlap.
ROWS_AT_ONCE = 2
# Projections of one tensor become one product if there are at least 3, each of so few weights. At most 4 are merged,
# or a decoder's projections of its encoder would all be alive at once.
LEAST_MERGED, MOST_MERGED = 3, 4
_MERGED_WEIGHTS = 1 << 22
_LARGE_OPERATIONS = 1 << 31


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
    # Whether weights are loaded as quantised blocks. Without matrix units, the left side is then quantised too.
    in_blocks: bool = False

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
        if self.matrix_side:
            operands = sum(2 * (x * self.depth + 8 * max(x, self.depth)) for x in (self.rows, self.columns))
            return max(operands, 4 * self.owners[0] * self.matrix_side * (self.columns + 4))
        if self.in_blocks:
            return (self.rows + self.columns + 12) * (self.depth + 4 * self.depth // BLOCK)
        return (self.rows + self.columns + 8) * self.depth * 4


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int
    operands: tuple[DataType, ...]
    may_split: bool
    # Whether it is likely to be long enough to repay a slower compilation.
    is_large: bool = False
    # Whether its weights are quantised in blocks, and whether the other side may be too.
    in_blocks: bool = False
    may_quantise: bool = False
    has_named_rows: bool = False

    @classmethod
    def of(cls, node: Contract, target: Target, guards: Guards) -> Problem:
        batch, rows, columns, depth = map(dims.product, node.extents)
        weights = None if target.is_software else weights_in_blocks(node)
        count = guards.bucket(rows, (8192,) if target.is_software else _TOKEN_BUCKETS if weights else ROW_BUCKETS)
        is_named = not isinstance(rows, int)
        return cls(
            guards.bucket(batch, (16,)),
            count,
            guards.bucket(columns, (512,) if target.is_software else _COLUMN_BUCKETS),
            guards.bucket(depth, (512,)),
            tuple(x.dtype for x in node.inputs),
            may_split=isinstance(depth, int),
            is_large=((1 if is_named else 2) * batch * count * columns * depth >= _LARGE_OPERATIONS) is True,
            in_blocks=weights is not None,
            may_quantise=weights is not None and node.may_quantise and weights.fits_int8,
            has_named_rows=is_named,
        )


class Schedule(NamedTuple):
    tile: Tile
    # The number of parts in which the depth is summed.
    splits: int = 1


class LoadOrder(NamedTuple):
    # For each operand, whether a load takes neighbours along the depth, or else along its other axis.
    left_along_depth: bool
    right_along_depth: bool
    # Whether the last step loads its tiles again, rather than branch around the loads of a next one.
    fetches_past_the_end: bool


def is_reduction(node: Contract, guards: Guards) -> bool:
    """Whether a product is better computed as a sum over a map than in tiles."""
    *_, columns, depth = map(dims.product, node.extents)
    is_narrow = isinstance(columns, int) and columns <= 2
    return node.dtype.bits == 64 or depth == 1 or is_narrow or _has_few_rows(node, guards)


def _has_few_rows(node: Contract, guards: Guards) -> bool:
    """A reduction reads the weights once for every few rows. Tiles of quantised weights take several dispatches."""
    _, rows, columns, depth = map(dims.product, node.extents)
    is_small = (depth * columns <= _SMALL_WEIGHTS) is True and weights_in_blocks(node) is not None
    return guards.decide(rows <= (_TOKEN_BUCKETS[0] if is_small else _FEW_ROWS))


def is_worth_merging(weights: Node) -> bool:
    """Whether a product with these weights gains from being one with its siblings, and keeps its vectors aligned."""
    return weights.shape[-1] % 4 == 0 and isinstance(weights.count, int) and weights.count <= _MERGED_WEIGHTS


def may_normalise(node: Contract, target: Target, guards: Guards) -> bool:
    """Whether repeating the norm of a product's rows for each few columns costs less than a dispatch for it."""
    depth, columns = node.inputs[1].shape
    is_small = (
        isinstance(depth, int) and isinstance(columns, int) and 64 <= depth <= 8192 and depth * columns <= 1 << 25
    )
    return is_small and not target.is_software and _has_few_rows(node, guards)


def candidates(problem: Problem, target: Target) -> list[Schedule]:
    if target.is_software:
        shares = ((rows, columns) for rows in (4, 16) for columns in (4, 8))
        return [Schedule(Tile(rows, 8 * columns, 4, rows, columns, is_staged=False)) for rows, columns in shares]
    tiles = [tile for tile in _costs(problem, target)[0] if _fits(tile, target)]
    splits = [count for count in target.profile.splits if problem.may_split and problem.depth >= count * 48] or [1]

    def fills_the_device(tile: Tile) -> bool:
        return problem.batch * problem.rows * problem.columns >= 3 * target.cores * tile.rows * tile.columns

    return [Schedule(tile, count) for tile in tiles for count in ([1] if fills_the_device(tile) else splits)]


@functools.lru_cache(maxsize=256)
def choose(problem: Problem, target: Target) -> Schedule:
    batch, rows, columns, depth, *_ = problem
    if target.is_software:
        # Loads are what is slow, so large tiles pay, unless the product is quicker than compiling them.
        work = batch * rows * columns * depth
        share = 16 if rows >= 12 and work >= 1 << 20 else 4, 8 if columns >= 64 and work >= 1 << 24 else 4
        return next(x for x in candidates(problem, target) if (x.tile.own_rows, x.tile.own_columns) == share)
    shares = _SHARES if problem.has_named_rows else (1,)
    models = [cost_model(problem._replace(rows=round(rows * share)), target) for share in shares]
    tile, splits = min(candidates(problem, target), key=lambda x: math.prod(model(x) for model in models))
    # A whole step in line runs up to a tenth faster, but takes half as long again to compile.
    return Schedule(tile._replace(unrolled=tile.depth) if problem.is_large else tile, splits)


def cost_model(problem: Problem, target: Target) -> Callable[[Schedule], float]:
    """The microseconds that the profile expects of each candidate. The tuner fits this function to its timings."""
    batch, rows, columns, depth, *_ = problem
    rates, costs = _costs(problem, target)

    def microseconds(schedule: Schedule) -> float:
        tile, splits = schedule
        workgroups = batch * splits * math.ceil(rows / tile.rows) * math.ceil(columns / tile.columns)
        steps = math.ceil(depth / splits / tile.step)
        overhead = costs.overhead_depth + costs.overhead_per_sum * tile.own_rows * tile.own_columns
        each = tile.rows * tile.columns * (steps * tile.depth + overhead) / rates[tile]
        summing = costs.dispatch + costs.partial_sum * batch * splits * rows * columns / target.cores
        busy = math.hypot(math.ceil(workgroups / target.cores) * each, steps * costs.step_latency)
        quantising = 2 * costs.dispatch if tile.in_blocks and not tile.matrix_side else 0
        return busy + quantising + (summing if splits > 1 else 0)

    return microseconds


def plain_tile(target: Target) -> Tile:
    """One that is fair for any shape."""
    return Tile(4, 32, 4, 4, 4, is_staged=False) if target.is_software else Tile(64, 64, 16, 8, 4)


def load_order(node: Contract, members: Iterable[Node], accesses: Accesses) -> LoadOrder:
    """Loads run along the last axis of an operand, unless only its first lies in order in memory."""
    batch, rows, columns, depth = node.extents

    def is_column_major(operand: int, *shapes: dims.Shape) -> bool:
        def at(row: int, column: int) -> views.Index:
            return (0,) * len(batch) + views.unflatten(row, shapes[0]) + views.unflatten(column, shapes[1])

        x = node.inputs[operand]
        return accesses.are_neighbours(x, at(0, 0), at(1, 0)) and not accesses.are_neighbours(x, at(0, 0), at(0, 1))

    # On matrix units, or around a concatenation's own branches, a branch costs more than a spare load.
    tile = node.tile
    assert tile is not None
    spares_branch = bool(tile.matrix_side) or tile.in_blocks or any(isinstance(x, Concat) for x in members)
    return LoadOrder(not is_column_major(0, rows, depth), is_column_major(1, depth, columns), spares_branch)


def _costs(problem: Problem, target: Target) -> tuple[dict[Tile, int], Costs]:
    """The profile's tiles for these operands, with their rates, and its other costs."""
    profile = target.profile
    if all(dtype is DataType.FLOAT16 for dtype in problem.operands) and (side := target.matrix_side):
        costs, in_blocks = profile.matrix_products, problem.in_blocks
        rates = {}
        for (a, b, c, d, e), rate in profile.matrix_block_rates if in_blocks else costs.rates:
            depth = max(c * side, BLOCK if in_blocks else 0)
            rates[Tile(a * side, b * side, depth, d * side, e * side, side, in_blocks=in_blocks)] = rate
        return rates, costs
    costs = profile.products
    if all(dtype.bits == 8 for dtype in problem.operands):
        # A dot product of two words takes as long as two multiply-adds.
        return {Tile(*sizes, packing=4): rate // 2 for sizes, rate in costs.rates}, costs
    blocks = {Tile(*sizes, in_blocks=True): rate for sizes, rate in profile.block_rates if problem.may_quantise}
    return {Tile(*sizes): rate for sizes, rate in costs.rates} | blocks, costs


def _fits(tile: Tile, target: Target) -> bool:
    threads = math.prod(tile.owners) * (target.subgroup_sizes[1] if tile.matrix_side else 1)
    return tile.workgroup_bytes <= target.workgroup_bytes and threads <= 256
