"""The types that WebNN lacks, and float64's way through the host."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from onnx_frontend import InferenceSession
from tests.onnx.models import (
    Case,
    Const,
    assert_same,
    cases,
    check,
    compare,
    f32,
    floats,
    graph,
    i64,
    model,
    node,
    reference,
    value,
)

EXACT = {"rtol": 0, "atol": 0}
BFLOAT16 = ml_dtypes.bfloat16


def cast(x, code, dtype):
    return Case("Cast", [x], {"to": code}, expected=lambda x: x.astype(dtype), **EXACT)


@cases(
    Case("Mul", [np.int16([300, -200]), np.int16([300, 200])], expected=np.multiply),
    Case("Sub", [np.uint16([1, 65535]), np.uint16([2, 1])], expected=np.subtract),
    Case("Abs", [np.int16([-32768, -5])], expected=np.abs),
    cast(i64([2**40 + 40000, -1]), TensorProto.INT16, np.int16),
    *(Case("Cast", [f32([-1.5, 2.7, 255.9, 300, -200])], {"to": to}) for to in (TensorProto.UINT8, TensorProto.INT8)),
    Case(
        "Cast",
        [f32([2.5, 2.7, 8, -9])],
        {"to": TensorProto.INT4},
        expected=lambda _: np.array([2, 3, -8, 7], ml_dtypes.int4),
    ),
    Case(
        "Cast", [f32([np.nan, 3e9, -1.9])], {"to": TensorProto.INT32}, expected=lambda _: np.int32([0, 2**31 - 1, -1])
    ),
    cast(np.int16([-1, 5]), TensorProto.UINT16, np.uint16),
    cast(np.uint16([65535]), TensorProto.FLOAT, np.float32),
    cast(f32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -np.inf, np.nan]), TensorProto.BFLOAT16, BFLOAT16),
    Case("Add", [np.array([256, 1], BFLOAT16), Const(np.array([1, 0.5], BFLOAT16))], expected=np.add, **EXACT),
    cast(np.array([-8, 7, 3], ml_dtypes.int4), TensorProto.FLOAT, np.float32),
    cast(np.int32([15, 17, 3]), TensorProto.UINT4, ml_dtypes.uint4),
    Case("Transpose", [np.arange(9).reshape(3, 3).astype(ml_dtypes.uint4)], expected=np.transpose),
    Case(
        "Cast",
        [Const(np.array([-8, 7, 3], ml_dtypes.int4))],
        {"to": TensorProto.INT32},
        expected=lambda x: x.astype(np.int32),
    ),
    Case("Add", [np.float64([1, 1e300]), np.float64([1e-15, 1e300])], **EXACT),
    Case("LeakyRelu", [np.float64([-1])], expected=lambda x: x * np.float32(0.01), **EXACT),
    Case("Gather", [np.float64([np.pi, 1e-310]), i64([1, 0, 0])], **EXACT),
    Case("Gather", [np.float64([np.pi]), i64([1])], error="out of range"),
)
def test_operators(context, case):
    check(context, case)


def test_only_float64_arithmetic_on_data_is_left_to_the_host(context):
    nodes = [
        node("Sqrt", "two", "folded"),
        node("Cast", "folded", "scale", to=TensorProto.FLOAT),
        node("Mul", "x scale", "scaled"),
        node("Cast", "scaled", "wide", to=TensorProto.DOUBLE),
        node("Add", "wide huge", "raised"),
        node("Identity", "raised", "same"),
        node("Sub", "same huge", "lowered"),
        node("Shape", "lowered", "shape"),
        node("Cast", "lowered", "narrow", to=TensorProto.FLOAT),
        node("Reshape", "narrow shape", "shaped"),
        node("Cast", "shape", "sizes", to=TensorProto.DOUBLE),
        node("Relu", "shaped", "y"),
    ]
    runs = [{"x": floats(n)} for n in (3, 5)]
    proto = model(nodes, runs, "y raised sizes", {"two": np.float64(2), "huge": np.float64(1e9)})
    expected = ["wide", "raised", "lowered", "narrow"]
    assert InferenceSession(proto, context=context).host_nodes == expected
    assert compare(context, proto, runs).host_nodes == expected


def test_host_nodes_looks_into_bodies_and_names_functions_once(host):
    inputs = [value("i", np.int64, []), value("go", bool, []), value("h")]
    body = graph([node("Mish", "h", "next")], inputs, "go next")
    nodes = [
        node("ConstantOfShape", "one", "start", value=numpy_helper.from_array(np.float64([1]))),
        node("Add", "start x", "first"),
        node("Loop", "n _ first", "y", body=body),
    ]
    feeds = {"x": np.float64([1])}
    session = InferenceSession(model(nodes, [feeds], "y", {"one": i64([1]), "n": i64(1)}), context=host)
    assert session.host_nodes == ["first", "next"]
    assert_same(session.run(None, feeds), [np.float64([2 * np.tanh(np.log1p(np.exp(2)))])], 1e-15, 0)
    assert session.host_nodes == ["first", "next"]


def test_a_request_for_float64_precision_puts_a_node_on_the_host(context):
    nodes = [node("QuantizeLinear", "x scale", "y", precision=TensorProto.DOUBLE)]
    feeds = {"x": f32([0.05, 0.35, 1])}
    session = InferenceSession(model(nodes, [feeds], "y", {"scale": f32(0.1)}, opset=23), context=context)
    assert session.host_nodes == ["y"]
    assert_same(session.run(None, feeds), [np.uint8([0, 3, 10])])


def test_an_integer_root_is_listed_once_it_has_run_on_the_host(context):
    runs = [{"x": i64([10**10]), "p": f32([0.5])}]
    assert compare(context, model([node("Pow", "x p", "y")], runs, "y"), runs).host_nodes == ["y"]


@pytest.mark.parametrize("payload", [0x7FF0000000000001, 0xFFF8000000001234, 1, 1 << 63])
def test_float64_moves_bit_for_bit(context, payload):
    x = np.full((2, 2), payload, np.uint64).view(np.float64)
    nodes = [node("Transpose", "x", "t"), node("Concat", "t x", "y", axis=0)]
    (y,) = InferenceSession(model(nodes, [{"x": x}], "y"), context=context).run(None, {"x": x})
    assert (y.view(np.uint64) == payload).all()


@pytest.mark.parametrize("optimize", [True, False])
def test_float16_does_not_overflow_inside_an_operator(context, optimize):
    """Squares, sums and scores are all past 65,504, but the results are not."""
    nodes = [
        node("LayerNormalization", "x ones", "layer"),
        node("RMSNormalization", "x ones", "rms"),
        node("InstanceNormalization", "x pair pair", "instance"),
        node("GroupNormalization", "x pair pair", "group", num_groups=1),
        node("MeanVarianceNormalization", "x", "standard", axes=[3]),
        node("LpNormalization", "x", "unit"),
        node("BatchNormalization", "x pair pair centre spread", "batch mean variance", training_mode=1),
        node("LRN", "x", "response", size=3),
        node("com.microsoft.SkipSimplifiedLayerNormalization", "rows rows ones", "skip"),
        node("LogSoftmax", "x", "log"),
        node("ReduceL2", "x last", "norm"),
        node("ReduceLogSumExp", "x last", "smooth"),
        node("Attention", "x x x", "attended"),
        node("Sum", "large large negative", "sum"),
    ]
    outputs = " ".join(each.output[0] for each in nodes)

    def made(dtype):
        constants = {"ones": np.ones(8, dtype)} | {name: np.ones(2, dtype) for name in ("pair", "centre", "spread")}
        feeds = {"x": 900 * floats(1, 2, 3, 8, dtype="f2"), "large": np.float16([6e4]), "negative": np.float16([-6e4])}
        feeds = {name: x.astype(dtype) for name, x in (feeds | {"rows": feeds["x"][0]}).items()}
        return model(nodes, [feeds], outputs, constants | {"last": i64([-1])}, opset=23), feeds

    (half, feeds), (single, wide_feeds) = made(np.float16), made(np.float32)
    expected = reference(single).run(None, wide_feeds)
    actual = InferenceSession(half, context=context, optimize=optimize).run(None, feeds)
    for name, y, wide in zip(outputs.split(), actual, expected, strict=True):
        np.testing.assert_allclose(y, wide.astype(np.float16), 4e-3, 4e-3, strict=True, err_msg=name)


def test_a_size_as_float64_fills_a_tensor_larger_than_a_shape(context):
    nodes = [node("Size", "x", "n"), node("Cast", "n", "f", to=TensorProto.DOUBLE), node("Expand", "f shape", "y")]
    runs = [{"x": floats(n)} for n in (3, 5, 3)]
    compare(context, model(nodes, runs, "y", {"shape": np.array([700])}), runs)
