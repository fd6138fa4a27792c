"""What the kernels of a Contract share: the grid of tiles, and each workgroup's way to its operands."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from attrs import frozen

from mlgraph.compiler.kernels.matrices import (
    Matrices,
    define_load,
    define_store,
    define_word_load,
    finish,
    quad_type,
    span,
)
from mlgraph.compiler.kernels.subgroup_matrices import HALVES
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.matmul import Layout, Tile
from mlgraph.compiler.wgsl.types import value_type
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Bounds, Dim, Truth
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Contract


@frozen(eq=False)
class Operand:
    """One side of the product. Its outer axis is the rows of the left side, or the columns of the right."""

    name: str
    is_left: bool
    along_depth: bool  # whether the elements of a load differ in depth, or else along the outer axis
    # Whether loads give float16 still packed. A thread that unpacked them at once would wait for them to arrive.
    is_packed: bool
    dtype: DataType
    start: Dim
    extent: int


@frozen
class Move:
    """A vector that a thread carries from storage to workgroup memory at each step. See `Product.load`."""

    operand: Operand
    outer: Dim
    depth: Dim
    exists: Truth
    register: str

    @property
    def value(self) -> str:
        if self.operand.is_packed:
            return f"vec4f(unpack2x16float({self.register}.x), unpack2x16float({self.register}.y))"
        return self.register


class Product:
    def __init__(self, writer: Writer, kind: str, layout: Layout, rows_at_once: int = 1) -> None:
        """`finish` is to be given `rows_at_once`."""
        node = writer.group.anchor
        assert isinstance(node, Contract) and node.tile is not None
        self.writer, self.shader = writer, writer.shader
        self.tile: Tile = node.tile
        # The elements of one load.
        self.lanes = HALVES if self.tile.matrix_side else 4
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
        batches, depths = span(self._batch), (0, self.steps * tile.step - 1)
        row_span, column_span = span(tile_row * tile.rows, tile.rows), span(tile_column * tile.columns, tile.columns)

        def operand(name: str, matrices: Matrices, spans: Sequence[Bounds], start: Dim, extent: int) -> Operand:
            is_left, function, dtype = matrices is a, f"load_{name}", matrices.node.dtype
            along_depth, depth_axis = (layout.left_along_depth, 2) if is_left else (layout.right_along_depth, 1)
            run_axis, packed = depth_axis if along_depth else 3 - depth_axis, False
            if tile.packing > 1:
                define_word_load(writer, function, matrices, spans, run_axis=run_axis, depth_axis=depth_axis)
            else:
                is_half = dtype is DataType.FLOAT16 and tile.is_staged
                packed = bool(tile.matrix_side) or (is_half and matrices.is_packed(writer, run_axis, self.lanes))
                axes = {"run_axis": run_axis, "zero_axis": depth_axis, "lanes": self.lanes}
                define_load(writer, function, matrices, None if packed else unit, spans, **axes)
            return Operand(name, is_left, along_depth, packed, dtype, start, extent)

        self.a = operand("a", a, (batches, row_span, depths), tile_row * tile.rows, tile.rows)
        self.b = operand("b", b, (batches, depths, column_span), tile_column * tile.columns, tile.columns)
        define_store(writer, Matrices(node, batch, rows, columns), (batches, row_span, column_span), rows_at_once)

    def load(self, operand: Operand, outer: Dim, depth: Dim) -> str:
        """`outer` is within the workgroup's tile. The one of the two along which loads run counts in runs."""
        outer = outer + (operand.start if operand.along_depth else operand.start // self.lanes)
        arguments = (self._batch, outer, depth) if operand.is_left else (self._batch, depth, outer)
        return f"load_{operand.name}({', '.join(map(self.shader.index, arguments))})"

    def finish(self, quad: Dim, rows: Sequence[tuple[Dim, str]]) -> None:
        """Complete and store four columns of some rows, each with its sums, at places within the workgroup's tile."""
        finish(self.writer, self._batch, self.b.start // 4 + quad, [(self.a.start + row, sums) for row, sums in rows])

    @contextlib.contextmanager
    def staged_steps(self, thread: Dim, threads: int, stash: Callable[[Move], None]) -> Iterator[None]:
        """The body of a loop over the depth, in which `stash` has put the step's tiles in workgroup memory.

        Each step's loads are issued before the previous step's arithmetic, which hides their latency.
        """
        shader, runs = self.shader, self.tile.depth // self.lanes
        moves = []
        for operand in (self.a, self.b):
            outer_runs, zero = (
                operand.extent // self.lanes,
                f"vec{self.lanes // 2}u()" if operand.is_packed else f"{self.type}()",
            )
            for first in range(0, operand.extent * runs, threads):
                nth = thread + first
                outer, depth = (
                    (nth // runs, nth % runs) if operand.along_depth else (nth % outer_runs, nth // outer_runs)
                )
                moves.append(
                    Move(operand, outer, depth, nth < operand.extent * runs, shader.var(zero, f"next_{operand.name}"))
                )

        def fetch(step: Dim) -> None:
            for move in moves:
                depth = step * (runs if move.operand.along_depth else self.tile.depth) + move.depth
                with shader.only_if(move.exists):
                    shader.line(f"{move.register} = {self.load(move.operand, move.outer, depth)};")

        fetch(0)
        with shader.loop("step", self.steps) as step:
            for move in moves:
                with shader.only_if(move.exists):
                    stash(move)
            shader.line("workgroupBarrier();")
            if self.steps != 1:
                with shader.only_if(step + 1 < self.steps):
                    fetch(step + 1)
            yield
            shader.line("workgroupBarrier();")
