"""builder.ext, against numpy."""

import re

import numpy as np
import pytest

import mlgraph
from mlgraph import CheckError, Guards, MLGraphBuilder, Sliding, Weights

X = np.float32([[3, -1, 4, 1, -5], [9, 2, -6, 5, 3]])
POSITIONS = np.int32([4, 0, 9, 0, -2])
BYTES = np.int8([[127, -128], [-128, -128]])


def started(context, **options):
    builder = MLGraphBuilder(context, **options)
    return builder, builder.input("x", data_type="float32", shape=X.shape)


def scattered_sums():
    result = X.copy()
    np.add.at(result, (slice(None), POSITIONS.clip(0, 4)), X)
    return result


def lines(builder, x):
    return builder.reshape(x, [2, 1, 5])


def taps(builder):
    return builder.constant(np.float32([[[1, 10]]]))


def fibonacci(builder, x):
    """The last of one value, and the history of the other."""
    last, history = builder.ext.loop([x, x], 4, lambda pair, _: [pair[1], pair[0] + pair[1]], history=[False, True])
    return [builder.reshape(last, [1, *x.shape]), history]


RESULTS = {
    "apply": (lambda b, x: b.ext.apply("rem", x, b.constant("float32", 4)), np.fmod(X, 4)),
    "iota": (lambda b, x: b.cast(x, "int32") + b.ext.iota([5], lambda i: i * i), X + np.arange(5) ** 2),
    "reindex": (
        lambda b, x: b.ext.reindex(x, [2, 3], lambda row, i: (1 - row, 2 * i + 1), padding=7),
        [[2, 5, 7], [-1, 1, 7]],
    ),
    "gather": (
        lambda b, x: b.ext.gather(x, [2, 5], lambda row, _: (row, b.constant(POSITIONS))),
        X[:, POSITIONS.clip(0, 4)],
    ),
    "scatter": (
        lambda b, x: b.ext.scatter(x, x, lambda row, _: (row, b.constant(POSITIONS)), combiner="add"),
        scattered_sums(),
    ),
    "reduce": (lambda b, x: b.ext.reduce(x, "mul", [1], keep_dimensions=True), X.prod(1, keepdims=True)),
    "scan": (lambda b, x: b.ext.scan(x, "mul", 1), X.cumprod(1)),
    "arg_sort": (lambda b, x: b.ext.arg_sort(abs(x), 1, descending=True), np.argsort(-abs(X), 1, kind="stable")),
    "matmul_integer": (
        lambda b, x: b.ext.matmul_integer(b.constant(BYTES), b.cast(abs(x) * 25, "uint8")),
        BYTES @ (abs(X) * 25),
    ),
    "matmul_low_precision": (lambda b, x: b.ext.matmul_low_precision(x, b.transpose(x)), X @ X.T),
    "conv": (
        lambda b, x: b.ext.conv(lines(b, x), taps(b), [Sliding(2, 3, stride=2, before=1)]),
        [[[30, 39, -49]], [[90, -58, 35]]],
    ),
    "conv_transpose": (
        lambda b, x: b.ext.conv_transpose(lines(b, x), taps(b), [Sliding(2, 6)]),
        [[np.convolve(row, [1, 10])] for row in X],
    ),
    "pool": (lambda b, x: b.ext.pool(lines(b, x), "min", [Sliding(2, 3, stride=2)]), [[[-1, 1, -5]], [[2, -6, 3]]]),
    "average_pool": (
        lambda b, x: b.ext.average_pool(lines(b, x), [Sliding.over(5, 4, 4, 1, 1, 1, "ceil")], count_padding=True),
        np.float32([[[6 / 4, -4 / 3]], [[5 / 4, 8 / 3]]]),
    ),
    "lp_pool": (lambda b, x: b.ext.lp_pool(lines(b, x), [Sliding.over(5, 2, 3)], p=1), [[[4, 6]], [[11, 8]]]),
    "unfold": (
        lambda b, x: b.ext.unfold(lines(b, x), [Sliding.over(5, 2, stride=3, dilation=2, before=1)], padding=7),
        [[[[7, -1], [4, -5]]], [[[7, 2], [-6, 3]]]],
    ),
    "fold": (
        lambda b, x: b.ext.fold(b.reshape(x, [1, 1, 2, 5]), [Sliding.transposed(2, 5, stride=4, dilation=2, after=1)]),
        [[[3, 0, -1, 0, 4 + 9, 0, 1 + 2, 0, -5 - 6, 0, 5, 0]]],
    ),
    "top_k values": (lambda b, x: b.ext.top_k(x, 2, 1, largest=False)[0], np.sort(X)[:, :2]),
    "top_k positions": (lambda b, x: b.ext.top_k(abs(x), 4, 1)[1], np.argsort(-abs(X), 1, kind="stable")[:, :4]),
    "top_k of one": (lambda b, x: b.ext.top_k(x, 1, 0)[0], X.max(0, keepdims=True)),
    "rms_norm": (
        lambda b, x: b.ext.rms_norm(b.sign(x) * 3, scale=b.constant(X[0]), epsilon=7),
        np.sign(X) * 3 / 4 * X[0],
    ),
    "quantize": (
        lambda b, x: b.ext.quantize(
            x, "int32", scale=b.constant(np.float32([[2], [0.5]])), zero_point=b.constant("int8", 1), limits=(-8, 15)
        ),
        [[3, 1, 3, 1, -1], [15, 5, -8, 11, 7]],
    ),
    "dequantize": (
        lambda b, x: b.ext.dequantize(b.cast(x, "int8"), b.constant(X[0]), zero_point=b.constant("float32", 0.5)),
        (X - 0.5) * X[0],
    ),
    "loop": (lambda b, x: b.concat(fibonacci(b, x), 0), [k * X for k in (5, 1, 2, 3, 5, 8)]),
    "repeat": (
        lambda b, x: b.ext.repeat(x, 3, lambda state, step: state * 2 + b.cast(step, "float32")),
        [X, 2 * X, 4 * X + 1, 8 * X + 4],
    ),
}


@pytest.mark.parametrize("method", RESULTS)
def test_results(context, method):
    make, expected = RESULTS[method]
    builder, x = started(context)
    result = context.compute(builder.build({"y": make(builder, x)}), {"x": X})["y"]
    assert result.tolist() == np.asarray(expected).tolist()


MISTAKES = {
    "function is 'cosh'": lambda b, x: b.ext.apply("cosh", x),
    "rem takes 2 operands, not 1": lambda b, x: b.ext.apply("rem", x),
    "bit_not does not take float32": lambda b, x: b.ext.apply("bit_not", x),
    "the bits of float32 cannot be read as int64": lambda b, x: b.ext.bitcast(x, "int64"),
    "must fit in int32": lambda b, x: b.ext.iota([5], lambda i: i * 2**30),
    "the value is 0.5, but must be an integer": lambda b, x: b.ext.iota([5], lambda i: 0.5),
    "leaves axis 1, of size 5": lambda b, x: b.ext.reindex(x, [5], lambda i: (0, i + 1)),
    "the index on axis 0 is 0.5, but must be an integer": lambda b, x: b.ext.reindex(x, [5], lambda i: (0.5, i)),
    "must have 2 items": lambda b, x: b.ext.gather(x, [5], lambda i: (i,)),
    "but must be a list": lambda b, x: b.ext.gather(x, [5], lambda i: i),
    "are float32, not integers": lambda b, x: b.ext.gather(x, [2, 5], lambda i, j: (i, x)),
    "combiner is 'mean'": lambda b, x: b.ext.reduce(x, "mean", [0]),
    "keep_dimensions is 'no'": lambda b, x: b.ext.reduce(x, "add", [0], keep_dimensions="no"),
    "descending is 'no'": lambda b, x: b.ext.arg_sort(x, 0, descending="no"),
    "filter has shape [1, 1, 2], but must have [1, 1, 3]": lambda b, x: b.ext.conv(
        lines(b, x), taps(b), [Sliding(3, 1)]
    ),
    "the padding before is 0.5": lambda b, x: b.ext.pool(lines(b, x), "max", [Sliding(2, 2, before=0.5)]),
    "positions would exceed": lambda b, x: b.ext.pool(lines(b, x), "max", [Sliding(2, 3, stride=2**31)]),
    "sizes[0] is 0.5": lambda b, x: b.ext.sizes([0.5]),
    "the next state has shape [5, 2]": lambda b, x: b.ext.repeat(x, 2, lambda state, _: b.transpose(state)),
    "but must have 2 items": lambda b, x: b.ext.loop([x, x], 2, lambda states, _: states[:1]),
    "loops do not nest": lambda b, x: b.ext.repeat(x, 2, lambda outer, _: b.ext.repeat(outer, 2, lambda s, _: -s)[-1]),
    "cannot be checked": lambda b, x: b.ext.repeat(x, 2, lambda state, _: b.ext.check(state > 0, "positive") or state),
    "history[0] is 'no'": lambda b, x: b.ext.loop([x], 2, lambda states, _: states, history=["no"]),
    "k is 3, but axis 0 has size 2": lambda b, x: b.ext.top_k(x, 3, 0),
    "p is 0, but must be positive": lambda b, x: b.ext.lp_pool(lines(b, x), [Sliding(2, 2)], p=0),
    "patches has shape [1, 1, 2, 5]": lambda b, x: b.ext.fold(b.reshape(x, [1, 1, 2, 5]), [Sliding(4, 5)]),
    "limits[1] is 200": lambda b, x: b.ext.quantize(x, "int8", limits=(0, 200)),
    "data_type is float32, but must be an integer": lambda b, x: b.ext.quantize(x, "float32"),
    "rounding is 'up'": lambda b, x: Sliding.over(5, 2, rounding="up"),
    "stride is 0": lambda b, x: Sliding.over(5, 2, stride=0),
    "state must be an input": lambda b, x: b.ext.update(-x, x, axis=0, start=b.constant("int32", 0)),
    "condition is float32": lambda b, x: b.ext.check(x, "never"),
    "depends on an input": lambda b, x: b.ext.evaluate(x),
    "must be a Weights object": lambda b, x: b.ext.weights(X),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(host, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        MISTAKES[message](*started(host))


def test_a_failed_check_raises_when_the_outputs_are_read(context):
    builder, x = started(context)
    builder.ext.check(x < 10, "x is too large")
    graph = builder.build({"y": -x})
    assert context.compute(graph, {"x": X})["y"].tolist() == (-X).tolist()
    with pytest.raises(CheckError, match="x is too large"):
        context.compute(graph, {"x": 2 * X})
    kept = context.compute(graph, {"x": 2 * X}, on_device=["y"])["y"]
    with pytest.raises(CheckError, match="x is too large"):
        context.read_tensor(kept)


def test_state_is_updated_in_place_until_it_is_full(context):
    builder, x = started(context)
    state = builder.input("state", data_type="float32", shape=[4, 5])
    start = builder.input("start", data_type="int32", shape=[])
    graph = builder.build({"sums": builder.reduce_sum(builder.ext.update(state, x, axis=0, start=start), axes=[0])})
    feeds = {"x": X, "state": context.create_tensor(data_type="float32", shape=[4, 5])}
    for start, copies in [(0, 1), (2, 2)]:
        assert context.compute(graph, feeds | {"start": start})["sums"].tolist() == (copies * X.sum(0)).tolist()
    with pytest.raises(CheckError, match="'state' is full"):
        context.compute(graph, feeds | {"start": 3})


def test_graphs_share_weights(gpu):
    weights = Weights(np.ones((5, 50_000), np.float32))

    def product():
        builder, x = started(gpu)
        return builder.build({"y": builder.reduce_sum(x @ builder.ext.weights(weights))})

    first, before = product(), gpu.usage["bytes"]
    second = product()
    assert gpu.usage["bytes"] - before < weights.array().nbytes
    assert [gpu.compute(graph, {"x": X})["y"] for graph in (first, second)] == [X.sum() * 50_000] * 2


def test_what_depends_only_on_sizes_is_known_while_building(host):
    builder = MLGraphBuilder(host)
    x = builder.input("x", data_type="float32", shape=["rows", 5])
    doubled = builder.ext.sizes(x.shape) * 2
    assert builder.ext.is_known(doubled)
    assert not builder.ext.is_constant(doubled)
    assert builder.ext.evaluate(doubled).tolist() == [2 * mlgraph.named("rows"), 10]
    assert not builder.ext.is_known(-x)
    assert builder.ext.sources(-x) == {"x"}


def test_weights_are_found_behind_a_reshape_but_no_other_view(host):
    builder, weights = MLGraphBuilder(host), mlgraph.Weights(np.zeros((2, 3), "f"))
    x = builder.ext.weights(weights)
    assert builder.ext.weights_of(x) is builder.ext.weights_of(builder.reshape(x, [6])) is weights
    for other in (builder.transpose(x), builder.slice(x, [0, 0], [1, 3]), -x):
        assert builder.ext.weights_of(other) is None


def test_a_builder_is_extended_only_inside_the_block(host):
    builder, x = started(host)
    with builder.ext.extended(guards := Guards()):
        assert builder.ext.guards is guards
        assert builder.slice(x, [0, 0], [0, 5]).shape == (0, 5)
    with pytest.raises(TypeError, match=re.escape("sizes[0] is 0")):
        builder.slice(x, [0, 0], [0, 5])


def test_guards_record_why_a_named_size_broadcasts(host):
    guards = Guards({"m": 1, "n": 5})
    builder = MLGraphBuilder(host, guards=guards)
    a, b = (builder.input(name, data_type="float32", shape=[name]) for name in "mn")
    assert (a + b).shape == b.shape
    served = [(m, n) for m in (1, 7) for n in (1, 7) if guards.hold({"m": m, "n": n})]
    assert served == [(1, 7)]
