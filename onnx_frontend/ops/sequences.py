"""Sequences and optionals. A sequence is a list that the host keeps, of tensors that stay where they are.

A graph holds a sequence only while that costs no shader for each position or length. Otherwise the graph ends, and
the operator's `on_sequence` handler works on the list.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from mlgraph import Dim, MLOperand
from onnx_frontend import types
from onnx_frontend.calls import ControlCall, NodeCall
from onnx_frontend.ops.generators import chosen_type
from onnx_frontend.ops.indices import positions
from onnx_frontend.ops.operands import move_axis, narrow, pieces, replaced, scalar_input, single, window
from onnx_frontend.ops.shape import sizes
from onnx_frontend.ops.slicing import joined, require_parts
from onnx_frontend.registry import on_sequence, translation
from onnx_frontend.tracing import size_names
from onnx_frontend.tracing.bodies import varying_in
from onnx_frontend.values import Operands, Pieces, Tensor, Tensors, Typed

# Each view of a split tensor may take a shader of its own, so a graph holds no more than this many.
_MAX_VIEWS = 8


def _sequence(call: NodeCall, items: tuple[MLOperand, ...] | Pieces) -> Operands:
    element = call.input_types[0]
    assert element is not None
    return Operands(items, element)


def _items(call: NodeCall | ControlCall, sequence: Operands | Tensors) -> tuple[Any, ...]:
    items = sequence.items
    if isinstance(call, NodeCall) and isinstance(items, Pieces) and call.guards.decide(items.length > _MAX_VIEWS):
        call.defer()
    return tuple(items)


def _position(call: NodeCall | ControlCall, position: Any, length: int, last: int) -> int:
    """A position from the front, at most `last`, which is also the default."""
    if isinstance(call, NodeCall) and position is not None and not call.builder.ext.is_constant(position):
        call.defer()
    index = last if position is None else call.only("position", call.integers(position))
    _require_inside(call, index, length, last)
    return index + length if index < 0 else index


def _require_inside(call: NodeCall | ControlCall, position: Dim, length: Dim, last: Dim) -> None:
    for holds in (last >= 0, position >= -length, position <= last):
        call.require(holds, f"position {position} is out of range for {length} tensors")


def _piece(call: NodeCall, items: Pieces, start: Dim, length: Dim) -> MLOperand:
    view = narrow(call, items.whole, items.axis, start, length)
    return view if items.keeps_axis else call.builder.reshape(view, replaced(view.shape, items.axis))


def _even_piece(call: NodeCall, items: Pieces, longest: Dim, position: Dim, count: Dim) -> MLOperand:
    start = position * longest
    rest = items.whole.shape[items.axis] - start
    is_full = position != count - 1 and call.guards.decide(rest >= longest)
    return _piece(call, items, start, longest if is_full else rest)


def _views(call: NodeCall, items: Pieces) -> list[MLOperand]:
    places = pieces(call, "a sequence length", items.length)
    if not isinstance(items.lengths, tuple):
        return [_even_piece(call, items, items.lengths, position, len(places)) for position in places]
    starts = itertools.accumulate([0, *items.lengths])
    return [_piece(call, items, start, length) for start, length in zip(starts, items.lengths, strict=False)]


def cut(call: NodeCall, x: MLOperand, axis: int, lengths: tuple[Dim, ...] | Dim, *, keeps_axis: bool) -> Pieces:
    return Pieces(x, axis, lengths, keeps_axis, functools.cache(functools.partial(_views, call)))


def _gathered(call: NodeCall, items: Pieces, longest: Dim, position: MLOperand) -> MLOperand:
    """The piece at a position that stays on the device."""
    whole, axis = items.whole, items.axis
    call.require(call.guards.equal(whole.shape[axis] % longest, 0), "the pieces differ in length")
    at = positions(call, scalar_input(call, "position", position), items.length, "position")
    piece = window(call, whole, axis, at * call.scalar(longest, "int32"), longest)
    return piece if items.keeps_axis else call.builder.reshape(piece, replaced(piece.shape, axis))


@translation("SequenceEmpty")
def sequence_empty(call: NodeCall) -> Operands:
    return Operands((), chosen_type(call))


@translation("SequenceConstruct")
def sequence_construct(call: NodeCall, *items: MLOperand) -> Operands:
    return _sequence(call, items)


@on_sequence("SequenceInsert")
@translation("SequenceInsert")
def sequence_insert(call: NodeCall | ControlCall, sequence: Operands | Tensors, item: Any, position: Any = None) -> Any:
    call.require(
        call.input_types[1] is sequence.type, f"a sequence of {sequence.type} cannot hold {call.input_types[1]}"
    )
    items = _items(call, sequence)
    at = _position(call, position, len(items), len(items))
    return sequence._replace(items=(*items[:at], item, *items[at:]))


@on_sequence("SequenceErase")
@translation("SequenceErase")
def sequence_erase(call: NodeCall | ControlCall, sequence: Operands | Tensors, position: Any = None) -> Any:
    items = _items(call, sequence)
    at = _position(call, position, len(items), len(items) - 1)
    return sequence._replace(items=items[:at] + items[at + 1 :])


@on_sequence("SequenceAt")
@translation("SequenceAt")
def sequence_at(call: NodeCall | ControlCall, sequence: Operands | Tensors, position: Any) -> Typed | Tensor:
    items = sequence.items
    if isinstance(call, NodeCall) and isinstance(items, Pieces) and not isinstance(items.lengths, tuple):
        if varying_in(call, position):
            return Typed(_gathered(call, items, items.lengths, position), sequence.type)
        at = single(call, "position", position)
        _require_inside(call, at, items.length, items.length - 1)
        at = at + items.length if call.guards.decide(at < 0) else at
        return Typed(_even_piece(call, items, items.lengths, at, items.length), sequence.type)
    item = items[_position(call, position, len(items), len(items) - 1)]
    return item if isinstance(item, Tensor) else Typed(item, sequence.type)


@on_sequence("SequenceLength")
@translation("SequenceLength")
def sequence_length(call: NodeCall | ControlCall, sequence: Operands | Tensors) -> MLOperand | Tensor:
    items = sequence.items
    if isinstance(call, NodeCall):
        return call.scalar(items.length if isinstance(items, Pieces) else len(items), "int64")
    return Tensor(np.array(len(items), np.int64), types.INT64, item_names=("length",))


@on_sequence("ConcatFromSequence")
@translation("ConcatFromSequence")
def concat_from_sequence(call: NodeCall | ControlCall, sequence: Operands | Tensors) -> Typed | Tensor:
    axis, is_new = call.attribute("axis"), call.choice("new_axis", (0, 1))
    if isinstance(call, NodeCall) and isinstance(rows := sequence.items, Pieces) and not rows.keeps_axis:
        return Typed(_rejoined(call, rows, axis, is_new), sequence.type)
    items = _items(call, sequence)
    call.require(items, "the sequence is empty")
    if isinstance(call, ControlCall):
        return _joined_on_host(call, items, axis, is_new)
    if is_new:
        axis = call.axis(axis, items[0].rank + 1)
        items = tuple(call.builder.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]]) for x in items)
    return Typed(joined(call, items, axis), sequence.type)


def _rejoined(call: NodeCall, rows: Pieces, axis: int, is_new: bool) -> MLOperand:
    """Pieces of one row each are joined by a view of their whole."""
    call.require(rows.length > 0, "the sequence is empty")
    axis = call.axis(axis, rows.whole.rank - (not is_new))
    x = move_axis(call, rows.whole, rows.axis, axis)
    return x if is_new else x.reshape([*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]])


def _joined_on_host(call: ControlCall, items: tuple[Tensor, ...], axis: int, is_new: bool) -> Tensor:
    """Like `joined`, it leaves out empty tensors whose other sizes may not match."""
    axis = call.axis(axis, len(items[0].data.shape) + is_new)
    items = items if is_new else tuple(x for x in items if 0 not in x.data.shape) or items
    shapes = dict.fromkeys(x.data.shape for x in items)
    others = {(len(shape), *shape[:axis], *shape[axis + (not is_new) :]) for shape in shapes}
    call.require(len(others) == 1, f"tensors of the shapes {list(shapes)[:4]} cannot be joined along axis {axis}")
    array = (np.stack if is_new else np.concatenate)([call.array(x) for x in items], axis)
    names = list(size_names.axis_names(items[0]))
    names[axis : axis + (not is_new)] = [f"{call.node.name}[{axis}]"]
    return Tensor(items[0].type.carried(array), items[0].type, axis_names=tuple(names), is_fresh=True)


@translation("SplitToSequence")
def split_to_sequence(call: NodeCall, x: MLOperand, split: MLOperand | None = None) -> Operands:
    axis, keeps_axis = call.axis(call.attribute("axis"), x.rank), call.attribute("keepdims") or split is not None
    lengths: tuple[Dim, ...] | Dim
    if split is not None and split.rank:
        pieces(call, "a sequence length", split.shape[0])
        lengths = tuple(sizes(call, "split", split))
        require_parts(call, x, axis, lengths)
    else:
        lengths = 1 if split is None else single(call, "split", split)
        call.require(lengths > 0, f"split is {lengths}, but must be positive")
        # ONNX would ignore keepdims here. onnxruntime does not, and PyTorch exports unbind that way.
        if not call.attribute("keepdims") and call.guards.equal(lengths, 1):
            lengths, keeps_axis = 1, False
    return _sequence(call, cut(call, x, axis, lengths, keeps_axis=keeps_axis))


@on_sequence("Optional")
@translation("Optional")
def optional(call: NodeCall | ControlCall, x: Any = None) -> Any:
    call.ignore("type")
    return x


@translation("OptionalHasElement")
def optional_has_element(call: NodeCall, x: MLOperand | Operands | None = None) -> MLOperand:
    return call.scalar(int(x is not None), "uint8")


@on_sequence("OptionalGetElement")
@translation("OptionalGetElement")
def optional_get_element(call: NodeCall | ControlCall, x: Any) -> Any:
    call.require(x is not None, "the optional is empty")
    return x
