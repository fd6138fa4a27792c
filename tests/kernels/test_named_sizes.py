"""Variants for named sizes that are 1, or whole vectors."""

import numpy as np
import pytest

import mlgraph
from mlgraph.compiler.passes import named_sizes
from tests.devices import context_like


def graph_of(context):
    builder = mlgraph.MLGraphBuilder(context)
    x = builder.input("x", data_type="float16", shape=["batch", "rows", "columns"])
    shifted = builder.pad(x, [0, 1, 2], [0, 0, 1], value=3)[:, :-1, 1:-2]
    return builder.build({"y": builder.softmax(x + shifted, 2), "peaks": x.max(axis=1), "rest": x[:, 1:].sum(axis=1)})


@pytest.mark.parametrize("profile", ["software", "large GPU"])
def test_each_variant_gives_what_numpy_does(host, profile, monkeypatch):
    monkeypatch.setattr(named_sizes, "ALIGNED_COUNT", 100)
    graph, expected = graph_of(context := context_like(profile)), graph_of(host)
    for shape in [(1, 40, 36), (2, 40, 4), (2, 40, 37), (3, 2, 1), (2, 40, 36)]:
        x = np.random.default_rng(0).standard_normal(shape).astype("f2")
        for name, y in context.compute(graph, {"x": x}).items():
            np.testing.assert_allclose(y, host.compute(expected, {"x": x})[name], rtol=4e-3, atol=1e-3)


def test_whole_vectors_are_stored_without_a_second_pass(monkeypatch):
    monkeypatch.setattr(named_sizes, "ALIGNED_COUNT", 100)
    builder = mlgraph.MLGraphBuilder(context := context_like("large GPU"))
    graph = builder.build({"y": builder.softmax(builder.input("x", data_type="float16", shape=[50, "columns"]), 1)})
    assert [len(context.kernels(graph, sizes={"columns": count})) for count in (36, 37)] == [1, 3]
