"""Cutting, joining and padding. CenterCropPad is ONNX's own composition of these."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NeedsData, NodeCall
from onnx_frontend.ops.operands import narrow, replaced, scalar_input, window
from onnx_frontend.ops.shape import sizes
from onnx_frontend.registry import translation
from onnx_frontend.tracing.bodies import Counter, varying_in

# No axis is this long, so a bound beyond it needs no guard.
_BEYOND = 2**31 - 1


@translation("Slice", until=9)
def slice_by_attributes(call: NodeCall, x: MLOperand) -> MLOperand:
    return sliced(call, x, call.attribute("starts"), call.attribute("ends"), call.attribute("axes", None), None)


@translation("Slice", since=10)
def slice_(
    call: NodeCall,
    x: MLOperand,
    starts: MLOperand,
    ends: MLOperand,
    axes: MLOperand | None = None,
    steps: MLOperand | None = None,
) -> MLOperand:
    listed, strides = None if axes is None else call.integers(axes), None if steps is None else call.dims(steps)
    axis, *others = listed or [0]
    if (body := varying_in(call, starts)) and strides in (None, [1]) and not others:
        return _sliding(call, body.counter, x, call.axis(axis, x.rank), starts, ends)
    return sliced(call, x, call.dims(starts), call.dims(ends), listed, strides)


def _sliding(
    call: NodeCall, counter: Counter, x: MLOperand, axis: int, starts: MLOperand, ends: MLOperand
) -> MLOperand:
    """A window that moves with a loop's counter. To keep its length, it must stay inside on every iteration."""
    start, end = counter.line(call, starts), counter.line(call, ends)
    if start is None or end is None or counter.end is None or not call.guards.equal(start.slope, end.slope):
        raise NeedsData(starts)
    length, last = end.offset - start.offset, start.offset + start.slope * (counter.end - 1)
    fits = [length > 0, *(truth for at in (start.offset, last) for truth in (at >= 0, at + length <= x.shape[axis]))]
    if not all(map(call.guards.decide, fits)):
        raise NeedsData(starts)
    return window(call, x, axis, starts.reshape([]).astype("int32"), length)


def sliced(
    call: NodeCall,
    x: MLOperand,
    starts: Sequence[Dim],
    ends: Sequence[Dim],
    axes: Sequence[int] | None,
    steps: Sequence[Dim] | None,
) -> MLOperand:
    axes = call.axes(range(len(starts)) if axes is None else axes, x.rank)
    steps = [1] * len(axes) if steps is None else steps
    call.require(len(starts) == len(ends) == len(axes) == len(steps), "starts, ends, axes and steps differ in length")
    guards, shape, lines = call.guards, list(x.shape), {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        call.require(not guards.equal(step, 0), "a step is 0")
        size, shift = x.shape[axis], int(guards.decide(step < 0))
        stride = -step if shift else step
        # A fed step is most often 1, and kernels do better knowing it.
        stride = 1 if guards.equal(stride, 1) else mlgraph.maximum(stride, 1)
        first, last = _clamped(call, start, size, 0, size - shift), _clamped(call, end, size, -shift, size - shift)
        span = first - last if shift else last - first
        is_empty = size == 0 or guards.decide(span <= 0)
        shape[axis] = 0 if is_empty else 1 if (stride >= _BEYOND) is True else (span - 1) // stride + 1
        lines[axis] = first, -stride if shift else stride

    def locate(*index: Dim) -> list[Dim]:
        return [lines[axis][0] + i * lines[axis][1] if axis in lines else i for axis, i in enumerate(index)]

    return call.builder.ext.reindex(x, shape, locate)


def _clamped(call: NodeCall, bound: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    """Guards choose, rather than minima, so that `table[:length]` has just the size `length`."""
    if isinstance(bound, int) and abs(bound) >= _BEYOND:
        return high if bound > 0 else low
    position = bound + size if call.guards.decide(bound < 0) else bound
    return low if call.guards.decide(position < low) else high if call.guards.decide(position > high) else position


def require_parts(call: NodeCall, x: MLOperand, axis: int, lengths: Sequence[Dim]) -> None:
    whole = x.shape[axis]
    call.require(mlgraph.equal(sum(lengths), whole), f"split is {list(lengths)}, but axis {axis} has size {whole}")


@translation("Split")
def split(call: NodeCall, x: MLOperand, split: MLOperand | None = None) -> list[MLOperand]:
    axis, count = call.axis(call.attribute("axis"), x.rank), len(call.node.outputs)
    lengths = call.attribute("split", []) if split is None else sizes(call, "split", split)
    whole, asked = x.shape[axis], call.attribute("num_outputs", None)
    if asked is not None:
        call.require(not lengths, "it has both split and num_outputs")
        longest = (whole + count - 1) // count
        lengths = [longest] * (count - 1) + [whole - longest * (count - 1)]
        call.require(lengths[-1] >= 0, f"axis {axis}, of size {whole}, cannot be cut into {count} parts")
    elif not lengths:
        call.require(mlgraph.equal(whole % count, 0), f"axis {axis}, of size {whole}, has no {count} equal parts")
        lengths = [whole // count] * count
    call.require(len(lengths) == count and asked in (None, count), f"it has {count} outputs, but not as many parts")
    require_parts(call, x, axis, lengths)
    starts = itertools.accumulate([0, *lengths])
    return [narrow(call, x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


def joined(call: NodeCall, operands: Sequence[MLOperand], axis: int) -> MLOperand:
    """Exporters write empty inputs whose other sizes do not match, so those are left out."""
    axis = call.axis(axis, operands[0].rank)
    ranks = sorted({x.rank for x in operands})
    call.require(len(ranks) == 1, f"its inputs have the ranks {ranks}, but must have the same")
    return call.builder.concat([x for x in operands if 0 not in x.shape] or operands, axis)


@translation("Concat")
def concat(call: NodeCall, *operands: MLOperand) -> MLOperand:
    return joined(call, operands, call.attribute("axis"))


@translation("Pad")
def pad(
    call: NodeCall,
    x: MLOperand,
    pads: MLOperand | None = None,
    value: MLOperand | None = None,
    axes: MLOperand | None = None,
) -> MLOperand:
    mode = call.choice("mode", ("constant", "reflect", "edge", "wrap"))
    widths = call.attribute("pads") if pads is None else call.dims(pads)
    padded = range(x.rank) if axes is None else call.axes(call.integers(axes), x.rank)
    call.require(len(widths) == 2 * len(padded), f"pads has {len(widths)} items, but must have {2 * len(padded)}")
    shape: list[Dim] = list(x.shape)
    offsets: list[Dim] = [0] * x.rank
    for axis, before, after in zip(padded, widths, widths[len(padded) :], strict=False):
        shape[axis], offsets[axis] = before + shape[axis] + after, before
        call.require(shape[axis] >= 0, f"pads is {widths}, which removes more than axis {axis} has")
        x = x if mode == "constant" else _extended(call, x, axis, before, after, mode)
    if mode != "constant":
        return x

    def surrounded(inner: MLOperand, padding: float) -> MLOperand:
        return call.builder.ext.reindex(inner, shape, lambda *i: map(operator.sub, i, offsets), padding=padding)

    if value is None or 0 in value.shape:
        value = call.scalar(call.attribute("value", 0), x.data_type)
    value = scalar_input(call, "constant_value", value)
    if call.builder.ext.is_constant(value):
        return surrounded(x, call.array(value).item())
    inside = surrounded(call.builder.expand(call.scalar(1, "uint8"), x.shape), 0)
    return call.builder.where(inside, surrounded(x, 0), value)


def _extended(call: NodeCall, x: MLOperand, axis: int, before: Dim, after: Dim, mode: str) -> MLOperand:
    """One axis padded with its own elements, once negative pads have cropped it."""
    guards = call.guards
    front, back = (-width if guards.decide(width < 0) else 0 for width in (before, after))
    size, before, after = x.shape[axis] - front - back, before + front, after + back
    call.require(size >= 0, f"the pads remove more than axis {axis} has")
    x = narrow(call, x, axis, front, size)
    if before == after == 0:
        return x
    call.require(size > 0, f"axis {axis} is empty, so it has nothing to pad with in {mode} mode")
    widths = [replaced([0] * x.rank, axis, width) for width in (before, after)]
    if mode == "reflect" and guards.decide(before < size) and guards.decide(after < size):
        return call.builder.pad(x, *widths, mode="reflection")
    if mode == "edge" or (mode == "reflect" and guards.equal(size, 1)):
        return call.builder.pad(x, *widths, mode="edge")
    period = size if mode == "wrap" else 2 * size - 2

    def locate(*index: Dim) -> list[Dim]:
        phase = (index[axis] + -before % period) % period
        mirrored = mlgraph.minimum(mlgraph.minimum(phase, period - phase), size - 1)
        return replaced(index, axis, phase if mode == "wrap" else mirrored)

    return call.builder.ext.reindex(x, replaced(x.shape, axis, before + size + after), locate)
