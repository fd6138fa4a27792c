"""Tensors that are bound directly, and results that come from a pool."""

import collections
import copy

import numpy as np
import pytest

import mlgraph
from mlgraph.runtime.webgpu.device import Device

COUNT = 1 << 18


def graph_of(context, make, shape=("n",)):
    builder = mlgraph.MLGraphBuilder(context, extended=True)
    return builder.build(make(builder, builder.input("x", data_type="float32", shape=shape)))


def kept(context, graph, x):
    return context.compute(graph, {"x": x}, on_device=list(graph.outputs))


def test_no_result_aliases_a_live_tensor(context):
    graph = graph_of(context, lambda b, x: {"y": (y := x + 1.0), "again": y, "same": x, "rows": b.reshape(y, [1, "n"])})
    rng, live = np.random.default_rng(0), [(kept(context, graph, np.zeros(9, "f"))["y"], np.ones(9, "f"))]
    for _ in range(60):
        source, values = live[rng.integers(len(live))]
        if rng.random() < 0.2:
            source = values = rng.integers(0, 9, rng.integers(1, 40)).astype("f")
        results = kept(context, graph, source)
        live += [(copy.copy(results[name]), values + (name != "same")) for name in ("y", "again", "same")]
        context.write_tensor(results["rows"], np.full((1, values.size), -1, "f"))
        live = [pair for pair in live[:-1] if rng.random() < 0.6] + live[-1:]
        for tensor, expected in live:
            np.testing.assert_array_equal(np.asarray(tensor), expected, strict=True)


def test_a_loop_reuses_two_buffers_and_they_go_with_the_graph(gpu):
    context = mlgraph.create_context()
    graph, y = graph_of(context, lambda b, x: {"y": x + 1.0}, [COUNT]), np.zeros(COUNT, "f")
    buffers = set()
    for _ in range(20):
        y = kept(context, graph, y)["y"]
        buffers.add(y._data.shards[0].serial)
    assert len(buffers) == 2 and (np.asarray(y) == 20).all()
    many = [kept(context, graph, y)["y"] for _ in range(20)]
    assert context.usage["bytes"] > 20 * 4 * COUNT
    del many, y
    assert context.usage["bytes"] < 3.1 * 4 * COUNT  # the pool, and the working memory of the first input
    graph.destroy()
    assert context.usage["bytes"] == 0


def test_a_graph_does_not_keep_the_tensors_that_it_was_given(gpu):
    context = mlgraph.create_context()
    graph = graph_of(context, lambda b, x: {"y": x + 1.0}, [COUNT])
    x, y = (context.create_tensor(data_type="float32", shape=[COUNT]) for _ in "xy")
    context.dispatch(graph, {"x": x}, {"y": y})
    groups = graph._live().serving({})._bindings._groups
    x.destroy()
    y.destroy()
    assert context.usage["bytes"] < 1000 and not any(groups.values())


def test_a_shared_buffer_shows_no_earlier_result_and_is_not_used_again(gpu):
    graph = graph_of(gpu, lambda b, x: {"y": x + 1.0})
    kept(gpu, graph, np.full(12, 6, "f"))
    buffer = gpu.buffer_of(kept(gpu, graph, np.zeros(5, "f"))["y"])
    for _ in range(3):
        kept(gpu, graph, np.full(5, 8, "f"))
    assert np.frombuffer(gpu.device.queue.read_buffer(buffer), "f").tolist() == [1] * 5 + [0] * 3


def test_a_begun_read_gives_the_data_as_it_was(context):
    tensor = context.create_tensor(data_type="int32", shape=[2], readable=True, writable=True)
    reads = []
    for k in range(4):
        context.write_tensor(tensor, [k, -k])
        reads.append(context.begin_read(tensor))
    del reads[1]
    tensor.destroy()
    assert [read().tolist() for read in (*reversed(reads), reads[0])] == [[3, -3], [2, -2], [0, 0], [0, 0]]


def test_numpy_reads_only_a_readable_tensor(context):
    with pytest.raises(TypeError, match="readable=True"):
        np.asarray(context.create_tensor(data_type="int32", shape=[2]))


def test_a_loop_that_runs_ahead_of_its_reads_submits_each_step_once_and_makes_no_objects(gpu, monkeypatch):
    def chain(builder, x):
        builder.ext.check(builder.greater_or_equal(x, x * 0.0), "x is negative")
        for _ in range(20):
            x = builder.reverse(builder.cumulative_sum(x, 0)) * 0.0 + x
        return {"y": x + 1.0}

    def step(x, earlier):
        x = kept(gpu, graph, x)["y"]
        read = gpu.begin_read(x)
        results.append(earlier()[0])
        return x, read

    graph, results, calls = graph_of(gpu, chain, [4]), [], collections.Counter()
    assert len(gpu.kernels(graph)) > 20
    state = np.zeros(4, "f"), lambda: [0]
    for _ in range(12):
        state = step(*state)
    for name in ("submit", "buffer", "bind_group"):
        own = getattr(Device, name)
        monkeypatch.setattr(Device, name, lambda *x, name=name, own=own: calls.update([name]) or own(*x))
    for _ in range(10):
        state = step(*state)
    assert results == list(range(22))
    assert calls == {"submit": 20}


@pytest.mark.parametrize("failing", range(3))
def test_of_checks_that_share_a_dispatch_the_one_that_fails_is_named(context, failing):
    builder = mlgraph.MLGraphBuilder(context)
    shapes = {"x0": ["n", 40], "x1": [], "x2": ["n"]}
    inputs = {name: builder.input(name, data_type="float32", shape=shape) for name, shape in shapes.items()}
    for name, x in inputs.items():
        builder.ext.check(x > 0.0, f"{name} must be positive")
    graph = builder.build({"y": inputs["x0"] * 2.0})
    feeds = {"x0": np.ones((3, 40), "f4"), "x1": np.ones((), "f4"), "x2": np.ones(3, "f4")}
    np.testing.assert_array_equal(context.compute(graph, feeds)["y"], 2)
    feeds[f"x{failing}"].flat[-1] = 0
    with pytest.raises(mlgraph.MLError, match=f"x{failing} must be positive"):
        context.compute(graph, feeds)
