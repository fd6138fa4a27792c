"""Attention with an online softmax: the sums are rescaled as the running maximum grows, so no score is stored."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Attention
from mlgraph.kernels.kernel import Writer
from mlgraph.kernels.matrices import Matrices, define_load, define_store, span
from mlgraph.passes.tiling import AttentionTile, attention_tile
from mlgraph.passes.traits import typical
from mlgraph.wgsl import scalar

# The running maximum starts finite, so that a masked score of -inf gives a weight of 0 rather than NaN.
_LOWEST = "-3.4028234e38f"
_LOG2_E = f"{math.log2(math.e):.9f}f"
_SOFTWARE_TILE = AttentionTile(queries=8, keys=1, across=1)


def attention(writer: Writer) -> None:
    kernel = _Attention(writer)
    if writer.target.is_software:
        kernel.write_by_query()
    else:
        kernel.write_by_tile()


class _Attention:
    def __init__(self, writer: Writer) -> None:
        node, scores = writer.group.anchor, writer.group.scores
        assert isinstance(node, Attention)
        self._writer, self._shader, self._node = writer, writer.shader, node
        logits, values = node.inputs
        batch, rows = values.shape[:-2], logits.shape[values.rank - 2 : -1]
        heads, queries, self._keys = dims.product(batch), dims.product(rows), values.shape[-2]
        self._depth, self._width = typical(dims.product(scores.extents[3])) if scores else 0, typical(values.shape[-1])
        self._depth_quads, self._width_quads = math.ceil(self._depth / 4), math.ceil(self._width / 4)
        if writer.target.is_software:
            tile: AttentionTile | None = _SOFTWARE_TILE
        else:
            estimates = writer.guards.bucket(heads, (16,)), writer.guards.bucket(queries, (512, 4096))
            tile = attention_tile(writer.target, self._depth, self._width, *estimates)
        assert tile is not None
        self._tile = tile
        self._steps = dims.ceil_div(self._keys, tile.keys)

        grid = (heads, dims.ceil_div(queries, tile.queries))
        work = 2 * tile.queries * self._keys * (self._depth + self._width)
        workgroup = writer.workgroups(f"attention {tile.queries}x{tile.keys}", dims.product(grid), work)
        self._head, block = views.unflatten(workgroup, grid)
        self._first_query = block * tile.queries
        spans = span(self._head), span(self._first_query, tile.queries), (0, self._steps * tile.keys - 1)
        head_span, query_span, key_span = spans
        depth_span, width_span = (0, 4 * self._depth_quads - 1), (0, 4 * self._width_quads - 1)
        wide = DataType.FLOAT32
        if scores is not None:
            (q, k), (own_batch, own_rows, own_keys, depth) = scores.inputs, scores.extents
            define_load(
                writer,
                "load_q",
                Matrices(q, own_batch, own_rows, depth),
                wide,
                (head_span, query_span, depth_span),
                quad_axis=2,
                zero_axis=2,
            )
            define_load(
                writer,
                "load_k",
                Matrices(k, own_batch, depth, own_keys),
                wide,
                (head_span, depth_span, key_span),
                quad_axis=1,
                zero_axis=1,
            )
        v = Matrices(values, batch, values.shape[-2:-1], values.shape[-1:])
        define_load(writer, "load_v", v, wide, (head_span, key_span, width_span), quad_axis=2, zero_axis=1)
        self._define_logit(Matrices(logits, batch, rows, logits.shape[-1:]), spans)
        padded_width = (0, 4 * tile.across * math.ceil(self._width_quads / tile.across) - 1)
        define_store(writer, Matrices(node, batch, rows, values.shape[-1:]), (head_span, query_span, padded_width))

    def _define_logit(self, logits: Matrices, spans: Sequence[dims.Bounds]) -> None:
        """Whatever lies between the product and the softmax: scale, bias, mask."""
        shader, evaluator = self._shader, self._writer.evaluator
        with shader.function("finish_logit", ["batch: u32", "row: u32", "column: u32", "score: f32"], "f32"):
            head, query, key = (
                dims.variable(name, *ends) for name, ends in zip(("batch", "row", "column"), spans, strict=True)
            )
            query, key = (
                shader.clamped(query, dims.product(logits.rows), "inside"),
                shader.clamped(key, self._keys, "inside"),
            )
            if (scores := self._writer.group.scores) is not None:
                evaluator.given[scores] = ["score"]
            shader.line(f"return {evaluator.values(logits.node, [logits.index(head, query, key)])[0]};")

    def _call(self, function: str, row: Dim, column: Dim, *rest: str) -> str:
        return f"{function}({', '.join([*map(self._shader.index, (self._head, row, column)), *rest])})"

    def _finish(self, query: Dim, quad: Dim, sums: str, total: str) -> None:
        result = f"{sums} / {total}"
        if self._node.nan_is_zero:
            is_nan = scalar.apply("is_nan", DataType.FLOAT32, DataType.UINT8, [total])
            result = f"select({result}, vec4f(), {total} == 0.0 || ({is_nan}) != 0u)"
        self._shader.line(self._call("finish", query, quad, result) + ";")

    def write_by_query(self) -> None:
        """One thread a query, with no barriers. All of a workgroup's threads read the same key at once."""
        shader = self._shader
        with self._writer.main(self._tile.queries) as thread:
            query = self._first_query + thread
            q = [shader.let(self._call("load_q", query, quad), "q") for quad in range(self._depth_quads)]
            sums = [shader.var("vec4f()", "sums") for _ in range(self._width_quads)]
            peak, total = shader.var(_LOWEST, "peak"), shader.var("0.0", "total")
            with shader.loop("key", self._keys) as key:
                products = shader.var("vec4f()", "products")
                for quad, part in enumerate(q):
                    shader.line(f"{products} += {part} * {self._call('load_k', quad, key)};")
                logit = shader.snapshot(self._call("finish_logit", query, key, f"dot({products}, vec4f(1.0))"), "logit")
                fade = self._raise_peak(peak, logit)
                weight = shader.snapshot(f"exp2(({logit} - {peak}) * {_LOG2_E})", "weight")
                shader.line(f"{total} = {total} * {fade} + {weight};")
                for quad, name in enumerate(sums):
                    shader.line(f"{name} = {name} * {fade} + {weight} * {self._call('load_v', key, quad)};")
            for quad, name in enumerate(sums):
                self._finish(query, quad, name, total)

    def _raise_peak(self, peak: str, candidate: str) -> str:
        """Raise the running maximum, and give the factor by which earlier sums must shrink."""
        shader = self._shader
        higher = shader.snapshot(f"max({peak}, {candidate})", "higher")
        fade = shader.snapshot(f"exp2(({peak} - {higher}) * {_LOG2_E})", "fade")
        shader.line(f"{peak} = {higher};")
        return fade

    def write_by_tile(self) -> None:
        """A thread has four queries, as the components of its vectors, and a share of the keys and of the width."""
        shader, tile = self._shader, self._tile
        down, across = tile.queries // 4, tile.across
        for name, size in zip(("queries", "keys", "values"), tile.quads(self._depth, self._width), strict=True):
            shader.declarations.append(f"var<workgroup> {name}: array<vec4f, {max(size, 1)}>;")
        with self._writer.main(down * across) as thread:
            self._thread, self._threads = thread, down * across
            x, y = thread % across, thread // across
            own_keys = [x + k * across for k in range(tile.keys // across)]
            own_quads = [x + k * across for k in range(math.ceil(self._width_quads / across))]
            own_queries = [y + k * down for k in range(4)]
            sums = [[shader.var("vec4f()", "sums") for _ in own_quads] for _ in own_queries]
            peak, total = shader.var(f"vec4f({_LOWEST})", "peak"), shader.var("vec4f()", "total")

            def exchange(value: str, combine: str) -> str:
                """Combine a vector over the threads that share its queries."""
                shader.line(f"values[{shader.index(x * down + y)}] = {value};")
                shader.line("workgroupBarrier();")
                parts = [f"values[{shader.index(k * down + y)}]" for k in range(across)]
                while len(parts) > 1:
                    parts = [combine.format(a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
                return shader.snapshot(parts[0], "combined")

            for query, quad in self._moves(tile.queries, self._depth_quads):
                shader.line(
                    f"{self._swizzled('queries', tile.queries, query, quad)} = {self._call('load_q', self._first_query + query, quad)};"
                )
            with shader.loop("step", self._steps) as step:
                first_key = step * tile.keys
                for key, quad in self._moves(tile.keys, self._depth_quads):
                    shader.line(
                        f"{self._swizzled('keys', tile.keys, key, quad)} = {self._call('load_k', quad, first_key + key)};"
                    )
                shader.line("workgroupBarrier();")
                logits = self._logits(own_queries, own_keys, first_key)
                best = logits[0]
                for logit in logits[1:]:
                    best = shader.snapshot(f"max({best}, {logit})", "best")
                fade = self._raise_peak(peak, exchange(best, "max({}, {})"))
                shader.line(f"{total} *= {fade};")
                for key, logit in zip(own_keys, logits, strict=True):
                    weight = self._if_key(first_key + key, f"exp2(({logit} - {peak}) * {_LOG2_E})", "vec4f()")
                    shader.line(f"{total} += {weight};")
                    shader.line(
                        f"keys[{shader.index(y * tile.keys)} + ({shader.index(key)} ^ {shader.index(y % 8)})] = {weight};"
                    )
                shader.line("workgroupBarrier();")
                for key, quad in self._moves(tile.keys, self._width_quads):
                    shader.line(
                        f"values[{shader.index(key * self._width_quads + quad)}] = {self._call('load_v', first_key + key, quad)};"
                    )
                for component, row in zip("xyzw", sums, strict=True):
                    for name in row:
                        shader.line(f"{name} *= {fade}.{component};")
                shader.line("workgroupBarrier();")
                self._add_weighted_values(sums, y, own_quads)
                shader.line("workgroupBarrier();")
            whole = exchange(total, "({} + {})")
            for component, query, row in zip("xyzw", own_queries, sums, strict=True):
                for quad, name in zip(own_quads, row, strict=True):
                    self._finish(self._first_query + query, quad, name, f"{whole}.{component}")

    def _moves(self, rows: int, quads: int) -> Iterator[tuple[Dim, Dim]]:
        """This thread's share of the vectors in a tile."""
        for first in range(0, rows * quads, self._threads):
            nth = self._thread + first
            with self._shader.only_if(nth < rows * quads):
                yield nth // quads, nth % quads

    def _swizzled(self, array: str, rows: int, row: Dim, quad: Dim) -> str:
        """Both writing a row's quads and reading one quad of neighbouring rows touch distinct banks."""
        index = self._shader.index
        return f"{array}[{index(quad * rows + row // 8 * 8)} + ({index(row % 8)} ^ {index(quad % 8)})]"

    def _if_key(self, key: Dim, value: str, otherwise: str) -> str:
        exists = key < self._keys
        return self._shader.snapshot(
            value if exists is True else f"select({otherwise}, {value}, {self._shader.condition(exists)})", "masked"
        )

    def _logits(self, queries: Sequence[Dim], keys: Sequence[Dim], first_key: Dim) -> list[str]:
        shader, tile = self._shader, self._tile
        scores = [shader.var("vec4f()", "scores") for _ in keys]
        unrolled = math.gcd(self._depth_quads, 4)
        with shader.loop("block", self._depth_quads // unrolled) as block:
            for quad in (block * unrolled + k for k in range(unrolled if self._depth else 0)):
                q = [shader.snapshot(self._swizzled("queries", tile.queries, query, quad), "q") for query in queries]
                by_depth = [shader.snapshot(f"vec4f({', '.join(f'{row}.{c}' for row in q)})", "q") for c in "xyzw"]
                for name, key in zip(scores, keys, strict=True):
                    k = shader.snapshot(self._swizzled("keys", tile.keys, key, quad), "k")
                    for component, column in zip("xyzw", by_depth, strict=True):
                        shader.line(f"{name} += {column} * {k}.{component};")
        logits = []
        for name, key in zip(scores, keys, strict=True):
            calls = (
                self._call("finish_logit", self._first_query + query, first_key + key, f"{name}.{component}")
                for component, query in zip("xyzw", queries, strict=True)
            )
            logits.append(shader.snapshot(f"vec4f({', '.join(calls)})", "logits"))
        return logits

    def _add_weighted_values(self, sums: Sequence[Sequence[str]], y: Dim, quads: Sequence[Dim]) -> None:
        shader, tile = self._shader, self._tile
        with shader.loop("block", tile.keys // 8) as block:
            for k in range(8):
                weight = shader.snapshot(
                    f"keys[{shader.index(y * tile.keys + block * 8)} + ({k}u ^ {shader.index(y % 8)})]", "weights"
                )
                row = [
                    shader.snapshot(
                        f"values[{shader.index((block * 8 + k) * self._width_quads + shader.clamped(quad, self._width_quads, 'quad'))}]",
                        "v",
                    )
                    for quad in quads
                ]
                for (component, names), (j, value) in itertools.product(zip("xyzw", sums, strict=True), enumerate(row)):
                    shader.line(f"{names[j]} += {weight}.{component} * {value};")
