"""Floats of 8 and 4 bits, and bitsandbytes' 4-bit weights."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from onnx_frontend import InferenceSession, types
from tests.onnx.models import (
    Case,
    Const,
    assert_same,
    cases,
    check,
    compare,
    f32,
    floats,
    integers,
    model,
    node,
    reference,
)

EVERY_TYPE = pytest.mark.parametrize("element", types.MINIFLOATS, ids=str)
FLOAT8 = [element for element in types.MINIFLOATS if element.name not in ("float8e8m0", "float4e2m1")]
E4M3 = ml_dtypes.float8_e4m3fn


def every_value(element):
    return np.arange(2**element.bits, dtype=np.uint8).view(element.numpy)


def around_every_value(element):
    """Each value, each tie between two, the neighbours of those, and what is out of range."""
    values = np.unique(every_value(element).astype("d"))
    values = values[np.isfinite(values)]
    points = f32([*values, *(values[1:] + values[:-1]) / 2, *(values[-1] * np.arange(32, 50) / 32), 1e30, 1e-30])
    points = np.concatenate([np.nextafter(points, f32(-np.inf)), points, np.nextafter(points, f32(np.inf))])
    return np.concatenate([points, -points])


@EVERY_TYPE
def test_every_code_is_decoded_and_encoded_again(context, element):
    feeds = {"x": every_value(element)}
    nodes = [node("Cast", "x", "y", to=TensorProto.FLOAT), node("Cast", "y", "z", to=element.code, saturate=0)]
    y, z = InferenceSession(model(nodes, [feeds], "y z", opset=24), context=context).run(None, feeds)
    expected = feeds["x"].astype("f")
    assert_same(y, expected, 0, 0)
    assert np.array_equal(np.signbit(y[y == 0]), np.signbit(expected[expected == 0]))
    assert z.dtype == element.numpy
    assert_same(z.astype("f"), expected, 0, 0)


@pytest.mark.parametrize("element", [*FLOAT8, types.MINIFLOATS[-1]], ids=str)
def test_casts_round_to_even_and_saturate(context, element):
    x, largest = around_every_value(element), float(ml_dtypes.finfo(element.numpy).max)
    for saturate, expected in enumerate([x, x.clip(-largest, largest)]):
        attributes = {"to": element.code, "saturate": saturate}
        expected = expected.astype(element.numpy)
        check(context, Case("Cast", [x], attributes, opset=24, expected=lambda _, y=expected: y, rtol=0, atol=0))


@pytest.mark.parametrize("element", FLOAT8, ids=str)
@pytest.mark.parametrize("saturate", [0, 1])
def test_infinities_and_nan(host, element, saturate):
    runs = [{"x": f32([np.inf, -np.inf, np.nan, 1e9, -1e9, 3])}]
    nodes = [
        node("Cast", "x", "small", to=element.code, saturate=saturate),
        node("Cast", "small", "y", to=TensorProto.FLOAT),
        node("IsNaN", "small", "nan"),
        node("IsInf", "small", "inf"),
    ]
    compare(host, model(nodes, runs, "y nan inf", opset=24), runs)


@pytest.mark.parametrize(("mode", "rounded"), [("up", np.ceil), ("down", np.floor), ("nearest", None)])
def test_powers_of_two(context, mode, rounded):
    x = f32(np.outer(2.0 ** np.arange(-126, 127), [1, 1.001, 1.499, 1.5, 1.999]))
    exponents = np.floor(np.log2(x.astype("d") / 0.75)) if rounded is None else rounded(np.log2(x.astype("d")))
    expected = (2**exponents).astype(ml_dtypes.float8_e8m0fnu)
    attributes = {"to": TensorProto.FLOAT8E8M0, "round_mode": mode}
    check(context, Case("Cast", [x], attributes, opset=24, expected=lambda _: expected, rtol=0, atol=0))


def test_quantized_along_an_axis(context):
    runs = [{"x": 300 * floats(n, 3)} for n in (4, 7)]
    nodes = [node("QuantizeLinear", "x scale zero", "small"), node("DequantizeLinear", "small scale zero", "y")]
    compare(context, model(nodes, runs, "y", {"scale": f32([0.5, 2, 64]), "zero": np.zeros(3, E4M3)}), runs)


def test_float4_blocks_with_powers_of_two_as_scales(context):
    x = integers(0, 16, 3, 64, dtype="u1").view(ml_dtypes.float4_e2m1fn)
    scale = integers(120, 130, 3, 2, dtype="u1").view(ml_dtypes.float8_e8m0fnu)
    attributes = {"block_size": 32, "output_dtype": TensorProto.FLOAT}
    expected = x.astype("f") * scale.astype("f").repeat(32, 1)
    check(context, Case("DequantizeLinear", [Const(x), scale], attributes, opset=24, expected=lambda *_: expected))


def bnb4(rows, depth, width, block=16, **attributes):
    inputs = [
        floats(rows, depth),
        Const(integers(0, 256, -(-depth * width // 2), dtype="u1")),
        Const(abs(floats(-(-depth * width // block)))),
    ]
    return Case("com.microsoft.MatMulBnb4", inputs, {"K": depth, "N": width, "block_size": block} | attributes)


@cases(bnb4(1, 64, 8, 32, quant_type=1), bnb4(9, 21, 5, quant_type=0))
def test_bnb4(context, case):
    check(context, case)


def test_bnb4_without_transb_multiplies_by_the_transpose(host):
    """onnxruntime's CPU kernel gives no reference for this, so its result for the identity stands in."""
    case = bnb4(24, 24, 4, quant_type=1)
    constants = {"w": case.inputs[1].array, "top": case.inputs[2].array}
    feeds = {"x": np.eye(24, dtype="f")}
    proto = model([node(case.op_type, "x w top", "y", **case.attributes)], [feeds], "y", constants)
    (matrix,) = reference(proto).run(None, feeds)
    inputs, attributes = [floats(2, 4), *case.inputs[1:]], case.attributes | {"transB": 0}
    check(host, Case(case.op_type, inputs, attributes, expected=lambda x, *_: x @ matrix.T))


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize(
    ("nodes", "constants"),
    [
        (
            [node("DequantizeLinear", "w scale", "b"), node("MatMul", "x b", "y")],
            {"w": np.ones((1024, 1024), E4M3), "scale": f32(0.5)},
        ),
        (
            [node("com.microsoft.MatMulBnb4", "x w scale", "y", K=1024, N=1024, block_size=64, quant_type=1)],
            {"w": np.ones(2**19, "u1"), "scale": np.ones(2**14, "f")},
        ),
    ],
)
def test_weights_stay_packed(gpu, nodes, constants, rows):
    feeds = {"x": floats(rows, 1024)}
    kernels = InferenceSession(model(nodes, [feeds], "y", constants), context=gpu).kernels(feeds)
    assert sum(kernel.nbytes for kernel in kernels) < 2 * constants["w"].nbytes


@cases(
    Case("Add", [np.ones(2, E4M3)] * 2, error="input A is float8e4m3fn, but must be one of"),
    Case("com.microsoft.Gelu", [np.ones(2, E4M3)], error="float8e4m3fn is not supported"),
)
def test_there_is_no_arithmetic(host, case):
    check(host, case)
