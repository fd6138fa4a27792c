"""Operators that share a kernel round as they would alone, whatever a driver would like to regroup."""

import numpy as np
import pytest

import mlgraph
from tests.devices import context_like
from tests.wgsl.harness import assert_same, run

MAGIC = 12582912.0  # 1.5 * 2^23: adding it rounds to a whole number
_rng = np.random.default_rng(0)
A = np.float32([1.3, 2.5, 3, 0.1, *_rng.normal(0, 9, 60)])
B = np.float32([MAGIC, -1e9, 0, 3e38, *_rng.normal(0, 1, 60) * 10.0 ** _rng.integers(-9, 12, 60)])


def stacked(b, *parts):
    return b.concat([b.reshape(x, [len(A), 1]) for x in parts], 1)


def filled(b, value):
    return b.expand(b.constant("float32", value), [len(A)])


# Each is run on operands and, for the expected result, on numpy's arrays.
FORMULAS = [
    "(x + y) + -y",
    "-y + (y + x)",
    "(x + -y) + y",
    "(x - y) + y",
    "(x - y) - -y",
    "y - (y - x)",
    "-(-x - y) - y",
    "(x + y) + y * -1",
    "(x + y) + y / -1",
    "(x + y) + (0 - y)",
    "(x + y) * -1 + y",
    "(x + 2 * y) + -2 * y",
    "abs(abs(x) + abs(y)) + -abs(y)",
    "(x + 1e8) + -1e8",
    "(x + 1e8) - 1e8",
    "(x + 16) + -16",
    "(x + MAGIC) + -MAGIC",
    "(x * 0.1 + MAGIC) + -MAGIC",
    "(x + 16) * 3 + -48",
    "((x + y) + -y) + -x",
    "x * y + -(x * y)",
    "x * y - x * y",
    "x * y + x * -y",
    "x * 3 + x * -2",
    "y * y + -(y * y)",
    "x * y * (1 / y)",
    "x * y / y",
    "x / y * y",
    "x * 3 * (1 / 3)",
    "y * 1e30 * 1e-30",
    "y * 4 / 4",
    "1 / (1 / x)",
]


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def evaluate(formula, x, y):
    return eval(formula, {"x": x, "y": y, "MAGIC": MAGIC})


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_rounds_at_each_step(gpu, formula):
    y = np.clip(B, -1e30, 1e30) if "/ y" in formula else B  # or a quotient would be subnormal
    got = run(gpu, lambda _, x, y: {"z": evaluate(formula, x, y)}, x=A, y=y)["z"]
    assert_same(formula, got, evaluate(formula, A, y), A, y)


LOST = (A + B) - B
GRAPHS = {
    "sum": (lambda b, x, y: b.reduce_sum(stacked(b, x, y, -y), axes=[1]), lambda: LOST),
    "mean": (lambda b, x, y: b.reduce_mean(stacked(b, x, y, y * -1), axes=[1]), lambda: LOST / 3),
    "scaled sum": (lambda b, x, y: b.reduce_sum(stacked(b, x, y, -y) * -1, axes=[1]), lambda: -LOST),
    "sum of constants": (
        lambda b, x, y: b.reduce_sum(stacked(b, x, filled(b, 16), filled(b, -16)), axes=[1]),
        lambda: (A + 16) - 16,
    ),
    "running sum": (
        lambda b, x, y: b.cumulative_sum(stacked(b, x, y, -y), 1),
        lambda: np.stack([A, A + B, LOST], 1),
    ),
    "product of three": (
        lambda b, x, y: b.reduce_product(stacked(b, y, filled(b, 16), filled(b, 0.125)), axes=[1]),
        lambda: B * 16 * 0.125,
    ),
    "long sum of whole numbers": (
        lambda b, x, y: b.reduce_sum((x + MAGIC) + -MAGIC, keep_dimensions=True),
        lambda: np.rint(A).sum(keepdims=True),
    ),
    "linear": (lambda b, x, y: b.linear(b.linear(x, beta=MAGIC), beta=-MAGIC), lambda: np.rint(A)),
    "through views": (lambda b, x, y: b.reverse(b.reverse(x + y) + b.reverse(-y)), lambda: LOST),
    "through a choice": (lambda b, x, y: b.where(x < 1e9, x + y, y + x) + -y, lambda: LOST),
    "through bits": (lambda b, x, y: b.ext.bitcast(b.ext.bitcast(x + y, "uint32"), "float32") + -y, lambda: LOST),
    "fraction": (lambda b, x, y: x * y - b.floor(x * y), lambda: A * B - np.floor(A * B)),
    "rounded operand of a product": (
        lambda b, x, y: (b.reshape(x + MAGIC, [8, 8]) + -MAGIC) @ b.constant(np.eye(8, dtype="f4")),
        lambda: np.rint(A).reshape(8, 8),
    ),
    "rounded result of a product": (
        lambda b, x, y: (b.reshape(x, [16, 4]) @ b.constant(np.eye(4, dtype="f4")) + MAGIC) + -MAGIC,
        lambda: np.rint(A).reshape(16, 4),
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_other_spellings_round_at_each_step(gpu, name):
    make, expected = GRAPHS[name]
    got = run(gpu, lambda *operands: {"z": make(*operands)}, x=A, y=B)["z"]
    np.testing.assert_array_equal(got, expected(), strict=True)


def decoded(b, *shape):
    levels = b.constant(np.ones(shape, np.uint8))
    blocks = (shape[0] // 32, shape[1])
    weights = b.dequantize_linear(levels, b.constant(np.ones(blocks, "f4")), b.constant(np.ones(blocks, np.uint8)))
    return weights + b.constant(np.ones(shape[1], "f4"))


PRODUCTS = {
    "matmul": ([64, 64], lambda b, x: b.relu(x @ x)),
    "matrix by vector": ([1, 2048], lambda b, x: x @ b.constant(np.ones((2048, 16), "f4"))),
    "quantised matmul": ([64, 512], lambda b, x: x @ decoded(b, 512, 1024)),
    "quantised matrix by vector": ([1, 512], lambda b, x: x @ decoded(b, 512, 1024)),
    "convolution": ([1, 8, 16, 16], lambda b, x: b.conv2d(x, b.constant(np.ones((8, 8, 3, 3), "f4")))),
    "depthwise": ([1, 8, 16, 16], lambda b, x: b.conv2d(x, b.constant(np.ones((8, 1, 3, 3), "f4")), groups=8)),
    "attention": ([1, 64, 64], lambda b, x: b.softmax(x @ b.transpose(x, permutation=[0, 2, 1]) * 0.3 + x, 2) @ x),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_have_no_fences(gpu, name):
    shape, make = PRODUCTS[name]
    builder = mlgraph.MLGraphBuilder(context := context_like("large GPU"))
    graph = builder.build({"y": make(builder, builder.input("x", data_type="float32", shape=shape))})
    product = max(context.kernels(graph), key=lambda kernel: kernel.flops)
    assert "fenced" not in product.wgsl
