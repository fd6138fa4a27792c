"""Language models' weights of a few bits each. They stay packed on the device, and kernels decode what they load."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mlgraph import Dim, MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.indices import positions
from onnx_frontend.ops.operands import (
    as_matrices,
    biased_along,
    check_range,
    filled,
    narrow,
    ranked,
    replaced,
    shaped,
)
from onnx_frontend.ops.quantize_linear import in_blocks

# `accuracy_level` names the coarsest type to which activations may be rounded.
_INT8_ACCURACY = 4
# What bitsandbytes' codes stand for: FP4, and NF4, whose values are quantiles of a normal distribution.
_BNB4_VALUES = (
    [sign * size / 12 for sign in (1, -1) for size in (0, 0.0625, 8, 12, 4, 6, 2, 3)],
    [
        -1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0,
        0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
    ],
)  # fmt: skip


def unpacked(call: NodeCall, name: str, packed: MLOperand, bits: int) -> MLOperand:
    """An input with each byte split into fields of `bits`, lowest first, along its last axis."""
    builder = call.builder
    call.require(packed.data_type == "uint8", f"{name} is {packed.data_type}, but must be uint8")
    if bits == 8:
        return packed
    shape = replaced(packed.shape, -1, packed.shape[-1] * (per_byte := 8 // bits))
    if bits == 4 and (weights := builder.ext.weights_of(packed)) is not None:
        # Flat, so that an embedding table that is also the output projection is uploaded once.
        return builder.reshape(
            builder.ext.weights(weights.reinterpreted("uint4", [2 * math.prod(weights.shape)])), shape
        )
    holders = builder.ext.reindex(packed, shape, lambda *index: (*index[:-1], index[-1] // per_byte))
    shifts = builder.cast(builder.ext.iota(shape[-1:], lambda field: field % per_byte * bits), "uint8")
    return builder.ext.apply(
        "bit_and", builder.ext.apply("shift_right", holders, shifts), filled(call, 2**bits - 1, packed)
    )


def _rows(call: NodeCall, name: str, x: MLOperand, rows: int, length: int) -> MLOperand:
    """A table as a matrix, since older files store it flat."""
    complaint = f"{name} has shape {list(x.shape)}, but must have {rows} rows of {length}"
    call.require(call.guards.equal(math.prod(x.shape), rows * length), complaint)
    return call.builder.reshape(x, [rows, length])


def _sizes(call: NodeCall) -> tuple[int, int, int]:
    depth, width, block = call.attribute("K"), call.attribute("N"), call.attribute("block_size")
    call.require(block >= 16 and block.bit_count() == 1, f"block_size is {block}, but must be a power of 2 from 16")
    return depth, width, block


@microsoft("MatMulNBits", only={"bits": [2, 4, 8], "weight_prepacked": [0]})
def matmul_n_bits(
    call: NodeCall,
    a: MLOperand,
    b: MLOperand,
    scales: MLOperand,
    zero_points: MLOperand | None,
    g_idx: MLOperand | None,
    bias: MLOperand | None,
) -> MLOperand:
    builder, bits = call.builder, call.attribute("bits", 4)
    depth, width, block = _sizes(call)
    blocks = -(-depth // block)
    packed = _rows(call, "B", b, width, blocks * block * bits // 8)
    levels = builder.transpose(narrow(call, unpacked(call, "B", packed, bits), 1, 0, depth))

    def spread(name: str, table: MLOperand) -> MLOperand:
        table = builder.transpose(_rows(call, name, table, width, blocks))
        if g_idx is None:
            return in_blocks(call, name, table, levels, 0, block)
        check_range(call, g_idx, 0, blocks - 1, "g_idx")
        return builder.gather(table, narrow(call, g_idx, 0, 0, depth))

    if zero_points is not None and zero_points.data_type == "uint8":
        packed = _rows(call, "zero_points", zero_points, width, -(-blocks * bits // 8))
        zero_points = narrow(call, unpacked(call, "zero_points", packed, bits), 1, 0, blocks)
    zero = filled(call, 2 ** (bits - 1), scales) if zero_points is None else spread("zero_points", zero_points)
    weights = builder.ext.dequantize(levels, spread("scales", scales), zero_point=zero)
    may_round = call.attribute("accuracy_level", 0) == _INT8_ACCURACY and call.trace.rounds_activations
    y = as_matrices(call, a, weights, builder.ext.matmul_low_precision if may_round else builder.matmul)
    return biased_along(call, "bias", bias, y, -1)


@microsoft("MatMulBnb4", only={"quant_type": range(len(_BNB4_VALUES))})
def matmul_bnb4(call: NodeCall, a: MLOperand, b: MLOperand, absmax: MLOperand) -> MLOperand:
    """B is [N, K], flattened before it is cut into blocks, and the high half of each byte comes first."""
    call.ignore("training_mode")  # it only concerns gradients
    builder, (depth, width, block) = call.builder, _sizes(call)

    def matrix(x: MLOperand, locate: Callable[[Dim], tuple[Dim, Dim]]) -> MLOperand:
        return builder.ext.reindex(x, [depth, width], lambda k, n: locate(n * depth + k))

    pairs = unpacked(call, "B", _rows(call, "B", b, 1, count := -(-width * depth // 2)), 4)
    codes = matrix(builder.reshape(pairs, [count, 2]), lambda at: (at // 2, 1 - at % 2))
    scales = matrix(_rows(call, "absmax", absmax, 1, -(-width * depth // block)), lambda at: (0, at // block))
    values = call.constant(np.array(_BNB4_VALUES[call.attribute("quant_type")], absmax.data_type))
    weights = builder.ext.gather(values, codes.shape, lambda *_: [builder.cast(codes, "int32")]) * scales
    return as_matrices(call, a, weights if call.attribute("transB", 1) else builder.transpose(weights), builder.matmul)


@microsoft("GatherBlockQuantized", only={"bits": [2, 4, 8]})
def gather_block_quantized(
    call: NodeCall, data: MLOperand, indices: MLOperand, scales: MLOperand, zero_points: MLOperand | None
) -> MLOperand:
    builder, rank, bits = call.builder, len(ranked(call, "data", data, 1)), call.attribute("bits", 4)
    axis, blocked = (
        call.axis(call.attribute("gather_axis", 0), rank),
        call.axis(call.attribute("quantize_axis", 1), rank),
    )
    block, zero = call.attribute("block_size", 128), None
    call.require(block > 0, f"block_size is {block}, but must be positive")
    if data.data_type == "uint8":
        data, zero = unpacked(call, "data", data, bits), filled(call, 2 ** (bits - 1), scales)
        if zero_points is not None:
            zero_points = narrow(call, unpacked(call, "zero_points", zero_points, bits), -1, 0, scales.shape[-1])
    shape = replaced(data.shape, axis, *indices.shape)
    indices = builder.reshape(positions(call, indices, data.shape[axis]), [*indices.shape, *[1] * (rank - 1 - axis)])

    def gathered(name: str, table: MLOperand, step: int) -> MLOperand:
        def locate(*index: Dim) -> list[Dim | MLOperand]:
            at: list[Dim | MLOperand] = [*index[:axis], indices, *index[len(shape) - (rank - 1 - axis) :]]
            position = at[blocked]
            at[blocked] = position / step if isinstance(position, MLOperand) else position // step
            return at

        table = shaped(call, name, table, replaced(data.shape, blocked, (data.shape[blocked] + step - 1) // step))
        return builder.ext.gather(table, shape, locate)

    zero = zero if zero_points is None else gathered("zero_points", zero_points, block)
    return builder.ext.dequantize(gathered("data", data, 1), gathered("scales", scales, block), zero_point=zero)
