"""Constructors for nodes: the vocabulary in which operators are lowered and passes rewrite.

They trust their arguments, since `mlgraph.ops` has validated them. Tensors with no elements become Fills here, so
nothing downstream meets one as an input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from mlgraph.ir import dims, functions, views
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.dtypes import Array, DataType
from mlgraph.ir.nodes import (
    Carry,
    Combiner,
    Concat,
    Constant,
    Contract,
    Fill,
    Gather,
    Iota,
    Lookup,
    Map,
    Materialize,
    Node,
    Reduce,
    Reindex,
    Repeat,
    Scalar,
    Scan,
    Scatter,
    Sort,
    Step,
    Write,
)
from mlgraph.ir.views import View
from mlgraph.ir.weights import Weights

Number: TypeAlias = int | float
# Given one index variable for each axis, where to look: an expression, or an int32 tensor of positions.
Locator: TypeAlias = Callable[..., Iterable[Dim | Node]]

# Views are merged only while their index arithmetic stays about this cheap.
_MAX_VIEW_WEIGHT = 120


def fill(value: Number, dtype: DataType, shape: Sequence[Dim] = ()) -> Node:
    return Fill(dtype, tuple(shape), (), Scalar.of(value, dtype))


def constant(data: Array | Weights) -> Node:
    weights = data if isinstance(data, Weights) else Weights(data)
    if all(size <= 1 for size in weights.shape) or 0 in weights.shape:
        return fill(0 if 0 in weights.shape else weights.array().item(), weights.dtype, weights.shape)
    return Constant(weights.dtype, weights.shape, (), weights)


def iota(shape: Sequence[Dim], value: Callable[..., Dim], dtype: DataType = DataType.INT32) -> Node:
    """The int32 or int64 tensor whose elements are `value(*index)`."""
    shape = tuple(shape)
    expression = 0 if 0 in shape else value(*views.axes(shape))
    if isinstance(expression, int):
        return fill(dtype.wrapped(expression), dtype, shape)
    return Iota(dtype, shape, (), expression)


def size(dim: Dim, dtype: DataType) -> Node:
    """A size as a scalar tensor. As float16 it keeps float32 precision, so a long mean does not overflow."""
    if isinstance(dim, int):
        return fill(dtype.wrapped(dim), dtype)
    scalar = iota((), lambda: dim, DataType.INT64)
    return relabel(cast(scalar, DataType.FLOAT32), dtype) if dtype is DataType.FLOAT16 else cast(scalar, dtype)


# Element by element


def apply(function: str, *operands: Node | Number) -> Node:
    """One of `functions.FUNCTIONS`, broadcasting. Numbers take the type of the other operand."""
    dtype = next(x.dtype for x in operands if isinstance(x, Node))
    result = DataType.UINT8 if functions.FUNCTIONS[function].is_test else dtype
    return _map(function, result, [x if isinstance(x, Node) else fill(x, dtype) for x in operands])


def where(condition: Node, if_true: Node | Number, if_false: Node | Number) -> Node:
    dtype = next(x.dtype for x in (if_true, if_false) if isinstance(x, Node))
    choices = [x if isinstance(x, Node) else fill(x, dtype) for x in (if_true, if_false)]
    return _map("where", dtype, [condition, *choices])


def cast(x: Node, dtype: DataType) -> Node:
    return x if x.dtype is dtype else _map("cast", dtype, [x])


def relabel(x: Node, dtype: DataType) -> Node:
    """A cast that, from float32 to float16, need not round until the value is stored."""
    narrows = (x.dtype, dtype) == (DataType.FLOAT32, DataType.FLOAT16)
    return _map("narrow", dtype, [x]) if narrows else cast(x, dtype)


def bitcast(x: Node, dtype: DataType) -> Node:
    """The same bits as another type of the same width, neither of them float16."""
    return x if x.dtype is dtype else _map("bitcast", dtype, [x])


def _map(function: str, dtype: DataType, operands: list[Node]) -> Node:
    shape = common_shape(x.shape for x in operands)
    if 0 in shape:
        return fill(0, dtype, shape)
    return Map(dtype, shape, tuple(broadcast(x, shape) for x in operands), function)


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """The shape that these broadcast to, given that they do. Sizes other than 1 are taken to be equal."""
    result: list[Dim] = []
    for shape in shapes:
        result[:0] = [1] * (len(shape) - len(result))
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1 or (isinstance(extent, int) and extent != 1):
                result[axis] = extent
    return tuple(result)


# Views


def view(x: Node, through: View, padding: Scalar | None = None) -> Node:
    """`x` seen through a view, merged with the view or Iota that `x` may be."""
    if 0 in through.shape:
        return fill(0, x.dtype, through.shape)
    if padding is not None and (0 in x.shape or any(truth is False for truth in through.valid)):
        return Fill(x.dtype, through.shape, (), padding)
    padding = padding if through.valid else None
    if isinstance(x, Fill) and padding in (None, x.scalar):
        return Fill(x.dtype, through.shape, (), x.scalar)
    if isinstance(x, Iota) and padding is None and dims.weight(x.expression) <= _MAX_VIEW_WEIGHT:
        return iota(through.shape, lambda *_: views.locate((x.expression,), x.shape, through.index)[0], x.dtype)
    if isinstance(x, Reindex) and (None in (padding, x.padding) or padding == x.padding):
        merged = through.through(x.view)
        if sum(map(dims.weight, merged.index)) <= _MAX_VIEW_WEIGHT and len(merged.valid) <= 16:
            return view(x.inputs[0], merged, padding or x.padding)
    return x if through.is_identity else Reindex(x.dtype, through.shape, (x,), through, padding)


def reindex(x: Node, shape: Sequence[Dim], locate: Callable[..., Iterable[Dim]], padding: Number | None = None) -> Node:
    """The tensor whose element at `index` is `x[locate(*index)]`, or `padding` where that is outside `x`."""
    shape = tuple(shape)
    if 0 in shape:
        return fill(0, x.dtype, shape)
    scalar = None if padding is None else Scalar.of(padding, x.dtype)
    return view(x, View.of(shape, x.shape, locate, padded=scalar is not None), scalar)


def reshape(x: Node, shape: Sequence[Dim]) -> Node:
    shape = tuple(shape)
    if shape == x.shape:
        return x
    return fill(0, x.dtype, shape) if 0 in shape else view(x, View.reshape(x.shape, shape))


def transpose(x: Node, order: Sequence[int]) -> Node:
    return view(x, View.transpose(x.shape, tuple(order)))


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return transpose(x, order)


def broadcast(x: Node, shape: Sequence[Dim]) -> Node:
    shape = tuple(shape)
    if shape == x.shape:
        return x
    return fill(0, x.dtype, shape) if 0 in shape else view(x, View.broadcast(x.shape, shape))


def narrow(x: Node, axis: int, start: Dim, length: Dim) -> Node:
    """The `length` elements from `start` along one axis."""
    shape = replace(x.shape, axis, length)
    return reindex(x, shape, lambda *index: replace(index, axis, index[axis] + start))


def replace(items: Sequence[Dim], axis: int, *new: Dim) -> Shape:
    """A shape or index with one axis replaced by any number of others."""
    axis %= len(items)
    return (*items[:axis], *new, *items[axis + 1 :])


def materialize(x: Node) -> Node:
    return x if isinstance(x, Materialize | Fill) else Materialize(x.dtype, x.shape, (x,))


# Moving elements


def concat(parts: Sequence[Node], axis: int) -> Node:
    others = common_shape(replace(part.shape, axis, 1) for part in parts)
    shape = replace(others, axis, dims.total(part.shape[axis] for part in parts))
    if 0 in shape:
        return fill(0, parts[0].dtype, shape)
    kept = [broadcast(p, replace(shape, axis, p.shape[axis])) for p in parts if p.shape[axis] != 0]
    return kept[0] if len(kept) == 1 else Concat(kept[0].dtype, shape, tuple(kept), axis % len(shape))


def _lookup(shape: Shape, locate: Locator) -> tuple[Lookup, list[Node]]:
    index = list(locate(*views.axes(shape)))
    positions = [broadcast(i, shape) for i in index if isinstance(i, Node)]
    return tuple(None if isinstance(i, Node) else i for i in index), positions


def gather(x: Node, shape: Sequence[Dim], locate: Locator) -> Node:
    """Like `reindex`, but `locate` may give tensors of positions, which broadcast to `shape` and are clamped."""
    shape = tuple(shape)
    if 0 in shape or 0 in x.shape:
        return fill(0, x.dtype, shape)
    lookup, positions = _lookup(shape, locate)
    return Gather(x.dtype, shape, (x, *positions), lookup)


def scatter(base: Node, updates: Node, locate: Locator, combiner: Combiner | None = None) -> Node:
    """`base` with each `updates[index]` put at, or combined into, `locate(*index)`."""
    if 0 in updates.shape or 0 in base.shape:
        return base
    lookup, positions = _lookup(updates.shape, locate)
    return Scatter(base.dtype, base.shape, (base, updates, *positions), lookup, combiner)


def write(target: Node, updates: Node, locate: Locator) -> Node:
    """`scatter` in place. Nothing else may read `target` unless the updates depend on it."""
    if 0 in updates.shape:
        return target
    lookup, positions = _lookup(updates.shape, locate)
    return Write(target.dtype, target.shape, (target, updates, *positions), lookup)


# Combining elements


def reduce(combiner: Combiner, x: Node, axes: Iterable[int], *, keep: bool = False) -> Node:
    axes = tuple(sorted(axes))
    shape = tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    if 0 in x.shape:
        result = fill(functions.identity(combiner, x.dtype), x.dtype, shape)
    elif all(x.shape[axis] == 1 for axis in axes):
        result = reshape(x, shape)
    else:
        result = Reduce(x.dtype, shape, (x,), combiner, axes)
    return reshape(result, [1 if axis in axes else n for axis, n in enumerate(x.shape)]) if keep else result


def scan(combiner: Combiner, x: Node, axis: int = -1) -> Node:
    return x if 0 in x.shape or x.shape[axis] == 1 else Scan(x.dtype, x.shape, (x,), combiner, axis % x.rank, None)


def sort(x: Node, *, descending: bool = False, count: Dim | None = None) -> Node:
    """The positions that sort the last axis, or the first `count` of them."""
    shape = x.shape if count is None else replace(x.shape, -1, count)
    if 0 in shape or x.shape[-1] == 1:
        return fill(0, DataType.INT32, shape)
    return Sort(DataType.INT32, shape, (x,), descending)


def contract(
    a: Node,
    b: Node,
    batch_rank: int = 0,
    depth_rank: int = 1,
    dtype: DataType | None = None,
    *,
    may_quantise: bool = False,
) -> Node:
    """[*batch, *rows, *depth] times [*batch, *depth, *columns], summed in `dtype`."""
    split = a.rank - depth_rank
    columns = b.shape[batch_rank + depth_rank :]
    shape = (*a.shape[:split], *columns)
    if 0 in a.shape or 0 in b.shape:
        return fill(0, dtype or a.dtype, shape)
    b = broadcast(b, (*a.shape[:batch_rank], *a.shape[split:], *columns))  # equal sizes may be spelt differently
    return Contract(dtype or a.dtype, shape, (a, b), batch_rank, depth_rank, may_quantise, None)


def slot(time: Node, *, history: bool) -> Node:
    """Where a Carry has the state after so many steps. With no history, two slots take turns."""
    return time if history else apply("bit_and", time, 1)


def loop(
    initial: Sequence[Node],
    steps: Dim,
    advance: Callable[[list[Node], Node], Sequence[Node]],
    history: Sequence[bool],
) -> list[Node]:
    """A recurrence over several values. `advance(states, step)` gives the next states.

    Each result is a state's last value or, where its `history` is asked for, all of them: [steps + 1, ...].
    """
    # States are held in wide types, so that each slot starts on a word of its own.
    starts = [
        broadcast(cast(x, x.dtype.wide), (steps + 1 if kept else 2, *x.shape))
        for x, kept in zip(initial, history, strict=True)
    ]
    carries = {
        k: Carry(x.dtype, x.shape, (x,), object()) for k, x in enumerate(starts) if steps != 0 and 0 not in x.shape
    }
    ends = dict(enumerate(starts))
    if carries:
        step = Step(DataType.INT32, (), tuple(carries.values()), steps)

        def at(k: int, time: Node) -> Locator:
            return lambda *index: (slot(time, history=history[k]), *index)

        states = [
            relabel(gather(carries[k], x.shape, at(k, step)), x.dtype) if k in carries else x
            for k, x in enumerate(initial)
        ]
        following, later = advance(states, step), apply("add", step, 1)
        writes = {
            k: write(carry, broadcast(cast(following[k], carry.dtype), carry.shape[1:]), at(k, later))
            for k, carry in carries.items()
        }
        ends |= {k: Repeat(x.dtype, x.shape, tuple(dict.fromkeys([x, *writes.values()]))) for k, x in writes.items()}
    return [
        relabel(ends[k] if history[k] else reindex(ends[k], x.shape, lambda *index: (steps % 2, *index)), x.dtype)
        for k, x in enumerate(initial)
    ]
