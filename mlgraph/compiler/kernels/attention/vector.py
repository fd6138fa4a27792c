"""Attention with no tile of queries: on software drivers, and for a decoder's few queries."""

from __future__ import annotations

import math

from mlgraph.compiler.kernels.attention.heads import LOWEST, Heads, below, pairwise
from mlgraph.ir import dims
from mlgraph.ir.dims import Dim


def thread_a_query(heads: Heads) -> None:
    """With no barriers. All of a workgroup's threads read the same key at once."""
    shader = heads.shader
    with heads.writer.main(heads.tile.queries) as thread:
        query = heads.first_query + thread
        q = [shader.let(heads.call("load_q", query, quad), "q") for quad in range(heads.depth_quads)]
        sums = [shader.var("vec4f()", "sums") for _ in range(heads.width_quads)]
        peak, total = shader.var(LOWEST, "peak"), shader.var("0.0", "total")
        with heads.each_step() as key:
            products = shader.var("vec4f()", "products")
            for quad, part in enumerate(q):
                shader.line(f"{products} += {part} * {heads.call('load_k', quad, key)};")
            logit = shader.snapshot(heads.call("finish_logit", query, key, f"dot({products}, vec4f(1.0))"), "logit")
            fade = heads.raise_peak(peak, logit)
            weight = shader.snapshot(below(logit, peak), "weight")
            shader.line(f"{total} = {total} * {fade} + {weight};")
            for quad, name in enumerate(sums):
                shader.line(f"{name} = {name} * {fade} + {weight} * {heads.call('load_v', key, quad)};")
        for quad, name in enumerate(sums):
            heads.finish(query, quad, name, total, peak)


def workgroup_a_query(heads: Heads) -> None:
    _OneQuery(heads).write()


class _OneQuery:
    """A few threads share each key's score. Then teams, each as wide as a value, take some keys each.

    Every team keeps a softmax of its own, and only at the end are they put on one scale.
    """

    def __init__(self, heads: Heads) -> None:
        self._heads, self._shader, tile = heads, heads.shader, heads.tile
        self._threads = tile.keys * tile.share
        self._teams = min(1 << (self._threads // heads.width_quads).bit_length() - 1, 16)
        heads.shader.declarations += [
            f"var<workgroup> vectors: array<vec4f, {self._threads}>;",
            f"var<workgroup> products: array<f32, {self._threads}>;",
            f"var<workgroup> logits: array<f32, {tile.keys}>;",
            f"var<workgroup> states: array<vec2f, {self._teams}>;",
        ]

    def write(self) -> None:
        heads, shader, keys = self._heads, self._shader, self._heads.tile.keys
        with heads.writer.main(self._threads) as thread:
            if heads.depth:
                with shader.only_if(thread < heads.depth_quads):
                    own = shader.within(thread, heads.depth_quads, "own")
                    shader.line(f"vectors[{shader.index(own)}] = {heads.call('load_q', heads.first_query, own)};")
                shader.line("workgroupBarrier();")
            # Threads beyond the last team repeat the work of the first.
            team, quad = thread // heads.width_quads % self._teams, thread % heads.width_quads
            own_keys = [team + k for k in range(0, keys, self._teams)]
            sums, peak, total = shader.var("vec4f()", "sums"), shader.var(LOWEST, "peak"), shader.var("0.0", "total")
            # The parts take turns at the steps.
            rounds = shader.index(dims.ceil_div(heads.steps - heads.part, heads.parts))
            with shader.loop("step", heads.steps + (heads.parts > 1), ("0u", rounds)) as turn:
                first = shader.within(turn * heads.parts + heads.part, heads.steps, "step") * keys
                values = [shader.snapshot(heads.call("load_v", first + key, quad), "v") for key in own_keys]
                self._share_logits(thread, first)
                logits = [shader.snapshot(f"logits[{shader.index(key)}]", "logit") for key in own_keys]
                fade = heads.raise_peak(peak, pairwise("max({}, {})", logits))
                weights = [
                    heads.if_key(first + key, below(logit, peak), "0.0")
                    for key, logit in zip(own_keys, logits, strict=True)
                ]
                terms = [f"{weight} * {value}" for weight, value in zip(weights, values, strict=True)]
                shader.line(f"{total} = {total} * {fade} + {pairwise('({} + {})', weights)};")
                shader.line(f"{sums} = {sums} * {fade} + {pairwise('({} + {})', terms)};")
            shader.line("workgroupBarrier();")
            shader.line(f"vectors[{shader.index(thread)}] = {sums};")
            with shader.only_if(dims.equal(quad, 0), thread < self._teams * heads.width_quads):
                shader.line(f"states[{shader.index(team)}] = vec2f({peak}, {total});")
            shader.line("workgroupBarrier();")
            with shader.only_if(thread < heads.width_quads):
                self._finish(shader.within(thread, heads.width_quads, "own"))

    def _share_logits(self, thread: Dim, first: Dim) -> None:
        heads, shader, (_, _, keys, share) = self._heads, self._shader, self._heads.tile
        products = shader.var("vec4f()", "products")
        for quad in (thread % share + k * share for k in range(math.ceil(heads.depth_quads / share))):
            with shader.only_if(quad < heads.depth_quads):
                key = heads.call("load_k", quad, first + thread // share)
                shader.line(f"{products} += vectors[{shader.index(quad)}] * {key};")
        shader.line(f"products[{shader.index(thread)}] = dot({products}, vec4f(1.0));")
        shader.line("workgroupBarrier();")
        with shader.only_if(thread < keys):
            own = shader.within(thread, keys, "own")
            score = pairwise("({} + {})", [f"products[{shader.index(own * share + k)}]" for k in range(share)])
            logit = heads.if_key(first + own, heads.call("finish_logit", heads.first_query, first + own, score), LOWEST)
            shader.line(f"logits[{shader.index(own)}] = {logit};")
        shader.line("workgroupBarrier();")

    def _finish(self, quad: Dim) -> None:
        heads, shader, teams = self._heads, self._shader, range(self._teams)
        peak = shader.snapshot(pairwise("max({}, {})", [f"states[{k}].x" for k in teams]), "peak")
        fades = [shader.snapshot(below(f"states[{k}].x", peak), "fade") for k in teams]
        total = pairwise("({} + {})", [f"{fades[k]} * states[{k}].y" for k in teams])
        terms = [f"{fades[k]} * vectors[{shader.index(k * heads.width_quads + quad)}]" for k in teams]
        sums = shader.snapshot(pairwise("({} + {})", terms), "sums")
        if heads.parts == 1:
            heads.finish(heads.first_query, quad, sums, total, peak)
            return
        heads.store_part(quad, sums)
        with shader.only_if(dims.equal(quad, 0)):
            heads.store_part(heads.width_quads, f"vec4f({peak}, {total}, 0.0, 0.0)")
