"""A loop's body as one kernel. Each workgroup computes its tile of every phase, with barriers between their levels."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from mlgraph.compiler.kernels.elementwise import store_updates
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.loops import Axis, LoopGroup, Phase, Residence, depth_of, tile_shape
from mlgraph.compiler.schedule.loop import Schedule
from mlgraph.compiler.schedule.loop.shares import Share, Sums
from mlgraph.compiler.wgsl import scalar
from mlgraph.compiler.wgsl.shader import Shader
from mlgraph.compiler.wgsl.types import value_type
from mlgraph.ir import dims, functions, views
from mlgraph.ir.dims import Dim, Truth
from mlgraph.ir.nodes import Contract, Map, Node, Reduce, Reindex, Scalar, Write
from mlgraph.ir.views import Index
from mlgraph.program import STEP


def fused_loop(writer: Writer, schedule: Schedule) -> None:
    _Loop(writer, schedule).write()


class _Cut(NamedTuple):
    """A workgroup's place along an axis: it has the `nth` tile, of this `length`."""

    axis: Axis
    length: int
    nth: Dim


class _Tile:
    """A workgroup's part of a phase, whose elements are numbered in row-major order.

    Where the last tile of an axis reaches past its end, it computes its last elements again there.
    """

    def __init__(self, shader: Shader, phase: Phase, cuts: Sequence[_Cut]) -> None:
        self._shader = shader
        self.shape = tuple(map(int, tile_shape(phase, [cut.axis for cut in cuts], [cut.length for cut in cuts])))
        self.count = math.prod(self.shape)
        self._cuts = {cut.axis.places[phase.node]: cut for cut in cuts if phase.node in cut.axis.places}
        # Along the other axes, every workgroup computes the same.
        self._is_first = [dims.equal(cut.nth, 0) for cut in cuts if phase.node not in cut.axis.places]

    def index(self, element: Dim) -> Index:
        index = list(views.unflatten(element, self.shape))
        for place, ((extent, _), length, nth) in self._cuts.items():
            position, run = nth * length + index[place] % length, math.gcd(dims.alignment(extent), length, 4)
            if dims.alignment(extent) % length:
                position = self._shader.clamped(position // run, extent // run, "at") * run + position % run
            index[place] = index[place] // length * extent + position
        return tuple(index)

    def element(self, index: Index) -> Dim:
        local = list(index)
        for place, ((extent, _), length, _) in self._cuts.items():
            local[place] = index[place] // extent * length + index[place] % extent % length
        return views.flatten(tuple(local), self.shape)

    def owns(self, element: Dim) -> list[Truth]:
        """The conditions under which no other workgroup, and no other element, stands for the same index."""
        local = views.unflatten(element, self.shape)
        ragged = {k: cut for k, cut in self._cuts.items() if dims.alignment(cut.axis.extent) % cut.length}
        inside = (cut.nth * cut.length + local[k] % cut.length < cut.axis.extent for k, cut in ragged.items())
        return [*self._is_first, *inside]


class _Loop:
    def __init__(self, writer: Writer, schedule: Schedule) -> None:
        self.writer, self.shader, self.evaluator, self.schedule = writer, writer.shader, writer.evaluator, schedule
        assert isinstance(writer.group, LoopGroup)
        self.body = writer.group.body
        self.thread: Dim = 0
        # The steps that this launch has finished, and the conditions under which the present one is its last.
        self.turn: Dim = 0
        self.is_last: list[str] = []
        self.parts: dict[Node, _Part] = {}

    def write(self) -> None:
        shader, body, schedule = self.shader, self.body, self.schedule
        axes, phases = body.axes(across_steps=schedule.keeps_state), body.phases
        counts = tuple(dims.ceil_div(axis.extent, tile) for axis, tile in zip(axes, schedule.tiles, strict=True))
        work = dims.minimum(schedule.steps, body.step.steps) * sum(_work(x, axes, schedule.tiles) for x in phases)
        workgroup = self.writer.workgroups("loop" if schedule.keeps_state else "step", dims.product(counts), work)
        with self.writer.main(schedule.threads) as self.thread:
            cuts = map(_Cut, axes, schedule.tiles, views.unflatten(workgroup, counts))
            needed = [cut for cut in cuts if cut.length != cut.axis.extent]
            for phase, share in zip(phases, schedule.shares, strict=True):
                kind = _Sum if phase.is_sum else _Writes if isinstance(phase.node, Write) else _Elements
                self.parts[phase.node] = (kind if phase.level else _State)(
                    self, phase, _Tile(shader, phase, needed), share
                )
            self.launch = shader.let(shader.parameter(dims.named(STEP)), "launch")
            self.first = shader.let(f"{self.launch} * {schedule.steps}u", "first")
            self._run([list(own) for _, own in itertools.groupby(self.parts.values(), lambda part: part.phase.level)])

    def _run(self, levels: list[list[_Part]]) -> None:
        """Loads are slow, so each is made as early as it can be: before the loop, or else at the start of a step."""
        states = levels.pop(0) if self.body.states else []
        awaited = set(self.parts)
        for node in self.body.nodes:
            if not awaited.isdisjoint(node.inputs):
                awaited.add(node)
        parts = [part for level in levels for part in level]
        for part in parts:
            part.load_ahead(self.body)
        if self.schedule.steps > 1:
            self._compute(states)
        with self._steps():
            for part in parts:
                part.load_ahead(awaited)
            for level in levels if self.schedule.steps > 1 else [states, *levels]:
                self._compute(level, is_read=self.schedule.steps > 1 or level is not levels[-1])

    def _compute(self, level: Sequence[_Part], *, is_read: bool = True) -> None:
        for part in level:
            part.compute()
        if unfinished := [part for part in level if isinstance(part, _Sum) and part.share.parts > 1]:
            self.shader.line("workgroupBarrier();")
            for part in unfinished:
                part.combine()
        if level and is_read:
            self.shader.line("workgroupBarrier();")
        self.evaluator.held |= {part.phase.node: part.read for part in level if not isinstance(part, _Writes)}

    @contextlib.contextmanager
    def _steps(self) -> Iterator[None]:
        shader, most, step = self.shader, self.schedule.steps, self.body.step
        count = "1u" if most == 1 else shader.let(f"min({shader.index(step.steps)} - {self.first}, {most}u)", "count")
        with shader.loop("turn", most, ("0u", count)) as self.turn:
            self.is_last = [f"{shader.index(self.turn + 1)} == {count}"] if most > 1 else []
            value = shader.let(f"i32({self.first} + {shader.index(self.turn)})", "step")
            self.evaluator.held[step] = lambda indices: [value] * len(indices)
            yield

    def slot(self, state: Node, *, is_next: bool) -> Dim:
        """Where this launch finds a state in its Carry or, if that has just two slots, leaves it.

        Those take turns by launch, not by step, so that no workgroup overwrites what another has yet to read. Both
        start out the same, so the turns are counted back from the slot in which the loop must end.
        """
        shader, steps = self.shader, self.body.step.steps
        if not self.body.alternates(state):
            return shader.variable(self.first, "slot", 0, steps)
        offset = steps + dims.ceil_div(steps, self.schedule.steps) + is_next
        return shader.variable(f"({self.launch} + {shader.index(offset % 2)}) & 1u", "slot", 0, 1)


class _Part:
    """The code of one phase. Threads take its `count` units of work in turn, `lanes` at a time."""

    stem = "held"

    def __init__(self, loop: _Loop, phase: Phase, tile: _Tile, share: Share) -> None:
        self._loop, self._shader, self._evaluator = loop, loop.shader, loop.evaluator
        self.phase, self.tile, self.share = phase, tile, share
        self._count, self._lanes = tile.count, share.columns
        self._array = self._shader.name(self.stem)

    def compute(self) -> None:
        raise NotImplementedError

    def _reads(self, units: Sequence[Dim]) -> Iterator[tuple[Node, list[Index]]]:
        """What `compute` is sure to ask for, if these are all of the thread's units."""
        yield from ()

    def load_ahead(self, later: Container[Node]) -> None:
        """Evaluate now, and so keep in registers, what the phase reads of all but the `later` nodes."""
        seen: set[tuple[Node, tuple[Index, ...]]] = set()

        def visit(node: Node, indices: Sequence[Index]) -> None:
            if (node, tuple(indices)) in seen or node in self._loop.parts:
                return
            seen.add((node, tuple(indices)))
            if node not in later:
                self._evaluator.values(node, indices)
            elif isinstance(node, Map):
                for source in node.inputs:
                    visit(source, indices)
            elif isinstance(node, Reindex) and node.padding is None:
                visit(node.inputs[0], [node.view.at(index) for index in indices])

        if self._count <= self._lanes * self._loop.schedule.threads:
            for node, indices in self._reads([unit for unit, _ in self._units(0, self._count, self._lanes)]):
                visit(node, indices)

    def _declare(self, copies: int) -> None:
        contents = f"{value_type(self.phase.node.dtype)}, {copies * self.tile.count}"
        self._shader.declarations.append(f"var<workgroup> {self._array}: array<{contents}>;")

    def _cell(self, element: Dim, copy: Dim = 0) -> str:
        return f"{self._array}[{self._shader.index(copy * self.tile.count + element)}]"

    def read(self, indices: Sequence[Index]) -> list[str]:
        return [self._shader.snapshot(self._cell(self.tile.element(index)), self.stem) for index in indices]

    def _units(self, round_: Dim, count: int, lanes: int) -> list[tuple[Dim, Truth]]:
        """A thread's units in one round, kept within range, and whether each is one that exists."""
        threads = self._loop.schedule.threads
        numbers = [(round_ * lanes + lane) * threads + self._loop.thread for lane in range(lanes)]
        return [(self._shader.clamped(number, count, "unit"), number < count) for number in numbers]

    @contextlib.contextmanager
    def _rounds(self, count: int, lanes: int) -> Iterator[list[tuple[Dim, Truth]]]:
        with self._shader.loop("round", math.ceil(count / (lanes * self._loop.schedule.threads))) as round_:
            (first, exists), *others = self._units(round_, count, lanes)
            with self._shader.only_if(exists):
                yield [(first, True), *others]

    def _hold(self, compute: Callable[[Sequence[Index]], list[str]]) -> None:
        with self._rounds(self._count, self._lanes) as units:
            values = compute([self.tile.index(unit) for unit, _ in units])
            for (unit, exists), value in zip(units, values, strict=True):
                with self._shader.only_if(exists):
                    self._shader.line(f"{self._cell(unit)} = {value};")


class _State(_Part):
    """Over several steps it has two copies, so that one is written while the other is read."""

    stem = "state"

    def compute(self) -> None:
        loop, carry = self._loop, self.phase.node.inputs[0]
        self._declare(min(loop.schedule.steps, 2))
        slot, buffer = loop.slot(self.phase.node, is_next=False), loop.writer.buffers[carry]
        self._hold(lambda indices: buffer.load([views.flatten((slot, *index), carry.shape) for index in indices]))

    def read(self, indices: Sequence[Index]) -> list[str]:
        cells = (self._cell(self.tile.element(index), self._loop.turn % 2) for index in indices)
        return [self._shader.snapshot(cell, self.stem) for cell in cells]

    def replace(self, element: Dim, value: str) -> None:
        self._shader.line(f"{self._cell(element, 1 - self._loop.turn % 2)} = {value};")


class _Elements(_Part):
    def _reads(self, units: Sequence[Dim]) -> Iterator[tuple[Node, list[Index]]]:
        if isinstance(self.phase.node, Map):
            yield from ((x, list(map(self.tile.index, units))) for x in self.phase.node.inputs)

    def compute(self) -> None:
        self._declare(1)
        self._hold(functools.partial(self._evaluator.values, self.phase.node))


class _Writes(_Part):
    def _reads(self, units: Sequence[Dim]) -> Iterator[tuple[Node, list[Index]]]:
        return ((node.inputs[1], [self.tile.index(unit)]) for node in self.phase.nodes for unit in units)

    def compute(self) -> None:
        with self._rounds(self._count, self._lanes) as units:
            indices = [self.tile.index(unit) for unit, _ in units]
            writes = (x for x in self.phase.nodes if isinstance(x, Write))
            values = {x: [self._evaluator.values(x.inputs[1], [i])[0] for i in indices] for x in writes}
            for lane, (unit, exists) in enumerate(units):
                with self._shader.only_if(exists):
                    self._store(unit, indices[lane], {node: own[lane] for node, own in values.items()})

    def _store(self, element: Dim, index: Index, values: dict[Write, str]) -> None:
        loop, shader = self._loop, self._shader
        states = {write: state for state, write in loop.body.states.items() if write in values}
        for write, state in states.items() if loop.schedule.steps > 1 else ():
            part = loop.parts[state]
            assert isinstance(part, _State)
            part.replace(element, values[write])
        with shader.only_if(*self.tile.owns(element)):
            for write, value in values.items():
                carry = write.inputs[0]
                if write not in states or not loop.body.alternates(states[write]):
                    store_updates(loop.writer, write, loop.writer.buffers[carry], [index])
                    continue
                offset = views.flatten((loop.slot(states[write], is_next=True), *index), carry.shape)
                with shader.block(f"if {loop.is_last[0]}") if loop.is_last else contextlib.nullcontext():
                    loop.writer.buffers[carry].store(offset, [value])


class _Sum(_Part):
    """A unit is a part of the terms of a few rows and columns. Parts take turns, so neighbours read neighbours."""

    stem = "sums"

    def __init__(self, loop: _Loop, phase: Phase, tile: _Tile, share: Share) -> None:
        super().__init__(loop, phase, tile, share)
        self._sums, self._node = Sums.of(loop.body, phase, tile.shape), phase.node
        self._count, self._lanes = tile.count * share.parts // (share.rows * share.columns), 1
        self._run = self._sums.run(share.parts)
        self._combiner = self._node.combiner if isinstance(self._node, Reduce) else "add"

    def _place(self, unit: Dim) -> tuple[Dim, list[list[Dim]]]:
        """A unit's part, and the rows of its elements."""
        share, sums = self.share, self._sums
        lines, across = sums.batch * sums.rows // share.rows, sums.columns // share.columns
        if isinstance(self._node, Reduce) and self._node.axes[-1] == self._node.inputs[0].rank - 1:
            line, column, part = views.unflatten(unit, (lines, across, share.parts))
        else:
            line, part, column = views.unflatten(unit, (lines, share.parts, across))
        first = line * share.rows * sums.columns + column * share.columns
        return part, [[first + row * sums.columns + k for k in range(share.columns)] for row in range(share.rows)]

    def _operands(self, unit: Dim, turn: Dim) -> list[tuple[Node, list[Index]]]:
        """Where one run of a unit's terms lies in each input: for each row or column, the whole run."""
        node, (part, elements) = self._node, self._place(unit)
        first = (turn * self.share.parts + part) * self._run
        depths = [views.unflatten(first + k, depth_of(node)) for k in range(self._run)]
        if isinstance(node, Reduce):
            index = self.tile.index(elements[0][0])
            return [(node.inputs[0], [views.interleave(index, depth, node.axes) for depth in depths])]
        assert isinstance(node, Contract)
        batch, split = node.batch_rank, node.inputs[0].rank - node.depth_rank
        rows, columns = (map(self.tile.index, own) for own in ([row[0] for row in elements], elements[0]))
        left = [(*index[:split], *depth) for index in rows for depth in depths]
        right = [(*index[:batch], *depth, *index[split:]) for index in columns for depth in depths]
        return list(zip(node.inputs, (left, right), strict=True))

    def _reads(self, units: Sequence[Dim]) -> Iterator[tuple[Node, list[Index]]]:
        ends = {Residence.HELD: 0, Residence.FIXED: self.share.held, Residence.STREAMED: self.share.early}
        for side, residence in enumerate(self._sums.sides):
            yield from (self._operands(units[0], turn)[side] for turn in range(ends[residence] // self._run))

    def compute(self) -> None:
        shader, share, dtype = self._shader, self.share, self._node.dtype
        held, unrolled = share.held // self._run, share.unrolled // self._run
        self._declare(share.parts)
        with self._rounds(self._count, 1) as [(unit, _)]:
            part, elements = self._place(unit)
            start = shader.literal(Scalar.of(functions.identity(self._combiner, dtype), dtype))
            totals = [[shader.var(start, "sum") for _ in row] for row in elements]
            for turn in range(held):
                self._accumulate(totals, unit, turn)
            if rest := (self._sums.depth // share.parts - share.held) // share.unrolled:
                with shader.loop("terms", rest) as outer:
                    for turn in range(unrolled):
                        self._accumulate(totals, unit, held + outer * unrolled + turn)
            for element, total in zip(itertools.chain(*elements), itertools.chain(*totals), strict=True):
                shader.line(f"{self._cell(element, part)} = {total};")

    def _accumulate(self, totals: Sequence[Sequence[str]], unit: Dim, turn: Dim) -> None:
        evaluator, dtype, run = self._evaluator, self._node.dtype, self._run

        def converted(x: Node, indices: Sequence[Index]) -> list[str]:
            values = evaluator.values(x, indices)
            return values if x.dtype is dtype else [evaluator.apply("cast", x.dtype, dtype, value) for value in values]

        left, *right = itertools.starmap(converted, self._operands(unit, turn))
        for k, (row, own) in itertools.product(range(run), enumerate(totals)):
            for column, total in enumerate(own):
                term = left[row * run + k]
                if right:
                    term = evaluator.apply("mul", dtype, dtype, term, right[0][column * run + k])
                self._shader.line(f"{total} = {scalar.apply(self._combiner, dtype, dtype, (total, term))};")

    def combine(self) -> None:
        """Add up each result's parts, pairwise, into the first."""
        shader, dtype = self._shader, self._node.dtype
        with self._rounds(self.tile.count, 1) as [(element, _)]:
            values = [shader.snapshot(self._cell(element, part), "part") for part in range(self.share.parts)]
            while len(values) > 1:
                values = [*values[2:], self._evaluator.apply(self._combiner, dtype, dtype, *values[:2])]
            shader.line(f"{self._cell(element)} = {values[0]};")


def _work(phase: Phase, axes: Sequence[Axis], tiles: Sequence[int]) -> Dim:
    terms = 2 * dims.product(depth_of(phase.node)) if phase.is_sum else phase.operations
    return terms * dims.product(tile_shape(phase, axes, tiles)) if phase.level else 0
