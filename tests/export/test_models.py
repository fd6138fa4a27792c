"""What export_model makes of a whole graph: its signature, names, weights and files, and what it refuses."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import mlgraph
from onnx_frontend import InferenceSession, UnsupportedError, export_model, import_model
from onnx_frontend.export import storage

X = np.float32([[1, -2, 3], [4, 5, -6]])
WEIGHT = np.random.default_rng(0).standard_normal((3, 200), np.float32)


@pytest.fixture
def builder(host):
    return mlgraph.MLGraphBuilder(host)


@pytest.fixture
def x(builder):
    return builder.input("x", data_type="float32", shape=["batch", 3])


def signature(values):
    return {x.name: [dim.dim_param or dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in values}


def test_a_plain_network_is_plain_onnx(builder, x, host):
    hidden = builder.relu(x @ builder.constant(WEIGHT) + 1, label="hidden")
    scores = builder.softmax(builder.where(hidden > 2, hidden, -hidden).reshape(-1, 100), 1)
    graph = builder.build({"scores": scores})
    model = export_model({"scores": scores})
    assert [node.op_type for node in model.graph.node] == [
        "MatMul",
        "Add",
        "Relu",
        "Greater",
        "Neg",
        "Where",
        "Reshape",
        "Softmax",
    ]
    assert (model.opset_import[0].version, model.ir_version) == (21, 10)
    assert signature(model.graph.input) == {"x": ["batch", 3]}
    assert signature(model.graph.output) == {"scores": ["2*batch", 100]}
    actual, inner = InferenceSession(model, context=host).run(["scores", "hidden"], {"x": X})
    np.testing.assert_array_equal(actual, host.compute(graph, {"x": X})["scores"])
    np.testing.assert_allclose(inner, np.maximum(X @ WEIGHT + 1, 0), 1e-5, 1e-6)


def test_any_operand_is_an_output_under_any_name(builder, x, runtime):
    y = builder.neg(builder.abs(x, label="x"), label="constant")
    model = export_model({"x": x, "same": x, "abs": y, "again": y, "neg": builder.constant(X)})
    onnx.checker.check_model(model, full_check=True)
    for actual, expected in zip(runtime(model)({"x": X}), [X, X, -abs(X), -abs(X), X], strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_where_sizes_come_from(builder, x, runtime):
    builder.input("unused", data_type="float32", shape=[1])
    model = export_model({"y": builder.expand(builder.constant("int32", 7), ["batch", "count"])})
    assert signature(model.graph.input) == {"x": ["batch", 3], "count": []}
    assert runtime(model)({"x": X, "count": np.array(1)})[0].tolist() == [[7], [7]]


def test_the_description_lists_what_sizes_must_meet(x):
    assert "batch - 6 >= 0" in export_model({"y": x[5]}).doc_string.splitlines()


def test_shared_weights_are_written_once_and_stay_quantised(builder, x):
    levels = builder.constant(bytes(range(48)), data_type="int4", shape=[3, 32])
    zero = builder.constant([[0, 0]] * 3, data_type="int4")
    weight = builder.dequantize_linear(levels, builder.constant(X.T), zero)
    model = export_model({"y": x @ weight @ weight.T})
    assert [node.op_type for node in model.graph.node] == ["DequantizeLinear", "MatMul", "Transpose", "MatMul"]
    assert [len(tensor.raw_data) for tensor in model.graph.initializer] == [48, 24, 3]


def test_a_deep_graph(x):
    for _ in range(sys.getrecursionlimit() * 2):
        x = -x
    assert len(export_model({"y": x}).graph.node) == sys.getrecursionlimit() * 2


def test_an_exported_model_is_imported_and_exported_again(builder, x, host, runtime):
    other = mlgraph.MLGraphBuilder(host)
    inputs = {"x": other.input("x", data_type="float32", shape=["rows", 3]) + 1}
    imported = import_model(other, export_model({"y": (x @ WEIGHT)[:, ::-3].mean(0)}), inputs, sizes={"rows": 2})
    (y,) = runtime(export_model(imported))({"x": X})
    np.testing.assert_allclose(y, ((X + 1) @ WEIGHT)[:, ::-3].mean(0), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("external_data", "limit", "is_external"), [(None, 9999, False), (True, 9999, True), (None, 999, True)]
)
def test_files(x, host, tmp_path, monkeypatch, external_data, limit, is_external):
    monkeypatch.setattr(storage, "_MAX_MODEL_BYTES", limit)
    path = tmp_path / "model.onnx"
    for _ in range(2):  # the second replaces the first
        export_model({"y": x @ WEIGHT + x @ -WEIGHT[::-1]}, path, external_data=external_data)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"][: 1 + is_external]
    assert (path.stat().st_size < WEIGHT.nbytes) == is_external
    onnx.checker.check_model(path, full_check=True)
    for session in (InferenceSession(path, context=host), onnxruntime.InferenceSession(path)):
        np.testing.assert_allclose(session.run(None, {"x": X})[0], X @ WEIGHT - X @ WEIGHT[::-1], 1e-5, 1e-5)


@pytest.mark.integration
def test_weights_over_two_gigabytes(builder, host, tmp_path):
    """It needs 8 GB of memory."""
    row = builder.input("row", data_type="int32", shape=[])
    tables = [builder.ext.weights(mlgraph.Weights(np.full((2**20, 300), k, np.float32))) for k in (1, 2)]
    outputs = {"y": tables[0][row] + tables[1][row]}
    export_model(outputs, path := tmp_path / "large.onnx")
    onnx.checker.check_model(path)
    feeds = {"row": np.array(-1, np.int32)}
    assert (onnxruntime.InferenceSession(path).run(None, feeds)[0] == 3).all()
    assert (InferenceSession(path, context=host).run(None, feeds)[0] == 3).all()
    assert (InferenceSession(export_model(outputs), context=host).run(None, feeds)[0] == 3).all()
    with pytest.raises(ValueError, match="over 2 GB"):
        export_model(outputs, path, external_data=False)


def test_checks_are_dropped_only_on_request(builder, x):
    builder.ext.check(x > 0, "x must be positive")
    with pytest.raises(UnsupportedError, match=r"ext\.check cannot be exported.*x must be positive"):
        export_model({"y": -x})
    assert len(export_model({"y": -x}, drop_checks=True).graph.node) == 1


def leaked(builder, x):
    inner = []
    builder.ext.repeat(x, 2, lambda state, _: inner.append(-state) or state)
    return {"y": inner[0]}


def updated(builder, x):
    return {"y": builder.ext.update(x, x[:1], axis=0, start=builder.constant("int32", 0), label="cache")}


def convolved(builder, x):
    line = x.astype("int32")[None]
    return {"y": builder.ext.conv(line, line, [mlgraph.Sliding(3, 1)])}


@pytest.mark.parametrize(
    ("error", "complaint", "outputs"),
    [
        (UnsupportedError, r"ext.update \[cache\] cannot be exported", updated),
        (UnsupportedError, "ext.conv cannot be exported: ONNX has no ConvInteger of int32", convolved),
        (UnsupportedError, "'x' names both an input and an output", lambda b, x: {"x": -x}),
        (UnsupportedError, "the size 'x' must become an input", lambda b, x: {"y": b.expand(x[0, 0], ["x"])}),
        (TypeError, "made inside a loop", leaked),
        (TypeError, "must be a dict", lambda b, x: x),
        (TypeError, "must be a dict", lambda b, x: {}),
        (TypeError, "not a non-empty string", lambda b, x: {"": x}),
        (TypeError, "must be an MLOperand, not ndarray", lambda b, x: {"y": X}),
        (TypeError, "different builders", lambda b, x: {"a": x, "b": type(b)(b._context).constant(X)}),
    ],
)
def test_refusals(builder, x, tmp_path, error, complaint, outputs):
    with pytest.raises(error, match=complaint):
        export_model(outputs(builder, x), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_exporter_is_imported_only_when_it_is_used():
    code = "import sys, onnx_frontend; sys.exit('onnx_frontend.export' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
