"""Operands used as numpy arrays are, held to numpy."""

import functools
import itertools
import math
import operator
import random

import numpy as np
import pytest

import mlgraph


@pytest.mark.parametrize("read", [np.asarray, np.array, np.mean, lambda x: np.stack([x, x]), lambda x: np.array([x])])
def test_numpy_is_told_how_to_get_an_operands_values(host, read):
    x = mlgraph.MLGraphBuilder(host).input("x", data_type="float32", shape=[2])
    with pytest.raises(TypeError, match=r"float32\[2\]\) has no values until its graph runs.*context\.compute"):
        read(x)


def value_of(context, function, *arrays, named=False, extended=False):
    """`function` of an input for each array. With `named`, every axis of the first is a named dimension."""
    builder = mlgraph.MLGraphBuilder(context, extended=extended)
    shapes = [
        [f"n{axis}" if named and k == 0 else size for axis, size in enumerate(x.shape)] for k, x in enumerate(arrays)
    ]
    inputs = [builder.input(f"x{k}", data_type=x.dtype, shape=shapes[k]) for k, x in enumerate(arrays)]
    graph = builder.build({"y": function(*inputs)})
    return context.compute(graph, {name: arrays[int(name[1:])] for name in graph.inputs})["y"]


def counting(*shape):
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def random_key(draw):
    def end():
        return draw.choice([None, None, None, draw.randint(-6, 6), draw.randint(-2, 3), 10**30 * draw.choice([1, -1])])

    def array():
        shape = draw.choice([(), (1,), (2,), (2,), (3, 1), (1, 2)])
        positions = np.array([draw.randint(-2, 2) for _ in range(math.prod(shape))]).reshape(shape)
        return draw.choice([positions, positions.tolist(), positions.astype(np.int8)])

    def piece():
        return slice(end(), end(), draw.choice([None, None, 1, 2, 3, -1, -1, -2, -5, 10**30]))

    def mask():
        return np.array([draw.random() < 0.7 for _ in range(draw.randint(3, 4))])

    kinds = [piece, piece, piece, array, array, mask, lambda: draw.randint(-4, 3), lambda: None, lambda: ...]
    key = tuple(draw.choice(kinds)() for _ in range(draw.randint(0, 4)))
    return key[0] if len(key) == 1 else key


@pytest.mark.parametrize("mode", ["fixed", "named", "extended"])
def test_indexing_is_numpys(context, mode):
    """What numpy refuses is refused, and so is an empty result, which only an extended builder has."""
    compared = 0
    for seed in range(12 if context.accelerated else 900):
        draw = random.Random(f"{mode} {seed}")
        x, key = counting(*(draw.randint(3, 5) for _ in range(draw.randint(2, 4)))), random_key(draw)
        run = functools.partial(value_of, context, operator.itemgetter(key), x, named=mode == "named")
        try:
            expected = x[key]
        except IndexError:
            with pytest.raises((IndexError, TypeError)):
                run()
            continue
        if expected.size or mode == "extended":
            np.testing.assert_array_equal(run(extended=mode == "extended"), expected, f"{x.shape} {key}", strict=True)
            compared += 1
        else:
            with pytest.raises((TypeError, IndexError), match=r"cannot be empty|out of bounds"):
                run()
    assert compared > (3 if context.accelerated else 400)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i, j: x[i],
        lambda x, i, j: x[:, i, ::-1],
        lambda x, i, j: x[i, j],
        lambda x, i, j: x[i, :, j],
        lambda x, i, j: x[..., i, j],
        lambda x, i, j: x[1, :, j],
        lambda x, i, j: x[:, [0, 2], j],
        lambda x, i, j: x[None, i[0, 0], 1:, i.astype("int8")],
        lambda x, i, j: x[np.array([[True, False, False, True]] * 3), 1:],
    ],
)
def test_operands_are_indices(host, function):
    arrays = counting(3, 4, 5), np.array([[2], [-1], [0]], np.int32), np.array([1, -3], np.int64)
    for named in (False, True):
        np.testing.assert_array_equal(value_of(host, function, *arrays, named=named), function(*arrays), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, -1],
        lambda x: x[-3:, :2],
        lambda x: x[::-2, 4::-3],
        lambda x: x[x.shape[0] // 2 :, x.shape[1] - 1],
        lambda x: x[:, -x.shape[0] :],
        lambda x: x[: x.shape[1], : x.shape[0]],
        lambda x: x.reshape(-1, x.shape[0]),
    ],
)
def test_one_graph_serves_every_size(host, function):
    builder = mlgraph.MLGraphBuilder(host)
    graph = builder.build({"y": function(builder.input("x", data_type="int32", shape=["rows", "columns"]))})
    for shape in itertools.product([1, 2, 3, 7], repeat=2):
        x = counting(*shape)
        np.testing.assert_array_equal(host.compute(graph, {"x": x})["y"], function(x), strict=True)


def test_sizes_stay_simple(host):
    x = mlgraph.MLGraphBuilder(host).input("x", data_type="float32", shape=["batch", "tokens", 6])
    batch, tokens, _ = x.shape
    assert x[:, -1].shape == (batch, 6)
    assert x[:, 1:, ::2].shape == x[:, :-1, 3:].shape == (batch, tokens - 1, 3)
    assert x[::-1, None].shape == (batch, 1, tokens, 6)
    assert x.reshape(-1, 3).shape == (2 * batch * tokens, 3)
    assert x.reshape("batch", -1).shape == (batch, 6 * tokens)
    assert (x.ndim, x.size, x.dtype) == (3, 6 * batch * tokens, np.float32)


@pytest.mark.parametrize(
    ("error", "complaint", "function"),
    [
        (IndexError, "index 3 is out of bounds for axis 1", lambda x: x[:, 3]),
        (IndexError, "index -4 is out of bounds for axis 1", lambda x: x[:, [0, -4]]),
        (IndexError, "3 indices", lambda x: x[0, 0, 0]),
        (IndexError, "one ellipsis", lambda x: x[..., ...]),
        (IndexError, "must be an integer", lambda x: x[1.0]),
        (IndexError, "must be an integer", lambda x: x[True]),
        (IndexError, "must be an integer", lambda x: x["n0"]),
        (IndexError, "builder.where", lambda x: x[x > 0]),
        (IndexError, "must hold integers", lambda x: x[x.astype("float32")]),
        (ValueError, "step cannot be zero", lambda x: x[::0]),
        (TypeError, "only one size may be -1", lambda x: x.reshape(-1, -1)),
        (TypeError, "another number of elements", lambda x: x.reshape(4, -1)),
        (TypeError, "another number of elements", lambda x: x.squeeze(0)),
        (np.exceptions.AxisError, "axis -3", lambda x: x.sum(-3)),
        (TypeError, "not a container", lambda x: 1 in x),
    ],
)
def test_bad_use(host, error, complaint, function):
    with pytest.raises(error, match=complaint):
        value_of(host, function, counting(2, 3))


@pytest.mark.parametrize(
    ("complaint", "function"),
    [
        (r"index 2 is out of bounds for axis 0, of size n0 \(with n0 = 2\)", lambda x: x[2]),
        ("n0 - 3 must be at least 0", lambda x: x[:, : x.shape[0] - 3]),
        ("no fixed length", list),
        ("give the axis", lambda x: x.squeeze()),
    ],
)
def test_bad_use_of_named_axes(host, complaint, function):
    with pytest.raises(TypeError, match=complaint):
        value_of(host, function, counting(2, 3), named=True)


def random_method(draw, shape):
    rank = len(shape)
    order = [axis - draw.choice([0, rank]) for axis in draw.sample(range(rank), rank)]
    one, keepdims = draw.choice([None, order[0]]), draw.random() < 0.5
    several = draw.choice([one, tuple(order[: draw.randint(0, rank)])])
    sizes = draw.sample(shape, rank)
    sizes[order[0]] = -1
    call = operator.methodcaller
    reductions = ["sum", "prod", "mean", "var", "std", "max", "min", "any", "all"]
    return draw.choice(
        [
            *(call(name, several, keepdims=keepdims) for name in reductions),
            *(call(name, axis=one, keepdims=keepdims) for name in ("argmax", "argmin")),
            *(call("reshape", *each) for each in (sizes, [sizes], [-1])),
            *(call("transpose", *each) for each in (order, [order], [])),
            *map(operator.attrgetter, ["T", "mT"]),
            *map(call, ["flatten", "ravel"]),
            call("cumsum", one),
            call("swapaxes", order[0], order[-1]),
            call("clip", 1, 2),
            call("astype", np.int32),
            lambda x: x[None].var(ddof=1),
            lambda x: x[None, ..., None].squeeze(-1),
        ]
    )


@pytest.mark.parametrize("named", [False, True])
def test_methods_are_numpys(host, named):
    for seed in range(400):
        draw = random.Random(seed)
        shape = [draw.randint(2, 3), *(draw.randint(1, 2) for _ in range(draw.randint(1, 3)))]
        x = np.random.default_rng(seed).integers(0, 3, shape).astype(draw.choice(["float32", "int32", "uint8"]))
        method = random_method(draw, shape)
        actual, expected = value_of(host, method, x, named=named), np.asarray(method(x))
        assert actual.shape == expected.shape, method
        assert (actual.dtype.kind == "f") == (expected.dtype.kind == "f"), method
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6, err_msg=f"{method} {x}")


def test_unpacking_and_squeezing(host):
    def function(x):
        first, second = x
        return (second - first).squeeze() * len(x)

    x = counting(2, 1, 3, 1)
    np.testing.assert_array_equal(value_of(host, function, x), function(x), strict=True)


def test_the_variance_of_float16_does_not_overflow(host):
    x = np.array([-1000, 1000], np.float16)
    np.testing.assert_array_equal(value_of(host, lambda x: x.std(), x), np.float16(1000), strict=True)
