"""A run like the last takes a shorter way, which must give the same results and the same errors."""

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
