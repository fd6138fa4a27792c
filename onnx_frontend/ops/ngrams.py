"""Counting n-grams of integers."""

from __future__ import annotations

import functools
import itertools
import operator

import numpy as np

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import narrow, pieces, ranked
from onnx_frontend.registry import translation
from onnx_frontend.types import Array


@translation("TfIdfVectorizer")
def tf_idf_vectorizer(call: NodeCall, x: MLOperand) -> MLOperand:
    builder, batch = call.builder, ranked(call, "X", x, 1, 2)[:-1]
    shortest, longest = call.attribute("min_gram_length"), call.attribute("max_gram_length")
    call.require(0 < shortest <= longest, f"n-grams cannot have from {shortest} to {longest} items")
    pool, slots = np.array(call.attribute("pool_int64s"), np.int64), np.array(call.attribute("ngram_indexes"), np.int64)
    call.require(slots.min() >= 0, "ngram_indexes may not be negative")
    skips = pieces(call, "a max_skip_count", call.attribute("max_skip_count"))
    mode = call.choice("mode", ("TF", "IDF", "TFIDF"))

    counts = []
    for length, (start, end) in enumerate(itertools.pairwise([*call.attribute("ngram_counts"), pool.size]), 1):
        strides = range(1, 2 + (len(skips) if length > 1 else 0)) if shortest <= length <= longest else range(0)
        counts.append(_occurrences(call, builder.cast(x, "int64"), pool[start:end].reshape(-1, length), strides))
    found = builder.concat(counts, len(batch))
    call.require(found.shape[-1] == slots.size, f"ngram_indexes must have {found.shape[-1]} items, one an n-gram")
    found = builder.clamp(found, max_value=1) if mode == "IDF" else found
    if (weights := call.attribute("weights", None)) is not None and mode != "TF":
        found *= np.array(weights, np.float32)
    zeros, places = builder.expand(call.scalar(0, "float32"), [*batch, int(slots.max()) + 1]), call.constant(slots)
    return builder.ext.scatter(zeros, found, lambda *index: (*index[:-1], places), combiner="add")


def _occurrences(call: NodeCall, x: MLOperand, grams: Array, strides: range) -> MLOperand:
    """How often each row of `grams` is in each sequence, with its items one of `strides` apart."""
    builder, (*batch, size), length = call.builder, x.shape, grams.shape[1]
    x = builder.reshape(x, [*batch, 1, size])
    total = builder.expand(call.scalar(0, "float32"), [*batch, len(grams)])
    for stride in strides:
        starts = size - (length - 1) * stride
        if not call.guards.decide(starts > 0):
            break
        same = (
            builder.equal(narrow(call, x, -1, k * stride, starts), call.constant(grams[:, k, None]))
            for k in range(length)
        )
        total += builder.reduce_sum(builder.cast(functools.reduce(operator.and_, same), "float32"), axes=[x.rank - 1])
    return total
