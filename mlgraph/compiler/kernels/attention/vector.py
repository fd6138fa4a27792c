"""Attention in which a thread takes one key at a time: on software drivers, and for a decoder's few queries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlgraph.compiler.kernels.attention.heads import LOWEST, Heads, below, pairwise
from mlgraph.ir.dims import Dim


class _Partial(NamedTuple):
    """A thread's variables: the greatest logit so far and, relative to it, the weights' total and weighted values."""

    peak: str
    total: str
    sums: Sequence[str]


def thread_a_query(heads: Heads) -> None:
    """With no barriers. All of a workgroup's threads read the same key at once."""
    with heads.writer.main(heads.tile.queries) as thread:
        query = heads.first_query + thread
        peak, total, sums = _attend(heads, query, 0)
        for quad, name in enumerate(sums):
            heads.finish(query, quad, name, total, peak)


def workgroup_a_query(heads: Heads) -> None:
    """Each thread attends to its own share of the keys, and then their results are put on one scale and added."""
    shader, threads = heads.shader, heads.tile.keys
    # The sums cross workgroup memory as many quads at a time as fit. The odd stride spreads them over banks.
    stride = threads + 1
    most = min((heads.writer.target.workgroup_bytes - 8 * threads - 32) // (16 * stride), heads.width_quads)
    shader.declarations.append(f"var<workgroup> peaks: array<f32, {threads}>;")
    shader.declarations.append(f"var<workgroup> totals: array<f32, {threads}>;")
    shader.declarations.append(f"var<workgroup> parts: array<vec4f, {most * stride}>;")

    def combined(start: str, combine: str, array: str, first: Dim = 0) -> str:
        result = shader.var(start, "combined")
        with shader.loop("other", threads // 8) as other:
            values = [f"{array}[{shader.index(first + other * 8 + k)}]" for k in range(8)]
            shader.line(f"{result} = {combine.format(result, pairwise(combine, values))};")
        return result

    with heads.writer.main(threads) as thread:
        peak, total, sums = _attend(heads, heads.first_query, thread)
        shader.line(f"peaks[{shader.index(thread)}] = {peak};")
        shader.line("workgroupBarrier();")
        fade = heads.raise_peak(peak, combined(peak, "max({}, {})", "peaks"))
        shader.line(f"totals[{shader.index(thread)}] = {total} * {fade};")
        for first in range(0, len(sums), most):
            if first:
                shader.line("workgroupBarrier();")
            for k, name in enumerate(batch := sums[first : first + most]):
                shader.line(f"parts[{shader.index(k * stride + thread)}] = {name} * {fade};")
            shader.line("workgroupBarrier();")
            with shader.only_if(thread < len(batch)):
                own = shader.within(thread, len(batch), "own")
                whole = combined("vec4f()", "({} + {})", "parts", own * stride), combined("0.0", "({} + {})", "totals")
                heads.finish(heads.first_query, first + own, *whole, peak)


def _attend(heads: Heads, query: Dim, first_key: Dim) -> _Partial:
    """One query against every key that is a whole number of tiles after `first_key`."""
    shader = heads.shader
    q = [shader.let(heads.call("load_q", query, quad), "q") for quad in range(heads.depth_quads)]
    sums = [shader.var("vec4f()", "sums") for _ in range(heads.width_quads)]
    peak, total = shader.var(LOWEST, "peak"), shader.var("0.0", "total")
    with (
        heads.each_step() as step,
        shader.only_if((key := step * heads.tile.keys + first_key) < heads.keys),
    ):
        products = shader.var("vec4f()", "products")
        for quad, part in enumerate(q):
            shader.line(f"{products} += {part} * {heads.call('load_k', quad, key)};")
        logit = shader.snapshot(heads.call("finish_logit", query, key, f"dot({products}, vec4f(1.0))"), "logit")
        fade = heads.raise_peak(peak, logit)
        weight = shader.snapshot(below(logit, peak), "weight")
        shader.line(f"{total} = {total} * {fade} + {weight};")
        for quad, name in enumerate(sums):
            shader.line(f"{name} = {name} * {fade} + {weight} * {heads.call('load_v', key, quad)};")
    return _Partial(peak, total, sums)
