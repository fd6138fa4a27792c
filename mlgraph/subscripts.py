"""numpy's indexing, as calls of the builder's slice, reverse, reshape, gather and gather_nd."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mlgraph.arrays import is_array
from mlgraph.ir import dims
from mlgraph.ir.dims import Dim, Expr, Truth
from mlgraph.ir.dtypes import Array
from mlgraph.ir.guards import Guards
from mlgraph.ops.call import BuilderCall

# An MLOperand. Its class imports this module.
Operand: TypeAlias = Any


def subscript(x: Operand, key: Any) -> Operand:
    """`x[key]`: first the integers, slices and new axes, which make a view, and then the arrays, which gather."""
    builder = x.builder
    call = builder._call("indexing", "")
    items = [each for item in (key if isinstance(key, tuple) else (key,)) for each in _parsed(item, type(x))]
    picks = [k for k, item in enumerate(items) if not (item is None or item is Ellipsis or isinstance(item, slice))]

    spans: list[tuple[Dim, Dim, int]] = []  # the start, length and step along each axis of x
    shape: list[Dim] = []
    arrays = {}  # by axis of `shape`
    for item in _spelt_out(items, x.rank):
        if item is None:
            shape.append(1)
            continue
        axis, size = len(spans), x.shape[len(spans)]
        if isinstance(item, slice):
            spans.append(_span(call, item, axis, size))
            shape.append(dims.ceil_div(spans[-1][1], abs(spans[-1][2])))
        elif isinstance(item, int | Expr):
            _check_inside(call, item, axis, size)
            spans.append((_from_start(call.guards, item, size), 1, 1))
        else:
            arrays[len(shape)] = _positions(call, builder, item, axis, size)
            spans.append((0, size, 1))
            shape.append(size)

    if backwards := [axis for axis, (_, _, step) in enumerate(spans) if step < 0]:
        x = builder.reverse(x, axes=backwards)
    if any(
        (start, length, abs(step)) != (0, size, 1) for (start, length, step), size in zip(spans, x.shape, strict=True)
    ):
        starts, lengths, steps = zip(*spans, strict=True)
        x = builder.slice(x, starts, lengths, strides=[abs(step) for step in steps])
    if tuple(shape) != x.shape:
        x = builder.reshape(x, shape)
    if not arrays:
        return builder.identity(x) if x._is_source else x
    # numpy puts the arrays' axes first, unless the arrays and the integers all stand together.
    return _gathered(call, x, arrays, min(arrays) if picks[-1] - picks[0] < len(picks) else 0)


class _Masked(NamedTuple):
    """One axis of a mask: the positions of its true elements, and its length."""

    positions: Array
    length: int


def _parsed(item: Any, operand_type: type) -> list[Any]:
    """An item of a key as None, Ellipsis, a slice, a Dim, an operand or an array. A mask is an array for each axis."""
    if item is None or item is Ellipsis or isinstance(item, slice | Expr | operand_type):
        return [item]
    if isinstance(item, int) and not isinstance(item, bool):
        return [item]
    array = np.asarray(item) if is_array(item) or isinstance(item, Sequence) else np.array(None)
    if array.dtype == bool and array.ndim:
        return list(map(_Masked, np.nonzero(array), array.shape))
    if array.dtype.kind not in "iu" and array.size:
        raise IndexError(
            f"an index must be an integer, a slice, ..., None, or an array or operand of integers: {item!r}"
        )
    return [array if array.ndim else int(array)]


def _spelt_out(items: list[Any], rank: int) -> list[Any]:
    """With whole slices in place of the ellipsis, which is otherwise understood at the end."""
    ellipses = [k for k, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None and item is not Ellipsis for item in items)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if used > rank:
        raise IndexError(f"there are {used} indices, but the operand has {rank} axes")
    place = ellipses[0] if ellipses else len(items)
    return [*items[:place], *[slice(None)] * (rank - used), *items[place + 1 :]]


def _from_start(guards: Guards, position: Dim, size: Dim) -> Dim:
    """A negative position counts from the end. One that depends on named sizes must keep its sign in every run."""
    is_negative = (position < 0) is True or (isinstance(position, Expr) and (position <= 0) is True)
    complaint = f"indexing: {position} must be {'negative' if is_negative else 'at least 0'}"
    guards.require(position < 0 if is_negative else position >= 0, complaint)
    return position + size if is_negative else position


def _check_inside(call: BuilderCall, position: Dim, axis: int, size: Dim) -> None:
    complaint = f"index {position} is out of bounds for axis {axis}, of size {size}"
    for truth in (position < size, position >= -size):
        _require(call, truth, complaint)


def _require(call: BuilderCall, truth: Truth, complaint: str) -> None:
    """An IndexError now, as in numpy, or a check of each run if the truth depends on named sizes."""
    if truth is False:
        raise IndexError(complaint)
    call.require(truth, complaint)


def _span(call: BuilderCall, item: slice, axis: int, size: Dim) -> tuple[Dim, Dim, int]:
    """The start, length and step of a slice. With a negative step, the start is along the reversed axis."""
    step = 1 if item.step is None else operator.index(item.step)
    if step == 0:
        raise ValueError("a slice's step cannot be zero")

    def end(given: Any, default: Dim) -> Dim:
        if given is None:
            return default
        if not isinstance(given, Expr):
            given = operator.index(given)
            if abs(given) > dims.MAX_SIZE:  # past the end of any axis
                return size if (given > 0) == (step > 0) else 0
        position = _from_start(call.guards, given, size)
        return position if step > 0 else size - 1 - position

    start = dims.maximum(end(item.start, 0), 0)
    length = dims.minimum(end(item.stop, size), size) - start
    complaint = f"{item} takes nothing from axis {axis}, of size {size}, and an operand cannot be empty"
    if not call.extended or (isinstance(length, Expr) and call.guards.sizes is None):
        call.require(length > 0, complaint)
    elif not call.guards.decide(length > 0):
        return 0, 0, 1
    return start, length, max(-dims.MAX_SIZE, min(step, dims.MAX_SIZE))


def _positions(call: BuilderCall, builder: Any, item: Any, axis: int, size: Dim) -> Operand:
    """An array or operand of a key, as an operand that the gathers take."""
    if isinstance(item, _Masked):
        _require(
            call, dims.equal(item.length, size), f"the mask has {item.length} elements for axis {axis}, of size {size}"
        )
        item = item.positions
    if isinstance(item, np.ndarray):
        call.require(item.size > 0 or call.extended, "the index picks nothing, and an operand cannot be empty")
        for position in (item.min(), item.max()) if item.size else ():
            _check_inside(call, int(position), axis, size)
        return builder.constant(item.astype(np.int32))
    if item.data_type == "uint8":
        raise IndexError(
            "a uint8 operand may be a mask, and a shape cannot depend on data: choose with builder.where, "
            "or convert positions with .astype('int32')"
        )
    if item.data_type.startswith("float"):
        raise IndexError(f"an operand that is an index must hold integers, not {item.data_type}")
    return item if item.data_type in ("int32", "uint32", "int64") else builder.cast(item, "int64")


def _gathered(call: BuilderCall, x: Operand, arrays: dict[int, Operand], place: int) -> Operand:
    """`x` at the positions in `arrays`, which are by axis. The axes of their common shape start at `place`."""
    builder = x.builder
    if len(arrays) == 1:
        ((first, positions),) = arrays.items()
        shape, x = positions.shape, builder.gather(x, positions, axis=first)
    else:
        first, shape = 0, call.broadcast_shapes(**{f"index {k}": each.shape for k, each in enumerate(arrays.values())})
        data_type = "int32" if all(each.data_type == "int32" for each in arrays.values()) else "int64"
        columns = [builder.expand(each.astype(data_type), shape).reshape(*shape, 1) for each in arrays.values()]
        leading = x.transpose(*arrays, *(axis for axis in range(x.rank) if axis not in arrays))
        x = builder.gather_nd(leading, builder.concat(columns, len(shape)))
    picked = range(first, first + len(shape))
    others = [axis for axis in range(x.rank) if axis not in picked]
    return x if place == first else x.transpose(*others[:place], *picked, *others[place:])
