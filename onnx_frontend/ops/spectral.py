"""Fourier transforms, as products with constant bases, and the mel scale. Complex numbers are a last axis of 2."""

from __future__ import annotations

import functools
import math

import numpy as np

from mlgraph import MLOperand, Weights
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import move_axis, narrow, ramp, ranked, resized, shaped, single, widened
from onnx_frontend.registry import translation
from onnx_frontend.types import Array
from onnx_frontend.values import Typed

# Longer transforms are split into two shorter ones, where their length has factors.
_MAX_DIRECT = 512
_MAX_PRIME = 4096


def _turns(steps: Array, period: int, sign: int) -> Array:
    """The matrices [..., 2, 2] that turn a complex number by steps / period of a circle. Quarter turns are exact."""
    angles = np.arange(period) * (2 * math.pi / period)
    cosines, sines = (np.where(abs(x) < 1e-14, 0, x) for x in (np.cos(angles), sign * np.sin(angles)))
    return np.stack([cosines, sines, -sines, cosines], -1).reshape(period, 2, 2).take(steps % period, 0)


@functools.lru_cache(maxsize=16)
def _basis(rows: int, columns: int, period: int, sign: int, data_type: str) -> Weights:
    """[rows, 2, columns, 2]: what each input contributes to each output."""
    matrices = _turns(np.outer(np.arange(rows), np.arange(columns)), period, sign)
    return Weights(np.ascontiguousarray(matrices.swapaxes(1, 2), data_type))


def _transform(call: NodeCall, x: MLOperand, bins: int, sign: int) -> MLOperand:
    """The first `bins` terms of the transform of [..., length, 1 or 2], as [..., bins, 2]."""
    builder, batch = call.builder, x.shape[:-2]
    length, parts = map(call.guards.fix, x.shape[-2:])
    short = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if length <= _MAX_DIRECT or short == 1:
        if length > _MAX_PRIME:
            call.refuse(f"a transform whose length has the prime factor {length}, which is above {_MAX_PRIME},")
        basis = narrow(call, builder.ext.weights(_basis(length, bins, length, sign, x.data_type)), 1, 0, parts)
        y = builder.reshape(x, [*batch, 1, length * parts]) @ builder.reshape(basis, [length * parts, bins * 2])
        return builder.reshape(y, [*batch, bins, 2])
    # Cooley and Tukey's split: transform the columns of a matrix, turn each element, and transform the rows.
    long = length // short
    y = _transform(call, move_axis(call, builder.reshape(x, [*batch, long, short, parts]), -3, -2), long, sign)
    turns = builder.ext.weights(_basis(short, long, length, sign, x.data_type))
    first, second = (
        narrow(call, y, -1, k, 1) * builder.reshape(narrow(call, turns, 1, k, 1), y.shape[-3:]) for k in (0, 1)
    )
    y = move_axis(call, _transform(call, move_axis(call, first + second, -3, -2), short, sign), -3, -2)
    return narrow(call, builder.reshape(y, [*batch, length, 2]), -2, 0, bins)


def _signal(call: NodeCall, x: MLOperand) -> tuple[MLOperand, bool]:
    """The input, and whether it is real."""
    parts = call.guards.fix(ranked(call, "the signal", x, 2)[-1])
    call.require(parts in (1, 2), f"the signal has shape {list(x.shape)}, but its last size must be 1 or 2")
    return widened(call, x), parts == 1


def _forward(call: NodeCall, x: MLOperand, length: int, is_real: bool) -> MLOperand:
    one_sided = call.attribute("onesided")
    call.require(is_real or not one_sided, "a one-sided transform needs a real signal")
    return _transform(call, x, length // 2 + 1 if one_sided else length, -1)


@translation("DFT")
def dft(call: NodeCall, x: MLOperand, dft_length: MLOperand | None = None, axis: MLOperand | None = None) -> MLOperand:
    x, is_real = _signal(call, x)
    given = call.attribute("axis") if call.opset < 20 else -2 if axis is None else single(call, "axis", axis)
    along = call.axis(call.guards.fix(given), x.rank)
    call.require(along < x.rank - 1, "the axis may not be the last, which holds the parts of complex numbers")
    inverse, size = call.attribute("inverse"), x.shape[along]
    is_half = inverse and call.attribute("onesided")
    default = 2 * (size - 1) if is_half else size
    length = call.guards.fix(default if dft_length is None else single(call, "dft_length", dft_length))
    call.require(length > 0, f"the transform's length is {length}, but must be positive")
    x = resized(call, move_axis(call, x, along, -2), -2, length)
    if is_half:
        call.require(not is_real, "a one-sided inverse needs a complex signal")
        # Each bin also stands for its mirror image, but for the first and the middle one.
        bins = ramp(call, length, 0, 2, x.data_type)
        x *= call.builder.sign(bins) + call.builder.sign(length - 2 * bins)
    y = _transform(call, x, length, 1) / length if inverse else _forward(call, x, length, is_real)
    return move_axis(call, narrow(call, y, -1, 0, 1) if is_half else y, -2, along)


@translation("STFT")
def stft(
    call: NodeCall,
    x: MLOperand,
    frame_step: MLOperand,
    window: MLOperand | None = None,
    frame_length: MLOperand | None = None,
) -> MLOperand:
    builder = call.builder
    # Some exporters leave out a real signal's last axis.
    x, is_real = _signal(call, builder.reshape(x, [*x.shape, 1]) if x.rank == 2 else x)
    batch, samples, parts = ranked(call, "signal", x, 3, 3)
    default = samples if window is None else ranked(call, "window", window, 1, 1)[0]
    length = call.guards.fix(default if frame_length is None else single(call, "frame_length", frame_length))
    step = call.guards.fix(single(call, "frame_step", frame_step))
    call.require(min(length, step) > 0, f"frame_length is {length} and frame_step is {step}, but both must be positive")
    call.require(samples >= length, f"the signal has {samples} samples, which is fewer than a frame's {length}")
    shape = [batch, (samples - length) // step + 1, length, parts]
    frames = builder.ext.reindex(x, shape, lambda item, frame, sample, part: (item, frame * step + sample, part))
    if window is not None:
        frames *= builder.reshape(widened(call, shaped(call, "window", window, [length])), [length, 1])
    return _forward(call, frames, length, is_real)


@translation("MelWeightMatrix")
def mel_weight_matrix(call: NodeCall, *inputs: MLOperand) -> Typed:
    bands, length, rate, low, high = (call.array(x).item() for x in inputs)
    call.require(min(bands, length, rate) > 0, "num_mel_bins, dft_length and sample_rate must be positive")
    call.require(0 <= low <= high <= rate / 2, f"the edges {low} and {high} must be in order, from 0 to {rate / 2} Hz")
    call.require(bands * length <= 2**28, f"{bands} bands of a transform of length {length} are too many")
    mels = np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2, endpoint=False)
    edges = (length + 1) * 700 * np.expm1(mels) // rate
    starts, peaks, ends, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(length // 2 + 1)[:, None]
    widths = np.maximum(np.where(bins < peaks, peaks - starts, ends - peaks), 1)
    element = types.from_code(call.attribute("output_datatype"))
    return Typed(call.constant(np.maximum(1 - abs(bins - peaks) / widths, 0).astype(element.numpy)), element)
