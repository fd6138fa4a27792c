"""Sound files as a model's inputs. A tensor's shape tells its layout. The libraries are imported on first use."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnx_frontend import types
from onnx_frontend.cli.common import terminal
from onnx_frontend.cli.common.status import UsageError
from onnx_frontend.model import Value
from onnx_frontend.types import Array

SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".mp3")


def read(path: Path, value: Value, shape: Sequence[int | str | None] | None, sample_rate: int | None) -> Array:
    """A sound file as the input `value`. Says on standard error what it did to make it fit."""
    shape = [1, None] if shape is None else shape
    sizes = [size if isinstance(size, int) else 1 for size in shape]
    # The first of several axes is the batch, so time is the last other one that is open, or else the longest.
    open_axes = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    is_fixed = max(sizes, default=1) > 2 and open_axes in ([], [0])
    time = int(np.argmax(sizes)) if is_fixed else max(open_axes, default=len(shape))
    others = [size for axis, size in enumerate(sizes) if axis != time and size != 1]
    if time == len(shape) or len(shape) > 3 or others not in ([], [2]):
        raise UsageError(f"{path} is sound, but the shape of input {value.name!r}, {list(shape)}, is no waveform's")

    samples, rate = _decode(path, sample_rate)
    (length, channels), steps = samples.shape, []
    if channels != (wanted := 2 if others else 1):
        samples = samples.mean(axis=1, keepdims=True).repeat(wanted, axis=1)
        steps.append(f"mixed from {terminal.count(channels, 'channel')} to {wanted}")
    if is_fixed and length != sizes[time]:
        samples = np.pad(samples[: sizes[time]], [(0, max(sizes[time] - length, 0)), (0, 0)])
        steps.append(f"{'cut' if length > sizes[time] else 'padded with silence'} to {sizes[time]:,}")
    advice = "" if sample_rate else ". If the model needs another rate, give --sample-rate"
    terminal.note(f"{path}: {', '.join([f'{length:,} samples at {rate:,} Hz', *steps])}{advice}")
    del sizes[time]
    return _scaled(np.moveaxis(samples.reshape(len(samples), *sizes), 0, time), path, value)


def _decode(path: Path, sample_rate: int | None) -> tuple[Array, int]:
    """Samples from -1 to 1, as [time, channels], and their rate."""
    with path.open("rb") as file:
        try:
            import soundfile
            import soxr
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError("sound files need the extra `audio`: pip install 'mlgraph[audio]'") from error
        try:
            samples, rate = soundfile.read(file, always_2d=True)
        except soundfile.LibsndfileError as error:
            raise UsageError(f"{path} cannot be read as sound: {error.error_string}") from None
    if not len(samples):
        raise UsageError(f"{path} has no samples")
    return (samples, rate) if sample_rate in (None, rate) else (soxr.resample(samples, rate, sample_rate), sample_rate)


def _scaled(samples: Array, path: Path, value: Value) -> Array:
    element = value.declared.element if value.declared else types.FLOAT
    if element.is_float:
        return samples.astype(element.numpy)
    if element.numpy not in (np.int16, np.int32):
        raise UsageError(f"{path} is sound, but input {value.name!r} is {element}, not floats, int16 or int32")
    limits = np.iinfo(element.numpy)
    return np.clip(np.rint(samples * -float(limits.min)), limits.min, limits.max).astype(element.numpy)
