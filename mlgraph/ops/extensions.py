"""Operators beyond the specification: the primitives themselves, for frontends to compose."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mlgraph.ir import build, dims, views, windows
from mlgraph.ir.dims import Dim, Expr, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.functions import FUNCTIONS
from mlgraph.ir.nodes import Combiner, Input, Node
from mlgraph.ir.windows import Sliding
from mlgraph.ops import matrix
from mlgraph.ops.declare import ANY, FLOATS, INTEGERS, MAX_COUNT, BuilderCall, Takes, operator
from mlgraph.ops.indexing import as_positions

_ANY = Takes(ANY)
_NUMBERS = Takes()
_LINES = Takes(min_rank=1)
_IMAGES = Takes(min_rank=3)
_INDICES = Takes(frozenset({DataType.INT32, DataType.INT64}))
_COMBINERS = ("add", "mul", "max", "min")


@operator(_NUMBERS, extension=True, operands=_NUMBERS)
def apply(call: BuilderCall, function: str, operands: list[Node]) -> Node:
    declared = FUNCTIONS[call.choice("function", function, FUNCTIONS)]
    call.require(len(operands) == declared.arity, f"{function} takes {declared.arity} operands, not {len(operands)}")
    named = dict(zip("ab", operands, strict=False))
    dtype = call.same_type(**named)
    call.require(
        declared.domain in ("any", "float" if dtype.is_float else "integer"), f"{function} does not take {dtype}"
    )
    return build.apply(function, *call.broadcast(**named))


@operator(_NUMBERS, extension=True, input=_NUMBERS)
def bitcast(call: BuilderCall, input: Node, data_type: str) -> Node:
    dtype = call.data_type("data_type", data_type)
    fits = dtype.bits == input.dtype.bits and (dtype.bits >= 32 or not (dtype.is_float or input.dtype.is_float))
    call.require(fits, f"the bits of {input.dtype} cannot be read as {dtype}")
    return build.bitcast(input, dtype)


@operator(_INDICES, extension=True)
def iota(call: BuilderCall, shape: Sequence[Dim], value: Callable[..., Dim], data_type: str) -> Node:
    dtype = call.data_type("data_type", data_type)
    call.require(dtype in _INDICES.dtypes, f"data_type is {dtype}, but must be int32 or int64")
    sizes = call.dims("shape", shape)
    call.check_size("the output", dtype, sizes)
    expression = 0 if 0 in sizes else _expression(call, "the value", value(*views.axes(sizes)))
    if isinstance(expression, Expr):
        _require_between(call, expression, -(2**31), 2**31 - 1, f"the value {expression} must fit in int32")
    return build.iota(sizes, lambda *_: expression, dtype)


@operator(_NUMBERS, extension=True)
def sizes(call: BuilderCall, sizes: Sequence[Dim], data_type: str) -> Node:
    dtype = call.data_type("data_type", data_type)
    listed = [_expression(call, f"sizes[{k}]", size) for k, size in enumerate(call.items("sizes", sizes))]
    parts = [build.reshape(build.size(size, dtype), [1]) for size in listed]
    return build.concat(parts, 0) if parts else build.fill(0, dtype, [0])


@operator(_ANY, extension=True, input=_ANY)
def reindex(
    call: BuilderCall, input: Node, shape: Sequence[Dim], locate: Callable[..., Iterable[Dim]], padding: float | None
) -> Node:
    sizes = call.dims("shape", shape)
    call.check_size("the output", input.dtype, sizes)
    fill = None if padding is None else call.number("padding", padding, input.dtype)
    index = _index(call, input, sizes, locate(*views.axes(sizes)), is_padded=fill is not None)
    call.require(not any(isinstance(i, Node) for i in index), "locate must give expressions; use gather for operands")
    return build.reindex(input, sizes, lambda *_: index, fill)


@operator(_ANY, extension=True, input=_ANY)
def gather(call: BuilderCall, input: Node, shape: Shape, index: Sequence[Dim | Node]) -> Node:
    call.check_size("the output", input.dtype, shape)
    checked = _index(call, input, shape, index)
    return build.gather(input, shape, lambda *_: checked)


@operator(_NUMBERS, extension=True, input=_NUMBERS, updates=_NUMBERS)
def scatter(
    call: BuilderCall, input: Node, updates: Node, index: Sequence[Dim | Node], combiner: Combiner | None
) -> Node:
    call.same_type(input=input, updates=updates)
    checked = _index(call, input, updates.shape, index)
    return build.scatter(input, updates, lambda *_: checked, combiner and call.choice("combiner", combiner, _COMBINERS))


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


@operator(_NUMBERS, extension=True, input=_NUMBERS)
def reduce(call: BuilderCall, input: Node, combiner: Combiner, axes: Sequence[int], keep_dimensions: bool) -> Node:
    combiner = call.choice("combiner", combiner, _COMBINERS)
    keep = call.flag("keep_dimensions", keep_dimensions)
    return build.reduce(combiner, input, call.axes("axes", axes, input.rank), keep=keep)


@operator(_LINES, extension=True, input=_LINES)
def scan(call: BuilderCall, input: Node, combiner: Combiner, axis: int) -> Node:
    axis = call.axis("axis", axis, input.rank)
    lines = build.scan(call.choice("combiner", combiner, ("add", "mul")), build.move_axis(input, axis, -1))
    return build.move_axis(lines, -1, axis)


@operator(_INDICES, extension=True, input=_LINES)
def arg_sort(call: BuilderCall, input: Node, axis: int, descending: bool) -> Node:
    axis = call.axis("axis", axis, input.rank)
    order = build.sort(build.move_axis(input, axis, -1), descending=call.flag("descending", descending))
    return build.move_axis(order, -1, axis)


_BYTE_MATRICES = Takes(frozenset({DataType.INT8, DataType.UINT8, DataType.INT32}), min_rank=2)


@operator(Takes(INTEGERS), extension=True, a=_BYTE_MATRICES, b=_BYTE_MATRICES)
def matmul_integer(call: BuilderCall, a: Node, b: Node) -> Node:
    return matrix.product(*matrix.matched(call, a, b), DataType.INT32)


@operator(_IMAGES, extension=True, input=_IMAGES, filter=_IMAGES)
def conv(call: BuilderCall, input: Node, filter: Node, slidings: Sequence[Sliding], groups: int) -> Node:
    is_mixed = {input.dtype, filter.dtype} == {DataType.INT8, DataType.UINT8}
    dtype = DataType.INT32 if is_mixed else call.same_type(input=input, filter=filter)
    groups = call.integer("groups", groups, least=1)
    window = [s.window for s in _slidings(call, input, slidings)]
    call.same_size(input.shape[1] % groups, 0, f"groups is {groups}, which must divide {input.shape[1]} channels")
    call.same_size(filter.shape[0] % groups, 0, f"groups is {groups}, which must divide {filter.shape[0]} filters")
    call.has_shape("filter", filter, (filter.shape[0], input.shape[1] // groups, *window))
    kernel = build.transpose(filter, [*range(2, filter.rank), 1, 0])
    result = windows.convolve(
        build.move_axis(input, 1, -1), kernel, slidings, groups, dtype if dtype.is_float else dtype.wide
    )
    return build.move_axis(result, -1, 1)


@operator(_IMAGES, extension=True, input=Takes(FLOATS, min_rank=3), filter=_IMAGES)
def conv_transpose(call: BuilderCall, input: Node, filter: Node, slidings: Sequence[Sliding], groups: int) -> Node:
    call.same_type(input=input, filter=filter)
    groups = call.integer("groups", groups, least=1)
    window = [s.window for s in _slidings(call, input, slidings, is_transposed=True)]
    call.same_size(input.shape[1] % groups, 0, f"groups is {groups}, which must divide {input.shape[1]} channels")
    call.has_shape("filter", filter, (input.shape[1], filter.shape[1], *window))
    result = windows.convolve_transposed(
        build.move_axis(input, 1, -1), build.move_axis(filter, 1, -1), slidings, groups
    )
    return build.move_axis(result, -1, 1)


@operator(_IMAGES, extension=True, input=_IMAGES)
def pool(call: BuilderCall, input: Node, combiner: Combiner, slidings: Sequence[Sliding]) -> Node:
    combiner = call.choice("combiner", combiner, _COMBINERS)
    return build.move_axis(
        windows.pool(combiner, build.move_axis(input, 1, -1), _slidings(call, input, slidings)), -1, 1
    )


def _slidings(
    call: BuilderCall, input: Node, slidings: Sequence[Sliding], *, is_transposed: bool = False
) -> list[Sliding]:
    listed: list[Sliding] = call.items("slidings", slidings, input.rank - 2)
    for sliding, size in zip(listed, input.shape[2:], strict=True):
        call.require(isinstance(sliding, Sliding), f"slidings must hold Sliding objects, not {sliding!r}")
        call.dim("a window", sliding.window, least=1)
        call.dim("a count of windows", sliding.count, least=call.least_size)
        call.integer("a stride", sliding.stride, least=1)
        call.integer("a dilation", sliding.dilation, least=1)
        _expression(call, "the padding before", sliding.before)
        last = sliding.position((size if is_transposed else sliding.count) - 1, sliding.window - 1)
        call.require(last <= MAX_COUNT, f"positions would exceed {MAX_COUNT}: {sliding}")
    return listed


def _expression(call: BuilderCall, argument: str, value: object) -> Dim:
    """Unlike a size, it may be negative or huge."""
    if not isinstance(value, Expr | numbers.Integral):
        call.fail(f"{argument} is {value!r}, but must be an integer or an expression")
    return value if isinstance(value, Expr) else int(value)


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
        index[axis] = _expression(call, f"the index on axis {axis}", item)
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
