"""Session and run options, providers, metadata and exceptions, beside onnxruntime's own."""

import inspect
import json
import logging
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import mlgraph
import onnx_frontend as ort
from onnx_frontend.session import providers, recorder
from tests.onnx.models import assert_same, floats, graph, graphs_built, i64, model, node, value, wrapped

X = {"x": floats(2, 4)}


def public(thing):
    return {name: getattr(thing, name) for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_onnxruntimes_fields_and_defaults(name):
    ours, theirs = getattr(ort, name)(), public(getattr(onnxruntime, name)())
    for field, default in theirs.items():
        if not callable(default):
            assert getattr(ours, field) == getattr(default, "value", default), field
    with pytest.raises(AttributeError):
        ours.misspelt = True


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enumerations_are_onnxruntimes(name):
    ours, theirs = ({key: int(x) for key, x in getattr(m, name).__members__.items()} for m in (ort, onnxruntime))
    assert ours.items() >= theirs.items()


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue"])
def test_parameters_have_onnxruntimes_names_and_order(name):
    def positional(function):
        kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        return [x.name for x in inspect.signature(function).parameters.values() if x.kind in kinds]

    ours, theirs = getattr(ort, name), getattr(onnxruntime, name)
    shared = public(ours).keys() & public(theirs).keys() | ({"__init__"} if name != "OrtValue" else set())
    assert len(shared) > 10
    for method in shared:
        expected = [x for x in positional(getattr(theirs, method)) if x not in ("vendor_id", "memory_info")]
        assert positional(getattr(ours, method)) == expected, method


def test_config_entries_are_kept():
    session, run = ort.SessionOptions(), ort.RunOptions()
    session.add_session_config_entry("a", "1")
    run.add_run_config_entry("b", "2")
    assert (session.get_session_config_entry("a"), run.get_run_config_entry("b")) == ("1", "2")
    with pytest.raises(RuntimeError, match="no entry 'a'"):
        run.get_run_config_entry("a")


def test_the_optimisation_level_decides_whether_patterns_are_recognised(gpu):
    nodes = [node("MatMul", "q k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v", "y")]
    feeds = {"q": floats(1, 2, 16, 8), "k": floats(1, 2, 8, 16), "v": floats(1, 2, 16, 8, seed=1)}
    counts, results = [], []
    for level in (ort.GraphOptimizationLevel.ORT_DISABLE_ALL, ort.GraphOptimizationLevel.ORT_ENABLE_BASIC):
        options = ort.SessionOptions(graph_optimization_level=level)
        session = ort.InferenceSession(model(nodes, [feeds], "y"), options, context=gpu)
        counts.append(sum("attention" in kernel.kind for kernel in session.kernels(feeds)))
        results.append(session.run(None, feeds))
    assert counts[0] == 0 < counts[1]
    assert_same(*results)


@pytest.mark.parametrize(("by", "key"), [("name", "batch"), ("denotation", "data_batch")])
def test_an_override_fixes_a_dimension(host, linear, by, key):
    linear.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    shapes = []
    for runtime, extra in ((onnxruntime, {}), (ort, {"context": host})):
        options = runtime.SessionOptions()
        getattr(options, f"add_free_dimension_override_by_{by}")(key, 2)
        options.add_free_dimension_override_by_name("absent", 9)
        session = runtime.InferenceSession(linear.SerializeToString(), options, **extra)
        shapes.append([x.shape for x in session.get_inputs() + session.get_outputs()])
    assert shapes[0] == shapes[1] == [[2, 4], [2, 3]]
    with graphs_built() as built:
        assert_same(session.run(None, X), [X["x"] @ floats(4, 3)])
    assert [x.shape for x in built[0].inputs.values()] == [(2, 4)]
    with pytest.raises(ort.InvalidArgument, match=r"must have shape \[2, 4\]"):
        session.run(None, {"x": floats(3, 4)})


def test_an_override_must_be_a_size_that_fits(host, linear):
    linear.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    options = ort.SessionOptions()
    with pytest.raises(ort.InvalidArgument, match="cannot have the size -1"):
        options.add_free_dimension_override_by_name("batch", -1)
    options.add_free_dimension_override_by_denotation("DATA_FEATURE", 5)
    with pytest.raises(ort.InvalidArgument, match="DATA_FEATURE cannot be 5: axis 1 of input 'x' is 4"):
        ort.InferenceSession(linear, options, context=host)


def profiling(prefix):
    return ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(prefix))


def test_profiling_writes_a_chrome_trace(gpu, linear, tmp_path):
    session = ort.InferenceSession(linear, profiling(tmp_path / "trace"), context=gpu)
    for _ in range(2):
        assert_same(session.run(None, X), [X["x"] @ floats(4, 3)])
    path = Path(session.end_profiling())
    events = json.loads(path.read_text())
    assert path.parent == tmp_path and path.name.startswith("trace_") and session.get_profiling_start_time_ns() > 0
    assert [event["name"] for event in events] == ["model_run", "MatMul"] * 2
    assert events[0]["ts"] + events[0]["dur"] <= events[2]["ts"] == events[3]["ts"]
    session.run(None, X)
    assert session.end_profiling() == "" and list(tmp_path.iterdir()) == [path]


def test_no_profile_is_lost_and_none_grows_without_end(host, linear, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_EVENTS", 2)
    closed, dropped = (ort.InferenceSession(linear, profiling(tmp_path / "trace"), context=host) for _ in range(2))
    for _ in range(3):
        closed.run(None, X)
    dropped.run(None, X)
    closed.close()
    del dropped
    assert sorted(len(json.loads(path.read_text())) for path in tmp_path.iterdir()) == [1, 2]
    with pytest.raises(FileNotFoundError, match="profile_file_prefix"):
        ort.InferenceSession(linear, profiling(tmp_path / "absent" / "trace"), context=host)


def test_terminate_ends_a_loop_from_another_thread(host):
    body = graph([node("Identity", "go", "again"), node("Neg", "a", "b")], "i go a", "again b")
    feeds = {"count": i64(2**40), "x": floats(2)}
    session = ort.InferenceSession(model([node("Loop", "count _ x", "y", body=body)], [feeds], "y"), context=host)
    options = ort.RunOptions()
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    with pytest.raises(ort.Fail, match="terminate"):
        session.run(None, feeds, options)
    options.terminate = False
    assert_same(session.run(None, feeds | {"count": i64(3)}, options), [-floats(2)])


@pytest.mark.parametrize(
    "arguments",
    [
        (["CPUExecutionProvider"],),
        ([("CUDAExecutionProvider", {"device_id": "0", "cudnn_conv_algo_search": "HEURISTIC"})],),
        (["CoreMLExecutionProvider", "CPUExecutionProvider"], [{}, {}]),
    ],
)
def test_any_provider_means_the_gpu(gpu, linear, arguments):
    session = ort.InferenceSession(linear, None, *arguments)
    assert session.context is ort.shared_context() and session.context.adapter == gpu.adapter
    assert session.get_providers() == ["WebGpuExecutionProvider", "CPUExecutionProvider"]
    assert session.get_provider_options()["WebGpuExecutionProvider"] == {"device_id": "0"}


def test_device_id_picks_the_adapter(linear, monkeypatch):
    create, asked = mlgraph.create_context, []

    def recorded(**options):
        asked.extend([options["adapter"]] if "adapter" in options else [])
        return create(accelerated=False)

    monkeypatch.setattr(providers, "_contexts", {})
    monkeypatch.setattr(mlgraph, "create_context", recorded)
    session = ort.InferenceSession(linear, providers=[("CUDAExecutionProvider", {"device_id": 2})])
    other = ort.InferenceSession(linear, providers=["DmlExecutionProvider"], provider_options=[{"device_id": "1"}])
    session.set_providers(["CPUExecutionProvider"])
    assert asked == [2, 1] and session.context is ort.shared_context(2)
    session.set_providers(["CUDAExecutionProvider"], [{"device_id": 1}])
    assert session.context is other.context
    assert_same(session.run(None, X), [X["x"] @ floats(4, 3)])
    other.context.destroy()
    assert ort.shared_context(1) is not other.context


@pytest.mark.parametrize(
    ("arguments", "error", "complaint"),
    [
        ({"providers": "CPUExecutionProvider"}, ValueError, "must be a list"),
        ({"providers": [("A",)]}, ValueError, "a name and a dict"),
        ({"providers": ["A"], "provider_options": [{}, {}]}, ValueError, "1 providers, but 2"),
        ({"providers": [("A", {"device_id": -1})]}, ValueError, "index of an adapter, not -1"),
        ({"providers": [("A", {"device_id": 99})]}, mlgraph.NotSupportedError, "no adapter matches 99"),
        ({"providers": [("A", {"device_id": 1})], "context": object()}, ValueError, "either a context or a device_id"),
        ({"sess_options": onnxruntime.SessionOptions()}, TypeError, "SessionOptions, not onnxruntime"),
    ],
)
def test_bad_arguments(linear, arguments, error, complaint):
    with pytest.raises(error, match=complaint):
        ort.InferenceSession(linear, **arguments)


def test_what_is_ignored_is_said(host, linear):
    with pytest.warns(UserWarning, match=r"keywords \['sess_opts'\]"):
        ort.InferenceSession(linear, context=host, sess_opts=None, disabled_optimizers=[])
    with pytest.warns(UserWarning, match="not written"):
        ort.InferenceSession(linear, ort.SessionOptions(optimized_model_filepath="a.onnx"), context=host)
    with pytest.raises(ort.UnsupportedError, match="native code"):
        ort.SessionOptions().register_custom_ops_library("ops.so")


@pytest.mark.parametrize("fields", [{}, {"producer_name": "p", "domain": "d", "model_version": 0, "doc_string": "é"}])
def test_metadata_is_onnxruntimes(host, linear, tmp_path, fields):
    linear.MergeFrom(onnx.ModelProto(**fields))
    linear.graph.doc_string = "a graph"
    onnx.helper.set_model_props(linear, {"character": "a\nb"})
    onnx.save(linear, path := tmp_path / "model.onnx")
    ours, theirs = ort.InferenceSession(path, context=host), onnxruntime.InferenceSession(path)
    assert ours.get_modelmeta()._asdict() == public(theirs.get_modelmeta())
    assert ours._model_path == theirs._model_path


def one_node(op_type, inputs="x", dtype=np.float32, constants=None):
    ends = [value("x", dtype, ["n", 4])], [value("y", dtype)]
    return wrapped(graph([node(op_type, inputs, "y")], *ends, constants)).SerializeToString()


@pytest.mark.parametrize(
    ("source", "feeds"),
    [
        ("absent.onnx", X),
        (b"not a model", X),
        (one_node("Not"), X),
        (one_node("Neg"), {"x": floats(2, 5)}),
        (one_node("Neg"), {"x": np.zeros((2, 4))}),
        (one_node("Neg"), {}),
        (one_node("Reshape", "x shape", constants={"shape": i64([12])}), X),
        (one_node("Gather", "table x", np.int64, {"table": i64([5])}), {"x": i64([[0, 0, 7, 0]])}),
    ],
    ids=["no file", "no model", "bad graph", "shape", "type", "missing", "reshape", "index"],
)
def test_a_clause_that_catches_onnxruntimes_error_catches_ours(host, source, feeds):
    onnxruntime.set_default_logger_severity(4)
    with pytest.raises(Exception) as theirs:
        onnxruntime.InferenceSession(source).run(None, feeds)
    with pytest.raises(getattr(ort.capi.onnxruntime_pybind11_state, theirs.typename, theirs.type)):
        ort.InferenceSession(source, context=host).run(None, feeds)


def test_set_seed_makes_later_sessions_repeatable(host, monkeypatch):
    def draw(**options):
        proto = model([node("RandomUniformLike", "x", "y")], [X], "y")
        return ort.InferenceSession(proto, context=host, **options).run(None, X)[0].tolist()

    monkeypatch.setattr("onnx_frontend.session.options.Defaults.seed", None)
    assert draw() != draw()
    ort.set_seed(3)
    assert draw() == draw(seed=3) != draw(seed=4)


def test_the_default_severity_is_the_loggers_level(caplog):
    with caplog.at_level(logging.INFO, "mlgraph"):
        ort.set_default_logger_severity(3)
        assert logging.getLogger("mlgraph").level == logging.ERROR
    with pytest.raises(ort.InvalidArgument, match="from 0 to 4"):
        ort.set_default_logger_severity(-1)
