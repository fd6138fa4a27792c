"""Fourier transforms, as products with constant bases, and the mel scale. Complex numbers are a last axis of 2."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from mlgraph import Dim, MLOperand, Weights
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import move_axis, narrow, ramp, ranked, resized, shaped, single, widened
from onnx_frontend.registry import translation
from onnx_frontend.types import Array
from onnx_frontend.values import Typed

# Longer transforms are made of shorter ones.
_MAX_DIRECT = 512
# The turns of a transform take 16 bytes an element, and those of a prime length up to four times as many.
_MAX_LENGTH = 2**24


def _turns(steps: Array, period: int, sign: int) -> Array:
    """The complex numbers that turn another by steps / period of a circle. Quarter turns are exact."""
    turns: Array = np.exp(steps % period * (sign * 2j * math.pi / period))
    for part in (turns.real, turns.imag):
        part[abs(part) < 1e-14] = 0
    return turns


def _as_matrices(factors: Array, data_type: str) -> Weights:
    """Complex [rows, columns] as [rows, 2, columns, 2]: what each part of a number gives to each part of a product."""
    real, imaginary = factors.real.astype(data_type), factors.imag.astype(data_type)
    return Weights(np.stack([np.stack([real, imaginary], -1), np.stack([-imaginary, real], -1)], 1))


@functools.lru_cache(maxsize=16)
def _basis(rows: int, columns: int, period: int, sign: int, data_type: str) -> Weights:
    """What each input contributes to each output."""
    return _as_matrices(_turns(np.outer(np.arange(rows), np.arange(columns)), period, sign), data_type)


def _times(call: NodeCall, x: MLOperand, factors: Weights) -> MLOperand:
    """Real or complex numbers, each multiplied by its own complex factor."""
    matrices = call.builder.ext.weights(factors)
    shape = [*(size for size in matrices.shape[:1] if size != 1), *matrices.shape[2:]]
    terms = (
        narrow(call, x, -1, k, 1) * call.builder.reshape(narrow(call, matrices, 1, k, 1), shape)
        for k in range(call.guards.fix(x.shape[-1]))
    )
    return functools.reduce(operator.add, terms)


def _transform(call: NodeCall, x: MLOperand, bins: int, sign: int) -> MLOperand:
    """The first `bins` terms of the transform of [..., length, 1 or 2], as [..., bins, 2]."""
    builder, batch = call.builder, x.shape[:-2]
    length, parts = map(call.guards.fix, x.shape[-2:])
    if length <= _MAX_DIRECT:
        basis = narrow(call, builder.ext.weights(_basis(length, bins, length, sign, x.data_type)), 1, 0, parts)
        y = builder.reshape(x, [*batch, 1, length * parts]) @ builder.reshape(basis, [length * parts, bins * 2])
        return builder.reshape(y, [*batch, bins, 2])
    short = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if short == 1:
        return narrow(call, _prime_transform(call, x, length, sign), -2, 0, bins)
    # Cooley and Tukey's split: transform the columns of a matrix, turn each element, and transform the rows.
    long = length // short
    y = _transform(call, move_axis(call, builder.reshape(x, [*batch, long, short, parts]), -3, -2), long, sign)
    y = _times(call, y, _basis(short, long, length, sign, x.data_type))
    y = move_axis(call, _transform(call, move_axis(call, y, -3, -2), short, sign), -3, -2)
    return narrow(call, builder.reshape(y, [*batch, length, 2]), -2, 0, bins)


def _prime_transform(call: NodeCall, x: MLOperand, length: int, sign: int) -> MLOperand:
    """Bluestein's method: a convolution with a chirp, by two transforms whose length is a power of two."""
    padded = 1 << (2 * length - 2).bit_length()
    chirp, spectrum = _chirp(length, padded, sign, x.data_type)
    y = _transform(call, resized(call, _times(call, x, chirp), -2, padded), padded, -1)
    return _times(call, _transform(call, _times(call, y, spectrum), length, 1), chirp)


@functools.lru_cache(maxsize=4)
def _chirp(length: int, padded: int, sign: int, data_type: str) -> tuple[Weights, Weights]:
    """The chirp, and the spectrum of its conjugate laid both ways round a circle, divided by that circle's length."""
    chirp = _turns(np.arange(length, dtype=np.int64) ** 2, 2 * length, sign)
    circle = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    return _as_matrices(chirp[None], data_type), _as_matrices(np.fft.fft(circle, norm="forward")[None], data_type)


def _length(call: NodeCall, name: str, given: MLOperand | None, default: Dim) -> int:
    length = call.guards.fix(default if given is None else single(call, name, given))
    call.require(length > 0, f"{name} is {length}, but must be positive")
    if length > _MAX_LENGTH:
        call.refuse(f"a transform of length {length}, which is more than {_MAX_LENGTH},")
    return length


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
    length = _length(call, "dft_length", dft_length, 2 * (size - 1) if is_half else size)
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
    length = _length(call, "frame_length", frame_length, default)
    step = call.guards.fix(single(call, "frame_step", frame_step))
    call.require(step > 0, f"frame_step is {step}, but must be positive")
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
