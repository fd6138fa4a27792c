"""Running sums and products.

A team of threads walks each line, or each block of one. At every step a thread scans a few neighbouring elements, and
learns through workgroup memory the total of all that come before them.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.scan import RADIX, Schedule
from mlgraph.compiler.wgsl.types import value_type
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Scan
from mlgraph.ir.views import Index


def scan(writer: Writer, schedule: Schedule) -> None:
    _Scan(writer, schedule).write()


class _Scan:
    """Lists of values have one for each of a thread's columns."""

    def __init__(self, writer: Writer, schedule: Schedule) -> None:
        node = writer.group.anchor
        assert isinstance(node, Scan)
        self._writer, self._shader, self._node = writer, writer.shader, node
        self._team, self._teams, self._lanes, self._columns, self._width = schedule
        self._outer, self._length = node.shape[: node.axis], node.shape[node.axis]
        self._inner = node.shape[node.axis + 1 :]
        self._is_across = dims.product(self._inner) != 1
        self._vectors = dims.ceil_div(self._length, self._width)

    def write(self) -> None:
        writer, shader, node, team, teams = self._writer, self._shader, self._node, self._team, self._teams
        block, reach = node.block or self._length, team * self._lanes
        blocks = dims.ceil_div(self._length, node.block) if node.block else 1
        grid = dims.product(self._outer), blocks, dims.product(self._inner) // self._columns
        count = dims.product(grid)
        workgroup = writer.workgroups("scan", dims.ceil_div(count, teams), teams * self._columns * block * 2)
        with writer.main(team * teams) as self._thread:
            if self._is_across:
                self._member, slot = views.unflatten(self._thread, (team, teams))
            else:
                slot, self._member = views.unflatten(self._thread, (teams, team))
            self._line, part, self._chunk = views.unflatten(
                shader.clamped(workgroup * teams + slot, count, "line"), grid
            )
            self._identity = writer.evaluator.identity(node.combiner, node.dtype)
            starts = [self._identity] * self._columns
            if node.block:
                starts = writer.evaluator.values(node.inputs[1], self._indices([part]))
            carried = [shader.var(start, "carried") for start in starts]
            with shader.loop("step", dims.ceil_div(block, reach)) as step:
                first = part * block + step * reach + self._member * self._lanes
                self._step(first, carried, workgroup * teams + slot < count)

    def _step(self, first: Dim, carried: Sequence[str], exists: dims.Truth) -> None:
        """What lies beyond the line's end needs no mask: it reaches only totals that are not stored."""
        writer, shader, node, width, columns = self._writer, self._shader, self._node, self._width, self._columns
        vectors = [first // width + k for k in range(self._lanes // width)]
        inside = [shader.clamped(vector, self._vectors, "position") * width for vector in vectors]
        indices = [self._indices([position + lane for lane in range(width)]) for position in inside]
        running = [value for each in indices for value in writer.evaluator.values(node.inputs[0], each)]
        for k in range(columns, len(running)):
            running[k] = self._combine(running[k - columns], running[k])
        before = [shader.snapshot(name, "before") for name in carried]
        totals = running[-columns:]
        if self._team > 1:
            earlier, totals = self._share(totals)
        for name, start, total in zip(carried, before, totals, strict=True):
            shader.line(f"{name} = {self._combine(start, total)};")
        if self._team > 1:
            before = list(map(self._combine, before, earlier))
        results = iter([self._combine(before[k % columns], value) for k, value in enumerate(running)])
        for vector, each in zip(vectors, indices, strict=True):
            writer.evaluator.given[node] = [next(results) for _ in each]
            with shader.only_if(exists, vector < self._vectors):
                writer.store(views.flatten(each[0], node.shape), writer.results(each))

    def _indices(self, positions: Sequence[Dim]) -> list[Index]:
        outer = views.unflatten(self._line, self._outer)
        inner = [views.unflatten(self._chunk * self._columns + k, self._inner) for k in range(self._columns)]
        return [(*outer, position, *column) for position in positions for column in inner]

    def _combine(self, earlier: str, later: str) -> str:
        dtype, shader = self._node.dtype, self._shader
        total = self._writer.evaluator.apply(self._node.combiner, dtype, dtype, earlier, later)
        return shader.fence(total) if dtype.is_float else total

    def _share(self, totals: list[str]) -> tuple[list[str], list[str]]:
        """The total of the team's earlier members, and that of all."""
        shader, team, threads = self._shader, self._team, self._team * self._teams
        stride = self._teams if self._is_across else 1
        shader.declarations.append(
            f"var<workgroup> totals: array<{value_type(self._node.dtype)}, {threads * self._columns}>;"
        )

        def publish() -> None:
            shader.line("workgroupBarrier();")
            for column, total in enumerate(totals):
                shader.line(f"totals[{shader.index(column * threads + self._thread)}] = {total};")
            shader.line("workgroupBarrier();")

        def read(column: int, back: Dim) -> str:
            """The total of the member so far back, if there is one."""
            exists = shader.condition(self._member >= back)
            place = (
                f"{shader.index(column * threads + self._thread)} - select(0u, {shader.index(back * stride)}, {exists})"
            )
            return shader.snapshot(f"select({self._identity}, totals[{place}], {exists})", "earlier")

        reach = 1
        while reach < team:
            publish()
            backs = range(min(reach * RADIX, team) - reach, 0, -reach)
            totals = [
                functools.reduce(self._combine, [*(read(column, back) for back in backs), total])
                for column, total in enumerate(totals)
            ]
            reach *= RADIX
        publish()
        columns = range(self._columns)
        return [read(column, 1) for column in columns], [read(column, self._member - team + 1) for column in columns]
