"""Chooses the next token from logits, on the device.

A draw is the largest score once Gumbel noise is added, which picks each token with exactly its softmax probability.
Only top-p without top-k sorts the whole vocabulary.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from attrs import frozen

from mlgraph import MLContext, MLGraph, MLGraphBuilder, MLOperand, MLTensor
from onnx_frontend.errors import InvalidArgument

# What is chosen where the logits hold NaN or +inf, or nothing but -inf.
NO_TOKEN = -1

# Below this, dividing by the temperature could overflow, and the choice is as good as greedy.
_COLDEST = 1e-6
# Up to this many scores each get noise of their own. More are drawn from in blocks.
_MAX_NOISE = 4096
# In the bits of a float32.
_MAGNITUDE, _INFINITY = 0x7FFFFFFF, 0x7F800000

# A position among scores, and whether the score there is finite.
_Choice: TypeAlias = tuple[MLOperand, MLOperand]


@frozen
class Sampling:
    temperature: float
    top_k: int | None
    top_p: float
    seed: int | None

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.temperature, numbers.Real) and 0 <= self.temperature < math.inf):
            raise InvalidArgument(f"temperature must be 0 or a positive number, not {self.temperature!r}")
        if not (isinstance(self.top_p, numbers.Real) and 0 < self.top_p <= 1):
            raise InvalidArgument(f"top_p must be above 0 and at most 1, not {self.top_p!r}")
        for name, count in (("top_k", self.top_k), ("seed", self.seed)):
            if count is not None:
                check_count(name, count, 0)


def check_count(name: str, count: Any, least: int) -> None:
    if not isinstance(count, numbers.Integral) or count < least:
        raise InvalidArgument(f"{name} must be an integer of {least} or more, not {count!r}")


class Sampler:
    """Holds a graph for each kind of sampling. The temperature and top-p are fed, so new values compile nothing."""

    def __init__(self, context: MLContext, token_type: str) -> None:
        self._context = context
        self._token_type = token_type
        self._graphs: dict[tuple[int | None, bool], MLGraph] = {}

    def chooser(self, sampling: Sampling) -> Callable[[MLTensor], MLTensor]:
        """The function from one position's logits to its token, of shape [1, 1]. It does not wait for the device."""
        is_greedy = sampling.temperature < _COLDEST or sampling.top_k == 1
        kind = (1, False) if is_greedy else (sampling.top_k or None, sampling.top_p < 1)
        random = None if is_greedy else np.random.default_rng(sampling.seed)

        def choose(logits: MLTensor) -> MLTensor:
            graph = self._graphs.get(kind) or self._graphs.setdefault(kind, self._build(logits, *kind))
            feeds: dict[str, Any] = {"logits": logits}
            if random is not None:
                feeds["draw"] = draw = random.gumbel(size=int(graph.inputs["draw"][1][0])).astype(np.float32)
                draw[:2] = 1 / sampling.temperature, sampling.top_p
            token: MLTensor = self._context.compute(graph, feeds, on_device=("token",))["token"]
            return token

        return choose

    def _build(self, example: MLTensor, top_k: int | None, has_top_p: bool) -> MLGraph:
        builder, size = MLGraphBuilder(self._context, extended=True), example.shape[-1]
        logits = builder.input("logits", data_type=example.data_type, shape=example.shape)
        scores = builder.cast(builder.reshape(logits, [size]), "float32")
        token, is_finite = _arg_max(builder, scores) if top_k == 1 else _sample(builder, scores, top_k, has_top_p)
        token = builder.where(is_finite, token, builder.constant("int32", NO_TOKEN))
        return builder.build({"token": builder.reshape(builder.cast(token, self._token_type), [1, 1])})


def _sample(builder: MLGraphBuilder, scores: MLOperand, top_k: int | None, has_top_p: bool) -> _Choice:
    tokens, count = None, min(top_k or _length(scores), _length(scores))
    if has_top_p or count < _length(scores):
        scores, tokens = builder.ext.top_k(scores, count, 0)
    width = count if count <= _MAX_NOISE else math.isqrt(count)
    sizes = [1, 1, -(-count // width), width]
    # One array, since each that is fed costs a transfer.
    draw = builder.input("draw", data_type="float32", shape=[sum(sizes)])
    coldness, top_p, block_noise, noise = builder.split(draw, sizes)
    if has_top_p:
        weights = builder.exp((scores - builder.slice(scores, [0], [1])) * coldness)
        running = builder.ext.scan(weights, "add", 0)
        is_beyond = running - weights > top_p * builder.slice(running, [count - 1], [1])
        scores = builder.where(is_beyond, builder.constant("float32", -math.inf), scores)
    blocks = _blocks(builder, scores, width)
    # A block is drawn by its total probability and then a score within it, which needs little noise.
    block = builder.constant("int32", 0)
    if width < count:
        block, _ = _arg_max(builder, builder.reduce_log_sum_exp(blocks * coldness, axes=[1]) + block_noise)
    within, is_finite = _arg_max(builder, builder.gather(blocks, block) * coldness + noise)
    position = block * width + within
    return position if tokens is None else builder.gather(tokens, position), is_finite


def _arg_max(builder: MLGraphBuilder, scores: MLOperand) -> _Choice:
    """The first largest score, in one reduction."""
    apply, best = builder.ext.apply, builder.ext.reduce(_records(builder, scores), "max", [0])
    from_end = builder.cast(apply("bit_and", best, builder.constant("int64", _MAGNITUDE)), "int32")
    return _length(scores) - 1 - from_end, abs(apply("shift_right", best, builder.constant("int64", 32))) < _INFINITY


def _records(builder: MLGraphBuilder, scores: MLOperand) -> MLOperand:
    """Distinct integers in the order of the scores: NaN is the greatest, and the earlier of two equals is greater."""
    apply, size, bits = builder.ext.apply, _length(scores), builder.ext.bitcast(scores, "int32")
    magnitude = apply("bit_and", bits, builder.constant("int32", _MAGNITUDE))
    ordered = builder.cast(builder.where((bits < 0) & (magnitude <= _INFINITY), -magnitude, magnitude), "int64")
    from_end = builder.ext.iota([size], lambda i: size - 1 - i, data_type="int64")
    return apply("bit_or", apply("shift_left", ordered, builder.constant("int64", 32)), from_end)


def _blocks(builder: MLGraphBuilder, scores: MLOperand, width: int) -> MLOperand:
    shape = [-(-_length(scores) // width), width]
    return builder.ext.reindex(scores, shape, lambda block, i: [block * width + i], padding=-math.inf)


def _length(scores: MLOperand) -> int:
    return int(scores.shape[0])
