"""Reductions over sliding windows, in which each thread keeps a tile of results in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from mlgraph.compiler.kernels.elementwise import each_thread
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.stencil import Schedule, Window
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim
from mlgraph.ir.views import Index, View


def stencil(writer: Writer, schedule: Schedule) -> None:
    """A tile may overhang the edge. What lies outside is computed like the rest, and not stored."""
    shader, space, (threads, shape, tile, lanes, inner_axis, unrolled) = writer.shader, writer.group.space, schedule
    order = sorted(range(len(shape)), key=lambda axis: axis == inner_axis)
    grid = tuple(dims.ceil_div(shape[axis], tile[axis]) for axis in order)
    work = 2 * math.prod(tile) * sum(math.prod(window.extents) for window, _ in unrolled)
    with each_thread(
        writer, threads, f"stencil {'x'.join(str(n) for n in tile if n > 1) or 1}", dims.product(grid), work
    ) as thread:
        cells = dict(zip(order, views.unflatten(thread, grid), strict=True))
        corner = [cells[axis] * extent for axis, extent in enumerate(tile)]
        steps = list(itertools.product(*map(range, tile)))
        places = [tuple(start + k for start, k in zip(corner, step, strict=True)) for step in steps]
        indices = list(map(View.reshape(space, shape).at, places))
        for window, blocks in unrolled:
            at = [views.locate(window.at, space, index) for index in indices]
            with writer.evaluator.sharing_loads():
                writer.evaluator.given[window.node] = _totals(writer, window, blocks, at)
        results = writer.results(indices)
        for first in range(0, len(places), lanes):
            edges = zip(places[first], steps[first], shape, strict=True)
            with shader.only_if(*(place < size for place, step, size in edges if step)):
                writer.store(views.flatten(places[first], shape), results[first : first + lanes])


def _totals(writer: Writer, window: Window, blocks: Sequence[int], indices: Sequence[Index]) -> list[str]:
    shader, evaluator, node = writer.shader, writer.evaluator, window.node
    if tuple(blocks) == window.extents:
        return evaluator.combined(node, indices, itertools.product(*map(range, blocks)))
    start = evaluator.identity(node.combiner, node.dtype)
    partials = [shader.var(start, "partial") for _ in indices]

    def visit(*taps: Sequence[Dim]) -> None:
        """Loops along the next axis of the window, given the taps of one pass along each of the earlier ones."""
        if len(taps) == len(blocks):
            before = [shader.snapshot(partial, "total") for partial in partials]
            evaluator.assign(partials, evaluator.combined(node, indices, itertools.product(*taps), before))
            return
        extent, block = window.extents[len(taps)], blocks[len(taps)]
        with shader.loop("tap", extent // block) as step:
            visit(*taps, [step * block + k for k in range(block)])
        if rest := extent % block:
            visit(*taps, range(extent - rest, extent))

    visit()
    return [shader.snapshot(partial, "total") for partial in partials]
