"""Kernels in which each thread computes a few neighbouring elements and nothing is shared."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from mlgraph.compiler.kernels.kernel import Writer
from mlgraph.compiler.passes.groups import MAX_UNROLLED
from mlgraph.compiler.wgsl.types import per_word
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Write


@contextlib.contextmanager
def each_thread(writer: Writer, kind: str, count: Dim, work: Dim) -> Iterator[Dim]:
    """The body of a kernel of `count` independent threads, each with this much `work`. Gives the thread's number."""
    threads = 64 if writer.target.is_software else 128
    workgroup = writer.workgroups(kind, dims.ceil_div(count, threads), threads * work)
    with writer.main(threads) as thread, writer.shader.only_if(workgroup * threads + thread < count):
        yield writer.shader.within(workgroup * threads + thread, count, "chunk")


def elementwise(writer: Writer) -> None:
    """Buffers are padded to 16 bytes, so the last thread's lanes may run past the end."""
    space = writer.group.space
    count = dims.product(space)
    is_small = isinstance(count, int) and count < 4096 and dims.alignment(space[-1] if space else 1) % 4 != 0
    lanes = max(per_word(writer.output.dtype), 1 if is_small else 2 if writer.output.dtype.bits == 64 else 4)
    work = lanes * min(len(writer.group.members), MAX_UNROLLED)
    with each_thread(writer, "elementwise", dims.ceil_div(count, lanes), work) as chunk:
        first = chunk * lanes
        writer.output.store(first, writer.root_values([views.unflatten(first + lane, space) for lane in range(lanes)]))


def write(writer: Writer) -> None:
    """Each thread stores one word of the updates into the target, unless its position is out of range."""
    shader, evaluator, node = writer.shader, writer.evaluator, writer.group.root
    assert isinstance(node, Write)
    target, updates, *positions = node.inputs
    lanes = per_word(node.dtype)
    with each_thread(writer, "write", updates.count // lanes, 1) as chunk:
        indices = [views.unflatten(chunk * lanes + lane, updates.shape) for lane in range(lanes)]
        sizes = [size for expression, size in zip(node.lookup, target.shape, strict=True) if expression is None]
        loaded = [evaluator.values(x, indices[:1])[0] for x in positions]
        inside = [f"bitcast<u32>({value}) < {shader.index(size)}" for value, size in zip(loaded, sizes, strict=True)]
        with shader.block(f"if {' && '.join(inside) or 'true'}"):
            (index,) = evaluator.look_up(node.lookup, node.inputs, updates.shape, indices[:1])
            writer.output.store(views.flatten(index, target.shape), evaluator.values(updates, indices))
