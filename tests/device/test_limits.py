"""Work past a device's limits, on a device that has only WebGPU's guaranteed ones."""

import numpy as np
import pytest

import mlgraph
from tests.devices import context_like


@pytest.fixture(params=["software", "small GPU"])
def limited(gpu, request):
    return context_like(request.param)


@pytest.fixture
def native(gpu):
    """The kernels that suit the adapter, for work too large to run the other kind."""
    return context_like("software" if "CPU" in gpu.adapter else "small GPU")


def run(context, function, **arrays):
    builder = mlgraph.MLGraphBuilder(context, extended=True)
    inputs = {name: builder.input(name, data_type=x.dtype.name, shape=x.shape) for name, x in arrays.items()}
    return context.compute(builder.build({"y": function(builder, **inputs)}), arrays)["y"]


def test_a_table_of_600_megabytes_is_gathered_from(native):
    table = np.arange(150_000 * 1000, dtype=np.int32).reshape(150_000, 1000)
    rows = np.int32([0, 33_554, 33_555, 149_999, 100_663, 67_108])
    result = run(native, lambda b, rows: b.gather(b.ext.weights(mlgraph.Weights(table)), rows), rows=rows)
    np.testing.assert_array_equal(result, table[rows])


def test_attention_whose_scores_would_fill_three_bindings_stores_none(native):
    x = np.random.default_rng(0).standard_normal((32, 12, 512, 4), np.float32)
    before = native.usage["bytes"]
    builder = mlgraph.MLGraphBuilder(native)
    q = builder.input("x", data_type="float32", shape=x.shape)
    graph = builder.build({"y": builder.softmax(q @ builder.transpose(q, permutation=[0, 1, 3, 2]), 3) @ q})
    result = native.compute(graph, {"x": x})["y"]
    assert native.usage["bytes"] - before <= 3 * x.nbytes
    for head in (0, 0), (31, 11):
        weights = np.exp(x[head].astype(np.float64) @ x[head].T)
        np.testing.assert_allclose(result[head], weights / weights.sum(1, keepdims=True) @ x[head], atol=1e-5)


def test_more_workgroups_than_a_grid_holds(native):
    x = np.random.default_rng(0).integers(0, 200, 65_536 * 128 * 4 + 5, np.uint8)
    assert np.array_equal(run(native, lambda b, x: x + 1, x=x), x + 1)


def test_more_inputs_than_storage_buffers(limited):
    arrays = {f"x{k}": np.arange(6, dtype=np.int32) * k for k in range(40)}
    added = run(limited, lambda b, **xs: sum(xs.values()), **arrays)
    joined = run(limited, lambda b, **xs: b.concat(list(xs.values()), 0), **arrays)
    np.testing.assert_array_equal(added, sum(arrays.values()))
    np.testing.assert_array_equal(joined, np.concatenate(list(arrays.values())))


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda b, x: b.reduce_sum(x, axes=[1]), lambda x: x.sum(1)),
        (lambda b, x: b.cumulative_sum(x, 1), lambda x: x.cumsum(1)),
        (lambda b, x: x @ b.transpose(x), lambda x: x @ x.T),
        (lambda b, x: b.arg_max(b.cumulative_sum(x + 1.0, 1), 1), lambda x: [x.shape[1] - 1] * len(x)),
    ],
    ids=["sum", "scan", "product", "arg_max"],
)
def test_lines_longer_than_a_software_drivers_loops(limited, function, reference):
    x = np.random.default_rng(0).integers(0, 3, (5, 300_001)).astype(np.float32)  # whose sums are exact
    np.testing.assert_array_equal(run(limited, function, x=x), reference(x))


def test_indices_just_below_two_to_the_31(limited):
    count = 2**31 - 1
    positions = np.int32([0, 2**30 + 1, count - 2, count - 1])

    def picked(b, x, positions):
        endless = b.ext.reindex(x, [count], lambda i: [(count - 1 - i) % 251])
        return b.gather(endless, positions)

    result = run(limited, picked, x=np.arange(251, dtype=np.uint8), positions=positions)
    np.testing.assert_array_equal(result, (count - 1 - positions) % 251)


def test_a_window_that_indices_cannot_count_is_refused_before_any_work(limited):
    options = {"window_dimensions": [2**17] * 2, "padding": [2**16] * 4}
    reach = 2**16 + 2  # later taps are always past the end
    with pytest.raises(mlgraph.NotSupportedError, match=f"{reach**2} elements in one reduction.*limit is {2**31 - 1}"):
        run(limited, lambda b, x: b.max_pool2d(x, **options), x=np.ones((1, 1, 2, 2), np.float32))


def test_what_ran_before_changes_no_bit(limited):
    builder = mlgraph.MLGraphBuilder(limited)
    x = builder.input("x", data_type="float32", shape=["n", 33])
    graph = builder.build({"y": builder.softmax(builder.transpose(x) @ x, 1), "z": builder.reduce_sum(x)})
    feeds = {"x": np.random.default_rng(0).standard_normal((37, 33), np.float32)}
    first = limited.compute(graph, feeds)
    for rows in (38, 64):  # leaves NaN past the end of every buffer
        limited.compute(graph, {"x": np.full((rows, 33), np.nan, np.float32)})
    for name, again in limited.compute(graph, feeds).items():
        assert again.tobytes() == first[name].tobytes() and np.isfinite(again).all()
