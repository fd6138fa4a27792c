"""Quantised operators, and language models' packed weights."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import mlgraph
from tests.onnx.models import Case, Const, cases, check, compare, f32, floats, i64, integers, model, node

SIZES = [2, 5, 1, 7]
TIES = f32([-1e9, -40.125, -0.375, -0.125, 0, 0.125, 0.375, 0.7, 31, 9000.125, 1e9])


def levels(*shape, dtype=np.uint8, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    return integers(limits.min, limits.max + 1, *shape, dtype=dtype, seed=seed)


def scales(*shape, dtype=np.float32):
    return Const((0.01 + abs(floats(*shape)) / 50).astype(dtype))


def zeros(*shape, dtype=np.uint8):
    return Const(levels(*shape, dtype=dtype, seed=1))


def described(scale, zero, dtype=np.uint8):
    return [Const(f32(scale)), Const(np.array(zero, dtype))]


def quantised(*shape, scale=0.0213, zero=120, dtype=np.uint8, seed=0):
    return [levels(*shape, dtype=dtype, seed=seed), *described(scale, zero, dtype)]


@cases(
    *(Case("QuantizeLinear", [TIES, *described(0.25, 3, dtype)]) for dtype in ("u1", "i1", "u2", "i2")),
    Case("QuantizeLinear", lambda n: [floats(n, 3), scales(3), zeros(3)], sizes=SIZES, graphs=2),
    Case(
        "QuantizeLinear",
        [floats(2, 7, dtype="f2"), scales(2, 3, dtype="f2")],
        {"block_size": 3, "output_dtype": TensorProto.INT8},
    ),
    Case(
        "QuantizeLinear",
        [TIES, Const(f32(0.25))],
        {"output_dtype": TensorProto.INT4},
        expected=lambda x, s: np.rint(x / s).clip(-8, 7).astype(ml_dtypes.int4),
    ),
    Case("DequantizeLinear", [levels(3, 5, dtype="i1"), scales(3), zeros(3, dtype="i1")], {"axis": -2}),
    Case(
        "DequantizeLinear",
        [Const(levels(7, 3, dtype=ml_dtypes.uint4)), floats(2, 3), zeros(2, 3, dtype=ml_dtypes.uint4)],
        {"axis": 0, "block_size": 4},
    ),
    Case("DequantizeLinear", [levels(9, dtype="u2"), scales(dtype="f2"), zeros(dtype="u2")], rtol=1e-3),
    Case("DequantizeLinear", [levels(5, dtype="i4"), scales()], opset=10),
    Case("com.microsoft.DequantizeLinear", quantised(5, zero=-300, dtype=np.int16)),
    Case("DynamicQuantizeLinear", lambda n: [floats(n, 9) + n - 2], outputs=3, sizes=SIZES, graphs=2),
    Case("DynamicQuantizeLinear", [np.zeros(4, "f4")], outputs=3),
    Case("DynamicQuantizeLinear", [f32(-3)], outputs=3),
    Case("DynamicQuantizeLinear", [np.arange(-9000, 13000, 2, dtype="f4") * 0.255], outputs=3),
)
def test_levels(context, case):
    check(context, case)


# Without VNNI, onnxruntime saturates sums of pairs of uint8 times int8, so int8 weights here have 7 bits.
def signed(*shape):
    return Const(levels(*shape, dtype=np.int8) // 2)


@cases(
    Case(
        "MatMulInteger", lambda n: [levels(2, n, 20), Const(levels(20, 6)), levels(), zeros(6)], sizes=SIZES, graphs=2
    ),
    Case(
        "MatMulInteger",
        [levels(3, 8), signed(8, 4), levels(3)],
        expected=lambda a, b, zero: (a - zero[:, None].astype("i4")) @ b,
    ),
    Case(
        "MatMulInteger",
        [levels(5, dtype="i1"), signed(2, 5, 3), None, zeros(2, 1, 3, dtype="i1")],
        expected=lambda a, b, _, zero: a @ (b - zero.astype("i4")),
    ),
    Case("QLinearMatMul", [*quantised(3, 8), Const(levels(8, 4)), scales(4), zeros(4), *described(0.113, 100)]),
    Case(
        "ConvInteger", [levels(1, 4, 5, 5), Const(levels(6, 2, 3, 3)), levels(), zeros()], {"group": 2, "pads": [1] * 4}
    ),
    Case(
        "ConvInteger",
        [levels(2, 8, 6, 7), signed(12, 8, 3, 2), levels(seed=2)],
        {"pads": [2, 0, 1, 3], "strides": [2, 1], "dilations": [1, 2]},
    ),
    Case(
        "ConvInteger",
        [levels(1, 4, 6, 5), Const(levels(8, 1, 3, 3)), zeros(), zeros()],
        {"group": 4, "auto_pad": "SAME_LOWER", "strides": [2, 2]},
    ),
    Case(
        "QLinearConv",
        [
            *quantised(1, 3, 7),
            signed(4, 3, 3),
            scales(4),
            Const(np.zeros(4, "i1")),
            *described(0.113, 100),
            Const(np.int32([900, -70, 0, 5])),
        ],
        {"pads": [1, 2]},
    ),
    Case("com.microsoft.DynamicQuantizeMatMul", [floats(2, 3, 8), signed(8, 5), scales(5), None, floats(5)]),
)
def test_products(context, case):
    check(context, case)


OUTPUT = described(0.0313, 110)


@cases(
    Case(
        "com.microsoft.MatMulIntegerToFloat",
        [levels(3, 8), levels(8, 5), scales(), scales(5), zeros(), zeros(5), floats(5)],
    ),
    Case(
        "com.microsoft.QGemm",
        [*quantised(8, 3), *quantised(5, 8), np.int32([1, 2, 300, 4, 5]), *described(0.113, 90)],
        {"transA": 1, "transB": 1, "alpha": 0.5},
    ),
    Case("com.microsoft.QGemm", [*quantised(3, 8), *quantised(8, 5)]),
    Case(
        "com.microsoft.QAttention",
        [
            levels(2, 3, 8),
            levels(8, 24),
            floats(24),
            Const(f32(0.01)),
            Const(f32(0.003)),
            np.int32([3, 2]),
            zeros(),
            zeros(),
        ],
        {"num_heads": 2},
    ),
    Case(
        "com.microsoft.QLinearConv",
        [*quantised(1, 4, 5, 3), *quantised(2, 3, 2, 2), *described(0.113, 100)],
        {"channels_last": 1},
    ),
    Case(
        "com.microsoft.QEmbedLayerNormalization",
        [
            *(integers(0, high, 2, 3, dtype=np.int32) for high in (9, 2)),
            *(Const(levels(*shape, seed=seed)) for seed, shape in enumerate([(9, 8), (6, 8), (2, 8), (8,), (8,)])),
            np.int32([[1, 1, 0], [1, 0, 0]]),
            *(Const(f32(scale)) for scale in (0.01, 0.02, 0.03, 0.004, 0.005)),
            *(Const(np.uint8(zero)) for zero in (120, 100, 90, 0, 128)),
        ],
        outputs=2,
    ),
    Case("com.microsoft.QuantizeLinear", [TIES, *described(0.25, 3, np.int16)]),
    Case("com.microsoft.QLinearAdd", [*quantised(3, 4), *quantised(4, scale=0.0171), *OUTPUT]),
    Case("com.microsoft.QLinearMul", [*quantised(3, 4), *quantised(3, 1), OUTPUT[0]]),
    Case("com.microsoft.QLinearSigmoid", [*quantised(9, zero=-3, dtype=np.int8), *described(1 / 256, -128, np.int8)]),
    Case("com.microsoft.QLinearLeakyRelu", [*quantised(9), *OUTPUT], {"alpha": 0.3}),
    Case("com.microsoft.QLinearSoftmax", [*quantised(2, 3, 2), *described(1 / 256, 0)], {"opset": 11, "axis": 1}),
    Case(
        "com.microsoft.QLinearAveragePool",
        [*quantised(1, 5, 5, 2), *OUTPUT],
        {"kernel_shape": [3, 3], "pads": [1] * 4, "channels_last": 1},
    ),
    Case("com.microsoft.QLinearGlobalAveragePool", [*quantised(2, 3, 3, 3), *OUTPUT]),
    Case("com.microsoft.QLinearConcat", [*OUTPUT, *quantised(2, 3), *quantised(2, 1, scale=0.05)], {"axis": -1}),
    Case("com.microsoft.QLinearWhere", [floats(5) > 0, *quantised(5), *quantised(5, seed=1, scale=0.05), *OUTPUT]),
)
def test_onnxruntimes_own(host, case):
    check(host, case)


def n_bits(bits, depth, *rest, dtype=np.float32, constant=Const, **options):
    blocks = -(-depth // 32)
    weights = [constant(levels(12, blocks, 4 * bits)), scales(12, blocks, dtype=dtype), *rest]
    attributes = {"K": depth, "N": 12, "bits": bits, "block_size": 32}
    inputs = lambda n: [floats(1, n, depth, dtype=dtype), *weights]  # noqa: E731
    return Case("com.microsoft.MatMulNBits", inputs, attributes, **{"sizes": [3], "atol": 1e-4, **options})


@cases(
    n_bits(4, 64, sizes=[5, 1, 3, 1, 9], graphs=2),
    n_bits(4, 80, zeros(24), None, Const(floats(12))),
    n_bits(4, 64, dtype=np.float16, rtol=4e-3, atol=4e-3),
    n_bits(4, 64, Const(floats(12, 2) + 8), Const(integers(0, 2, 64, dtype=np.int32)), constant=np.array),
    n_bits(8, 96, zeros(12, 3)),
    n_bits(2, 64, zeros(12, 1)),
    Case(
        "com.microsoft.GatherBlockQuantized",
        [Const(levels(7, 24)), i64([[6, -7], [2, 2]]), scales(7, 3), zeros(7, 2)],
        {"block_size": 16},
    ),
    Case(
        "com.microsoft.GatherBlockQuantized",
        [Const(levels(7, 32)), np.int32([3]), scales(7, 2)],
        {"block_size": 16, "bits": 8},
    ),
    Case(
        "com.microsoft.GatherBlockQuantized",
        [Const(levels(3, 40, 2, dtype=ml_dtypes.int4)), i64([39, 15, 16]), scales(3, 3, 2)],
        {"block_size": 16, "gather_axis": 1},
    ),
)
def test_packed_weights(context, case):
    check(context, case)


def test_every_trace_uses_one_packed_copy(host, monkeypatch):
    used, wrap = [], mlgraph.builder.Extensions.weights
    monkeypatch.setattr(mlgraph.builder.Extensions, "weights", lambda ext, x: used.append(x) or wrap(ext, x))
    constants = {"b": levels(4, 1, 16), "scales": floats(4)}
    runs = [{"a": floats(n, 32)} for n in (0, 3)]
    subject = node("com.microsoft.MatMulNBits", "a b scales", "y", K=32, N=4, block_size=32)
    compare(host, model([subject], runs, "y", constants), runs)
    first, second = (weights for weights in used if weights.dtype == "uint4")
    assert first is second and first.bytes().size == constants["b"].size


GGUF = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17, "q2_k": 84}


@pytest.mark.parametrize("name", GGUF)
def test_gguf_blocks(host, name):
    attributes = {"format": f"gguf:{name}", "shape": [3, 256 if name == "q2_k" else 32]}
    evaluator = ReferenceEvaluator(node("DequantizePacked", "x", "y", **attributes), opsets={"": 29})
    expected = lambda x: evaluator.run(None, {"x": x})  # noqa: E731
    check(host, Case("DequantizePacked", [levels(3 * GGUF[name])], attributes, opset=29, expected=expected, atol=0))


@cases(
    Case("QuantizeLinear", [floats(2, 3), scales(2)], error="y_scale has shape"),
    Case("QuantizeLinear", [floats(2), *described(1, 0)], {"output_dtype": TensorProto.INT8}, error="output_dtype"),
    Case("DequantizeLinear", [levels(2, 8), scales(2, 3)], {"block_size": 4}, error="x_scale has shape"),
    Case("DequantizeLinear", quantised(2), {"block_size": -1}, error="block_size is -1"),
    Case("MatMulInteger", [levels(2, 3), levels(3, 4), None, zeros(3)], error="b_zero_point has shape"),
    Case("ConvInteger", [levels(1, 2, 3), levels(1, 2, 1), zeros(2)], error="single value"),
    Case("com.microsoft.QLinearAdd", quantised(2), error="7 or 8 inputs"),
    n_bits(3, 32, error="bits = 3 is not supported"),
    n_bits(4, 64, zeros(5), error="zero_points has shape"),
    Case(
        "com.microsoft.GatherBlockQuantized",
        [Const(levels(7, 8)), i64([7]), scales(7, 1)],
        {"block_size": 16},
        error="out of range",
    ),
    Case(
        "DequantizePacked",
        [levels(66)],
        {"format": "gguf:iq2_xxs", "shape": [256]},
        opset=29,
        error="iq2_xxs' is not supported",
    ),
)
def test_bad_input(host, case):
    check(host, case)
