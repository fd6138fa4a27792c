"""InferenceSession: feeds, outputs, threads, life cycle, and reuse of compiled work."""

import gc
import pickle
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import mlgraph
from onnx_frontend import InferenceSession, InvalidArgument, ModelError, NodeArg, SessionOptions
from onnx_frontend.tracing import segments
from tests.onnx.models import assert_same, compare, f32, floats, graph, graphs_built, i64, model, node, value


@pytest.fixture
def session(context):
    runs = [{"x": floats(n, 3)} for n in (1, 2)]
    outputs = [value(name, np.float32, ["n", 3]) for name in "yz"]
    return InferenceSession(model([node("Neg", "x", "y"), node("Abs", "x", "z")], runs, outputs), context=context)


def test_inputs_and_outputs_are_described_as_onnxruntime_does(session):
    assert session.get_inputs() == [NodeArg("x", "tensor(float)", ["x_0", 3])]
    assert session.get_outputs() == [NodeArg(name, "tensor(float)", ["n", 3]) for name in "yz"]


def test_outputs_come_as_asked(session):
    x = floats(2, 3)
    assert_same(session.run([], {"x": x}), [-x, abs(x)])
    first, _, again = outputs = session.run(["z", "y", "z"], {"x": x})
    assert_same(outputs, [abs(x), -x, abs(x)])
    assert not np.shares_memory(first, again) and first.flags.writeable


@pytest.mark.parametrize("feed", [[[1, 2, 3]], f32([[3, 2, 1]])[:, ::-1], np.array([[1, 2, 3]], ">f4")])
def test_feeds_may_be_lists_or_any_layout(session, feed):
    assert_same(session.run(["y"], {"x": feed}), [f32([[-1, -2, -3]])])


@pytest.mark.parametrize(
    ("outputs", "feeds", "complaint"),
    [
        (None, {}, r"missing: 'x' \(tensor\(float\), shape \['x_0', 3\]\)"),
        (None, {"x": floats(1, 3), "w": 1}, "no input 'w'"),
        ("y", {"x": floats(1, 3)}, r"must be a list, such as \['y'\]"),
        (["w"], {"x": floats(1, 3)}, "no output 'w'"),
        (None, {"x": np.zeros((1, 3))}, "'x' must be float32, not float64"),
        (None, {"x": floats(1, 4)}, r"'x' must have shape \['x_0', 3\], not \[1, 4\]"),
        (None, {"x": floats(3)}, "must have shape"),
        (None, {"x": [[1], [2, 3]]}, "cannot be read as an array"),
    ],
)
def test_bad_feeds(session, outputs, feeds, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        session.run(outputs, feeds)


def test_tensors_stay_on_the_device(session):
    kept, fetched = session.run(None, {"x": floats(2, 3)}, on_device=["y"])
    assert isinstance(kept, mlgraph.MLTensor)
    assert_same(session.run(None, {"x": kept}), [floats(2, 3), fetched])


def test_eight_threads_each_get_their_own_answers(context):
    """Sizes change, one input decides a shape, and the host's step splits the model, so threads trace side by side."""
    nodes = [
        node("Reshape", "x shape", "rows"),
        node("Relu", "rows", "y"),
        node("NonZero", "y", "at"),
        node("Neg", "at", "z"),
    ]
    runs = [{"x": floats(6 * (1 + n % 5), seed=n), "shape": i64([-1, 2 + n % 2])} for n in range(160)]
    session, interval = InferenceSession(model(nodes, runs, "y z"), context=context), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda feeds: session.run(None, feeds), runs))
    finally:
        sys.setswitchinterval(interval)
    rows = [np.maximum(feeds["x"].reshape(feeds["shape"]), 0) for feeds in runs]
    assert_same(results, [[y, -np.stack(np.nonzero(y))] for y in rows])


@pytest.mark.parametrize("on_device", [False, True])
def test_no_result_aliases_a_feed_another_result_or_a_later_run(context, on_device):
    nodes = [node("Identity", "x", "same"), node("Neg", "x", "y"), node("Identity", "y", "twin")]
    x, names = floats(3), ["x", "same", "y", "y", "twin", "w"]
    session = InferenceSession(model(nodes, [{"x": x}], "x same y twin w", {"w": 2 * x}), context=context)
    read, write = (context.read_tensor, context.write_tensor) if on_device else (np.array, np.copyto)

    def run(feed):
        return session.run(names, {"x": feed}, on_device=names if on_device else ())

    feed = run(x)[0]
    held = [feed, *run(feed), *run(feed)]
    assert_same(list(map(read, held)), [x, *[x, x, -x, -x, -x, 2 * x] * 2])
    for number, each in enumerate(held):
        write(each, f32([number] * 3))
    assert_same(list(map(read, run(x))), [x, x, -x, -x, -x, 2 * x])
    assert [read(each)[0] for each in held] == list(range(len(held)))


def test_kernels_and_profile_cover_every_graph_of_a_run(gpu):
    body = graph([node("Identity", "go", "again"), node("Concat", "a a", "b", axis=0)], "i go a", "again b")
    nodes = [node("Neg", "x", "first"), node("Loop", "count _ first", "looped", body=body), node("Abs", "looped", "y")]
    feeds = {"count": i64(2), "x": floats(3)}
    session = InferenceSession(model(nodes, [feeds], "y"), context=gpu)
    listed, timed = session.kernels(feeds), session.profile(feeds)
    assert [kernel.operators for kernel in listed] == [("Neg first",), ("Concat b",), ("Concat b",), ("Abs y",)]
    assert [kernel._replace(seconds=None) for kernel in timed] == listed
    assert all(kernel.seconds >= 0 for kernel in timed)


@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped"])
def test_device_memory_is_released_at_once(gpu, closed):
    feeds, weights = {"x": floats(1, 512)}, floats(512, 512)
    session = InferenceSession(model([node("MatMul", "x w", "y")], [feeds], "y", {"w": weights}), context=gpu)
    (kept,) = session.run(None, feeds, on_device=["y"])
    gc.collect()
    gc.disable()
    try:
        held = gpu.usage["bytes"]
        if closed:
            session.close()
        else:
            del session
        assert held - gpu.usage["bytes"] >= weights.nbytes
    finally:
        gc.enable()
    assert_same(gpu.read_tensor(kept), feeds["x"] @ weights, atol=1e-4)


def test_closing_frees_the_weights_on_the_host(host):
    feeds, weights = {"x": floats(1, 512)}, floats(512, 512)
    proto = model([node("MatMul", "x w", "y")], [feeds], "y", {"w": weights})
    tracemalloc.start()
    try:
        with InferenceSession(proto, context=host) as session:
            session.run(None, feeds)
            held, _ = tracemalloc.get_traced_memory()
        assert held - tracemalloc.get_traced_memory()[0] >= weights.nbytes
    finally:
        tracemalloc.stop()


def test_a_closed_session_says_so(session):
    with session as entered:
        entered.run(None, feeds := {"x": floats(1, 3)})
    session.close()
    for use in (session.run, session.run_async):
        with pytest.raises(mlgraph.InvalidStateError, match="the session is closed"):
            use(None, feeds)
    with pytest.raises(mlgraph.InvalidStateError, match="the session is closed"):
        pickle.dumps(session)


def test_a_pickle_carries_external_data_and_options(context, tmp_path):
    branch = graph([node("Add", "x inner", "sum")], "", "sum", {"inner": floats(3, seed=1)})
    nodes = [node("If", "flag", "a", then_branch=branch, else_branch=branch), node("Mul", "a w", "y")]
    runs = [{"x": floats(n, 3), "flag": np.array(True)} for n in (2, 1)]
    proto = model(nodes, runs, "y", {"w": floats(3)})
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    options = SessionOptions()
    options.add_free_dimension_override_by_name("x_0", 2)
    session = InferenceSession(tmp_path / "model.onnx", options, context=context)
    expected = session.run(None, runs[0])
    shutil.rmtree(tmp_path)
    copy = pickle.loads(pickle.dumps(session))
    session.close()
    assert copy.context.adapter == context.adapter and copy.get_inputs()[0].shape == [2, 3]
    assert_same(copy.run(None, runs[0]), expected)
    assert_same(expected, [(floats(2, 3) + floats(3, seed=1)) * floats(3)])


def test_an_output_must_have_its_declared_type(host):
    proto = model([node("ArgMax", "x", "y")], [{"x": floats(3)}], [value("y", np.int32)])
    with pytest.raises(ModelError, match="declared int32, but its node gives int64"):
        InferenceSession(proto, context=host).run(None, {"x": floats(3)})


def test_a_check_on_values_that_stay_on_the_device_between_segments_still_raises(context):
    nodes = [node("Gather", "table ids", "rows"), node("NonZero", "rows", "y")]
    feeds = {"ids": i64([9])}
    with pytest.raises(InvalidArgument, match="out of range"):
        InferenceSession(model(nodes, [feeds], "y", {"table": floats(4)}), context=context).run(None, feeds)


def test_a_folded_constant_is_shared_by_the_variants_of_a_segment(host):
    nodes = [
        node("Neg", "w", "folded"),
        node("Squeeze", "x", "squeezed"),
        node("ArgMax", "squeezed", "peak", axis=-1),
        node("Reshape", "peak one", "length"),
        node("Tile", "folded length", "tiled"),
        node("Mul", "tiled scale", "y"),
    ]
    runs = [{"x": f32([[[0, 1, 5]]]), "scale": f32(2)}, {"x": f32([[[0], [5], [1]]]), "scale": f32(3)}]
    with graphs_built() as built:
        compare(host, model(nodes, runs, "y", {"w": floats(100), "one": i64([1])}), runs)
    assert [len(each.inputs) for each in built] == [1, 1, 1]


def test_old_variants_are_dropped(host, monkeypatch):
    monkeypatch.setattr(segments, "MAX_VARIANTS", 2)
    runs = [{"x": floats(2, 2, 2), "axes": i64([axis])} for axis in (0, 1, 0, 2, 0, 1)]
    with graphs_built() as built:
        compare(host, model([node("ReduceSum", "x axes", "y")], runs, "y"), runs)
    assert len(built) == 4


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_cycle_collector_is_left_as_it_was(is_enabled):
    source = model([node("Relu", "x", "y")], [{"x": floats(2)}], [value("y", np.float32, [2])])
    (gc.enable if is_enabled else gc.disable)()
    try:
        InferenceSession(source).run(None, {"x": floats(2)})
        with pytest.raises(ModelError):
            InferenceSession(b"no model")
        assert gc.isenabled() is is_enabled
    finally:
        gc.enable()
