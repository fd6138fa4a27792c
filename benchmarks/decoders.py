"""Tokens a second from 4-bit language models.

`prompt_rate` is for reading a prompt as far as its first new token. `rate` is for greedy tokens after a short context,
and `long_rate` after a long one. `bound_rate` is `rate` through io_binding, not a Generator. llama.cpp's
figures leave out the choice of a token.
"""

from __future__ import annotations

import functools
import json
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from benchmarks.bound_decoder import BoundDecoder
from benchmarks.engines import LLAMA_CPP, OURS, open_session
from benchmarks.figures import Figures, accuracy, host_memory, median_seconds, settled_median
from benchmarks.llama_files import Llama, write_gguf, write_onnx
from tests.models.distance import relative_error

LLAMA_BENCH = "llama-bench"

_SAMPLE = range(33)
_Generate: TypeAlias = Callable[..., Iterator[int]]


class Decoder(NamedTuple):
    llama: Llama
    prompt: int = 512
    new_tokens: int = 64
    short_context: int = 100
    long_context: int = 4096

    def runs_on(self, engine: str) -> bool:
        return engine in (*OURS, "ort", "ort-cpu", LLAMA_CPP)

    def make(self, path: Path) -> None:
        """Write the ONNX file and, beside it, logits from ONNX Runtime's CPU provider, which rounds to 8 bits."""
        write_onnx(self.llama, path)
        np.save(path.with_suffix(".npy"), self._sample(open_session("ort-cpu", path), "ort-cpu"))

    def measure(self, engine: str, path: Path) -> Figures:
        if engine == LLAMA_CPP:
            return self._llama_bench(path.with_suffix(".gguf"))
        session = open_session(engine, path)
        figures = self._rates(session, engine) | host_memory()
        error = relative_error(self._sample(session, engine), np.load(path.with_suffix(".npy")))
        return figures | accuracy(error, is_rounded=True)

    @property
    def _contexts(self) -> dict[str, int]:
        return {"rate": self.short_context, "long_rate": self.long_context}

    def _sample(self, session: Any, engine: str) -> np.ndarray:
        return BoundDecoder(session, engine, len(_SAMPLE), self.llama.head_size).sample(_SAMPLE)

    def _rates(self, session: Any, engine: str) -> Figures:
        capacity = self.long_context + self.new_tokens
        bound = BoundDecoder(session, engine, capacity, self.llama.head_size)
        if engine not in OURS:
            return self._rates_of(bound, bound.generate)
        from onnx_frontend.generation import Generator

        generator = Generator(session, capacity)
        rates = self._rates_of(generator, functools.partial(generator.generate, temperature=0))
        return rates | {"bound_rate": self._rate(bound, bound.generate, self.short_context)}

    def _rates_of(self, decoder: Any, generate: _Generate) -> Figures:
        def read_prompt(_: int) -> None:
            decoder.rewind(0)
            list(generate(self._tokens(self.prompt), max_tokens=1))

        rates = {name: self._rate(decoder, generate, context) for name, context in self._contexts.items()}
        return rates | {"prompt_rate": self.prompt / median_seconds(read_prompt)}

    def _rate(self, decoder: Any, generate: _Generate, context: int) -> float:
        def decode(_: int) -> None:
            decoder.rewind(context)
            list(generate([], max_tokens=self.new_tokens))

        decoder.rewind(0)
        list(generate(self._tokens(context), max_tokens=1))
        return self.new_tokens / median_seconds(decode)

    def _tokens(self, count: int) -> list[int]:
        return [token % self.llama.vocabulary for token in range(count)]

    def _llama_bench(self, path: Path) -> Figures:
        if not path.exists():
            write_gguf(self.llama, partial := path.with_suffix(".partial"))
            partial.rename(path)
        # It runs every test at every depth. The first depth only warms the GPU up.
        depths = f"1,{self.long_context},{self.short_context},0"
        options = {"-m": path, "-p": self.prompt, "-n": self.new_tokens, "-d": depths, "-r": 4, "-fa": 1, "-o": "json"}
        command = [LLAMA_BENCH, *(str(word) for option in options.items() for word in option)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{LLAMA_BENCH} ended with status {done.returncode}: {done.stderr.strip()[-200:]}")
        rates = {(x["n_prompt"], x["n_depth"]): settled_median(x["samples_ts"]) for x in json.loads(done.stdout)}
        return {name: rates[0, depth] for name, depth in self._contexts.items()} | {
            "prompt_rate": rates[self.prompt, 0]
        }


# The sizes of SmolLM2-135M, Llama 3.2 1B and Llama 3.1 8B.
DECODERS = {
    "llama-135m": Decoder(Llama(layers=30, heads=9, kv_heads=3, head_size=64, mlp_width=1536, vocabulary=49_152)),
    "llama-1b": Decoder(Llama(layers=16, heads=32, kv_heads=8, head_size=64, mlp_width=8192, vocabulary=128_256)),
    "llama-8b": Decoder(Llama(layers=32, heads=32, kv_heads=8, head_size=128, mlp_width=14_336, vocabulary=128_256)),
}
