"""Attention for many queries on GPUs with few registers: its operands pass through workgroup memory a slice at a time.

A thread holds only its sums and a few scores, and 16 KB do for any head. So several workgroups fit on a core, and
hide each other's loads. The price is that the queries are read again for each tile of keys.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from mlgraph.compiler.kernels.attention.heads import LOWEST, Heads, below, pairwise
from mlgraph.ir.dims import Dim


def by_slices(heads: Heads) -> None:
    _Slices(heads).write()


class _Slices:
    """A thread has four queries, as the components of its vectors, and a share of the keys and of the width.

    Workgroup memory holds a slice of the depth of queries and keys. Then it holds the weights, and after them the
    threads' maxima or a slice of the values.
    """

    def __init__(self, heads: Heads) -> None:
        self._heads, self._shader, self._tile = heads, heads.shader, heads.tile
        self._down, self._across = heads.tile.queries // 4, heads.tile.share
        self._slices = heads.tile.slices(heads.depth, heads.width)
        self._after_weights = self._down * heads.tile.keys

    def write(self) -> None:
        heads, shader, tile, across = self._heads, self._shader, self._tile, self._across
        shader.declarations.append(f"var<workgroup> slices: array<vec4f, {self._slices.memory_quads}>;")
        with heads.writer.main(self._down * across) as self._thread:
            self._x, self._y = self._thread % across, self._thread // across
            keys = [self._x + first for first in range(0, tile.keys, across)]
            quads = [self._x + first for first in range(0, heads.width_quads, across)]
            queries = [self._y * 4 + k for k in range(4)]
            sums = [[shader.var("vec4f()", "sums") for _ in quads] for _ in queries]
            peak, total = shader.var(f"vec4f({LOWEST})", "peak"), shader.var("vec4f()", "total")
            with heads.each_step() as step:
                first_key = step * tile.keys
                scores = self._scores(queries, keys, first_key)
                logits = [heads.logits(queries, first_key + key, x) for key, x in zip(keys, scores, strict=True)]
                fade = heads.raise_peak(peak, self._exchange(pairwise("max({}, {})", logits), "max({}, {})"))
                shader.line(f"{total} *= {fade};")
                for key, logit in zip(keys, logits, strict=True):
                    weight = heads.if_key(first_key + key, below(logit, peak), "vec4f()")
                    shader.line(f"{total} += {weight};")
                    shader.line(f"{self._weights(key)} = {weight};")
                for component, row in zip("xyzw", sums, strict=True):
                    for name in row:
                        shader.line(f"{name} *= {fade}.{component};")
                shader.line("workgroupBarrier();")
                self._add_weighted_values(sums, quads, first_key)
            heads.finish_four(queries, quads, sums, self._exchange(total, "{} + {}"), peak)

    def _cell(self, position: Dim) -> str:
        return f"slices[{self._shader.index(position)}]"

    def _weights(self, key: Dim) -> str:
        return self._cell(key * self._down + self._y)

    def _stage(self, first: int, lines: int, quads: int, stride: int, load: Callable[[Dim, Dim], str]) -> None:
        """The workgroup fills some lines of its memory, from the position `first`. `load` takes a line and a quad."""
        shader, count = self._shader, lines * quads
        for nth in (self._thread + start for start in range(0, count, self._down * self._across)):
            with shader.only_if(nth < count):
                own = nth if (nth < count) is True else shader.within(nth, count, "nth")
                line, quad = own // quads, own % quads
                shader.line(f"{self._cell(first + line * stride + quad)} = {load(line, quad)};")

    def _scores(self, queries: Sequence[Dim], keys: Sequence[Dim], first_key: Dim) -> list[str]:
        """For each of a thread's keys, its products with the four queries."""
        heads, shader, tile, (quads, stride, *_) = self._heads, self._shader, self._tile, self._slices
        scores = [shader.var("vec4f()", "scores") for _ in keys]
        if not heads.depth:
            return scores

        def load(name: str, first: Dim, first_quad: Dim, line: Dim, quad: Dim) -> str:
            own = shader.clamped(first_quad + quad, heads.depth_quads, "quad")
            vector = heads.call(name, first + line, own) if name == "load_q" else heads.call(name, own, first + line)
            exists = first_quad + quad < heads.depth_quads
            return vector if exists is True else f"select(vec4f(), {vector}, {shader.condition(exists)})"

        with shader.loop("slice", math.ceil(heads.depth_quads / quads)) as part:
            self._stage(
                0, tile.queries, quads, stride, functools.partial(load, "load_q", heads.first_query, part * quads)
            )
            after = tile.queries * stride
            self._stage(after, tile.keys, quads, stride, functools.partial(load, "load_k", first_key, part * quads))
            shader.line("workgroupBarrier();")
            with shader.loop("quad", quads) as quad:
                columns = [shader.snapshot(self._cell(after + key * stride + quad), "k") for key in keys]
                for component, query in zip("xyzw", queries, strict=True):
                    q = shader.snapshot(self._cell(query * stride + quad), "q")
                    for (name, k), lane in itertools.product(zip(scores, columns, strict=True), "xyzw"):
                        shader.line(f"{name}.{component} += {q}.{lane} * {k}.{lane};")
            shader.line("workgroupBarrier();")
        return scores

    def _exchange(self, value: str, combine: str) -> str:
        """Combine a vector over the threads that share its queries."""
        shader, first = self._shader, self._after_weights + self._y * self._across
        shader.line(f"{self._cell(first + self._x)} = {value};")
        shader.line("workgroupBarrier();")
        combined = shader.var(self._cell(first), "combined")
        with shader.loop("other", self._across - 1) as other:
            shader.line(f"{combined} = {combine.format(combined, self._cell(first + other + 1))};")
        return combined

    def _add_weighted_values(self, sums: Sequence[Sequence[str]], quads: Sequence[Dim], first_key: Dim) -> None:
        heads, shader, count, width = self._heads, self._shader, self._slices.keys, self._heads.width_quads
        own_quads = [shader.clamped(quad, width, "quad") for quad in quads]
        with shader.loop("slice", self._tile.keys // count) as part:
            first = first_key + part * count
            self._stage(
                self._after_weights, count, width, width, lambda key, quad: heads.call("load_v", first + key, quad)
            )
            shader.line("workgroupBarrier();")
            with shader.loop("pair", count // 2) as pair:
                for key, (j, quad) in itertools.product((2 * pair, 2 * pair + 1), enumerate(own_quads)):
                    weights = shader.let(self._weights(part * count + key), "weights")
                    value = shader.snapshot(self._cell(self._after_weights + key * width + quad), "v")
                    for component, row in zip("xyzw", sums, strict=True):
                        shader.line(f"{row[j]} += {weights}.{component} * {value};")
            shader.line("workgroupBarrier();")
