"""Sees a product's weights as what they were dequantised from."""

from __future__ import annotations

from typing import NamedTuple

from mlgraph.ir import build, dims, views
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import BLOCK, Contract, Fill, Node, Reindex, Scalar, is_map


class Quantised(NamedTuple):
    """(levels - zero_points) * scales, all of one shape. The levels and zero points have 4 or 8 bits."""

    levels: Node
    scales: Node
    zero_points: Node

    @property
    def fits_int8(self) -> bool:
        """Whether every level less its zero point does."""
        zero = self.zero_points
        return zero.dtype.bits == 4 or (isinstance(zero, Fill) and int(zero.scalar.value) == zero.dtype.lowest + 128)


def quantised(node: Node) -> Quantised | None:
    if isinstance(node, Reindex) and (node.padding is None or not any(node.padding.bits)):
        if (inner := quantised(node.inputs[0])) is None:
            return None
        return Quantised(*(build.view(x, node.view, Scalar.of(0, x.dtype)) for x in inner))
    if not is_map(node, "mul"):
        return None
    steps, scales = node.inputs
    floats, zero = steps.inputs if is_map(steps, "sub") else (steps, build.fill(0, steps.dtype, steps.shape))
    if not is_map(floats, "cast") or (levels := floats.inputs[0]).dtype.bits > 8:
        return None
    dtype = levels.dtype
    if isinstance(zero, Fill) and float(zero.scalar.value) in range(int(dtype.lowest), int(dtype.highest) + 1):
        return Quantised(levels, scales, build.fill(int(zero.scalar.value), dtype, levels.shape))
    is_level = is_map(zero, "cast") and zero.inputs[0].dtype is dtype
    return Quantised(levels, scales, zero.inputs[0]) if is_level else None


def weights_in_blocks(node: Contract) -> Quantised | None:
    """The right side, if each BLOCK of its depth has one scale and zero point, and its levels lie side by side."""
    batch, _, columns, depth = node.extents
    if (len(columns), len(depth)) != (1, 1) or dims.alignment(depth[0]) % BLOCK:
        return None
    if node.dtype not in (DataType.FLOAT16, DataType.FLOAT32) or (found := quantised(node.inputs[1])) is None:
        return None
    shape = (*batch, depth[0] // BLOCK, *columns, BLOCK)
    *outer, block, column, within = views.axes(shape)

    def distance(x: Node) -> Dim | None:
        """From the start of a block to an element within it, in the stored tensor that `x` views."""
        view, source = (x.view, x.inputs[0]) if isinstance(x, Reindex) else (views.View.reshape(x.shape, x.shape), x)
        if source.inputs or (isinstance(x, Reindex) and x.padding is not None):
            return None
        start, at = (views.flatten(view.at((*outer, block * BLOCK + k, column)), view.source) for k in (0, within))
        return 0 if isinstance(x, Fill) else at - start

    return found if list(map(distance, found)) == [within, 0, 0] else None
