"""Workloads whose shapes change on every call. Each warms up on a few calls, then times others that it has not seen."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.engines import Feeds, device_value

_CACHE_CAPACITY = 512
_PROMPT_TOKENS = 32
_NEW_TOKENS = 256
_HEAD_SIZE = 64
_SAMPLE_RATE = 22_050


class Outcome(NamedTuple):
    rate: float
    # Results for the engines to agree on.
    sample: np.ndarray


def _throughput(session: Any, calls: Sequence[Feeds], warm_up: int, amount: Callable[[np.ndarray], float]) -> Outcome:
    for feeds in calls[:warm_up]:
        sample = session.run(None, feeds)[0]
    start = time.perf_counter()
    total = sum(amount(session.run(None, feeds)[0]) for feeds in calls[warm_up:])
    return Outcome(total / (time.perf_counter() - start), sample)


def embed(session: Any, engine: str) -> Outcome:
    """Batches of 1 to 16 sentences, padded to between 8 and 128 tokens."""
    random = np.random.default_rng(0)
    calls = []
    for batch, length in random.integers((1, 8), (17, 129), (220, 2)):
        mask = np.arange(length) < random.integers(length // 2, length + 1, (batch, 1))
        ids = random.integers(1000, 30_000, (batch, length)) * mask
        calls.append({"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)})
    return _throughput(session, calls, 20, len)


def speak(session: Any, engine: str) -> Outcome:
    """Sentences of 20 to 120 phonemes, with the voice's noise turned off."""
    random = np.random.default_rng(0)
    calls = []
    for count in random.integers(20, 121, 60):
        ids = np.zeros((1, 2 * count + 3), np.int64)
        ids[0, ::2] = [1, *random.integers(14, 39, count), 2]
        calls.append({"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])})
    return _throughput(session, calls, 20, lambda wave: wave.size / _SAMPLE_RATE)


def decode(session: Any, engine: str) -> Outcome:
    """Greedy tokens after a short prompt, with the cache bound on the device and updated in place."""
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

    random = np.random.default_rng(0)
    for count in (_NEW_TOKENS // 8, _NEW_TOKENS):
        prompt = random.integers(100, 40_000, _PROMPT_TOKENS).tolist()
        sample = logits = step(prompt, len(prompt))
        start = time.perf_counter()
        for total in range(len(prompt) + 1, len(prompt) + 1 + count):
            logits = step([int(logits.argmax())], total)
            sample = logits if total == len(prompt) + 1 else sample
    return Outcome(_NEW_TOKENS / (time.perf_counter() - start), sample)


class Stream(NamedTuple):
    measure: Callable[[Any, str], Outcome]
    unit: str
    make: Callable[[Path], None]


def _download(repository: str, file: str) -> Callable[[Path], None]:
    def make(path: Path) -> None:
        import huggingface_hub

        path.write_bytes(Path(huggingface_hub.hf_hub_download(repository, file)).read_bytes())

    return make


def _quantised_smollm2(path: Path) -> None:
    import onnx

    from examples.chat import built

    onnx.save(onnx.load(built("int4") / "model.onnx"), path)


STREAMS = {
    "smollm2-int4": Stream(decode, "tokens/s", _quantised_smollm2),
    "minilm": Stream(embed, "sentences/s", _download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
    "piper": Stream(
        speak,
        "s of speech/s",
        _download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    ),
}
