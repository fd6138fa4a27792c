"""The caches of keys and values, [batch, heads, tokens, width], that onnxruntime's attention operators keep."""

from __future__ import annotations

import math

from attrs import frozen

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend import minifloats, types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import filled, masked, ramp, ranked, replaced, resized, shaped, widened
from onnx_frontend.ops.packed_weights import unpacked
from onnx_frontend.types import ElementType

QUANTIZATIONS = ("NONE", "PER_TENSOR", "PER_CHANNEL")
# The types that hold a quantised cache of each width. Two 4-bit levels share a uint8, and each is stored plus 8.
_HOLDERS = {8: (types.INT8, types.FLOAT8E4M3FN), 4: (types.UINT8,)}


@frozen
class Encoding:
    """How a cache holds its values: as they are, or in steps of `scale`."""

    element: ElementType
    scale: MLOperand | None = None

    def encode(self, call: NodeCall, x: MLOperand) -> MLOperand:
        if self.scale is None:
            return x
        builder, steps = call.builder, widened(call, x) / self.scale
        if self.element is types.INT8:
            return builder.ext.quantize(steps, "int8")
        if self.element is not types.UINT8:
            return minifloats.encode(builder, steps, self.element.numpy)
        levels = builder.ext.quantize(steps, "uint8", zero_point=call.scalar(8, "uint8"), limits=(0, 15))

        def every_other(first: int) -> MLOperand:
            return builder.ext.reindex(
                levels, replaced(x.shape, 3, x.shape[3] // 2), lambda *i: (*i[:3], 2 * i[3] + first)
            )

        return every_other(0) + every_other(1) * 16

    def decode(self, call: NodeCall, x: MLOperand, data_type: str) -> MLOperand:
        if self.scale is None:
            return x
        builder = call.builder
        if self.element is types.UINT8:
            steps = builder.cast(unpacked(call, "the cache", x, 4), "float32") - 8
        else:
            steps = builder.cast(types.as_numbers(builder, x, self.element), "float32")
        return builder.cast(steps * self.scale, data_type)


def encoding(
    call: NodeCall, which: str, element: ElementType | None, scale: MLOperand | None, new: MLOperand
) -> Encoding:
    """The encoding of the keys (`which` is "k") or values ("v"). `element` is the type of the past, if any."""
    kind, bits = call.attribute(f"{which}_quant_type", "NONE"), call.attribute("kv_cache_bit_width", 0)
    if kind == "NONE":
        own = types.BY_NUMPY[new.data_type]
        call.require(element in (None, own), f"the cache is {element}, but without {which}_quant_type must be {own}")
        return Encoding(own)
    if scale is None:
        call.fail(f"{which}_quant_type is {kind}, which needs {which}_scale")
    call.require(bits in _HOLDERS, f"kv_cache_bit_width is {bits}, but must be 4 or 8")
    call.require(element in (None, *_HOLDERS[bits]), f"a cache of {bits} bits cannot be {element}")
    _, heads, _, width = new.shape
    call.require(mlgraph.equal(width * bits % 8, 0), f"heads of size {width} do not fill whole bytes")
    shape = [] if kind == "PER_TENSOR" else [heads, 1, width]
    complaint = f"{which}_scale has shape {list(scale.shape)}, but for {kind} must have {math.prod(shape)} values"
    call.require(mlgraph.equal(math.prod(scale.shape), math.prod(shape)), complaint)
    return Encoding(element or _HOLDERS[bits][0], call.builder.reshape(scale, shape))


def capacity(call: NodeCall, past: MLOperand, new: MLOperand) -> Dim:
    """How many tokens a cache holds, once its other sizes are seen to be those of the new tokens."""
    return shaped(call, "the cache", past, replaced(new.shape, 2, ranked(call, "the cache", past, 4, 4)[2])).shape[2]


def check_room(call: NodeCall, tokens: Dim, room: Dim) -> None:
    if call.guards.decide(tokens > room):
        call.fail(f"the cache is full: it holds {call.guards.fix(room)} tokens")


def joined(
    call: NodeCall,
    past: MLOperand,
    cached: MLOperand,
    new: MLOperand,
    added: MLOperand,
    length: Dim,
    dropped: MLOperand | None = None,
) -> MLOperand:
    """`length` rows: the first `cached` of `past`, the first `added` of `new`, and zeros, less the first `dropped`.

    Each count is a scalar or has one value for each sequence.
    """
    builder, shape, rows = call.builder, replaced(new.shape, 2, length), ramp(call, length, 2, 4)

    def taken(x: MLOperand, at: MLOperand) -> MLOperand:
        return builder.ext.gather(x, shape, lambda item, head, _, column: (item, head, at, column))

    past = builder.expand(past, replaced(shape, 2, past.shape[2]))
    rows = rows if dropped is None else rows + dropped
    old = resized(call, past, 2, length) if dropped is None else taken(past, rows)
    steps = rows - cached
    rest = filled(call, 0, old) if new.shape[2] == 0 else masked(call, steps < added, taken(new, steps))
    return builder.where(steps < 0, old, rest)


def evicted(call: NodeCall, tokens: MLOperand, room: Dim, window: int) -> MLOperand:
    """How many of a sequence's tokens a sliding cache has let go. Whenever it is full, it keeps just one window."""
    at_once = filled(call, room - window + 1, tokens)
    return (call.builder.relu(tokens - filled(call, room, tokens)) + at_once - 1) / at_once * at_once
