"""Products of two quantised sides: a block's sum is made of WGSL's packed dot products, and then scaled."""

from __future__ import annotations

from mlgraph.compiler.kernels.matmul.grid import Move, Operand, Product
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.matmul import LoadOrder
from mlgraph.compiler.wgsl import levels
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import BLOCK, Contract

# The bytes of a vector in workgroup memory.
_RUN = 16


def in_blocks(writer: Writer, node: Contract, order: LoadOrder) -> None:
    product, shader, tile = Product(writer, "matmul of blocks", order), writer.shader, node.tile
    (down, across), runs, blocks = tile.owners, tile.depth // _RUN, tile.depth // BLOCK
    # Workgroup memory has a line for each run of depth. With this padding, the threads of a store use different banks.
    lines = {product.a: tile.rows + 4, product.b: tile.columns + 8}
    for operand, line in lines.items():
        shader.declarations += [
            f"var<workgroup> tile_{operand.name}: array<vec4u, {runs * line}>;",
            f"var<workgroup> scales_{operand.name}: array<f32, {blocks * operand.extent}>;",
        ]

    def vector(operand: Operand, run: Dim, outer: Dim) -> str:
        """A thread's four columns lie apart, so that neighbouring threads read neighbours."""
        place = outer if operand.is_left else outer % 4 * (lines[operand] // 4) + outer // 4
        return f"tile_{operand.name}[{shader.index(run * lines[operand] + place)}]"

    def scale(operand: Operand, block: Dim, outer: Dim) -> str:
        return f"scales_{operand.name}[{shader.index(block * operand.extent + outer)}]"

    def stash(move: Move, step: Dim) -> None:
        operand, first = move.operand, move.depth * move.operand.lanes
        factor, *zero_point = product.block_values(move, step)
        for k, value in enumerate(levels.as_bytes(shader, move.register, operand.dtype, *zero_point)):
            shader.line(f"{vector(operand, first // _RUN + k, move.outer)} = {value};")
        with shader.only_if(first % BLOCK < 1):
            shader.line(f"{scale(operand, first // BLOCK, move.outer)} = {factor};")

    def read(operand: Operand, block: Dim, outer: Dim) -> str:
        halves = (vector(operand, block * 2 + k, outer) for k in range(2))
        return ", ".join(shader.snapshot(half, operand.name) for half in halves)

    with writer.main(down * across) as thread:
        y, x = product.place_of(thread)
        rows = [y + k * down for k in range(tile.own_rows)]
        quads = [x + k * across for k in range(tile.own_columns // 4)]
        sums = {(row, quad): shader.var("vec4f()", "sums") for row in rows for quad in quads}
        with product.staged_steps(thread, down * across, stash), shader.loop("block", blocks) as block:
            for quad in quads:
                columns = [read(product.b, block, quad * 4 + k) for k in range(4)]
                factors = ", ".join(scale(product.b, block, quad * 4 + k) for k in range(4))
                factors = shader.snapshot(f"vec4f({factors})", "scales")
                for row in rows:
                    left = read(product.a, block, row)
                    dots = ", ".join(f"i32_block_dot({left}, {right})" for right in columns)
                    both = f"{scale(product.a, block, row)} * {factors}"
                    shader.line(f"{sums[row, quad]} += vec4f(vec4i({dots})) * ({both});")
        for (row, quad), name in sums.items():
            product.finish(quad, [(row, name)])
