"""Products in which each thread keeps a tile of sums in registers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from mlgraph.compiler.kernels.matmul.grid import Move, Operand, Product
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.matmul import LoadOrder
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Contract


def in_registers(writer: Writer, node: Contract, order: LoadOrder) -> None:
    if node.tile.packing > 1:
        _WordTiles(Product(writer, "matmul8", order)).write()
    else:
        _RegisterTiles(Product(writer, "matmul", order)).write()


class _RegisterTiles:
    def __init__(self, product: Product) -> None:
        self._product, self._shader, self._tile = product, product.shader, product.tile

    def write(self) -> None:
        product, shader, tile = self._product, self._shader, self._tile
        down, across = tile.owners
        with product.writer.main(down * across) as thread:
            y, x = product.place_of(thread)
            # A thread's quads of rows and columns are spread out, so that neighbouring threads touch neighbours.
            self._row_quads = [y + k * down for k in range(tile.own_rows // 4)]
            self._column_quads = [x + k * across for k in range(tile.own_columns // 4)]
            cells = itertools.product(range(len(self._row_quads)), range(4), range(len(self._column_quads)))
            self._sums = {cell: shader.var(f"{product.sum_type}()", "sums") for cell in cells}
            self._multiply(thread, down * across)
            for (i, lane, j), sums in self._sums.items():
                product.finish(self._column_quads[j], [(self._row_quads[i] * 4 + lane, sums)])

    def _multiply(self, thread: Dim, threads: int) -> None:
        if self._tile.is_staged:
            self._multiply_through_workgroup_memory(thread, threads)
        else:
            self._multiply_from_storage()

    def _arrived(self, move: Move) -> str:
        """What a load has brought, as workgroup memory is to hold it."""
        return move.value

    def _add_outer_product(self, read: Callable[[Operand, Dim], str]) -> None:
        """Add one step of depth to the sums. `read` gives four rows of the left side, or columns of the right."""
        left, right = (
            [self._shader.snapshot(read(operand, quad), operand.name) for quad in quads]
            for operand, quads in ((self._product.a, self._row_quads), (self._product.b, self._column_quads))
        )
        self._accumulate(left, right)

    def _accumulate(self, left: Sequence[str], right: Sequence[str]) -> None:
        for (i, lane, j), sums in self._sums.items():
            self._shader.line(f"{sums} += {left[i]}.{'xyzw'[lane]} * {right[j]};")

    def _multiply_from_storage(self) -> None:
        product, shader = self._product, self._shader

        def read(step: Dim, depth: int, operand: Operand, quad: Dim) -> str:
            if not operand.along_depth:
                return product.load(operand, quad, step * 4 + depth)
            lines = (shader.let(product.load(operand, quad * 4 + k, step), operand.name) for k in range(4))
            return f"{product.type}({', '.join(f'{line}[{depth}]' for line in lines)})"

        with shader.loop("step", product.steps) as step:
            for depth in range(4):
                self._add_outer_product(functools.partial(read, step, depth))

    def _multiply_through_workgroup_memory(self, thread: Dim, threads: int) -> None:
        """Tiles are held depth first. One that is loaded the other way is transposed by storing it as scalars."""
        product, shader, depth_quads = self._product, self._shader, self._tile.depth // 4
        for operand in (product.a, product.b):
            quads = self._tile.depth * (operand.extent // 4 + 1)
            contents = f"{product.scalar_type}, {4 * quads}" if operand.along_depth else f"{product.type}, {quads}"
            shader.declarations.append(f"var<workgroup> tile_{operand.name}: array<{contents}>;")

        def offset(operand: Operand, depth: Dim, outer: Dim) -> Dim:
            # With this order of lines and their padding, the threads of one store touch different banks.
            scalars = (depth % 4 * depth_quads + depth // 4) * (operand.extent + 4) + outer
            return scalars if operand.along_depth else scalars // 4

        def stash(move: Move, _step: Dim) -> None:
            operand = move.operand
            if not operand.along_depth:
                at = shader.index(offset(operand, move.depth, move.outer * 4))
                shader.line(f"tile_{operand.name}[{at}] = {self._arrived(move)};")
                return
            value = shader.snapshot(self._arrived(move), "quad")
            first = shader.let(shader.index(offset(operand, move.depth * 4, move.outer)), "at")
            for k, component in enumerate("xyzw"):
                shader.line(f"tile_{operand.name}[{first} + {offset(operand, k, 0)}u] = {value}.{component};")

        unrolled = min(self._tile.unrolled, shader.compiler.most_unrolled)
        with product.staged_steps(thread, threads, stash), shader.loop("part", self._tile.depth // unrolled) as part:

            @functools.cache
            def start(operand: Operand, quad: Dim) -> str:
                return shader.let(shader.index(offset(operand, part * unrolled, quad * 4)), "at")

            def read(depth: int, operand: Operand, quad: Dim) -> str:
                first, further = start(operand, quad), offset(operand, depth, 0)
                cells = [
                    f"tile_{operand.name}[{first} + {further + k}u]" for k in range(4 if operand.along_depth else 1)
                ]
                return f"{product.type}({', '.join(cells)})" if operand.along_depth else cells[0]

            for depth in range(unrolled):
                self._add_outer_product(functools.partial(read, depth))


class _WordTiles(_RegisterTiles):
    """8-bit integers, four steps of depth to a word, through WGSL's packed dot products.

    Those need both sides signed or both unsigned. Where they differ, flipping its top bits moves the left side by 128
    into the range of the right, and 128 times each column's total makes up for that.
    """

    def __init__(self, product: Product) -> None:
        super().__init__(product)
        self._shift = product.a.dtype.lowest - product.b.dtype.lowest

    def _multiply(self, thread: Dim, threads: int) -> None:
        shader, sum_type = self._shader, self._product.sum_type
        self._totals = [shader.var(f"{sum_type}()", "totals") for _ in self._column_quads] if self._shift else []
        self._multiply_through_workgroup_memory(thread, threads)
        if self._shift:
            for (_, _, j), sums in self._sums.items():
                shader.line(f"{sums} += {self._totals[j]} * {self._shift};")

    def _arrived(self, move: Move) -> str:
        words = move.value if move.operand.along_depth else f"u32_transpose_bytes({move.value})"
        return f"{words} ^ vec4u(0x80808080u)" if move.operand.is_left and self._shift else words

    def _accumulate(self, left: Sequence[str], right: Sequence[str]) -> None:
        dots = "i32_byte_dots" if self._product.b.dtype.is_signed else "u32_byte_dots"
        terms = [(sums, f"{left[i]}.{'xyzw'[lane]}", right[j]) for (i, lane, j), sums in self._sums.items()]
        terms += [(totals, "0x01010101u", right[j]) for j, totals in enumerate(self._totals)]
        for sums, word, words in terms:
            self._shader.line(f"{sums} += {self._product.sum_type}({dots}({word}, {words}));")
