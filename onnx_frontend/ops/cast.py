"""Changes of data type."""

from __future__ import annotations

from mlgraph import MLOperand
from onnx_frontend import minifloats, types
from onnx_frontend.calls import NodeCall
from onnx_frontend.registry import translation
from onnx_frontend.types import ElementType
from onnx_frontend.values import Typed


@translation("Cast", "CastLike")
def cast(call: NodeCall, x: MLOperand, like: MLOperand | None = None) -> MLOperand | Typed:
    saturate, round_mode = call.attribute("saturate", 1), call.choice("round_mode", ("up", "down", "nearest"), "up")
    target = call.output_types[0] or types.from_code(call.attribute("to"))
    if target is call.input_types[0]:
        return x
    x = types.as_numbers(call.builder, x, call.input_types[0])
    if target.is_minifloat:
        return Typed(minifloats.encode(call.builder, x, target.numpy, saturate=saturate, round_mode=round_mode), target)
    return Typed(types.convert(call.builder, x, target), target)


@translation("BitCast")
def bit_cast(call: NodeCall, x: MLOperand) -> MLOperand | Typed:
    source, target = call.input_types[0], types.from_code(call.attribute("to"))
    assert source is not None
    call.require(source.bits == target.bits, f"{source} and {target} differ in width")
    if source is target:
        return x
    if target is types.BOOL:
        return Typed(types.convert(call.builder, x, target), target)
    if source.bits == 16:
        return Typed(_from_16_bits(call, _to_16_bits(call, x, source), target), target)
    return Typed(call.builder.ext.bitcast(x, target.carrier), target)


def _to_16_bits(call: NodeCall, x: MLOperand, source: ElementType) -> MLOperand:
    """The bits of a 16-bit type, as the low half of a uint32."""
    if source is types.FLOAT16:
        call.refuse("BitCast from float16")
    bits = call.builder.ext.bitcast(x, "uint32")
    return bits / 0x10000 if source is types.BFLOAT16 else types.convert(call.builder, bits, types.UINT16)


def _from_16_bits(call: NodeCall, bits: MLOperand, target: ElementType) -> MLOperand:
    if target is types.FLOAT16:
        call.refuse("BitCast to float16")
    return call.builder.ext.bitcast(bits * 0x10000, "float32") if target is types.BFLOAT16 else bits
