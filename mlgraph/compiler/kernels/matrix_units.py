"""float16 products with float32 sums on a GPU's matrix units, through Dawn's subgroup matrices.

Operands pass through workgroup memory on the way in, and sums on the way out, so all that fuses with the ordinary
kernel fuses with this one.
"""

from __future__ import annotations

import itertools

from mlgraph.compiler.kernels.product import Move, Operand, Product
from mlgraph.ir.dims import Dim

_DIRECTIVES = """\
enable f16;
enable subgroups;
enable chromium_experimental_subgroup_matrix;
diagnostic(off, chromium.subgroup_matrix_uniformity);"""
# Rows of workgroup memory are longer by 16 bytes, which keeps them aligned and on different banks.
_PADDING_QUADS = 2


def on_matrix_units(product: Product) -> None:
    """Here a tile's `thread_rows` and `thread_columns` are the share of one subgroup."""
    shader, tile = product.shader, product.tile
    side, lanes = tile.matrix_side, product.writer.target.subgroup_size
    down, across = tile.rows // tile.thread_rows, tile.columns // tile.thread_columns
    shader.directives = _DIRECTIVES

    def layout(operand: Operand) -> tuple[int, int]:
        """The number of lines in an operand's tile, and the vectors from one to the next."""
        lines, length = (operand.extent, tile.depth) if operand.along_depth else (tile.depth, operand.extent)
        return lines, length // 4 + _PADDING_QUADS

    def offset(operand: Operand, outer: Dim, depth: Dim) -> str:
        line, quad = (outer, depth) if operand.along_depth else (depth, outer)
        return shader.index(line * layout(operand)[1] + quad)

    def stash(move: Move) -> None:
        value = f"{'bitcast<vec4h>' if move.operand.is_packed else 'vec4h'}({move.register})"
        shader.line(f"tile_{move.operand.name}[{offset(move.operand, move.outer, move.depth)}] = {value};")

    def fragment(operand: Operand, outer: Dim, depth: int) -> str:
        kind = f"subgroup_matrix_{'left' if operand.is_left else 'right'}<f16, {side}, {side}>"
        order = "row_major" if operand.is_left == operand.along_depth else "col_major"
        at = offset(operand, *((outer, depth // 4) if operand.along_depth else (outer // 4, depth)))
        load = f"subgroupMatrixLoad<{kind}, {order}>(&tile_{operand.name}, {at}, {layout(operand)[1]}u)"
        return shader.snapshot(load, operand.name)

    for operand in (product.a, product.b):
        lines, stride = layout(operand)
        shader.declarations.append(f"var<workgroup> tile_{operand.name}: array<vec4h, {lines * stride}>;")
    # Each subgroup hands its sums to its threads one strip of rows at a time.
    quads = tile.thread_columns // 4
    shader.declarations.append(f"var<workgroup> strips: array<vec4f, {down * across * side * (quads + 1)}>;")

    threads = down * across * lanes
    with product.writer.main(threads, "@builtin(subgroup_id) subgroup: u32") as thread:
        subgroup = shader.variable("subgroup", "subgroup", 0, down * across - 1)
        rows, columns = range(0, tile.thread_rows, side), range(0, tile.thread_columns, side)
        sums = {
            cell: shader.var(f"subgroup_matrix_result<f32, {side}, {side}>()", "sums")
            for cell in itertools.product(rows, columns)
        }
        first_row, first_column = subgroup // across * tile.thread_rows, subgroup % across * tile.thread_columns
        with product.staged_steps(thread, threads, stash):
            for depth in range(0, tile.depth, side):
                left = {row: fragment(product.a, first_row + row, depth) for row in rows}
                right = {column: fragment(product.b, first_column + column, depth) for column in columns}
                for (row, column), name in sums.items():
                    shader.line(f"{name} = subgroupMatrixMultiplyAccumulate({left[row]}, {right[column]}, {name});")

        for row in rows:
            for column in columns:
                at = shader.index(subgroup * side * (quads + 1) + column // 4)
                shader.line(f"subgroupMatrixStore<row_major>(&strips, {at}, {sums[row, column]}, {quads + 1}u);")
            shader.line("workgroupBarrier();")
            for part in range(side * quads // lanes):  # unrolled, so that the loads of what is fused overlap
                nth = part * threads + thread
                quad, line, owner = (
                    nth % quads,
                    nth // (quads * across) % side,
                    nth // (quads * across * side) * across + nth // quads % across,
                )
                value = f"strips[{shader.index((owner * side + line) * (quads + 1) + quad)}]"
                product.finish(owner // across * tile.thread_rows + row + line, nth % (quads * across), value)
            shader.line("workgroupBarrier();")
