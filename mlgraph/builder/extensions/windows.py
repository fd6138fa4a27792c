"""builder.ext: convolutions and poolings in any number of dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.builder.extensions.core import ExtensionCore
from mlgraph.ir.nodes import Combiner
from mlgraph.ir.windows import Sliding
from mlgraph.operand import MLOperand
from mlgraph.ops import (
    convolution,
    pooling,
)


class WindowExtensions(ExtensionCore):
    """Images are [batch, channels, *space], and `slidings` has one `Sliding` for each spatial axis."""

    def conv(
        self, input: MLOperand, filter: MLOperand, slidings: Sequence[Sliding], *, groups: int = 1, label: str = ""
    ) -> MLOperand:
        """Convolve [batch, channels, *space] with [outputs, channels / groups, *window], given one `Sliding` for
        each spatial axis. 8-bit integers are summed in 32 bits, and int8 with uint8 in int32.
        """
        return self._builder._apply(
            convolution.conv, label, input=input, filter=filter, slidings=slidings, groups=groups
        )

    def conv_transpose(
        self, input: MLOperand, filter: MLOperand, slidings: Sequence[Sliding], *, groups: int = 1, label: str = ""
    ) -> MLOperand:
        """The transpose of `conv`, with a filter of [channels, outputs / groups, *window].

        Each `Sliding.count` is an output size, and its `before` is cropped from the output's start.
        """
        options = {"slidings": slidings, "groups": groups}
        return self._builder._apply(convolution.conv_transpose, label, input=input, filter=filter, **options)

    def pool(self, input: MLOperand, combiner: Combiner, slidings: Sequence[Sliding], *, label: str = "") -> MLOperand:
        """Combine each window of [batch, channels, *space] with add, mul, max or min. Padding takes no part."""
        return self._builder._apply(pooling.pool, label, input=input, combiner=combiner, slidings=slidings)

    def average_pool(
        self, input: MLOperand, slidings: Sequence[Sliding], *, count_padding: bool = False, label: str = ""
    ) -> MLOperand:
        """The mean of each window. With `count_padding`, the padding `before` and `after` counts as zeros."""
        options = {"slidings": slidings, "count_padding": count_padding}
        return self._builder._apply(pooling.average_pool, label, input=input, **options)

    def lp_pool(self, input: MLOperand, slidings: Sequence[Sliding], *, p: float = 2, label: str = "") -> MLOperand:
        """The p-norm of each window."""
        return self._builder._apply(pooling.lp_pool, label, input=input, slidings=slidings, p=p)

    def unfold(
        self, input: MLOperand, slidings: Sequence[Sliding], *, padding: float = 0, label: str = ""
    ) -> MLOperand:
        """Every window, as [batch, channels, *counts, *window], with `padding` outside the image. It is a view."""
        return self._builder._apply(convolution.unfold, label, input=input, slidings=slidings, padding=padding)

    def fold(self, patches: MLOperand, slidings: Sequence[Sliding], *, label: str = "") -> MLOperand:
        """The transpose of `unfold`: an image that adds up overlapping windows. `slidings` are `conv_transpose`'s."""
        return self._builder._apply(convolution.fold, label, patches=patches, slidings=slidings)
