"""NonZero, Compress, Unique and NonMaxSuppression, whose results' sizes depend on data."""

import numpy as np
import pytest

from onnx_frontend import InferenceSession, InvalidArgument
from tests.onnx.models import (
    Case,
    Const,
    assert_same,
    cases,
    check,
    compare,
    f32,
    floats,
    graphs_built,
    i64,
    integers,
    model,
    node,
)

ALL = i64([2**63 - 1])
SPECIAL = [np.nan, 0, 1e-45, -0.0, -np.nan, np.inf, -1, 3e-45, 6e-8, 1, -1]


def distinct(x):
    return list(np.unique(x.ravel(), return_index=True, return_inverse=True, return_counts=True))


def non_zeros(x):
    return i64(np.nonzero(x))


@cases(
    Case("NonZero", lambda n: [integers(0, 2, n, 3, dtype=bool)], sizes=[4, 0, 11, 32]),
    Case("NonZero", [f32([0, -0.0, np.nan, 1e-45, -np.inf, 0])]),
    Case("NonZero", [i64([[0, 2**32], [-1, 0]])]),
    Case("NonZero", [np.float16([0, 6e-8, -0.0, 3])], expected=non_zeros),
    Case("NonZero", [floats(3, 150, 71) > 1]),
    Case("Compress", [floats(3, 4), np.bool_([0, 1, 1])], {"axis": -1}),
    Case("Compress", lambda n: [floats(2, n, 3) > 0, floats(n) > 0], {"axis": 1}, sizes=[70, 33, 64], graphs=2),
    Case("Unique", [integers(0, 5, 3, 4)], {"sorted": 0}, outputs=4),
    Case("Unique", lambda n: [integers(-9, 90, n, dtype=np.int8)], outputs=4, sizes=[300, 1, 40]),
    *(Case("Unique", [np.array(SPECIAL, kind)], outputs=4, expected=distinct) for kind in ("f2", "f4", "f8")),
)
def test_selections(context, case):
    check(context, case)


@cases(
    Case("NonZero", [f32(2)]),
    Case("NonZero", [np.float64([0, 1e-300])], expected=non_zeros),
    Case("NonZero", [np.ones((5, 3, 7), np.uint8)]),
    Case("NonZero", [np.zeros((2, 40), np.int32)]),
    Case("NonZero", [Const(f32([[0, 1], [1, 1]]))]),
    Case("Compress", [floats(2, 2), np.bool_([0, 0])]),
    Case("Compress", [floats(2, 3), np.bool_([0, 1, 1, 1])], {"axis": 0}),
    Case("Compress", [floats(3, 0), np.bool_([1, 0, 1])], {"axis": 0}),
    Case("Compress", [floats(3), np.bool_([])]),
    Case("Compress", [integers(-9, 9, 5, 9, dtype=np.int16), floats(40) > 0]),
    Case("Compress", [floats(3, dtype=np.float16), np.bool_([0, 1, 1])]),
    Case("Unique", [i64([2**32, 0, -1, 2**32, 2**33])], outputs=2),
    Case("Unique", [f32(3)], outputs=4, expected=distinct),
    Case("Unique", [floats(0, 2)], outputs=4, expected=distinct),
    Case("Unique", [floats(9) > 0], outputs=4, expected=distinct),
    Case("Unique", [f32(integers(0, 2, 2, 9))], {"axis": 1}, outputs=4),
)
def test_edges_of_shapes_and_types(host, case):
    check(host, case)


def test_computed_float16_values_count_as_they_round(context):
    nodes = [node("Mul", "x x", "square"), node("NonZero", "square", "at"), node("Add", "x one", "sum")]
    x, one = np.float16([2e-4, 1e-4, 3, 0]), np.float16(1)
    proto = model([*nodes, node("Unique", "sum", "kinds first")], [{"x": x}], "at kinds first", {"one": one})
    assert_same(
        InferenceSession(proto, context=context).run(None, {"x": x}), [non_zeros(x * x), *distinct(x + one)[:2]]
    )


def test_sizes_that_depend_on_data_are_traced_once(context):
    nodes = [
        node("Greater", "x zero", "positive"),
        node("NonZero", "positive", "above"),
        node("Gather", "x above", "picked"),
        node("Less", "x zero", "negative"),
        node("NonZero", "negative", "below"),
        node("Concat", "above below", "both", axis=1),
        node("ArgMax", "x", "peak", keepdims=0),
        node("Range", "first peak one", "before"),
        node("Neg", "before", "negated"),
    ]
    runs = [{"x": f32(x)} for x in ([1, 2, -1, -1, -1, 9, -1], [1, -1, 9, 1, 1, 1, 1], [1, 1, -1, 1, -1, 1, 9])]
    constants = {"zero": f32(0), "first": i64(0), "one": i64(1)}
    with graphs_built() as built:
        session = compare(context, model(nodes, runs, "picked both negated", constants), runs)
    assert len(built) == 2
    assert session.host_nodes == []


def test_work_that_only_follows_a_computed_size_waits_for_it(gpu):
    """Done before the Range, each half of the style would be a dispatch, to hand it on to the next graph."""
    nodes = [
        node("Split", "style", "scale shift", num_outputs=2),
        node("ArgMax", "x", "peak", keepdims=0),
        node("Range", "first peak one", "steps"),
        node("Cast", "steps", "times", to=1),
        node("Mul", "times scale", "scaled"),
        node("Add", "scaled shift", "y"),
    ]
    feeds = {"x": floats(20), "style": floats(200, 1)}
    session = compare(gpu, model(nodes, [feeds], "y", {"first": i64(-1), "one": i64(1)}), [feeds])
    (reader,) = [
        kernel
        for kernel in session.kernels(feeds)
        if "Split" in str(kernel.operators) or "Mul" in str(kernel.operators)
    ]
    assert "Add" in str(reader.operators)


@pytest.mark.parametrize("source", ["a few flags", "a size"])
def test_a_count_that_could_be_worked_out_while_tracing_is_still_a_named_size(gpu, source):
    if source == "a size":
        nodes = [node("Shape", "x", "shape"), node("ConstantOfShape", "shape", "zeros"), node("Cos", "zeros", "mask")]
        runs = [{"x": floats(n)} for n in range(2, 9)]
    else:
        nodes, runs = [node("Not", "x", "mask")], [{"x": np.arange(8) < n} for n in range(7)]
    with graphs_built() as built:
        compare(gpu, model([*nodes, node("NonZero", "mask", "at"), node("Neg", "at", "y")], runs, "y"), runs)
    assert len(built) == 2


def test_a_mask_that_is_used_twice_is_compacted_once(gpu):
    nodes = [node("NonZero", "x", "first", name="kept"), node("NonZero", "x", "second", name="merged")]
    runs = [{"x": floats(50) > 0}]
    session = compare(gpu, model(nodes, runs, "first second"), runs)
    assert {origin for kernel in session.kernels(runs[0]) for origin in kernel.operators} == {"NonZero kept"}


def test_only_the_count_is_read_and_other_counts_need_no_shader(gpu, monkeypatch):
    runs = [{"x": floats(64, 64) - shift} for shift in (0, 1, 2, 3, -9)]
    proto = model([node("Relu", "x", "kept"), node("NonZero", "kept", "y")], runs, "y")
    session = compare(gpu, proto, runs[:1])
    shaders, compute, read = gpu.usage["shaders"], type(gpu).compute, []

    def noting(*arguments, **options):
        results = compute(*arguments, **options)
        read.extend(x.nbytes for x in results.values() if isinstance(x, np.ndarray))
        return results

    monkeypatch.setattr(type(gpu), "compute", noting)
    for feeds in runs:
        (found,) = session.run(None, feeds, on_device=["y"])
        np.testing.assert_array_equal(np.asarray(found), np.nonzero(feeds["x"] > 0))
    assert read == [4] * len(runs)
    assert gpu.usage["shaders"] == shaders


def scattered(count, images=2, classes=3, field=4):
    """Boxes of sides up to 2, with either corner first, and their scores."""
    corners = field * floats(images, count, 2)
    return [
        np.concatenate([corners, corners + floats(images, count, 2, seed=1).clip(-2, 2)], 2),
        floats(images, classes, count),
    ]


def on_a_grid(count):
    """Whole coordinates and few scores, so that overlaps equal the threshold and scores tie."""
    return [f32(integers(0, 7, 2, count, 4)), f32(integers(0, 3, 2, 3, count))]


def chain(count):
    """Each box overlaps only the next, and scores fall along the row in one class, and rise in the other."""
    left = f32(np.arange(count))
    return [np.stack([0 * left, left, 0 * left + 1, left + 2], 1)[None].repeat(2, 0), np.stack([[-left, left]] * 2)]


def limits(most, overlap, *least):
    return [i64([most]), f32([overlap]), *map(f32, least)]


def test_suppression_keeps_what_a_greedy_pass_does(context):
    inputs = [
        [*scattered(30, field=1), *limits(5, 0.2, -0.5)],
        [*scattered(700), *limits(2**63 - 1, 0.1, -9)],
        [*scattered(1500, field=0.5), *limits(60, 0, -1)],
        [*scattered(33), *limits(40, 1, -9)],
        [*scattered(9), *limits(3, 0.5, 9)],
        [*scattered(9), *limits(-1, 0.5, 0)],
        *([*on_a_grid(400), *limits(400, overlap, 0)] for overlap in (0.5, 0.3, 0.6, 1 / 3)),
        [*chain(600), *limits(600, 0.3, -1000)],
    ]
    runs = [dict(zip("abcde", each, strict=True)) for each in inputs]
    assert compare(context, model([node("NonMaxSuppression", "a b c d e", "y")], runs, "y"), runs).host_nodes == []


def test_suppression_goes_block_by_block_within_its_memory(host, monkeypatch):
    monkeypatch.setattr("onnx_frontend.ops.suppression._MAX_PAIRS", 6 * 64**2)
    case = Case("NonMaxSuppression", [*scattered(400, field=2), Const(ALL), Const(f32([0.1]))], graphs=3)
    check(host, case)


def test_a_detectors_many_nodes_share_the_graph_of_a_round(host):
    feeds = {f"{name}{k}": x for k in range(5) for name, x in zip("bs", scattered(20 + k, 1, 1, 1), strict=True)}
    nodes = [node("NonMaxSuppression", f"b{k} s{k} most limit{k}", f"y{k}") for k in range(5)]
    constants = {"most": i64(9)} | {f"limit{k}": f32(k / 10) for k in range(5)}
    with graphs_built() as built:
        compare(host, model(nodes, [feeds], "y0 y1 y2 y3 y4", constants), [feeds])
    assert len(built) == 3


@cases(
    Case("NonMaxSuppression", [*scattered(30, field=1), *limits(99, 0.1)], {"center_point_box": 1}),
    Case("NonMaxSuppression", [*map(Const, [*scattered(30, field=1), *limits(4, 0.1, 0)])]),
    Case("NonMaxSuppression", [*scattered(30, field=1), i64(4)]),
    Case("NonMaxSuppression", [*scattered(1, 1, 1), *limits(1, 0.5, -9)]),
    Case("NonMaxSuppression", scattered(3)),
    Case("NonMaxSuppression", [*scattered(0), ALL]),
    Case("NonMaxSuppression", [*scattered(4, classes=0), ALL]),
    Case("NonMaxSuppression", [scattered(3, 1)[0], f32([[[np.nan, -np.inf, np.inf]]]), *limits(9, 1, 0)]),
    Case("NonMaxSuppression", [floats(1, 2, 4), floats(1, 1, 3)], error="do not fit"),
    Case("NonMaxSuppression", [*scattered(3), i64([1, 2])], error="max_output_boxes_per_class has shape"),
    Case("NonMaxSuppression", [*scattered(3), ALL, Const(f32([-0.1]))], error="iou_threshold must be from 0 to 1"),
    Case("Compress", [floats(2), np.bool_([[1, 0]])], error="must be a vector"),
    Case("Compress", [floats(2), f32([1, 0])], error="condition is float"),
)
def test_options_and_bad_input(host, case):
    check(host, case)


def test_a_fed_threshold_is_checked(context):
    feeds = dict(zip("abcd", [*scattered(0), *limits(3, 1.5)], strict=True))
    session = InferenceSession(model([node("NonMaxSuppression", "a b c d", "y")], [feeds], "y"), context=context)
    with pytest.raises(InvalidArgument, match="iou_threshold must be from 0 to 1"):
        session.run(None, feeds)
