"""Float functions in shaders against float64. With `-rP`, pytest shows the worst error of each."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

from mlgraph.ir.functions import FUNCTIONS
from tests.wgsl.harness import assert_same, pairs, run, run_functions

LEAST_NORMAL = 2.0**-126
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)

ELEMENTARY = {
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "atan": np.arctan,
    "tanh": np.tanh,
    "erf": erf,
    "gelu": lambda x: np.where(x == -np.inf, 0, x / 2 * erfc(-x / math.sqrt(2))),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
}
EXACT_UNARY = {
    "abs": np.abs,
    "neg": np.negative,
    "sign": np.sign,
    "relu": lambda x: np.maximum(x, 0),
    "floor": np.floor,
    "ceil": np.ceil,
    "round_even": np.rint,
}
ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
EXACT_BINARY = {"rem": np.fmod, "max": np.maximum, "min": np.minimum}
PREDICATES = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "lesser": np.less,
    "lesser_or_equal": np.less_equal,
    "is_nan": lambda a, _: np.isnan(a),
    "is_infinite": lambda a, _: np.isinf(a),
}

_MANUAL = (Path(__file__).parents[2] / "docs/accuracy.md").read_text("utf-8")
_ROWS = re.findall(r"^\| ((?:`\w+`,? )+)\| ([\d.]+) \|", _MANUAL, re.MULTILINE)
BOUNDS = {name: float(bound) for names, bound in _ROWS for name in re.findall(r"\w+", names)}


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def both_signs(*parts):
    values = np.concatenate([np.asarray(part, np.float32).ravel() for part in parts])
    return np.concatenate([values, -values])


def with_neighbours(values, reach):
    return (np.float32(values).view(np.int32)[:, None] + np.arange(-reach, reach + 1, dtype=np.int32)).view(np.float32)


SPECIAL = both_signs(
    [0, LEAST_NORMAL, 1e-20, 0.5, 1, 1.5, 2, 2.5, 3, 2**24 - 1, 2**24, 1e38, 3.4028235e38, np.inf, np.nan]
)
SUBNORMAL = np.float32([1e-45, 3e-45, 1e-42, 1e-40, 1.1754942e-38])


def whole_range():
    """Every binade, more densely where the functions bend, and each place where a method or a result changes kind."""
    every_binade = np.arange(0x00800000, 0x7F800000, 40_009, dtype=np.uint32).view(np.float32)
    seams = [2**-24, 0.785, 0.5**0.5, 1, 1.125, 2**0.5, 9.01, 13.25, 126 * math.log(2), 128 * math.log(2)]
    multiples = np.outer([math.pi / 4, math.log(2)], np.arange(1, 128)).ravel()
    nearest_to_a_quarter_turn = 16367173 * 2.0**72
    return both_signs(
        SPECIAL,
        every_binade,
        np.linspace(0, 2, 30_011),
        np.linspace(2, 14, 30_011),
        np.linspace(14, 105, 10_007),
        with_neighbours([*seams, *multiples, nearest_to_a_quarter_turn], 8),
    )


def random_floats(rng, count, least=LEAST_NORMAL):
    bits = rng.integers(np.float32(least).view(np.uint32), 0x7F800000, count, np.uint32)
    return bits.view(np.float32) * rng.choice(np.float32([-1, 1]), count)


def assert_within(bound, name, got, reference, *operands):
    """Errors count in units of the last place of the true result. One that underflows may be flushed."""
    true = reference(*(x.astype(np.float64) for x in operands))
    rounded = true.astype(np.float32)
    errors = np.abs(got - true) / np.ldexp(1.0, np.frexp(true)[1] - 24)
    errors[~np.isfinite(rounded) | np.isnan(got)] = np.inf
    errors[(got == rounded) & np.isinf(got) | np.isnan(got) & np.isnan(true)] = 0
    errors[(np.abs(true) < LEAST_NORMAL * 1.000001) & (np.abs(got - true) < LEAST_NORMAL * 1.000001)] = 0
    i = errors.argmax()
    report = f"{name}{tuple(x[i].item() for x in operands)} gave {got[i]}, not {true[i]}: {errors[i]:.3f} ULP"
    print(report)
    assert errors[i] <= bound, report


@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_function_over_its_whole_range(context, name):
    x = whole_range()
    assert_within(BOUNDS[name], name, run_functions(context, [name], x, x)[name], ELEMENTARY[name], x)


def test_limits_and_fixed_points_are_exact(gpu):
    x = np.float32([-np.inf, -1e30, -200, 0, 200, 1e30, np.inf])
    for name, got in run_functions(gpu, ["tanh", "erf", "gelu", "sigmoid", "exp"], x, x).items():
        assert_same(name, got, ELEMENTARY[name](x.astype(np.float64)).astype(np.float32), x)


def test_log_of_subnormals(gpu):
    assert_within(BOUNDS["log"], "log", run_functions(gpu, ["log"], SUBNORMAL, SUBNORMAL)["log"], np.log, SUBNORMAL)


def test_exact_unary_functions(context):
    x = np.concatenate(
        [whole_range()[::7], SPECIAL, both_signs(with_neighbours([0.5, 1.5, 2.5, 2**22 + 0.5, 2**23], 2))]
    )
    for name, got in run_functions(context, EXACT_UNARY, x, x).items():
        assert_same(name, got, EXACT_UNARY[name](x), x)


def test_predicates(context):
    nans = np.uint32([0x7F800001, 0x7FFFFFFF]).view(np.float32)
    a, b = pairs(np.concatenate([SPECIAL, both_signs(SUBNORMAL, nans)]))
    for name, got in run_functions(context, PREDICATES, a, b).items():
        assert_same(name, got, PREDICATES[name](a, b).astype(np.uint8), a, b)


def test_binary_functions_over_their_whole_range(context):
    rng = np.random.default_rng(0)
    a, b = (np.concatenate([x, random_floats(rng, 50_000), rng.normal(0, 9, 9000)], dtype="f4") for x in pairs(SPECIAL))
    for name, got in run_functions(context, ARITHMETIC | EXACT_BINARY, a, b).items():
        assert_within(0 if name in EXACT_BINARY else BOUNDS[name], name, got, (ARITHMETIC | EXACT_BINARY)[name], a, b)


def test_quotients_and_roots_are_correctly_rounded(gpu):
    rng = np.random.default_rng(1)
    a = np.concatenate([random_floats(rng, 50_000, least=2.0**-100), 2.0 ** rng.integers(-9, 9, 20_000)], dtype="f4")
    b = random_floats(rng, len(a))
    got = run_functions(gpu, ["div", "sqrt"], a, b)
    assert_within(0.5001, "div", got["div"], np.divide, a, b)
    assert_within(0.5001, "sqrt", got["sqrt"], np.sqrt, a)


@pytest.mark.parametrize("divisor", [3, 41, 255, 0.1])
def test_division_by_a_constant_is_correctly_rounded(gpu, divisor):
    x = np.arange(-20_000, 20_000, dtype=np.float32) / 2 * np.float32(divisor)
    got = run(gpu, lambda builder, x: {"quotient": x / divisor}, x=x)["quotient"]
    assert_same("div", got, x / np.float32(divisor), x)


def test_pow_over_its_whole_range(context):
    rng = np.random.default_rng(2)
    bases = np.concatenate([np.abs(random_floats(rng, 20_000)), rng.uniform(0.5, 2, 30_000), SUBNORMAL], dtype="f4")
    bases = np.concatenate([bases, with_neighbours([1], 500)[0]])
    exponents = rng.uniform(-135, 135, len(bases)) / np.log2(bases)  # so that results span the range too
    whole = (rng.uniform(-9, 0, 9000), rng.integers(-40, 40, 9000))
    wild = (random_floats(rng, 9000), random_floats(rng, 9000))
    a, b = (
        np.concatenate(parts, dtype="f4") for parts in zip(pairs(SPECIAL), (bases, exponents), whole, wild, strict=True)
    )
    assert_within(BOUNDS["pow"], "pow", run_functions(context, ["pow"], a, b)["pow"], np.power, a, b)


def test_whole_powers_are_exact(gpu):
    cases = [(a, b, a**b) for a in range(-4096, 4097) for b in range(25) if abs(a) ** b <= 2**24]
    a, b, expected = np.float32(cases + [(2, b, 2.0**b) for b in range(-126, 128)]).T
    assert_same("pow", run_functions(gpu, ["pow"], a, b)["pow"], expected, a, b)


@pytest.mark.parametrize("constant", [0.0, np.inf, np.nan])
def test_special_constants_are_not_folded_away(gpu, constant):
    references = ARITHMETIC | EXACT_BINARY | {"pow": np.power}
    orders = {"left": 1, "right": -1}

    def outputs(builder, x):
        operands = [builder.constant(np.array(constant, np.float32)), x]
        return {(n, side): builder.ext.apply(n, *operands[:: orders[side]]) for n in references for side in orders}

    for (name, side), got in run(gpu, outputs, x=SPECIAL).items():
        operands = [np.full_like(SPECIAL, constant), SPECIAL][:: orders[side]]
        assert_same(name, got, references[name](*operands), *operands)


def test_one_operand_given_twice_is_not_folded_away(gpu):
    references = {name: (ARITHMETIC | PREDICATES)[name] for name in ("sub", "div", "equal", "not_equal")}
    results = run(gpu, lambda builder, x: {name: builder.ext.apply(name, x, x) for name in references}, x=SPECIAL)
    for name, got in results.items():
        assert_same(name, got, references[name](SPECIAL, SPECIAL).astype(got.dtype), SPECIAL)


def test_gelu_of_every_float16_is_rounded_all_but_correctly(gpu):
    x = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    got, exact = run_functions(gpu, ["gelu"], x, x)["gelu"], ELEMENTARY["gelu"](x.astype(np.float64))
    steps = np.spacing(np.minimum(abs(exact), 60_000).astype(np.float16)).astype(np.float64)
    assert (abs(got - exact) / steps).max() < 0.52
    special = np.float16([np.inf, -np.inf, np.nan])
    assert_same(
        "gelu", run_functions(gpu, ["gelu"], special, special)["gelu"], np.float16([np.inf, 0, np.nan]), special
    )


@pytest.mark.parametrize("name", ["erf", "gelu"])
def test_the_interpreter_is_accurate_in_float64(name):
    x = np.concatenate([np.linspace(-37, 37, 20_011), np.geomspace(1e-300, 1, 999), [np.inf, -np.inf, np.nan]])
    np.testing.assert_allclose(FUNCTIONS[name].compute(x), ELEMENTARY[name](x), rtol=2e-14)
