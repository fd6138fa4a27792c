"""Products of a few vectors with one matrix, in which a team of threads takes several of the vectors at once."""

import importlib

import ml_dtypes
import numpy as np
import pytest

import mlgraph
from mlgraph.compiler.schedule import reduce
from mlgraph.ir.guards import Guards
from mlgraph.target import Target
from tests.devices import context_like

DEPTH = 288


@pytest.fixture
def vector_lanes(monkeypatch):
    """Of the reductions that are compiled. Nothing is folded, however small."""
    monkeypatch.setattr(importlib.import_module("mlgraph.compiler.passes.fold"), "_SMALL_BYTES", 0)
    found, choose = set(), reduce.choose

    def watched(*arguments):
        found.add((schedule := choose(*arguments)).vector_lanes)
        return schedule

    monkeypatch.setattr(reduce, "choose", watched)
    return found


def matrix(b, seed, kind, columns, depth=DEPTH):
    rng = np.random.default_rng(seed)
    if kind == "float16":
        return b.constant((rng.standard_normal((depth, columns)) / 16).astype(kind))
    levels, zeros = (b.constant(rng.integers(16, size=(columns, n)).astype(kind)) for n in (depth, depth // 32))
    return b.dequantize_linear(levels, b.constant(rng.uniform(-0.02, 0.02, zeros.shape).astype("f2")), zeros).T


def plain(b, x, kind):
    return x @ matrix(b, 0, kind, 76) + x[..., :76]


def gated(b, x, kind):
    x = b.ext.rms_norm(x, scale=b.constant(np.linspace(0.5, 2, DEPTH, dtype="f2")))
    gate, up = (x @ matrix(b, seed, kind, 20) for seed in range(2))
    return gate * b.sigmoid(gate) * up


def agree(host, context, function, kind, declared, shapes):
    graphs = []
    for each in (context, host):
        builder = mlgraph.MLGraphBuilder(each)
        x = builder.input("x", data_type="float16", shape=[*declared, DEPTH])
        graphs.append(builder.build({"y": function(builder, x, kind)}))
    for shape in shapes:
        feeds = {"x": np.random.default_rng(1).standard_normal((*shape, DEPTH)).astype("f2")}
        actual, expected = (
            each.compute(graph, feeds)["y"] for each, graph in zip((context, host), graphs, strict=True)
        )
        np.testing.assert_allclose(actual, expected, atol=3e-3 * abs(expected).max())


@pytest.mark.parametrize("function", [plain, gated])
@pytest.mark.parametrize(("profile", "lanes"), [("large GPU", 4), ("small GPU", 4), ("lean GPU", 2)])
def test_named_counts_of_vectors(host, vector_lanes, function, profile, lanes):
    shapes = [(1, 2), (3, 1), (2, 2), (1, 7), (3, 5)]
    agree(host, context_like(profile), function, ml_dtypes.uint4, ["batch", "tokens"], shapes)
    assert max(vector_lanes) == (1 if (profile, function) == ("lean GPU", gated) else lanes)


@pytest.mark.parametrize(("kind", "count", "lanes"), [("float16", 2, 2), ("uint8", 3, 4), (ml_dtypes.uint4, 13, 4)])
def test_fixed_counts_of_vectors(host, vector_lanes, kind, count, lanes):
    agree(host, context_like("large GPU"), gated, kind, [count], [[count]])
    assert max(vector_lanes) == lanes


@pytest.mark.parametrize("vectors", [1, 2, 4])
@pytest.mark.parametrize("is_across", [False, True])
@pytest.mark.parametrize("total_bytes", [(4, 0), (8, 4), (16, 0), (32, 0)])
def test_the_totals_of_many_products_keep_within_workgroup_memory(total_bytes, is_across, vectors):
    problem = reduce.Problem(64 * vectors, 8192, is_across, 4, True, 1 << 19, True, vectors, total_bytes)
    assert reduce.choose(problem, Target(), Guards()).workgroup_bytes(problem) <= Target().workgroup_bytes


def test_a_vector_that_is_not_finite_leaves_the_others_alone():
    builder = mlgraph.MLGraphBuilder(context := context_like("large GPU"))
    graph = builder.build({"y": gated(builder, builder.input("x", data_type="float16", shape=["n", DEPTH]), "float16")})
    x = np.random.default_rng(1).standard_normal((3, DEPTH)).astype("f2")
    clean = context.compute(graph, {"x": x})["y"]
    x[1, 7] = np.nan
    y = context.compute(graph, {"x": x})["y"]
    assert np.isnan(y[1]).all()
    np.testing.assert_array_equal(y[::2], clean[::2])


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_matrix_that_is_an_input(vector_lanes, dtype, is_transposed):
    builder, rng = mlgraph.MLGraphBuilder(context := context_like("large GPU")), np.random.default_rng(2)
    x, w = rng.integers(-3, 4, (3, 100)).astype(dtype), rng.integers(-3, 4, (100, 36)).astype(dtype)
    feeds = {"x": x, "w": w.T.copy() if is_transposed else w}
    left, right = (builder.input(name, data_type=dtype, shape=array.shape) for name, array in feeds.items())
    graph = builder.build({"y": left @ (right.T if is_transposed else right)})
    np.testing.assert_array_equal(context.compute(graph, feeds)["y"], x @ w)
    assert vector_lanes == {4}
