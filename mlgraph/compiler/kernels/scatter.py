"""The steps of scatters: finding the last update of each destination, or combining all of them."""

from __future__ import annotations

from mlgraph.compiler.kernels.elementwise import each_thread
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.elementwise import Schedule
from mlgraph.ir import dims, views
from mlgraph.ir.nodes import SegmentReduce

# What an item costs, in arithmetic operations: two loads, of which one waits for the other.
_ITEM_WORK = 32


def clear_claims(writer: Writer, schedule: Schedule) -> None:
    with each_thread(writer, schedule.threads, "clear", dims.ceil_div(writer.group.root.count, 4), 1) as chunk:
        writer.output.store(chunk * 4, ["-1i"] * 4)


def claim(writer: Writer, schedule: Schedule) -> None:
    """A maximum is the same in any order. The last items go first, so that most others find themselves beaten."""
    node = writer.group.root
    (keys,), width = node.inputs, node.shape[1]
    with each_thread(writer, schedule.threads, "claim", keys.count, _ITEM_WORK) as element:
        line, from_end = views.unflatten(element, keys.shape)
        item = keys.shape[1] - 1 - from_end
        key = writer.shader.variable(writer.evaluator.values(keys, [(line, item)])[0], "key", 0, width - 1)
        writer.output.store_if_greater(line * width + key, writer.shader.signed(item))


def segment_reduce(writer: Writer, schedule: Schedule) -> None:
    """A thread walks one segment, for a few neighbouring columns."""
    shader, evaluator, node = writer.shader, writer.evaluator, writer.group.anchor
    assert isinstance(node, SegmentReduce)
    (initial, offsets, *levels), lanes = node.inputs, schedule.lanes
    work = lanes * _ITEM_WORK * dims.ceil_div(levels[0].shape[-2], node.shape[-2])
    with each_thread(writer, schedule.threads, "segments", node.count // lanes, work) as chunk:
        *line, segment, first = views.unflatten(chunk, (*node.shape[:-1], node.shape[-1] // lanes))
        columns = [first * lanes + lane for lane in range(lanes)]
        indices = [(*line, segment, column) for column in columns]
        totals = [shader.var(value, "total") for value in evaluator.values(initial, indices)]
        start, end = (f"u32({x})" for x in evaluator.values(offsets, [(*line, segment), (*line, segment + 1)]))
        for level, items in enumerate(levels, 1):
            part = start, end
            if level < len(levels):
                start, end = (shader.let(f"({x} + {node.block - 1}u) / {node.block}u", "block") for x in part)
                part = part[0], shader.let(f"min({part[1]}, {start} * {node.block}u)", "stop")
            item = shader.name("item")
            with shader.block(f"for (var {item} = {part[0]}; {item} < {part[1]}; {item}++)"):
                position = dims.variable(item, 0, items.shape[-2] - 1)
                values = evaluator.values(items, [(*line, position, column) for column in columns])
                for pair in zip(totals, values, strict=True):
                    evaluator.accumulate(node.combiner, node.dtype, *pair)
        evaluator.given[node] = [shader.snapshot(total, "result") for total in totals]
        writer.store(chunk * lanes, writer.results(indices))
