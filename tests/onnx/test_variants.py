"""Sizes that change between runs: what is traced for them, what that costs, and that history never shows."""

import gc
import itertools
import sys

import numpy as np
import pytest

import mlgraph
from onnx_frontend import InferenceSession, ModelError
from tests.onnx.models import assert_same, floats, graph, graphs_built, i64, node, reference, value, wrapped

WEIGHTS = {"w": floats(24, 24)}
COUNTER = [value("i", np.int64, []), value("go", bool, [])]


def network(nodes, inputs, constants=WEIGHTS):
    """`inputs` maps names to declared shapes. Those whose name begins with n are integers."""
    declared = [value(name, np.int64 if name[0] == "n" else np.float32, shape) for name, shape in inputs.items()]
    return wrapped(graph(nodes, declared, "y", constants))


def undeclared_axes():
    return network([node("MatMul", "x w", "y")], {"x": None}), [{"x": floats(n, 24)} for n in (5, 13, 6)]


def wrong_names():
    proto = network([node("MatMul", "a b", "y")], {"a": ["n", "n"], "b": ["n", "n"]}, {})
    return proto, [{"a": floats(m, k), "b": floats(k, n)} for m, k, n in [(5, 6, 7), (6, 6, 6), (5, 7, 6)]]


def broadcast_ones():
    nodes = [node("Add", "a b", "sum"), node("MatMul", "sum w", "y")]
    proto = network(nodes, {"a": ["m", 24], "b": ["n", 24]})
    return proto, [{"a": floats(m, 24), "b": floats(n, 24, seed=1)} for m, n in [(1, 3), (1, 1), (3, 3)]]


def fed_shape():
    nodes = [node("Expand", "x n", "wide"), node("MatMul", "wide w", "y")]
    return network(nodes, {"x": [24], "n": [2]}), [{"x": floats(24), "n": i64([n, 1])} for n in (5, 13, 6)]


def value_needed_in_one_branch():
    then = graph([node("Tile", "x n", "a")], "", "a")
    otherwise = graph([node("Cast", "n", "scale", to=1), node("Div", "x scale", "b")], "", "b")
    nodes = [node("Cast", "nth", "flag", to=9), node("If", "flag", "y", then_branch=then, else_branch=otherwise)]
    proto = network(nodes, {"x": [24], "n": [1], "nth": []}, {})
    return proto, [{"x": floats(24), "n": i64([3]), "nth": i64(flag)} for flag in (1, 0)]


def selected_rows():
    nodes = [node("Cast", "n", "kept", to=9), node("Compress", "x kept", "rows", axis=0), node("MatMul", "rows w", "y")]
    proto = network(nodes, {"x": ["rows", 24], "n": ["rows"]})
    return proto, [{"x": floats(9, 24), "n": i64(np.arange(9) < count)} for count in (5, 9, 0, 6)]


def growing_state():
    steps = [node("MatMul", "h w", "product"), node("Tanh", "product", "new"), node("Concat", "new x", "next", axis=0)]
    body = graph(steps, [*COUNTER, value("h", np.float32)], "go next")
    proto = network([node("Loop", "n _ x", "y", body=body)], {"x": [5, 24], "n": []})
    return proto, [{"x": floats(5, 24), "n": i64(count)} for count in (1, 3, 2)]


STORIES = pytest.mark.parametrize(
    "story",
    [undeclared_axes, wrong_names, broadcast_ones, fed_shape, value_needed_in_one_branch, selected_rows, growing_state],
)


def behaviour(session, feeds):
    return session.run(None, feeds)[0].tobytes(), [kernel.wgsl for kernel in session.kernels(feeds)]


@STORIES
def test_a_used_session_runs_the_same_shaders_and_gives_the_same_bits_as_a_fresh_one(gpu, story):
    proto, runs = story()
    fresh = [behaviour(InferenceSession(proto, context=gpu), feeds) for feeds in runs]
    for order in (range(len(runs)), reversed(range(len(runs)))):
        used = InferenceSession(proto, context=gpu)
        for index in [*order] * 2:
            assert behaviour(used, runs[index]) == fresh[index]


@STORIES
def test_a_second_round_traces_nothing(host, story):
    proto, runs = story()
    session, expected = InferenceSession(proto, context=host), reference(proto)
    for feeds in runs:
        assert_same(session.run(None, feeds), expected.run(None, feeds))
    with graphs_built() as built:
        for feeds in runs:
            session.run(None, feeds)
    assert not built


@pytest.mark.parametrize(
    ("story", "more"),
    [
        (undeclared_axes, lambda n: {"x": floats(n, 24)}),
        (fed_shape, lambda n: {"n": i64([n, 1])}),
        (selected_rows, lambda n: {"x": floats(n, 24), "n": i64(np.arange(n) % 3)}),
    ],
)
def test_the_first_trace_serves_unseen_sizes(host, story, more):
    proto, (first, *_) = story()
    session, expected = InferenceSession(proto, context=host), reference(proto)
    session.run(None, first)
    with graphs_built() as built:
        for feeds in (first | more(n) for n in range(2, 30)):
            assert_same(session.run(None, feeds), expected.run(None, feeds))
    assert not built


def test_a_loop_names_what_changes_after_its_first_iteration(host):
    proto, (feeds, *_) = growing_state()
    with graphs_built() as built:
        (y,) = InferenceSession(proto, context=host).run(None, feeds | {"n": i64(30)})
    assert y.shape == (155, 24) and len(built) <= 3


def test_sizes_that_only_happen_to_be_equal_share_the_variant_of_those_that_differ(host):
    proto = network([node("MatMul", "a b", "y")], {"a": ["m", "k"], "b": ["k", "n"]}, {})
    session = InferenceSession(proto, context=host)
    with graphs_built() as built:
        for m, k, n in itertools.product((1, 2, 3), repeat=3):
            a, b = floats(m, k), floats(k, n)
            assert_same(session.run(None, {"a": a, "b": b}), [a @ b])
    assert len(built) == 1


def test_a_named_size_that_only_one_number_can_satisfy_is_traced_as_that_number(host):
    proto = network([node("MatMul", "x w", "y")], {"x": ["rows", "features"]})
    with graphs_built() as built:
        InferenceSession(proto, context=host).run(None, {"x": floats(5, 24)})
    assert [x.shape for each in built for x in each.inputs.values()] == [(mlgraph.named("rows"), 24)]


def test_feeds_may_disagree_about_a_name_until_an_operator_minds(context):
    inputs = {"a": ["n", 3], "b": ["n", 3]}
    feeds = {"a": floats(2, 3), "b": floats(4, 3)}
    joined = InferenceSession(network([node("Concat", "a b", "y", axis=0)], inputs, {}), context=context)
    assert_same(joined.run(None, feeds), [np.concatenate(list(feeds.values()))])
    added = InferenceSession(network([node("Add", "a b", "y")], inputs, {}), context=context)
    with pytest.raises(ModelError, match=r"Add.*\[2, 3\].*\[4, 3\]"):
        added.run(None, feeds)
    assert_same(added.run(None, feeds | {"b": feeds["a"]}), [2 * feeds["a"]])


def test_any_text_may_name_a_size(gpu):
    name = "2 * n; } // größe"
    session = InferenceSession(network([node("MatMul", "x w", "y")], {"x": [name, 24]}), context=gpu)
    feeds = {"x": floats(5, 24)}
    assert_same(session.run(None, feeds), [feeds["x"] @ WEIGHTS["w"]])
    assert not any("größe" in kernel.wgsl for kernel in session.kernels(feeds))


def test_memory_is_flat_over_two_thousand_shapes(gpu):
    nodes = [node("MatMul", "x w", "product"), node("Softmax", "product", "y")]
    session = InferenceSession(network(nodes, {"x": ["batch", "tokens", 24]}), context=gpu)
    x = floats(42, 50, 24)
    shapes = list(itertools.product(range(1, 43), range(1, 51)))
    np.random.default_rng(0).shuffle(shapes)

    def footprint(shapes):
        for batch, tokens in shapes:
            session.run(None, {"x": x[:batch, :tokens]})
        gc.collect()
        return gpu.usage, sys.getallocatedblocks()

    largest_of_each_variant = [(1, 1), (1, 4), (4, 1), (2, 2), (1, 50), (42, 1), (4, 32), (16, 32), (41, 49), (42, 50)]
    device, blocks = footprint([*largest_of_each_variant, *shapes[:100]])
    device_after, blocks_after = footprint(shapes[100:])
    assert device_after == device
    assert blocks_after - blocks < 500  # one object kept for each shape would be 2,000
