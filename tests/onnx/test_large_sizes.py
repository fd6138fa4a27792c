"""Named sizes of any magnitude: long windows, numbers past 32 bits, scores that are never stored, and long chains."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import mlgraph
from mlgraph.ir import slices
from onnx_frontend import InferenceSession, ModelError, translation
from tests.devices import context_like


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "test": 1]> g {text}').SerializeToString()


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, "f") / 4


def agrees(context, text, *series):
    ours, theirs = InferenceSession(parsed(text), context=context), onnxruntime.InferenceSession(parsed(text))
    for feeds in series:
        for actual, expected in zip(ours.run(None, feeds), theirs.run(None, feeds), strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * abs(expected).max(), strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "a = Relu(x) y = MaxPool<kernel_shape=[700], strides=[300]>(a)",
        "a = AveragePool<kernel_shape=[3], dilations=[400]>(x) y = Softmax(a)",
        "w = Constant<value=float[1,2,2]{1,2,3,4}>() a = Conv<dilations=[900], strides=[257]>(x, w) y = Softmax(a)",
        "s = Constant<value_ints=[900]>() e = Constant<value_ints=[9999]>() k = Constant<value_ints=[2]>() "
        "a = Slice(x, s, e, k) t = Transpose<perm=[0,2,1]>(a) y = MatMul(a, t)",
    ],
    ids=["window", "dilation", "stride", "offset"],
)
def test_axes_that_must_be_long(context, body):
    agrees(
        context, f"(float[B,2,N] x) => (float[?,?,?] y) {{ {body} }}", *({"x": normal(2, 2, n)} for n in (901, 2500))
    )


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("int64", "p = Mul(n, k) y = Add(x, p)"),
        ("int64", "m = Neg(n) p = Mul(m, k) q = Div(p, seven) y = Add(x, q)"),
        ("int64", "a = Mul(n, k) b = Mul(a, a) c = Mul(b, a) d = Div(c, seven) y = Add(x, d)"),
        ("int64", "a = Mul(n, k) r = Range(zero, a, k) y = Add(x, r)"),
        ("int32", "a = Mul(n, k) p = Cast<to=6>(a) y = Add(x, p)"),
        ("float", "a = Mul(n, k) p = Cast<to=1>(a) y = Add(x, p)"),
        ("double", "a = Mul(n, k) b = Mul(a, a) p = Cast<to=11>(b) y = Add(x, p)"),
    ],
)
def test_sizes_as_numbers_past_32_bits(context, kind, body):
    constants = "<int64 k={1000003}, int64 seven={7}, int64 zero={0}>"
    series = ({"x": np.ones(n, {"float": "f"}.get(kind, kind))} for n in (5, 2148, 2900, 6))
    agrees(context, f"({kind}[N] x) => ({kind}[N] y) {constants} {{ n = Size(x) {body} }}", *series)


def test_a_loops_counter_and_state_past_32_bits(context):
    text = """(int64 n, int64[2] x) => (int64[2] y, int64 z) <bool t={1}, int64 k={900000000}, int64 one={1}> {
        y, z = Loop(n, t, x, one) <body = b (int64 i, bool c, int64[2] s, int64 u) => (bool d, int64[2] r, int64 v) {
            d = Identity(c) p = Mul(i, k) q = Add(s, p) r = Add(q, u) v = Add(u, k) }> }"""
    agrees(context, text, {"n": np.array(7), "x": np.int64([1, 2])})


@pytest.mark.parametrize("length", [1000, 100_003])
@pytest.mark.parametrize("is_named", [False, True])
def test_indices_whose_arithmetic_passes_32_bits(context, is_named, length):
    builder = mlgraph.MLGraphBuilder(context)
    x = builder.input("x", data_type="int32", shape=["n" if is_named else length])
    (n,), ext = x.shape, builder.ext
    outputs = {
        "view": ext.reindex(x, [n], lambda i: [i * i % n]),
        "padded": ext.reindex(x, [n], lambda i: [(i * 77_777 - 5) // 70_001], padding=-1),
        "gathered": ext.gather(builder.reshape(x, [1, n]), [n], lambda i: [x, i * 77_777 % n]),
        "iota": ext.iota([n], lambda i: i * (n - 1) // n),
    }
    actual, i = context.compute(builder.build(outputs), {"x": np.arange(length, dtype=np.int32)}), np.arange(length)
    far = (i * 77_777 - 5) // 70_001
    expected = i * i % length, np.where(far < length, far, -1), i * 77_777 % length, i * (length - 1) // length
    np.testing.assert_array_equal(list(actual.values()), expected)


ATTENTION = """(float[1,2,N,4] x) => (float[1,2,N,4] y) <float low={-1e9}, int64 zero={0}, int64 one={1}, int64 two={2},
    int64[1] last={1}> { s = Shape(x) n = Gather(s, two) keys = Range(zero, n, one) queries = Unsqueeze(keys, last)
    later = Greater(keys, queries) t = Transpose<perm=[0,1,3,2]>(x) scores = MatMul(x, t)
    masked = Where(later, low, scores) p = Softmax(masked) y = MatMul(p, x) }"""


@pytest.mark.integration
def test_scores_past_the_limit_are_never_stored(gpu):
    x = 4 * normal(1, 2, 16_400, 4)
    (y,) = InferenceSession(parsed(ATTENTION), context=gpu).run(None, {"x": x})
    for row in (0, 9_000, 16_399):
        weights = np.exp(x[0, 1, row].astype("d") @ x[0, 1, : row + 1].T)
        np.testing.assert_allclose(y[0, 1, row], weights @ x[0, 1, : row + 1] / weights.sum(), rtol=1e-3, atol=1e-5)


def test_scores_that_no_kernel_fuses_are_computed_in_slices(context, monkeypatch):
    monkeypatch.setattr(slices, "MAX_SIZE", 40_000)
    monkeypatch.setattr(slices, "_SLICE_BYTES", 30_000)
    ours, theirs = (
        InferenceSession(parsed(ATTENTION), context=context, optimize=False),
        onnxruntime.InferenceSession(parsed(ATTENTION)),
    )
    for feeds in ({"x": normal(1, 2, n, 4)} for n in (101, 9)):
        np.testing.assert_allclose(ours.run(None, feeds), theirs.run(None, feeds), atol=1e-6)
        assert not context.accelerated or max(kernel.nbytes for kernel in ours.kernels(feeds)) < 70_000


@pytest.mark.parametrize("profile", ["software", "small GPU"])
def test_more_keys_than_a_software_drivers_loops(gpu, profile):
    text = "(float[1,Q,4] q, float[1,N,4] k) => (float[1,Q,4] y) {"
    text += "t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, k) }"
    agrees(context_like(profile), text, {"q": normal(1, 9, 4), "k": 1 + normal(1, 70_001, 4)})


def test_a_stored_tensor_past_the_limit_is_refused_by_name(context):
    text = "(float[N,1] x) => (float y) <int64 k={1}> { t = Transpose(x) p = Add(x, t) [sums] c = CumSum(p, k) "
    with pytest.raises(ModelError, match=r"store float32\[30000, .*at most 2147483647 bytes"):
        InferenceSession(parsed(text + "y = ReduceMax<keepdims=0>(c) }"), context=context).run(
            None, {"x": normal(30_000, 1)}
        )


@pytest.mark.parametrize("between", ["Identity", "Neg"])
def test_a_long_chain_of_views(context, between):
    steps = (
        f"a{k} = Reshape(x{k}, p) b{k} = Transpose(a{k}) c{k} = {between}(b{k}) x{k + 1} = Reshape(c{k}, m)"
        for k in range(40)
    )
    text = f"(float[N] x0) => (float[N] x40) <int64[2] p={{3,-1}}, int64[1] m={{-1}}> {{ {' '.join(steps)} }}"
    agrees(context, text, {"x0": normal(300)})


def test_a_long_chain_of_sizes_that_each_use_the_last_twice(context):
    steps = (f"a{k} = Slice(x{k}, s, e, s0, two) x{k + 1} = Concat<axis=0>(a{k}, x{k})" for k in range(4))
    halves = (f"p{k} = Pad(x{k}, pads) x{k + 1} = Slice(p{k}, back, e)" for k in range(4, 120))
    constants = "<int64[1] s={1}, int64[1] e={900}, int64[1] s0={0}, int64[1] two={2},"
    constants += "int64[2] pads={1,2}, int64[1] back={-700}>"
    text = f"(float[N] x0) => (float[?] x120) {constants} {{ {' '.join([*steps, *halves])} }}"
    agrees(context, text, {"x0": normal(30)}, {"x0": normal(400)})


def test_a_size_that_a_translation_needs_as_a_number_is_fixed_and_the_others_stay_named(gpu):
    @translation("SumOfRows", domain="test")
    def sum_of_rows(call, x):
        return sum(call.builder.split(x, int(x.shape[0]), axis=0)) * (2.0 if x.shape[0] > 2 else 1.0)

    session = InferenceSession(parsed("(float[R,N] x) => (float[1,N] y) { y = test.SumOfRows(x) }"), context=gpu)
    for rows, first in ((3, 5), (2, 5)):
        for columns in range(first, first + 4):
            shaders, x = gpu.usage["shaders"], normal(rows, columns)
            np.testing.assert_allclose(session.run(None, {"x": x})[0][0], x.sum(0) * (rows - 1), atol=1e-6)
            assert columns == first or gpu.usage["shaders"] == shaders
