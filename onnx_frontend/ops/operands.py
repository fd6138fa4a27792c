"""Views, casts and checks of operands that many translations need."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.types import ElementType
from onnx_frontend.values import Typed

# The most pieces that a translation makes one by one, so that a tiny model cannot take for ever to trace.
_MAX_PIECES = 8192


def replaced(items: Sequence[Dim], axis: int, *new: Dim) -> list[Dim]:
    """A shape or index with one axis replaced by any number of others."""
    axis %= len(items)
    return [*items[:axis], *new, *items[axis + 1 :]]


def shaped(call: NodeCall, name: str, x: MLOperand, shape: Sequence[Dim]) -> MLOperand:
    """An input, checked to have `shape`, and with its named sizes spelt that way."""
    complaint = f"{name} has shape {list(x.shape)}, but must have {list(shape)}"
    call.require(x.rank == len(shape), complaint)
    for actual, wanted in zip(x.shape, shape, strict=True):
        call.require(mlgraph.equal(actual, wanted), complaint)
    return call.builder.expand(x, shape)


def like(call: NodeCall, name: str, x: Typed, model: Typed) -> MLOperand:
    """A value, checked to have another's type and shape. Sizes that differ only for other feeds are no fault."""
    ours, theirs = x.operand.shape, model.operand.shape
    fits = x.type is model.type and len(ours) == len(theirs) and all(map(call.guards.equal, ours, theirs))
    call.require(fits, f"{name} is {x.type}{list(ours)}, but must be {model.type}{list(theirs)}")
    return x.operand if ours == theirs else call.builder.expand(x.operand, theirs)


def typed(call: NodeCall, operands: Sequence[object], elements: Sequence[ElementType | None]) -> list[Typed]:
    """Some inputs, which must be tensors, with their types."""
    pairs = zip(operands, elements, strict=True)
    tensors = [Typed(x, element) for x, element in pairs if isinstance(x, MLOperand) and element is not None]
    call.require(len(tensors) == len(operands), "an input is not a tensor")
    return tensors


def ranked(call: NodeCall, name: str, x: MLOperand, least: int, most: int | None = None) -> tuple[Dim, ...]:
    """An input's shape, once its rank is seen to be from `least` to `most`."""
    ranks = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
    fits = x.rank >= least and (most is None or x.rank <= most)
    call.require(fits, f"{name} has shape {list(x.shape)}, but its rank must be {ranks}")
    return x.shape


def along(call: NodeCall, name: str, vector: MLOperand, x: MLOperand, axis: int) -> MLOperand:
    """An input with one value for each position along an axis of `x`, ready to broadcast to it."""
    ranked(call, f"the input that {name} applies to", x, axis + 1 if axis >= 0 else -axis)
    vector = shaped(call, name, vector, [x.shape[axis]])
    return call.builder.reshape(vector, replaced([1] * x.rank, axis, x.shape[axis]))


def narrow(call: NodeCall, x: MLOperand, axis: int, start: Dim, length: Dim) -> MLOperand:
    return call.builder.slice(x, replaced([0] * x.rank, axis, start), replaced(x.shape, axis, length))


def window(call: NodeCall, x: MLOperand, axis: int, start: MLOperand, length: Dim) -> MLOperand:
    """`narrow` from an int32 scalar that is data."""
    at = start if length == 1 else start + ramp(call, length, axis, x.rank)
    return call.builder.ext.gather(x, replaced(x.shape, axis, length), lambda *i: (*i[:axis], at, *i[axis + 1 :]))


def item_at(call: NodeCall, x: MLOperand, position: MLOperand) -> MLOperand:
    """`x[position]`, for an int32 scalar that is data and is not negative."""
    return call.builder.ext.gather(x, x.shape[1:], lambda *index: (position, *index))


def move_axis(call: NodeCall, x: MLOperand, source: int, destination: int) -> MLOperand:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return call.builder.transpose(x, permutation=order)


def channels_first(
    call: NodeCall, x: MLOperand, compute: Callable[[MLOperand], MLOperand], *, is_last: bool = True
) -> MLOperand:
    """Apply a function of [batch, channels, *space] to an image whose channels may be last, as are the result's."""
    ranked(call, "X", x, 2)
    channels = -1 if is_last else 1
    return move_axis(call, compute(move_axis(call, x, channels, 1)), 1, channels)


def is_float(x: MLOperand) -> bool:
    return x.data_type.startswith("float")


def refuse_minifloats(call: NodeCall, *, but: Container[int] = ()) -> None:
    """For a translation that would take their bits for integers, except in the inputs at the positions `but`."""
    for position, element in enumerate(call.input_types):
        if element is not None and element.is_minifloat and position not in but:
            call.refuse(f"the data type {element}")


def fractional(call: NodeCall, x: MLOperand) -> MLOperand:
    """Floats as they are, and integers as float64, the only float type that can hold them."""
    return x if is_float(x) else call.in_float64(x)


def widened(call: NodeCall, x: MLOperand) -> MLOperand:
    """float16 as float32, for arithmetic with numbers that float16 cannot hold."""
    return call.builder.cast(x, "float32") if x.data_type == "float16" else x


def biased(x: MLOperand, bias: MLOperand | None) -> MLOperand:
    return x if bias is None else x + bias


def biased_along(call: NodeCall, name: str, bias: MLOperand | None, x: MLOperand, axis: int) -> MLOperand:
    """`x` plus an optional input that has one value for each position along an axis."""
    return x if bias is None else x + along(call, name, bias, x, axis)


def check_range(call: NodeCall, x: MLOperand, low: Dim, high: Dim, what: str) -> None:
    """Have the run fail unless every element of the integers `x` is from `low` to `high` inclusive."""
    inside = (x >= call.scalar(low, x.data_type)) & (x <= call.scalar(high, x.data_type))
    call.check(inside, f"{what} is out of range")


def scalar_input(call: NodeCall, name: str, x: MLOperand) -> MLOperand:
    """An input that must have one element, with rank 0."""
    call.require(mlgraph.equal(math.prod(x.shape), 1), f"{name} has shape {list(x.shape)}, but must be a scalar")
    return call.builder.reshape(x, [])


def filled(call: NodeCall, value: Dim | float, like: MLOperand) -> MLOperand:
    """A number or a size as a scalar of another operand's data type."""
    return call.scalar(value, like.data_type)


def masked(call: NodeCall, keep: MLOperand, x: MLOperand, otherwise: float = 0) -> MLOperand:
    return call.builder.where(keep, x, filled(call, otherwise, x))


def resized(call: NodeCall, x: MLOperand, axis: int, length: Dim, padding: float = 0) -> MLOperand:
    """`x` cut, or padded at its end, to `length` along one axis."""
    return call.builder.ext.reindex(x, replaced(x.shape, axis, length), lambda *index: index, padding=padding)


def ramp(call: NodeCall, length: Dim, axis: int, rank: int, data_type: str = "int32") -> MLOperand:
    """0, 1, 2 and so on along one axis, ready to broadcast along the others."""
    steps = call.builder.ext.iota(replaced([1] * rank, axis, length), lambda *index: index[axis])
    return call.builder.cast(steps, data_type)


def single(call: NodeCall, name: str, x: MLOperand) -> Dim:
    """The one integer in an input that decides a shape."""
    return call.only(name, call.dims(x))


def pieces(call: NodeCall, what: str, count: Dim) -> range:
    """A range over a size, for work that is unrolled."""
    if (fixed := call.guards.fix(count)) > _MAX_PIECES:
        call.refuse(f"{what} of {fixed}, which is more than {_MAX_PIECES},")
    return range(fixed)


def as_matrices(call: NodeCall, a: MLOperand, b: MLOperand, multiply: Callable[..., MLOperand]) -> MLOperand:
    """A vector is a row on the left of a product and a column on the right, and the result lacks that axis."""
    builder, left, right = call.builder, ranked(call, "A", a, 1), ranked(call, "B", b, 1)
    product = multiply(
        builder.reshape(a, [1, *left]) if a.rank == 1 else a, builder.reshape(b, [*right, 1]) if b.rank == 1 else b
    )
    return builder.reshape(product, [*product.shape[:-2], *left[-2:-1], *right[1:][-1:]])
