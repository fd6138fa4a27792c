"""Builder methods: combining elements along axes."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import reduction
from mlgraph.ops.reduction import IndexType


class ReductionMethods(BuilderCore):
    """`axes` is all of them by default, and none if empty. With `keep_dimensions`, reduced axes stay, with size 1."""

    def reduce_l1(
        self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> MLOperand:
        """The sum of absolute values along `axes`."""
        return self._apply(reduction.reduce_l1, label, input=input, axes=axes, keep_dimensions=keep_dimensions)

    def reduce_l2(
        self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> MLOperand:
        """The square root of the sum of squares along `axes`."""
        return self._apply(reduction.reduce_l2, label, input=input, axes=axes, keep_dimensions=keep_dimensions)

    def reduce_log_sum(
        self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> MLOperand:
        """The logarithm of the sum along `axes`."""
        return self._apply(reduction.reduce_log_sum, label, input=input, axes=axes, keep_dimensions=keep_dimensions)

    def reduce_log_sum_exp(
        self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> MLOperand:
        """The logarithm of the sum of exponentials along `axes`, which does not overflow."""
        return self._apply(reduction.reduce_log_sum_exp, label, input=input, axes=axes, keep_dimensions=keep_dimensions)

    def reduce_max(
        self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> MLOperand:
        """The greatest value along `axes`, or NaN if there is one."""
        return self._apply(reduction.reduce_max, label, input=input, axes=axes, keep_dimensions=keep_dimensions)

    def reduce_mean(
        self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> MLOperand:
        """The mean along `axes`."""
        return self._apply(reduction.reduce_mean, label, input=input, axes=axes, keep_dimensions=keep_dimensions)

    def reduce_min(
        self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> MLOperand:
        """The least value along `axes`, or NaN if there is one."""
        return self._apply(reduction.reduce_min, label, input=input, axes=axes, keep_dimensions=keep_dimensions)

    def reduce_product(
        self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> MLOperand:
        """The product along `axes`."""
        return self._apply(reduction.reduce_product, label, input=input, axes=axes, keep_dimensions=keep_dimensions)

    def reduce_sum(
        self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> MLOperand:
        """The sum along `axes`."""
        return self._apply(reduction.reduce_sum, label, input=input, axes=axes, keep_dimensions=keep_dimensions)

    def reduce_sum_square(
        self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> MLOperand:
        """The sum of squares along `axes`."""
        return self._apply(reduction.reduce_sum_square, label, input=input, axes=axes, keep_dimensions=keep_dimensions)

    def arg_max(
        self,
        input: MLOperand,
        axis: int,
        *,
        keep_dimensions: bool = False,
        output_data_type: IndexType = "int32",
        label: str = "",
    ) -> MLOperand:
        """The position of the first greatest value along `axis`, or of the first NaN if there is one."""
        return self._apply(
            reduction.arg_max,
            label,
            input=input,
            axis=axis,
            keep_dimensions=keep_dimensions,
            output_data_type=output_data_type,
        )

    def arg_min(
        self,
        input: MLOperand,
        axis: int,
        *,
        keep_dimensions: bool = False,
        output_data_type: IndexType = "int32",
        label: str = "",
    ) -> MLOperand:
        """The position of the first least value along `axis`, or of the first NaN if there is one."""
        return self._apply(
            reduction.arg_min,
            label,
            input=input,
            axis=axis,
            keep_dimensions=keep_dimensions,
            output_data_type=output_data_type,
        )

    def cumulative_sum(
        self, input: MLOperand, axis: int, *, exclusive: bool = False, reversed: bool = False, label: str = ""
    ) -> MLOperand:
        """Running sums along `axis`: from its end if `reversed`, and without the element itself if `exclusive`."""
        return self._apply(
            reduction.cumulative_sum, label, input=input, axis=axis, exclusive=exclusive, reversed=reversed
        )
