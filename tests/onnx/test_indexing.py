"""Gathers, scatters, and the selections whose size depends on data."""

import numpy as np
import pytest

from onnx_frontend import InferenceSession, InvalidArgument
from tests.onnx.models import Case, Const, cases, check, compare, f32, floats, i64, integers, model, node


@cases(
    Case("Gather", lambda n, m: [floats(n, 3), integers(-n, n, m, 2)], sizes=[(4, 3), (6, 1), (2, 0)], graphs=1),
    Case("Gather", [i64([[2**40, -(2**50)]]), np.int32([1, -2])], {"axis": 1}),
    *(
        Case("Gather", lambda n, at=at: [floats(2, n), Const(i64(at))], {"axis": -1}, sizes=[6, 8], graphs=1)
        for at in (-1, [[0, 1, 2], [3, 4, 5]], [-1, -3, -5], [-1, 0, 1], [4, 0, 1])
    ),
    Case("GatherElements", lambda n: [floats(n, 4), integers(-n, n, 5, 3)], sizes=[2, 3], graphs=1),
    Case("GatherND", lambda n: [floats(3, 4, 2), integers(-3, 3, n, 2)], sizes=[5, 1, 0], graphs=1),
    Case("GatherND", [floats(2, 3, 4), integers(-3, 3, 2, 5, 1)], {"batch_dims": 1}),
    Case("ReverseSequence", lambda n: [floats(n, 3, 2), i64([n, 0, 2])], sizes=[4, 2], graphs=2),
    Case("ReverseSequence", [floats(2, 4), i64([3, 4])], {"batch_axis": 0, "time_axis": 1}),
)
def test_gathers(context, case):
    check(context, case)


def written(cache, update, starts):
    cache = cache.copy()
    for row, start in enumerate(starts):
        cache[row, (start + np.arange(update.shape[1])) % cache.shape[1]] = update[row]
    return cache


@cases(
    Case("Scatter", [floats(3, 3), i64([[1, 0], [2, -2]]), floats(2, 2)], opset=9),
    *(
        Case("ScatterElements", [floats(2, 4), integers(-4, 4, 2, 9), floats(2, 9)], {"axis": 1, "reduction": name})
        for name in ("add", "mul", "max", "min")
    ),
    Case("ScatterElements", [np.bool_([1, 0, 0]), i64([0, 0, 1]), np.bool_([1, 1, 1])], {"reduction": "add"}),
    Case("ScatterND", lambda n: [floats(4, 2), i64([-1, 0, 2])[:n, None], floats(n, 2)], sizes=[3, 1, 0]),
    Case(
        "ScatterND",
        [np.int8([100, -3, 5]), np.int32([[0], [1], [0]]), np.int8([120, 0, 127])],
        {"reduction": "mean"},
        opset=29,
        expected=lambda *_: np.int8([115, -2, 5]),
    ),
    Case("TensorScatter", [floats(2, 5, 3), floats(2, 2, 3), i64([3, 0])], opset=24, expected=written),
    Case("TensorScatter", [floats(2, 5, 3), floats(2, 2, 3), i64([4, 7])], {"mode": "circular"}, 24, expected=written),
)
def test_scatters(context, case):
    check(context, case)


def test_a_bound_cache_is_updated_in_place(context):
    feeds = {"past": floats(2, 5, 4), "new": floats(2, 2, 4), "at": i64([3, 0])}
    proto = model([node("TensorScatter", "past new at", "present")], [feeds], "present", opset=24)
    session = InferenceSession(proto, context=context)
    cache = context.create_tensor(data_type="float32", shape=[2, 5, 4], readable=True, writable=True)
    context.write_tensor(cache, feeds["past"])
    assert session.run(None, feeds | {"past": cache}, in_place={"present": "past"}) == [cache]
    np.testing.assert_array_equal(context.read_tensor(cache), written(*feeds.values()))


@pytest.mark.parametrize("index", [4, -5, 2**32])
def test_an_index_out_of_range_raises_and_leaves_the_session_usable(context, index):
    runs = [{"ids": i64([0, -4, 3])}]
    session = compare(context, model([node("Gather", "table ids", "y")], runs, "y", {"table": floats(4, 2)}), runs)
    with pytest.raises(InvalidArgument, match=r"'y' \(Gather, opset 21\).*out of range, from -4 to 3"):
        session.run(None, {"ids": i64([0, index, 1])})
    np.testing.assert_array_equal(session.run(None, runs[0])[0], floats(4, 2)[[0, 0, 3]])


@cases(
    Case("Gather", [floats(3), Const(i64([0, 3, 1]))], error="index 3, which is out of range"),
    Case("Gather", lambda n: [floats(n), Const(i64(-3))], sizes=[3, 2], error="index -3"),
    Case("Gather", [floats(0), i64([0])], error="the axis that it points into is"),
    Case("Gather", [floats(3), f32([0])], error="indices is float"),
    Case("GatherElements", [floats(2, 2), i64([[0, 2]])], error="out of range"),
    Case("GatherElements", [floats(2, 2), i64([[0, 0, 0]])], error="reaches outside"),
    Case("GatherND", [floats(2, 3), i64([[0, 3]])], error="out of range"),
    Case("GatherND", [floats(2), i64([[0, 0]])], error="does not fit"),
    Case("ReverseSequence", [floats(2, 1), i64([3])], error="sequence_lens is out of range"),
    Case("ScatterND", [floats(2), i64([[2]]), floats(1)], error="out of range"),
    Case("ScatterND", [floats(2), i64([[0]]), floats(2)], error="updates has shape"),
    Case("ScatterElements", [floats(2), i64([0]), floats(1)], {"reduction": "max"}, 16, error="reduction is 'max'"),
    Case("TensorScatter", [floats(1, 3, 2), floats(1, 2, 2), i64([2])], opset=24, error="the cache is full"),
)
def test_bad_input(host, case):
    check(host, case)
