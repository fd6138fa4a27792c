"""Running sums and products of short lines."""

from __future__ import annotations

from mlgraph.compiler.kernels.elementwise import each_thread
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.elementwise import Schedule
from mlgraph.compiler.wgsl import scalar
from mlgraph.ir import dims, functions, views
from mlgraph.ir.nodes import Scalar, Scan


def scan(writer: Writer, schedule: Schedule) -> None:
    """A thread walks a whole line."""
    shader, node = writer.shader, writer.group.root
    assert isinstance(node, Scan)
    lines, length = node.shape[:-1], node.shape[-1]
    lanes = schedule.lanes
    with each_thread(writer, schedule.threads, "scan", dims.product(lines), length) as line:
        total = shader.var(
            shader.literal(Scalar.of(functions.identity(node.combiner, node.dtype), node.dtype)), "total"
        )
        with shader.loop("step", length // lanes) as step:
            indices = [(*views.unflatten(line, lines), step * lanes + lane) for lane in range(lanes)]
            totals = []
            for value in writer.evaluator.values(node.inputs[0], indices):
                shader.line(f"{total} = {scalar.apply(node.combiner, node.dtype, node.dtype, [total, value])};")
                totals.append(shader.snapshot(total, "running"))
            writer.output.store(line * length + step * lanes, totals)
