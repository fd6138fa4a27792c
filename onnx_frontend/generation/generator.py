"""Generator: the tokens that a language model gives after a prompt, one by one."""

from __future__ import annotations

import collections
import contextlib
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mlgraph import InvalidStateError, MLError, MLTensor
from onnx_frontend.errors import Fail, InvalidArgument
from onnx_frontend.generation.decoder import Decoder, State
from onnx_frontend.generation.sampler import NO_TOKEN, Sampler, Sampling, check_count
from onnx_frontend.session.inference_session import InferenceSession
from onnx_frontend.types import Array

# A read costs a small model a fifth of a step. So tokens that come this quickly are read several at a time.
_QUICK_SECONDS, _QUICK_BATCH = 0.004, 4


class ContextFullError(InvalidArgument):
    """The tokens so far and the new ones are more than a generator's capacity."""


class _Step(NamedTuple):
    """A step that has been submitted to the device."""

    state: State
    token: MLTensor
    read: Callable[[], Array]


class Generator:
    """Generates one sequence with a decoder, whose cache for up to `capacity` tokens it keeps on the device.

    A prompt is read `chunk_size` tokens at a time. `head_size` is for a model that does not give its cache's last axis.
    Generators may share a session, but each belongs to one thread at a time.
    """

    def __init__(
        self, session: InferenceSession, capacity: int = 4096, *, chunk_size: int = 512, head_size: int | None = None
    ) -> None:
        if not isinstance(session, InferenceSession):
            given = f"{type(session).__module__}.{type(session).__name__}"
            raise TypeError(f"session must be an onnx_frontend.InferenceSession, not {given}")
        check_count("capacity", capacity, 1)
        check_count("chunk_size", chunk_size, 1)
        self._context = session.context
        self._decoder = Decoder(session, capacity, head_size)
        self._sampler = Sampler(self._context, self._decoder.token_type)
        self._chunk_size = 1 if self._decoder.takes_one_token else chunk_size
        self._tokens: list[int] = []
        # Each holds the start of `_tokens`, but never the last one: the next call needs that token's logits.
        self._empty = self._prompted = self._state = self._decoder.empty_state()
        # Stands for the latest call, whose iterator alone may go on.
        self._call = object()

    @property
    def capacity(self) -> int:
        """The most tokens that the model can look back on: fewer than was asked for if its cache has a fixed size."""
        return self._decoder.capacity

    @property
    def tokens(self) -> list[int]:
        """The context: every prompt, and every token given, in order."""
        return list(self._tokens)

    def generate(
        self,
        ids: Iterable[int] = (),
        *,
        max_tokens: int | None = None,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        stop: Iterable[int] = (),
    ) -> Iterator[int]:
        """Add `ids` to the context, and give the tokens that follow, each of which joins the context as it is given.

        It ends after `max_tokens`, or at a token in `stop`, which is neither given nor kept. Scores are divided by
        `temperature`, of which 0 is greedy. The `top_k` likeliest tokens stay, and of those the fewest whose
        probability reaches `top_p`. The same `seed` and context give the same tokens.
        """
        choose = self._sampler.chooser(Sampling(temperature, top_k, top_p, seed))
        if max_tokens is not None:
            check_count("max_tokens", max_tokens, 0)
        prompt, stops = _token_ids("ids", ids, self._decoder.vocabulary), set(_token_ids("stop", stop, None))
        if not prompt and not self._tokens:
            raise InvalidArgument("ids is empty, and there are no earlier tokens to go on from")
        self._check_room(len(self._tokens) + len(prompt))
        self._call = object()
        self._tokens += prompt
        end = math.inf if max_tokens is None else len(self._tokens) + max_tokens
        return self._stream(self._call, choose, end, stops)

    def rewind(self, length: int) -> None:
        """Keep only the first `length` tokens of the context."""
        check_count("length", length, 0)
        self._call = object()
        most = max(min(length, len(self._tokens)) - 1, 0)
        if self._decoder.is_rewindable:
            self._prompted = self._state = self._state._replace(length=min(self._state.length, most))
        else:
            self._prompted = self._prompted if self._prompted.length <= most else self._empty
            self._state = self._state if self._state.length <= most else self._prompted
        del self._tokens[length:]

    def reset(self) -> None:
        """Empty the context."""
        self.rewind(0)

    def _stream(
        self, call: object, choose: Callable[[MLTensor], MLTensor], end: float, stops: Collection[int]
    ) -> Iterator[int]:
        def submit(count: int) -> None:
            """Queue more steps, whose tokens come back together."""
            ids: Array | MLTensor
            state, ids = (ahead[-1].state, ahead[-1].token) if ahead else self._catch_up()
            states, chosen = [], []
            # The device gets nothing until a batch ends, so it must have as many steps to go on with.
            with self._context.batch() if len(ahead) >= count else contextlib.nullcontext():
                for _ in range(count):
                    state, logits = self._decoder.predict(state, ids)
                    states.append(state)
                    chosen.append(ids := choose(logits))
                ahead.extend(map(_Step, states, chosen, self._context.begin_reads(chosen)))

        tokens, ahead = self._tokens, collections.deque[_Step]()
        last, batch, deadline = min(end, self.capacity + 1), 1, None
        while call is self._call and len(tokens) < end:
            self._check_room(len(tokens))
            try:
                # The device works on the next steps while this one's token comes back and the caller uses it.
                while len(ahead) <= batch and (left := last - len(tokens) - len(ahead)) > 0:
                    submit(int(min(batch, left)))
                step = ahead.popleft()
                if (token := step.read().item()) == NO_TOKEN:
                    raise Fail(f"the model's logits after {len(tokens)} tokens are not finite: it may have overflowed")
            except MLError:
                # The caches may hold NaN, or keep raising. A later call reads the context again.
                self._empty = self._prompted = self._state = self._decoder.empty_state()
                raise
            if token in stops:
                return
            tokens.append(token)
            self._state, now = step.state, time.perf_counter()
            deadline = deadline + _QUICK_SECONDS if deadline else now
            # A token that waited for the rest of its batch is late by that much, however quick the model.
            is_quick = now < deadline + (batch - 1) * _QUICK_SECONDS
            batch = _QUICK_BATCH if is_quick and self._decoder.is_rewindable else 1
            yield token
            if len(tokens) >= end:
                return
        if call is not self._call:
            raise InvalidStateError("this iterator has been superseded by a later generate, rewind or reset")

    def _catch_up(self) -> tuple[State, Array]:
        """Read the tokens that the caches lack, but for the last. Return the state, and the tokens left to read."""
        ids = np.array([self._tokens[self._state.length :]], self._decoder.token_type)
        left = self._chunk_size if self._decoder.gives_only_last_logits else 1
        while ids.shape[1] > left:
            count = min(self._chunk_size, ids.shape[1] - 1)
            self._state, ids = self._decoder.read(self._state, ids[:, :count]), ids[:, count:]
        self._prompted = self._state
        return self._state, ids

    def _check_room(self, length: int) -> None:
        if length > self.capacity:
            raise ContextFullError(f"the context is full: {length} tokens do not fit its capacity of {self.capacity}")


def _token_ids(name: str, given: Iterable[int], vocabulary: int | None) -> list[int]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InvalidArgument(f"{name} must be a list of token ids, not {type(given).__name__}")
    ids, limit = list(given), vocabulary or 2**31
    for token in ids:
        if not isinstance(token, int | np.integer):
            raise InvalidArgument(f"{name} must be a flat list of integers, but holds a {type(token).__name__}")
        if not 0 <= token < limit:
            raise InvalidArgument(f"{name} holds {token}, but token ids go from 0 to {limit - 1}")
    return list(map(int, ids))
