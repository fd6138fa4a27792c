"""Sequences and optionals. A sequence is a list that the host keeps, of tensors that stay where they are.

The operators that only rearrange such a list work on traced sequences and on concrete ones.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import ControlCall, NodeCall
from onnx_frontend.ops.generators import chosen_type
from onnx_frontend.ops.operands import narrow, pieces, replaced
from onnx_frontend.ops.shape import sizes
from onnx_frontend.ops.slicing import joined, parts
from onnx_frontend.registry import on_sequence, translation
from onnx_frontend.values import Operands, Tensor, Tensors, Typed


def _sequence(call: NodeCall, items: list[MLOperand]) -> Operands:
    element = call.input_types[0]
    assert element is not None
    return Operands(tuple(items), element)


def _position(call: NodeCall | ControlCall, position: Any, length: int, last: int) -> int:
    """A position from the front, at most `last`, which is also the default."""
    index = last if position is None else call.only("position", call.integers(position))
    call.require(-length <= index <= last and last >= 0, f"position {index} is out of range for {length} tensors")
    return index + length if index < 0 else index


@translation("SequenceEmpty")
def sequence_empty(call: NodeCall) -> Operands:
    return Operands((), chosen_type(call))


@translation("SequenceConstruct")
def sequence_construct(call: NodeCall, *items: MLOperand) -> Operands:
    return _sequence(call, list(items))


@on_sequence("SequenceInsert")
@translation("SequenceInsert")
def sequence_insert(call: NodeCall | ControlCall, sequence: Operands | Tensors, item: Any, position: Any = None) -> Any:
    call.require(
        call.input_types[1] is sequence.type, f"a sequence of {sequence.type} cannot hold {call.input_types[1]}"
    )
    at = _position(call, position, len(sequence.items), len(sequence.items))
    return sequence._replace(items=(*sequence.items[:at], item, *sequence.items[at:]))


@on_sequence("SequenceErase")
@translation("SequenceErase")
def sequence_erase(call: NodeCall | ControlCall, sequence: Any, position: Any = None) -> Any:
    at = _position(call, position, len(sequence.items), len(sequence.items) - 1)
    return sequence._replace(items=sequence.items[:at] + sequence.items[at + 1 :])


@on_sequence("SequenceAt")
@translation("SequenceAt")
def sequence_at(call: NodeCall | ControlCall, sequence: Operands | Tensors, position: Any) -> Typed | Tensor:
    item = sequence.items[_position(call, position, len(sequence.items), len(sequence.items) - 1)]
    return item if isinstance(item, Tensor) else Typed(item, sequence.type)


@on_sequence("SequenceLength")
@translation("SequenceLength")
def sequence_length(call: NodeCall | ControlCall, sequence: Operands | Tensors) -> MLOperand | Tensor:
    if isinstance(call, NodeCall):
        return call.scalar(len(sequence.items), "int64")
    return Tensor(np.array(len(sequence.items), np.int64), types.INT64, item_names=("length",))


@translation("ConcatFromSequence")
def concat_from_sequence(call: NodeCall, sequence: Operands) -> Typed:
    items, axis = sequence.items, call.attribute("axis")
    call.require(items, "the sequence is empty")
    if call.choice("new_axis", (0, 1)):
        axis = call.axis(axis, items[0].rank + 1)
        items = tuple(call.builder.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]]) for x in items)
    return Typed(joined(call, items, axis), sequence.type)


@translation("SplitToSequence")
def split_to_sequence(call: NodeCall, x: MLOperand, split: MLOperand | None = None) -> Operands:
    axis, keeps_axis = call.axis(call.attribute("axis"), x.rank), call.attribute("keepdims") or split is not None
    if split is not None and split.rank:
        pieces(call, "a sequence length", split.shape[0])
        return _sequence(call, parts(call, x, axis, sizes(call, "split", split)))
    longest, whole = 1 if split is None else call.dims(split)[0], x.shape[axis]
    call.require(longest > 0, f"split is {longest}, but must be positive")
    places = pieces(call, "a sequence length", (whole + longest - 1) // longest)
    items = [narrow(call, x, axis, k * longest, longest if k < places[-1] else whole - k * longest) for k in places]
    return _sequence(call, items if keeps_axis else [call.builder.reshape(i, replaced(x.shape, axis)) for i in items])


@translation("Optional")
def optional(call: NodeCall, x: MLOperand | Operands | None = None) -> MLOperand | Operands | None:
    call.ignore("type")
    return x


@translation("OptionalHasElement")
def optional_has_element(call: NodeCall, x: MLOperand | Operands | None = None) -> MLOperand:
    return call.scalar(int(x is not None), "uint8")


@translation("OptionalGetElement")
def optional_get_element(call: NodeCall, x: MLOperand | Operands | None) -> MLOperand | Operands | None:
    call.require(x is not None, "the optional is empty")
    return x
