"""Products with weights that are quantised in blocks, in every tile that keeps them so."""

import importlib

import numpy as np
import onnx.parser
import pytest

import mlgraph
from mlgraph.compiler.schedule import matmul
from onnx_frontend import InferenceSession, SessionOptions
from tests.devices import context_like, on_matrix_units


def packed(builder, levels, data_type):
    if data_type.endswith("8"):
        return builder.constant(levels.astype(data_type))
    nibbles = levels.reshape(-1, 2) & 15
    data = (nibbles[:, 0] | nibbles[:, 1] << 4).astype(np.uint8)
    return builder.constant(data.tobytes(), data_type=data_type, shape=levels.shape)


def product(context, x, columns, data_type, block=32, has_zero_points=False, method="ext.matmul_low_precision"):
    """What the device gives, the exact product, and the kinds of kernel that ran."""
    rng, depth, builder = np.random.default_rng(0), x.shape[-1], mlgraph.MLGraphBuilder(context)
    count = 2 ** int(data_type[-1])
    least = 0 if data_type.startswith("u") else -count // 2
    levels = rng.integers(least, least + count, (columns, depth))
    scales = (rng.uniform(-1, 1, (columns, depth // block)) / count).astype(x.dtype)
    zeros = rng.integers(least, least + count, scales.shape) if has_zero_points else np.array(least + count // 2)

    def spread(table):
        return builder.ext.reindex(table, [depth, columns], lambda k, n: (n, k // block))

    if has_zero_points:
        zero = spread(packed(builder, zeros, data_type))
    else:
        zero = builder.constant(x.dtype.name, float(zeros))
    right = builder.transpose(packed(builder, levels, data_type))
    weights = builder.ext.dequantize(right, spread(builder.constant(scales)), zero_point=zero)
    multiply = builder.matmul if method == "matmul" else builder.ext.matmul_low_precision
    graph = builder.build({"y": multiply(builder.input("x", data_type=x.dtype.name, shape=["rows", depth]), weights)})
    steps = levels - (zeros.repeat(block, 1) if has_zero_points else zeros)
    exact = x.astype("f8") @ (steps * scales.astype("f8").repeat(block, 1)).T
    return (
        context.compute(graph, {"x": x})["y"],
        exact,
        [x.kind for x in context.kernels(graph, sizes={"rows": len(x)})],
    )


def on_the_8_bit_grid(rows, depth, dtype):
    """Rounding these to 8 bits changes nothing."""
    rng = np.random.default_rng(1)
    levels = rng.integers(-127, 128, (rows, depth // 32, 32))
    levels[..., 5] = 127
    return (levels * 2.0 ** rng.integers(-9, -5, (rows, depth // 32, 1))).reshape(rows, depth).astype(dtype)


def error(actual, exact):
    return abs(actual - exact).max() / abs(exact).max()


@pytest.fixture
def choosing(monkeypatch):
    """Makes products take their nth tile that keeps blocks, if they have any. Nothing is folded, however small."""
    monkeypatch.setattr(importlib.import_module("mlgraph.compiler.passes.fold"), "_SMALL_BYTES", 0)
    usual = matmul.choose

    def force(nth, splits=1):
        def choose(problem, target):
            tiles = list(dict.fromkeys(x.tile for x in matmul.candidates(problem, target) if x.tile.in_blocks))
            return matmul.Schedule(tiles[nth % len(tiles)], splits) if tiles else usual(problem, target)

        monkeypatch.setattr(matmul, "choose", choose)

    return force


WEIGHTS = [
    ("uint4", 32, False),
    ("uint4", 32, True),
    ("int4", 96, True),
    ("uint8", 32, False),
    ("int8", 288, False),
    ("int4", 32, False),
]


@pytest.mark.parametrize("nth", range(len(WEIGHTS)))
def test_packed_dot_products_are_exact_for_8_bit_activations(choosing, nth):
    choosing(nth, splits=1 + nth % 2)
    x = on_the_8_bit_grid(37, 288, "f2" if nth % 3 else "f4")
    actual, exact, kinds = product(context_like("small GPU"), x, 70 + 2 * (nth % 2), *WEIGHTS[nth])
    assert any("of blocks" in kind for kind in kinds)
    assert error(actual, exact) < (1e-3 if nth % 3 else 1e-6)


def test_rounding_to_8_bits_is_close_and_keeps_what_is_not_finite_to_its_row(choosing):
    choosing(0)
    x = np.random.default_rng(2).standard_normal((17, 128)).astype("f4")
    x[1, 3], x[2, 70], x[3], x[4, :32] = np.nan, np.inf, 0, 0
    with np.errstate(invalid="ignore"):
        actual, exact, _ = product(context_like("small GPU"), x, 24, "uint4")
    assert not np.isfinite(actual[1:3]).any()
    assert (actual[3] == 0).all()
    assert 1e-4 < error(actual[[0, *range(4, 17)]], exact[[0, *range(4, 17)]]) < 1e-2


@pytest.mark.parametrize(
    "options",
    [
        {"data_type": "uint4", "method": "matmul"},
        {"data_type": "uint8", "has_zero_points": True},
        {"data_type": "uint4", "block": 16},
    ],
)
def test_activations_stay_whole_without_leave_or_where_blocks_do_not_fit(choosing, options):
    choosing(0)
    x = np.random.default_rng(2).standard_normal((17, 64)).astype("f4")
    actual, exact, _ = product(context_like("small GPU"), x, 24, **options)
    assert error(actual, exact) < 1e-6


@pytest.mark.integration
@pytest.mark.parametrize(("nth", "weights"), list(enumerate([*WEIGHTS, ("uint8", 32, True), ("int8", 96, True)])))
def test_matrix_units_decode_blocks_into_their_tiles(choosing, nth, weights):
    choosing(nth, splits=1 + nth % 2)
    x = np.random.default_rng(3).standard_normal((37, 288)).astype("f2")
    actual, exact, kinds = product(on_matrix_units(subgroups_vary=nth % 3 == 2), x, 70 + 2 * (nth % 2), *weights)
    assert any("matrix units" in kind for kind in kinds)
    assert error(actual, exact) < 1e-3


@pytest.mark.parametrize(("level", "option", "rounds"), [(4, True, True), (4, False, False), (1, True, False)])
def test_a_model_and_its_session_must_both_give_leave(choosing, level, option, rounds):
    choosing(0)
    text = f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> m (float[17, 64] x) => (float[17, 8] y) {{
        y = com.microsoft.MatMulNBits<K=64, N=8, bits=4, block_size=32, accuracy_level={level}>(x, w, scales)
    }}"""
    model, weights = onnx.parser.parse_model(text), {"w": np.ones((8, 2, 16), "u1"), "scales": np.ones(16, "f4")}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    session = InferenceSession(model, SessionOptions(round_activations=option), context=context_like("small GPU"))
    assert any("of blocks" in kernel.kind for kernel in session.kernels({"x": np.ones((17, 64), "f4")})) == rounds
