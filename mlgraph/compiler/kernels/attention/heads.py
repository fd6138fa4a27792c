"""What the kernels of an Attention share: the grid of heads and queries, their loads, and the online softmax.

Sums are rescaled as the running maximum of the logits grows, so no score is stored.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from mlgraph.compiler.kernels.matrices import PARAMETERS, Matrices, arguments, define_load, define_store, finish, span
from mlgraph.compiler.kernels.subgroup_matrices import HALVES
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.attention import Problem, Schedule
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Bounds, Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Attention

# The running maximum starts finite, so that a masked score of -inf gives a weight of 0 rather than NaN.
# Under fast maths, a maximum with the plain number would be dropped.
LOWEST = "f32_from_bits(0xff7fffffu)"
_LOG2_E = f"{math.log2(math.e):.9f}f"

# A logit that would make its row's softmax NaN becomes the greatest number, which no other logit may be.
_NAN_IS_ZERO = """\
fn marked(logit: f32) -> f32 {
    let is_marked = f32_is_nan(logit) | (f32_bits(logit) == F32_INFINITY);
    return select(min(logit, 3.4028233e38f), 3.4028234e38f, is_marked);
}
fn times_zero(x: f32) -> f32 {
    return f32_mul_with_zero(x, 0.0);
}
fn weighted(sums: vec4f, total: f32, peak: f32) -> vec4f {
    let zeros = vec4f(times_zero(sums.x), times_zero(sums.y), times_zero(sums.z), times_zero(sums.w));
    return select(sums / total, zeros, (total == 0.0) | (peak == 3.4028234e38f));
}"""


def below(logit: str, peak: str) -> str:
    """exp(logit - peak)"""
    return f"exp2(({logit} - {peak}) * {_LOG2_E})"


def pairwise(combine: str, values: Sequence[str]) -> str:
    """A balanced tree of the template `combine`, over a power of two of values."""
    while len(values) > 1:
        values = [combine.format(a, b) for a, b in zip(values[::2], values[1::2], strict=True)]
    return values[0]


class Heads:
    """Defines `load_q`, `load_k`, `load_v` and `finish_logit`. On matrix units, they take runs of keys or of halves."""

    def __init__(self, writer: Writer, tile: Schedule) -> None:
        node, scores = writer.group.anchor, writer.group.scores
        assert isinstance(node, Attention)
        self.writer, self.shader, self.tile, self._nan_is_zero = writer, writer.shader, tile, node.nan_is_zero
        logits, values, *self._ranges = node.inputs
        batch, rows = self._batch, self._rows = values.shape[:-2], logits.shape[values.rank - 2 : -1]
        heads, self._queries, self.keys, self.depth, self.width, _ = Problem.of(node, scores)
        self.depth_quads, self.width_quads = math.ceil(self.depth / 4), math.ceil(self.width / 4)
        self.steps = dims.ceil_div(self.keys, tile.keys)
        is_packed = tile.kernel == "matrix units"

        self.parts = node.parts
        grid = (heads, dims.ceil_div(self._queries, tile.queries), self.parts)
        work = 2 * tile.queries * dims.ceil_div(self.keys, self.parts) * (self.depth + self.width)
        kind = f"attention {tile.queries}x{tile.keys}{' on matrix units' * is_packed}"
        self.head, block, self.part = views.unflatten(writer.workgroups(kind, dims.product(grid), work), grid)
        if self._ranges:  # under a causal mask the last queries take longest, so they start first
            block = grid[1] - 1 - block
        self.first_query = block * tile.queries
        spans = span(self.head), span(self.first_query, tile.queries), (0, self.steps * tile.keys - 1)
        head_span, query_span, key_span = spans
        unit = writer.target.matrix_side if is_packed else 4
        depth_span, width_span = ((0, unit * math.ceil(size / unit) - 1) for size in (self.depth, self.width))

        def load(name: str, matrices: Matrices, *spans: Bounds, run_axis: int, zero_axis: int | None) -> None:
            dtype, lanes = (None, HALVES) if is_packed else (DataType.FLOAT32, 4)
            define_load(
                writer, name, matrices, dtype, (head_span, *spans), run_axis=run_axis, zero_axis=zero_axis, lanes=lanes
            )

        if scores is not None:
            (q, k), (own_batch, own_rows, own_keys, depth) = scores.inputs, scores.extents
            load("load_q", Matrices(q, own_batch, own_rows, depth), query_span, depth_span, run_axis=2, zero_axis=2)
            load("load_k", Matrices(k, own_batch, depth, own_keys), depth_span, key_span, run_axis=1, zero_axis=1)
        v = Matrices(values, batch, values.shape[-2:-1], values.shape[-1:])
        # With few queries, a branch around each load would have it wait for the one before.
        load("load_v", v, key_span, width_span, run_axis=2, zero_axis=None if tile.kernel == "few queries" else 1)
        if node.nan_is_zero:
            self.shader.declarations.append(_NAN_IS_ZERO)
        self._define_logits(Matrices(logits, batch, rows, logits.shape[-1:]), spans, 4 if is_packed else 1)
        result = Matrices(node, batch, rows, node.shape[logits.rank - 1 :])
        stored = width_span if is_packed else (0, 4 * tile.share * dims.ceil_div(result.extents[2], 4 * tile.share) - 1)
        define_store(writer, result, (head_span, query_span, stored))

    def _define_logits(self, logits: Matrices, spans: Sequence[Bounds], lanes: int) -> None:
        """Whatever lies between the product and the softmax: scale, bias, mask."""
        shader, evaluator, kind = self.shader, self.writer.evaluator, "f32" if lanes == 1 else "vec4f"
        with shader.function("finish_logit", [*PARAMETERS, f"score: {kind}"], kind):
            head, query, run = arguments(spans, 2, lanes)
            query = shader.clamped(query, self._queries, "inside")
            if dims.alignment(self.keys) % lanes == 0:
                first = shader.clamped(run, self.keys // lanes, "inside") * lanes
                keys = [first + lane for lane in range(lanes)]
            else:
                keys = [shader.clamped(run * lanes + lane, self.keys, "inside") for lane in range(lanes)]
            if (scores := self.writer.group.scores) is not None:
                evaluator.given[scores] = ["score"] if lanes == 1 else [f"score.{lane}" for lane in "xyzw"]
            values = evaluator.values(logits.node, [logits.index(head, query, key) for key in keys])
            values = [f"marked({x})" if self._nan_is_zero else x for x in values]
            # Fused into its subtraction from the peak, a huge logit's rounding error would overflow the exponential.
            values = [f"f32_hidden({x})" if shader.compiler.has_fast_maths else x for x in values]
            shader.line(f"return {kind}({', '.join(values)});")

    def visible_steps(self) -> tuple[str, str]:
        """The first step in which the mask leaves any key to the workgroup's queries, and the end of those steps."""
        shader, keys = self.shader, self.tile.keys
        if not self._ranges or self.steps == 1:
            return "0u", shader.index(self.steps)
        first, end = shader.var(shader.index(self.keys), "first_key"), shader.var("0u", "end_key")
        with shader.loop("nth", self.tile.queries) as nth:
            query = shader.clamped(self.first_query + nth, self._queries, "query")
            index = views.unflatten(self.head, self._batch) + views.unflatten(query, self._rows)
            low, high = (self.writer.evaluator.values(x, [index])[0] for x in self._ranges)
            # A query with no key left gets whatever the whole softmax would give it.
            shader.line(f"{first} = min({first}, select(u32({low}), 0u, {high} == 0));")
            shader.line(f"{end} = max({end}, select(u32({high}), {shader.index(self.keys)}, {high} == 0));")
        return shader.snapshot(f"{first} / {keys}u", "first_step"), shader.snapshot(
            f"({end} + {keys - 1}u) / {keys}u", "end_step"
        )

    @contextlib.contextmanager
    def each_step(self, visible: tuple[str, str] | None = None) -> Iterator[Dim]:
        with self.shader.loop("step", self.steps, visible or self.visible_steps()) as step:
            yield step

    def call(self, function: str, row: Dim, column: Dim, *rest: str) -> str:
        return f"{function}({', '.join([*map(self.shader.index, (self.head, row, column)), *rest])})"

    def logits(self, queries: Sequence[Dim], key: Dim, scores: str) -> str:
        """A key's logits for four of the workgroup's queries, from the vector of their scores."""
        pairs = zip("xyzw", queries, strict=True)
        calls = (self.call("finish_logit", self.first_query + query, key, f"{scores}.{lane}") for lane, query in pairs)
        return self.shader.snapshot(f"vec4f({', '.join(calls)})", "logits")

    def finish_four(
        self, queries: Sequence[Dim], quads: Sequence[Dim], sums: Sequence[Sequence[str]], totals: str, peaks: str
    ) -> None:
        """`finish`, for some quads of each of four of the workgroup's queries."""
        for lane, query, row in zip("xyzw", queries, sums, strict=True):
            for quad, name in zip(quads, row, strict=True):
                self.finish(self.first_query + query, quad, name, f"{totals}.{lane}", f"{peaks}.{lane}")

    def if_key(self, key: Dim, value: str, otherwise: str) -> str:
        """`value`, unless the key is past the last."""
        exists = key < self.keys
        text = value if exists is True else f"select({otherwise}, {value}, {self.shader.condition(exists)})"
        return self.shader.snapshot(text, "masked")

    def raise_peak(self, peak: str, candidate: str) -> str:
        """Raise the running maximum, and give the factor by which earlier sums must shrink."""
        higher = self.shader.snapshot(f"max({peak}, {candidate})", "higher")
        fade = self.shader.snapshot(below(peak, higher), "fade")
        self.shader.line(f"{peak} = {higher};")
        return fade

    def finish(self, query: Dim, quad: Dim, sums: str, total: str, peak: str) -> None:
        total = self.shader.opaque(self.shader.snapshot(total, "whole"))
        result = f"weighted({sums}, {total}, {peak})" if self._nan_is_zero else f"{sums} / {total}"
        finish(self.writer, self.head, quad, [(query, result)])

    def store_part(self, query: Dim, quad: Dim, vector: str) -> None:
        """Store a quad of a query's unfinished row."""
        finish(self.writer, self.head, self.part * (self.width_quads + 1) + quad, [(query, vector)])
