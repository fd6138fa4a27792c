"""Builder methods: normalisation."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import normalization
from mlgraph.ops.images import InputLayout


class NormalizationMethods(BuilderCore):
    """Each computes `(input - mean) / sqrt(variance + epsilon) * scale + bias`."""

    def batch_normalization(
        self,
        input: MLOperand,
        mean: MLOperand,
        variance: MLOperand,
        *,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        axis: int = 1,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> MLOperand:
        """Normalise with a given mean and variance. Each parameter has one value for each position along `axis`."""
        return self._apply(
            normalization.batch_normalization,
            label,
            input=input,
            mean=mean,
            variance=variance,
            scale=scale,
            bias=bias,
            axis=axis,
            epsilon=epsilon,
        )

    def instance_normalization(
        self,
        input: MLOperand,
        *,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        epsilon: float = 1e-5,
        layout: InputLayout = "nchw",
        label: str = "",
    ) -> MLOperand:
        """Normalise each channel of each image. `scale` and `bias` have one value for each channel."""
        return self._apply(
            normalization.instance_normalization,
            label,
            input=input,
            scale=scale,
            bias=bias,
            epsilon=epsilon,
            layout=layout,
        )

    def layer_normalization(
        self,
        input: MLOperand,
        *,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        axes: Sequence[int] | None = None,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> MLOperand:
        """Normalise along `axes`, by default all but the first. `scale` and `bias` have their sizes, in order."""
        return self._apply(
            normalization.layer_normalization, label, input=input, scale=scale, bias=bias, axes=axes, epsilon=epsilon
        )
