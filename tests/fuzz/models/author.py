"""Grows a graph one move at a time, knowing each value in every run. A move that proves unfit is taken back."""

import contextlib
import copy
import itertools
import math
import random
from collections import ChainMap
from typing import NamedTuple

import numpy as np
from onnx import helper

from tests.fuzz.models.bounds import RULES, Sample, Unfit, exact, need
from tests.fuzz.models.steps import MAX_ELEMENTS, Step

DATA_TYPES = {"f4": 24, "i8": 7, "i4": 3, "f2": 3, "f8": 2, "?": 2, "u1": 1, "i1": 1, "i2": 0.3, "u4": 0.3, "u8": 0.3}
# The most that a graph's one long axis may be, and how often.
_LONGEST = {12: 35, 150: 15, 3000: 41, 100_000: 7, 4_000_000: 2}
# Before these opsets, axes are an attribute.
_INPUTS_SINCE = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13}
_MOVES = {}


def move(weight):
    """Registers `function(author, x)`, which adds nodes after `x` and returns the values worth building on."""

    def register(function):
        _MOVES[function] = weight
        return function

    return register


class Value(NamedTuple):
    """A name, and what it holds in each run."""

    name: str
    samples: list

    @property
    def dtype(self):
        return self.samples[0].dtype

    @property
    def is_float(self):
        return self.dtype.kind == "f"

    @property
    def is_sequence(self):
        return isinstance(self.samples[0].data, list)

    @property
    def arrays(self):
        return [x.data for x in self.samples]

    @property
    def shapes(self):
        return [x.shape for x in self.arrays]

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def is_ever_empty(self):
        return any(x.size == 0 for x in self.arrays)

    def sizes(self, axis):
        return [shape[axis] for shape in self.shapes]


class Author:
    def __init__(self, seed):
        self.random, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.choice(11, 13, 17, 18, 19, 21, 23, 23)
        self.all_runs = [{} for _ in range(self.choice(2, 3, 3))]
        self.runs = [ChainMap(run) for run in self.all_runs]
        self.steps, self.pool, self.constants, self.depth = [], [], set(), 0
        self._numbers = itertools.count()
        # Each graph favours a few moves, so that rare ones meet each other.
        self._moves = {function: weight * self.random.random() ** 4 for function, weight in _MOVES.items()}
        self._axes = [self._long_axis(), self._short_axis(), self._short_axis()]

    def nested(self, runs=None):
        """The author of a subgraph, which some of the runs reach."""
        inner = copy.copy(self)
        inner.runs = [run.new_child() for run in runs or self.runs]
        inner.steps, inner.pool, inner.depth = [], list(self.pool), self.depth + 1
        return inner

    # Choices

    def choice(self, *options):
        return self.random.choice(options)

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def chance(self, probability):
        return self.random.random() < probability

    def amount(self, most=900):
        """A window, stride or offset from 1 to `most`: a few, or as likely any."""
        return self.random.randint(1, max(1, min(most, self.choice(3, 5, 900, 900))))

    def axis(self, x):
        """An axis of `x`, often its longest."""
        need(x.rank)
        longest = max(range(x.rank), key=lambda axis: max(x.sizes(axis)))
        return longest if self.chance(0.4) else self.random.randrange(x.rank)

    def spelt(self, axis, rank):
        return axis - rank * self.chance(0.3)

    def _long_axis(self):
        most = self.weighted(_LONGEST)
        if most == 12:
            return self._short_axis()
        least = min(self.choice(0, 1, 1, most // 10, most // 3, most // 3), 1000)
        sizes = [least + int(min(most, 3000) ** self.random.random()) - 1 for _ in self.runs]
        longest = self.random.randint(most // 4, most)
        if self.chance(0.25):  # tiles and grids end at powers of two
            longest = 2 ** (longest.bit_length() - 1) + self.choice(-1, 0, 0, 1)
        sizes[self.random.randrange(len(sizes))] = longest
        return sizes

    def _short_axis(self):
        sizes = range(1, 70) if self.chance(0.15) else (1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 12)
        return [self.choice(*sizes) * self.chance(0.97) for _ in self.runs]

    # Values

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def __getitem__(self, name):
        return Value(name, [run[name] for run in self.runs])

    def feed(self, arrays, prefix="x"):
        """A new input of the model. Runs that do not reach this subgraph feed it too."""
        name, samples = self.name(prefix), [Sample(x, x.dtype) for x in map(np.asarray, arrays)]
        for run in self.all_runs:
            run[name] = samples[0]
        for run, sample in zip(self.runs, samples, strict=False):
            run.maps[-1][name] = sample
        return self[name]

    def constant(self, array, dtype=None):
        value = self.feed([np.asarray(array, dtype)], "c")
        self.constants.add(value.name)
        return value

    def given(self, arrays):
        """A constant if it can be one, mostly, and otherwise an input."""
        is_fixed = all(np.array_equal(x, arrays[0]) for x in arrays) and np.size(arrays[0]) < 5000
        return self.constant(arrays[0]) if is_fixed and self.chance(0.8) else self.feed(arrays)

    def noise(self, shape, dtype):
        need(math.prod(shape) <= MAX_ELEMENTS)
        kind = np.dtype(dtype).kind
        steps = self.generator.integers(-4 * (kind in "if"), 2 if kind == "b" else 5, shape, np.int8)
        return np.asarray(steps.astype(dtype) / 2 if kind == "f" else steps, dtype)

    def data(self, shapes, dtype):
        """Random numbers with a shape for each run: weights, or an input."""
        if len(set(map(tuple, shapes))) == 1 and self.chance(0.6):
            return self.constant(self.noise(shapes[0], dtype))
        return self.feed([self.noise(shape, dtype) for shape in shapes])

    def weights(self, shape, dtype):
        return self.data([shape] * len(self.runs), dtype)

    def start(self):
        """A first input, whose axes are named or fixed. The long one leaves little room for others."""
        long, *short = self._axes
        axes, room = [long], max(60_000 // max(*long, 1), 2)
        for _ in range(self.choice(0, 1, 1, 2, 2, 3)):
            fixed = self.random.sample([1, 1, 2, 3, 3, 4, 4, 8, 16, 64], 2)
            sizes = self.choice(*short, *([size] * len(long) for size in fixed))
            if max(sizes) <= room:
                axes.insert(self.random.randint(0, len(axes)), sizes)
                room //= max(*sizes, 1)
        dtype = self.weighted(DATA_TYPES)
        scale = self.choice(1, 1, 1, 3_000_000_019) if dtype == "i8" else 1
        arrays = [self.noise(shape, dtype) for shape in zip(*axes, strict=True)]
        self.pool.append(self.feed([x * scale for x in arrays] if scale > 1 else arrays).name)

    def pick(self, suits=lambda x: True, *, sequences=False):
        """A value to build on, most often the latest that suits, or else None."""
        values = [x for x in map(self.__getitem__, self.pool) if x.is_sequence == sequences and suits(x)]
        if not values:
            return None
        return values[-1] if self.chance(0.6) else self.random.choice(values)

    # Nodes

    def op(self, op_type, *inputs, outputs=1, rule=None, replay=None, work=1, **attributes):
        """Add a node. An input may be a Value, None, or anything that makes a constant array."""
        if self.opset < _INPUTS_SINCE.get(op_type, 18 if op_type.startswith("Reduce") else 0) and len(inputs) > 1:
            *inputs, attributes["axes"] = inputs
        names = ["" if x is None else (x if isinstance(x, Value) else self.constant(x)).name for x in inputs]
        while names and not names[-1]:
            names.pop()
        node = helper.make_node(op_type, names, [self.name("v") for _ in range(outputs)], **attributes)
        step = Step(
            node,
            self.opset,
            attributes | {"opset": self.opset},
            rule or RULES.get(op_type, exact),
            replay,
            max(work, 1),
        )
        for run in self.runs:
            step.run(run)
        self.steps.append(step)
        results = [self[name] for name in node.output]
        return results[0] if outputs == 1 else results

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def floating(self, x):
        return x if x.is_float else self.cast(x, "f4")

    def grow(self, count):
        """Make up to `count` moves."""
        for _ in range(8 * count):
            kept = len(self.steps)
            with contextlib.suppress(Unfit):
                results = self.weighted(self._moves)(self, self.pick())
                results = [results] if isinstance(results, Value) else results
                need(all(map(_is_telling, results)))
                self.pool += [x.name for x in results]
                kept, count = len(self.steps), count - 1
            del self.steps[kept:]
            if not count:
                break


def _is_telling(x):
    """Whether a wrong result would show: in some run it has elements, which are known to within 2%."""
    return any(
        any(array.size for array in each.arrays) and (not each.radius or each.radius < 0.02 * each.magnitude)
        for each in x.samples
    )
