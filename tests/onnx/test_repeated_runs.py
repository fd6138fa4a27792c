"""A run like the last takes a shorter way, which must give the same results and the same errors."""

import weakref

import numpy as np
import pytest

from onnx_frontend import InferenceSession, InvalidArgument
from onnx_frontend.session import feeds
from tests.onnx.models import assert_same, floats, graph, i64, node, value, wrapped


@pytest.fixture
def accepted(monkeypatch):
    """The names of the inputs that took the long way."""
    names, accept = [], feeds.accept
    monkeypatch.setattr(feeds, "accept", lambda x, feed: names.append(x.name) or accept(x, feed))
    return names


def adder(context):
    inputs = [value(name, np.float32, ["rows", 3]) for name in ("a", "b", "unused")]
    return InferenceSession(wrapped(graph([node("Add", "a b", "y")], inputs, "y")), context=context)


def add(session, a, b, unused=(2, 3)):
    given = {"a": floats(*a), "b": floats(*b, seed=1), "unused": floats(*unused)}
    assert_same(session.run(None, given), [given["a"] + given["b"]])


def test_shapes_may_change_from_one_run_to_the_next(context, accepted):
    session = adder(context)
    for rows in (2, 3, 4, 700, 5):
        add(session, (rows, 3), (rows, 3))
    assert accepted.count("a") == 1
    for a, b in [(1, 6), (1, 7), (0, 0), (0, 1), (8, 8), (9, 1), (9, 9)]:
        add(session, (a, 3), (b, 3))


@pytest.mark.parametrize("shape", [(4, 2), (3,), (4, 3, 1)])
@pytest.mark.parametrize("name", ["a", "unused"])
def test_a_shape_that_does_not_fit_is_still_refused(host, name, shape):
    session, shapes = adder(host), {"a": (4, 3), "b": (4, 3), "unused": (4, 3)}
    for _ in range(3):
        add(session, **shapes)
    with pytest.raises(InvalidArgument, match=f"input '{name}' must have shape"):
        add(session, **shapes | {name: shape})


def test_caches_that_are_updated_in_place(context, accepted):
    nodes = [node("TensorScatter", f"{name} new at", f"next_{name}") for name in ("keys", "values")]
    inputs = [value(name, np.float32, [1, 16, 2]) for name in ("keys", "values")]
    inputs += [value("new", np.float32, [1, "count", 2]), value("at", np.int64, [1])]
    session = InferenceSession(wrapped(graph(nodes, inputs, "next_keys next_values"), opset=24), context=context)
    caches = {
        x: context.create_tensor(data_type="float32", shape=[1, 16, 2], readable=True) for x in ("keys", "values")
    }
    in_place, expected, at = {f"next_{name}": name for name in caches}, floats(1, 16, 2), 0
    for count in (2, 3, 4, 2, 5):
        results = session.run(None, caches | {"new": expected[:, at : at + count], "at": i64([at])}, in_place=in_place)
        assert results == list(caches.values())
        at += count
    assert accepted.count("keys") == 1
    assert_same(list(map(context.read_tensor, caches.values())), [expected, expected])
    with pytest.raises(InvalidArgument, match="an MLTensor of its own"):
        given = dict.fromkeys(caches, caches["keys"]) | {"new": expected[:, :2], "at": i64([0])}
        session.run(None, given, in_place=in_place)


def test_runs_that_take_turns_are_each_repeated(context, accepted):
    session, held = adder(context), context.create_tensor(data_type="float32", shape=[2, 3])
    for b in [held, np.zeros((2, 3), "f4")] * 3:
        assert_same(session.run(None, {"a": floats(2, 3), "b": b, "unused": b}), [floats(2, 3)])
    assert accepted.count("a") == 2


class Cached:
    """A binding of two caches that are updated in place, and of their sum."""

    def __init__(self, context):
        nodes = [node("TensorScatter", f"{name} new at", f"next_{name}") for name in ("keys", "values")]
        nodes.append(node("Add", "next_keys next_values", "sum"))
        inputs = [value(name, np.float32, [1, "room", 2]) for name in ("keys", "values")]
        inputs += [value("new", np.float32, [1, "count", 2]), value("at", np.int64, [1])]
        model = wrapped(graph(nodes, inputs, "sum next_keys next_values"), opset=24)
        self.session = InferenceSession(model, context=context)
        self.binding, self.length = self.session.io_binding(), 0
        self.binding.bind_output("sum")
        self.keys, self.values = (self.bind(name, self.zeros()) for name in ("keys", "values"))

    def zeros(self):
        return self.session.create_ortvalue_from_shape_and_type([1, 32, 2], np.float32, "webgpu")

    def bind(self, name, cache):
        self.binding.bind_ortvalue_input(name, cache)
        self.binding.bind_ortvalue_output(f"next_{name}", cache)
        return cache

    def steps(self, count=3):
        """Each adds two rows of ones. Gives the column sums of both caches after the last."""
        for _ in range(count):
            self.binding.bind_cpu_input("new", np.ones((1, 2, 2), "f4"))
            self.binding.bind_cpu_input("at", i64([self.length]))
            self.session.run_with_iobinding(self.binding)
            self.length += 2
        return self.binding.get_outputs()[0].numpy()[..., 0].sum()


def test_a_bindings_caches_are_checked_once_even_if_they_are_bound_again(context, monkeypatch):
    cached, checked = Cached(context), []
    assert cached.steps() == 12
    check = type(context)._input_memory
    monkeypatch.setattr(type(context), "_input_memory", lambda *x: checked.append(x) or check(*x))
    cached.bind("keys", cached.keys)
    assert cached.steps() == 24
    assert not checked
    assert cached.binding.get_outputs()[1:] == [cached.keys, cached.values]


def test_a_binding_follows_a_cache_that_is_replaced(context):
    cached = Cached(context)
    cached.steps()
    cached.bind("keys", cached.zeros())
    assert cached.steps() == 6 + 12
    assert cached.keys.numpy().sum() == 12

    # No longer in place: the input stays as it is, and the output is filled.
    cached.binding.bind_ortvalue_input("values", given := cached.zeros())
    assert cached.steps() == 12 + 2
    assert (given.numpy().sum(), cached.values.numpy().sum()) == (0, 4)

    cached.binding.bind_ortvalue_input("values", cached.values)
    assert cached.steps() == 18 + 8


def test_a_binding_follows_a_cache_that_another_binding_fills(context):
    cached = Cached(context)
    cached.steps()
    other = cached.session.io_binding()
    for name, feed in {"keys": cached.zeros(), "values": cached.zeros()}.items():
        other.bind_ortvalue_input(name, feed)
    other.bind_cpu_input("new", np.full((1, 1, 2), 100, "f4"))
    other.bind_cpu_input("at", i64([31]))
    other.bind_ortvalue_output("next_keys", cached.keys)
    cached.session.run_with_iobinding(other)
    assert cached.steps() == 106 + 12


def test_a_bound_run_still_refuses_what_does_not_fit(context):
    cached = Cached(context)
    cached.steps()
    for feed, message in [(np.ones((1, 2, 3), "f4"), "must have shape"), (np.ones((1, 2, 2)), "must be float32")]:
        cached.binding.bind_cpu_input("new", feed)
        with pytest.raises(InvalidArgument, match=message):
            cached.session.run_with_iobinding(cached.binding)
    cached.bind("values", cached.keys)
    with pytest.raises(InvalidArgument, match="an MLTensor of its own"):
        cached.steps()
    cached.bind("values", cached.values)
    assert cached.steps() == 24


def test_a_session_keeps_nothing_of_a_binding_that_has_gone(context):
    cached = Cached(context)
    cached.steps()
    session, keys = cached.session, weakref.ref(cached.keys._data)
    del cached
    assert keys() is None
    session.close()
