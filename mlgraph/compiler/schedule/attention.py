"""Schedules of attention: which of its kernels, and the queries and keys of a tile."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from mlgraph.ir import dims
from mlgraph.ir.dims import MAX_SIZE, Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract, Node
from mlgraph.shader_compilers import ShaderCompiler
from mlgraph.target import Target

# The largest head that is worth fusing on matrix units, and without them. A thread holds its share in registers.
MAX_HEAD_SIZE, _MAX_PLAIN_HEAD_SIZE = 256, 160
# As many as one token has for a head of keys that its query heads share.
_FEW_QUERIES = 8
# With fewer keys than this, the dispatches that skip or share them cost more than they save.
_MANY_KEYS = 1024
# With few queries: the keys of a step, and the threads that share each.
_FEW_QUERY_STEP = (64, 4)
_MAX_TEAMS = 16
_KEY_PARTS = (8, 16, 32, 64)
# The vec4s of workgroup memory that every device has.
_SLICE_MEMORY = 1024


class Problem(NamedTuple):
    heads: Dim
    queries: Dim
    keys: Dim
    # Of the product that makes the scores. 0 if they come from elsewhere.
    depth: int
    width: int
    is_float16: bool

    @classmethod
    def of(cls, node: Node, scores: Contract | None) -> Problem:
        """`node` is an Attention, or the product that it is to replace."""
        logits, values = node.inputs[:2]
        *batch, keys, width = values.shape
        operands = [values, *(scores.inputs if scores else ())]
        return cls(
            dims.product(batch),
            dims.product(logits.shape[len(batch) : -1]),
            keys,
            int(dims.product(scores.extents[3])) if scores else 0,
            int(width),
            all(x.dtype is DataType.FLOAT16 for x in operands),
        )


class Slices(NamedTuple):
    """How much of a head is in workgroup memory at once."""

    # The quads of depth of each query and key, and the odd distance between lines that keeps them in different banks.
    quads: int
    stride: int
    # The keys whose values are.
    keys: int
    memory_quads: int


class Schedule(NamedTuple):
    """A workgroup's queries, and the keys of one step."""

    kernel: Literal["thread a query", "few queries", "tiles", "slices", "matrix units"]
    queries: int
    keys: int
    # With tiles, the threads that share each four queries. On matrix units, the queries of a subgroup.
    # With few queries, the threads that share a key.
    share: int = 1

    def tile_quads(self, depth: int, width: int) -> tuple[int, int, int]:
        """The vec4s of workgroup memory for queries, for keys and then weights, and for maxima and then values."""
        depth_quads, width_quads = math.ceil(depth / 4), math.ceil(width / 4)
        weights, maxima = self.keys * self.queries // 4, self.share * self.queries // 4
        return self.queries * depth_quads, max(self.keys * depth_quads, weights), max(self.keys * width_quads, maxima)

    def slices(self, depth: int, width: int) -> Slices:
        depth_quads, width_quads = max(math.ceil(depth / 4), 1), math.ceil(width / 4)
        lines, weights = self.queries + self.keys, self.queries * self.keys // 4
        most = 8 if 9 * lines <= _SLICE_MEMORY else 4
        quads = math.ceil(depth_quads / math.ceil(depth_quads / most))
        keys = min(1 << ((_SLICE_MEMORY - weights) // width_quads).bit_length() - 1, self.keys)
        after_weights = max(keys * width_quads, self.queries // 4 * self.share)
        return Slices(quads, quads | 1, keys, max(lines * (quads | 1), weights + after_weights))

    def teams(self, width: int) -> int:
        """With few queries, how many teams of threads, each as wide as a value, share out a step's keys."""
        return min(1 << (self.keys * self.share // math.ceil(width / 4)).bit_length() - 1, _MAX_TEAMS)

    def unrolled(self, depth: int, compiler: ShaderCompiler) -> tuple[int, int]:
        """With tiles, the quads of depth and the keys that one pass of each product's loop has written out."""
        return math.gcd(math.ceil(depth / 4), 4, math.ceil(compiler.most_unrolled / 4)), min(8, compiler.most_unrolled)

    def own_quads(self, width: int) -> int:
        """Of each of a thread's four queries."""
        return math.ceil(width / 4 / self.share)

    def matrix_vectors(self, depth: int, width: int, side: int) -> tuple[int, int]:
        """The 16-byte vectors of workgroup memory for keys or values, and in all. Scores follow the former."""
        depth_line, width_line = (math.ceil(size / side) * side // 8 + 1 for size in (depth, width))
        operand = self.keys * max(depth_line, width_line)
        return operand, max(operand + self.queries * (self.keys // 4 + 1), self.queries * depth_line)


# The queries of a workgroup, its keys, and the queries of a subgroup, counted in matrices.
_MATRIX_TILES = ((8, 2, 2), (4, 2, 1), (4, 4, 1), (2, 2, 1), (2, 4, 1))


def candidates(problem: Problem, target: Target) -> list[Schedule]:
    """Those that suit large problems come first. On a GPU, the last one is for a few queries."""
    if target.is_software:
        return [Schedule("thread a query", 8, 1)]
    tiles = _in_registers(problem, target)
    return [*_on_matrix_units(problem, target), *tiles, _few_queries(problem, target)]


def _few_queries(problem: Problem, target: Target) -> Schedule:
    """A workgroup takes the queries of one token that share their keys, as far as it has room."""
    keys, share = _FEW_QUERY_STEP
    threads, quads = keys * share, math.ceil(max(problem.depth, problem.width) / 4)
    most = min(threads // quads, target.workgroup_bytes // (24 * threads), target.profile.registers // 32, _FEW_QUERIES)
    count = max(n for n in range(1, max(most, 1) + 1) if dims.alignment(problem.queries) % n == 0)
    return Schedule("few queries", count, keys, share)


def _has_few_queries(problem: Problem, target: Target, guards: Guards) -> bool:
    """Those of one token, or of so few that tiles would leave most cores idle while the rest go through many keys."""
    if guards.decide(problem.queries <= _FEW_QUERIES):
        return True
    if target.is_software or max(problem.depth, problem.width) > _MAX_PLAIN_HEAD_SIZE:
        return False
    workgroups = problem.heads * dims.ceil_div(problem.queries, _few_queries(problem, target).queries)
    # One guard for both, or all other sizes would fall into two variants that are the same.
    return guards.decide(dims.maximum(workgroups - target.cores, _MANY_KEYS + 1 - problem.keys) <= 0)


def _in_registers(problem: Problem, target: Target) -> list[Schedule]:
    profile = target.profile
    if profile.slices_attention:  # a thread's sums may take a quarter of its registers
        sliced = (Schedule("slices", *sizes) for sizes in profile.attention_tiles)
        return [x for x in sliced if 16 * x.own_quads(problem.width) <= profile.registers // 4]
    whole = (Schedule("tiles", *sizes) for sizes in profile.attention_tiles)
    return [x for x in whole if 16 * sum(x.tile_quads(problem.depth, problem.width)) <= target.workgroup_bytes]


def _on_matrix_units(problem: Problem, target: Target) -> list[Schedule]:
    side, lanes = target.matrix_side, target.subgroup_sizes[1]
    widest = MAX_HEAD_SIZE if target.profile.registers >= 256 else MAX_HEAD_SIZE // 2

    def fits(x: Schedule) -> bool:
        threads = x.queries // x.share * lanes
        nbytes = 16 * x.matrix_vectors(problem.depth, problem.width, side)[1] + 4 * (threads + x.queries) + 16
        # A thread's keys must be whole matrices, and its sums must fit in registers.
        is_even = x.queries <= threads <= 256 and x.keys * x.queries // threads % side == 0
        return is_even and nbytes <= target.workgroup_bytes and x.share * problem.width <= side * widest

    if not (side and problem.is_float16 and problem.depth):
        return []
    return list(filter(fits, (Schedule("matrix units", q * side, k * side, s * side) for q, k, s in _MATRIX_TILES)))


def choose(problem: Problem, target: Target, guards: Guards) -> Schedule:
    """The largest tile that still gives every core work."""
    *listed, for_few_queries = candidates(problem, target)
    if not listed or _has_few_queries(problem, target, guards):
        return for_few_queries
    heads, queries = guards.bucket(problem.heads, (16,)), guards.bucket(problem.queries, (512, 4096))

    def work_of_a_core(tile: Schedule) -> float:
        """For each key. A thread's second quad of sums comes cheaper, since it shares the first one's weights."""
        rounds = math.ceil(heads * math.ceil(queries / tile.queries) / target.cores)
        return rounds * tile.queries * (problem.depth + tile.share * (1 + 3 * tile.own_quads(problem.width)))

    if listed[0].kernel == "slices":
        return min(listed, key=work_of_a_core)

    def suits(tile: Schedule) -> bool:
        count = math.ceil(queries / tile.queries)
        each_core = heads * count / target.cores
        if tile.kernel == "matrix units":
            # A subgroup that takes two matrices of queries halves its reads, while its sums leave it the registers.
            return tile.share == target.matrix_side or (each_core >= 2 and max(problem.depth, problem.width) <= 64)
        if tile.queries > 32:
            return each_core >= 2 and count * tile.queries <= 1.2 * queries
        return tile.keys <= 32 or each_core < 3  # the smaller tiles have half the threads

    return next(filter(suits, listed), listed[-1])


def is_worth_fusing(problem: Problem, target: Target, guards: Guards) -> bool:
    """Whether one kernel can take the whole attention, and is better than several."""
    size, listed = max(problem.depth, problem.width), candidates(problem, target)
    if size > _MAX_PLAIN_HEAD_SIZE:
        has_units = size <= MAX_HEAD_SIZE and listed[0].kernel == "matrix units"
        if not has_units or guards.decide(problem.queries <= _FEW_QUERIES):
            return False
    if target.is_software:
        return guards.decide(problem.keys <= target.max_iterations)
    # A tiled kernel loops up to 8 times a key.
    return len(listed) > 1 and guards.decide(problem.keys <= min(target.max_iterations // 8, MAX_SIZE))


def parts_of_keys(problem: Problem, target: Target, guards: Guards) -> int:
    """A few queries leave most cores idle, so many keys are shared among workgroups."""
    if target.is_software or not _has_few_queries(problem, target, guards):
        return 1
    if not guards.decide(problem.keys > _MANY_KEYS) or not guards.decide(problem.heads <= 2 * target.cores):
        return 1
    if not guards.decide(problem.queries <= _FEW_QUERIES):
        return _KEY_PARTS[0]
    heads = guards.bucket(problem.heads, (8, 64))
    return next((parts for parts in _KEY_PARTS if heads * parts >= target.cores), _KEY_PARTS[-1])


def has_workgroup_a_head(problem: Problem, target: Target, guards: Guards) -> bool:
    tile = choose(problem, target, guards)
    return tile.kernel == "few queries" and guards.equal(problem.queries, tile.queries)


def is_worth_skipping_keys(problem: Problem, target: Target, guards: Guards) -> bool:
    """Whether to find out first which keys a mask leaves to each query."""
    return not _has_few_queries(problem, target, guards) and guards.decide(problem.keys >= _MANY_KEYS // 2)


def reads_queries_once(queries: Dim, target: Target, guards: Guards) -> bool:
    """Whether there are so few that computing them in the kernel, as for a rotary embedding, beats a dispatch."""
    return not target.is_software and guards.decide(queries <= _FEW_QUERIES)
