"""Integer functions, casts and selection, against Python's own integers."""

import math
import operator
import random

import numpy as np
import pytest

from mlgraph.ir.dtypes import DataType
from tests.wgsl.harness import assert_same, pairs, run, run_functions

TYPES = [dtype for dtype in DataType if dtype is not DataType.FLOAT64]
INTEGERS = [dtype for dtype in TYPES if not dtype.is_float and dtype.bits > 4]


def divide(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


ARITHMETIC = {
    "abs": lambda a, _: abs(a),
    "neg": lambda a, _: -a,
    "sign": lambda a, _: (a > 0) - (a < 0),
    "relu": lambda a, _: max(a, 0),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": divide,
    "rem": lambda a, b: b and a - divide(a, b) * b,
    "pow": lambda a, b: pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0,
    "max": max,
    "min": min,
    "bit_not": lambda a, _: ~a,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "shift_left": lambda a, b: a << (b if 0 <= b < 64 else 64),
    "shift_right": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
COMPARISONS = {"equal": operator.eq, "not_equal": operator.ne, "lesser": operator.lt, "lesser_or_equal": operator.le}


def wrapped(values, dtype):
    inside = [(value - dtype.lowest) % 2**dtype.bits + dtype.lowest for value in values]
    return np.array(inside, dtype.working).astype(dtype.numpy)


def edges(dtype):
    near = [sign * 2**k + step for k in (1, 3, 5, 6, 7, 16, 31, 32, 33, 63) for sign in (1, -1) for step in (-1, 0, 1)]
    return np.unique(wrapped([0, *near], dtype))


def of_every_length(dtype, count, rng):
    return wrapped([rng.choice([1, -1]) * rng.getrandbits(rng.randint(1, dtype.bits)) for _ in range(count)], dtype)


def assert_function(name, got, dtype, a, b):
    values = map((ARITHMETIC | COMPARISONS)[name], a.tolist(), b.tolist())
    assert_same(name, got, wrapped(values, DataType.UINT8 if name in COMPARISONS else dtype), a, b)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions(context, dtype):
    rng = random.Random(0)
    a, b = (np.concatenate([x, of_every_length(dtype, 3000, rng)]) for x in pairs(edges(dtype)))
    a[-1000:] = a[-1000:] // np.maximum(b[-1000:], 1) * b[-1000:] - (a[-1000:] & 1)  # at and just below multiples
    for name, got in run_functions(context, ARITHMETIC | COMPARISONS, a, b).items():
        assert_function(name, got, dtype, a, b)


@pytest.mark.parametrize(("dtype", "constant"), [("int32", 0), ("int32", -1), ("uint32", 40), ("int64", 0)])
def test_constants_that_wgsl_would_reject(gpu, dtype, constant):
    a = edges(DataType(dtype))
    b = np.full_like(a, constant)

    def outputs(builder, x):
        return {name: builder.ext.apply(name, x, builder.constant(b[:1])) for name in ("div", "rem", "shift_left")}

    for name, got in run(gpu, outputs, a=a).items():
        assert_function(name, got, DataType(dtype), a, b)


def cast_inputs(dtype):
    """The ends of every type's range, and values at and beside the ties of rounding to either float."""
    ties = [
        (2**digits + odd) << shift for digits in (11, 24) for odd in (1, 3) for shift in (0, 4, 6, 7, 8, 20, 38, 39)
    ]
    whole = [sign * (n + step) for n in (*ties, 65520) for sign in (1, -1) for step in (-1, 0, 1)]
    if not dtype.is_float:
        return np.concatenate([edges(dtype), wrapped(whole, dtype), of_every_length(dtype, 999, random.Random(1))])
    halves = np.arange(0, 0x7C00, 5, dtype=np.uint16).view(np.float16)
    between = halves.astype(np.float32) + np.spacing(halves).astype(np.float32) / 2
    x = np.float32([*halves, *between, *whole, *2.0 ** np.arange(-30, 70), 3e38, np.inf, np.nan])
    x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, np.inf)])
    return np.concatenate([x, -x]).astype(dtype.numpy)


def nearest_float32(n):
    """In one rounding, where going through float64 would make two."""
    unit = 2 ** max(abs(n).bit_length() - 24, 0)
    quotient, rest = divmod(n, unit)
    return float((quotient + (2 * rest + quotient % 2 > unit)) * unit)


def converted(x, source, target):
    values = x.astype(source.working).tolist()
    if target.is_float:
        return np.array(values if source.is_float else list(map(nearest_float32, values))).astype(target.numpy)
    if source.is_float:
        values = [0 if math.isnan(v) else int(min(max(v, target.lowest), target.highest)) for v in values]
    return wrapped(values, target)


@pytest.mark.parametrize("source", TYPES)
def test_casts(context, source):
    with np.errstate(all="ignore"):
        x = cast_inputs(source)
        results = run(context, lambda builder, x: {t: builder.cast(x, t.value) for t in TYPES if t is not source}, x=x)
        for target, got in results.items():
            assert_same(f"the cast to {target}", got, converted(x, source, target), x)


def test_a_cast_to_float16_rounds_within_a_kernel(gpu):
    with np.errstate(all="ignore"):
        x = cast_inputs(DataType.FLOAT32)
        got = run(gpu, lambda builder, x: {"y": builder.cast(builder.cast(x, "float16"), "float32")}, x=x)["y"]
        assert_same("the round trip", got, x.astype(np.float16).astype(np.float32), x)


@pytest.mark.parametrize(
    "types", [("float32", "int32", "uint32"), ("int8", "uint8"), ("int64", "uint64")], ids=operator.itemgetter(0)
)
def test_bitcasts(context, types):
    bits = np.float32([0, -0.0, 1, -2.5, 1e-30, 3e38, np.inf, -np.inf])
    for source in types:

        def outputs(builder, x):
            return {target: builder.ext.bitcast(x, target) for target in types if target != x.data_type}

        for target, got in run(context, outputs, x=bits.view(source)).items():
            assert (got.dtype, got.tobytes()) == (target, bits.tobytes())


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64"])
def test_where_takes_any_nonzero_condition_as_true(context, dtype):
    condition = np.uint8([0, 1, 2, 255, 0])
    a = np.float32([np.nan, np.inf, 1, np.nan, 2]) if dtype == "float32" else edges(DataType(dtype))[:5]
    b = a[::-1]
    got = run(context, lambda builder, *inputs: {"y": builder.where(*inputs)}, condition=condition, a=a, b=b)["y"]
    assert_same("where", got, np.where(condition, a, b), condition, a, b)
