"""Piper, whose shapes depend on data, and Whisper, whose encoder feeds its decoder on the device."""

import json
from pathlib import Path

import numpy as np
import pytest

from onnx_frontend import InferenceSession, shared_context
from tests.models.catalogue import PIPER
from tests.models.decoders import transfers
from tests.models.distance import relative_error
from tests.models.references import TOLERANCE, onnxruntime_session
from tests.onnx.models import graphs_built

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def spoken(gpu, tmp_path_factory):
    from examples import speak

    path = tmp_path_factory.mktemp("speech") / "speech.wav"
    speak.main(["Good morning.", "--output", str(path), "--noise", "0"])
    return path


def test_sentences_of_other_lengths_match_onnxruntime_and_trace_nothing(spoken):
    from examples.speak import speak

    config = json.loads(Path(PIPER.fetch(f"{PIPER.file}.json")).read_bytes())
    sessions = InferenceSession(PIPER.fetch()), onnxruntime_session(PIPER.fetch())
    actual, expected = (speak(session, config, "Yes. Not yet.", noise=0) for session in sessions)
    assert relative_error(next(actual), next(expected)) < TOLERANCE
    with graphs_built() as built:
        assert relative_error(next(actual), next(expected)) < TOLERANCE
    assert not built


def test_whisper_hears_what_piper_said(spoken, capsys):
    import soundfile

    from examples import transcribe

    samples, rate = soundfile.read(spoken)
    stereo = spoken.with_name("stereo.wav")
    soundfile.write(stereo, np.stack([samples, samples], axis=1), rate, subtype="PCM_24")
    with transfers(shared_context()) as moved:
        transcribe.main([str(stereo)])
    assert capsys.readouterr().out.lower().startswith("good morning")
    assert set(moved) == {(1, 80, 3000), (1, 4), (1, 1), (1, 51865)}  # the spectrogram, ids and logits


def test_a_file_that_is_no_sound_is_refused(tmp_path, capsys):
    from examples import transcribe

    (path := tmp_path / "notes.wav").write_text("not a sound")
    with pytest.raises(SystemExit):
        transcribe.main([str(path)])
    assert "cannot read" in capsys.readouterr().err
