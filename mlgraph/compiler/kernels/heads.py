"""What the kernels of an Attention share: the grid of heads and queries, their loads, and the online softmax.

Sums are rescaled as the running maximum of the logits grows, so no score is stored.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlgraph.compiler.kernels.kernel import Writer
from mlgraph.compiler.kernels.matrices import PARAMETERS, Matrices, arguments, define_load, define_store, span
from mlgraph.compiler.passes.tiling import AttentionTile, choose_attention_tile
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Bounds, Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Attention

# The running maximum starts finite, so that a masked score of -inf gives a weight of 0 rather than NaN.
LOWEST = "-3.4028234e38f"
_LOG2_E = f"{math.log2(math.e):.9f}f"

# A logit that would make its row's softmax NaN becomes the greatest number, which no other logit may be.
_NAN_IS_ZERO = """\
fn marked(logit: f32) -> f32 {
    let bits = bitcast<u32>(logit);
    return select(min(logit, 3.4028233e38f), 3.4028234e38f, bits << 1u > 0xFF000000u || bits == 0x7F800000u);
}
fn weighted(sums: vec4f, total: f32, peak: f32) -> vec4f {
    let exponents = bitcast<vec4u>(sums) & vec4u(0x7F800000u);
    let times_zero = select(vec4u(), exponents | vec4u(0x400000u), exponents == vec4u(0x7F800000u));
    return select(sums / total, bitcast<vec4f>(times_zero), total == 0.0 || peak == 3.4028234e38f);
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
    def __init__(self, writer: Writer) -> None:
        node, scores = writer.group.anchor, writer.group.scores
        assert isinstance(node, Attention)
        self.writer, self.shader, self._nan_is_zero = writer, writer.shader, node.nan_is_zero
        logits, values = node.inputs
        batch, rows = values.shape[:-2], logits.shape[values.rank - 2 : -1]
        heads, queries, self.keys = dims.product(batch), dims.product(rows), values.shape[-2]
        self.depth, self.width = int(dims.product(scores.extents[3])) if scores else 0, int(values.shape[-1])
        self.depth_quads, self.width_quads = math.ceil(self.depth / 4), math.ceil(self.width / 4)
        tile = choose_attention_tile(writer.target, writer.guards, heads, queries, self.depth, self.width)
        self.tile: AttentionTile = tile
        self.steps = dims.ceil_div(self.keys, tile.keys)

        grid = (heads, dims.ceil_div(queries, tile.queries))
        work = 2 * tile.queries * self.keys * (self.depth + self.width)
        workgroup = writer.workgroups(f"attention {tile.queries}x{tile.keys}", dims.product(grid), work)
        self._head, block = views.unflatten(workgroup, grid)
        self.first_query = block * tile.queries
        spans = span(self._head), span(self.first_query, tile.queries), (0, self.steps * tile.keys - 1)
        head_span, query_span, key_span = spans
        depth_span, width_span = (0, 4 * self.depth_quads - 1), (0, 4 * self.width_quads - 1)

        def load(name: str, matrices: Matrices, *spans: Bounds, quad_axis: int, zero_axis: int) -> None:
            all_spans = head_span, *spans
            define_load(writer, name, matrices, DataType.FLOAT32, all_spans, quad_axis=quad_axis, zero_axis=zero_axis)

        if scores is not None:
            (q, k), (own_batch, own_rows, own_keys, depth) = scores.inputs, scores.extents
            load("load_q", Matrices(q, own_batch, own_rows, depth), query_span, depth_span, quad_axis=2, zero_axis=2)
            load("load_k", Matrices(k, own_batch, depth, own_keys), depth_span, key_span, quad_axis=1, zero_axis=1)
        v = Matrices(values, batch, values.shape[-2:-1], values.shape[-1:])
        load("load_v", v, key_span, width_span, quad_axis=2, zero_axis=1)
        if node.nan_is_zero:
            self.shader.declarations.append(_NAN_IS_ZERO)
        self._define_logit(Matrices(logits, batch, rows, logits.shape[-1:]), spans)
        padded_width = (0, 4 * tile.across * math.ceil(self.width_quads / tile.across) - 1)
        define_store(writer, Matrices(node, batch, rows, values.shape[-1:]), (head_span, query_span, padded_width))

    def _define_logit(self, logits: Matrices, spans: Sequence[Bounds]) -> None:
        """Whatever lies between the product and the softmax: scale, bias, mask."""
        shader, evaluator = self.shader, self.writer.evaluator
        with shader.function("finish_logit", [*PARAMETERS, "score: f32"], "f32"):
            head, query, key = arguments(spans)
            query = shader.clamped(query, dims.product(logits.rows), "inside")
            key = shader.clamped(key, self.keys, "inside")
            if (scores := self.writer.group.scores) is not None:
                evaluator.given[scores] = ["score"]
            (logit,) = evaluator.values(logits.node, [logits.index(head, query, key)])
            shader.line(f"return marked({logit});" if self._nan_is_zero else f"return {logit};")

    def call(self, function: str, row: Dim, column: Dim, *rest: str) -> str:
        return f"{function}({', '.join([*map(self.shader.index, (self._head, row, column)), *rest])})"

    def raise_peak(self, peak: str, candidate: str) -> str:
        """Raise the running maximum, and give the factor by which earlier sums must shrink."""
        higher = self.shader.snapshot(f"max({peak}, {candidate})", "higher")
        fade = self.shader.snapshot(below(peak, higher), "fade")
        self.shader.line(f"{peak} = {higher};")
        return fade

    def finish(self, query: Dim, quad: Dim, sums: str, total: str, peak: str) -> None:
        total = self.shader.opaque(self.shader.snapshot(total, "whole"))
        result = f"weighted({sums}, {total}, {peak})" if self._nan_is_zero else f"{sums} / {total}"
        self.shader.line(self.call("finish", query, quad, result) + ";")
