"""Kernels in which each thread computes a few neighbouring elements and nothing is shared."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from mlgraph.compiler.groups import MAX_UNROLLED
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.elementwise import Schedule
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Write


@contextlib.contextmanager
def each_thread(writer: Writer, threads: int, kind: str, count: Dim, work: Dim) -> Iterator[Dim]:
    """The body of a kernel of `count` independent threads, each with this much `work`. Gives the thread's number."""
    workgroup = writer.workgroups(kind, dims.ceil_div(count, threads), threads * work)
    with writer.main(threads) as thread, writer.shader.only_if(workgroup * threads + thread < count):
        yield writer.shader.within(workgroup * threads + thread, count, "chunk")


def elementwise(writer: Writer, schedule: Schedule) -> None:
    """Buffers are padded to 16 bytes, so the last thread's lanes may run past the end."""
    space, (threads, lanes) = writer.group.space, schedule
    work = lanes * min(len(writer.group.members), MAX_UNROLLED)
    with each_thread(writer, threads, "elementwise", dims.ceil_div(dims.product(space), lanes), work) as chunk:
        first = chunk * lanes
        writer.store(first, writer.results([views.unflatten(first + lane, space) for lane in range(lanes)]))


def write(writer: Writer, schedule: Schedule) -> None:
    """Each thread stores one word of the updates into the target, unless its position is out of range."""
    shader, evaluator, node = writer.shader, writer.evaluator, writer.group.root
    assert isinstance(node, Write)
    target, updates, *positions = node.inputs
    threads, lanes = schedule
    with each_thread(writer, threads, "write", updates.count // lanes, 1) as chunk:
        indices = [views.unflatten(chunk * lanes + lane, updates.shape) for lane in range(lanes)]
        sizes = [size for expression, size in zip(node.lookup, target.shape, strict=True) if expression is None]
        loaded = [evaluator.values(x, indices[:1])[0] for x in positions]
        inside = [f"bitcast<u32>({value}) < {shader.index(size)}" for value, size in zip(loaded, sizes, strict=True)]
        with shader.block(f"if {' && '.join(inside) or 'true'}"):
            (index,) = evaluator.look_up(node.lookup, node.inputs, updates.shape, indices[:1])
            writer.output.store(views.flatten(index, target.shape), evaluator.values(updates, indices))
