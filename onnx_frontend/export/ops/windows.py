"""Convolutions and poolings. The specification's are written as the extensions that generalise them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve

from mlgraph import Dim, Expr, MLOperand, Sliding, maximum
from onnx_frontend.export.ops.reduction import COMBINERS, reduced, with_nans
from onnx_frontend.export.registry import RULES, exports
from onnx_frontend.export.writer import Value, Writer, limits_of


def _arranged(w: Writer, x: Value, layout: str, wanted: str) -> Value:
    return w.arranged(x, layout, wanted).shaped([x.shape[layout.index(letter)] for letter in wanted])


def _slidings(
    output: MLOperand,
    layout: str,
    window: Sequence[Dim],
    padding: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    **_: object,
) -> list[Sliding]:
    counts = [output.shape[layout.index(letter)] for letter in "hw"]
    return list(map(Sliding, window, counts, strides, dilations, padding[::2], padding[1::2]))


def _extent(sliding: Sliding, count: Dim) -> Dim:
    """How far `count` windows reach."""
    return (count - 1) * sliding.stride + sliding.reach


def _steps(slidings: Sequence[Sliding]) -> dict[str, list[int]]:
    return {"strides": [int(s.stride) for s in slidings], "dilations": [int(s.dilation) for s in slidings]}


def _pads(x: Value, slidings: Sequence[Sliding]) -> list[int] | None:
    """The attribute `pads` that gives the slidings' counts, if there is one."""
    afters = []
    for size, s in zip(x.shape[2:], slidings, strict=True):
        candidates = s.after, _extent(s, s.count) - s.before - size, s.after + s.stride - 1
        fitting = (
            n for n in candidates if Sliding.over(size, s.window, s.stride, s.dilation, s.before, n).count == s.count
        )
        afters.append(next((n for n in fitting if not isinstance(n, Expr) and n >= 0), -1))
    pads = [*(s.before for s in slidings), *afters]
    return list(map(int, pads)) if all(not isinstance(n, Expr) and n >= 0 for n in pads) else None


def _region(w: Writer, x: Value, starts: Sequence[Dim], lengths: Sequence[Dim], filler: float = 0) -> Value:
    """A part of each image, with `filler` where it lies outside."""
    ends = [start + length for start, length in zip(starts, lengths, strict=True)]
    before = [maximum(-start, 0) for start in starts]
    after = [maximum(end - size, 0) for end, size in zip(ends, x.shape[2:], strict=True)]
    padded = w.op("Pad", x, [0, 0, *before, 0, 0, *after], w.scalar(filler, x.data_type))
    bounds = ([n + shift for n, shift in zip(each, before, strict=True)] for each in (starts, ends))
    return w.op("Slice", padded, *bounds, range(2, x.rank))


def _covered(w: Writer, x: Value, slidings: Sequence[Sliding], filler: float = 0) -> Value:
    """Exactly what the windows cover."""
    return _region(w, x, [-s.before for s in slidings], [_extent(s, s.count) for s in slidings], filler)


def _taps(w: Writer, slidings: Sequence[Sliding], counts: Sequence[Dim]) -> Value:
    """The offset of each tap in the flattened region that the windows cover: [*counts, *window]."""
    shape, offsets = [*counts, *(s.window for s in slidings)], w.size(0)
    for axis, (s, count) in enumerate(zip(slidings, counts, strict=True)):
        step, tap = w.positions(shape, axis), w.positions(shape, len(counts) + axis)
        position = w.op("Add", w.op("Mul", step, s.stride), w.op("Mul", tap, s.dilation))
        offsets = w.op("Add", w.op("Mul", offsets, w.size(_extent(s, count))), position)
    return offsets


# Convolutions


@exports("conv2d")
def conv2d(
    w: Writer, output: MLOperand, input: Value, filter: Value, input_layout: str, filter_layout: str, **options: Any
) -> Value:
    x, kernel = _arranged(w, input, input_layout, "nchw"), _arranged(w, filter, filter_layout, "oihw")
    slidings = _slidings(output, input_layout, kernel.shape[2:], **options)
    return w.arranged(conv(w, output, x, kernel, slidings, options["groups"], options["bias"]), "nchw", input_layout)


@exports("conv_transpose2d")
def conv_transpose2d(
    w: Writer, output: MLOperand, input: Value, filter: Value, input_layout: str, filter_layout: str, **options: Any
) -> Value:
    x, kernel = _arranged(w, input, input_layout, "nchw"), _arranged(w, filter, filter_layout, "iohw")
    if isinstance(left := kernel.shape[0] % options["groups"], int) and left:
        raise NotImplementedError("its groups do not divide its input channels")
    slidings = _slidings(output, input_layout, kernel.shape[2:], **options)
    y = conv_transpose(w, output, x, kernel, slidings, options["groups"], options["bias"])
    return w.arranged(y, "nchw", input_layout)


@exports("ext.conv")
def conv(
    w: Writer,
    output: MLOperand,
    input: Value,
    filter: Value,
    slidings: Sequence[Sliding],
    groups: int,
    bias: Value | None = None,
) -> Value:
    pads = _pads(input, slidings)
    x = input if pads else _covered(w, input, slidings)
    attributes = {**_steps(slidings), "group": groups, "pads": pads or [0, 0] * len(slidings)}
    if input.is_float:
        return w.op("Conv", x, filter, bias, **attributes)
    return w.op("ConvInteger", x, filter, **attributes)


@exports("ext.conv_transpose")
def conv_transpose(
    w: Writer,
    output: MLOperand,
    input: Value,
    filter: Value,
    slidings: Sequence[Sliding],
    groups: int,
    bias: Value | None = None,
) -> Value:
    extents = list(map(_extent, slidings, input.shape[2:]))
    before = [s.before for s in slidings]
    after = [extent - s.before - s.count for extent, s in zip(extents, slidings, strict=True)]
    attributes = {**_steps(slidings), "group": groups}
    if not any(isinstance(n, Expr) for n in (*before, *after)) and all(
        s.before >= 0 and -n < s.stride for s, n in zip(slidings, after, strict=True)
    ):
        pads = [*map(int, before), *(max(int(n), 0) for n in after)]
        extra = [max(-int(n), 0) for n in after]
        return w.op("ConvTranspose", input, filter, bias, pads=pads, output_padding=extra, **attributes)
    whole = w.op("ConvTranspose", input, filter, **attributes)
    y = _region(
        w, whole.shaped([input.shape[0], filter.shape[1] * groups, *extents]), before, [s.count for s in slidings]
    )
    return y if bias is None else w.op("Add", y, w.op("Unsqueeze", bias, range(1, input.rank - 1)))


@exports("ext.unfold")
def unfold(w: Writer, input: Value, slidings: Sequence[Sliding], padding: float, output: object = None) -> Value:
    lines = w.op("Reshape", _covered(w, input, slidings, padding), [0, 0, -1])
    return w.op("Gather", lines, _taps(w, slidings, [s.count for s in slidings]), axis=2)


@exports("ext.fold")
def fold(w: Writer, output: MLOperand, patches: Value, slidings: Sequence[Sliding]) -> Value:
    images, counts = patches.shape[:2], patches.shape[2 : 2 + len(slidings)]
    extents = list(map(_extent, slidings, counts))
    offsets = w.op("Expand", w.op("Reshape", _taps(w, slidings, counts), [-1]), [*images, 1])
    updates = w.op("Reshape", w.wide(patches), [0, 0, -1])
    zeros = w.full(0, updates.data_type, [*images, math.prod(extents)])
    whole = w.reshape(w.op("ScatterElements", zeros, offsets, updates, axis=2, reduction="add"), [*images, *extents])
    return _region(w, whole.shaped([*images, *extents]), [s.before for s in slidings], [s.count for s in slidings])


# Poolings


def _pooling_attributes(x: Value, slidings: Sequence[Sliding]) -> dict[str, list[int]] | None:
    """The attributes of an ONNX pool, if one can do this. It needs fixed windows, none of which is all padding."""
    pads = _pads(x, slidings)
    if not x.is_float or pads is None or any(isinstance(s.window, Expr) for s in slidings):
        return None
    if any(pad >= (1 if s.dilation > 1 else int(s.window)) for pad, s in zip(pads, [*slidings] * 2, strict=True)):
        return None
    return {**_steps(slidings), "pads": pads, "kernel_shape": [int(s.window) for s in slidings]}


def _is_global(x: Value, slidings: Sequence[Sliding]) -> bool:
    pairs = zip(slidings, x.shape[2:], strict=True)
    return all((s.window, s.count, s.dilation, s.before) == (size, 1, 1, 0) for s, size in pairs)


def _over_windows(w: Writer, op_type: str, x: Value, slidings: Sequence[Sliding], filler: float = 0) -> Value:
    """A pooling as a reduction."""
    if _is_global(x, slidings):
        return reduced(op_type, w, x, range(2, x.rank), True)
    return reduced(op_type, w, unfold(w, x, slidings, filler), range(x.rank, x.rank + len(slidings)))


@exports("ext.pool")
def pool(w: Writer, output: MLOperand, input: Value, slidings: Sequence[Sliding], combiner: str = "max") -> Value:
    if combiner == "max" and (attributes := _pooling_attributes(input, slidings)):
        greatest = functools.partial(w.op, "MaxPool", **attributes)
        return with_nans(w, input, greatest(input), greatest)
    low, high = limits_of(input.data_type)
    return _over_windows(
        w, COMBINERS[combiner], input, slidings, {"add": 0, "mul": 1, "max": low, "min": high}[combiner]
    )


@exports("ext.average_pool")
def average_pool(
    w: Writer, output: MLOperand, input: Value, slidings: Sequence[Sliding], count_padding: bool = False
) -> Value:
    if _is_global(input, slidings):
        return w.op("GlobalAveragePool", input)
    attributes = _pooling_attributes(input, slidings)
    if attributes and (not count_padding or attributes["pads"][len(slidings) :] == [s.after for s in slidings]):
        return w.op("AveragePool", input, count_include_pad=int(count_padding), **attributes)
    x, space, counted = w.wide(input).shaped(input.shape), input.shape[2:], slidings
    if count_padding:
        space = [s.before + size + s.after for s, size in zip(slidings, space, strict=True)]
        counted = [evolve(s, before=0) for s in slidings]
    ones = w.full(1, x.data_type, [1, 1, *space]).shaped([1, 1, *space])
    taps = w.op("Max", _over_windows(w, "ReduceSum", ones, counted), 1)
    return w.op("Div", _over_windows(w, "ReduceSum", x, slidings), taps)


@exports("ext.lp_pool")
def lp_pool(w: Writer, output: MLOperand, input: Value, slidings: Sequence[Sliding], p: float = 2) -> Value:
    if p == int(p) and (attributes := _pooling_attributes(input, slidings)):
        return w.op("LpPool", input, p=int(p), **attributes)
    x = w.op("Abs", w.wide(input))
    powers = w.op("Pow", x, w.scalar(p, x.data_type)).shaped(input.shape)
    return w.op("Pow", _over_windows(w, "ReduceSum", powers, slidings), w.scalar(1 / p, x.data_type))


def _in_2d(pooling: Callable[..., Value]) -> Callable[..., Value]:
    def rule(
        w: Writer, output: MLOperand, input: Value, layout: str, window_dimensions: Sequence[Dim] | None, **options: Any
    ) -> Value:
        x = _arranged(w, input, layout, "nchw")
        slidings = _slidings(output, layout, window_dimensions or x.shape[2:], **options)
        return w.arranged(pooling(w, output, x, slidings), "nchw", layout)

    return rule


RULES.update(average_pool2d=_in_2d(average_pool), l2_pool2d=_in_2d(lp_pool), max_pool2d=_in_2d(pool))
