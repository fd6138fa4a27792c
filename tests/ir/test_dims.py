"""Every simplification, bound and comparison of Dims agrees with plain integers, at every point of a small grid."""

import itertools
import operator
import random

import numpy as np
import pytest

from mlgraph.ir import dims, views
from mlgraph.ir.dims import Condition

N, M = dims.named("n"), dims.named("m")
RANGES = {"i": (0, 7), "j": (0, N - 1), "k": (-M, 1), "l": (M, 2 * M)}
VARIABLES = [dims.variable(name, *ends) for name, ends in RANGES.items()]
SIZES = [{"n": n, "m": m} for n, m in [(1, 1), (1, 3), (2, 1), (2, 2), (3, 2), (4, 3), (7, 1), (13, 2)]]
SEEDS = range(4)


def points():
    """The sizes and indices of every point, as one array for each."""
    rows = [
        (sizes["n"], sizes["m"], *index)
        for sizes in SIZES
        for index in itertools.product(
            *(range(*dims.concrete((low, high + 1), sizes)) for low, high in RANGES.values())
        )
    ]
    return dict(zip(["n", "m", *(variable.atom for variable in VARIABLES)], np.array(rows).T, strict=True))


GRID = points()


def value(dim):
    return np.broadcast_to(dims.evaluate(dim, GRID), GRID["n"].shape)


def expression(rng, depth):
    """A random Dim, and its value at each point worked out with no algebra."""
    if depth == 0 or rng.random() < 0.1:
        dim = rng.choice([*VARIABLES, *VARIABLES, N, M, rng.randint(-9, 9)])
        return dim, value(dim)
    a, x = expression(rng, depth - 1)
    b, y = expression(rng, rng.randrange(depth))
    step = rng.choice([2, 3, 4, 8, 12, N, M, N, 2 * N, N * M, N + 1, N + M, (N + 1) // 2, VARIABLES[0] + 1])
    match rng.randrange(9):
        case 0:
            return a * step + b, x * value(step) + y
        case 1 | 2:
            combine = rng.choice([operator.add, operator.sub, operator.sub, operator.mul])
            return combine(a, b), combine(x, y)
        case 3:
            return dims.minimum(a, b), np.minimum(x, y)
        case 4:
            return dims.maximum(a, b), np.maximum(x, y)
        case 5:  # the pieces of an index, put together again rightly or nearly so
            outer, scale = rng.choice([2, 3, N, 1000]), rng.choice([step, step, step, 4])
            return a // step % outer * scale + a % step, x // value(step) % value(outer) * value(scale) + x % value(
                step
            )
    divide, divisor = rng.choice([operator.floordiv, operator.mod]), step if rng.random() < 0.95 else -3
    return divide(a, divisor), divide(x, value(divisor))


def expressions(seed, count=150):
    rng = random.Random(seed)
    return [expression(rng, rng.randint(1, 4)) for _ in range(count)]


def holds(truth):
    return truth.holds(GRID) if isinstance(truth, Condition) else truth


@pytest.mark.parametrize("seed", SEEDS)
def test_simplifying_keeps_the_value(seed):
    for dim, expected in expressions(seed):
        assert (value(dim) == expected).all(), dim
        assert (value(views.recombine(dim)) == expected).all(), dim
        assert (value(dims.total(dims.term(m) * c for m, c in dims.by_index(dim).items())) == expected).all(), dim
        assert not (alignment := dims.alignment(dim)) or not (expected % alignment).any(), dim


@pytest.mark.parametrize("seed", SEEDS)
def test_bounds_hold(seed):
    for dim, expected in expressions(seed):
        least, most = dims.interval(dim)
        assert least <= expected.min() and expected.max() <= most, dim
        if (ends := dims.bounds(dim)) is not None:
            assert not any(map(dims.variables, ends)), dim
            assert ((value(ends[0]) <= expected) & (expected <= value(ends[1]))).all(), dim


@pytest.mark.parametrize("seed", SEEDS)
def test_comparisons_are_right_even_at_the_extremes(seed):
    for (a, x), (other, _) in itertools.pairwise(expressions(seed, 60)):
        for b in (other, int(x.min()), int(x.max()), *(dims.bounds(a) or ())):
            truths = [(compare(a, b), compare(x, value(b))) for compare in (operator.lt, operator.le, operator.gt)]
            for truth, expected in [*truths, (dims.equal(a, b), x == value(b))]:
                assert (holds(truth) == expected).all(), (a, b, truth)
                assert (holds(dims.negation(truth)) != expected).all(), (a, b, truth)


@pytest.mark.parametrize("seed", SEEDS)
def test_substitution_is_evaluation(seed):
    for (dim, _), (other, y) in itertools.pairwise(expressions(seed, 60)):
        for atom, extent in ((VARIABLES[0].atom, 8), (VARIABLES[1].atom, N)):
            expected = dims.evaluate(dim, GRID | {atom: y % value(extent)})
            assert (value(dims.substitute(dim, {atom: other % extent})) == expected).all(), (dim, other)


@pytest.mark.parametrize("seed", SEEDS)
def test_exact_quotients_multiply_back(seed):
    for (a, _), (b, _) in itertools.pairwise(expressions(seed, 60)):
        if b != 0:
            assert dims.exact_quotient(a * b, b) == a
            assert (quotient := dims.exact_quotient(a, b)) is None or quotient * b == a


def test_a_product_of_indices_with_loose_lower_bounds():
    i, j = VARIABLES[:2]
    factor = dims.minimum(8 - i % (3 * N), j + 1)
    assert (value(dims.bounds(factor * factor)[0]) <= value(factor * factor)).all()


I, J = VARIABLES[:2]  # noqa: E741


@pytest.mark.parametrize(
    ("dim", "simplest"),
    [
        ((I * N + J) // N, I),
        ((I * N + J) % N, J),
        ((4 * J + 1) // 64, J // 16),
        (J // 4 // 3, J // 12),
        (J % 12 % 4, J % 4),
        (views.recombine(J // 5 * 5 + J % 5), J),
        (dims.minimum(J, N), J),
        (dims.maximum(N * M, M), N * M),
        (dims.ceil_div(6 * N, 3), 2 * N),
    ],
)
def test_what_shaders_rely_on_cancels(dim, simplest):
    assert dim == simplest


def test_an_undecided_comparison_is_not_a_bool():
    with pytest.raises(TypeError, match="named dimension"):
        bool(N > M)
