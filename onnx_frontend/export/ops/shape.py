"""The operators that rearrange, repeat or leave out elements."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph import Dim, Expr, MLOperand
from onnx_frontend.export.registry import exports
from onnx_frontend.export.writer import Value, Writer

_PADDING_MODES = {"constant": "constant", "edge": "edge", "reflection": "reflect"}


@exports("reshape")
def reshape(w: Writer, output: MLOperand, input: Value, new_shape: object) -> Value:
    return w.reshape(input, output.shape)


@exports("expand")
def expand(w: Writer, output: MLOperand, input: Value, new_shape: object) -> Value:
    return w.op("Expand", input, output.shape)


@exports("transpose")
def transpose(w: Writer, input: Value, permutation: Sequence[int] | None) -> Value:
    return w.transpose(input, range(input.rank)[::-1] if permutation is None else permutation)


@exports("reverse")
def reverse(w: Writer, input: Value, axes: Sequence[int] | None) -> Value:
    axes = range(input.rank) if axes is None else axes
    count = len(axes)
    return w.op("Slice", input, [-1] * count, [-(2**63)] * count, axes, [-1] * count) if count else input


@exports("slice")
def slice_(
    w: Writer, input: Value, starts: Sequence[Dim], sizes: Sequence[Dim], strides: Sequence[int] | None
) -> Value:
    def from_end(position: Dim, size: Dim) -> Dim:
        """Counted from the end where that makes it a constant."""
        gap = position - size
        return position if isinstance(gap, Expr) or not isinstance(position, Expr) else gap if gap else 2**63 - 1

    rows = zip(starts, sizes, strides or [1] * input.rank, input.shape, strict=True)
    cuts = [
        (from_end(start, size), from_end(start + length, size), axis, step)
        for axis, (start, length, step, size) in enumerate(rows)
        if (start, length, step) != (0, size, 1)
    ]
    return w.op("Slice", input, *zip(*cuts, strict=True)) if cuts else input


@exports("split")
def split(w: Writer, input: Value, splits: int | Sequence[Dim], axis: int) -> list[Value]:
    if isinstance(splits, int):
        return w.multiple("Split", splits, input, axis=axis, num_outputs=splits)
    return w.multiple("Split", len(splits), input, splits, axis=axis)


@exports("concat")
def concat(w: Writer, inputs: Sequence[Value], axis: int) -> Value:
    return w.op("Concat", *inputs, axis=axis)


@exports("tile")
def tile(w: Writer, input: Value, repetitions: Sequence[Dim]) -> Value:
    return w.op("Tile", input, repetitions) if repetitions else input


@exports("pad")
def pad(
    w: Writer, input: Value, beginning_padding: Sequence[Dim], ending_padding: Sequence[Dim], mode: str, value: float
) -> Value:
    if not input.rank:
        return input
    filler = w.scalar(value, input.data_type) if mode == "constant" else None
    return w.op("Pad", input, [*beginning_padding, *ending_padding], filler, mode=_PADDING_MODES[mode])


@exports("triangular")
def triangular(w: Writer, input: Value, upper: bool, diagonal: int) -> Value:
    is_common = input.is_float or input.data_type == "int32"  # runtimes have few kernels for the other types
    return w.op("Trilu", input if is_common else w.cast(input, "int64"), diagonal, upper=int(upper))
