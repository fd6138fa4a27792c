"""Scans, sorts, scatters, in-place updates and recurrences, as shaders, against plain numpy."""

import numpy as np
import pytest

import mlgraph
from mlgraph.compiler.passes.expand import expand
from mlgraph.ir import build, interpreter
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Merge
from mlgraph.ir.verify import verify
from mlgraph.target import Target
from tests.devices import PROFILES, context_like

TYPES = ["float32", "float16", "int32", "uint32", "int64", "uint64", "int8", "uint8"]
UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
WHOLE_PROFILES = ["software", "small GPU"]


def numbers(dtype, *shape, seed=0):
    """Integers of the whole range, or floats so small and whole that their sums are exact in any order."""
    rng = np.random.default_rng(seed)
    return (rng.integers(-3, 4, shape) if "float" in dtype else rng.integers(-(2**63), 2**63, shape)).astype(dtype)


def compiled(context, function, feeds, named=()):
    """The graph of `function` over inputs like `feeds`. Sizes that are in `named` become named dimensions."""
    builder = mlgraph.MLGraphBuilder(context, extended=True)
    inputs = {
        name: builder.input(name, data_type=x.dtype.name, shape=[f"n{n}" if n in named else n for n in x.shape])
        for name, x in feeds.items()
    }
    return builder.build({"y": function(builder, **inputs)})


def run(context, function, **feeds):
    return context.compute(compiled(context, function, feeds), feeds)["y"]


def stable_order(x, descending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, -1, stable=True)


def scattered(x, index, updates, combiner):
    result = x.copy()
    if combiner is None:
        result[index] = updates
    else:
        with np.errstate(all="ignore"):
            UFUNCS[combiner].at(result, index, updates)
    return result


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("combiner", ["add", "mul"])
def test_scan(gpu, dtype, combiner):
    x = numbers(dtype, 131, 3)
    if combiner == "mul":
        x = np.where(x < 0, -1, 1).astype(dtype) if "float" in dtype else x | 1
    actual = run(gpu, lambda b, x: b.ext.scan(x, combiner, 0), x=x)
    np.testing.assert_array_equal(actual, UFUNCS[combiner].accumulate(x, 0, dtype), strict=True)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("descending", [False, True])
def test_sort(gpu, dtype, descending):
    values = numbers(dtype, 12)
    if "float" in dtype:
        tiny = np.finfo(dtype).smallest_subnormal
        values = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, -tiny, 1.5, -1.5, -2], dtype)
    elif "64" in dtype:
        values = np.concatenate([values, values ^ 5, values ^ (1 << 31)])  # alike in their high words
    x = np.random.default_rng(0).choice(values, (3, 41))
    actual = run(gpu, lambda b, x: b.ext.arg_sort(x, 1, descending=descending), x=x)
    np.testing.assert_array_equal(actual, stable_order(x, descending))


@pytest.mark.parametrize(
    ("dtype", "combiner"),
    [(dtype, combiner) for k, dtype in enumerate(TYPES) for combiner in (None, "add", ("mul", "max", "min")[k % 3])],
)
def test_scatter_of_rows(gpu, dtype, combiner):
    x, updates, at = numbers(dtype, 7, 5), numbers(dtype, 9, 5, seed=1), np.int32([3, 0, 99, 3, -4, 3, 6, 1, 3])
    actual = run(
        gpu,
        lambda b, x, u, at: b.ext.scatter(x, u, lambda _, j: (at, j), combiner=combiner),
        x=x,
        u=updates,
        at=at[:, None],
    )
    np.testing.assert_array_equal(actual, scattered(x, at.clip(0, 6), updates, combiner), strict=True)


LOOKUPS = {
    "along an axis": ([4, 6, 3], [4, 9, 3], [4, 9, 3], lambda p, i, j, k: (i, p, k)),
    "lines, items and width": ([3, 4, 6], [4, 9, 3], [4, 9, 1], lambda p, i, j, k: (k, i, p)),
    "part of an axis": ([5, 6], [3, 4], [3, 4], lambda p, i, j: (i, p)),
    "a diagonal": ([4, 4, 6], [4, 5], [5], lambda p, i, j: (i, i, p)),
    "expressions that meet": ([6, 4], [3, 4], [], lambda p, i, j: (i + j, j // 2)),
    "one update": ([6, 6], [], [], lambda p: (p, 5 - p)),
}


@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.parametrize(("combiner", "is_constant"), [(None, False), ("add", False), ("add", True)])
def test_scatter_lookups(context, name, combiner, is_constant):
    shape, update_shape, position_shape, locate = LOOKUPS[name]
    x, u = numbers("int32", *shape), numbers("int32", *update_shape, seed=1)
    p = np.random.default_rng(2).integers(0, 6, position_shape).astype(np.int32)

    def graph(b, x, u, at):
        return b.ext.scatter(x, u, lambda *i: locate(b.constant(p) if is_constant else at, *i), combiner=combiner)

    feeds = {"x": x, "u": u, "at": p}
    built = compiled(context, graph, feeds)
    actual = context.compute(built, {name: feeds[name] for name in built.inputs})["y"]
    index = tuple(np.broadcast_to(i, u.shape) for i in locate(p, *np.indices(u.shape)))
    np.testing.assert_array_equal(actual, scattered(x, index, u, combiner))


@pytest.fixture(params=WHOLE_PROFILES)
def device(gpu, request):
    return context_like(request.param)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((3, 700), 1, "float16"),
        ((70, 12), 1, "int8"),
        ((20_004,), 0, "float32"),
        ((1, 17_001, 1), 1, "uint8"),
        ((2, 9001), 1, "int64"),
        ((2, 1500, 40), 1, "float32"),
        ((2100, 3), 0, "int32"),
    ],
    ids=str,
)
def test_scans_in_teams_and_blocks(device, shape, axis, dtype):
    x = numbers(dtype, *shape)
    actual = run(device, lambda b, x: b.ext.scan(x, "add", axis) + x, x=x)
    np.testing.assert_array_equal(actual, x.cumsum(axis, dtype) + x, strict=True)


@pytest.mark.parametrize("shape", [(300, 5), (9, 100), (3, 1024), (1, 4000), (3, 4097), (2, 17_001)], ids=str)
@pytest.mark.parametrize("spread", [3, 1 << 30])
def test_sorts_in_tiles(gpu, shape, spread):
    x = numbers("int32", *shape) % spread
    x[0].sort()  # so that whole tiles come from one run
    actual = run(context_like("small GPU"), lambda b, x: b.ext.arg_sort(x, 1, descending=True), x=x)
    np.testing.assert_array_equal(actual, stable_order(x, descending=True))


@pytest.mark.parametrize(("length", "dtype"), [(300, "float16"), (1500, "float32"), (3000, "int32")])
def test_a_sorts_last_merge_gathers_the_values(device, length, dtype):
    x = numbers(dtype, length, 2)
    np.testing.assert_array_equal(
        run(device, lambda b, x: b.ext.top_k(x, length, 0, largest=False)[0], x=x), np.sort(x, 0)
    )


@pytest.mark.parametrize(
    ("length", "k", "dtype"), [(5003, 7, "float32"), (1200, 30, "uint8"), (900, 1, "float16"), (1001, 5, "int64")]
)
@pytest.mark.parametrize("largest", [False, True])
def test_top_k_is_the_front_of_a_stable_sort(device, length, k, dtype, largest):
    x = np.random.default_rng(0).uniform(0, 255, (4, length)).astype(dtype)
    x[1], x[2] = np.sort(x[1]), x[2] // 100
    x[3] = (
        np.nan if "float" in dtype else np.iinfo(dtype).min if largest else np.iinfo(dtype).max
    )  # it ties with what lies beyond the end
    x[3, -1] = 9
    if dtype == "int64":
        x[0] = numbers(dtype, length) >> 29
    actual = run(device, lambda b, x: b.ext.top_k(x, k, 0, largest=largest)[1], x=x.T.copy())
    np.testing.assert_array_equal(actual.T, stable_order(x, largest)[:, :k])


@pytest.mark.parametrize(
    ("count", "width", "combiner"), [(700, 8, "add"), (17_001, 1, "add"), (400, 3, "max"), (5000, 2, None)]
)
def test_scatter_to_a_few_busy_rows(device, count, width, combiner):
    x, u = numbers("int32", 2, 50, width), numbers("int32", 2, count, width, seed=1)
    at = np.random.default_rng(0).zipf(1.5, (2, count, 1)).clip(0, 49).astype(np.int32)
    at[1] = 49 - at[1] // 7

    def graph(b, x, u, at):
        return b.ext.scatter(x, u, lambda i, _, k: (i, at, k), combiner=combiner)

    index = np.arange(2)[:, None], at[..., 0]
    np.testing.assert_array_equal(run(device, graph, x=x, u=u, at=at), scattered(x, index, u, combiner))


def test_the_steps_of_scatters_and_scans_mean_what_they_expand(host):
    feeds = {"x": numbers("int32", 1, 17_001), "at": numbers("uint32", 1, 17_001) % 5}
    builder = mlgraph.MLGraphBuilder(host, extended=True)
    x, at = (builder.input(name, data_type=x.dtype.name, shape=x.shape) for name, x in feeds.items())
    graph = Graph({"y": along_lines(builder, x, at)._node})
    verify(expanded := expand(graph, Target(), Guards({})))
    np.testing.assert_array_equal(*(interpreter.run([each.outputs["y"]], feeds)[0] for each in (expanded, graph)))


def test_expanded_indices_are_sorted_once_a_row(host):
    builder = mlgraph.MLGraphBuilder(host)
    x, u = (builder.input(name, data_type="float32", shape=[count, 16]) for name, count in (("x", 9), ("u", 50)))
    at = builder.expand(builder.input("at", data_type="int64", shape=[50, 1]), [50, 16])
    y = builder.ext.scatter(x, u, lambda _, j: (builder.max(at, -at), j), combiner="add")
    graph = expand(Graph({"y": y._node}), Target(), Guards({}))
    assert {node.shape for node in graph.nodes if isinstance(node, Merge)} == {(1, 50)}


def along_lines(b, x, at):
    sums = b.ext.scatter(x, x, lambda i, _: (i, at), combiner="add")
    return b.concat([b.cumulative_sum(x, 1), b.ext.arg_sort(x, 1), b.scatter_elements(x, at, x, axis=1), sums], 0)


def check_along_lines(context, graph, shape):
    x, at = numbers("int32", *shape), numbers("uint32", *shape, seed=1) % shape[1]
    index = np.arange(shape[0])[:, None], at
    expected = [x.cumsum(1, x.dtype), stable_order(x, False), *(scattered(x, index, x, c) for c in (None, "add"))]
    np.testing.assert_array_equal(context.compute(graph, {"x": x, "at": at})["y"], np.concatenate(expected))


@pytest.mark.parametrize("profile", WHOLE_PROFILES)
def test_named_lengths_share_few_variants(gpu, profile):
    context = context_like(profile)
    graph = compiled(context, along_lines, {"x": numbers("int32", 2, 9), "at": numbers("uint32", 2, 9)}, named=(2, 9))
    for shape in [(2, 1), (1, 65), (3, 16), (3, 65)]:  # a size of 1 has variants of its own
        check_along_lines(context, graph, shape)
    shaders = context.usage["shaders"]
    for shape in [(5, 256), (2, 131), (7, 5)]:
        check_along_lines(context, graph, shape)
    assert context.usage["shaders"] == shaders


@pytest.mark.parametrize("profile", [name for name in PROFILES if "shards" in name])
def test_lines_of_sharded_tensors(gpu, profile):
    context, shape = context_like(profile), (70, 67)
    feeds = {"x": numbers("int32", *shape), "at": numbers("uint32", *shape)}
    check_along_lines(context, compiled(context, along_lines, feeds), shape)


def test_lines_longer_than_a_software_loop(gpu):
    x = numbers("int32", 300_001)
    np.testing.assert_array_equal(run(gpu, lambda b, x: b.cumulative_sum(x, 0), x=x), x.cumsum(dtype=x.dtype))
    x = x[:70_001]
    np.testing.assert_array_equal(run(gpu, lambda b, x: b.ext.arg_sort(x, 0), x=x), stable_order(x, False))
    onto_one = run(
        gpu,
        lambda b, base, x, at: b.ext.scatter(base, x, lambda _: [at], combiner="add"),
        base=np.int32([1, 2, 3]),
        x=x,
        at=np.ones_like(x),
    )
    np.testing.assert_array_equal(onto_one, [1, x.sum(dtype=x.dtype) + 2, 3])


@pytest.mark.parametrize("dtype", TYPES)
def test_update_in_place(gpu, dtype):
    state, updates, start = numbers(dtype, 2, 7, 4), numbers(dtype, 2, 3, 4, seed=1), np.int32([4, 1]).reshape(2, 1, 1)
    feeds = {"state": state, "updates": updates, "start": start}
    graph = compiled(gpu, lambda b, state, updates, start: b.ext.update(state, updates, axis=1, start=start), feeds)
    tensor = gpu.create_tensor(data_type=dtype, shape=state.shape, readable=True, writable=True)
    gpu.write_tensor(tensor, state)
    result = gpu.compute(graph, feeds | {"state": tensor})["y"]
    state[0, 4:7], state[1, 1:4] = updates
    np.testing.assert_array_equal(result, state, strict=True)
    np.testing.assert_array_equal(gpu.read_tensor(tensor), state, strict=True)


@pytest.mark.parametrize("dtype", TYPES)
def test_repeat(gpu, dtype):
    def graph(b, first, x):
        return b.ext.repeat(first, x.shape[0], lambda state, step: b.ext.scan(state, "add", 0) - b.gather(x, step))

    states, x = [numbers(dtype, 3)], numbers(dtype, 5, 3, seed=1)
    for row in x:
        states.append(states[-1].cumsum(dtype=dtype) - row)
    np.testing.assert_array_equal(run(gpu, graph, first=states[0], x=x), np.stack(states), strict=True)


@pytest.mark.parametrize("steps", [1, 4, 5])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_a_loop_carries_several_values_and_keeps_only_the_history_asked_for(context, dtype, steps):
    def advance(states, _):
        a, b, total = states
        flipped = build.reindex(a, a.shape, lambda row, column: (row, 7 - column))
        return b, build.apply("add", flipped, b), build.apply("add", total, build.reduce("add", a, [1]))

    builder = mlgraph.MLGraphBuilder(context)
    x = builder.input("x", data_type=dtype, shape=["n", 8])._node
    zeros = build.fill(0, x.dtype, x.shape[:1])
    results = build.loop([x, x, zeros], mlgraph.named("steps"), advance, [False, True, False])
    graph = builder.build({name: mlgraph.MLOperand(builder, y) for name, y in zip("abt", results, strict=True)})

    a = b = (np.arange(24).reshape(3, 8) % 5).astype(dtype)
    actual = context.compute(graph, {"x": a}, sizes={"steps": steps})
    history, total = [b], np.zeros(3, dtype)
    for _ in range(steps):
        a, b, total = b, a[:, ::-1] + b, total + a.sum(1)
        history.append(b)
    for name, expected in zip("abt", (a, np.stack(history), total), strict=True):
        np.testing.assert_array_equal(actual[name], expected, strict=True)
