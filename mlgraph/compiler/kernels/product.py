"""What the kernels of a Contract share: the grid of tiles, and each workgroup's way to its operands."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from attrs import frozen

from mlgraph.compiler.kernels.kernel import Writer
from mlgraph.compiler.kernels.matrices import Matrices, define_load, define_store, define_word_load, quad_type, span
from mlgraph.compiler.wgsl.types import value_type
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Bounds, Dim, Truth
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Contract, Tile


@frozen(eq=False)
class Operand:
    """One side of the product. Its outer axis is the rows of the left side, or the columns of the right."""

    name: str
    is_left: bool
    along_depth: bool  # whether the four elements of a load differ in depth, or else along the outer axis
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
    def __init__(self, writer: Writer, kind: str) -> None:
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
        self.operations = work * dims.product(grid)
        workgroup = writer.workgroups(f"{kind} {tile.rows}x{tile.columns}x{tile.depth}", dims.product(grid), work)
        self._batch, tile_row, tile_column = views.unflatten(workgroup, grid)

        a, b = Matrices(node.inputs[0], batch, rows, depth), Matrices(node.inputs[1], batch, depth, columns)
        batches, depths = span(self._batch), (0, self.steps * tile.step - 1)
        row_span, column_span = span(tile_row * tile.rows, tile.rows), span(tile_column * tile.columns, tile.columns)

        def operand(name: str, matrices: Matrices, spans: Sequence[Bounds], start: Dim, extent: int) -> Operand:
            depth_axis, quad_axis = 2 if matrices is a else 1, 1 if matrices.is_column_major(writer) else 2
            function, dtype, packed = f"load_{name}", matrices.node.dtype, False
            if tile.packing > 1:
                define_word_load(writer, function, matrices, spans, quad_axis=quad_axis, depth_axis=depth_axis)
            else:
                may_pack = dtype.is_float and not writer.target.is_software
                packed = define_load(
                    writer,
                    function,
                    matrices,
                    unit,
                    spans,
                    quad_axis=quad_axis,
                    zero_axis=depth_axis,
                    may_pack=may_pack,
                )
            return Operand(name, depth_axis == 2, quad_axis == depth_axis, packed, dtype, start, extent)

        self.a = operand("a", a, (batches, row_span, depths), tile_row * tile.rows, tile.rows)
        self.b = operand("b", b, (batches, depths, column_span), tile_column * tile.columns, tile.columns)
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

    @contextlib.contextmanager
    def staged_steps(self, thread: Dim, threads: int, stash: Callable[[Move], None]) -> Iterator[None]:
        """The body of a loop over the depth, in which `stash` has put the step's tiles in workgroup memory.

        Each step's loads are issued before the previous step's arithmetic, which hides their latency.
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
                register = shader.var("vec2u()" if operand.is_packed else f"{self.type}()", f"next_{operand.name}")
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
                    stash(move)
            shader.line("workgroupBarrier();")
            if self.steps != 1:
                with shader.only_if(step + 1 < self.steps):
                    fetch(step + 1)
            yield
            shader.line("workgroupBarrier();")
