"""The binary searches behind sorts and scatters."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.compiler.kernels.elementwise import each_thread
from mlgraph.compiler.kernels.sort_tiles import load_record, merge_in_tiles, store_record
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.elementwise import Schedule
from mlgraph.compiler.schedule.sort import Tile
from mlgraph.compiler.wgsl import scalar
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Merge, Node, Search

# What a search costs, in arithmetic operations: up to 31 steps, each of which waits for memory.
_SEARCH_WORK = 512


def merge(writer: Writer, schedule: Schedule | Tile) -> None:
    if isinstance(schedule, Tile):
        merge_in_tiles(writer, schedule)
    else:
        _merge_by_rank(writer, schedule)


def _merge_by_rank(writer: Writer, schedule: Schedule) -> None:
    """A thread moves one record to its rank: its place in its own run, plus the lesser records in the others."""
    shader, node = writer.shader, writer.group.anchor
    assert isinstance(node, Merge)
    length, run, ways = node.shape[-1], node.run, node.ways
    with each_thread(writer, schedule.threads, "merge", node.count, ways * _SEARCH_WORK) as element:
        line, position = element // length, shader.named(element % length, "position")
        record, first = load_record(writer, node, line, position), position // (run * ways) * (run * ways)
        starts = [shader.named(first + (position // run + k) % ways * run, "start") for k in range(1, ways)]
        counts = _count_lesser(writer, node, line, record, starts, run)
        rank = " + ".join([shader.index(first + position % run), *counts])
        store_record(writer, node, line, shader.variable(rank, "rank", 0, length - 1), record)


def search(writer: Writer, schedule: Schedule) -> None:
    shader, node = writer.shader, writer.group.root
    assert isinstance(node, Search)
    length = node.inputs[0].shape[-1]
    with each_thread(writer, schedule.threads, "search", node.count, _SEARCH_WORK) as element:
        line, key = element // node.shape[-1], shader.index(element % node.shape[-1])
        (count,) = _count_lesser(writer, node, line, shader.let(f"vec2u(0u, {key})", "least"), [0], length)
        writer.output.store(element, [f"i32({count})"])


def _count_lesser(writer: Writer, node: Node, line: Dim, record: str, starts: Sequence[Dim], run: Dim) -> list[str]:
    """How many records are less than `record` in each sorted run, which the line's end may cut short.

    The searches take their steps together, so that their loads overlap.
    """
    shader, length = writer.shader, node.inputs[0].shape[-1]
    counts = [shader.var("0u", "count") for _ in starts]
    step, most, end = shader.name("step"), shader.index(run), shader.index(length)
    with shader.block(f"for (var {step} = 1u << firstLeadingBit({most}); {step} > 0u; {step} >>= 1u)"):
        for count, start in zip(counts, starts, strict=True):
            more = shader.snapshot(f"{count} + {step}", "more")
            reach = shader.let(f"{shader.index(start)} + {more}", "reach")
            probe = shader.variable(f"min({reach}, {end}) - 1u", "probe", 0, length - 1)
            other = load_record(writer, node, line, probe)
            is_lesser = scalar.apply("lesser", DataType.UINT64, DataType.UINT8, [other, record])
            shader.line(f"{count} += {step} * {is_lesser} * u32(({more} <= {most}) & ({reach} <= {end}));")
    return counts
