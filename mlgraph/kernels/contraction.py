"""Matrix products, and through views convolutions. Each thread keeps a tile of sums in registers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Contract
from mlgraph.kernels.kernel import Writer
from mlgraph.kernels.matrix_units import on_matrix_units
from mlgraph.kernels.product import Move, Operand, Product

KNOBS = {"strip": 8, "double": False}


def contraction(writer: Writer) -> None:
    node = writer.group.anchor
    assert isinstance(node, Contract) and node.tile is not None
    if node.tile.matrix_side:
        on_matrix_units(Product(writer, "matrix units"))
    else:
        _RegisterTiles(Product(writer, "matmul")).write()


def _element(operand: Operand, block: Sequence[str], depth: int, outer: int) -> str:
    """One of four by four elements that are held as four vectors."""
    return f"{block[outer]}.{'xyzw'[depth]}" if operand.along_depth else f"{block[depth]}.{'xyzw'[outer]}"


class _RegisterTiles:
    def __init__(self, product: Product) -> None:
        self._product, self._shader, self._tile = product, product.shader, product.tile

    def write(self) -> None:
        product, shader, tile = self._product, self._shader, self._tile
        down, across = tile.rows // tile.thread_rows, tile.columns // tile.thread_columns
        with product.writer.main(down * across) as thread:
            # A warp covers 4 by 8 threads rather than 2 by 16, which makes its reads of workgroup memory fewer.
            strip = min(across, KNOBS["strip"])
            y = shader.named(thread // strip % down, "y")
            x = shader.named(thread // (strip * down) * strip + thread % strip, "x")
            # A thread's quads of rows and columns are spread out, so that neighbouring threads touch neighbours.
            self._row_quads = [y + k * down for k in range(tile.thread_rows // 4)]
            self._column_quads = [x + k * across for k in range(tile.thread_columns // 4)]
            cells = itertools.product(range(len(self._row_quads)), range(4), range(len(self._column_quads)))
            self._sums = {cell: shader.var(f"{product.type}()", "sums") for cell in cells}
            if product.writer.target.is_software:
                with shader.loop("step", product.steps) as step:
                    self._multiply(functools.partial(self._from_storage, step))
            else:
                self._multiply_through_workgroup_memory(thread, down * across)
            for (i, lane, j), sums in self._sums.items():
                product.finish(self._row_quads[i] * 4 + lane, self._column_quads[j], sums)

    def _multiply(self, read: Callable[[Operand, Dim, int], str]) -> None:
        """Add four steps of depth to the sums. `read(operand, outer quad, k)` is the kth vector of a block."""
        shader, a, b = self._shader, self._product.a, self._product.b
        left, right = (
            [[shader.snapshot(read(operand, quad, k), operand.name) for k in range(4)] for quad in quads]
            for operand, quads in ((a, self._row_quads), (b, self._column_quads))
        )
        for depth in range(4):
            rows = [
                shader.snapshot(
                    f"{self._product.type}({', '.join(_element(b, block, depth, k) for k in range(4))})", "b"
                )
                if b.along_depth
                else block[depth]
                for block in right
            ]
            for (i, lane, j), sums in self._sums.items():
                shader.line(f"{sums} += {_element(a, left[i], depth, lane)} * {rows[j]};")

    def _from_storage(self, step: Dim, operand: Operand, quad: Dim, k: int) -> str:
        outer, depth = (quad * 4 + k, step) if operand.along_depth else (quad, step * 4 + k)
        return self._product.load(operand, outer, depth)

    def _multiply_through_workgroup_memory(self, thread: Dim, threads: int) -> None:
        product, shader, quads = self._product, self._shader, self._tile.depth // 4
        copies = 2 if KNOBS["double"] else 1
        for operand in (product.a, product.b):
            size = copies * 4 * quads * (operand.extent // 4 + 1)
            shader.declarations.append(f"var<workgroup> tile_{operand.name}: array<{product.type}, {size}>;")

        def slot(copy: Dim, depth_quad: Dim, operand: Operand, outer_quad: Dim, k: Dim) -> str:
            # The odd stride keeps threads that write different rows on different banks.
            offset = ((copy * 4 + k) * quads + depth_quad) * (operand.extent // 4 + 1) + outer_quad
            return f"tile_{operand.name}[{shader.index(offset)}]"

        def stash(move: Move, copy: Dim) -> str:
            if move.operand.along_depth:
                return f"{slot(copy, move.depth, move.operand, move.outer // 4, move.outer % 4)} = {move.register};"
            return f"{slot(copy, move.depth // 4, move.operand, move.outer, move.depth % 4)} = {move.register};"

        for copy in product.staged_steps(thread, threads, stash, copies):
            for depth_quad in range(quads):
                self._multiply(functools.partial(slot, copy, depth_quad))
