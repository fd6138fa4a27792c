"""Positions in sequences, and negative bounds of slices: one shader serves all their values."""

import numpy as np
import onnx.parser
import pytest

from onnx_frontend import InferenceSession, ModelError
from tests.onnx.models import assert_same, floats, graphs_built, i64, reference

LOOP = "Loop(n, , {}) <body = b (int64 i, bool c, {} s) => (bool d, {} u) {{ d = Identity(c) {} }}>"
ROW, LIST = "float[1,4]", "seq(float[?,4])"


def parsed(inputs, output, body):
    constants = "float[1,4] zeros = {0,0,0,0}, int64 three = {3}, int64[1] first = {0}, int64[1] back = {-1}"
    text = f"g (float[N,4] x, {inputs}) => ({output} y) <{constants}> {{ {body} }}"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')


def loop(start, kind, body):
    return LOOP.format(start, kind, kind, body)


def assert_later_runs_compile_nothing(context, proto, earlier, later):
    session, expected = InferenceSession(proto, context=context), reference(proto)
    for feeds in earlier:
        assert_same(session.run(None, feeds), expected.run(None, feeds))
    shaders = context.usage["shaders"]
    with graphs_built() as built:
        for feeds in later:
            assert_same(session.run(None, feeds), expected.run(None, feeds))
    assert not built and context.usage["shaders"] == shaders


@pytest.mark.parametrize(
    ("output", "body"),
    [
        (ROW, "e = SplitToSequence(x) y = " + loop("zeros", ROW, "r = SequenceAt(e, i) u = Add(s, r)")),
        (ROW, "y = " + loop("zeros", ROW, "e = SplitToSequence(x) k = Neg(i) r = SequenceAt(e, k) u = Add(s, r)")),
        (
            "float[?,4]",
            "a = Abs(x) e = SplitToSequence(a, three) f = "
            + loop("e", LIST, "r = SequenceAt(s, i) q = Neg(r) u = SequenceInsert(s, q, i)")
            + " y = ConcatFromSequence<axis=0>(f)",
        ),
        (
            "float[?,?,4]",
            "e = SplitToSequence(x) g = SequenceInsert(e, zeros) f = "
            + loop("g", LIST, "u = SequenceErase(s)")
            + " y = ConcatFromSequence<axis=-2, new_axis=1>(f)",
        ),
        ("seq(float[?])", "a = Neg(x) y = SplitToSequence<keepdims=0>(a)"),
        ("int64", "e = SplitToSequence(x, three) y = SequenceLength(e)"),
    ],
    ids=["at", "split in the body", "insert", "erase", "output", "length"],
)
def test_longer_sequences_and_loops_compile_nothing(gpu, output, body):
    earlier, later = ([{"x": floats(n, 4), "n": i64(n)} for n in sizes] for sizes in ((10, 11, 12), (14, 19, 30)))
    assert_later_runs_compile_nothing(gpu, parsed("int64 n", output, body), earlier, later)


@pytest.mark.parametrize(
    "sequence",
    [
        "e = SplitToSequence(x)",
        "a = Neg(x) e = SequenceConstruct(x, a, x, a, a, x, a, x)",
        "k = Constant<value_ints=[1,2,3,1,2,3,2,2]>() e = SplitToSequence(x, k)",
    ],
    ids=["even", "constructed", "uneven"],
)
def test_a_fed_position_compiles_nothing(gpu, sequence):
    proto = parsed("int64 n", "float[?,4]", sequence + " r = SequenceAt(e, n) y = Exp(r)")
    earlier, later = ([{"x": floats(16, 4), "n": i64(n)} for n in at] for at in ((0, 1, -1, -2), range(-8, 8)))
    assert_later_runs_compile_nothing(gpu, proto, earlier, later)
    for position in (16, -17):
        with pytest.raises(ModelError, match=f"position {position} is out of range"):
            InferenceSession(proto, context=gpu).run(None, {"x": floats(16, 4), "n": i64(position)})


@pytest.mark.parametrize(("steps", "order"), [("", 1), (", first, back", -1)])
def test_negative_bounds_of_a_slice_compile_nothing(gpu, steps, order):
    proto = parsed("int64[1] s, int64[1] e", "float[?,4]", f"r = Slice(x, s, e{steps}) y = Exp(r)")
    bounds = [(-9, -3), (-50, -2), (3, -4), *((-k, -k // 3) for k in range(8, 30)), (-70, -9), (7, -5)]
    runs = [{"x": floats(40, 4), **dict(zip("se", i64(pair)[::order, None], strict=True))} for pair in bounds]
    assert_later_runs_compile_nothing(gpu, proto, runs[:3], runs[3:])


def test_a_fed_minus_one_still_means_the_rest_of_a_shape(host):
    session = InferenceSession(parsed("int64[2] s", "float[?,?]", "y = Reshape(x, s)"), context=host)
    for shape in ([-1, 2], [3, -1], [2, 6]):
        assert_same(session.run(None, {"x": floats(3, 4), "s": i64(shape)}), [floats(3, 4).reshape(shape)])
    with pytest.raises(ModelError, match="Reshape"):
        session.run(None, {"x": floats(3, 4), "s": i64([-2, 2])})


def test_a_split_may_have_more_pieces_than_a_graph_could_hold(context):
    proto = parsed("int64 n", ROW, "e = SplitToSequence(x) f = SequenceErase(e, three) y = SequenceAt(f, n)")
    x = floats(20_000, 4)
    assert_same(InferenceSession(proto, context=context).run(None, {"x": x, "n": i64(-7)}), [x[-7:-6]])


def test_tensors_that_do_not_fit_together_are_named(host):
    proto = parsed("seq(float[?,?]) e", "float[?,?]", "y = ConcatFromSequence<axis=0>(e)")
    with pytest.raises(ModelError, match=r"shapes \[\(1, 2\), \(1, 3\)\] cannot be joined along axis 0"):
        InferenceSession(proto, context=host).run(None, {"x": floats(1, 4), "e": [floats(1, 2), np.ones((1, 3), "f")]})
