"""Builder methods: pooling."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import pooling
from mlgraph.ops.declare import Size
from mlgraph.ops.images import InputLayout
from mlgraph.ops.pooling import Rounding


class PoolingMethods(BuilderCore):
    """The window is the whole image by default. `padding` is [top, bottom, left, right].

    Rounding with "ceil" keeps a last window that hangs over the end. `output_sizes` chooses the rounding by its result.
    """

    def average_pool2d(
        self,
        input: MLOperand,
        *,
        window_dimensions: Sequence[Size] | None = None,
        padding: Sequence[Size] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        layout: InputLayout = "nchw",
        output_shape_rounding: Rounding = "floor",
        output_sizes: Sequence[Size] | None = None,
        label: str = "",
    ) -> MLOperand:
        """The mean of each window, not counting padding. A window with nothing else in it gives 0."""
        return self._apply(
            pooling.average_pool2d,
            label,
            input=input,
            window_dimensions=window_dimensions,
            padding=padding,
            strides=strides,
            dilations=dilations,
            layout=layout,
            output_shape_rounding=output_shape_rounding,
            output_sizes=output_sizes,
        )

    def l2_pool2d(
        self,
        input: MLOperand,
        *,
        window_dimensions: Sequence[Size] | None = None,
        padding: Sequence[Size] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        layout: InputLayout = "nchw",
        output_shape_rounding: Rounding = "floor",
        output_sizes: Sequence[Size] | None = None,
        label: str = "",
    ) -> MLOperand:
        """The square root of the sum of squares in each window."""
        return self._apply(
            pooling.l2_pool2d,
            label,
            input=input,
            window_dimensions=window_dimensions,
            padding=padding,
            strides=strides,
            dilations=dilations,
            layout=layout,
            output_shape_rounding=output_shape_rounding,
            output_sizes=output_sizes,
        )

    def max_pool2d(
        self,
        input: MLOperand,
        *,
        window_dimensions: Sequence[Size] | None = None,
        padding: Sequence[Size] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        layout: InputLayout = "nchw",
        output_shape_rounding: Rounding = "floor",
        output_sizes: Sequence[Size] | None = None,
        label: str = "",
    ) -> MLOperand:
        """The greatest value in each window. One with nothing but padding gives the data type's lowest."""
        return self._apply(
            pooling.max_pool2d,
            label,
            input=input,
            window_dimensions=window_dimensions,
            padding=padding,
            strides=strides,
            dilations=dilations,
            layout=layout,
            output_shape_rounding=output_shape_rounding,
            output_sizes=output_sizes,
        )
