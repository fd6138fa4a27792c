"""Transcribes a sound file with Whisper. The encoder's results and the decoder's cache never leave the device.

pip install soundfile soxr torch transformers onnxscript    # PyTorch only makes the ONNX files, once
python examples/transcribe.py speech.wav
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import cached_assets_path
from transformers import GenerationConfig, WhisperProcessor

from onnx_frontend import InferenceSession

SAMPLE_RATE = 16_000
WINDOW = 30 * SAMPLE_RATE


def exported(repository):
    folder = cached_assets_path("mlgraph", repository) / "onnx"
    if not folder.exists():
        print(f"Making {folder}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            made, script = Path(scratch, "onnx"), Path(__file__).with_name("export_whisper.py")
            subprocess.run([sys.executable, script, repository, made], stdout=sys.__stderr__, check=True)
            made.rename(folder)
    return folder


class Transcriber:
    def __init__(self, folder):
        self.encoder, self.decoder = (InferenceSession(folder / f"{part}.onnx") for part in ("encoder", "decoder"))
        self.processor = WhisperProcessor.from_pretrained(folder)
        self.config = GenerationConfig.from_pretrained(folder)

    def __call__(self, samples, language):
        """The text of up to 30 seconds of sound."""
        features = self.processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="np").input_features
        tokens = list(self._tokens(features, language))
        return self.processor.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()

    def _tokens(self, features, language):
        config = self.config
        names = [x.name for x in self.encoder.get_outputs()]
        heard = dict(zip(names, self.encoder.run(names, {"features": features}, on_device=names), strict=True))
        presents = [name.replace("heard", "present") for name in names]
        past = {
            name.replace("heard", "past"): np.float32([]).reshape(1, x.shape[1], 0, x.shape[3])
            for name, x in heard.items()
        }
        task = config.lang_to_id[f"<|{language}|>"], config.task_to_id["transcribe"], config.no_timestamps_token_id
        ids, banned = [config.decoder_start_token_id, *task], config.suppress_tokens + config.begin_suppress_tokens
        for _ in range(config.max_length - len(ids)):
            logits, *cache = self.decoder.run(["logits", *presents], {"ids": [ids]} | heard | past, on_device=presents)
            logits[0, banned] = -np.inf
            if (token := int(logits.argmax())) == config.eos_token_id:
                return
            yield token
            ids, banned, past = [token], config.suppress_tokens, dict(zip(past, cache, strict=True))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sound", type=Path, help="a WAV, FLAC, Ogg or MP3 file, at any rate")
    parser.add_argument("--language", default="en")
    parser.add_argument("--size", choices=("tiny", "base", "small"), default="tiny")
    options = parser.parse_args(arguments)
    try:
        with options.sound.open("rb") as file:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except (OSError, soundfile.SoundFileError) as error:
        parser.error(f"cannot read {options.sound}: {error}")
    if not len(channels):
        parser.error(f"{options.sound} holds no sound")

    transcribe = Transcriber(exported(f"openai/whisper-{options.size}"))
    if f"<|{options.language}|>" not in (known := transcribe.config.lang_to_id):
        parser.error(f"the language must be one of {' '.join(code.strip('<|>') for code in known)}")
    samples = soxr.resample(channels.mean(axis=1), rate, SAMPLE_RATE)
    for start in range(0, len(samples), WINDOW):
        print(transcribe(samples[start : start + WINDOW], options.language), flush=True)


if __name__ == "__main__":
    main()
