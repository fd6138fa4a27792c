"""The extensions that are given a function of an index: tensors of indices, views, gathers and scatters."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from mlgraph.ir import build, dims
from mlgraph.ir.dims import Dim, Expr, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Combiner, Input, Node
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import TAKES_ANY, TAKES_NUMBERS, Takes, operator
from mlgraph.ops.indexing import as_positions

_LINES = Takes(min_rank=1)
_INDICES = Takes(frozenset({DataType.INT32, DataType.INT64}))


@operator(_INDICES, extension=True)
def iota(call: BuilderCall, shape: Shape, value: Dim, data_type: str) -> Node:
    dtype = call.data_type("data_type", data_type)
    call.require(dtype in _INDICES.dtypes, f"data_type is {dtype}, but must be int32 or int64")
    call.check_size("the output", dtype, shape)
    expression = call.expression("the value", value)
    if isinstance(expression, Expr):
        _require_between(call, expression, -(2**31), 2**31 - 1, f"the value {expression} must fit in int32")
    return build.iota(shape, lambda *_: expression, dtype)


@operator(TAKES_NUMBERS, extension=True)
def sizes(call: BuilderCall, sizes: Sequence[Dim], data_type: str) -> Node:
    dtype = call.data_type("data_type", data_type)
    listed = [call.expression(f"sizes[{k}]", size) for k, size in enumerate(call.items("sizes", sizes))]
    parts = [build.reshape(build.size(size, dtype), [1]) for size in listed]
    return build.concat(parts, 0) if parts else build.fill(0, dtype, [0])


@operator(TAKES_ANY, extension=True, input=TAKES_ANY)
def reindex(call: BuilderCall, input: Node, shape: Shape, index: Sequence[Dim | Node], padding: float | None) -> Node:
    call.check_size("the output", input.dtype, shape)
    fill = None if padding is None else call.number("padding", padding, input.dtype)
    call.require(not any(isinstance(i, Node) for i in index), "locate must give expressions; use gather for operands")
    checked = _index(call, input, shape, index, is_padded=fill is not None)
    return build.reindex(input, shape, lambda *_: checked, fill)


@operator(TAKES_ANY, extension=True, input=TAKES_ANY)
def gather(call: BuilderCall, input: Node, shape: Shape, index: Sequence[Dim | Node]) -> Node:
    call.check_size("the output", input.dtype, shape)
    checked = _index(call, input, shape, index)
    return build.gather(input, shape, lambda *_: checked)


@operator(TAKES_NUMBERS, extension=True, input=TAKES_NUMBERS, updates=TAKES_NUMBERS)
def scatter(
    call: BuilderCall, input: Node, updates: Node, index: Sequence[Dim | Node], combiner: Combiner | None
) -> Node:
    call.same_type(input=input, updates=updates)
    checked = _index(call, input, updates.shape, index)
    return build.scatter(input, updates, lambda *_: checked, combiner and call.combiner(combiner))


@operator(_LINES, extension=True, state=_LINES, updates=_LINES, start=_INDICES)
def update(call: BuilderCall, state: Node, updates: Node, axis: int, start: Node) -> Node:
    call.require(isinstance(state, Input), "state must be an input")
    call.same_type(state=state, updates=updates)
    axis = call.axis("axis", axis, state.rank)
    call.has_shape("updates", updates, build.replace(state.shape, axis, updates.shape[min(axis, updates.rank - 1)]))
    if (per_word := 32 // state.dtype.bits) > 1:
        whole_words = axis < state.rank - 1 and dims.alignment(state.shape[-1]) % per_word == 0
        call.require(whole_words, f"{state.dtype} state needs a last axis, other than axis, that {per_word} divides")
    first = call.broadcast_to("start", as_positions(start), build.replace(updates.shape, axis, 1))
    call.require(
        start.rank == 0 or axis == state.rank - 1 or start.shape[-1] == 1, "start may not vary along the last axis"
    )
    positions = build.apply("add", first, build.iota(updates.shape, lambda *index: index[axis]))
    return build.write(state, updates, lambda *index: (*index[:axis], positions, *index[axis + 1 :]))


def _index(
    call: BuilderCall, target: Node, shape: Shape, given: Iterable[Any], *, is_padded: bool = False
) -> list[Any]:
    """An index into `target` for each element of `shape`: positions broadcast, and expressions stay inside."""
    index = call.items("the index", given, target.rank)
    for axis, (item, size) in enumerate(zip(index, target.shape, strict=True)):
        if isinstance(item, Node):
            call.require(not item.dtype.is_float, f"the positions on axis {axis} are {item.dtype}, not integers")
            call.require(size != 0 or 0 in shape, f"axis {axis} is empty, so nothing can be taken from it")
            index[axis] = call.broadcast_to(f"the positions on axis {axis}", as_positions(item), shape)
            continue
        index[axis] = call.expression(f"the index on axis {axis}", item)
        if 0 not in shape:
            low, high = (-(2**31), 2**31 - 1) if is_padded else (0, size - 1)
            _require_between(call, index[axis], low, high, f"the index {item} leaves axis {axis}, of size {size}")
    return index


def _require_between(call: BuilderCall, expression: Dim, low: Dim, high: Dim, complaint: str) -> None:
    ends = dims.bounds(expression)
    if ends is None:
        call.fail(f"the range of {expression} cannot be told")
    call.require(ends[0] >= low, complaint)
    call.require(ends[1] <= high, complaint)
