"""A model as part of the user's own graph."""

import numpy as np
import pytest

import mlgraph
from onnx_frontend import InvalidArgument, UnsupportedError, import_model, types
from tests.onnx.models import assert_same, f32, floats, graph, i64, integers, model, node, reference

X = floats(2, 4)


def inputs_for(builder, feeds):
    return {name: builder.input(name, data_type=x.dtype.name, shape=x.shape) for name, x in feeds.items()}


def test_what_comes_before_and_after_fuses_with_the_model(gpu):
    proto = model([node("Sigmoid", "x", "y")], [{"x": X}], "y")
    builder = mlgraph.MLGraphBuilder(gpu)
    pixels = builder.input("pixels", data_type="uint8", shape=[2, 4])
    y = import_model(builder, proto, {"x": builder.cast(pixels, "float32") / 255})["y"]
    built, given = builder.build({"percent": y * 100}), integers(0, 256, 2, 4, dtype=np.uint8)
    assert_same(gpu.compute(built, {"pixels": given})["percent"], f32(100 / (1 + np.exp(given / -255))))
    (kernel,) = gpu.kernels(built)
    assert "Sigmoid y" in kernel.operators and len(kernel.operators) > 2


def test_shape_arithmetic_branches_and_functions_serve_any_size(context):
    branches = {
        f"{side}_branch": graph([node(op, "m", side)], "", side) for side, op in (("then", "Abs"), ("else", "Neg"))
    }
    nodes = [
        node("Shape", "x", "rows", end=1),
        node("Concat", "rows rest", "shape", axis=0),
        node("Reshape", "x shape", "r"),
        node("Mish", "r", "m"),
        node("If", "flag", "y", **branches),
        node("ArgMax", "y", "best", axis=2),
    ]
    runs = [{"x": floats(n, 4)} for n in (3, 1, 7)]
    proto = model(nodes, runs, "y best", {"rest": i64([2, 2]), "flag": np.array(False)})
    builder = mlgraph.MLGraphBuilder(context)
    x = builder.input("x", data_type="float32", shape=["batch", 4])
    built = builder.build(import_model(builder, proto, {"x": x}, sizes={"batch": 3}))
    for feeds in runs:
        assert_same(list(context.compute(built, feeds).values()), reference(proto).run(None, feeds))


def test_sizes_that_would_translate_otherwise_are_refused(host):
    proto = model([node("Squeeze", "x", "y")], [{"x": floats(1, 4)}, {"x": X}], "y")
    builder = mlgraph.MLGraphBuilder(host)
    x = builder.input("x", data_type="float32", shape=["batch", 4])
    built = builder.build({"y": -import_model(builder, proto, {"x": x}, sizes={"batch": 2})["y"]})
    assert_same(host.compute(built, {"x": floats(5, 4)})["y"], -floats(5, 4))
    with pytest.raises(TypeError, match="built for sizes with"):
        host.compute(built, {"x": floats(1, 4)})


def test_two_models_chain_and_keep_their_checks(host, linear):
    ids = {"ids": i64([1, 0])}
    lookup = model([node("Gather", "table ids", "rows")], [ids], "rows", {"table": X})
    builder = mlgraph.MLGraphBuilder(host)
    rows = import_model(builder, lookup, inputs_for(builder, ids))["rows"]
    built = builder.build(import_model(builder, linear, {"x": rows}))
    assert_same(host.compute(built, ids)["y"], X[::-1] @ floats(4, 3))
    with pytest.raises(mlgraph.CheckError, match="out of range"):
        host.compute(built, {"ids": i64([0, 2])})


def test_a_constant_may_decide_a_shape_and_unwanted_outputs_are_left_out(host):
    feeds = {"x": X, "shape": i64([8])}
    proto = model([node("Reshape", "x shape", "y"), node("NonZero", "x", "z")], [feeds], "y z")
    builder = mlgraph.MLGraphBuilder(host)
    inputs = inputs_for(builder, {"x": X}) | {"shape": builder.constant(feeds["shape"])}
    built = builder.build(import_model(builder, proto, inputs, outputs=["y"]))
    assert_same(list(host.compute(built, {"x": X}).values()), [X.ravel()])


def test_any_uint8_but_zero_is_true(host):
    builder, feeds = mlgraph.MLGraphBuilder(host), {"x": np.uint8([0, 1, 2])}
    proto = model([node("Cast", "x", "y", to=1)], [{"x": np.ones(3, bool)}], "y")
    built = builder.build(import_model(builder, proto, inputs_for(builder, feeds)))
    assert_same(host.compute(built, feeds)["y"], f32([0, 1, 1]))


@pytest.mark.parametrize("element", types.MINIFLOATS, ids=str)
def test_an_input_of_8_or_4_bit_floats_is_given_as_its_bits(host, element):
    x = np.array([0.5, 1, 4], element.numpy)
    builder = mlgraph.MLGraphBuilder(host)
    feeds = {"x": element.carried(x)}
    proto = model([node("Cast", "x", "y", to=1)], [{"x": x}], "y", opset=24)
    built = builder.build(import_model(builder, proto, inputs_for(builder, feeds)))
    assert_same(host.compute(built, feeds)["y"], f32([0.5, 1, 4]))


@pytest.mark.parametrize(
    ("last", "complaint"),
    [
        (node("NonZero", "rows", "y"), "size of its output depends on data"),
        (node("Reshape", "rows ids", "y"), "depends on the data of 'ids'"),
        (node("Cast", "rows", "y", to=11), "float64"),
        (node("RandomUniformLike", "rows", "y"), "random key"),
    ],
    ids=lambda x: getattr(x, "op_type", ""),
)
def test_a_model_that_is_not_one_graph_is_refused_and_leaves_no_trace(host, last, complaint):
    feeds = {"ids": i64([9, 9])}
    proto = model([node("Gather", "table ids", "rows"), last], [feeds], "y", {"table": X})
    builder = mlgraph.MLGraphBuilder(host)
    inputs = inputs_for(builder, feeds)
    with pytest.raises(UnsupportedError, match=f"node 'y' .*{complaint}.*InferenceSession"):
        import_model(builder, proto, inputs)
    with pytest.raises(TypeError):
        builder.input("empty", data_type="float32", shape=[0])
    assert_same(host.compute(builder.build({"y": -inputs["ids"]}), feeds)["y"], -feeds["ids"])


@pytest.mark.parametrize(
    ("name", "data_type", "shape", "complaint"),
    [
        ("z", "float32", [2, 4], "no input 'z'"),
        ("x", "float16", [2, 4], "must be float32, not float16"),
        ("x", "float32", [2, 5], r"must have shape \['batch', 4\], not \[2, 5\]"),
        ("x", "float32", [4], "must have shape"),
        ("x", "float32", ["n", 4], r"sizes=\{'n': ...\}"),
    ],
)
def test_operands_must_fit_the_model(host, linear, name, data_type, shape, complaint):
    builder = mlgraph.MLGraphBuilder(host)
    with pytest.raises(InvalidArgument, match=complaint):
        import_model(builder, linear, {name: builder.input("a", data_type=data_type, shape=shape)})
