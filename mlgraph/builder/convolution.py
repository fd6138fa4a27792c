"""Builder methods: convolution and its transpose."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import convolution
from mlgraph.ops.convolution import FilterLayout, TransposedFilterLayout
from mlgraph.ops.declare import Size
from mlgraph.ops.images import InputLayout


class ConvolutionMethods(BuilderCore):
    """`padding` is [top, bottom, left, right], and other lists are [height, width]. The output is in `input_layout`."""

    def conv2d(
        self,
        input: MLOperand,
        filter: MLOperand,
        *,
        padding: Sequence[Size] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        groups: int = 1,
        input_layout: InputLayout = "nchw",
        filter_layout: FilterLayout = "oihw",
        bias: MLOperand | None = None,
        label: str = "",
    ) -> MLOperand:
        """Slide a filter over images, and add a `bias` for each output channel.

        The filter's axis `o` is the output channels, and `i` is the input channels of one of the `groups`.
        """
        return self._apply(
            convolution.conv2d,
            label,
            input=input,
            filter=filter,
            padding=padding,
            strides=strides,
            dilations=dilations,
            groups=groups,
            input_layout=input_layout,
            filter_layout=filter_layout,
            bias=bias,
        )

    def conv_transpose2d(
        self,
        input: MLOperand,
        filter: MLOperand,
        *,
        padding: Sequence[Size] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        output_padding: Sequence[int] = (0, 0),
        output_sizes: Sequence[Size] | None = None,
        groups: int = 1,
        input_layout: InputLayout = "nchw",
        filter_layout: TransposedFilterLayout = "iohw",
        bias: MLOperand | None = None,
        label: str = "",
    ) -> MLOperand:
        """The transpose of `conv2d`: each input element spreads over a window, and `padding` is cropped away.

        The filter's axis `i` is the input channels, and `o` is the output channels of one of the `groups`.
        `output_padding` lengthens the output by less than a stride; `output_sizes` does the same by giving the result.
        """
        return self._apply(
            convolution.conv_transpose2d,
            label,
            input=input,
            filter=filter,
            padding=padding,
            strides=strides,
            dilations=dilations,
            output_padding=output_padding,
            output_sizes=output_sizes,
            groups=groups,
            input_layout=input_layout,
            filter_layout=filter_layout,
            bias=bias,
        )
