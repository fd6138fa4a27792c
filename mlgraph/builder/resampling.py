"""Builder methods: resizing images."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import resampling
from mlgraph.ops.declare import Size
from mlgraph.ops.resampling import InterpolationMode


class ResamplingMethods(BuilderCore):
    def resample2d(
        self,
        input: MLOperand,
        *,
        mode: InterpolationMode = "nearest-neighbor",
        scales: Sequence[float] = (1.0, 1.0),
        sizes: Sequence[Size] | None = None,
        axes: Sequence[int] = (2, 3),
        label: str = "",
    ) -> MLOperand:
        """Resize two axes to `sizes`, or else by `scales`, rounding down.

        Samples are taken at the centres of elements. Between two nearest neighbours, the first wins. Integers that are
        interpolated are rounded to the nearest.
        """
        return self._apply(resampling.resample2d, label, input=input, mode=mode, scales=scales, sizes=sizes, axes=axes)
