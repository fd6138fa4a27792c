"""DequantizePacked: GGUF's blocks of 32 weights, and its 2-bit blocks of 256."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import filled, narrow, shaped
from onnx_frontend.registry import translation
from onnx_frontend.values import Typed

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FLOAT4 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)


class _Blocks:
    """Decodes a uint8 tensor that has a row for each block into float32 [blocks, values]. `start` counts bytes."""

    def __init__(self, call: NodeCall, data: MLOperand) -> None:
        self._call = call
        self._data = data

    def fields(self, start: int, count: int, bits: int, run: int, repeat: int = 1) -> MLOperand:
        """`count` unsigned fields of `bits` each, every one given `repeat` times.

        They are packed in runs of `run` bytes: first the lowest field of each byte in a run, then the next, and so on.
        """
        builder, per_run = self._call.builder, run * 8 // bits
        shape = [self._data.shape[0], count * repeat]
        holders = builder.ext.reindex(
            self._data, shape, lambda block, k: (block, start + k // repeat // per_run * run + k // repeat % run)
        )
        shifts = builder.cast(builder.ext.iota(shape[1:], lambda k: k // repeat % per_run // run * bits), "uint8")
        shifted = builder.ext.apply("shift_right", holders, shifts)
        return builder.cast(builder.ext.apply("bit_and", shifted, filled(self._call, 2**bits - 1, shifted)), "float32")

    def nibbles(self, start: int) -> MLOperand:
        return self.fields(start, 32, 4, 16)

    def five_bits(self, start: int) -> MLOperand:
        return self.fields(start, 32, 1, 1) * 16 + self.nibbles(start + 4)

    def signed_bytes(self, start: int) -> MLOperand:
        signed = self._call.builder.ext.bitcast(narrow(self._call, self._data, 1, start, 32), "int8")
        return self._call.builder.cast(signed, "float32")

    def half(self, start: int) -> MLOperand:
        low, high = self.fields(start, 1, 8, 1), self.fields(start + 1, 1, 8, 1)
        return self.look_up(np.arange(2**16, dtype=np.uint16).view(np.float16), high * 256 + low)

    def look_up(self, table: object, codes: MLOperand) -> MLOperand:
        builder = self._call.builder
        return builder.gather(self._call.constant(np.array(table, np.float32)), builder.cast(codes, "int32"))


def _q2_k(blocks: _Blocks) -> MLOperand:
    scales = blocks.fields(0, 16, 8, 1, repeat=16)
    steps, floors = (blocks.look_up(part, scales) for part in reversed(np.divmod(np.arange(256), 16)))
    return blocks.half(80) * steps * blocks.fields(16, 256, 2, 32) - blocks.half(82) * floors


def _mxfp4(blocks: _Blocks) -> MLOperand:
    # The scales are halved and the values doubled, since float32 cannot hold the greatest scale.
    scales = blocks.look_up(2.0 ** np.arange(-128, 128), blocks.fields(0, 1, 8, 1))
    return scales * blocks.look_up(np.multiply(_FLOAT4, 2), blocks.nibbles(1))


# The weights and the bytes in a block, and how to decode it.
_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], MLOperand]]] = {
    "gguf:q4_0": (32, 18, lambda b: b.half(0) * (b.nibbles(2) - 8)),
    "gguf:q4_1": (32, 20, lambda b: b.half(0) * b.nibbles(4) + b.half(2)),
    "gguf:q5_0": (32, 22, lambda b: b.half(0) * (b.five_bits(2) - 16)),
    "gguf:q5_1": (32, 24, lambda b: b.half(0) * b.five_bits(4) + b.half(2)),
    "gguf:q8_0": (32, 34, lambda b: b.half(0) * b.signed_bytes(2)),
    "gguf:q8_1": (32, 36, lambda b: b.half(0) * b.signed_bytes(4)),
    "gguf:iq4_nl": (32, 18, lambda b: b.half(0) * b.look_up(_NONLINEAR, b.nibbles(2))),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:q2_k": (256, 84, _q2_k),
}


@translation("DequantizePacked", only={"format": list(_FORMATS)})
def dequantize_packed(call: NodeCall, x: MLOperand) -> Typed:
    name, shape = call.attribute("format"), call.attribute("shape")
    weights, length, decode = _FORMATS[name]
    call.require(shape and shape[-1] % weights == 0, f"shape is {shape}, but must end in a multiple of {weights}")
    element = types.from_code(call.attribute("output_dtype"))
    call.require(element.is_float, f"output_dtype is {element}, but must be a floating-point type")
    count = math.prod(shape) // weights
    data = call.builder.reshape(shaped(call, "x", x, [count * length]), [count, length])
    return Typed(call.builder.reshape(decode(_Blocks(call, data)), shape), element)
