"""Seeded inputs, described by shapes whose sizes may be names."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Input(NamedTuple):
    shape: tuple[int | str, ...]
    fill: Callable

    @property
    def named_axes(self):
        return {axis: size for axis, size in enumerate(self.shape) if isinstance(size, str)}


def normal(*shape, scale=1.0):
    return Input(shape, lambda random, sizes: (scale * random.standard_normal(sizes)).astype(np.float32))


def uniform(limit, *shape):
    return Input(shape, lambda random, sizes: random.uniform(0, limit, sizes).astype(np.float32))


def ids(limit, *shape):
    return Input(shape, lambda random, sizes: random.integers(0, limit, sizes))


def cycle(values, *shape):
    return Input(shape, lambda _, sizes: np.resize(np.array(values, np.int64), sizes))


def mask(*shape):
    """Rows of ones, padded on the right with zeros. The first row is full."""

    def fill(random, sizes):
        lengths = [sizes[1], *random.integers(1, sizes[1] + 1, sizes[0] - 1)]
        return (np.arange(sizes[1]) < np.array(lengths)[:, None]).astype(np.int64)

    return Input(shape, fill)


def given(values, dtype=np.float32):
    return Input(np.shape(values), lambda *_: np.array(values, dtype))


def feeds(inputs, sizes, seed=0):
    random = np.random.default_rng(seed)
    return {name: x.fill(random, [sizes.get(size, size) for size in x.shape]) for name, x in inputs.items()}
