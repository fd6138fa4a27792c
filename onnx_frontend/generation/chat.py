"""Chat: a conversation with a published language model."""

from __future__ import annotations

import importlib.util
import os
import time
from collections.abc import Iterator
from typing import Any

from attrs import define

from mlgraph import MLContext
from onnx_frontend.generation.files import ModelFiles, section
from onnx_frontend.generation.generator import Generator
from onnx_frontend.session.inference_session import InferenceSession

_LIBRARIES = ("huggingface_hub", "jinja2", "tokenizers", "tqdm")
_BAR = "{desc} |{bar:20}| {n} of {total} steps done"


@define
class Statistics:
    """Of one reply. The prompt's time runs until the first token, and includes any compiling."""

    prompt_tokens: int = 0
    prompt_seconds: float = 0.0
    tokens: int = 0
    seconds: float = 0.0

    @property
    def tokens_per_second(self) -> float | None:
        """After the first token, if there were more."""
        return (self.tokens - 1) / self.seconds if self.seconds else None


class Chat:
    """Talks with the model in a folder or a Hugging Face repository, as onnxruntime-genai or optimum lays it out.

    `file` chooses among several ONNX files. `capacity` is the most tokens in the conversation: by default 4,096, and
    never more than the model allows. `template` replaces the model's chat template.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        file: str | None = None,
        system: str | None = None,
        capacity: int = 4096,
        template: str | None = None,
        context: MLContext | None = None,
    ) -> None:
        if missing := [name for name in _LIBRARIES if importlib.util.find_spec(name) is None]:
            raise ModuleNotFoundError(f'chat needs {", ".join(missing)}: pip install "mlgraph[chat]"')
        from tqdm import tqdm

        from onnx_frontend.generation.template import ChatTemplate

        files = ModelFiles(model, file)
        self._template = ChatTemplate(files, template)
        genai, config, generation = map(files.settings, ("genai_config.json", "config.json", "generation_config.json"))
        settings = config | section(config, "text_config") | section(genai, "model")
        ends = (x.get("eos_token_id") for x in (config, settings, generation))
        stops = [self._template.end_token, *(id for end in ends for id in (end if isinstance(end, list) else [end]))]
        self._stops = {id for id in stops if isinstance(id, int) and id >= 0}
        self._sampling = _sampling(generation | section(genai, "search"))
        limits = (settings.get(key) for key in ("context_length", "max_position_embeddings", "n_positions"))
        capacity = min(capacity, next((limit for limit in limits if isinstance(limit, int) and limit > 0), capacity))
        head_size = section(settings, "decoder").get("head_size") or settings.get("head_dim")
        # The conversation, which may be edited between replies.
        self.messages = [] if system is None else [{"role": "system", "content": system}]
        self.statistics = Statistics()
        opening = self._template.encode([*self.messages, {"role": "user", "content": ""}])

        path = files.fetch_model()
        with tqdm(desc=f"Loading {files.model}", total=2, bar_format=_BAR, leave=False, disable=None) as bar:
            self.generator = Generator(InferenceSession(path, context=context), capacity, head_size=head_size)
            bar.update()
            bar.set_description_str("Compiling")
            # The first run sends the weights to the device. The first reply finds its opening already read.
            list(self.generator.generate(opening, max_tokens=1, temperature=0))

    def reply(
        self,
        message: str,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """The answer's text, piece by piece. As much of it as is taken stays in the conversation.

        The options are those of `Generator.generate`, and default to the model's own.
        """
        given: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
        sampling = self._sampling | {name: value for name, value in given.items() if value is not None}
        question, answer = {"role": "user", "content": message}, {"role": "assistant", "content": ""}
        ids, known = self._template.encode([*self.messages, question]), self.generator.tokens
        # A template may rewrite earlier turns, so the cache serves only as far as the tokens agree.
        shared = next(
            (i for i, (a, b) in enumerate(zip(ids, known, strict=False)) if a != b), min(len(ids), len(known))
        )
        self.generator.rewind(shared)
        tokens = self.generator.generate(ids[shared:], max_tokens=max_tokens, seed=seed, stop=self._stops, **sampling)
        self.messages += [question, answer]
        self.statistics = Statistics(prompt_tokens=len(ids) - shared)
        return self._pieces(tokens, answer, self.statistics)

    def reset(self) -> None:
        """Start a new conversation, with the same system message."""
        self.messages = [message for message in self.messages[:1] if message["role"] == "system"]

    def _pieces(self, tokens: Iterator[int], answer: dict[str, str], statistics: Statistics) -> Iterator[str]:
        decode, start = self._template.decoder(), time.perf_counter()
        for token in tokens:
            if statistics.tokens:
                statistics.seconds = time.perf_counter() - start - statistics.prompt_seconds
            else:
                statistics.prompt_seconds = time.perf_counter() - start
            statistics.tokens += 1
            if piece := decode(token):
                answer["content"] += piece
                yield piece


def _sampling(settings: dict[str, Any]) -> dict[str, Any]:
    if not settings.get("do_sample"):
        return {"temperature": 0}
    return {name: settings[name] for name in ("temperature", "top_k", "top_p") if settings.get(name) is not None}
