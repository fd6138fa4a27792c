"""Kernels in which each thread computes a few neighbouring elements and nothing is shared."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from mlgraph.compiler.groups import MAX_UNROLLED
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.elementwise import Schedule
from mlgraph.compiler.schedule.transpose import Tile
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim, Truth
from mlgraph.ir.nodes import Write
from mlgraph.ir.views import Index


@contextlib.contextmanager
def each_thread(writer: Writer, threads: int, kind: str, count: Dim, work: Dim) -> Iterator[Dim]:
    """The body of a kernel of `count` independent threads, each with this much `work`. Gives the thread's number."""
    workgroup = writer.workgroups(kind, dims.ceil_div(count, threads), threads * work)
    with writer.main(threads) as thread, writer.shader.only_if(workgroup * threads + thread < count):
        yield writer.shader.within(workgroup * threads + thread, count, "chunk")


def elementwise(writer: Writer, schedule: Schedule | Tile) -> None:
    if isinstance(schedule, Tile):
        _in_tiles(writer, schedule)
    else:
        _in_order(writer, schedule)


def _in_order(writer: Writer, schedule: Schedule) -> None:
    """Buffers are padded to 16 bytes, so the last thread's lanes may run past the end."""
    space, (threads, lanes) = writer.group.space, schedule
    work = lanes * min(len(writer.group.members), MAX_UNROLLED)
    with each_thread(writer, threads, "elementwise", dims.ceil_div(dims.product(space), lanes), work) as chunk:
        first = chunk * lanes
        writer.store(first, writer.results([views.unflatten(first + lane, space) for lane in range(lanes)]))


def _in_tiles(writer: Writer, tile: Tile) -> None:
    """A thread transposes a small block in its registers, so that both loads and stores are vectors.

    A row has the chunks of lanes that begin in it. The last may run on into the next row.
    """
    shader, space, (width, down, across, rows, lanes) = writer.shader, writer.group.space, tile
    height, chunks = dims.product(space) // width, dims.ceil_div(width, lanes)
    grid = dims.ceil_div(height, down * rows), dims.ceil_div(chunks, across)
    work = down * across * rows * lanes * min(len(writer.group.members), MAX_UNROLLED)
    top, left = views.unflatten(writer.workgroups("transpose", dims.product(grid), work), grid)
    with writer.main(down * across) as thread, shader.only_if(left * across + thread % across < chunks):
        chunk = shader.within(left * across + thread % across, chunks, "chunk")
        # Rows that cannot be one vector are dealt out in turn, so that neighbouring threads read neighbours.
        run = rows if dims.alignment(height) % rows == 0 else 1
        runs = [(top * (rows // run) + k) * down + thread // across for k in range(rows // run)]
        own = [(shader.clamped(x, height // run, "row") * run + k, x < height // run) for x in runs for k in range(run)]
        firsts = [(dims.ceil_div(row * width, lanes) + chunk) * lanes for row, _ in own]
        results = writer.results([views.unflatten(first + lane, space) for first in firsts for lane in range(lanes)])
        for k, (first, (row, exists)) in enumerate(zip(firsts, own, strict=True)):
            with shader.only_if(exists, first < (row + 1) * width):
                writer.store(first, results[k * lanes : (k + 1) * lanes])


def write(writer: Writer, schedule: Schedule) -> None:
    """Each thread stores one word of the updates."""
    node, (threads, lanes) = writer.group.root, schedule
    assert isinstance(node, Write)
    updates = node.inputs[1]
    with each_thread(writer, threads, "write", updates.count // lanes, 1) as chunk:
        indices = [views.unflatten(chunk * lanes + lane, updates.shape) for lane in range(lanes)]
        store_updates(writer, node, indices)


def store_updates(
    writer: Writer, node: Write, indices: Sequence[Index], is_own: Callable[[Index], Truth] = lambda _: True
) -> None:
    """Store neighbouring updates into the target, unless their position is out of range or another workgroup's."""
    shader, evaluator, (target, updates, *positions) = writer.shader, writer.evaluator, node.inputs
    sizes = [size for expression, size in zip(node.lookup, target.shape, strict=True) if expression is None]
    loaded = [evaluator.values(x, indices[:1])[0] for x in positions]
    inside = [f"bitcast<u32>({value}) < {shader.index(size)}" for value, size in zip(loaded, sizes, strict=True)]
    with shader.block(f"if {' && '.join(inside) or 'true'}"):
        (index,) = evaluator.look_up(node.lookup, node.inputs, updates.shape, indices[:1])
        with shader.only_if(is_own(index)):
            writer.buffer_of(node).store(views.flatten(index, target.shape), evaluator.values(updates, indices))
