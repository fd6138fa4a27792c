"""Reductions, and rows that are normalised by their own reductions.

A team of threads shares each row, and combines its parts through workgroup memory. Where a few vectors multiply one
matrix, a team takes the same rows of the matrix for several of them, so that it loads and decodes those once.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from mlgraph.compiler.kernels.writer import Results, Writer
from mlgraph.compiler.schedule.reduce import RADIX, Schedule, is_same_across
from mlgraph.compiler.wgsl.types import value_type
from mlgraph.ir import dims, reductions, views
from mlgraph.ir.dims import Dim, Truth
from mlgraph.ir.nodes import Node, Reduce
from mlgraph.ir.views import Index

# For each reduction, a thread's value for each of its distinct lanes.
_Parts: TypeAlias = dict[Reduce, list[str]]
# Gives the team's result for a distinct lane of a reduction.
_Totals: TypeAlias = Callable[[Reduce, Dim], str]


def reduction(writer: Writer, schedule: Schedule) -> None:
    _Reduction(writer, schedule).write()


class _Reduction:
    """A thread's lanes are the results that it adds to: some neighbouring rows, for each of some vectors."""

    def __init__(self, writer: Writer, schedule: Schedule) -> None:
        self._writer, self._shader, self._reduces = writer, writer.shader, writer.group.reductions
        self._schedule, self._team, self._teams = schedule, schedule.team, schedule.teams
        first = self._reduces[0]
        self._axes, self._kept = first.axes, first.shape
        self._reduced = first.reduced_shape
        self._chunks = dims.product(self._reduced) // schedule.column_lanes
        is_batched = schedule.vector_lanes > 1
        self._vectors = dims.product(self._kept[:-1]) if is_batched else 1
        self._width = self._kept[-1] if is_batched else dims.product(self._kept)
        # How many neighbouring lanes have one value, as a norm of the vector has for all rows of the matrix.
        self._repeats = {x: schedule.row_lanes if is_same_across(x) else 1 for x in self._reduces}

    def _index(self, row: Dim, column: Dim) -> Index:
        return views.interleave(views.unflatten(row, self._kept), views.unflatten(column, self._reduced), self._axes)

    def write(self) -> None:
        writer, shader, schedule, team, teams = self._writer, self._shader, self._schedule, self._team, self._teams
        is_rows = bool(writer.group.row_statistics)
        row_chunks, batches = self._width // schedule.row_lanes, dims.ceil_div(self._vectors, schedule.vector_lanes)
        work = teams * schedule.lanes * dims.product(self._reduced) * 2 * len(self._reduces)
        count = dims.ceil_div(row_chunks, teams) * batches
        workgroup = writer.workgroups("rows" if is_rows else "reduction", count, work)
        with writer.main(team * teams) as thread:
            self._member, self._slot = (
                (thread // teams, thread % teams) if schedule.is_across else (thread % team, thread // team)
            )
            # Workgroups that read the same weights are neighbours, so all but the first find them in the cache.
            row_chunk, first_vector = workgroup // batches * teams + self._slot, workgroup % batches
            first_row = shader.clamped(row_chunk, row_chunks, "row") * schedule.row_lanes
            first_vector *= schedule.vector_lanes
            vectors = [shader.clamped(first_vector + k, self._vectors, "vector") for k in range(schedule.vector_lanes)]
            self._rows = [x * self._width + first_row + lane for x in vectors for lane in range(schedule.row_lanes)]
            if is_rows:
                self._normalise_rows(row_chunk < row_chunks)
            else:
                totals = self._share(self._accumulate(self._reduces))
                self._store_totals(totals, first_vector, first_row, row_chunk < row_chunks)

    def _store_totals(self, totals: _Totals, first_vector: Dim, first_row: Dim, exists: Truth) -> None:
        """The team's first members finish the results, each for one vector."""
        writer, shader, schedule = self._writer, self._shader, self._schedule
        own, lanes = self._member % schedule.vector_lanes, range(schedule.row_lanes)
        vector = first_vector + own
        with shader.only_if(exists, self._member < schedule.vector_lanes, vector < self._vectors):
            start = shader.clamped(vector, self._vectors, "vector") * self._width + first_row
            for node, repeats in self._repeats.items():
                writer.evaluator.given[node] = [totals(node, (own * len(lanes) + lane) // repeats) for lane in lanes]
            writer.store(start, writer.results([views.unflatten(start + lane, self._kept) for lane in lanes]))

    def _normalise_rows(self, exists: Truth) -> None:
        for node, repeats in self._repeats.items():  # in turn, since a row's statistics depend on one another
            totals = self._share(self._accumulate([node]))
            values = [totals(node, lane // repeats) for lane in range(len(self._rows))]
            self._writer.evaluator.given[node] = values * self._schedule.column_lanes
        for indices, inside in self._visit():
            results = self._writer.results(indices)
            with self._shader.only_if(exists, inside):
                self._store_in_rows(indices, results)

    def _store_in_rows(self, indices: Sequence[Index], values: Results) -> None:
        """As vectors if all chunks lie within the last axes, where a row, or else a run of rows, is contiguous."""
        space, output, is_across = self._writer.group.space, self._writer, self._schedule.is_across
        last = itertools.takewhile(lambda axis: (axis in self._axes) != is_across, reversed(range(len(space))))
        if dims.alignment(dims.product(space[axis] for axis in last)) % len(values) == 0:
            output.store(views.flatten(indices[0], space), values)
        else:
            for index, value in zip(indices, values, strict=True):
                output.store(views.flatten(index, space), [value])

    def _visit(self) -> Iterator[tuple[list[Index], Truth]]:
        """The indices of each chunk that this thread handles, and whether the chunk is inside the row."""
        steps = dims.ceil_div(self._chunks, self._team)
        unrolled, column_lanes = self._schedule.unrolled, self._schedule.column_lanes
        with self._shader.loop("step", dims.ceil_div(steps, unrolled)) as step:
            for k in range(unrolled):
                chunk = (step * unrolled + k) * self._team + self._member
                first = self._shader.clamped(chunk, self._chunks, "chunk") * column_lanes
                lanes = [self._index(row, first + lane) for lane in range(column_lanes) for row in self._rows]
                yield lanes, chunk < self._chunks

    def _accumulate(self, together: Sequence[Reduce]) -> _Parts:
        """Siblings share their loads and their barriers."""
        shader, repeats, partials = self._shader, self._repeats, {}
        for node in together:
            start = self._writer.evaluator.identity(node.combiner, node.dtype)
            partials[node] = [shader.var(start, "partial") for _ in self._rows[:: repeats[node]]]
        for indices, inside in self._visit():
            chunks = {node: self._chunk(node, indices[:: repeats[node]], len(partials[node])) for node in together}
            with shader.only_if(inside):
                for node, values in chunks.items():
                    for pair in zip(partials[node], values, strict=True):
                        self._writer.evaluator.accumulate(node.combiner, node.dtype, *pair)
        return {node: [shader.snapshot(name, "total") for name in names] for node, names in partials.items()}

    def _chunk(self, node: Reduce, indices: Sequence[Index], lanes: int) -> list[str]:
        """What a chunk adds to each of this thread's lanes."""
        evaluator = self._writer.evaluator
        if self._schedule.column_lanes > 4 and (product := self._product(node)):
            factors = [factor for operand in product.inputs for factor in evaluator.factors(operand, indices)]
            return [self._dot([x[lane::lanes] for x in factors]) for lane in range(lanes)]
        values = evaluator.values(node.inputs[0], indices)
        return [self._combine(node, values[lane::lanes]) for lane in range(lanes)]

    def _product(self, node: Reduce) -> Node | None:
        """The multiplication whose results the node adds up, if they are floats and this kernel computes them."""
        (terms,) = node.inputs
        is_own = terms in self._writer.group.members and terms is reductions.multiplication(node)
        return terms if is_own and node.dtype.is_float else None

    def _dot(self, factors: Sequence[Sequence[str]]) -> str:
        """The sum of the factors' products. One that all terms share, such as a block's scale, is applied once."""
        shared = [values[0] for values in factors[1:] if len(set(values)) == 1]
        own = [values for k, values in enumerate(factors) if k == 0 or len(set(values)) > 1]
        terms = [" * ".join(term) for term in zip(*own, strict=True)]
        chains = [self._shader.snapshot(" + ".join(terms[k : k + 8]), "dot") for k in range(0, len(terms), 8)]
        return self._shader.snapshot(" * ".join([f"({' + '.join(chains)})", *shared]), "dot")

    def _combine(self, node: Reduce, values: Sequence[str]) -> str:
        """Pairwise, which is both more accurate and more parallel than a chain."""
        if len(values) == 1:
            return values[0]
        halves = (self._combine(node, half) for half in (values[: len(values) // 2], values[len(values) // 2 :]))
        return self._writer.evaluator.apply(node.combiner, node.dtype, node.dtype, *halves)

    def _share(self, parts: _Parts) -> _Totals:
        """Combine the team's parts in rounds, in which members share out the lanes, until only a few are left."""
        shader, schedule, member = self._shader, self._schedule, self._member
        if self._team == 1:
            return lambda node, lane: parts[node][int(lane)]
        arrays = {node: shader.name("parts") for node in parts}
        for node, array in arrays.items():
            length = schedule.stride * len(parts[node])
            shader.declarations.append(f"var<workgroup> {array}: array<{value_type(node.dtype)}, {length}>;")

        def place(node: Reduce, lane: Dim, who: Dim) -> str:
            owner = who * self._teams + self._slot if schedule.is_across else self._slot * self._team + who
            return f"{arrays[node]}[{shader.index(lane * schedule.stride + owner)}]"

        def combined(node: Reduce, lane: Dim, members: Sequence[Dim]) -> str:
            return self._combine(node, [shader.snapshot(place(node, lane, who), "part") for who in members])

        for node, values in parts.items():
            for lane, value in enumerate(values):
                shader.line(f"{place(node, lane, member)} = {value};")
        shader.line("workgroupBarrier();")
        left = self._team
        while left > RADIX:
            radix = min(schedule.radix, left)
            left //= radix
            for node, values in parts.items():
                for first in range(0, left * len(values), self._team):
                    with shader.only_if(first + member < left * len(values)):
                        own, who = (first + member) // left % len(values), member % left
                        total = combined(node, own, [who + k * left for k in range(radix)])
                        shader.line(f"{place(node, own, who)} = {total};")
            shader.line("workgroupBarrier();")
        return functools.cache(lambda node, lane: combined(node, lane, range(left)))
