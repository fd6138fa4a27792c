"""Attention with no tile of queries: on software drivers, and for a decoder's few queries."""

from __future__ import annotations

import math
from collections.abc import Iterator

from mlgraph.compiler.kernels.attention.heads import LOWEST, Heads, below, pairwise
from mlgraph.compiler.kernels.elementwise import store_updates
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim, Truth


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


def few_queries(heads: Heads) -> None:
    _FewQueries(heads).write()


class _FewQueries:
    """A few threads share each key's scores. Then teams, each as wide as a value, take some keys each.

    Every team keeps a softmax of its own for each query, and only at the end are they put on one scale.
    """

    def __init__(self, heads: Heads) -> None:
        self._heads, self._shader, tile = heads, heads.shader, heads.tile
        self._threads, self._queries = tile.keys * tile.share, range(tile.queries)
        self._teams = tile.teams(heads.width)
        heads.shader.declarations += [
            f"var<workgroup> vectors: array<vec4f, {tile.queries * self._threads}>;",
            f"var<workgroup> products: array<f32, {tile.queries * self._threads}>;",
            f"var<workgroup> logits: array<f32, {tile.queries * tile.keys}>;",
            f"var<workgroup> states: array<vec2f, {tile.queries * self._teams}>;",
        ]

    def write(self) -> None:
        heads, shader, keys, threads = self._heads, self._shader, self._heads.tile.keys, self._threads
        with heads.writer.main(threads) as thread:
            self._begin(thread)
            # Threads beyond the last team repeat the work of the first.
            team, quad = thread // heads.width_quads % self._teams, thread % heads.width_quads
            own_keys = [team + k for k in range(0, keys, self._teams)]
            states = [
                (shader.var("vec4f()", "sums"), shader.var(LOWEST, "peak"), shader.var("0.0", "total"))
                for _ in self._queries
            ]
            # The parts take turns at the steps.
            rounds = shader.index(dims.ceil_div(heads.steps - heads.part, heads.parts))
            with shader.loop("step", heads.steps + (heads.parts > 1), ("0u", rounds)) as turn:
                first = shader.within(turn * heads.parts + heads.part, heads.steps, "step") * keys
                values = [shader.snapshot(heads.call("load_v", first + key, quad), "v") for key in own_keys]
                self._share_logits(thread, first)
                values = [heads.if_key(first + key, x, "vec4f()") for key, x in zip(own_keys, values, strict=True)]
                for query, (sums, peak, total) in enumerate(states):
                    logits = [shader.snapshot(f"logits[{shader.index(query * keys + x)}]", "logit") for x in own_keys]
                    fade = heads.raise_peak(peak, pairwise("max({}, {})", logits))
                    weights = [
                        heads.if_key(first + key, below(logit, peak), "0.0")
                        for key, logit in zip(own_keys, logits, strict=True)
                    ]
                    terms = [f"{weight} * {value}" for weight, value in zip(weights, values, strict=True)]
                    shader.line(f"{total} = {total} * {fade} + {pairwise('({} + {})', weights)};")
                    shader.line(f"{sums} = {sums} * {fade} + {pairwise('({} + {})', terms)};")
            for query, (sums, _, _) in enumerate(states):
                shader.line(f"vectors[{shader.index(query * threads + thread)}] = {sums};")
            with shader.only_if(dims.equal(quad, 0), thread < self._teams * heads.width_quads):
                for query, (_, peak, total) in enumerate(states):
                    shader.line(f"states[{shader.index(query * self._teams + team)}] = vec2f({peak}, {total});")
            shader.line("workgroupBarrier();")
            for place in self._each_query(thread, heads.width_quads):
                self._finish(*place)

    def _each_query(self, thread: Dim, count: int) -> Iterator[tuple[Dim, Dim]]:
        """Shares out `count` things for each query. Gives this thread's, each inside a block that runs if it exists."""
        total = count * len(self._queries)
        for first in range(0, total, self._threads):
            with self._shader.only_if(first + thread < total):
                own = self._shader.within(first + thread, total, "own")
                yield own // count, own % count

    def _begin(self, thread: Dim) -> None:
        """Put the queries in workgroup memory, and any new keys and values in their caches."""
        heads, shader, writer = self._heads, self._shader, self._heads.writer
        for query, quad in self._each_query(thread, heads.depth_quads):
            loaded = heads.call("load_q", heads.first_query + query, quad)
            shader.line(f"vectors[{shader.index(query * heads.depth_quads + quad)}] = {loaded};")
        for nth, write in enumerate(writer.group.cache_writes):
            shape = write.inputs[1].shape
            # Each cache starts at another thread, so that their loads overlap.
            quads, shifted = shape[-2] * shape[-1] // 4, (thread + (nth + 1) * 64) % self._threads
            with (
                shader.loop("round", dims.ceil_div(quads, self._threads)) as turn,
                shader.only_if(turn * self._threads + shifted < quads),
            ):
                first = (heads.head * quads + shader.within(turn * self._threads + shifted, quads, "own")) * 4
                indices = [views.unflatten(first + lane, shape) for lane in range(4)]
                store_updates(writer, write, indices, self._is_in_own_part)
        if writer.group.cache_writes:
            shader.line("storageBarrier();")
        shader.line("workgroupBarrier();")

    def _is_in_own_part(self, index: views.Index) -> Truth:
        heads = self._heads
        return dims.equal(index[-2] // heads.tile.keys % heads.parts, heads.part)

    def _share_logits(self, thread: Dim, first: Dim) -> None:
        heads, shader, (_, _, keys, share) = self._heads, self._shader, self._heads.tile
        products = [shader.var("vec4f()", "products") for _ in self._queries]
        for quad in (thread % share + k * share for k in range(math.ceil(heads.depth_quads / share))):
            with shader.only_if(quad < heads.depth_quads):
                key = shader.snapshot(heads.call("load_k", quad, first + thread // share), "k")
                for query, name in enumerate(products):
                    shader.line(f"{name} += vectors[{shader.index(query * heads.depth_quads + quad)}] * {key};")
        for query, name in enumerate(products):
            shader.line(f"products[{shader.index(query * self._threads + thread)}] = dot({name}, vec4f(1.0));")
        shader.line("workgroupBarrier();")
        for row, own in self._each_query(thread, keys):
            at = row * keys + own
            score = pairwise("({} + {})", [f"products[{shader.index(at * share + k)}]" for k in range(share)])
            logit = heads.call("finish_logit", heads.first_query + row, first + own, score)
            shader.line(f"logits[{shader.index(at)}] = {heads.if_key(first + own, logit, LOWEST)};")
        shader.line("workgroupBarrier();")

    def _finish(self, query: Dim, quad: Dim) -> None:
        heads, shader, row = self._heads, self._shader, self._heads.first_query + query
        states = [f"states[{shader.index(query * self._teams + k)}]" for k in range(self._teams)]
        peak = shader.snapshot(pairwise("max({}, {})", [f"{state}.x" for state in states]), "peak")
        fades = [shader.snapshot(below(f"{state}.x", peak), "fade") for state in states]
        total = pairwise("({} + {})", [f"{fade} * {state}.y" for fade, state in zip(fades, states, strict=True)])
        places = (query * self._threads + k * heads.width_quads + quad for k in range(self._teams))
        terms = [f"{fade} * vectors[{shader.index(at)}]" for fade, at in zip(fades, places, strict=True)]
        sums = shader.snapshot(pairwise("({} + {})", terms), "sums")
        if heads.parts == 1:
            heads.finish(row, quad, sums, total, peak)
            return
        heads.store_part(row, quad, sums)
        with shader.only_if(dims.equal(quad, 0)):
            heads.store_part(row, heads.width_quads, f"vec4f({peak}, {total}, 0.0, 0.0)")
