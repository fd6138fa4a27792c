"""Reductions, and rows that are normalised by their own reductions.

A team of threads shares each row. A thread's lanes lie along the row or across neighbouring rows, whichever is
contiguous in the largest tensor read. A short row is unrolled, so it is loaded once and stays in registers.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from mlgraph.compiler.kernels.kernel import Writer
from mlgraph.compiler.wgsl import scalar
from mlgraph.compiler.wgsl.types import value_type
from mlgraph.ir import dims, functions, views
from mlgraph.ir.dims import Dim, Truth
from mlgraph.ir.nodes import Reduce, Scalar
from mlgraph.ir.views import Index

_MAX_THREADS = 256
# Elements that a thread handles without a loop.
_MAX_UNROLLED = 32
_RADIX = 8


def reduction(writer: Writer) -> None:
    _Reduction(writer).write()


class _Reduction:
    def __init__(self, writer: Writer) -> None:
        group, guards = writer.group, writer.guards
        self._writer, self._shader = writer, writer.shader
        self._reduces = group.row_statistics or [node for node in [group.anchor] if isinstance(node, Reduce)]
        first = self._reduces[0]
        (source,) = first.inputs
        self._axes, self._kept, self._reduced = first.axes, first.shape, tuple(source.shape[a] for a in first.axes)
        rows, length = dims.product(self._kept), dims.product(self._reduced)

        stores_packed_rows = bool(group.row_statistics) and writer.output.dtype.bits < 32
        origin = self._index(0, 0)
        self._is_across = (
            not stores_packed_rows and rows != 1 and writer.accesses.are_neighbours(source, origin, self._index(1, 0))
        )
        access = writer.accesses.main(source, origin)
        # With more lanes of packed weights, the threads' reads of the vector that they multiply would lie far apart.
        is_packed = access is not None and access[1].bits < 32 and not (self._is_across or group.row_statistics)
        run = dims.alignment(rows if self._is_across else length)
        lanes = next(n for n in (8, 4, 2, 1) if run % n == 0 and (n < 8 or is_packed))
        self._row_lanes, self._column_lanes = (lanes, 1) if self._is_across else (1, lanes)
        self._row_chunks, self._chunks = rows // self._row_lanes, length // self._column_lanes

        if writer.target.is_software:
            self._team, self._teams = 1, 8 if isinstance(rows, int) and rows <= 1024 else 32
        else:
            # One team serves all named lengths that a decoder is likely to meet, so that it never waits for a compiler.
            chunks = self._chunks if isinstance(self._chunks, int) else 128 if guards.decide(length <= 4096) else 1024
            enough = writer.target.cores * 1024 // guards.bucket(self._row_chunks, (1024,))
            # Enough to read whole cache lines, but so few that each has several loads in flight.
            least = 1 if self._is_across else min(max(chunks // 6, 8), 32)
            wanted = min(max(enough, least, chunks // 256), chunks // 2)
            self._team = min(1 << max(wanted - 1, 0).bit_length(), 64 if self._is_across else _MAX_THREADS)
            self._teams = max((_MAX_THREADS if self._is_across else 128) // self._team, 1)

    def _index(self, row: Dim, column: Dim) -> Index:
        return views.interleave(views.unflatten(row, self._kept), views.unflatten(column, self._reduced), self._axes)

    def write(self) -> None:
        writer, shader, team, teams = self._writer, self._shader, self._team, self._teams
        is_rows = bool(writer.group.row_statistics)
        work = teams * self._row_lanes * dims.product(self._reduced) * 2 * len(self._reduces)
        workgroup = writer.workgroups("rows" if is_rows else "reduction", dims.ceil_div(self._row_chunks, teams), work)
        with writer.main(team * teams) as thread:
            self._member, slot = (
                (thread // teams, thread % teams) if self._is_across else (thread % team, thread // team)
            )
            exists = workgroup * teams + slot < self._row_chunks
            first_row = shader.clamped(workgroup * teams + slot, self._row_chunks, "row") * self._row_lanes
            self._rows = [first_row + lane for lane in range(self._row_lanes)]
            for node in self._reduces:
                totals = self._share(node, self._accumulate(node), thread, slot)
                writer.evaluator.given[node] = totals * self._column_lanes if is_rows else totals
            if is_rows:
                for indices, inside in self._visit():
                    values = writer.root_values(indices)
                    with shader.only_if(exists, inside):
                        self._store_in_rows(indices, values)
            else:
                with shader.only_if(exists, dims.equal(self._member, 0)):
                    results = writer.root_values([views.unflatten(row, self._kept) for row in self._rows])
                    writer.output.store(first_row, results)

    def _store_in_rows(self, indices: Sequence[Index], values: Sequence[str]) -> None:
        """As vectors if all chunks lie within the last axes, where a row, or else a run of rows, is contiguous."""
        space, output = self._writer.group.space, self._writer.output
        last = itertools.takewhile(lambda axis: (axis in self._axes) != self._is_across, reversed(range(len(space))))
        if dims.alignment(dims.product(space[axis] for axis in last)) % len(values) == 0:
            output.store(views.flatten(indices[0], space), values)
        else:
            for index, value in zip(indices, values, strict=True):
                output.store(views.flatten(index, space), [value])

    def _visit(self) -> Iterator[tuple[list[Index], Truth]]:
        """The indices of each chunk that this thread handles, and whether the chunk is inside the row."""
        steps = dims.ceil_div(self._chunks, self._team)
        most = max(_MAX_UNROLLED // (self._row_lanes * self._column_lanes), 1)
        unrolled = steps if isinstance(steps, int) and steps <= most else 1 if self._team == 1 else min(most, 4)
        with self._shader.loop("step", dims.ceil_div(steps, unrolled)) as step:
            for k in range(unrolled):
                chunk = (step * unrolled + k) * self._team + self._member
                first = self._shader.clamped(chunk, self._chunks, "chunk") * self._column_lanes
                lanes = [self._index(row, first + lane) for lane in range(self._column_lanes) for row in self._rows]
                yield lanes, chunk < self._chunks

    def _accumulate(self, node: Reduce) -> list[str]:
        """This thread's part of the result for each of its rows."""
        shader, evaluator = self._shader, self._writer.evaluator
        start = shader.literal(Scalar.of(functions.identity(node.combiner, node.dtype), node.dtype))
        partials = [shader.var(start, "partial") for _ in self._rows]
        for indices, inside in self._visit():
            values = evaluator.values(node.inputs[0], indices)
            combined = [self._combine(node, values[lane :: self._row_lanes]) for lane in range(self._row_lanes)]
            with shader.only_if(inside):
                for partial, value in zip(partials, combined, strict=True):
                    shader.line(f"{partial} = {scalar.apply(node.combiner, node.dtype, node.dtype, [partial, value])};")
        return [shader.snapshot(partial, "total") for partial in partials]

    def _combine(self, node: Reduce, values: Sequence[str]) -> str:
        """Pairwise, which is both more accurate and more parallel than a chain."""
        if len(values) == 1:
            return values[0]
        halves = (self._combine(node, half) for half in (values[: len(values) // 2], values[len(values) // 2 :]))
        return self._writer.evaluator.apply(node.combiner, node.dtype, node.dtype, *halves)

    def _share(self, node: Reduce, totals: list[str], thread: Dim, slot: Dim) -> list[str]:
        """Combine the team's parts, eight at a time, so that every member has the result."""
        shader, team, member = self._shader, self._team, self._member
        if team == 1:
            return totals
        threads, parts = team * self._teams, shader.name("parts")
        shader.declarations.append(f"var<workgroup> {parts}: array<{value_type(node.dtype)}, {threads * len(totals)}>;")

        def cell(lane: int, who: Dim) -> str:
            owner = who * self._teams + slot if self._is_across else slot * self._team + who
            return f"{parts}[{shader.index(lane * threads + owner)}]"

        def gathered(members: Sequence[Dim]) -> list[str]:
            read = functools.partial(shader.snapshot, stem="part")
            return [self._combine(node, [read(cell(lane, who)) for who in members]) for lane in range(len(totals))]

        def publish(values: Sequence[str]) -> None:
            for lane, value in enumerate(values):
                shader.line(f"{parts}[{shader.index(lane * threads + thread)}] = {value};")

        publish(totals)
        shader.line("workgroupBarrier();")
        while team > _RADIX:
            team //= _RADIX
            with shader.only_if(member < team):
                publish(gathered([member + k * team for k in range(_RADIX)]))
            shader.line("workgroupBarrier();")
        return gathered(range(team))
