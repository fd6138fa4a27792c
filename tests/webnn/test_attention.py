"""ext.attention, against numpy, and the kernels that it becomes."""

import re

import numpy as np
import pytest

from mlgraph import MLGraphBuilder
from tests.kernels.test_programs import compiled, kinds

BATCH, HEADS, GROUPS, QUERIES, KEYS, WIDTH = 2, 4, 2, 3, 7, 8


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


QUERY = normal(BATCH, HEADS, QUERIES, WIDTH)
KEY, VALUE = normal(BATCH, GROUPS, KEYS, WIDTH), normal(BATCH, GROUPS, KEYS, 12)
MASK = np.uint8([[2, 0, 4, 1, 0, 8, 2], [0, 0, 0, 0, 0, 0, 0], [0, 2, 2, 0, 0, 0, 1]])


def expected(
    scale=WIDTH**-0.5,
    softcap=None,
    bias=0,
    mask=1,
    window=(None, None),
    query_offset=0,
    sink=-np.inf,
    zero_masked_rows=False,
    result="output",
):
    key, value = (x.repeat(HEADS // GROUPS, 1).astype(float) for x in (KEY, VALUE))
    scores = QUERY @ key.swapaxes(2, 3) * scale
    ahead = np.arange(KEYS) - np.arange(QUERIES)[:, None] - np.reshape(query_offset, (-1, 1, 1, 1))
    left, right = (np.inf if most is None else most for most in window)
    visible = (mask != 0) & (ahead >= -left) & (ahead <= right)
    logits = np.where(visible, (softcap * np.tanh(scores / softcap) if softcap else scores) + bias, -np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(logits) / (np.exp(logits).sum(3, keepdims=True) + np.exp(np.reshape(sink, (-1, 1, 1))))
    weights = np.nan_to_num(weights) if zero_masked_rows else weights
    return {"output": weights @ value, "weights": weights, "logits": logits}[result]


EVERYTHING = {"softcap": 2.0, "bias": normal(HEADS, 1, KEYS), "mask": MASK, "window": (3, 1), "sink": normal(HEADS)}
OPTIONS = {
    "plain": {},
    "causal after a cache": {"window": (None, 0), "query_offset": np.int32([4, 1]), "scale": 0.2},
    "a query that sees nothing": {"mask": MASK},
    "zeroed rows": {"mask": MASK, "window": (0, 2), "zero_masked_rows": True},
    "everything": EVERYTHING,
    "weights": EVERYTHING | {"result": "weights"},
    "logits": EVERYTHING | {"result": "logits"},
}


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("is_named", [False, True])
def test_values(context, name, is_named):
    builder, arguments = MLGraphBuilder(context), {"query": QUERY, "key": KEY, "value": VALUE} | OPTIONS[name]
    feeds = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}
    for argument, x in feeds.items():
        shape = [f"n{size}" if is_named and 1 < size < WIDTH else size for size in x.shape]
        arguments[argument] = builder.input(argument, data_type=x.dtype.name, shape=shape)
    graph = builder.build({"y": builder.ext.attention(**arguments)})
    np.testing.assert_allclose(context.compute(graph, feeds)["y"], expected(**OPTIONS[name]), 1e-4, 1e-5)


def heads(builder, name, count, tokens, width=WIDTH):
    return builder.input(name, data_type="float32", shape=[1, count, tokens, width])


def test_more_scores_than_an_index_can_count_are_one_kernel(host):
    builder = MLGraphBuilder(host)
    query, key, value = (heads(builder, *each, 64) for each in [("q", 256, 4000), ("k", 8, 4000), ("v", 8, 4000)])
    program = compiled(builder.ext.attention(query, key, value, window=(None, 0), softcap=30))
    assert kinds(program) == ["reduction", "reduction", "attention"]  # the first two find the keys that it may skip


MISTAKES = {
    "3 heads of keys do not divide 4": lambda b: {"key": heads(b, "other", 3, 5)},
    "value has shape [1, 2, 6, 8], but must have [1, 2, 5, 8]": lambda b: {"value": heads(b, "other", 2, 6)},
    "bias has shape [4], which does not broadcast": lambda b: {"bias": b.constant(normal(4))},
    "mask is float32": lambda b: {"mask": b.constant(normal(5))},
    "window[0] is -1": lambda b: {"window": (-1, 0)},
    "softcap is 0": lambda b: {"softcap": 0},
    "result is 'scores'": lambda b: {"result": "scores"},
    "zero_masked_rows is 'no'": lambda b: {"zero_masked_rows": "no"},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(host, message):
    builder = MLGraphBuilder(host)
    valid = {name: heads(builder, name, count, 5) for name, count in {"query": 4, "key": 2, "value": 2}.items()}
    with pytest.raises(TypeError, match=re.escape(message)):
        builder.ext.attention(**valid | MISTAKES[message](builder))
