"""`replace_onnxruntime`, each time in a process of its own, and the session that it gives."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import mlgraph
import onnx_frontend as ort
from onnx_frontend.session import real_onnxruntime, stand_in
from tests.onnx.models import assert_same, f32, floats, graph, node, reference, value, wrapped

ROOT = Path(__file__).parents[2]

START = """
import importlib.util, pickle, sys
import numpy as np
import onnx_frontend
onnx_frontend.replace_onnxruntime()
onnx_frontend.replace_onnxruntime()

import onnxruntime as ort
import onnxruntime.backend
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

assert InferenceSession is ort.InferenceSession and issubclass(InferenceSession, onnx_frontend.InferenceSession)
assert InvalidArgument is onnx_frontend.InvalidArgument and ort.backend.supports_device("CPU")
assert tuple(map(int, ort.__version__.split("."))) >= (1, 23) and importlib.util.find_spec("onnxruntime")
assert _pybind_state.get_available_providers() == ort.get_available_providers()
embedder = pickle.loads(pickle.dumps(ort.InferenceSession("linear.onnx", providers=["CPUExecutionProvider"])))
(embeddings,) = embedder.run(None, {"x": np.eye(4, dtype=np.float32)})
assert embedder.context.usage["shaders"] > 0 and not any("real_onnxruntime_capi" in name for name in sys.modules)
assert not hasattr(ort, "no_such_name")
"""

WITH_THE_PACKAGE = """
tree = ort.InferenceSession("tree.onnx", providers=ort.get_available_providers())
np.save("scores.npy", tree.run(None, {"x": embeddings})[0])
try:
    tree.run(None, {"x": embeddings[:, :2]})
    sys.exit("a bad feed was accepted")
except InvalidArgument:
    pass

from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model
quantization.quantize_dynamic("linear.onnx", "quantised.onnx")
np.save("quantised.npy", ort.InferenceSession("quantised.onnx").run(None, {"x": np.eye(4, dtype=np.float32)})[0])
level = 1 if importlib.util.find_spec("torch") else 0  # above 0, the tool itself imports PyTorch
assert optimize_model("linear.onnx", opt_level=level, only_onnxruntime=True).get_nodes_by_op_type("MatMul")
assert ort.OrtMemType.DEFAULT and _pybind_state.quantize_matmul_4bits
assert sys.modules["onnxruntime"] is ort and ort.InferenceSession is InferenceSession
"""

HIDE_THE_PACKAGE = """
import importlib.machinery as machinery
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name == "onnxruntime" else find(name, *rest)
"""

WITHOUT_THE_PACKAGE = """
assert importlib.util.find_spec("onnxruntime.quantization") is None
ort.InferenceSession("tree.onnx")
"""


@pytest.fixture
def tree():
    """10 if the first of three features is at most 0, and else 20."""
    stump = node(
        "ai.onnx.ml.TreeEnsembleRegressor",
        "x",
        "y",
        n_targets=1,
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values=[0.0, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        target_treeids=[0, 0],
        target_nodeids=[1, 2],
        target_ids=[0, 0],
        target_weights=[10.0, 20.0],
    )
    return wrapped(graph([stump], [value("x", np.float32, ["n", 3])], [value("y", np.float32, ["n", 1])]))


@pytest.fixture
def run_program(gpu, linear, tree, tmp_path, monkeypatch):
    onnx.save(linear, tmp_path / "linear.onnx")
    onnx.save(tree, tmp_path / "tree.onnx")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return lambda text: subprocess.run([sys.executable, "-c", text], cwd=tmp_path, capture_output=True, text=True)


def test_a_program_with_a_tree_an_embedder_and_onnxruntimes_tools(run_program, tmp_path):
    outcome = run_program(START + WITH_THE_PACKAGE)
    assert outcome.returncode == 0, outcome.stderr
    (line,) = [line for line in outcome.stderr.splitlines() if "runs in onnxruntime" in line]
    assert "tree.onnx" in line and "TreeEnsembleRegressor" in line
    assert_same(np.load(tmp_path / "scores.npy"), f32(np.where(floats(4, 3)[:, :1] <= 0, 10, 20)))
    assert_same(np.load(tmp_path / "quantised.npy"), floats(4, 3), atol=0.02)


def test_onnxruntime_need_not_be_installed(run_program):
    outcome = run_program(HIDE_THE_PACKAGE + START + WITHOUT_THE_PACKAGE)
    assert "UnsupportedError: the model has nodes that are not supported" in outcome.stderr


def test_it_is_too_late_once_onnxruntime_is_imported():
    with pytest.raises(mlgraph.InvalidStateError, match="already imported"):
        ort.replace_onnxruntime()
    assert sys.modules["onnxruntime"] is onnxruntime


def test_only_the_stand_in_falls_back(tree, monkeypatch):
    with pytest.raises(ort.UnsupportedError, match="TreeEnsembleRegressor"):
        ort.InferenceSession(tree)
    monkeypatch.setattr(real_onnxruntime, "load", lambda: None)
    with pytest.raises(ort.UnsupportedError, match="TreeEnsembleRegressor"):
        stand_in.InferenceSession(tree)


def test_a_session_that_fell_back_has_the_whole_interface(tree, caplog):
    options = stand_in.SessionOptions(intra_op_num_threads=1)
    options.add_free_dimension_override_by_name("n", 2)
    session = stand_in.InferenceSession(tree.SerializeToString(), options, ["CUDAExecutionProvider"])
    (record,) = caplog.records
    assert record.getMessage().startswith("the model 'graph' runs in onnxruntime") and "\n" not in record.getMessage()
    x, expected = f32([[-1, 0, 0], [1, 0, 0]]), [f32([[10], [20]])]
    session.set_providers([("CUDAExecutionProvider", {"device_id": 0})])
    assert session.get_providers() == session._providers == ["CPUExecutionProvider"]
    assert [(x.name, x.shape) for x in session.get_inputs()] == [("x", [2, 3])]

    assert_same(session.run(None, {"x": x}, ort.RunOptions()), expected)
    assert_same(session.run_async(["y"], {"x": x}).result(), expected)
    assert_same(pickle.loads(pickle.dumps(session)).run([], {"x": x}), expected)
    fed = ort.OrtValue.ortvalue_from_numpy(x, "cuda")
    assert_same([y.numpy() for y in session.run_with_ort_values(None, {"x": fed})], expected)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", fed)
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), expected)

    session.close()
    for use in (session.get_inputs, lambda: session.run(None, {"x": x})):
        with pytest.raises(mlgraph.InvalidStateError, match="closed"):
            use()


def test_strings_and_maps_fall_back():
    labels = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    outputs = [value("twice", object, [1]), helper.make_value_info("scores", helper.make_sequence_type_proto(labels))]
    nodes = [
        node("StringConcat", "text text", "twice"),
        node("ai.onnx.ml.ZipMap", "p", "scores", classlabels_strings=["no", "yes"]),
    ]
    proto = wrapped(graph(nodes, [value("text", object, [1]), value("p", np.float32, [1, 2])], outputs))
    twice, scores = stand_in.InferenceSession(proto).run(None, {"text": ["ab"], "p": f32([[0.25, 0.75]])})
    assert twice.tolist() == ["abab"] and scores == [{"no": 0.25, "yes": 0.75}]


def test_a_refusal_during_a_run_falls_back(caplog):
    """Only a run finds that the input has more axes than we allow."""
    proto = wrapped(graph([node("Neg", "x", "y")], [value("x", np.float32)], [value("y", np.float32)]))
    session, x = stand_in.InferenceSession(proto), floats(*[1] * 19, 2)
    assert session.run(None, {"x": f32([3])}) == [-3] and "onnxruntime" not in caplog.text
    assert_same(session.run(None, {"x": x}), [-x])
    assert caplog.text.count("runs in onnxruntime") == 1


def test_a_run_that_neither_runtime_can_make_leaves_the_session_as_it_was(gpu, caplog):
    inputs = [value(name, np.float32, [name]) for name in "ab"]
    session = stand_in.InferenceSession(wrapped(graph([node("Add", "a b", "y")], inputs, "y")))
    with pytest.raises(ort.ModelError, match="node 'y'"):
        session.run(None, {"a": floats(2), "b": floats(3)})
    assert session.context.accelerated and not caplog.records


def test_a_file_that_neither_runtime_takes_gets_our_error(caplog):
    with pytest.raises(ort.ModelError, match="not an ONNX model"):
        stand_in.InferenceSession(b"\xff" * 9)
    assert not caplog.records


def test_initializers_in_the_options_fall_back(linear):
    options = stand_in.SessionOptions()
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.ones((4, 3), np.float32)))
    assert stand_in.InferenceSession(linear, options).run(None, {"x": f32([[1, 2, 3, 4]])})[0].tolist() == [[10] * 3]


def test_onnxruntime_writes_the_optimised_model(gpu, linear, tmp_path):
    options = stand_in.SessionOptions(optimized_model_filepath=str(tmp_path / "optimised.onnx"))
    session, feeds = stand_in.InferenceSession(linear, options), {"x": floats(2, 4)}
    assert session.context.accelerated
    assert_same(session.run(None, feeds), reference(onnx.load(tmp_path / "optimised.onnx")).run(None, feeds))


def test_every_provider_is_available():
    assert set(onnxruntime.get_all_providers()) <= set(ort.get_available_providers())


@pytest.mark.parametrize(
    ("asked", "reported"), [("CPU", "WebGpu CPU"), ("CUDA", "WebGpu CUDA CPU"), ("CoreML CPU", "CoreML WebGpu CPU")]
)
def test_a_library_finds_the_provider_that_it_asked_for(gpu, linear, asked, reported):
    asked, reported = ([f"{name}ExecutionProvider" for name in names.split()] for names in (asked, reported))
    session = stand_in.InferenceSession(linear, providers=asked)
    assert session._providers == list(session._provider_options) == reported
