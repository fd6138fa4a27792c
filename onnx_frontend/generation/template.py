"""Turns a conversation into tokens, by the model's own chat template.

A marker is a token, such as <|im_end|>, that gives a conversation its structure. Only the template may write one.
So while the template runs, the characters with which markers begin are swapped out of the messages. Each marker
in its result then gets an alias that nobody can type, and the tokenizer knows markers by their aliases alone.
"""

from __future__ import annotations

import datetime
import json
import re
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import jinja2.sandbox
from tokenizers import AddedToken, Tokenizer
from tokenizers.decoders import DecodeStream

from onnx_frontend.errors import InvalidArgument, ModelError
from onnx_frontend.generation.files import ModelFiles

# No text holds a surrogate, so these are free to stand in for other characters.
_SURROGATES = range(0xD800, 0xE000)


class ChatTemplate:
    def __init__(self, files: ModelFiles, source: str | None) -> None:
        self._tokenizer = tokenizer = _tokenizer(files)
        settings = files.settings("special_tokens_map.json") | files.settings("tokenizer_config.json")
        named = {key: x.get("content") if isinstance(x, dict) else x for key, x in settings.items()}
        self._variables = {key: x for key, x in named.items() if key.endswith("_token") and isinstance(x, str)}
        self.end_token: int | None = tokenizer.token_to_id(self._variables.get("eos_token", ""))
        source = source or _source(files, settings)
        self._template = _compiled(source)

        added = tokenizer.get_added_tokens_decoder()
        self._special = {id for id, x in added.items() if x.special or x.content in self._variables.values()}
        written = {id for id, x in added.items() if x.content in source and not x.content.isspace()}
        self._markers = {id: added[id].content for id in self._special | written}
        # These, such as <think>, are shown in an answer, and keep their meaning when the answer is read again.
        self._shown = _any_of(added[id].content for id in written - self._special)
        self._marker = _any_of(self._markers.values())
        initials = sorted({ord(marker[0]) for marker in self._markers.values()})
        self._swap_out = dict(zip(initials, _SURROGATES, strict=False))
        self._swap_in = {stand_in: initial for initial, stand_in in self._swap_out.items()}

        secret = secrets.token_hex(8)
        self._aliases = {marker: f"\ue000{secret}{id}\ue000" for id, marker in self._markers.items()}
        tokenizer.add_special_tokens([_like(added[id], x, special=True) for id, x in self._markers.items()])
        tokenizer.add_tokens([_like(added[id], self._aliases[x], special=False) for id, x in self._markers.items()])
        tokenizer.encode_special_tokens = True
        self._aliased = {tokenizer.token_to_id(self._aliases[marker]): id for id, marker in self._markers.items()}

    def encode(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """The conversation, and the start of the assistant's next turn."""
        guarded = [{**message, "content": self._guarded(message)} for message in messages]
        try:
            text = self._template.render(self._variables, messages=guarded, add_generation_prompt=True)
        except InvalidArgument:
            raise
        except Exception as error:
            raise ModelError(f"the chat template failed: {error}") from error
        text = self._marker.sub(lambda marker: self._aliases[marker[0]], text).translate(self._swap_in)
        ids = []
        for id in self._tokenizer.encode(text, add_special_tokens=False).ids:
            if id in self._markers and self._markers[id] in text:  # some vocabularies hold markers as words too
                ids += [piece.id for letter in self._markers[id] for piece in self._tokenizer.model.tokenize(letter)]
            else:
                ids.append(self._aliased.get(id, id))
        return ids

    def decoder(self) -> Callable[[int], str]:
        """The function from each token of an answer to the text that it completes."""
        stream = DecodeStream(skip_special_tokens=False)
        unseen = self._special | self._aliased.keys()
        return lambda token: "" if token in unseen else stream.step(self._tokenizer, token) or ""

    def _guarded(self, message: Mapping[str, str]) -> str:
        if not isinstance(content := message.get("content"), str):
            raise InvalidArgument(f"a message must be a string, not {type(content).__name__}")
        content = content.encode(errors="replace").decode()
        parts = self._shown.split(content) if message.get("role") == "assistant" else [content]
        parts[::2] = [part.translate(self._swap_out) for part in parts[::2]]
        return "".join(parts)


def _tokenizer(files: ModelFiles) -> Tokenizer:
    if (text := files.text("tokenizer.json")) is None:
        raise ModelError(f"{files.source} has no tokenizer: copy tokenizer.json there from the original model")
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"tokenizer.json of {files.source} is not a tokenizer: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _source(files: ModelFiles, settings: dict[str, Any]) -> str:
    source = files.text("chat_template.jinja") or (settings | files.settings("chat_template.json")).get("chat_template")
    if isinstance(source, list):
        source = next((x.get("template") for x in source if isinstance(x, dict) and x.get("name") == "default"), None)
    if not isinstance(source, str):
        raise ModelError(
            f"{files.source} has no chat template, in chat_template.jinja or tokenizer_config.json: "
            "it may be a base model, which was not tuned to chat, or no decoder at all"
        )
    return source


def _compiled(source: str) -> jinja2.Template:
    """In a sandbox, with the functions that templates written for the transformers library expect."""

    def refuse(reason: str) -> NoReturn:
        raise InvalidArgument(f"the chat template refuses the conversation: {reason}")

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals |= {"raise_exception": refuse, "strftime_now": lambda x: datetime.datetime.now().strftime(x)}
    environment.filters["tojson"] = lambda x, **options: json.dumps(x, **options | {"ensure_ascii": False})
    # A generation block only marks the assistant's words for training.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", source)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ModelError(f"line {error.lineno} of the chat template is wrong: {error.message}") from None


def _any_of(words: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the words, as a group."""
    return re.compile(f"({'|'.join(map(re.escape, sorted(words, key=len, reverse=True))) or '(?!)'})")


def _like(token: AddedToken, content: str, *, special: bool) -> AddedToken:
    return AddedToken(content, lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized, special=special)
