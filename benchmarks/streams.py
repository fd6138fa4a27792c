"""Workloads whose shapes change on every call. Each warms up on a few calls, then times others that it has not seen."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.engines import Feeds, device_value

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


class Calls(NamedTuple):
    """Independent calls. `amount` says how much of `unit` an output is."""

    make: Callable[[Path], None]
    feeds: Callable[[], Sequence[Feeds]]
    amount: Callable[[np.ndarray], float]
    unit: str
    is_quantised: bool = False

    def measure(self, session: Any, engine: str) -> float:
        calls = self.feeds()
        for feeds in calls[:_WARM_UP]:
            session.run(None, feeds)
        start = time.perf_counter()
        total = sum(self.amount(session.run(None, feeds)[0]) for feeds in calls[_WARM_UP:])
        return total / (time.perf_counter() - start)

    def sample(self, session: Any, engine: str) -> np.ndarray:
        return np.asarray(session.run(None, self.feeds()[0])[0])


class Decoding(NamedTuple):
    """Greedy tokens after a short prompt, with the cache bound on the device and updated in place."""

    make: Callable[[Path], None]
    unit: str = "tokens/s"
    is_quantised: bool = True

    def measure(self, session: Any, engine: str) -> float:
        step = _stepper(session, engine)
        for count in (_WARM_UP, _NEW_TOKENS):
            logits = step(_PROMPT, len(_PROMPT))
            start = time.perf_counter()
            for total in range(len(_PROMPT) + 1, len(_PROMPT) + 1 + count):
                logits = step([int(logits.argmax())], total)
        return _NEW_TOKENS / (time.perf_counter() - start)

    def sample(self, session: Any, engine: str) -> np.ndarray:
        step = _stepper(session, engine)
        step(_PROMPT, len(_PROMPT))
        return step(_PROMPT[:1], len(_PROMPT) + 1)


def _stepper(session: Any, engine: str) -> Callable[[Sequence[int], int], np.ndarray]:
    """The function from new tokens, and the count of all tokens, to the last logits."""
    binding = session.io_binding()
    binding.bind_output("logits")
    for past in session.get_inputs():
        if past.name.startswith("past_key_values"):
            cache = device_value(session, engine, np.empty((1, past.shape[1], _CACHE_CAPACITY, _HEAD_SIZE), "f4"))
            binding.bind_ortvalue_input(past.name, cache)
            binding.bind_ortvalue_output(past.name.replace("past_key_values", "present"), cache)

    def step(ids: Sequence[int], total: int) -> np.ndarray:
        binding.bind_cpu_input("input_ids", np.array([ids], np.int64))
        binding.bind_cpu_input("attention_mask", np.ones((1, total), np.int64))
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        return np.asarray(binding.get_outputs()[0].numpy()[0, -1])

    return step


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
STREAMS: dict[str, Calls | Decoding] = {
    "smollm2-int4": Decoding(_quantised_smollm2),
    "minilm": Calls(_MINILM, _sentences, len, "sentences/s"),
    "piper": Calls(_PIPER, _utterances, lambda wave: wave.size / _SAMPLE_RATE, "s of speech/s"),
}
