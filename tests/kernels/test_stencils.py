"""Reductions over sliding windows: every candidate schedule against the interpreter, and what models compile to."""

import itertools

import numpy as np
import pytest

import mlgraph
from mlgraph.compiler.schedule import stencil
from mlgraph.target import Target
from tests.devices import context_like
from tests.kernels.cases import Cases, check, kinds, run, weights

CASES = case = Cases()
FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def depthwise(b, x, side, layout="nchw", multiplier=1, **options):
    channels = x.shape[layout.index("c")]
    filters = weights(b, channels * multiplier, 1, side, side, dtype=x.data_type)
    bias = weights(b, channels * multiplier, dtype=x.data_type)
    options = {"padding": [side // 2] * 4} | options
    return b.relu(b.conv2d(x, filters, groups=channels, input_layout=layout, bias=bias, **options))


@case(x=[2, 3, 6, 12])
def channels_first(b, x):
    return depthwise(b, x, 3) + x


@case(x=[2, 5, 7, 8])
def channels_last_strided(b, x):
    return depthwise(b, x, 3, "nhwc", strides=[1, 2], padding=[0, 2, 1, 1])


@case(x=["n=2", 3, "h=9", "w=7"])
def large_window_named(b, x):
    return depthwise(b, x, 7)


@case("float16", x=[1, 4, 9, 8])
def first_to_last_dilated(b, x):
    return b.transpose(depthwise(b, x, 3, multiplier=2, dilations=[2, 2]), permutation=LAST)


@case("float16", x=[1, 7, 6, 4])
def last_to_first_large_window(b, x):
    return b.transpose(depthwise(b, x, 7, "nhwc"), permutation=FIRST)


@case("float16", x=[1, 3, 5, "w=7"])
def rows_that_share_words(b, x):
    return depthwise(b, x, 7)


@case(x=[2, 3, 52])
def long_line(b, x):
    return b.ext.conv(x, weights(b, 3, 1, 37), [mlgraph.Sliding(37, 52, before=18)], groups=3)


@case("int8", x=[1, 4, 5, 8])
def eight_bits(b, x):
    w = b.constant(np.random.default_rng(0).integers(-128, 128, [4, 1, 3, 3], np.int8))
    sums = b.ext.conv(x, w, [mlgraph.Sliding(3, size, before=1) for size in x.shape[2:]], groups=4)
    return b.cast(sums / 300, "int8")


@case(x=[1, 5, 6, 16])
def small_groups(b, x):
    return b.conv2d(x, weights(b, 8, 8, 3, 3), groups=2, padding=[1] * 4, input_layout="nhwc")


@case(x=[1, 2, 11, 8])
def two_pools(b, x):
    options = {"window_dimensions": [3, 3], "padding": [1] * 4}
    return b.max_pool2d(x, **options) - b.average_pool2d(
        x, **options | {"window_dimensions": [7, 7], "padding": [3] * 4}
    )


@case("int64", x=[1, 2, 4, 5, 6])
def volume(b, x):
    return b.ext.pool(x, "min", [mlgraph.Sliding(2, size, before=1) for size in x.shape[2:]])


@pytest.mark.parametrize("name", CASES)
def test_the_least_and_greatest_tiles_agree_with_the_interpreter(gpu, host, monkeypatch, name):
    for position in (0, -1):
        monkeypatch.setattr(
            stencil, "choose", lambda problem, target, _, k=position: stencil.candidates(problem, target)[k]
        )
        check(host, context_like("small GPU"), CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_a_window_and_its_epilogue_are_one_kernel_in_any_layout(host, name):
    (kind,) = kinds(host, CASES[name], Target())
    assert kind.startswith("stencil")


def test_only_large_work_gets_a_tile(host):
    def kind(batch):
        return kinds(host, (lambda b, x: depthwise(b, x, 3, "nhwc"), "float32", {"x": [batch, 28, 28, 32]}), Target())

    assert (kind(1), kind(32)) == (["stencil 4"], ["stencil 4x4"])


def test_what_is_loaded_for_padding_never_reaches_a_result(gpu, host):
    """The element before a row is the end of the row above."""

    def poisoned(b, x):
        is_last = b.ext.iota(x.shape, lambda *index: index[3]) > 6
        return depthwise(b, b.where(is_last, b.constant("float32", np.inf), x), 3)

    result = run(context_like("small GPU"), (poisoned, "float32", {"x": [1, 2, 4, 8]}))["y0"]
    assert np.isfinite(result[..., :6]).all()


@pytest.mark.parametrize(
    ("dtype", "outputs", "window", "strides", "dilations"),
    [
        ("float32", 3, [3, 3], [1, 1], [1, 2]),
        ("float16", 3, [9, 9], [2, 1], [1, 1]),
        ("float32", 1, [1, 7], [1, 1], [1, 1]),
        ("float32", 4, [3, 3], [1, 2], [1, 1]),
    ],
)
def test_a_convolution_to_few_channels_agrees_with_its_definition(gpu, dtype, outputs, window, strides, dilations):
    rng, b = np.random.default_rng(0), mlgraph.MLGraphBuilder(gpu)
    x, w = (rng.standard_normal(shape).astype(dtype) for shape in ([2, 16, 10, 11], [outputs, 16, *window]))
    image = b.input("x", data_type=dtype, shape=["n", 16, 10, "w"])
    y = b.conv2d(image, b.constant(w), padding=[1, 2, 3, 0], strides=strides, dilations=dilations)
    actual = gpu.compute(b.build({"y": y}), {"x": x})["y"]

    padded, expected = np.pad(x.astype("f8"), [(0, 0), (0, 0), (1, 2), (3, 0)]), np.zeros(actual.shape)
    for i, j in itertools.product(*map(range, window)):
        taps = padded[:, :, i * dilations[0] :: strides[0], j * dilations[1] :: strides[1]]
        expected += np.einsum("nchw,oc->nohw", taps[:, :, : actual.shape[2], : actual.shape[3]], w[:, :, i, j])
    np.testing.assert_allclose(actual, expected, rtol=1e-3 if dtype == "float16" else 1e-5, atol=1e-4)


def test_a_window_whose_terms_are_stored_reads_them_there(gpu, host):
    def sums_and_terms(b, x):
        terms = b.sin(b.ext.unfold(x, [mlgraph.Sliding(37, 12, before=18)]))
        return b.reduce_sum(terms, axes=[3]), terms

    check(host, context_like("small GPU"), (sums_and_terms, "float32", {"x": [2, 3, 12]}))
