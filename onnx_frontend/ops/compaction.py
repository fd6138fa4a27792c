"""Finds where the true elements of a mask are, with no scatter: each one is searched for among running totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.minifloats import with_number
from onnx_frontend.model import Node, Value
from onnx_frontend.ops.operands import ramp
from onnx_frontend.stages import intermediates, stage

WORD_BITS = 32
_INFINITY = 0x7F800000
# A search along a named length takes the steps that the next of these needs, so a few shaders serve all lengths.
_LENGTHS = (1 << 7, 1 << 13, 1 << 19, 1 << 31)


def count_then_select(
    node: Node, count: Callable[..., Any], select: Callable[..., Any], passed: Sequence[Value], *extra: str
) -> list[Node]:
    """Two stages. `count` gives what `counted` does and the `extra` values. `select` gets those, and the `passed`."""
    between = intermediates(node, "words", "totals", "count", *extra)
    return [
        stage(node, count, node.inputs, between),
        stage(node, select, [*between, *passed], node.outputs, needs_count=True),
    ]


def counted(call: NodeCall, mask: MLOperand) -> list[MLOperand]:
    """A vector of truth values as words of bits, the running totals of their bits, and the last of those."""
    words = in_words(call, mask)
    totals = call.builder.ext.scan(_bit_counts(call, words), "add", 0)
    return [words, totals, call.scalar(0, "int32") if 0 in totals.shape else totals[-1]]


def rounded(x: MLOperand) -> MLOperand:
    """A computed float16 may be held with more precision, which would tell apart values that are equal."""
    return x.astype("float32").astype("float16") if x.data_type == "float16" else x


def comparable(call: NodeCall, x: MLOperand) -> MLOperand:
    """Floats as bits, since a GPU may take a subnormal for zero. Both zeros give 0, and all NaNs one number."""
    if x.data_type not in ("float16", "float32"):
        return x
    builder = call.builder
    bits = builder.ext.bitcast(rounded(x).astype("float32"), "uint32")
    magnitude = with_number(builder, "bit_and", bits, 0x7FFFFFFF)
    return builder.where((magnitude < 1) | (magnitude > _INFINITY), magnitude.clip(max=_INFINITY + 1), bits)


def packed(call: NodeCall, flags: MLOperand) -> MLOperand:
    """A last axis of 32 truth values as the bits of a uint32, the first the lowest."""
    ext = call.builder.ext
    bits = ext.apply("shift_left", flags.astype("uint32"), ramp(call, WORD_BITS, 0, 1, "uint32"))
    return ext.reduce(bits, "add", [flags.rank - 1])


def in_words(call: NodeCall, mask: MLOperand) -> MLOperand:
    """The last axis of a mask as uint32 words, the last one filled up with zeros."""
    *lines, length = mask.shape
    shape = [*lines, (length + WORD_BITS - 1) // WORD_BITS, WORD_BITS]
    return packed(
        call, call.builder.ext.reindex(mask, shape, lambda *i: (*i[:-2], i[-2] * WORD_BITS + i[-1]), padding=0)
    )


def _bit_counts(call: NodeCall, words: MLOperand) -> MLOperand:
    """How many bits are set in each uint32, as int32. Fields of 2, 4 and 8 bits add up side by side."""

    def shifted(x: MLOperand, bits: int) -> MLOperand:
        return with_number(call.builder, "shift_right", x, bits)

    def only(x: MLOperand, mask: int) -> MLOperand:
        return with_number(call.builder, "bit_and", x, mask)

    pairs = words - only(shifted(words, 1), 0x55555555)
    fours = only(pairs, 0x33333333) + only(shifted(pairs, 2), 0x33333333)
    return shifted(only(fours + shifted(fours, 4), 0x0F0F0F0F) * 0x01010101, 24).astype("int32")


def taken(call: NodeCall, lines: MLOperand, positions: MLOperand) -> MLOperand:
    """From each line along the last axis, the elements at that line's positions, which are clamped."""
    shape = [*lines.shape[:-1], positions.shape[-1]]
    return call.builder.ext.gather(lines, shape, lambda *index: (*index[:-1], positions))


def first_above(call: NodeCall, totals: MLOperand, ranks: MLOperand) -> MLOperand:
    """For each rank, the position in its line of the first running total that exceeds it, given that one does."""
    length = call.guards.bucket(totals.shape[-1], _LENGTHS)
    return _bisected(call, ranks, length, lambda count: taken(call, totals, count - 1) <= ranks)


def set_bits(call: NodeCall, words: MLOperand, totals: MLOperand, count: Dim) -> MLOperand:
    """The int32 positions of the `count` set bits in a vector of words, whose bit counts run up to `totals`."""
    ext, ranks = call.builder.ext, ramp(call, count, 0, 1)
    at = first_above(call, totals, ranks)
    word, remaining = taken(call, words, at), taken(call, totals, at) - ranks

    def leaves_enough(skipped: MLOperand) -> MLOperand:
        return _bit_counts(call, ext.apply("shift_right", word, skipped.astype("uint32"))) >= remaining

    return at * WORD_BITS + _bisected(call, ranks, WORD_BITS, leaves_enough)


def _bisected(call: NodeCall, like: MLOperand, end: int, holds: Callable[[MLOperand], MLOperand]) -> MLOperand:
    """The greatest int32 below `end` that passes a test which all lesser ones pass too."""
    found = call.builder.expand(call.scalar(0, "int32"), like.shape)
    for bit in reversed(range(max(end - 1, 0).bit_length())):
        further = found + (1 << bit)
        found = call.builder.where(holds(further), further, found)
    return found
