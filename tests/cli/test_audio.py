"""Sound files as inputs."""

import struct
import wave
from pathlib import Path

import numpy as np
import pytest

RUN = "run model.onnx --numpy -o out.npy"


def write_wav(frames, rate=8000, width=2):
    """`frames` are integers, as [time] or [time, channels]."""
    frames = np.reshape(frames, (len(frames), -1)) if len(frames) else np.zeros((0, 1), int)
    with wave.open("in.wav", "wb") as file:
        file.setparams((frames.shape[1], width, rate, 0, "NONE", ""))
        file.writeframes(b"".join(int(x).to_bytes(width, "little", signed=width > 1) for x in frames.flat))


@pytest.fixture
def heard(cli, model):
    def run(declared, options="", status=0):
        model(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")
        outcome = cli(f"{RUN} in.wav {options}", status=status)
        return outcome.err if status else np.load("out.npy").tolist()

    return run


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("float[t]", [0.25, -0.5, 0]),
        ("float[n, t]", [[0.25, -0.5, 0]]),
        ("float16[n, 1, t]", [[[0.25, -0.5, 0]]]),
        ("float[n, c, t]", [[[0.25, -0.5, 0]]]),
        ("float[n, 2, t]", [[[0.5, -1, 0.25], [0, 0, -0.25]]]),
        ("float[t, 2]", [[0.5, 0], [-1, 0], [0.25, -0.25]]),
        ("float[n, 5]", [[0.25, -0.5, 0, 0, 0]]),
        ("int16[1, t]", [[8192, -16384, 0]]),
    ],
)
def test_the_inputs_shape_and_type_decide_the_layout(heard, declared, expected):
    write_wav([[16384, 0], [-32768, 0], [8192, -8192]])
    assert heard(declared) == expected


@pytest.mark.parametrize(("width", "frames"), [(1, [192, 0]), (3, [2**22, -(2**23)]), (4, [2**30, -(2**31)])])
def test_every_depth_has_the_same_scale(heard, width, frames):
    write_wav(frames, width=width)
    assert heard("float[t]") == [0.5, -1]


def test_float_samples(heard):
    header = struct.pack("<4sI4s4sIHHIIHH4sI", b"RIFF", 44, b"WAVE", b"fmt ", 16, 3, 1, 8000, 32000, 4, 32, b"data", 8)
    Path("in.wav").write_bytes(header + np.float32([0.5, 1]).tobytes())
    assert heard("float[t]") == [0.5, 1] and heard("int16[t]") == [16384, 32767]


def test_it_says_what_it_did(cli, heard):
    write_wav([[0, 0]] * 9)
    assert heard("float[1, 4]") == [[0] * 4]
    assert "9 samples at 8,000 Hz, mixed from 2 channels to 1, cut to 4. If" in cli(f"{RUN} in.wav").err


def test_resampling_keeps_the_pitch(heard):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)

    write_wav(np.rint(tone(44100) * 32768), rate=44100)
    np.testing.assert_allclose(heard("float[t]", "--sample-rate 16000")[200:-200], tone(16000)[200:-200], atol=1e-3)


def test_what_cannot_be_heard_is_refused(heard):
    write_wav([1, 2, 3])
    for declared in ("float[n, 80, 3000]", "float[n, 80, t]", "float[n, 3, h, w]", "float"):
        assert "is no waveform's" in heard(declared, status=2)
    assert "not floats, int16 or int32" in heard("int64[n, t]", status=2)
    write_wav([])
    assert "has no samples" in heard("float[t]", status=2)
    Path("in.wav").write_text("not a sound")
    assert "in.wav cannot be read as sound" in heard("float[t]", status=2)
