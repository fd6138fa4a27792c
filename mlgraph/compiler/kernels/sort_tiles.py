"""Merges in workgroup memory, by merge path.

A thread is to produce a few neighbouring records of the result. It searches for how many of those before them come
from the first run, and merges from there in its registers. A workgroup finds its share of two long runs the same way.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.sort import PROBES, Tile
from mlgraph.compiler.wgsl.shader import Shader
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Merge, Node

# What a record costs in one round of merging, in arithmetic operations.
_RECORD_WORK = 64

# A gap after every 16 records puts the threads' first records in different banks.
_TILE = """\
const BEYOND = vec2u(0xFFFFFFFFu, 0xFFFFFFFFu);
fn tile_load(i: u32) -> vec2u { return tile[i + (i >> 4u)]; }
fn tile_store(i: u32, record: vec2u) { tile[i + (i >> 4u)] = record; }
fn run_load(i: u32, end: u32) -> vec2u { return select(BEYOND, tile_load(i), i < end); }

// How many of the first `count` merged records come from the run that ends at `middle`.
fn merge_path(start: u32, middle: u32, end: u32, count: u32) -> u32 {
    var low = count - min(count, end - middle);
    var high = min(count, middle - start);
    while low < high {
        let probe = (low + high) / 2u;
        let is_taken = u64_lesser(tile_load(start + probe), tile_load(middle + count - 1u - probe));
        low = select(low, probe + 1u, is_taken);
        high = select(probe, high, is_taken);
    }
    return low;
}"""


def merge_in_tiles(writer: Writer, tile: Tile) -> None:
    node = writer.group.anchor
    assert isinstance(node, Merge)
    reach = tile.size + tile.records  # a thread reads on past the end of a run that it has used up
    writer.shader.declarations.append(f"var<workgroup> tile: array<vec2u, {reach + reach // 16 + 1}>;")
    writer.shader.declarations.append(_TILE)
    (_sort_blocks if node.run == 1 else _merge_two_runs)(writer, node, tile)


def _sort_blocks(writer: Writer, node: Merge, tile: Tile) -> None:
    """A team of threads sorts each block. Lines that are shorter than a tile are one block, and share it."""
    shader, (*lines, length), team = writer.shader, node.shape, node.ways // tile.records
    per_line, per_tile = dims.ceil_div(length, tile.size) if node.ways == tile.size else 1, tile.size // node.ways
    count, work = dims.product(lines) * per_line, tile.size * team.bit_length() * _RECORD_WORK
    workgroup = writer.workgroups("sort", dims.ceil_div(count, per_tile), work)
    with writer.main(tile.threads) as thread:
        block, member = workgroup * per_tile + thread // team, thread % team
        line, part = views.unflatten(shader.clamped(block, count, "block"), (dims.product(lines), per_line))
        slots = [k * team + member for k in range(tile.records)]
        positions = [part * node.ways + slot for slot in slots]
        records = []
        for position in positions:
            record = load_record(writer, node, line, shader.clamped(position, length, "position"))
            records.append(shader.let(f"select(BEYOND, {record}, {shader.condition(position < length)})", "record"))
        _publish(shader, _sorted(shader, records))
        with shader.block(f"for (var run = {tile.records}u; run < {node.ways}u; run *= 2u)"):
            count_before = shader.let(f"(thread * {tile.records}u) & (2u * run - 1u)", "before")
            start = shader.let(f"thread * {tile.records}u - {count_before}", "start")
            _merge(shader, tile, start, f"{start} + run", f"{start} + 2u * run", count_before)
        for slot, position in zip(slots, positions, strict=True):
            with shader.only_if(block < count, position < length):
                record = shader.snapshot(f"tile_load({shader.index(thread // team * node.ways + slot)})", "record")
                store_record(writer, node, line, shader.within(position, length, "position"), record)


def _merge_two_runs(writer: Writer, node: Merge, tile: Tile) -> None:
    """A workgroup produces one tile of the result. The runs' length is a parameter, so all passes share a shader."""
    shader, (*lines, length) = writer.shader, node.shape
    grid = dims.product(lines), dims.ceil_div(length, tile.size)
    workgroup = writer.workgroups("merge", dims.product(grid), tile.size * 2 * _RECORD_WORK)
    shader.declarations.append("var<workgroup> splits: array<atomic<u32>, 2>;")
    with writer.main(tile.threads) as thread:
        line, part = views.unflatten(workgroup, grid)

        def load(position: str) -> str:
            inside = f"min({position}, {shader.index(length - 1)})"
            return load_record(writer, node, line, shader.variable(inside, "position", 0, length - 1))

        widest = PROBES ** ((node.run.bit_length() - 2) // (PROBES.bit_length() - 1))
        for name, value in (
            ("run", shader.parameter(node.run)),
            ("before", f"({shader.index(part * tile.size)}) & (2u * run - 1u)"),
            ("start", f"{shader.index(part * tile.size)} - before"),
            ("middle", f"min(start + run, {shader.index(length)})"),
            ("end", f"min(middle + run, {shader.index(length)})"),
            ("count", f"min({tile.size}u, end - start - before)"),
            ("side", f"min(thread / {PROBES}u, 1u)"),
            ("wanted", "before + side * count"),
        ):
            shader.line(f"let {name} = {value};")
        shader.line(
            f"if thread == side * {PROBES}u {{ atomicStore(&splits[side], wanted - min(wanted, end - middle)); }}"
        )
        shader.line("workgroupBarrier();")
        with shader.block(f"for (var stride = {shader.parameter(widest)}; stride > 0u; stride /= {PROBES}u)"):
            shader.line(f"let taken = atomicLoad(&splits[side]) + (thread % {PROBES}u + 1u) * stride;")
            shader.line("workgroupBarrier();")
            with shader.block(f"if thread < {2 * PROBES}u && taken <= min(wanted, middle - start)"):
                left, right = load("start + taken - 1u"), load("middle + wanted - taken")
                shader.line(f"if u64_lesser({left}, {right}) {{ atomicMax(&splits[side], taken); }}")
            shader.line("workgroupBarrier();")
        shader.line("let skipped = atomicLoad(&splits[0]);")
        shader.line("let from_first = atomicLoad(&splits[1]) - skipped;")
        shader.line("let offsets = vec2u(start + skipped, middle + before - skipped - from_first);")
        slots = [k * tile.threads + thread for k in range(tile.records)]
        texts = list(map(shader.index, slots))
        records = [load(f"{slot} + select(offsets.y, offsets.x, {slot} < from_first)") for slot in texts]
        for slot, record in zip(texts, records, strict=True):
            shader.line(f"tile_store({slot}, {record});")
        shader.line("workgroupBarrier();")
        _merge(shader, tile, "0u", "from_first", "count", f"min(thread * {tile.records}u, count)")
        for position, slot in zip((part * tile.size + slot for slot in slots), texts, strict=True):
            with shader.only_if(position < length):
                record = shader.snapshot(f"tile_load({slot})", "record")
                store_record(writer, node, line, shader.within(position, length, "position"), record)


def load_record(writer: Writer, node: Node, line: Dim, position: Dim) -> str:
    """One of the records that are the node's input."""
    return writer.evaluator.values(node.inputs[0], [(*views.unflatten(line, node.shape[:-1]), position)])[0]


def store_record(writer: Writer, node: Merge, line: Dim, position: Dim, record: str) -> None:
    """Store what the kernel makes of a merged record."""
    writer.evaluator.given[node] = [record]
    results = writer.results([(*views.unflatten(line, node.shape[:-1]), position)])
    writer.store(line * node.shape[-1] + position, results)


def _merge(shader: Shader, tile: Tile, start: str, middle: str, end: str, before: str) -> None:
    """Merge two neighbouring runs of the tile in place. This thread's records follow `before` others."""
    taken = shader.snapshot(f"merge_path({start}, {middle}, {end}, {before})", "taken")
    i, j = shader.var(f"{start} + {taken}", "i"), shader.var(f"{middle} + {before} - {taken}", "j")
    left, right = shader.var(f"run_load({i}, {middle})", "left"), shader.var(f"run_load({j}, {end})", "right")
    records = []
    for k in range(tile.records):
        is_left = shader.snapshot(f"u64_lesser({left}, {right})", "is_left")
        records.append(shader.snapshot(f"select({right}, {left}, {is_left})", "merged"))
        if k < tile.records - 1:
            shader.line(f"{i} += u32({is_left}); {j} += u32(!{is_left});")
            later = shader.snapshot(
                f"run_load(select({j}, {i}, {is_left}), select({end}, {middle}, {is_left}))", "next"
            )
            shader.line(f"{left} = select({left}, {later}, {is_left}); {right} = select({later}, {right}, {is_left});")
    shader.line("workgroupBarrier();")
    _publish(shader, records)


def _publish(shader: Shader, records: Sequence[str]) -> None:
    for k, record in enumerate(records):
        shader.line(f"tile_store(thread * {len(records)}u + {k}u, {record});")
    shader.line("workgroupBarrier();")


def _sorted(shader: Shader, records: Sequence[str]) -> list[str]:
    """A thread's own records in order."""
    held = list(records)
    for low, high in _network(len(held)):
        a, b = held[low], held[high]
        swaps = shader.let(f"u64_lesser({b}, {a})", "swaps")
        held[low] = shader.let(f"select({a}, {b}, {swaps})", "low")
        held[high] = shader.let(f"select({b}, {a}, {swaps})", "high")
    return held


def _network(count: int) -> Iterator[tuple[int, int]]:
    """The comparisons of Batcher's odd-even merge sort, for a power of two."""
    for level in range(count.bit_length() - 1):
        run = 1 << level
        for gap in (run >> k for k in range(level + 1)):
            for first, k in itertools.product(range(gap % run, count - gap, 2 * gap), range(gap)):
                if (first + k) // (2 * run) == (first + k + gap) // (2 * run):
                    yield first + k, first + k + gap
