"""Sizes as numbers: where they come from, arithmetic on them, and moves that use them as data.

A number is an int64 vector of one element.
"""

import numpy as np
from onnx import numpy_helper

from tests.fuzz.models.author import DATA_TYPES, Value, move
from tests.fuzz.models.bounds import exact, need

_LARGE = (1000, 46_341, 65_536, 1_000_000, 2**31 - 1, 2**31, 2**32 + 5, 10**12, -(10**9))


def extent(a, x, axis):
    """The size of an axis, in one of the ways that exporters ask for it."""
    way = a.choice("range", "gather", "scalar", "slice")
    if way == "range" and a.opset >= 15:
        return a.op("Shape", x, start=a.spelt(axis, x.rank), end=axis + 1)
    shape = a.op("Shape", x)
    if way == "scalar":
        return a.op("Unsqueeze", a.op("Gather", shape, a.spelt(axis, x.rank)), [0])
    return a.op("Slice", shape, [axis], [axis + 1]) if way == "slice" else a.op("Gather", shape, [axis])


def scalar(a, x):
    return a.op("Squeeze", x) if a.chance(0.5) else a.op("Reshape", x, np.zeros(0, "i8"))


def numbers(x):
    return [array.item() for array in x.arrays]


def vector(a, items):
    """Python integers and numbers, joined."""
    parts = [x if isinstance(x, Value) else a.constant([x]) for x in items]
    if all(x.name in a.constants for x in parts):
        return a.constant([numbers(x)[0] for x in parts], "i8")
    return parts[0] if len(parts) == 1 else a.op("Concat", *parts, axis=0)


def _is_single_integer(x):
    return x.dtype.kind == "i" and all(array.size == 1 for array in x.arrays)


def _source(a):
    way = a.weighted({"extent": 8, "count": 1, "fed": 3, "known": 6 if a.depth else 2, "data": 1})
    if way == "known" and (x := a.pick(_is_single_integer)):
        return a.op("Reshape", a.cast(x, "i8"), [1])
    if way == "fed":
        return a.feed([[a.choice(-1, 1, 1, 1) * (a.amount() - 1)] for _ in a.runs])
    x = a.pick(lambda x: x.rank) or a.pick()
    if way == "data":
        is_positive = a.op("Greater", a.cast(x, "f4"), np.float32(0))
        return a.op("Reshape", a.op("ReduceSum", a.cast(is_positive, "i8")), [1])
    return extent(a, x, a.axis(x)) if way != "count" and x.rank else a.op("Unsqueeze", a.op("Size", x), [0])


def _rescaled(a, n):
    """Through floats, as exporters scale a size. Each step is one correctly rounded operation, so it is exact."""
    x = a.cast(n, a.choice("f4", "f4", "f8"))
    op_type, factor = a.choice("Mul", "Mul", "Div", "Div", "Sqrt"), a.choice(0.5, 2, 3, 0.7, 1.1, 1 / 3, 7, 160, 1e6)
    x = a.op(op_type, x, None if op_type == "Sqrt" else np.array(factor, x.dtype), rule=exact)
    return a.cast(a.op(a.choice("Floor", "Ceil", "Round", "Identity"), x), "i8")


def _altered(a, n, constants):
    way = a.weighted({"linear": 8, "divided": 5, "rescaled": 3, "unary": 1, "chosen": 1, "narrow": 1, "vanishing": 3})
    if way == "vanishing":  # a size that follows others may be 0 or 1 in just one run
        return a.op("Sub", n, [min(numbers(n)) - a.choice(0, 0, 1)])
    other = _source(a) if a.chance(0.3) else a.constant([constants()])
    if way == "linear":
        return a.op(a.choice("Add", "Sub", "Mul", "Mul", "Min", "Max"), *a.random.sample([n, other], 2))
    if way == "divided":
        need(0 not in numbers(other))
        return a.op("Div", n, other) if a.chance(0.6) else a.op("Mod", n, other)
    if way == "chosen":
        return a.op("Where", a.op(a.choice("Less", "Equal", "GreaterOrEqual"), n, other), _source(a), n)
    if way == "narrow":
        return a.cast(a.op(a.choice("Mul", "Add"), a.cast(n, "i4"), a.cast(other, "i4")), "i8")
    return _rescaled(a, n) if way == "rescaled" else a.op(a.choice("Neg", "Abs", "Sign"), n)


def number(a, *, large=False):
    n = _source(a)
    for _ in range(a.choice(1, 1, 2, 3) if large else a.choice(0, 0, 1, 1, 2)):
        n = _altered(a, n, lambda: a.choice(*_LARGE) if large and a.chance(0.7) else a.amount())
    return n


def size(a, low, high):
    """A number from `low` up to `high`, which is an integer or a number."""
    high = high if isinstance(high, Value) else a.constant([high])
    most = min(numbers(high))
    need(low <= most)
    if a.chance(0.35):
        return a.constant([a.choice(low, most, *[min(most, max(low, 0) + a.amount(most - max(low, 0)))] * 4)])
    n = number(a, large=a.chance(0.1))
    if min(numbers(n)) < low:
        n = a.op("Max", n, [low]) if a.chance(0.5) or low > 0 else a.op("Abs", n)
    if any(np.greater(numbers(n), numbers(high))) or a.depth:
        n = a.op("Mod", n, high) if low <= 0 < most and a.chance(0.5) else a.op("Min", n, high)
    return n


@move(5)
def size_as_data(a, x):
    n = number(a, large=a.chance(0.7))
    if a.chance(0.3):
        return a.cast(n, a.choice("i8", "i8", "f4", "f8", "i4"))
    x = x if x.dtype.itemsize >= 4 else a.cast(x, a.choice("i8", "f4", "f8"))
    n = a.cast(scalar(a, n) if a.chance(0.5) else n, x.dtype)
    return a.op(a.choice("Add", "Sub", "Mul", "Div", "Max", "Less"), x, n)


@move(2)
def shape_as_data(a, x):
    shape = a.cast(a.op("Shape", x), a.choice("i8", "i8", "f8"))
    shape = a.op(a.choice("Mul", "Add"), shape, np.array(a.choice(1, 2, 1000), shape.dtype))
    if a.chance(0.4):
        return shape
    need(all(np.prod(x, dtype="f8") < 2**53 for x in shape.arrays))
    return a.op(a.choice("ReduceProd", "ReduceSum", "ReduceMax"), shape, keepdims=a.choice(0, 1))


@move(3)
def range_(a, x):
    step = a.choice(1, 1, 1, 2, -1, -3, a.amount(), a.choice(*_LARGE))
    delta = a.constant([step]) if a.chance(0.85) else size(a, 1, 900)
    start = a.constant([0]) if a.chance(0.5) else number(a, large=a.chance(0.3))
    length = extent(a, x, a.axis(x)) if a.chance(0.7) else size(a, -3, 5000)
    limit = a.op("Add", start, a.op("Mul", length, delta) if abs(step) > 900 or a.chance(0.5) else length)
    dtype = np.dtype(a.choice("i8", "i8", "i8", "i4", "f4", "f8"))
    # onnxruntime finds the count in float64, and adds up the steps in the data's type.
    most = 2 ** {"int32": 30, "float32": 22}.get(dtype.name, 52)
    need(all(abs(n) < most for each in (start, limit, delta) for n in numbers(each)))
    bounds = [a.cast(scalar(a, each), dtype) for each in (start, limit, delta)]
    if dtype.kind == "f" and a.chance(0.5):
        bounds = [a.op("Mul", each, np.array(0.25, dtype), rule=exact) for each in bounds]
    return a.op("Range", *bounds)


@move(2)
def constant_of_shape(a, x):
    shape = a.op("Shape", x) if a.chance(0.5) else vector(a, [size(a, 0, most) for most in (3000, 9)[: x.rank + 1]])
    value = a.noise([1], x.dtype if a.chance(0.6) else a.weighted(DATA_TYPES))
    return a.op("ConstantOfShape", shape, value=numpy_helper.from_array(value))


@move(2)
def mask_by_position(a, x):
    axis = a.axis(x)
    positions = a.op("Range", 0, scalar(a, extent(a, x, axis)), 1)
    positions = a.op("Reshape", positions, [-1, *[1] * (x.rank - 1 - axis)])
    if a.chance(0.5):
        positions = a.op("Mod", a.op("Mul", positions, [a.choice(1, 3, *_LARGE)]), size(a, 1, 10**6))
    kept = a.op(a.choice("Less", "GreaterOrEqual", "Equal"), positions, number(a))
    return a.op("Where", kept, x, a.noise([], x.dtype))
