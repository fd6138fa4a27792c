"""What the kernels of a Contract share: the grid of tiles, and each workgroup's way to its operands."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from attrs import frozen

from mlgraph.compiler.kernels.matrices import (
    Matrices,
    arguments,
    define_load,
    define_store,
    define_word_load,
    finish,
    quad_type,
    span,
)
from mlgraph.compiler.kernels.subgroup_matrices import HALVES
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.matmul import LoadOrder, Tile
from mlgraph.compiler.wgsl.types import per_word, unpack, value_type
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Bounds, Dim, Truth
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import BLOCK, Contract, Node


@frozen(eq=False)
class Operand:
    """One side of the product. Its outer axis is the rows of the left side, or the columns of the right."""

    name: str
    is_left: bool
    # The elements of one load.
    lanes: int
    along_depth: bool  # whether the elements of a load differ in depth, or else along the outer axis
    # Whether loads give float16 still packed. A thread that unpacked them at once would wait for them to arrive.
    is_packed: bool
    dtype: DataType
    start: Dim
    extent: int
    # How many tensors lie one after another along its depth, each with its own function to load from it.
    parts: int = 1
    # If it is levels, the types of their scales and of any zero points. Each has a function that loads a word of them.
    tables: tuple[DataType, ...] = ()


@frozen
class Move:
    """A vector that a thread carries from storage to workgroup memory at each step. See `Product.load`."""

    operand: Operand
    outer: Dim
    depth: Dim
    exists: Truth
    register: str
    # A word of each of the operand's tables.
    table_registers: Sequence[str]

    @property
    def value(self) -> str:
        if self.operand.is_packed:
            return f"vec4f(unpack2x16float({self.register}.x), unpack2x16float({self.register}.y))"
        return self.register


class Product:
    def __init__(self, writer: Writer, kind: str, order: LoadOrder, stored: tuple[int, int] = (1, 4)) -> None:
        """`finish` is to be given the rows and columns that `stored` counts."""
        node = writer.group.anchor
        assert isinstance(node, Contract) and node.tile is not None
        self.writer, self.shader = writer, writer.shader
        self.tile: Tile = node.tile
        self.sum_type = quad_type(node.dtype)
        # What the operands' tiles hold.
        unit = node.dtype if node.tile.packing == 1 else DataType.UINT32
        self.type, self.scalar_type = quad_type(unit), value_type(unit)
        tile, (batch, rows, columns, depth) = node.tile, node.extents
        self.steps = dims.ceil_div(dims.product(depth), tile.step)
        down, across = dims.ceil_div(dims.product(rows), tile.rows), dims.ceil_div(dims.product(columns), tile.columns)
        grid = (dims.product(batch), down, across)
        work = 2 * tile.rows * tile.columns * dims.product(depth)
        workgroup = writer.workgroups(f"{kind} {tile.rows}x{tile.columns}x{tile.depth}", dims.product(grid), work)
        self._batch, tile_row, tile_column = views.unflatten(workgroup, grid)

        a, b = Matrices(node.inputs[0], batch, rows, depth), Matrices(node.inputs[1], batch, depth, columns)
        self._left, self._order = a, order
        batches, depths = span(self._batch), (0, self.steps * tile.step - 1)
        row_span, column_span = span(tile_row * tile.rows, tile.rows), span(tile_column * tile.columns, tile.columns)

        def operand(name: str, matrices: Matrices, spans: Sequence[Bounds], start: Dim, extent: int) -> Operand:
            is_left, function, dtype = matrices is a, f"load_{name}", matrices.node.dtype
            along_depth, depth_axis = (order.left_along_depth, 2) if is_left else (order.right_along_depth, 1)
            if tables := node.inputs[4:] if is_left else node.inputs[2:4]:
                lanes = _define_block_loads(writer, function, matrices, tables, spans, depth_axis)
                return Operand(
                    name, is_left, lanes, True, True, dtype, start, extent, 1, tuple(x.dtype for x in tables)
                )
            run_axis, packed, parts = depth_axis if along_depth else 3 - depth_axis, False, 1
            lanes = HALVES if tile.matrix_side else 4
            if tile.packing > 1:
                define_word_load(writer, function, matrices, spans, run_axis=run_axis, depth_axis=depth_axis)
            else:
                is_half = dtype is DataType.FLOAT16 and tile.is_staged
                packed = bool(tile.matrix_side) or (is_half and matrices.is_packed(writer, run_axis, lanes))
                parts = self._parts_of(matrices, lanes) if packed and is_left and along_depth else 1
                axes = {"run_axis": run_axis, "zero_axis": depth_axis, "lanes": lanes}
                for part in range(parts) if parts > 1 else [None]:
                    held = None if packed else unit
                    define_load(writer, f"{function}{part or ''}", matrices, held, spans, part=part, **axes)
            return Operand(name, is_left, lanes, along_depth, packed, dtype, start, extent, parts)

        self.a = operand("a", a, (batches, row_span, depths), tile_row * tile.rows, tile.rows)
        self.b = operand("b", b, (batches, depths, column_span), tile_column * tile.columns, tile.columns)
        define_store(writer, Matrices(node, batch, rows, columns), (batches, row_span, column_span), *stored)
        self._stored_columns = stored[1]

    def _parts_at(self, batch: Dim, row: Dim, depth: Dim) -> list[Truth]:
        """For each part of the left side, whether a depth lies in it, if in none before."""
        places = self.writer.accesses.places(self._left.node, self._left.index(batch, row, depth))
        return [place.is_here for place in places or ()]

    def _parts_of(self, left: Matrices, lanes: int) -> int:
        """The parts of a concatenation that depth alone tells apart, as it does a convolution's channels."""
        batch, row, run = arguments([(0, extent - 1) for extent in left.extents], 2, lanes)
        parts = self._parts_at(batch, row, run * lanes)
        is_by_depth = parts == self._parts_at(0, 0, run * lanes)
        return len(parts) if left.is_packed(self.writer, 2, lanes) and is_by_depth else 1

    def load(self, operand: Operand, outer: Dim, depth: Dim, suffix: str = "") -> str:
        """`outer` is within the workgroup's tile. The one of the two along which loads run counts in runs."""
        outer = outer + (operand.start if operand.along_depth else operand.start // operand.lanes)
        index = (self._batch, outer, depth) if operand.is_left else (self._batch, depth, outer)
        return f"load_{operand.name}{suffix}({', '.join(map(self.shader.index, index))})"

    def block_values(self, move: Move, step: Dim) -> list[str]:
        """The scale, and any zero point, of the levels that a move brings for a step."""
        block = (step * self.tile.depth + move.depth * move.operand.lanes) // BLOCK
        return [
            self.shader.snapshot(unpack(dtype, word, self.shader.index(block % per_word(dtype))), "of_block")
            for dtype, word in zip(move.operand.tables, move.table_registers, strict=True)
        ]

    def place_of(self, thread: Dim) -> tuple[Dim, Dim]:
        """A thread's position down and across the tile's owners.

        Threads zigzag along two rows at a time. Then neighbours read the same vectors of both operands, which doubles
        the bandwidth of workgroup memory.
        """
        down, across = self.tile.owners
        strip, zigzag = min(across, 8), min(down, 2)
        y = thread // (zigzag * strip) % (down // zigzag) * zigzag + thread % zigzag
        x = thread // (strip * down) * strip + thread // zigzag % strip
        return self.shader.named(y, "y"), self.shader.named(x, "x")

    def finish(self, run: Dim, rows: Sequence[tuple[Dim, str]]) -> None:
        """Complete and store a run of columns of some rows, each with its sums, within the workgroup's tile."""
        placed = [(self.a.start + row, sums) for row, sums in rows]
        finish(self.writer, self._batch, self.b.start // self._stored_columns + run, placed)

    @contextlib.contextmanager
    def staged_steps(self, thread: Dim, threads: int, stash: Callable[[Move, Dim], None]) -> Iterator[None]:
        """The body of a loop over the depth, in which `stash(move, step)` has put the tiles in workgroup memory.

        Each step's loads are issued before the previous step's arithmetic, which hides their latency. A second stage
        of workgroup memory would leave room for fewer workgroups, and is slower.
        """
        shader = self.shader
        moves = [move for operand in (self.a, self.b) for move in self._moves(operand, thread, threads)]
        self._fetch(moves, 0)
        with shader.loop("step", self.steps) as step:
            for move in moves:
                with shader.only_if(move.exists):
                    stash(move, step)
            shader.line("workgroupBarrier();")
            if self.steps != 1 and self._order.fetches_past_the_end:
                self._fetch(moves, shader.clamped(step + 1, self.steps, "next_step"))
            elif self.steps != 1:
                with shader.only_if(step + 1 < self.steps):
                    self._fetch(moves, step + 1)
            yield
            shader.line("workgroupBarrier();")

    def _moves(self, operand: Operand, thread: Dim, threads: int) -> Iterator[Move]:
        shader, runs, outer_runs = self.shader, self.tile.depth // operand.lanes, operand.extent // operand.lanes
        zero = f"vec{operand.lanes // per_word(operand.dtype)}u()" if operand.is_packed else f"{self.type}()"
        for first in range(0, operand.extent * runs, threads):
            nth = thread + first
            outer, depth = (nth // runs, nth % runs) if operand.along_depth else (nth % outer_runs, nth // outer_runs)
            words = [shader.var("0u", f"next_{operand.name}_table") for _ in operand.tables]
            register = shader.var(zero, f"next_{operand.name}")
            yield Move(operand, outer, depth, nth < operand.extent * runs, register, words)

    def _fetch(self, moves: Sequence[Move], step: Dim) -> None:
        shader = self.shader
        # One branch for all loads from a part. With a branch for each, each would wait for the one before.
        for (operand, own_depth), alike in itertools.groupby(moves, lambda move: (move.operand, move.depth)):
            unit, group = operand.lanes if operand.along_depth else 1, list(alike)
            depth = step * (self.tile.depth // unit) + own_depth
            for part in shader.first_of(self._parts_at(0, 0, depth * unit) if operand.parts > 1 else [True]):
                for move in group:
                    with shader.only_if(move.exists):
                        shader.line(f"{move.register} = {self.load(operand, move.outer, depth, str(part or ''))};")
                        for k, (dtype, word) in enumerate(zip(operand.tables, move.table_registers, strict=True)):
                            run = depth * unit // (BLOCK * per_word(dtype))
                            shader.line(f"{word} = {self.load(operand, move.outer, run, f'_table{k}')};")


def _define_block_loads(
    writer: Writer, name: str, levels: Matrices, tables: Sequence[Node], spans: Sequence[Bounds], depth_axis: int
) -> int:
    """Define the loads of 16 bytes of levels, and of a word of each table. Gives the levels in one load."""
    axes, lanes = {"run_axis": depth_axis, "zero_axis": depth_axis}, 4 * per_word(levels.node.dtype)
    define_load(writer, name, levels, None, spans, lanes=lanes, **axes)
    block_spans = [(0, high // BLOCK) if axis == depth_axis else (low, high) for axis, (low, high) in enumerate(spans)]
    for k, table in enumerate(tables):
        shapes = [levels.batch, levels.rows, levels.columns]
        shapes[depth_axis] = (levels.extents[depth_axis] // BLOCK,)
        matrices = Matrices(table, *shapes)
        define_load(writer, f"{name}_table{k}", matrices, None, block_spans, lanes=per_word(table.dtype), **axes)
    return lanes
