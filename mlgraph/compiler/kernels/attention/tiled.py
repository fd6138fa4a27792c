"""Attention for many queries on a GPU: two products, tile by tile, through workgroup memory."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from mlgraph.compiler.kernels.attention.heads import LOWEST, Heads, below, pairwise
from mlgraph.compiler.kernels.attention.staging import Staging
from mlgraph.ir.dims import Dim


def by_tiles(heads: Heads) -> None:
    _Tiles(heads).write()


class _Tiles:
    def __init__(self, heads: Heads) -> None:
        self._heads, self._shader = heads, heads.shader

    def write(self) -> None:
        """A thread has four queries, as the components of its vectors, and a share of the keys and of the width."""
        heads, shader, tile = self._heads, self._shader, self._heads.tile
        down, across = tile.queries // 4, tile.share
        for name, size in zip(("queries", "keys", "values"), tile.tile_quads(heads.depth, heads.width), strict=True):
            shader.declarations.append(f"var<workgroup> {name}: array<vec4f, {max(size, 1)}>;")
        with heads.writer.main(down * across) as thread:
            x, y = thread % across, thread // across
            own_keys = [x + k * across for k in range(tile.keys // across)]
            own_quads = [x + k * across for k in range(math.ceil(heads.width_quads / across))]
            own_queries = [y + k * down for k in range(4)]
            sums = [[shader.var("vec4f()", "sums") for _ in own_quads] for _ in own_queries]
            peak, total = shader.var(f"vec4f({LOWEST})", "peak"), shader.var("vec4f()", "total")

            def exchange(value: str, combine: str) -> str:
                """Combine a vector over the threads that share its queries."""
                shader.line(f"values[{shader.index(x * down + y)}] = {value};")
                shader.line("workgroupBarrier();")
                parts = [f"values[{shader.index(k * down + y)}]" for k in range(across)]
                return shader.snapshot(pairwise(combine, parts), "combined")

            queries = Staging(heads, thread, down * across, "q", heads.depth_quads)
            queries.fetch(0)
            queries.stash(functools.partial(self._swizzled, "queries", tile.queries))
            # Each tile is fetched while the arithmetic on the one before is done.
            keys, values = (
                Staging(heads, thread, down * across, name, quads)
                for name, quads in (("k", heads.depth_quads), ("v", heads.width_quads))
            )
            visible = heads.visible_steps()
            keys.fetch(shader.variable(visible[0], "first_step", 0, heads.steps - 1))
            with heads.each_step(visible) as step:
                first_key = step * tile.keys
                keys.stash(functools.partial(self._swizzled, "keys", tile.keys))
                shader.line("workgroupBarrier();")
                values.fetch(step)
                logits = self._logits(own_queries, own_keys, first_key)
                best = logits[0]
                for logit in logits[1:]:
                    best = shader.snapshot(f"max({best}, {logit})", "best")
                fade = heads.raise_peak(peak, exchange(best, "max({}, {})"))
                shader.line(f"{total} *= {fade};")
                for key, logit in zip(own_keys, logits, strict=True):
                    weight = heads.if_key(first_key + key, below(logit, peak), "vec4f()")
                    shader.line(f"{total} += {weight};")
                    shader.line(f"{self._weights(y, key)} = {weight};")
                shader.line("workgroupBarrier();")
                values.stash(self._value)
                keys.fetch_next(step)
                for component, row in zip("xyzw", sums, strict=True):
                    for name in row:
                        shader.line(f"{name} *= {fade}.{component};")
                shader.line("workgroupBarrier();")
                self._add_weighted_values(sums, y, own_quads)
                shader.line("workgroupBarrier();")
            heads.finish_four(own_queries, own_quads, sums, exchange(total, "({} + {})"), peak)

    def _swizzled(self, array: str, rows: int, row: Dim, quad: Dim) -> str:
        """Both writing a row's quads and reading one quad of neighbouring rows touch distinct banks."""
        index = self._shader.index
        return f"{array}[{index(quad * rows + row // 8 * 8)} + ({index(row % 8)} ^ {index(quad % 8)})]"

    def _weights(self, y: Dim, key: Dim) -> str:
        """One key's weights for a thread's four queries. They take the place of the keys."""
        index = self._shader.index
        return f"keys[{index(y * self._heads.tile.keys + key // 8 * 8)} + ({index(key % 8)} ^ {index(y % 8)})]"

    def _value(self, key: Dim, quad: Dim) -> str:
        return f"values[{self._shader.index(key * self._heads.width_quads + quad)}]"

    def _logits(self, queries: Sequence[Dim], keys: Sequence[Dim], first_key: Dim) -> list[str]:
        heads, shader, tile = self._heads, self._shader, self._heads.tile
        scores = [shader.var("vec4f()", "scores") for _ in keys]
        unrolled, _ = tile.unrolled(heads.depth, shader.compiler)
        with shader.loop("block", heads.depth_quads // unrolled) as block:
            for quad in (block * unrolled + k for k in range(unrolled if heads.depth else 0)):
                q = [shader.snapshot(self._swizzled("queries", tile.queries, query, quad), "q") for query in queries]
                by_depth = [shader.snapshot(f"vec4f({', '.join(f'{row}.{c}' for row in q)})", "q") for c in "xyzw"]
                for name, key in zip(scores, keys, strict=True):
                    k = shader.snapshot(self._swizzled("keys", tile.keys, key, quad), "k")
                    for component, column in zip("xyzw", by_depth, strict=True):
                        shader.line(f"{name} += {column} * {k}.{component};")
        return [heads.logits(queries, first_key + key, name) for name, key in zip(scores, keys, strict=True)]

    def _add_weighted_values(self, sums: Sequence[Sequence[str]], y: Dim, quads: Sequence[Dim]) -> None:
        heads, shader, tile = self._heads, self._shader, self._heads.tile
        _, unrolled = tile.unrolled(heads.depth, shader.compiler)
        with shader.loop("block", tile.keys // unrolled) as block:
            for k in range(unrolled):
                key = block * unrolled + k
                weight = shader.snapshot(self._weights(y, key), "weights")
                row = [
                    shader.snapshot(self._value(key, shader.clamped(quad, heads.width_quads, "quad")), "v")
                    for quad in quads
                ]
                for (component, names), (j, value) in itertools.product(zip("xyzw", sums, strict=True), enumerate(row)):
                    shader.line(f"{names[j]} += {weight}.{component} * {value};")
