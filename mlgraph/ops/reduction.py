"""Operators that combine or rank the elements along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from mlgraph.ir import build, reductions
from mlgraph.ir.build import apply
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Combiner, Node
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import (
    BYTES,
    FLOATS,
    INTEGERS,
    NUMBERS,
    TAKES_FLOATS,
    TAKES_NUMBERS,
    Operator,
    Size,
    Takes,
    operator,
)
from mlgraph.ops.shape import reversed_along

IndexType: TypeAlias = Literal["int32", "int64"]
_Combine: TypeAlias = Callable[[Node, Sequence[int]], Node]

_LINES = Takes(min_rank=1)
_SUMMABLE = Takes(NUMBERS - BYTES, extended=BYTES)
_SUMMABLE_LINES = Takes(NUMBERS - BYTES, min_rank=1, extended=BYTES)
_INDICES = Takes(frozenset({DataType.INT32, DataType.INT64}))


def _reduction(name: str, takes: Takes, combine: _Combine) -> Operator:
    """`combine(input, axes)` may keep the axes or not."""

    @operator(takes, name=name, input=takes)
    def declared(call: BuilderCall, input: Node, axes: Sequence[int] | None, keep_dimensions: bool) -> Node:
        reduced = range(input.rank) if axes is None else sorted(call.axes("axes", axes, input.rank))
        return _shaped(call, combine(input, reduced), input, reduced, keep_dimensions)

    return declared


def _shaped(call: BuilderCall, result: Node, input: Node, axes: Sequence[int], keep_dimensions: bool) -> Node:
    keep = call.flag("keep_dimensions", keep_dimensions)
    shape = [1 if axis in axes else size for axis, size in enumerate(input.shape) if keep or axis not in axes]
    return build.reshape(result, shape)


def _sum(x: Node, axes: Sequence[int]) -> Node:
    return build.reduce("add", x, axes)


def _sum_square(x: Node, axes: Sequence[int]) -> Node:
    return _sum(apply("mul", x, x), axes)


def _mean(x: Node, axes: Sequence[int]) -> Node:
    if x.dtype.is_float:
        return reductions.mean(x, axes)
    roomy = DataType.INT64 if x.dtype.is_signed else DataType.UINT64
    return build.cast(reductions.mean(build.cast(x, roomy), axes), x.dtype)


def _log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    greatest = build.reduce("max", x, axes, keep=True)
    shift = build.where(apply("is_infinite", greatest), 0, greatest)  # infinity less itself would be NaN
    total = build.reduce("add", apply("exp", apply("sub", x, shift)), axes, keep=True)
    return apply("add", apply("log", total), shift)


reduce_l1 = _reduction("reduce_l1", _SUMMABLE, lambda x, axes: _sum(apply("abs", x), axes))
reduce_l2 = _reduction("reduce_l2", TAKES_FLOATS, lambda x, axes: apply("sqrt", _sum_square(x, axes)))
reduce_log_sum = _reduction("reduce_log_sum", TAKES_FLOATS, lambda x, axes: apply("log", _sum(x, axes)))
reduce_log_sum_exp = _reduction("reduce_log_sum_exp", TAKES_FLOATS, _log_sum_exp)
reduce_max = _reduction("reduce_max", TAKES_NUMBERS, lambda x, axes: build.reduce("max", x, axes))
reduce_mean = _reduction("reduce_mean", Takes(FLOATS, extended=INTEGERS), _mean)
reduce_min = _reduction("reduce_min", TAKES_NUMBERS, lambda x, axes: build.reduce("min", x, axes))
reduce_product = _reduction("reduce_product", _SUMMABLE, lambda x, axes: build.reduce("mul", x, axes))
reduce_sum = _reduction("reduce_sum", _SUMMABLE, _sum)
reduce_sum_square = _reduction("reduce_sum_square", _SUMMABLE, _sum_square)


def _arg_extreme(combiner: Literal["max", "min"]) -> Operator:
    @operator(_INDICES, name=f"arg_{combiner}", input=_LINES)
    def declared(call: BuilderCall, input: Node, axis: int, keep_dimensions: bool, output_data_type: IndexType) -> Node:
        axis = call.axis("axis", axis, input.rank)
        call.require(input.shape[axis] > 0, f"input has shape {list(input.shape)}, so axis {axis} has no {combiner}")
        dtype = call.data_type("output_data_type", output_data_type)
        call.require(dtype in _INDICES.dtypes, f"output_data_type is {dtype}, but must be int32 or int64")
        found = reductions.arg_extreme(combiner, input, axis)
        return build.cast(_shaped(call, found, input, [axis], keep_dimensions), dtype)

    return declared


arg_max = _arg_extreme("max")
arg_min = _arg_extreme("min")


@operator(_SUMMABLE_LINES, input=_SUMMABLE_LINES)
def cumulative_sum(call: BuilderCall, input: Node, axis: int, exclusive: bool, reversed: bool) -> Node:
    axis = call.axis("axis", axis, input.rank)
    flipped = [axis] if call.flag("reversed", reversed) else []
    lines = reversed_along(input, flipped)
    if call.flag("exclusive", exclusive):
        lines = build.reindex(lines, lines.shape, lambda *index: build.replace(index, axis, index[axis] - 1), 0)
    return reversed_along(build.scan("add", lines, axis), flipped)


@operator(TAKES_NUMBERS, extension=True, input=TAKES_NUMBERS)
def reduce(call: BuilderCall, input: Node, combiner: Combiner, axes: Sequence[int], keep_dimensions: bool) -> Node:
    combiner = call.combiner(combiner)
    keep = call.flag("keep_dimensions", keep_dimensions)
    return build.reduce(combiner, input, call.axes("axes", axes, input.rank), keep=keep)


@operator(_LINES, extension=True, input=_LINES)
def scan(call: BuilderCall, input: Node, combiner: Combiner, axis: int) -> Node:
    axis = call.axis("axis", axis, input.rank)
    return build.scan(call.choice("combiner", combiner, ("add", "mul")), input, axis)


@operator(_INDICES, extension=True, input=_LINES)
def arg_sort(call: BuilderCall, input: Node, axis: int, descending: bool) -> Node:
    return _sorting_order(input, call.axis("axis", axis, input.rank), call.flag("descending", descending))


@operator({"values": _LINES, "positions": _INDICES}, extension=True, input=_LINES)
def top_k(call: BuilderCall, input: Node, k: Size, axis: int, largest: bool) -> list[Node]:
    axis, count = call.axis("axis", axis, input.rank), call.dim("k", k, least=call.least_size)
    call.require(count <= input.shape[axis], f"k is {count}, but axis {axis} has size {input.shape[axis]}")
    if call.flag("largest", largest) and count == 1:  # not for the least, since arg_min would choose a NaN
        positions = reductions.arg_extreme("max", input, axis)
    else:
        positions = _sorting_order(input, axis, bool(largest), count)
    values = build.gather(input, positions.shape, lambda *index: (*index[:axis], positions, *index[axis + 1 :]))
    return [values, positions]


def _sorting_order(x: Node, axis: int, descending: bool, count: Dim | None = None) -> Node:
    return build.move_axis(build.sort(build.move_axis(x, axis, -1), descending=descending, count=count), -1, axis)
