"""Speaks a text into a WAV file with Piper. How long each sentence sounds is only known halfway through the model.

pip install huggingface_hub piper-tts                       # of piper-tts, only the phonemizer is used
python examples/speak.py "The quick brown fox jumps over the lazy dog." --output fox.wav
"""

import argparse
import functools
import json
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from piper.phoneme_ids import phonemes_to_ids
from piper.phonemize_espeak import EspeakPhonemizer

from onnx_frontend import InferenceSession

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PAUSE_SECONDS = 0.2


@functools.cache
def phonemizer():
    """One for the process: starting eSpeak again corrupts its tables."""
    return EspeakPhonemizer()


def speak(session, config, text, noise=1.0):
    """The samples of each sentence in turn."""
    usual = config["inference"]
    scales = np.float32([noise * usual["noise_scale"], usual["length_scale"], noise * usual["noise_w"]])
    for phonemes in phonemizer().phonemize(config["espeak"]["voice"], text):
        ids = phonemes_to_ids(phonemes, config["phoneme_id_map"])
        (samples,) = session.run(None, {"input": [ids], "input_lengths": [len(ids)], "scales": scales})
        yield samples.ravel()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("--output", type=Path, default=Path("speech.wav"))
    parser.add_argument("--noise", type=float, default=1.0, help="how much the voice varies; 0 is always the same")
    options = parser.parse_args(arguments)

    config = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    session, rate = InferenceSession(hf_hub_download(REPOSITORY, VOICE)), config["audio"]["sample_rate"]
    if not (sentences := list(speak(session, config, options.text, options.noise))):
        parser.error("the text has nothing to say")
    samples = np.concatenate([np.pad(sentence, (0, int(PAUSE_SECONDS * rate))) for sentence in sentences])
    with options.output.open("wb") as file, wave.open(file) as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes((samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())
    print(f"Wrote {len(samples) / rate:.1f} s of speech to {options.output}")


if __name__ == "__main__":
    main()
