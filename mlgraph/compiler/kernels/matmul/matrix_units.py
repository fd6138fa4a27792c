"""float16 products with float32 sums on a GPU's matrix units."""

from __future__ import annotations

import itertools
import math

from mlgraph.compiler.kernels.matmul.grid import Move, Operand, Product
from mlgraph.compiler.kernels.subgroup_matrices import HALVES, MatrixUnits
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.matmul import ROWS_AT_ONCE, LoadOrder
from mlgraph.compiler.wgsl import levels
from mlgraph.ir import dims
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Contract


def on_matrix_units(writer: Writer, node: Contract, order: LoadOrder) -> None:
    shader, tile = writer.shader, node.tile
    down, across = tile.owners
    units = MatrixUnits(writer, down * across, tile.workgroup_bytes // 16)
    side, threads = units.side, units.threads
    # Sums leave a strip at a time: one matrix's height of each subgroup. The threads take some of its lines at once.
    lanes = HALVES if dims.alignment(dims.product(node.extents[2])) % HALVES == 0 else 4
    runs, quads, strip_lines = tile.columns // lanes, tile.columns // 4, down * side
    lines_at_once = math.gcd(1 << (threads // runs).bit_length() - 1, strip_lines)
    passes = strip_lines // lines_at_once
    count = math.gcd(passes, ROWS_AT_ONCE)
    product = Product(writer, "matrix units", order, (count, lanes))

    def stride(operand: Operand) -> int:
        """From one line of an operand's tile to the next. One more vector keeps lines on different banks."""
        return (tile.depth if operand.along_depth else operand.extent) // HALVES + 1

    def offset(operand: Operand, outer: Dim, depth: Dim) -> Dim:
        line, vector = (outer, depth) if operand.along_depth else (depth, outer)
        start = 0 if operand.is_left else (tile.rows if product.a.along_depth else tile.depth) * stride(product.a)
        return start + line * stride(operand) + vector

    def stash(move: Move, step: Dim) -> None:
        operand, vectors = move.operand, [move.register]
        if operand.tables:
            vectors = levels.as_halves(shader, move.register, operand.dtype, *product.block_values(move, step))
        for k, vector in enumerate(vectors):
            shader.line(f"{units.cell(offset(operand, move.outer, move.depth * len(vectors) + k))} = {vector};")

    def fragment(operand: Operand, outer: Dim, depth: int) -> str:
        at = offset(operand, *((outer, depth // HALVES) if operand.along_depth else (outer // HALVES, depth)))
        kind, by_rows = "left" if operand.is_left else "right", operand.is_left == operand.along_depth
        return shader.snapshot(units.load(kind, at, stride(operand), by_rows=by_rows), operand.name)  # type: ignore[arg-type]

    def sums_of(line: Dim, run: Dim) -> str:
        first = line * (quads + 1) + run * (lanes // 4)
        return ", ".join(f"bitcast<vec4f>({units.cell(first + k)})" for k in range(lanes // 4))

    with units.main() as (thread, subgroup):
        rows, columns = range(0, tile.own_rows, side), range(0, tile.own_columns, side)
        sums = {cell: shader.var(units.zeros("result"), "sums") for cell in itertools.product(rows, columns)}
        first_row, first_column = subgroup // across * tile.own_rows, subgroup % across * tile.own_columns
        with product.staged_steps(thread, threads, stash), units.working():
            for depth in range(0, tile.depth, side):
                left = {row: fragment(product.a, first_row + row, depth) for row in rows}
                right = {column: fragment(product.b, first_column + column, depth) for column in columns}
                for (row, column), name in sums.items():
                    units.accumulate(name, left[row], right[column])

        # A loop, since a short kernel spends much of its time on fetching instructions that run only once.
        with shader.loop("strip", len(rows)) as strip:
            with units.working():
                for nth in shader.first_of([dims.equal(strip, nth) for nth in range(len(rows))]):
                    for column in columns:
                        at = subgroup // across * side * (quads + 1) + (first_column + column) // 4
                        units.store(sums[rows[nth], column], at, quads + 1)
            shader.line("workgroupBarrier();")
            with shader.only_if(thread < lines_at_once * runs), shader.loop("part", passes // count) as part:
                own = [(part * count + k) * lines_at_once + thread // runs % lines_at_once for k in range(count)]
                places = [line // side * tile.own_rows + strip * side + line % side for line in own]
                product.finish(
                    thread % runs, [(at, sums_of(x, thread % runs)) for at, x in zip(places, own, strict=True)]
                )
            shader.line("workgroupBarrier();")
