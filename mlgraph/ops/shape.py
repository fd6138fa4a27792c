"""Operators that rearrange, repeat or leave out elements. All but concat and triangular are views."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from mlgraph.ir import build, dims
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Node
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import (
    ANY,
    MAX_TENSORS,
    TAKES_ANY,
    Size,
    Takes,
    operator,
)

PaddingMode: TypeAlias = Literal["constant", "edge", "reflection"]

_LINES = Takes(ANY, min_rank=1)
_MATRICES = Takes(min_rank=2)


@operator(TAKES_ANY, input=TAKES_ANY)
def reshape(call: BuilderCall, input: Node, new_shape: Sequence[Size]) -> Node:
    shape = call.dims("new_shape", new_shape, least=call.least_size)
    call.check_size("the output", input.dtype, shape)
    complaint = f"input has shape {list(input.shape)}, but new_shape, {list(shape)}, has another number of elements"
    call.same_size(input.count, dims.product(shape), complaint)
    return build.reshape(input, shape)


@operator(TAKES_ANY, input=TAKES_ANY)
def expand(call: BuilderCall, input: Node, new_shape: Sequence[Size]) -> Node:
    shape = call.dims("new_shape", new_shape, least=call.least_size)
    call.check_size("the output", input.dtype, shape)
    return call.broadcast_to("input", input, shape)


@operator(TAKES_ANY, input=TAKES_ANY)
def transpose(call: BuilderCall, input: Node, permutation: Sequence[int] | None) -> Node:
    order = range(input.rank)[::-1] if permutation is None else call.items("permutation", permutation, input.rank)
    return build.transpose(input, call.axes("permutation", order, input.rank))


@operator(TAKES_ANY, input=TAKES_ANY)
def reverse(call: BuilderCall, input: Node, axes: Sequence[int] | None) -> Node:
    flipped = range(input.rank) if axes is None else call.axes("axes", axes, input.rank)
    return reversed_along(input, flipped)


def reversed_along(x: Node, axes: Sequence[int]) -> Node:
    return build.reindex(
        x, x.shape, lambda *index: (x.shape[axis] - 1 - i if axis in axes else i for axis, i in enumerate(index))
    )


@operator(TAKES_ANY, input=TAKES_ANY)
def slice_(
    call: BuilderCall, input: Node, starts: Sequence[Size], sizes: Sequence[Size], strides: Sequence[int] | None
) -> Node:
    firsts = call.dims("starts", starts, input.rank)
    spans = call.dims("sizes", sizes, input.rank, least=call.least_size)
    steps = (1,) * input.rank if strides is None else call.integers("strides", strides, input.rank, least=1)
    complaint = f"starts {list(firsts)} and sizes {list(spans)} reach outside input, of shape {list(input.shape)}"
    for first, span, size in zip(firsts, spans, input.shape, strict=True):
        call.require(first + span <= size, complaint)
    shape = list(map(dims.ceil_div, spans, steps))
    return build.reindex(input, shape, lambda *index: (i * steps[axis] + firsts[axis] for axis, i in enumerate(index)))


@operator({"outputs": _LINES}, input=_LINES)
def split(call: BuilderCall, input: Node, splits: int | Sequence[Size], axis: int) -> list[Node]:
    axis = call.axis("axis", axis, input.rank)
    whole = input.shape[axis]
    if isinstance(splits, numbers.Number):
        count = call.integer("splits", splits, 1, MAX_TENSORS)
        call.same_size(whole % count, 0, f"splits is {count}, which does not divide {whole}, the size of axis {axis}")
        sizes = (whole // count,) * count
    else:
        sizes = call.dims("splits", splits, least=call.least_size)
        call.integer("the length of splits", len(sizes), 1, MAX_TENSORS)
        call.same_size(dims.total(sizes), whole, f"splits is {list(sizes)}, but axis {axis} has size {whole}")
    starts = itertools.accumulate((0, *sizes))
    return [build.narrow(input, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@operator(_LINES, inputs=_LINES)
def concat(call: BuilderCall, inputs: list[Node], axis: int) -> Node:
    call.integer("the length of inputs", len(inputs), 1, MAX_TENSORS)
    named = {f"inputs[{position}]": part for position, part in enumerate(inputs)}
    call.same_type(**named)
    first = inputs[0]
    axis = call.axis("axis", axis, first.rank)
    for name, part in named.items():
        call.has_shape(name, part, build.replace(first.shape, axis, part.shape[min(axis, part.rank - 1)]))
    return build.concat(inputs, axis)


@operator(TAKES_ANY, input=TAKES_ANY)
def tile(call: BuilderCall, input: Node, repetitions: Sequence[Size]) -> Node:
    counts = call.dims("repetitions", repetitions, input.rank, least=call.least_size)
    shape = [size * count for size, count in zip(input.shape, counts, strict=True)]
    return build.reindex(input, shape, lambda *index: (i % input.shape[axis] for axis, i in enumerate(index)))


@operator(TAKES_ANY, input=TAKES_ANY)
def pad(
    call: BuilderCall,
    input: Node,
    beginning_padding: Sequence[Size],
    ending_padding: Sequence[Size],
    mode: PaddingMode,
    value: float,
) -> Node:
    call.choice("mode", mode, get_args(PaddingMode))
    fill = call.number("value", value, input.dtype)
    before = call.dims("beginning_padding", beginning_padding, input.rank)
    after = call.dims("ending_padding", ending_padding, input.rank)
    for name, widths in (("beginning_padding", before), ("ending_padding", after)):
        for width, size in zip(widths, input.shape, strict=True):
            if width != 0 and mode != "constant":
                complaint = f"{name} is {list(widths)}, too much for {mode} padding of shape {list(input.shape)}"
                call.require(size > (width if mode == "reflection" else 0), complaint)

    def source(axis: int, position: Dim) -> Dim:
        position, last = position - before[axis], input.shape[axis] - 1
        if mode == "edge":
            return dims.minimum(dims.maximum(position, 0), last)
        if mode == "reflection":
            position = dims.maximum(position, -position)
            return position if after[axis] == 0 else dims.minimum(position, 2 * last - position)
        return position

    shape = list(map(dims.total, zip(before, input.shape, after, strict=True)))
    padding = fill if mode == "constant" else None
    return build.reindex(input, shape, lambda *index: itertools.starmap(source, enumerate(index)), padding)


@operator(_MATRICES, input=_MATRICES)
def triangular(call: BuilderCall, input: Node, upper: bool, diagonal: int) -> Node:
    edge = call.integer("diagonal", diagonal, -(2**31), 2**31 - 1)
    diagonals = build.iota(input.shape, lambda *index: index[-1] - index[-2])
    if call.flag("upper", upper):
        return build.where(build.apply("lesser_or_equal", edge, diagonals), input, 0)
    return build.where(build.apply("lesser_or_equal", diagonals, edge), input, 0)
