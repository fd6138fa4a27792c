"""Results that seeded samples would not reach: extreme values, vast coordinates, and empty tensors."""

import math

import numpy as np
import pytest

import mlgraph
from tests.devices import context_like
from tests.webnn.test_properties import check

INF, NAN = math.inf, math.nan


def f32(*values):
    return np.array(values, np.float32)


def f16(*values):
    return np.array(values, np.float16)


def zeros(*shape, data_type="float32"):
    return np.zeros(shape, data_type)


def run(context, method, *arguments, extended=False, **options):
    builder, feeds = mlgraph.MLGraphBuilder(context, extended=extended), {}

    def made(value):
        if not isinstance(value, np.ndarray):
            return value
        feeds[name := f"x{len(feeds)}"] = value
        return builder.input(name, data_type=value.dtype.name, shape=value.shape)

    graph = builder.build({"y": getattr(builder, method)(*map(made, arguments), **options)})
    return context.compute(graph, {name: feeds[name] for name in graph.inputs})["y"]


PIXEL = np.full((1, 1, 1, 1), 5, np.float32)
PADDED = {"window_dimensions": [1, 1], "padding": [0, 0, 1, 0]}
BYTES = np.arange(6, dtype=np.int8)

RESULTS = {
    "a bound rounds to the nearest integer": (
        "clamp",
        [BYTES],
        {"min_value": 1.6, "max_value": 4.5},
        [2, 2, 2, 3, 4, 4],
    ),
    "a bound saturates": ("clamp", [BYTES[:1]], {"min_value": 10**400}, [127]),
    "a vast bound is infinite": ("clamp", [f32(1)], {"min_value": 10**400}, [INF]),
    "a NaN bound is none": ("clamp", [f32(-9, 9)], {"min_value": NAN, "max_value": 1}, [-9, 1]),
    "infinite logs of sums": (
        "reduce_log_sum_exp",
        [f32([-INF, -INF], [INF, 1], [NAN, 1], [1000, -INF])],
        {"axes": [1]},
        [-INF, INF, NAN, 1000],
    ),
    "a masked softmax": ("softmax", [f32(-INF, 3e38, 3e38), 0], {}, [0, 0.5, 0.5]),
    "hard_swish does not overflow": ("hard_swish", [f32(2.0**127)], {}, [2.0**127]),
    "a float16 sum beyond its range": ("reduce_mean", [np.full(70_000, 100, np.float16)], {}, 100),
    "float16 squares beyond its range": ("reduce_l2", [f16(3000, 4000)], {}, 5000),
    "a float16 window beyond its range": ("average_pool2d", [np.ones((1, 1, 300, 300), np.float16)], {}, [[[[1]]]]),
    "a float16 variance beyond its range": ("layer_normalization", [f16([-1024, 1024])], {}, [[-1, 1]]),
    "an average of only padding": ("average_pool2d", [PIXEL], PADDED, [[[[0, 5]]]]),
    "a maximum of only padding": ("max_pool2d", [-PIXEL], PADDED, [[[[-INF, -5]]]]),
    "the farthest diagonal": ("triangular", [f32([1, 2], [3, 4])], {"diagonal": -(2**31)}, [[1, 2], [3, 4]]),
    "the longest stride": ("slice", [BYTES, [1], [5]], {"strides": [2**32 - 1]}, [1]),
    "int32 levels are exact": ("quantize_linear", [f32(1, INF), f32(1), np.int32([2**30])], {}, [2**30 + 1, 2**31 - 1]),
    "int32 differences are exact": ("dequantize_linear", [np.int32([2**30 + 1]), f16(1), np.int32([2**30])], {}, [1]),
}


@pytest.mark.parametrize("name", RESULTS)
def test_results(context, name):
    method, arguments, options, expected = RESULTS[name]
    np.testing.assert_array_equal(run(context, method, *arguments, **options), expected)


def test_resampling_is_exact_where_coordinates_exceed_32_bits(context):
    old, new = 70_001, 90_000
    result = run(context, "resample2d", np.arange(old, dtype=np.float32).reshape(1, 1, 1, old), sizes=[1, new])
    np.testing.assert_array_equal(result.ravel(), np.ceil((np.arange(new) + 0.5) * old / new - 1))


def test_a_scale_on_a_named_size_does_not_overflow(context):
    lines = [np.arange(size, dtype=np.float32).reshape(1, 1, 1, size) for size in (10, 1001)]
    check(context, "resample2d", [{"input": line, "scales": [1, 0.7]} for line in lines])


@pytest.mark.parametrize("method", ["gather_nd", "scatter_nd"])
def test_eight_coordinates_fit_webgpus_eight_bindings(gpu, method):
    input = np.arange(256, dtype=np.float32).reshape([2] * 8)
    call = {"input": input, "indices": np.random.default_rng(0).integers(-3, 3, (5, 8))}
    updates = {"updates": f32(-1, -2, -3, -4, -5)} if method == "scatter_nd" else {}
    for constants in ((), ["indices"]):
        check(context_like("software"), method, [call | updates], constants=constants)


def test_only_an_extended_builder_keeps_a_coefficient_that_float16_cannot_hold(context):
    results = [run(context, "linear", f16(2**15), alpha=2**-30, extended=extended) for extended in (False, True)]
    assert [result.item() for result in results] == [0, 2**-15]


EMPTY = [
    ("add", {"a": zeros(0, 3), "b": zeros(1, 3)}),
    ("reshape", {"input": zeros(0, 3), "new_shape": [2, 0]}),
    ("expand", {"input": zeros(1, 3), "new_shape": [0, 3]}),
    ("slice", {"input": zeros(2, 3), "starts": [2, 0], "sizes": [0, 3]}),
    ("split", {"input": f32(1, 2), "splits": [0, 2]}),
    ("concat", {"inputs": [zeros(0), f32(1, 2)], "axis": 0}),
    ("tile", {"input": zeros(2, 3), "repetitions": [0, 2]}),
    ("pad", {"input": zeros(0), "beginning_padding": [1], "ending_padding": [2], "value": 7}),
    ("triangular", {"input": zeros(0, 3)}),
    ("gather", {"input": zeros(2, 3), "indices": zeros(0, data_type="int64")}),
    ("gather_nd", {"input": f32(1, 2), "indices": zeros(3, 0, data_type="int64")}),
    ("scatter_nd", {"input": f32(1, 2), "indices": zeros(0, 1, data_type="int64"), "updates": zeros(0)}),
    ("reduce_sum", {"input": zeros(2, 0), "axes": [1]}),
    ("reduce_product", {"input": zeros(2, 0), "axes": [1]}),
    ("reduce_log_sum_exp", {"input": zeros(2, 0), "axes": [1]}),
    ("arg_max", {"input": zeros(0, 3), "axis": 1}),
    ("cumulative_sum", {"input": zeros(0, 3), "axis": 0, "exclusive": True}),
    ("softmax", {"input": zeros(0, 3), "axis": 1}),
    ("gemm", {"a": zeros(2, 0), "b": zeros(0, 2), "c": f32(1, 2)}),
    ("average_pool2d", {"input": zeros(0, 1, 2, 2)}),
    ("resample2d", {"input": zeros(0, 1, 2, 2), "sizes": [3, 3]}),
    ("dequantize_linear", {"input": zeros(0, data_type="int8"), "scale": f32(1), "zero_point": np.int8([0])}),
    (
        "gru",
        {
            "input": zeros(0, 1, 1),
            "weight": zeros(1, 3, 1),
            "recurrent_weight": zeros(1, 3, 1),
            "steps": 0,
            "hidden_size": 1,
            "initial_hidden_state": f32([[7]]),
            "return_sequence": True,
        },
    ),
]


@pytest.mark.parametrize(("method", "call"), EMPTY, ids=[method for method, _ in EMPTY])
def test_an_extended_builder_takes_empty_tensors(context, method, call):
    check(context, method, [call], extended=True)
