"""Workloads whose shapes change on every call. Each warms up on a few calls, then times others that it has not seen."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.bound_decoder import BoundDecoder
from benchmarks.engines import OURS, Feeds, open_session
from benchmarks.figures import Figures, accuracy
from tests.models.distance import relative_error

_CACHE_CAPACITY = 512
_WARM_UP = 20
_PROMPT = range(1000, 33_000, 1000)
_NEW_TOKENS = 256
_HEAD_SIZE = 64
_SAMPLE_RATE = 22_050


def _sentences() -> list[Feeds]:
    """Batches of 1 to 16 sentences, padded to between 8 and 128 tokens."""
    random = np.random.default_rng(0)
    calls = []
    for batch, length in random.integers((1, 8), (17, 129), (_WARM_UP + 200, 2)):
        mask = np.arange(length) < random.integers(length // 2, length + 1, (batch, 1))
        ids = random.integers(1000, 30_000, (batch, length)) * mask
        calls.append({"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)})
    return calls


def _utterances() -> list[Feeds]:
    """Sentences of 20 to 120 phonemes, with the voice's noise turned off."""
    random = np.random.default_rng(0)
    calls = []
    for count in random.integers(20, 121, _WARM_UP + 40):
        ids = np.zeros((1, 2 * count + 3), np.int64)
        ids[0, ::2] = [1, *random.integers(14, 39, count), 2]
        calls.append({"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])})
    return calls


class Stream(NamedTuple):
    make: Callable[[Path], None]
    # Each of these takes a session and its engine. The sample is an output to check against the CPU provider's.
    rate: Callable[[Any, str], float]
    sample: Callable[[Any, str], np.ndarray]
    is_quantised: bool = False

    def runs_on(self, engine: str) -> bool:
        return engine in (*OURS, "ort", "ort-cpu")

    def measure(self, engine: str, path: Path) -> Figures:
        session = open_session(engine, path)
        rate = self.rate(session, engine)
        error = relative_error(self.sample(session, engine), self.sample(open_session("ort-cpu", path), "ort-cpu"))
        return {"rate": rate} | accuracy(error, is_rounded=self.is_quantised)


def _calls(
    make: Callable[[Path], None], feeds: Callable[[], Sequence[Feeds]], amount: Callable[[np.ndarray], float]
) -> Stream:
    """Independent calls. `amount` says how much work an output stands for."""

    def rate(session: Any, _: str) -> float:
        calls = feeds()
        for call in calls[:_WARM_UP]:
            session.run(None, call)
        start = time.perf_counter()
        total = sum(amount(session.run(None, call)[0]) for call in calls[_WARM_UP:])
        return total / (time.perf_counter() - start)

    return Stream(make, rate, lambda session, _: np.asarray(session.run(None, feeds()[0])[0]))


def _token_rate(session: Any, engine: str) -> float:
    """Greedy tokens a second after a short prompt."""
    decoder = BoundDecoder(session, engine, _CACHE_CAPACITY, _HEAD_SIZE)
    for count in (_WARM_UP, _NEW_TOKENS):
        decoder.rewind(0)
        list(decoder.generate(_PROMPT, max_tokens=1))
        start = time.perf_counter()
        list(decoder.generate(max_tokens=count))
    return _NEW_TOKENS / (time.perf_counter() - start)


def _logits(session: Any, engine: str) -> np.ndarray:
    return BoundDecoder(session, engine, _CACHE_CAPACITY, _HEAD_SIZE).sample(_PROMPT)


def _download(repository: str, file: str) -> Callable[[Path], None]:
    def make(path: Path) -> None:
        import huggingface_hub

        path.write_bytes(Path(huggingface_hub.hf_hub_download(repository, file)).read_bytes())

    return make


def _quantised_smollm2(path: Path) -> None:
    import onnx

    from examples.export_smollm2 import built

    onnx.save(onnx.load(built("int4") / "model.onnx"), path)


_MINILM = _download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
_PIPER = _download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
# Their rates are tokens, sentences and seconds of speech, each a second.
STREAMS = {
    "smollm2-int4": Stream(_quantised_smollm2, _token_rate, _logits, is_quantised=True),
    "minilm": _calls(_MINILM, _sentences, len),
    "piper": _calls(_PIPER, _utterances, lambda wave: wave.size / _SAMPLE_RATE),
}
