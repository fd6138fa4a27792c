"""InferenceSession: feeds, outputs, reuse of compiled work, and operators of the user's own."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mlgraph
from onnx_frontend import InferenceSession, InvalidArgument, ModelError, NodeArg, registry, segments
from tests.onnx.models import assert_same, compare, f32, floats, graphs_built, i64, model, node, value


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


def test_threads_share_a_session(session):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: session.run(["y"], {"x": floats(n, 3)})[0], range(24)))
    assert_same(results, [-floats(n, 3) for n in range(24)])


def test_outputs_that_are_inputs_or_constants_are_copies(context):
    feeds, constants = {"x": floats(3)}, {"w": floats(2)}
    session = InferenceSession(model([], [feeds], "x w", constants), context=context)
    for output in session.run(None, feeds):
        output[:] = 0
    assert_same(session.run(None, feeds), [floats(3), floats(2)])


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


def test_the_documented_operators_of_a_user(context, monkeypatch):
    monkeypatch.setattr(registry, "HANDLERS", dict(registry.HANDLERS))
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    for code in re.findall(r"```python\n(.*?)```", page.partition("## Operators of your own")[2], re.DOTALL):
        exec(code, {})
    nodes = [node("com.example.Snake", "x", "y", alpha=2.0), node("com.example.Positives", "y", "z")]
    x = floats(9)
    session = InferenceSession(model(nodes, [{"x": x}], "y z"), context=context)
    y = x + np.sin(2 * x) ** 2 / 2
    assert_same(session.run(None, {"x": x}), [y, y[y > 0]])
    assert session.host_nodes == ["z"]
