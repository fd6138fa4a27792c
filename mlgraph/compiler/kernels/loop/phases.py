"""The code of each kind of phase."""

from __future__ import annotations

import abc
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from mlgraph.compiler.kernels.elementwise import store_updates
from mlgraph.compiler.kernels.loop.launch import Launch
from mlgraph.compiler.kernels.loop.tile import Tile
from mlgraph.compiler.loops import Phase, Residence, depth_of
from mlgraph.compiler.schedule.loop.shares import Share, Sums
from mlgraph.compiler.wgsl.types import value_type
from mlgraph.ir import views
from mlgraph.ir.dims import Dim, Truth
from mlgraph.ir.nodes import Contract, Map, Node, Reduce, Reindex, Write
from mlgraph.ir.views import Index


class Code(abc.ABC):
    """The code of one phase. Threads take its `count` units of work in turn, `lanes` at a time."""

    stem = "held"

    def __init__(self, launch: Launch, phase: Phase, tile: Tile, share: Share) -> None:
        self._launch, self._shader, self._evaluator = launch, launch.writer.shader, launch.writer.evaluator
        self.phase, self.tile, self.share = phase, tile, share
        self._count, self._lanes = tile.count, share.columns
        self._array = self._shader.name(self.stem)

    @abc.abstractmethod
    def compute(self) -> None: ...

    def _reads(self, units: Sequence[Dim]) -> Iterator[tuple[Node, list[Index]]]:
        """What `compute` is sure to ask for, if these are all of the thread's units."""
        yield from ()

    def load_ahead(self, later: Container[Node], held: Container[Node]) -> None:
        """Evaluate now, and so keep in registers, what the phase reads, but for `later` and `held` nodes."""
        seen: set[tuple[Node, tuple[Index, ...]]] = set()

        def visit(node: Node, indices: Sequence[Index]) -> None:
            if (node, tuple(indices)) in seen or node in held:
                return
            seen.add((node, tuple(indices)))
            if node not in later:
                self._evaluator.values(node, indices)
            elif isinstance(node, Map):
                for source in node.inputs:
                    visit(source, indices)
            elif isinstance(node, Reindex) and node.padding is None:
                visit(node.inputs[0], [node.view.at(index) for index in indices])

        if self._count <= self._lanes * self._launch.schedule.threads:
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
        threads = self._launch.schedule.threads
        numbers = [(round_ * lanes + lane) * threads + self._launch.thread for lane in range(lanes)]
        return [(self._shader.clamped(number, count, "unit"), number < count) for number in numbers]

    @contextlib.contextmanager
    def _rounds(self, count: int, lanes: int) -> Iterator[list[tuple[Dim, Truth]]]:
        with self._shader.loop("round", math.ceil(count / (lanes * self._launch.schedule.threads))) as round_:
            (first, exists), *others = self._units(round_, count, lanes)
            with self._shader.only_if(exists):
                yield [(first, True), *others]

    def _hold(self, compute: Callable[[Sequence[Index]], list[str]]) -> None:
        with self._rounds(self._count, self._lanes) as units:
            values = compute([self.tile.index(unit) for unit, _ in units])
            for (unit, exists), value in zip(units, values, strict=True):
                with self._shader.only_if(exists):
                    self._shader.line(f"{self._cell(unit)} = {value};")


class State(Code):
    """Over several steps it has two copies, so that one is written while the other is read."""

    stem = "state"

    def compute(self) -> None:
        launch, carry = self._launch, self.phase.node.inputs[0]
        self._declare(min(launch.schedule.steps, 2))
        slot, buffer = launch.slot(self.phase.node, is_next=False), launch.writer.buffers[carry]
        self._hold(lambda indices: buffer.load([views.flatten((slot, *index), carry.shape) for index in indices]))

    def read(self, indices: Sequence[Index]) -> list[str]:
        cells = (self._cell(self.tile.element(index), self._launch.turn % 2) for index in indices)
        return [self._shader.snapshot(cell, self.stem) for cell in cells]

    def replace(self, element: Dim, value: str) -> None:
        self._shader.line(f"{self._cell(element, 1 - self._launch.turn % 2)} = {value};")


class Elements(Code):
    def _reads(self, units: Sequence[Dim]) -> Iterator[tuple[Node, list[Index]]]:
        if isinstance(self.phase.node, Map):
            yield from ((x, list(map(self.tile.index, units))) for x in self.phase.node.inputs)

    def compute(self) -> None:
        self._declare(1)
        self._hold(functools.partial(self._evaluator.values, self.phase.node))


class Writes(Code):
    """A state with a history is stored at every step, and any other only as the launch ends."""

    def __init__(self, launch: Launch, phase: Phase, tile: Tile, share: Share, states: Mapping[Node, State]) -> None:
        super().__init__(launch, phase, tile, share)
        self._states = states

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
        launch, shader = self._launch, self._shader
        states = {write: state for state, write in launch.body.states.items() if write in values}
        for write, state in states.items() if launch.has_loop else ():
            self._states[state].replace(element, values[write])
        with shader.only_if(*self.tile.owns(element)):
            for write, value in values.items():
                carry = write.inputs[0]
                if write not in states or not launch.body.alternates(states[write]):
                    store_updates(launch.writer, write, [index])
                    continue
                offset = views.flatten((launch.slot(states[write], is_next=True), *index), carry.shape)
                with launch.at_last_step():
                    launch.writer.buffers[carry].store(offset, [value])


class Sum(Code):
    """A unit is a part of the terms of a few rows and columns. Parts take turns, so neighbours read neighbours."""

    stem = "sums"

    def __init__(self, launch: Launch, phase: Phase, tile: Tile, share: Share) -> None:
        super().__init__(launch, phase, tile, share)
        self._sums, self._node = Sums.of(launch.body, phase, tile.shape), phase.node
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
            start = self._evaluator.identity(self._combiner, dtype)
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
                evaluator.accumulate(self._combiner, dtype, total, term)

    def combine(self) -> None:
        """Add up each result's parts, pairwise, into the first."""
        shader, dtype = self._shader, self._node.dtype
        with self._rounds(self.tile.count, 1) as [(element, _)]:
            values = [shader.snapshot(self._cell(element, part), "part") for part in range(self.share.parts)]
            while len(values) > 1:
                values = [*values[2:], self._evaluator.apply(self._combiner, dtype, dtype, *values[:2])]
            shader.line(f"{self._cell(element)} = {values[0]};")
