"""Matrix products, and through views convolutions. Each thread keeps a tile of sums in registers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from attrs import frozen

from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Contract, Tile
from mlgraph.kernels.kernel import Writer
from mlgraph.kernels.matrices import Matrices, define_load, define_store, quad_type, span

# Four by four elements of an operand, as four vectors.
Block = Sequence[str]


@frozen
class _Operand:
    """One side of the product. Its outer axis is the rows of the left side, or the columns of the right."""

    name: str
    is_left: bool
    along_depth: bool  # whether the four elements of a load differ in depth, or else along the outer axis
    start: Dim
    extent: int

    def load(self, writer: Writer, batch: Dim, outer: Dim, depth: Dim) -> str:
        """`outer` is within the workgroup's tile. The one of the two along which loads run counts in fours."""
        outer = outer + (self.start if self.along_depth else self.start // 4)
        arguments = (batch, outer, depth) if self.is_left else (batch, depth, outer)
        return f"load_{self.name}({', '.join(map(writer.shader.index, arguments))})"

    def element(self, block: Block, depth: int, outer: int) -> str:
        return f"{block[outer]}.{'xyzw'[depth]}" if self.along_depth else f"{block[depth]}.{'xyzw'[outer]}"


def contraction(writer: Writer) -> None:
    _Contraction(writer).write()


class _Contraction:
    def __init__(self, writer: Writer) -> None:
        node = writer.group.anchor
        assert isinstance(node, Contract) and node.tile is not None
        self._writer, self._shader = writer, writer.shader
        self._tile: Tile = node.tile
        self._type = quad_type(node.dtype)
        tile, (batch, rows, columns, depth) = node.tile, node.extents
        self._steps = dims.ceil_div(dims.product(depth), tile.depth)
        grid = (
            dims.product(batch),
            dims.ceil_div(dims.product(rows), tile.rows),
            dims.ceil_div(dims.product(columns), tile.columns),
        )
        work = 2 * tile.rows * tile.columns * dims.product(depth)
        workgroup = writer.workgroups(f"matmul {tile.rows}x{tile.columns}x{tile.depth}", dims.product(grid), work)
        self._batch, tile_row, tile_column = views.unflatten(workgroup, grid)

        a, b = Matrices(node.inputs[0], batch, rows, depth), Matrices(node.inputs[1], batch, depth, columns)
        self._a = _Operand("a", True, not a.is_column_major(writer), tile_row * tile.rows, tile.rows)
        self._b = _Operand("b", False, b.is_column_major(writer), tile_column * tile.columns, tile.columns)
        batches, depths = span(self._batch), (0, self._steps * tile.depth - 1)
        row_span, column_span = span(self._a.start, tile.rows), span(self._b.start, tile.columns)
        define_load(
            writer,
            "load_a",
            a,
            node.dtype,
            (batches, row_span, depths),
            quad_axis=2 if self._a.along_depth else 1,
            zero_axis=2,
        )
        define_load(
            writer,
            "load_b",
            b,
            node.dtype,
            (batches, depths, column_span),
            quad_axis=1 if self._b.along_depth else 2,
            zero_axis=1,
        )
        define_store(writer, Matrices(node, batch, rows, columns), (batches, row_span, column_span))

    def write(self) -> None:
        shader, tile = self._shader, self._tile
        down, across = tile.rows // tile.thread_rows, tile.columns // tile.thread_columns
        with self._writer.main(down * across) as thread:
            # A warp covers 4 by 8 threads rather than 2 by 16, which makes its reads of workgroup memory fewer.
            strip = min(across, 8)
            y, x = thread // strip % down, thread // (strip * down) * strip + thread % strip
            y, x = shader.named(y, "y"), shader.named(x, "x")
            # A thread's quads of rows and columns are spread out, so that neighbouring threads touch neighbours.
            self._row_quads = [y + k * down for k in range(tile.thread_rows // 4)]
            self._column_quads = [x + k * across for k in range(tile.thread_columns // 4)]
            cells = list(itertools.product(range(len(self._row_quads)), range(4), range(len(self._column_quads))))
            self._sums = {cell: shader.var(f"{self._type}()", "sums") for cell in cells}
            if self._writer.target.is_software:
                self._multiply_from_storage()
            else:
                self._multiply_through_workgroup_memory(thread, down * across)
            for (i, lane, j), sums in self._sums.items():
                row, column = self._a.start + self._row_quads[i] * 4 + lane, self._b.start // 4 + self._column_quads[j]
                shader.line(f"finish({', '.join(map(shader.index, (self._batch, row, column)))}, {sums});")

    def _multiply(self, read: Callable[[_Operand, Dim, int], str]) -> None:
        """Add four steps of depth to the sums. `read(operand, outer quad, k)` is the kth vector of a block."""
        shader, a, b = self._shader, self._a, self._b
        left, right = (
            [[shader.snapshot(read(operand, quad, k), operand.name) for k in range(4)] for quad in quads]
            for operand, quads in ((a, self._row_quads), (b, self._column_quads))
        )
        for depth in range(4):
            rows = [
                shader.snapshot(f"{self._type}({', '.join(b.element(block, depth, k) for k in range(4))})", "b")
                if b.along_depth
                else block[depth]
                for block in right
            ]
            for (i, lane, j), sums in self._sums.items():
                shader.line(f"{sums} += {a.element(left[i], depth, lane)} * {rows[j]};")

    def _multiply_from_storage(self) -> None:
        with self._shader.loop("step", self._steps) as step:

            def read(operand: _Operand, quad: Dim, k: int) -> str:
                outer, depth = (quad * 4 + k, step) if operand.along_depth else (quad, step * 4 + k)
                return operand.load(self._writer, self._batch, outer, depth)

            self._multiply(read)

    def _multiply_through_workgroup_memory(self, thread: Dim, threads: int) -> None:
        """Each step's loads are issued before the previous step's arithmetic, which hides their latency."""
        shader, quads = self._shader, self._tile.depth // 4

        def slot(operand: _Operand, depth_quad: Dim, outer_quad: Dim, k: Dim) -> str:
            # The odd stride keeps threads that write different rows on different banks.
            return f"tile_{operand.name}[{shader.index((k * quads + depth_quad) * (operand.extent // 4 + 1) + outer_quad)}]"

        # For each vector that this thread moves: its register, its place in the tile, and where it goes.
        moves = []
        for operand in (self._a, self._b):
            size = 4 * quads * (operand.extent // 4 + 1)
            shader.declarations.append(f"var<workgroup> tile_{operand.name}: array<{self._type}, {size}>;")
            for first in range(0, operand.extent * quads, threads):
                nth = thread + first
                if operand.along_depth:
                    outer, depth = nth // quads, nth % quads
                    place = slot(operand, depth, outer // 4, outer % 4)
                else:
                    outer, depth = nth % (operand.extent // 4), nth // (operand.extent // 4)
                    place = slot(operand, depth // 4, outer, depth % 4)
                register = shader.var(f"{self._type}()", f"next_{operand.name}")
                moves.append((operand, register, outer, depth, place, nth < operand.extent * quads))

        def fetch(step: Dim) -> None:
            for operand, register, outer, depth, _, exists in moves:
                with shader.only_if(exists):
                    first = step * (quads if operand.along_depth else 4 * quads)
                    shader.line(f"{register} = {operand.load(self._writer, self._batch, outer, first + depth)};")

        fetch(0)
        with shader.loop("step", self._steps) as step:
            for _, register, _, _, place, exists in moves:
                with shader.only_if(exists):
                    shader.line(f"{place} = {register};")
            shader.line("workgroupBarrier();")
            if self._steps != 1:
                with shader.only_if(step + 1 < self._steps):
                    fetch(step + 1)
            for depth_quad in range(quads):
                self._multiply(lambda operand, quad, k: slot(operand, depth_quad, quad, k))  # noqa: B023
            shader.line("workgroupBarrier();")
