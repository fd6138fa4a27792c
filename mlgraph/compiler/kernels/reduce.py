"""Reductions, and rows that are normalised by their own reductions.

A team of threads shares each row, and combines its parts through workgroup memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from mlgraph.compiler.kernels.writer import Results, Writer
from mlgraph.compiler.schedule.reduce import RADIX, Schedule
from mlgraph.compiler.wgsl.types import value_type
from mlgraph.ir import dims, reductions, views
from mlgraph.ir.dims import Dim, Truth
from mlgraph.ir.nodes import Node, Reduce
from mlgraph.ir.views import Index

# For each reduction, a thread's value for each of its rows.
_Parts: TypeAlias = dict[Reduce, list[str]]


def reduction(writer: Writer, schedule: Schedule) -> None:
    _Reduction(writer, schedule).write()


class _Reduction:
    def __init__(self, writer: Writer, schedule: Schedule) -> None:
        self._writer, self._shader, self._reduces = writer, writer.shader, writer.group.reductions
        self._is_across, self._row_lanes, self._column_lanes, self._team, self._teams, self._unrolled = schedule
        first = self._reduces[0]
        self._axes, self._kept = first.axes, first.shape
        self._reduced = first.reduced_shape
        self._row_chunks = dims.product(self._kept) // self._row_lanes
        self._chunks = dims.product(self._reduced) // self._column_lanes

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
            # A row's statistics depend on one another. Siblings share their loads and their barriers.
            for together in [[node] for node in self._reduces] if is_rows else [self._reduces]:
                for node, totals in self._share(self._accumulate(together), thread, slot).items():
                    writer.evaluator.given[node] = totals * self._column_lanes if is_rows else totals
            if is_rows:
                for indices, inside in self._visit():
                    values = writer.results(indices)
                    with shader.only_if(exists, inside):
                        self._store_in_rows(indices, values)
            else:
                with shader.only_if(exists, dims.equal(self._member, 0)):
                    results = writer.results([views.unflatten(row, self._kept) for row in self._rows])
                    writer.store(first_row, results)

    def _store_in_rows(self, indices: Sequence[Index], values: Results) -> None:
        """As vectors if all chunks lie within the last axes, where a row, or else a run of rows, is contiguous."""
        space, output = self._writer.group.space, self._writer
        last = itertools.takewhile(lambda axis: (axis in self._axes) != self._is_across, reversed(range(len(space))))
        if dims.alignment(dims.product(space[axis] for axis in last)) % len(values) == 0:
            output.store(views.flatten(indices[0], space), values)
        else:
            for index, value in zip(indices, values, strict=True):
                output.store(views.flatten(index, space), [value])

    def _visit(self) -> Iterator[tuple[list[Index], Truth]]:
        """The indices of each chunk that this thread handles, and whether the chunk is inside the row."""
        steps = dims.ceil_div(self._chunks, self._team)
        unrolled = self._unrolled
        with self._shader.loop("step", dims.ceil_div(steps, unrolled)) as step:
            for k in range(unrolled):
                chunk = (step * unrolled + k) * self._team + self._member
                first = self._shader.clamped(chunk, self._chunks, "chunk") * self._column_lanes
                lanes = [self._index(row, first + lane) for lane in range(self._column_lanes) for row in self._rows]
                yield lanes, chunk < self._chunks

    def _accumulate(self, together: Sequence[Reduce]) -> _Parts:
        shader, partials = self._shader, {}
        for node in together:
            start = self._writer.evaluator.identity(node.combiner, node.dtype)
            partials[node] = [shader.var(start, "partial") for _ in self._rows]
        for indices, inside in self._visit():
            chunks = {node: self._chunk(node, indices) for node in together}
            with shader.only_if(inside):
                for node, values in chunks.items():
                    for pair in zip(partials[node], values, strict=True):
                        self._writer.evaluator.accumulate(node.combiner, node.dtype, *pair)
        return {node: [shader.snapshot(name, "total") for name in names] for node, names in partials.items()}

    def _chunk(self, node: Reduce, indices: Sequence[Index]) -> list[str]:
        """What a chunk adds to each of this thread's rows."""
        evaluator, lanes = self._writer.evaluator, self._row_lanes
        if self._column_lanes > 4 and (product := self._product(node)):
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

    def _share(self, totals: _Parts, thread: Dim, slot: Dim) -> _Parts:
        """Combine the team's parts, a few at a time, so that every member has the result."""
        shader, team, member = self._shader, self._team, self._member
        if team == 1:
            return totals
        threads, arrays, lanes = team * self._teams, {node: shader.name("parts") for node in totals}, len(self._rows)
        for node, array in arrays.items():
            shader.declarations.append(f"var<workgroup> {array}: array<{value_type(node.dtype)}, {threads * lanes}>;")

        def read(node: Reduce, lane: int, who: Dim) -> str:
            owner = who * self._teams + slot if self._is_across else slot * self._team + who
            return shader.snapshot(f"{arrays[node]}[{shader.index(lane * threads + owner)}]", "part")

        def gathered(members: Sequence[Dim]) -> _Parts:
            return {
                node: [self._combine(node, [read(node, lane, who) for who in members]) for lane in range(lanes)]
                for node in totals
            }

        def publish(parts: _Parts) -> None:
            for node, values in parts.items():
                for lane, value in enumerate(values):
                    shader.line(f"{arrays[node]}[{shader.index(lane * threads + thread)}] = {value};")

        publish(totals)
        shader.line("workgroupBarrier();")
        while team > RADIX:
            team //= RADIX
            with shader.only_if(member < team):
                publish(gathered([member + k * team for k in range(RADIX)]))
            shader.line("workgroupBarrier();")
        return gathered(range(team))
