"""float16 attention on matrix units, with its softmax in float32.

Scores go from the matrix units to workgroup memory, where each thread turns some of one query's into weights, in place.
Rescaling the sums takes another such trip, so it is put off: a query's weights stay relative to an earlier maximum
until a logit passes that by more than float16 could absorb.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from mlgraph.compiler.kernels.attention.heads import LOWEST, Heads, below, pairwise
from mlgraph.compiler.kernels.attention.staging import Staging
from mlgraph.compiler.kernels.subgroup_matrices import HALVES, MatrixUnits
from mlgraph.ir import dims
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Scalar

# Weights then stay below e⁸, or about 3,000.
_SLACK = "8.0f"
_BARRIER = "workgroupBarrier();"


def on_matrix_units(heads: Heads) -> None:
    _Kernel(heads).write()


class _Kernel:
    def __init__(self, heads: Heads) -> None:
        tile, side = heads.tile, heads.writer.target.matrix_side
        self._heads, self._shader, self._tile, self._side = heads, heads.shader, tile, side
        # Keys and then values lie at the start of the scratch memory, and scores after them.
        self._scores_start, vectors = tile.matrix_vectors(heads.depth, heads.width, side)
        self._units = units = MatrixUnits(heads.writer, tile.queries // tile.share, vectors)
        self._depth, self._width = (math.ceil(size / side) * side for size in (heads.depth, heads.width))
        self._line = tile.keys // 4 + 1
        self._sharers = units.threads // tile.queries
        self._own_keys = tile.keys // self._sharers
        self._rows = range(0, tile.share, side)
        heads.shader.declarations += [
            f"var<workgroup> parts: array<f32, {units.threads}>;",
            f"var<workgroup> peaks: array<f32, {tile.queries}>;",
            "var<workgroup> overtaken: atomic<u32>;",
        ]

    def write(self) -> None:
        heads, shader, units, tile, side = self._heads, self._shader, self._units, self._tile, self._side
        with units.main() as (thread, subgroup):
            self._thread, self._first_row = thread, subgroup * tile.share
            self._query, self._part = thread % tile.queries, thread // tile.queries
            visible = heads.visible_steps()
            queries = self._load_queries()
            cells = itertools.product(self._rows, range(0, self._width, side))
            self._sums = {cell: shader.var(units.zeros("result"), "sums") for cell in cells}
            self._peak, self._total = shader.var(LOWEST, "peak"), shader.var("0.0", "total")

            keys, values = self._staging("k", self._depth), self._staging("v", self._width)
            keys.fetch(shader.variable(visible[0], "first_step", 0, heads.steps - 1))
            with heads.each_step(visible) as step:
                self._stash(keys, self._depth)
                shader.line(_BARRIER)
                values.fetch(step)
                self._multiply_scores(queries)
                shader.line(_BARRIER)
                self._stash(values, self._width)
                keys.fetch_next(step)
                self._softmax(step, visible[0])
                self._add_weighted_values()
                shader.line(_BARRIER)
            self._finish()

    def _staging(self, name: str, length: int) -> Staging:
        return Staging(self._heads, self._thread, self._units.threads, name, length // HALVES)

    def _stash(self, staging: Staging, length: int) -> None:
        staging.stash(lambda line, run: self._units.cell(line * _stride(length) + run))

    def _load_queries(self) -> dict[tuple[int, int], str]:
        """Each subgroup keeps its own in registers."""
        shader, units, stride = self._shader, self._units, _stride(self._depth)
        staging = self._staging("q", self._depth)
        staging.fetch(0)
        self._stash(staging, self._depth)
        shader.line("atomicStore(&overtaken, 0u);")
        shader.line(_BARRIER)
        cells = itertools.product(self._rows, range(0, self._depth, self._side))
        queries = {cell: shader.var(units.zeros("left"), "queries") for cell in cells}
        with units.working():
            for (row, depth), name in queries.items():
                shader.line(
                    f"{name} = {units.load('left', (self._first_row + row) * stride + depth // HALVES, stride)};"
                )
        shader.line(_BARRIER)
        return queries

    def _at(self, row: Dim, quad: Dim) -> Dim:
        """Where a vector of a query's scores is."""
        return self._scores_start + row * self._line + quad

    def _multiply_scores(self, queries: dict[tuple[int, int], str]) -> None:
        shader, units, stride = self._shader, self._units, _stride(self._depth)
        with units.working():
            for key in range(0, self._tile.keys, self._side):
                scores = {row: shader.var(units.zeros("result"), "scores") for row in self._rows}
                for depth in range(0, self._depth, self._side):
                    k = shader.snapshot(units.load("right", key * stride + depth // HALVES, stride, by_rows=False), "k")
                    for row, name in scores.items():
                        units.accumulate(name, queries[row, depth], k)
                for row, name in scores.items():
                    units.store(name, self._at(self._first_row + row, key // 4), self._line)

    def _own(self, quad: int) -> str:
        """One of the vectors that belong to this thread alone."""
        return self._units.cell(self._at(self._query, self._part * (self._own_keys // 4) + quad))

    def _softmax(self, step: Dim, first_step: str) -> None:
        heads, shader, peak = self._heads, self._shader, self._peak
        first_key = step * self._tile.keys + self._part * self._own_keys
        query, logits = heads.first_query + self._query, []
        for quad in range(self._own_keys // 4):
            score = f"bitcast<vec4f>({self._own(quad)})"
            logits.append(shader.var(heads.call("finish_logit", query, first_key // 4 + quad, score), "logits"))
        if dims.alignment(heads.keys) % self._tile.keys:
            with shader.only_if(first_key + self._own_keys > heads.keys):
                lowest = shader.let(f"vec4f({shader.literal(Scalar.of(-math.inf, DataType.FLOAT32))})", "masked")
                for quad, name in enumerate(logits):
                    places = f"vec4u({shader.index(first_key + 4 * quad)}) + vec4u(0u, 1u, 2u, 3u)"
                    shader.line(f"{name} = select({lowest}, {name}, {places} < vec4u({shader.index(heads.keys)}));")
        greatest = shader.snapshot(pairwise("max({}, {})", logits), "greatest")
        best = shader.snapshot(pairwise("max({}, {})", [f"{greatest}.{lane}" for lane in "xyzw"]), "best")
        ticket = shader.index(step + 1)
        with shader.block(f"if {best} - {peak} > {_SLACK}"):
            shader.line(f"atomicStore(&overtaken, {ticket});")
        added = shader.var(self._weigh(logits), "added")
        with shader.block(f"if workgroupUniformLoad(&overtaken) == {ticket}"):
            fade = heads.raise_peak(peak, self._exchange(best, "max({}, {})"))
            shader.line(f"{self._total} *= {fade};")
            if heads.steps != 1:
                with shader.block(f"if {shader.index(step)} != {first_step}"):
                    self._rescale_sums(fade)
            shader.line(f"{added} = {self._weigh(logits)};")
            shader.line(_BARRIER)
        shader.line(f"{self._total} += {added};")

    def _weigh(self, logits: Sequence[str]) -> str:
        """Put the weights in the place of the first half of the thread's scores, and give their sum."""
        shader = self._shader
        weights = [shader.snapshot(below(name, self._peak), "weights") for name in logits]
        for vector, pair in enumerate(zip(weights[::2], weights[1::2], strict=True)):
            words = ", ".join(f"pack2x16float({name}.{half})" for name in pair for half in ("xy", "zw"))
            shader.line(f"{self._own(vector)} = vec4u({words});")
        return f"dot({pairwise('({} + {})', weights)}, vec4f(1.0))"

    def _exchange(self, value: str, combine: str) -> str:
        """Combine a value over the threads that share a query."""
        shader = self._shader
        if self._sharers == 1:
            return value
        shader.line(f"parts[{shader.index(self._thread)}] = {value};")
        shader.line(_BARRIER)
        parts = [f"parts[{shader.index(k * self._tile.queries + self._query)}]" for k in range(self._sharers)]
        return shader.snapshot(pairwise(combine, parts), "combined")

    @contextlib.contextmanager
    def _sums_in_scratch(self, first: int) -> Iterator[dict[str, Dim]]:
        """Put as many columns of the sums as fit, from `first` on, in the scores' place. Gives where each matrix is."""
        own = {
            name: self._at(self._first_row + row, (column - first) // 4)
            for (row, column), name in self._sums.items()
            if 0 <= column - first < self._tile.keys
        }
        with self._units.working():
            for name, at in own.items():
                self._units.store(name, at, self._line)
        self._shader.line(_BARRIER)
        yield own
        self._shader.line(_BARRIER)

    def _rescale_sums(self, fade: str) -> None:
        shader, units = self._shader, self._units
        for first in range(0, self._width, self._tile.keys):
            with self._sums_in_scratch(first) as own:
                for cell in map(self._own, range(self._own_keys // 4)):
                    shader.line(f"{cell} = bitcast<vec4u>(bitcast<vec4f>({cell}) * {fade});")
                shader.line(_BARRIER)
                with units.working():
                    for name, at in own.items():
                        shader.line(f"{name} = {units.load('result', at, self._line)};")

    def _add_weighted_values(self) -> None:
        shader, units, stride = self._shader, self._units, _stride(self._width)
        with units.working():
            for key in range(0, self._tile.keys, self._side):
                vector = key // self._own_keys * (self._own_keys // 4) + key % self._own_keys // HALVES
                weights = {
                    row: shader.snapshot(
                        units.load("left", self._at(self._first_row + row, vector), self._line), "weights"
                    )
                    for row in self._rows
                }
                for column in range(0, self._width, self._side):
                    v = shader.snapshot(units.load("right", key * stride + column // HALVES, stride), "v")
                    for row, name in weights.items():
                        units.accumulate(self._sums[row, column], name, v)

    def _finish(self) -> None:
        """Neighbouring threads store neighbouring columns, so each needs the totals of several queries."""
        heads, shader, tile, threads = self._heads, self._shader, self._tile, self._units.threads
        shader.line(f"parts[{shader.index(self._thread)}] = {self._total};")
        with shader.only_if(self._thread < tile.queries):
            shader.line(f"peaks[{shader.index(self._query)}] = {self._peak};")
        for first in range(0, self._width, tile.keys):
            quads = min(tile.keys, self._width - first) // 4
            with self._sums_in_scratch(first), shader.loop("part", math.ceil(tile.queries * quads / threads)) as part:
                nth = part * threads + self._thread
                with shader.only_if(nth < tile.queries * quads):
                    query, quad = nth // quads, nth % quads
                    parts = [f"parts[{shader.index(k * tile.queries + query)}]" for k in range(self._sharers)]
                    sums = shader.snapshot(f"bitcast<vec4f>({self._units.cell(self._at(query, quad))})", "sums")
                    peak = f"peaks[{shader.index(query)}]"
                    heads.finish(heads.first_query + query, first // 4 + quad, sums, pairwise("({} + {})", parts), peak)


def _stride(length: int) -> int:
    """From one line of a tile to the next. One more vector keeps lines on different banks."""
    return length // HALVES + 1
