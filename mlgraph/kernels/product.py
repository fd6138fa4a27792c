"""What the kernels of a Contract share: the grid of tiles, and each workgroup's way to its operands."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from attrs import frozen

from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim, Truth
from mlgraph.ir.nodes import Contract, Tile
from mlgraph.kernels.kernel import Writer
from mlgraph.kernels.matrices import Matrices, define_load, define_store, quad_type, span


@frozen
class Operand:
    """One side of the product. Its outer axis is the rows of the left side, or the columns of the right."""

    name: str
    is_left: bool
    along_depth: bool  # whether the four elements of a load differ in depth, or else along the outer axis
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


class Product:
    def __init__(self, writer: Writer, kind: str) -> None:
        node = writer.group.anchor
        assert isinstance(node, Contract) and node.tile is not None
        self.writer, self.shader = writer, writer.shader
        self.tile: Tile = node.tile
        self.type = quad_type(node.dtype)
        tile, (batch, rows, columns, depth) = node.tile, node.extents
        self.steps = dims.ceil_div(dims.product(depth), tile.depth)
        down, across = dims.ceil_div(dims.product(rows), tile.rows), dims.ceil_div(dims.product(columns), tile.columns)
        grid = (dims.product(batch), down, across)
        work = 2 * tile.rows * tile.columns * dims.product(depth)
        workgroup = writer.workgroups(f"{kind} {tile.rows}x{tile.columns}x{tile.depth}", dims.product(grid), work)
        self._batch, tile_row, tile_column = views.unflatten(workgroup, grid)

        a, b = Matrices(node.inputs[0], batch, rows, depth), Matrices(node.inputs[1], batch, depth, columns)
        self.a = Operand("a", True, not a.is_column_major(writer), tile_row * tile.rows, tile.rows)
        self.b = Operand("b", False, b.is_column_major(writer), tile_column * tile.columns, tile.columns)
        batches, depths = span(self._batch), (0, self.steps * tile.depth - 1)
        row_span, column_span = span(self.a.start, tile.rows), span(self.b.start, tile.columns)
        a_quads, b_quads = 2 if self.a.along_depth else 1, 1 if self.b.along_depth else 2
        define_load(writer, "load_a", a, node.dtype, (batches, row_span, depths), quad_axis=a_quads, zero_axis=2)
        define_load(writer, "load_b", b, node.dtype, (batches, depths, column_span), quad_axis=b_quads, zero_axis=1)
        define_store(writer, Matrices(node, batch, rows, columns), (batches, row_span, column_span))

    def load(self, operand: Operand, outer: Dim, depth: Dim) -> str:
        """`outer` is within the workgroup's tile. The one of the two along which loads run counts in fours."""
        outer = outer + (operand.start if operand.along_depth else operand.start // 4)
        arguments = (self._batch, outer, depth) if operand.is_left else (self._batch, depth, outer)
        return f"load_{operand.name}({', '.join(map(self.shader.index, arguments))})"

    def finish(self, row: Dim, quad: Dim, sums: str) -> None:
        """Complete and store four columns, at a place within the workgroup's tile."""
        place = (self._batch, self.a.start + row, self.b.start // 4 + quad)
        self.shader.line(f"finish({', '.join(map(self.shader.index, place))}, {sums});")

    def staged_steps(self, thread: Dim, threads: int, stash: Callable[[Move, Dim], str], copies: int) -> Iterator[Dim]:
        """Loop over the depth. When it yields, the step's tiles are in the yielded copy of workgroup memory.

        Each step's loads are issued before the previous step's arithmetic, which hides their latency. `stash`
        gives the statement that stores a move's register. With two copies, one barrier a step is enough.
        """
        shader, quads = self.shader, self.tile.depth // 4
        moves = []
        for operand in (self.a, self.b):
            outer_quads = operand.extent // 4
            for first in range(0, operand.extent * quads, threads):
                nth = thread + first
                outer, depth = (
                    (nth // quads, nth % quads) if operand.along_depth else (nth % outer_quads, nth // outer_quads)
                )
                register = shader.var(f"{self.type}()", f"next_{operand.name}")
                moves.append(Move(operand, outer, depth, nth < operand.extent * quads, register))

        def fetch(step: Dim) -> None:
            for move in moves:
                depth = step * (quads if move.operand.along_depth else 4 * quads) + move.depth
                with shader.only_if(move.exists):
                    shader.line(f"{move.register} = {self.load(move.operand, move.outer, depth)};")

        fetch(0)
        with shader.loop("step", self.steps) as step:
            for move in moves:
                with shader.only_if(move.exists):
                    shader.line(stash(move, step % copies))
            shader.line("workgroupBarrier();")
            if self.steps != 1:
                with shader.only_if(step + 1 < self.steps):
                    fetch(step + 1)
            yield step % copies
            if copies == 1:
                shader.line("workgroupBarrier();")
