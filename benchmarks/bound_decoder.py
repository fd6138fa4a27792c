"""Greedy decoding through onnxruntime's interface, for an engine that has no Generator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.engines import device_value

_CHUNK_SIZE = 512


class BoundDecoder:
    """Has Generator's `generate` and `rewind`. The cache is bound on the device, and updated in place."""

    def __init__(self, session: Any, engine: str, capacity: int, head_size: int) -> None:
        self._session, self._binding = session, session.io_binding()
        self._tokens: list[int] = []
        self._cached = 0
        self._binding.bind_output("logits")
        for past in session.get_inputs():
            if past.name.startswith("past_key_values"):
                dtype = np.float16 if "float16" in past.type else np.float32
                cache = device_value(session, engine, np.empty((1, past.shape[1], capacity, head_size), dtype))
                self._binding.bind_ortvalue_input(past.name, cache)
                self._binding.bind_ortvalue_output(past.name.replace("past_key_values", "present"), cache)

    def generate(self, ids: Iterable[int] = (), *, max_tokens: int) -> Iterator[int]:
        self._tokens += ids
        for _ in range(max_tokens):
            self._tokens.append(_likeliest(self._logits()))
            yield self._tokens[-1]

    def rewind(self, length: int) -> None:
        del self._tokens[length:]
        self._cached = min(self._cached, max(length - 1, 0))

    def sample(self, ids: Sequence[int]) -> np.ndarray:
        """The logits after all but the last token, read as a prompt, and after the last, read as a step."""
        self.rewind(0)
        self._tokens += ids[:-1]
        prompted = self._logits().copy()
        self._tokens.append(ids[-1])
        return np.stack([prompted, self._logits()])

    def _logits(self) -> np.ndarray:
        """Read the tokens that the cache lacks, and give the last one's logits."""
        while ids := self._tokens[self._cached : self._cached + _CHUNK_SIZE]:
            self._cached += len(ids)
            self._binding.bind_cpu_input("input_ids", np.array([ids], np.int64))
            self._binding.bind_cpu_input("attention_mask", np.ones((1, self._cached), np.int64))
            self._binding.bind_output("logits")
            self._session.run_with_iobinding(self._binding)
        return np.asarray(self._binding.get_outputs()[0].numpy()[0, -1])


def _likeliest(logits: np.ndarray) -> int:
    """numpy compares float16 so slowly that it would count against the engine. Positive floats order as integers."""
    token = logits.view(f"i{logits.itemsize}").argmax()
    return int(token if logits[token] > 0 else logits.argmax())
