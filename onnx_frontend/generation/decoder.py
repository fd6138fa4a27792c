"""One step of a language model: tokens and a state go in, and the next state comes out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mlgraph import MLTensor
from onnx_frontend.errors import UnsupportedError
from onnx_frontend.generation.caches import element_type, find_caches
from onnx_frontend.session.engine import BoundRun
from onnx_frontend.session.inference_session import InferenceSession
from onnx_frontend.session.metadata import NodeArg
from onnx_frontend.types import Array

# Makes an input for the tokens from one position up to another.
Feed: TypeAlias = Callable[[int, int], Array]

# The inputs that are one number, as a function of those two positions.
_NUMBERS: dict[str, Callable[[int, int], int]] = {
    **dict.fromkeys(("write_indices", "past_sequence_length", "past_seq_len"), lambda start, _: start),
    **dict.fromkeys(("nonpad_kv_seqlen", "total_sequence_length", "total_seq_len"), lambda _, end: end),
    **dict.fromkeys(("num_logits_to_keep", "logits_to_keep"), lambda *_: 1),
    "seqlens_k": lambda _, end: end - 1,
    "use_cache_branch": lambda start, _: start > 0,
}


class State(NamedTuple):
    """The caches once they hold `length` tokens.

    A state stays good when steps are taken from it: they make new tensors, or write in place beyond its length.
    """

    length: int
    # The caches that each step replaces.
    caches: Mapping[str, MLTensor | Array]
    # The runs without logits and with them. Both are bound to the caches that are written in place.
    reading: BoundRun
    predicting: BoundRun


class Decoder:
    def __init__(self, session: InferenceSession, capacity: int, head_size: int | None) -> None:
        inputs, outputs = ({x.name: x for x in values} for values in (session.get_inputs(), session.get_outputs()))
        for kind, name, values in (("input", "input_ids", inputs), ("output", "logits", outputs)):
            if name not in values:
                raise UnsupportedError(f"the model is no decoder of tokens: it has no {kind} {name!r}, {_only(values)}")
        self._session, self._caches = session, list(find_caches(session, capacity, head_size))
        if not self._caches:
            raise UnsupportedError(
                f"the model is no decoder, or was exported without its cache: it has no past inputs, {_only(inputs)}"
            )
        ids, logits = inputs.pop("input_ids"), outputs["logits"].shape
        if len(ids.shape) != 2 or any(isinstance(size, int) and size != 1 for size in ids.shape):
            raise UnsupportedError(f"the model cannot take one token at a time: 'input_ids' has shape {ids.shape}")

        self.capacity = min([capacity, *(cache.capacity for cache in self._caches if cache.capacity)])
        self.token_type = element_type(ids).carrier
        self.vocabulary = logits[-1] if logits and isinstance(logits[-1], int) else None
        self.takes_one_token = ids.shape[1] == 1
        self.gives_only_last_logits = logits[1:-1] == [1] or len(logits) == 2
        # Whether a state holds every shorter one.
        self.is_rewindable = all(cache.writer for cache in self._caches)

        self._pasts = {cache.present: cache.past for cache in self._caches}
        self._feeds = [(name, self._feed(x)) for name, x in inputs.items() if name not in self._pasts.values()]

    def empty_state(self) -> State:
        create = self._session.context.create_tensor
        caches: dict[str, Any] = {
            x.past: np.zeros(x.shape, x.data_type) if 0 in x.shape else create(data_type=x.data_type, shape=x.shape)
            for x in self._caches
        }
        in_place = {cache.present: cache.past for cache in self._caches if cache.writer}
        tensors = {past: caches.pop(past) for past in in_place.values()}
        outputs = [*self._pasts], [*self._pasts, "logits"]
        return State(0, caches, *(BoundRun(names, tensors, names, in_place) for names in outputs))

    def read(self, state: State, ids: Array) -> State:
        """Take in tokens without asking for logits, so that nothing which only they need is computed."""
        return self._run(state, ids, state.reading)[0]

    def predict(self, state: State, ids: Array | MLTensor) -> tuple[State, MLTensor]:
        """Take in tokens, and give the logits of the next."""
        return self._run(state, ids, state.predicting)

    def _run(self, state: State, ids: Array | MLTensor, run: BoundRun) -> tuple[State, Any]:
        start, end = state.length, state.length + ids.shape[1]
        feeds = {"input_ids": ids, **state.caches, **{name: feed(start, end) for name, feed in self._feeds}}
        results = self._session._run_bound(run, feeds)
        logits = results.pop("logits", None)
        return state._replace(length=end, caches={self._pasts[name]: x for name, x in results.items()}), logits

    def _feed(self, value: NodeArg) -> Feed:
        """These inputs follow from the count of tokens, so none of them waits for the device."""
        dtype, shape = element_type(value).numpy, [size if isinstance(size, int) else 1 for size in value.shape]
        if number := _NUMBERS.get(value.name):
            return lambda start, end: np.full(shape, number(start, end), dtype)
        if value.name in ("position_ids", "cache_position") and shape:
            positions = np.tile(np.arange(self.capacity, dtype=dtype), [*shape[:-1], 1])
            return lambda start, end: positions[..., start:end]
        if value.name == "attention_mask" and len(shape) == 2:
            # After a TensorScatter, attention runs over the whole cache, so the mask has to cover it.
            scattered = (cache.capacity for cache in self._caches if cache.writer == "TensorScatter")
            width = value.shape[1] if isinstance(value.shape[1], int) else next(scattered, None)
            self.capacity = ones = min(self.capacity, width or self.capacity)
            mask = (np.arange(ones + (width or 0)) < ones).astype(dtype)[None]
            return lambda _, end: mask[:, ones - end :][:, :width]
        raise UnsupportedError(
            f"the model is no plain decoder: its input {value.name!r}, of shape {value.shape}, does not follow from "
            "the tokens"
        )


def _only(names: Mapping[str, NodeArg]) -> str:
    return f"only {', '.join(map(repr, list(names)[:6]))}{', ...' * (len(names) > 6)}" if names else "nor any other"
