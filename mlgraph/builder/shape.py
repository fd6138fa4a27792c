"""Builder methods: rearranging, repeating and leaving out elements."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import shape
from mlgraph.ops.declare import Size
from mlgraph.ops.shape import PaddingMode


class ShapeMethods(BuilderCore):
    def reshape(self, input: MLOperand, new_shape: Sequence[Size], *, label: str = "") -> MLOperand:
        """The same elements, in row-major order, in another shape. No size is inferred: there is no -1."""
        return self._apply(shape.reshape, label, input=input, new_shape=new_shape)

    def expand(self, input: MLOperand, new_shape: Sequence[Size], *, label: str = "") -> MLOperand:
        """Broadcast to `new_shape`."""
        return self._apply(shape.expand, label, input=input, new_shape=new_shape)

    def transpose(self, input: MLOperand, *, permutation: Sequence[int] | None = None, label: str = "") -> MLOperand:
        """Axis k of the output is axis `permutation[k]` of the input. By default the axes are reversed."""
        return self._apply(shape.transpose, label, input=input, permutation=permutation)

    def reverse(self, input: MLOperand, *, axes: Sequence[int] | None = None, label: str = "") -> MLOperand:
        """Reverse the order of the elements along `axes`, by default all of them."""
        return self._apply(shape.reverse, label, input=input, axes=axes)

    def slice(
        self,
        input: MLOperand,
        starts: Sequence[Size],
        sizes: Sequence[Size],
        *,
        strides: Sequence[int] | None = None,
        label: str = "",
    ) -> MLOperand:
        """`input[start : start + size : stride]` along each axis. It must lie inside the input."""
        return self._apply(shape.slice_, label, input=input, starts=starts, sizes=sizes, strides=strides)

    def split(
        self, input: MLOperand, splits: int | Sequence[Size], *, axis: int = 0, label: str = ""
    ) -> list[MLOperand]:
        """Cut along `axis` into `splits` equal parts, or into parts of the listed sizes."""
        return self._apply_many(shape.split, label, input=input, splits=splits, axis=axis)

    def concat(self, inputs: Sequence[MLOperand], axis: int, *, label: str = "") -> MLOperand:
        """Join along `axis`. The other sizes must be equal."""
        return self._apply(shape.concat, label, inputs=inputs, axis=axis)

    def tile(self, input: MLOperand, repetitions: Sequence[Size], *, label: str = "") -> MLOperand:
        """Repeat the whole input, `repetitions[k]` times along axis k."""
        return self._apply(shape.tile, label, input=input, repetitions=repetitions)

    def pad(
        self,
        input: MLOperand,
        beginning_padding: Sequence[Size],
        ending_padding: Sequence[Size],
        *,
        mode: PaddingMode = "constant",
        value: float = 0,
        label: str = "",
    ) -> MLOperand:
        """Add elements before and after each axis.

        They are `value`, copies of the edge, or a reflection that does not repeat the edge. A reflection must be
        shorter than its axis.
        """
        return self._apply(
            shape.pad,
            label,
            input=input,
            beginning_padding=beginning_padding,
            ending_padding=ending_padding,
            mode=mode,
            value=value,
        )

    def triangular(self, input: MLOperand, *, upper: bool = True, diagonal: int = 0, label: str = "") -> MLOperand:
        """Keep the upper or lower triangle of the last two axes, and make the rest 0.

        The triangle includes the diagonal on which `column - row` is `diagonal`.
        """
        return self._apply(shape.triangular, label, input=input, upper=upper, diagonal=diagonal)
