"""Determinants, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

import mlgraph
from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import filled, masked, ramp, ranked, replaced, shaped, widened
from onnx_frontend.registry import translation


@translation("Det")
def det(call: NodeCall, x: MLOperand) -> MLOperand:
    builder, (*batch, size, _) = call.builder, ranked(call, "X", x, 2)
    x = widened(call, shaped(call, "X", x, [*batch, size, size]))
    rows = ramp(call, size, 0, 2)

    def row(matrix: MLOperand, at: MLOperand) -> MLOperand:
        return builder.ext.gather(matrix, replaced(matrix.shape, -2, 1), lambda *i: (*i[:-2], at, i[-1]))

    def column(matrix: MLOperand, at: MLOperand) -> MLOperand:
        return builder.ext.gather(matrix, replaced(matrix.shape, -1, 1), lambda *i: (*i[:-1], at))

    def eliminate(matrix: MLOperand, step: MLOperand) -> MLOperand:
        best = builder.arg_max(
            masked(call, rows >= step, abs(column(matrix, step)), -1), x.rank - 2, keep_dimensions=True
        )
        leading = row(matrix, best)
        # Negating one of the two rows that change places keeps the determinant's sign.
        matrix = builder.where(builder.equal(rows, best), -row(matrix, step), matrix)
        matrix = builder.where(builder.equal(rows, step), leading, matrix)
        pivot = column(leading, step)
        is_due = (rows > step) & builder.not_equal(pivot, filled(call, 0, pivot))
        return builder.where(is_due, matrix - column(matrix, step) / pivot * leading, matrix)

    steps = mlgraph.maximum(size - 1, 0)
    (triangle,) = builder.ext.loop([x], steps, lambda states, step: [eliminate(states[0], step)])
    diagonal = builder.ext.reindex(triangle, [*batch, size], lambda *index: (*index, index[-1]))
    return builder.reduce_product(diagonal, axes=[len(batch)])
