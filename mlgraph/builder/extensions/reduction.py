"""builder.ext: combining, ranking and normalising the elements along axes."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.builder.extensions.core import ExtensionCore
from mlgraph.ir.nodes import Combiner
from mlgraph.operand import MLOperand
from mlgraph.ops import (
    normalization,
    reduction,
)
from mlgraph.ops.declare import Size


class ReductionExtensions(ExtensionCore):
    def reduce(
        self,
        input: MLOperand,
        combiner: Combiner,
        axes: Sequence[int],
        *,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> MLOperand:
        """Combine along `axes` with add, mul, max or min, in any data type."""
        options = {"combiner": combiner, "axes": axes, "keep_dimensions": keep_dimensions}
        return self._builder._apply(reduction.reduce, label, input=input, **options)

    def scan(self, input: MLOperand, combiner: Combiner, axis: int, *, label: str = "") -> MLOperand:
        """Inclusive running sums (add) or products (mul) along `axis`."""
        return self._builder._apply(reduction.scan, label, input=input, combiner=combiner, axis=axis)

    def arg_sort(self, input: MLOperand, axis: int, *, descending: bool = False, label: str = "") -> MLOperand:
        """The int32 positions that sort `axis`. Ties keep their order, and NaN is the greatest value."""
        return self._builder._apply(reduction.arg_sort, label, input=input, axis=axis, descending=descending)

    def top_k(self, input: MLOperand, k: Size, axis: int, *, largest: bool = True, label: str = "") -> list[MLOperand]:
        """The `k` largest (or least) values along `axis`, best first, and their int32 positions, as in `arg_sort`."""
        return self._builder._apply_many(reduction.top_k, label, input=input, k=k, axis=axis, largest=largest)

    def rms_norm(
        self,
        input: MLOperand,
        *,
        scale: MLOperand | None = None,
        axes: Sequence[int] | None = None,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> MLOperand:
        """`input / sqrt(mean(input²) + epsilon) * scale` along `axes`, by default the last. `scale` has their sizes."""
        return self._builder._apply(normalization.rms_norm, label, input=input, scale=scale, axes=axes, epsilon=epsilon)
