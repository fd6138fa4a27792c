"""If, Loop, Scan, sequences and optionals."""

import _thread
import signal
import threading

import numpy as np
import pytest
from onnx import TensorProto, helper

from onnx_frontend import InferenceSession, InvalidArgument, ModelError
from tests.onnx.models import (
    assert_same,
    compare,
    f32,
    floats,
    graph,
    graphs_built,
    i64,
    model,
    node,
    value,
    wrapped,
)

COUNTER = [value("i", np.int64, []), value("go", bool, [])]
ROW = np.float32, [3]


def test_if_follows_a_computed_condition(context):
    then, otherwise = graph([node("Relu", "x", "a")], "", "a"), graph([node("Concat", "x x", "b", axis=0)], "", "b")
    nodes = [
        node("ReduceSum", "x", "sum"),
        node("Greater", "sum zero", "positive"),
        node("If", "positive", "y", then_branch=then, else_branch=otherwise),
    ]
    runs = [{"x": f32(x)} for x in ([3, -1], [-3, 1], [1, 2, -1], [-1])]
    with graphs_built() as built:
        compare(context, model(nodes, runs, "y", {"zero": f32(0)}), runs)
    assert len(built) == 3


def recurrence(limit="n", condition="_"):
    steps = [
        node("Gather", "x i", "row"),
        node("Cast", "i", "time", to=TensorProto.FLOAT),
        node("Sum", "h row time", "sum"),
        node("Tanh", "sum", "next"),
        node("Less", "i four", "more"),
    ]
    body = graph(
        steps, [*COUNTER, value("h", *ROW)], [value("more", bool, []), value("next", *ROW), value("sum", *ROW)]
    )
    return node("Loop", f"{limit} {condition} start", "last all", body=body)


@pytest.mark.parametrize(("limit", "condition"), [("n", "_"), ("n", "flag"), ("_", "flag")])
def test_loop_ends_at_its_limit_or_condition(context, limit, condition):
    runs = [{"x": floats(30, 3), "n": i64(n), "flag": np.array(n != 2)} for n in (3, 0, 9, 2)]
    constants = {"start": floats(3), "four": i64(4)}
    compare(context, model([recurrence(limit, condition)], runs, "last all", constants), runs)


def test_a_failed_check_inside_a_loop_raises(context):
    feeds = {"x": floats(2, 3), "n": i64(3)}
    proto = model([recurrence()], [feeds], "last", {"start": floats(3), "four": i64(4)})
    with pytest.raises(InvalidArgument, match=r"Loop.*Gather.*out of range"):
        InferenceSession(proto, context=context).run(None, feeds)


@pytest.mark.parametrize("start", [f32(0.5), i64(3), floats(70)], ids=["float", "falling integer", "large"])
def test_a_state_that_starts_constant_does_not_recompile_the_body(context, start):
    state = value("s", start.dtype, start.shape)
    steps = [node("Sub", "s one", "next"), node("Cast", "s", "seen", to=TensorProto.FLOAT), node("Mul", "seen x", "y")]
    nodes = [node("Loop", "n _ start", "last all", body=graph(steps, [*COUNTER, state], "go next y"))]
    runs = [{"x": f32(2), "n": i64(70)}]
    with graphs_built() as built:
        compare(context, model(nodes, runs, "last all", {"start": start, "one": start.dtype.type(1)}), runs)
    assert len(built) <= 6


def test_a_loop_that_appends_to_a_sequence_does_not_recompile(context):
    listed = helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, None)
    steps = [node("Gather", "x i", "row"), node("Neg", "row", "item"), node("SequenceInsert", "list item", "longer")]
    nodes = [
        node("SequenceEmpty", "", "empty"),
        node("Loop", "n _ empty", "items", body=graph(steps, [*COUNTER, listed], "go longer")),
        node("SequenceLength", "items", "count"),
        node("SequenceErase", "items", "fewer"),
        node("ConcatFromSequence", "items", "y", axis=1, new_axis=1),
    ]
    runs = [{"x": floats(12, 3), "n": i64(12)}]
    with graphs_built() as built:
        compare(context, model(nodes, runs, "y count fewer"), runs)
    assert len(built) == 1


def test_an_endless_loop_can_be_interrupted(context):
    body = graph([node("Neg", "h", "next")], [*COUNTER, value("h", *ROW)], "go next")
    feeds = {"x": floats(3), "n": i64(2)}
    session = InferenceSession(model([node("Loop", "n _ x", "y", body=body)], [feeds], "y"), context=context)
    session.run(None, feeds)
    stopped = threading.Event()

    def press_ctrl_c():
        """Again if need be, since Python drops an interruption that lands in a finaliser."""
        delay = 0.2
        while not stopped.wait(delay):
            _thread.interrupt_main()
            delay = 5

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            session.run(None, feeds | {"n": i64(2**63 - 1)})
    finally:
        stopped.set()
        signal.signal(signal.SIGINT, handler)
    assert_same(session.run(None, feeds), [floats(3)])


def scan_body():
    steps = [node("Add", "h a", "next"), node("Mul", "next b", "y")]
    return graph(steps, [value(name, *ROW) for name in "hab"], [value("next", *ROW), value("y", *ROW)])


def test_scan_with_axes_and_directions(context):
    options = {"scan_input_axes": [0, -1], "scan_input_directions": [1, 0]}
    options |= {"scan_output_axes": [1], "scan_output_directions": [1]}
    nodes = [node("Scan", "start u v", "last all", body=scan_body(), num_scan_inputs=2, **options)]
    runs = [{"start": floats(3), "u": floats(n, 3), "v": floats(3, n)} for n in (4, 1, 7)]
    with graphs_built() as built:
        session = compare(context, model(nodes, runs, "last all"), runs)
    assert len(built) == 1
    assert_same(
        session.run(None, {"start": floats(3), "u": floats(0, 3), "v": floats(3, 0)}), [floats(3), floats(3, 0)]
    )
    with pytest.raises(ModelError, match=r"lengths \[2, 3\]"):
        session.run(None, {"start": floats(3), "u": floats(2, 3), "v": floats(3, 3)})


def test_scan_of_opset_8_has_batches_and_lengths(host):
    nodes = [node("Scan", "lengths start u v", "last all", body=scan_body(), num_scan_inputs=2, directions=[0, 1])]
    runs = [{"lengths": i64([4, 2]), "start": floats(2, 3), "u": floats(2, 4, 3), "v": floats(2, 4, 3, seed=1)}]
    compare(host, model(nodes, runs, "last all", opset=8), runs)


def test_sequences_inside_one_graph(context):
    nodes = [
        node("SplitToSequence", "x two", "pairs", axis=1),
        node("SplitToSequence", "x", "rows", keepdims=0),
        node("SplitToSequence", "x lengths", "uneven"),
        node("SequenceAt", "pairs back", "tail"),
        node("SequenceInsert", "pairs x back", "more"),
        node("SequenceErase", "more two", "fewer"),
        node("SequenceConstruct", "tail x", "both"),
        node("ConcatFromSequence", "both", "joined", axis=-1),
        node("SequenceLength", "rows", "count"),
    ]
    runs = [{"x": floats(3, n)} for n in (5, 6)]
    constants = {"two": i64(2), "back": i64(-1), "lengths": i64([1, 2])}
    with graphs_built() as built:
        compare(context, model(nodes, runs, "rows uneven fewer joined count", constants), runs)
    assert len(built) == 1


def test_sequences_as_feeds(context):
    listed = helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, None)
    body = graph([node("Neg", "item", "negated")], [value("item", np.float32)], [value("negated", np.float32)])
    nodes = [node("SequenceMap", "list", "mapped", body=body), node("SequenceAt", "list at", "one")]
    proto = wrapped(graph(nodes, [listed, value("at", np.int64, [])], "mapped one"))
    session = compare(context, proto, [{"list": [floats(2), floats(3, 1)], "at": i64(-2)}])
    with pytest.raises(ModelError, match="position 1 is out of range for 1 tensors"):
        session.run(None, {"list": [floats(2)], "at": i64(1)})
    with pytest.raises(InvalidArgument, match="must be a list"):
        session.run(None, {"list": floats(2), "at": i64(0)})


def test_a_sequence_is_no_tensor(host):
    proto = model([node("SequenceEmpty", "", "list"), node("Relu", "list", "y")], [{}], "y")
    with pytest.raises(ModelError, match="X must not be a sequence"):
        InferenceSession(proto, context=host).run(None, {})


def test_an_empty_optional_is_no_tensor(host):
    nodes = [node("Optional", "", "maybe", type=value("", *ROW).type), node("Relu", "maybe", "y")]
    with pytest.raises(ModelError, match="'maybe' is an empty optional"):
        InferenceSession(model(nodes, [{}], "y"), context=host).run(None, {})


def test_optionals(host):
    maybe = helper.make_value_info("maybe", helper.make_optional_type_proto(value("", *ROW).type))
    nodes = [node("OptionalHasElement", "maybe", "has"), node("OptionalGetElement", "maybe", "x")]
    session = InferenceSession(
        wrapped(graph([*nodes, node("Optional", "x", "again")], [maybe], "has again")), context=host
    )
    assert_same(session.run(None, {"maybe": floats(3)}), [np.array(True), floats(3)])
    assert_same(session.run(["has"], {}), [np.array(False)])
    with pytest.raises(ModelError, match="the optional is empty"):
        session.run(None, {"maybe": None})


@pytest.mark.parametrize("declared", [value("item"), value("item", np.float32)])
def test_a_scan_output_of_no_iterations_has_the_rank_that_its_body_does_not_declare(context, declared):
    body = graph([node("Identity", "go", "on"), node("Neg", "x", "item")], COUNTER, [value("on", bool, []), declared])
    runs = [{"n": i64(n), "x": floats(2, 3)} for n in (0, 2, 0)]
    compare(context, model([node("Loop", "n yes", "y", body=body)], runs, "y", {"yes": np.array(True)}), runs)


def test_a_body_that_never_runs_may_have_nothing_to_read(context):
    body = graph(
        [node("Identity", "go", "on"), node("Gather", "x i", "item")],
        COUNTER,
        [value("on", bool, []), value("item", np.float32)],
    )
    runs = [{"n": i64(n), "x": floats(n)} for n in (0, 2)]
    compare(context, model([node("Loop", "n yes", "y", body=body)], runs, "y", {"yes": np.array(True)}), runs)
