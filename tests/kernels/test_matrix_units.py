"""float16 products and attention on Dawn's subgroup matrices, at sizes that fill no tile."""

import numpy as np
import pytest

import mlgraph
from mlgraph.compiler.schedule import attention, matmul
from mlgraph.ir.dtypes import DataType
from tests.devices import on_matrix_units
from tests.kernels.cases import Cases, attend, check, heads, kinds, run, weights

pytestmark = pytest.mark.integration
CASES = Cases()


def case(**shapes):
    return CASES("float16", **shapes)


def halves(b, *shape):
    return weights(b, *shape, dtype="float16")


@case(x=[150, 72], y=[136, 150])
def products(b, x, y):
    return x @ halves(b, 72, 136) + b.transpose(y), b.gemm(x, y, a_transpose=True, b_transpose=True)


@case(x=[2, 35, 19], y=[2, 19, 33])
def odd_sizes(b, x, y):
    return b.relu(x @ y)


@case(x=["m=21", "k=45"], y=["k=45", "n=18"])
def named_sizes(b, x, y):
    return x @ y


@case(x=[24, 1500])
def split_sum(b, x):
    return b.layer_normalization(x @ halves(b, 1500, 24))


@case(x=[1, 8, 12, "w=11"], image=[2, 3, 9, 9])
def convolutions(b, x, image):
    y = b.relu(b.conv2d(x, halves(b, 16, 8, 3, 3), padding=[1, 1, 1, 1]))
    joined = b.conv2d(b.concat([x, y], 1), halves(b, 40, 24, 3, 3), strides=[2, 1], bias=halves(b, 40))
    return joined, b.conv2d(image, halves(b, 5, 3, 3, 3))


@case(x=[19, 96])
def quantised_weights(b, x):
    codes = np.random.default_rng(0).integers(0, 256, 24 * 96, np.uint8)
    nibbles = b.ext.weights(mlgraph.Weights(codes[: 24 * 48], "uint4", [24, 96]))
    zero = b.constant(np.full(36, 0x78, np.uint8), data_type="uint4", shape=[24, 3])
    four = b.dequantize_linear(nibbles, halves(b, 24, 3), zero)
    eight = b.dequantize_linear(
        b.constant(codes.view(np.int8).reshape(96, 24)), halves(b, 1, 24), b.constant(np.zeros((1, 24), np.int8))
    )
    return x @ b.transpose(four), x @ eight


@case(x=[2, 70, 48], bias=[2, 1, 1, 70])
def self_attention(b, x, bias):
    q = heads(b, x, 3)
    return b.reshape(b.transpose(attend(b, q, q, q, bias), permutation=[0, 2, 1, 3]), [2, 70, 48])


@case(x=[1, 21, 16])
def projections_with_biases_and_scaled_keys(b, x):
    q, k, v = (x @ (halves(b, 16, 16) * (1.0 + i)) for i in range(3))
    q, k, v = (heads(b, y, 2) for y in (q + halves(b, 16), k, v + halves(b, 1, 16)))
    return b.softmax(q * 0.6 @ (b.transpose(k, permutation=[0, 1, 3, 2]) * 0.6), 3) @ v


@case(q=["b=1", 4, "m=19", 10], k=["b=1", 2, "n=75", 10], v=["b=1", 2, "n=75", 7])
def grouped_causal_attention(b, q, k, v):
    return b.ext.attention(q, k, v, window=[None, 0])


@case(q=[1, 2, 23, 16], k=[1, 2, 23, 16])
def attention_with_a_float32_mask(b, q, k):
    """As PyTorch exports causal attention."""
    mask = b.constant(np.triu(np.full((23, 23), -np.inf, "f4"), 1))
    scores = b.cast(q * 0.5 @ (b.transpose(k, permutation=[0, 1, 3, 2]) * 0.5), "float32")
    return b.cast(b.softmax(scores + mask, 3) @ b.cast(k, "float32"), "float16")


@case(q=[1, 1, 37, 40], k=[1, 1, 77, 40])
def attention_whose_logits_keep_rising(b, q, k):
    """So that the sums are rescaled again and again."""
    return b.ext.attention(q, k, k, bias=b.cast(b.ext.iota([37, 77], lambda i, j: j * (i % 3)), "float16"))


@case(q=[1, 1, 40, 8], other=[1, 1, 40, 8], k=[1, 1, "n=1020", 8])
def attention_skipping_keys(b, q, other, k):
    late = b.ext.iota([40, k.shape[2]], lambda i, j: j - 50 * i + 600) < 0
    return (
        b.ext.attention(q, k, k, window=[200, 0], query_offset=b.constant(np.int32([500]))),
        b.ext.attention(other, k, k, mask=late, zero_masked_rows=True),
    )


@pytest.mark.parametrize("subgroups_vary", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_they_agree_with_the_interpreter(host, name, subgroups_vary):
    context = on_matrix_units(subgroups_vary)
    heavy = [kind for kind in kinds(host, CASES[name], context._backend.target) if kind.startswith(("mat", "att"))]
    assert heavy and all("matrix units" in kind for kind in heavy)
    check(host, context, CASES[name])


def test_wide_heads(host):
    """A software driver takes minutes to compile the widest."""
    context = on_matrix_units()
    for size in [48] if "CPU" in context.adapter else [48, 80, 128, 160, 256]:
        case = lambda b, q, k: b.ext.attention(q, k, k), "float16", {"q": [1, 2, 150, size], "k": [1, 1, 99, size]}
        assert kinds(host, case, context._backend.target)[-1].endswith("on matrix units")
        check(host, context, case)


def sampled(context, schedules):
    """A software driver takes several seconds to compile each."""
    return schedules[1::4] if "CPU" in context.adapter else schedules


def test_every_tile_of_a_product_is_right(host, monkeypatch):
    context, problem = on_matrix_units(), matmul.Problem(1, 1, 1, 1, (DataType.FLOAT16,) * 2, may_split=False)
    for schedule in sampled(context, matmul.candidates(problem, context._backend.target)):
        monkeypatch.setattr(matmul, "choose", lambda *_, schedule=schedule: schedule)
        check(host, context, CASES["odd_sizes"])


def test_every_tile_of_attention_is_right(host, monkeypatch):
    context, problem = on_matrix_units(), attention.Problem(1, 37, 77, 40, 40, is_float16=True)
    for schedule in sampled(context, attention.candidates(problem, context._backend.target)):
        monkeypatch.setattr(attention, "choose", lambda *_, schedule=schedule: schedule)
        check(host, context, CASES["attention_whose_logits_keep_rising"])


def test_sums_are_float32():
    """In float16, a sum of ones would stop at 2,048."""

    def ones(b, x):
        return (x * 0.0 + 1.0) @ b.constant(np.ones((4000, 16), np.float16))

    np.testing.assert_array_equal(run(on_matrix_units(), (ones, "float16", {"x": [16, 4000]}))["y0"], 4000)
