"""Getting values into a builder and out again before it builds: constants, `evaluate` and provenance."""

import array
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import mlgraph

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def builder(host):
    return mlgraph.MLGraphBuilder(host)


class OnlyDLPack:
    __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__


class OnlyInterface:
    __array_interface__ = X.__array_interface__


@pytest.mark.parametrize("data", [OnlyDLPack(), OnlyInterface(), memoryview(X), X.astype(">f4"), np.asfortranarray(X)])
def test_a_constant_is_any_array(builder, data):
    np.testing.assert_array_equal(builder.ext.evaluate(builder.constant(data)), X, strict=True)


def test_a_constant_is_a_standard_array(builder):
    assert builder.ext.evaluate(builder.constant(array.array("i", [1, 2]))).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("dtype", "advice"), [(ml_dtypes.bfloat16, "float32"), (bool, "uint8"), (float, "float32"), (np.int16, "int32")]
)
def test_a_constant_of_another_type_says_how_to_convert(builder, dtype, advice):
    with pytest.raises(TypeError, match=rf"is {np.dtype(dtype).name}.*\.astype\('{advice}'\)"):
        builder.constant(X.astype(dtype))


@pytest.mark.integration
def test_a_constant_is_a_pytorch_tensor(builder):
    import torch

    weight = torch.nn.Parameter(torch.tensor(X))
    for tensor in (weight, weight.T.contiguous().T, weight.detach().to_sparse()):
        np.testing.assert_array_equal(builder.ext.evaluate(builder.constant(tensor)), X, strict=True)
    np.testing.assert_array_equal(builder.ext.evaluate(builder.constant(X) @ weight.T), X @ X.T)
    np.testing.assert_array_equal(builder.ext.evaluate(builder.constant(X)[torch.tensor([1, 0])]), X[[1, 0]])
    for tensor, advice in [
        (weight.bfloat16(), "torch.float32"),
        (weight > 0, "torch.uint8"),
        (weight.to("meta"), "cpu"),
    ]:
        with pytest.raises(TypeError, match=advice):
            builder.constant(tensor)


def test_evaluate_leaves_the_builder_usable(context):
    builder = mlgraph.MLGraphBuilder(context)
    x = builder.input("x", data_type="float32", shape=["rows", 3])
    other = builder.input("other", data_type="float32", shape=["more", 3])
    hidden = x * 2
    y = hidden + other  # now the graph requires that rows == more
    np.testing.assert_array_equal(builder.ext.evaluate(hidden, {"x": X}), X * 2, strict=True)
    np.testing.assert_array_equal(builder.ext.evaluate(x, {"x": X, "other": X}), X)
    graph = builder.build({"y": -y})
    np.testing.assert_array_equal(context.compute(graph, {"x": X, "other": X})["y"], X * -3)
    np.testing.assert_array_equal(builder.ext.evaluate(y, {"x": X, "other": X}), X * 3)


def test_evaluate_takes_sizes_from_feeds_or_by_name(builder):
    x = builder.input("x", data_type="float32", shape=["rows", 3])
    positions = builder.ext.iota(x.shape[:1], lambda row: row)
    assert builder.ext.evaluate(positions, {"x": X}).tolist() == [0, 1]
    assert builder.ext.evaluate(positions, sizes={"rows": 3}).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("feeds", "complaint"),
    [({}, "'x' .* is missing"), ({"x": X, "z": X}, "no input 'z'"), ({"x": X.T}, "must have shape"), ([X], "a dict")],
)
def test_evaluate_checks_its_feeds(builder, feeds, complaint):
    with pytest.raises(TypeError, match=complaint):
        builder.ext.evaluate(-builder.input("x", data_type="float32", shape=[2, 3]), feeds)


def test_evaluate_changes_no_state(context):
    builder = mlgraph.MLGraphBuilder(context)
    state = builder.input("state", data_type="float32", shape=[2, 3])
    updated = builder.ext.update(state, builder.constant(-X[1:]), axis=0, start=builder.constant("int32", 0))
    tensor = context.create_tensor(data_type="float32", shape=[2, 3], readable=True, writable=True)
    context.write_tensor(tensor, X)
    for feed in (X, tensor):
        np.testing.assert_array_equal(builder.ext.evaluate(updated, {"state": feed}), [-X[1], X[1]])
    np.testing.assert_array_equal(context.read_tensor(tensor), X)


def test_provenance_is_the_call_as_it_was_made(builder):
    x = builder.input("x", data_type="float32", shape=["n", 3])
    splits = [1, 2]
    first, second = builder.split(x, splits, axis=1, label="halves")
    splits.clear()
    assert second.provenance == ("split", {"input": x, "splits": [1, 2], "axis": 1}, "halves", 1)
    assert first.provenance.arguments is second.provenance.arguments
    assert builder.reverse(x, axes=iter([1])).provenance.arguments["axes"] == [1]
    assert x.provenance.arguments["name"] == "x"

    halved = builder.ext.reindex(x, x.shape, lambda row, column: (row // 2, column)).provenance
    operation, row, divisor = mlgraph.decompose(halved.arguments["index"][0])
    assert (halved.operator, operation, mlgraph.decompose(row), divisor) == ("ext.reindex", "//", ("axis", 0), 2)


def test_provenance_keeps_nothing_alive_after_a_build(builder, host):
    """Not even until the next collection, as it would if it held a function that refers to the operands."""

    def build():
        held = [builder.input("x", data_type="float32", shape=[2, 3])]
        held.append(builder.ext.reindex(held[0] + X, [3], lambda i: (held[0].rank - 1, i)))
        held.append(builder.ext.repeat(held[1], 2, lambda state, _: state + held[1]))
        return builder.build({"y": held[-1]}), list(map(weakref.ref, held))

    gc.disable()
    try:
        graph, operands = build()
        assert [operand() for operand in operands] == [None] * 3
    finally:
        gc.enable()
    assert host.compute(graph, {"x": X})["y"][-1].tolist() == [18, 24, 30]
