"""Ensures that a product whose tile takes its weights in quantised blocks is a BlockContract."""

from __future__ import annotations

from mlgraph.compiler.quantised import quantised
from mlgraph.ir import build
from mlgraph.ir.build import apply
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import BLOCK, BlockContract, Contract, Node


def keep_blocks(graph: Graph) -> Graph:
    def rule(node: Node, _: Node) -> Node | None:
        if not isinstance(node, Contract) or node.tile is None or not node.tile.in_blocks:
            return None
        left, weights = node.inputs[0], quantised(node.inputs[1])
        assert weights is not None
        left, *left_scales = (left,) if node.tile.matrix_side else _in_8_bits(left)
        inputs = (left, weights.levels, *map(_of_each_block, weights[1:]), *left_scales)
        return BlockContract(node.dtype, node.shape, inputs, *node.fields[3:])

    return graph.rewrite(rule)


def _of_each_block(x: Node) -> Node:
    shape = build.replace(x.shape, -2, x.shape[-2] // BLOCK)
    return build.reindex(x, shape, lambda *index: build.replace(index, -2, index[-2] * BLOCK))


def _in_8_bits(x: Node) -> tuple[Node, Node]:
    """Levels, and the scale of each block of them. A block that is not finite has a scale that is not."""
    *rows, depth = x.shape
    blocks = build.cast(build.reshape(x, (*rows, depth // BLOCK, BLOCK)), DataType.FLOAT32)
    # As integers, magnitudes keep their order, and NaN is the greatest.
    magnitudes = apply("bit_and", build.bitcast(blocks, DataType.INT32), DataType.INT32.highest)
    peaks = build.bitcast(build.reduce("max", magnitudes, [x.rank]), DataType.FLOAT32)
    scales = build.materialize(apply("mul", peaks, 1 / DataType.INT8.highest))
    levels = apply("round_even", apply("div", blocks, build.reshape(scales, (*scales.shape, 1))))
    return build.materialize(build.reshape(build.cast(levels, DataType.INT8), x.shape)), scales
