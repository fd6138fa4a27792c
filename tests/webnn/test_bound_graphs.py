"""`MLContext.bind`: a graph with some of its inputs bound to tensors."""

import gc
import weakref

import numpy as np
import pytest

import mlgraph
from mlgraph import CheckError, InvalidStateError

ROWS = np.arange(6, dtype="f4").reshape(3, 2)


def tensor(context, array):
    made = context.create_tensor(data_type=array.dtype.name, shape=array.shape, readable=True, writable=True)
    context.write_tensor(made, array)
    return made


def adder(context):
    builder = mlgraph.MLGraphBuilder(context)
    a, b, c = (builder.input(name, data_type="float32", shape=["rows", 2]) for name in "abc")
    return builder.build({"y": a + 2 * b + 4 * c})


def appender(context):
    """Writes `row` into `cache` at `start`, which must not be negative."""
    builder = mlgraph.MLGraphBuilder(context)
    cache, row = (builder.input(x, data_type="float32", shape=[x, 2]) for x in ("cache", "row"))
    start = builder.input("start", data_type="int32", shape=[])
    builder.ext.check(start >= 0, "start is negative")
    return builder.build({"sum": builder.ext.update(cache, row, axis=0, start=start).sum(axis=0)})


def test_runs_take_the_other_inputs_and_see_what_the_tensors_hold_by_then(context):
    graph, a = adder(context), tensor(context, ROWS)
    bound = context.bind(graph, {"a": a})
    assert list(bound.inputs) == ["b", "c"] and list(graph.inputs) == ["a", "b", "c"]
    np.testing.assert_array_equal(context.compute(bound, {"b": ROWS, "c": ROWS})["y"], 7 * ROWS)
    context.write_tensor(a, -ROWS)
    y = tensor(context, ROWS)
    context.dispatch(context.bind(bound, {"b": tensor(context, ROWS)}), {"c": tensor(context, 0 * ROWS)}, {"y": y})
    np.testing.assert_array_equal(y, ROWS)
    np.testing.assert_array_equal(context.compute(graph, dict.fromkeys("abc", ROWS))["y"], 7 * ROWS)


def test_a_bound_state_is_updated_and_carries_a_failed_check(context):
    cache = tensor(context, 0 * ROWS)
    bound = context.bind(appender(context), {"cache": cache})
    for start in range(3):
        context.compute(bound, {"row": ROWS[start, None], "start": start}, on_device=["sum"])
    np.testing.assert_array_equal(cache, ROWS)
    context.compute(bound, {"row": ROWS[:1], "start": -1}, on_device=["sum"])
    with pytest.raises(CheckError, match="start is negative"):
        context.compute(bound, {"row": ROWS[:1], "start": 0})


def test_what_cannot_be_bound(context):
    graph = adder(context)
    for inputs, message in [
        ({"d": tensor(context, ROWS)}, "there is no input 'd'"),
        ({"a": ROWS}, "input 'a' must be an MLTensor"),
        ({"a": tensor(context, ROWS.astype("i4"))}, "input 'a' must be float32"),
        ({"a": tensor(mlgraph.create_context(accelerated=False), ROWS)}, "another context"),
    ]:
        with pytest.raises(TypeError, match=message):
            context.bind(graph, inputs)


def test_runs_are_still_checked_against_the_bound_tensors(context):
    a = tensor(context, ROWS)
    bound, given = context.bind(adder(context), {"a": a}), {x: tensor(context, ROWS) for x in "bc"}
    with pytest.raises(TypeError, match="'rows' is 3 in input 'a' but 2 in input 'b'"):
        context.compute(bound, dict.fromkeys("bc", ROWS[:2]))
    with pytest.raises(TypeError, match="there is no input 'a'"):
        context.compute(bound, dict.fromkeys("abc", ROWS))
    with pytest.raises(TypeError, match="only once"):
        context.dispatch(bound, given, {"y": a})
    with pytest.raises(TypeError, match="'cache' is updated in place, so it must be an MLTensor of its own"):
        context.compute(context.bind(appender(context), {"cache": a}), {"row": a, "start": 0})
    a.destroy()
    with pytest.raises(TypeError, match="input 'a' is destroyed"):
        context.compute(bound, given)


def test_it_goes_with_its_graph_but_not_the_other_way(context):
    graph, a = adder(context), tensor(context, ROWS)
    first, second = (context.bind(context.bind(graph, {}), {"a": a}) for _ in range(2))
    first.destroy()
    np.testing.assert_array_equal(context.compute(second, dict.fromkeys("bc", ROWS))["y"], 7 * ROWS)
    graph.destroy()
    with pytest.raises(InvalidStateError, match="destroyed"):
        context.compute(second, dict.fromkeys("bc", ROWS))
    a = weakref.ref(a)
    gc.collect()
    assert a() is None
