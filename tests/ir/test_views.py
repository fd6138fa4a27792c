"""Chains of views, merged into one by the index algebra, move elements as numpy does one step at a time."""

import random

import numpy as np
import pytest

from mlgraph.ir import build, dims, interpreter, nodes, views
from mlgraph.ir.dtypes import DataType

N, M = dims.named("n"), dims.named("m")
SIZES = [{"n": 1, "m": 1}, {"n": 1, "m": 4}, {"n": 2, "m": 3}, {"n": 5, "m": 2}]


def factors(size):
    for factor in (2, 3, N, M):
        if (rest := dims.exact_quotient(size, factor)) is not None:
            return [factor, *factors(rest)]
    return [size]


def reshaped(rng, x):
    parts, shape = [factor for size in x.shape for factor in factors(size)], [1]
    if rng.random() < 0.5:
        rng.shuffle(parts)
    for part in parts:
        shape[-1:] = [shape[-1], part] if len(shape) < 4 and rng.random() < 0.4 else [shape[-1] * part]
    return build.reshape(x, shape), lambda a, sizes: a.reshape(dims.concrete(shape, sizes))


def transposed(rng, x):
    order = rng.sample(range(x.rank), x.rank)
    return build.transpose(x, order), lambda a, _: a.transpose(order)


def broadcast(rng, x):
    shape = [1] * (x.rank < 4) + [rng.choice([1, 2, N]) if size == 1 else size for size in x.shape]
    return build.broadcast(x, shape), lambda a, sizes: np.broadcast_to(a, dims.concrete(shape, sizes))


def along_an_axis(rng, x):
    axis, fill = rng.randrange(x.rank), rng.choice([-1, -1, -2])
    size = x.shape[axis]
    length, locate, padding = rng.choice(
        [
            (size, lambda i, size: size - 1 - i, None),
            (dims.ceil_div(size, 2), lambda i, _: 2 * i, None),
            (2 * size, lambda i, size: i % size, None),
            (2 * size, lambda i, _: i // 2, None),
            (size + 3, lambda i, size: dims.minimum(dims.maximum(i - 2, 0), size - 1), None),
            (size + 3, lambda i, _: i - 1, fill),
            (size, lambda i, _: 3 * i - 2, fill),
            (2, lambda i, _: i + 1, fill),
        ]
    )

    def in_numpy(a, sizes):
        at = np.array([locate(i, a.shape[axis]) for i in range(dims.evaluate(length, sizes))])
        bordered = np.pad(a, [(0, k == axis) for k in range(a.ndim)] * np.ones(2, int), constant_values=fill)
        return bordered.take(np.where((at >= 0) & (at < a.shape[axis]), at, -1), axis)

    shape = build.replace(x.shape, axis, length)
    return build.reindex(x, shape, lambda *i: build.replace(i, axis, locate(i[axis], size)), padding), in_numpy


def offsets(index, shape, source, sizes):
    grid = sizes | views.binding(shape, np.indices(dims.concrete(shape, sizes)))
    return np.broadcast_to(dims.evaluate(views.flatten(index, source), grid), dims.concrete(shape, sizes)).ravel()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "moves", [[reshaped, transposed], [reshaped, transposed, broadcast, along_an_axis, along_an_axis]]
)
def test_merged_views_move_elements_as_numpy_does(seed, moves):
    rng = random.Random(seed)
    for _ in range(20):
        shape = tuple(rng.choices([1, 2, 3, 4, 6, 5, N, M, 2 * N, N + 1], k=rng.randint(1, 3)))
        x = nodes.Input(DataType.INT32, shape, (), "x", None)
        feeds = [
            np.arange(dims.evaluate(x.count, sizes), dtype=np.int32).reshape(dims.concrete(shape, sizes))
            for sizes in SIZES
        ]
        arrays = feeds
        for _ in range(rng.randint(1, 5)):
            x, in_numpy = rng.choice(moves)(rng, x)
            arrays = list(map(in_numpy, arrays, SIZES))
        for sizes, feed, expected in zip(SIZES, feeds, arrays, strict=True):
            np.testing.assert_array_equal(interpreter.run([x], {"x": feed}, sizes)[0], expected, strict=True)
            if isinstance(x, nodes.Reindex) and (view := x.view).inverse is not None:
                there = offsets(view.index, view.shape, view.source, sizes)
                back = offsets(view.inverse, view.source, view.shape, sizes)
                np.testing.assert_array_equal(back[there], np.arange(there.size))


@pytest.mark.parametrize("shape", [(2, 3, 8), (N, M, 8), (N, 5, 4 * M)])
def test_splitting_heads_and_joining_them_again_is_nothing(shape):
    x = nodes.Input(DataType.FLOAT32, shape, (), "x", None)
    heads = build.transpose(build.reshape(x, (*shape[:2], 4, shape[2] // 4)), [0, 2, 1, 3])
    assert build.reshape(build.transpose(heads, [0, 2, 1, 3]), shape) is x


@pytest.mark.parametrize("shift", [(0, 0, 0), (1, 0, 0), (0, 3, 0), (2, 1, 3)])
def test_shifted_indices_are_located_as_plain_substitution_would(shift):
    shape = (N + 2, 9, 12)
    i, j, k = views.axes(shape)
    expressions = (2 * i - j + 1, N * j + k // 4, k % 4 + k, 7)
    thread = dims.variable("thread", 0, 5)
    index = (thread // 6 + shift[0], thread + shift[1], thread // 3 * 4 + shift[2])
    expected = tuple(dims.substitute(x, views.binding(shape, index)) for x in expressions)
    assert views.locate(expressions, shape, index) == expected
