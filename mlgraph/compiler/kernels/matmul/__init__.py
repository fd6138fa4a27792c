"""Matrix products, and through views convolutions."""

from __future__ import annotations

from mlgraph.compiler.kernels.matmul.blocks import in_blocks
from mlgraph.compiler.kernels.matmul.matrix_units import on_matrix_units
from mlgraph.compiler.kernels.matmul.registers import in_registers
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.schedule.matmul import LoadOrder
from mlgraph.ir.nodes import Contract


def matmul(writer: Writer, order: LoadOrder) -> None:
    node = writer.group.anchor
    assert isinstance(node, Contract)
    (on_matrix_units if node.tile.matrix_side else in_blocks if node.tile.in_blocks else in_registers)(
        writer, node, order
    )
