"""Resize and Upsample."""

import itertools

import numpy as np
import pytest

from onnx_frontend import InferenceSession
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
    reference,
)

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SIZES = [(5, 6), (7, 9), (12, 8), (10, 15)]


def scaled(*factors):
    return lambda height, width: [floats(1, 2, height, width), None, Const(f32([1, 1, *factors]))]


def sized(height, width):
    return [floats(1, 2, height, width), None, None, Const(i64([1, 2, 4, 11]))]


def method(mode, transform="half_pixel", **others):
    return {"mode": mode, "coordinate_transformation_mode": transform, **others}


@pytest.mark.parametrize(("transform", "rounding"), list(itertools.product(TRANSFORMS, ROUNDINGS)))
def test_nearest_breaks_ties_as_onnxruntime_does(host, transform, rounding):
    attributes = method("nearest", transform, nearest_mode=rounding)
    check(host, Case("Resize", scaled(0.5, 4), attributes, sizes=[(4, 4), (8, 2), (2, 1), (6, 3)]))


@pytest.mark.parametrize(("transform", "mode"), list(itertools.product(TRANSFORMS, ["linear", "cubic"])))
def test_every_transform(host, transform, mode):
    check(host, Case("Resize", scaled(0.6, 1.7), method(mode, transform), sizes=SIZES, graphs=2, atol=3e-5))
    check(host, Case("Resize", sized, method(mode, transform), sizes=SIZES, graphs=2, atol=3e-5))


@pytest.mark.parametrize("scale", [0.1, 0.7, 0.9, 1 / 3, 1 / 300, 1.1, 2.3, 1 / 41, np.pi])
def test_the_count_is_a_float32_product(host, scale):
    sizes = [n * round(max(10, 1 / scale)) for n in (1, 2, 3, 7, 9, 13)]
    inputs = lambda n: [np.ones((1, n), np.float32), None, Const(f32([1, scale]))]  # noqa: E731
    check(host, Case("Resize", inputs, method("linear"), sizes=sizes))


@cases(
    Case("Resize", scaled(2, 3), method("nearest", "asymmetric", nearest_mode="floor"), sizes=SIZES, graphs=2),
    Case("Resize", sized, method("nearest", "asymmetric", nearest_mode="floor"), sizes=SIZES, graphs=2),
    Case("Resize", sized, method("linear"), sizes=SIZES, graphs=2),
    Case("Resize", scaled(2, 0.75), method("cubic", exclude_outside=1, cubic_coeff_a=-0.5), sizes=SIZES, graphs=2),
    Case("Resize", sized, method("linear", antialias=1), sizes=SIZES, graphs=3),
    Case("Resize", scaled(0.4, 0.5)(10, 12), method("cubic", antialias=1)),
    Case("Resize", [floats(2, 3, 4), None, Const(f32([2, 0.5, 1.5]))], method("linear")),
    Case(
        "Resize",
        [floats(1, 2, 4, 8), None, None, i64([9, 7])],
        {"axes": [3, 2], "keep_aspect_ratio_policy": "not_larger"},
    ),
    Case(
        "Resize",
        [floats(5, 6), f32([0.1, -0.2, 0.8, 1]), None, i64([4, 7])],
        method("linear", "tf_crop_and_resize", extrapolation_value=9.0),
    ),
    Case("Resize", [floats(3, 4), f32([]), f32([2, 1.5])], method("nearest", "tf_half_pixel_for_nn"), opset=11),
    Case("Resize", [floats(1, 1, 5, 4), f32([1, 1, 0.6, 2.5])], opset=10),
    Case("Resize", [floats(1, 1, 3, 4, dtype="f2"), None, f32([1, 1, 2, 2])], method("linear"), rtol=2e-3, atol=2e-3),
    Case("Resize", [integers(-9, 9, 2, 3), None, f32([2, 2])], expected=lambda x, *_: x.repeat(2, 0).repeat(2, 1)),
    Case(
        "Resize", [np.uint8([0, 255]), None, f32([2])], method("cubic"), expected=lambda *_: np.uint8([0, 58, 197, 255])
    ),
    Case(
        "Resize",
        [np.int32([2**30, 2**30 + 4]), None, f32([2])],
        method("linear"),
        expected=lambda x, *_: x[0] + np.int32([0, 1, 3, 4]),
    ),
    Case("Resize", [floats(0, 3), None, f32([1, 2])], method("linear")),
    Case("Resize", [np.arange(40_001, dtype="f4")[None], None, None, i64([1, 50_000])], method("linear")),
    Case("Upsample", [floats(1, 1, 3, 2)], {"scales": [1.0, 1.0, 2.0, 2.5], "mode": "linear"}, opset=7),
    Case("Upsample", [floats(1, 1, 3, 2), f32([1, 1, 1.5, 3])], opset=9),
)
def test_values(context, case):
    check(context, case)


def test_sizes_that_follow_the_input_need_one_graph(context):
    nodes = [
        node("Shape", "x", "shape"),
        node("Mul", "shape factors", "sizes"),
        node("Resize", "x _ _ sizes", "y", mode="linear"),
    ]
    runs = [{"x": floats(1, 2, *size)} for size in SIZES]
    with graphs_built() as built:
        compare(context, model(nodes, runs, "y", {"factors": i64([1, 1, 2, 3])}), runs)
    assert len(built) <= 2


@cases(
    Case("Resize", [floats(2, 2), None, f32([2, 2]), i64([4, 4])], error="both"),
    Case("Resize", [floats(2, 2)], error="must have 2 items"),
    Case("Resize", [floats(2, 2), None, f32([2, 0])], error="positive"),
    Case("Resize", [floats(2, 2), None, f32([2, np.nan])], error="positive"),
    Case("Resize", [floats(2, 2), None, None, i64([2, -1])], error="negative"),
    Case("Resize", [floats(2, 2), None, f32([2, 2])], {"mode": "area"}, error="mode"),
    Case("Resize", [floats(2, 2), None, f32([2, 2])], method("linear", "tf_crop_and_resize"), error="roi"),
)
def test_bad_input(host, case):
    check(host, case)


def resampled(x, length, transform, mode, scale=None):
    """One axis by the specification's formulas in Python's integers, since onnxruntime's coordinates are float32."""
    size, steps = len(x), np.arange(length, dtype=object)
    up, down = scale or (length, size)
    numerators, divisor = {
        "align_corners": (steps * (size - 1), length - 1),
        "asymmetric": (steps * down, up),
        "half_pixel": ((2 * steps + 1) * down - up, 2 * up),
    }[transform]
    whole, fraction = (numerators // divisor).astype(int), (numerators % divisor / divisor).astype(float)
    before, after = (x[np.clip(whole + tap, 0, size - 1)] for tap in (0, 1))
    return np.where(fraction > 0.5, after, before) if mode == "nearest" else f32(before + (after - before) * fraction)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("transform", ["align_corners", "asymmetric", "half_pixel"])
def test_coordinates_are_exact_on_long_axes(gpu, transform, mode):
    case = Case(
        "Resize",
        lambda size, length: [floats(size), None, None, i64([length])],
        method(mode, transform),
        sizes=[(5, 8), (2_880_001, 70_001), (70_001, 99_999)],
        expected=lambda x, _, __, sizes: resampled(x, int(sizes[0]), transform, mode),
        graphs=1,
    )
    check(gpu, case)


METHODS = [
    *(method(mode, transform) for mode, transform in zip(itertools.cycle(["linear", "nearest"]), TRANSFORMS)),
    *(method(mode, "align_corners") for mode in ("linear", "cubic")),
    *(method(mode, antialias=1) for mode in ("linear", "cubic")),
]


@pytest.mark.parametrize("attributes", METHODS, ids=lambda x: "-".join(map(str, x.values())))
@pytest.mark.parametrize("inputs", ["half _ scales", "half _ _ sizes"])
def test_sizes_that_the_algebra_cannot_bound_need_one_graph(context, inputs, attributes):
    pooling = node("MaxPool", "x", "half", kernel_shape=[2, 2], strides=[2, 2])
    constants = {"scales": f32([1, 1, 2, 0.75]), "sizes": i64([1, 2, 7, 11])}
    runs = [{"x": floats(1, 2, *size)} for size in [(9, 12), (16, 31), (14, 26), (21, 17)]]
    with graphs_built() as built:
        proto = model([pooling, node("Resize", inputs, "y", **attributes)], runs, "y", constants)
        compare(context, proto, runs, atol=3e-5)
    assert len(built) == 1


@pytest.mark.parametrize("scale", [np.pi, 1 / 41, 0.7, 1.37, 147 / 160, 0.5])
def test_the_count_is_a_float32_product_at_any_size(host, scale):
    random = np.random.default_rng(0)
    sizes = [int(size) * unit for size in 2 ** random.uniform(1, 14, 40) for unit in (1, 41, 1600)]
    nodes = [node("Expand", "x size", "line"), node("Resize", "line _ scale", "resized"), node("Shape", "resized", "y")]
    runs = [{"x": f32(0), "size": i64([size])} for size in sizes]
    session = InferenceSession(model(nodes, runs, "y", {"scale": f32([scale])}), context=host)
    assert [session.run(None, feeds)[0][0] for feeds in runs] == [int(f32(scale) * f32(size)) for size in sizes]


def test_an_awkward_scale_needs_one_graph(host):
    inputs = lambda n: [floats(1, n), None, Const(f32([1, np.pi]))]  # noqa: E731
    check(host, Case("Resize", inputs, method("linear"), sizes=range(600, 900, 37), graphs=1, atol=1e-3))


@pytest.mark.parametrize("sizes", [[(9, 12)], SIZES], ids=["fixed", "named"])
@pytest.mark.parametrize("attributes", [method("nearest"), method("linear", "align_corners"), method("cubic")])
def test_fed_scales_share_shaders(gpu, attributes, sizes):
    scales = np.random.default_rng(0).uniform(1.3, 4, (12, 2))
    runs = [{"x": floats(1, 2, *size), "s": f32([1, 1, *s])} for s, size in zip(scales, itertools.cycle(sizes))]
    proto = model([node("Resize", "x _ s", "resized", **attributes), node("Tanh", "resized", "y")], runs, "y")
    session, expected = compare(gpu, proto, runs[:2], atol=3e-5), reference(proto)
    shaders = gpu.usage["shaders"]
    for feeds in runs[2:]:
        assert_same(session.run(None, feeds), expected.run(None, feeds), atol=3e-5)
    # The formula of a length decides the order of an index's terms, so a kernel may have a second text.
    assert gpu.usage["shaders"] - shaders <= 2


def test_a_batch_that_is_not_resized_is_not_mixed(context):
    x = floats(2, 2, 3, 3)
    x[1, 1] = np.inf
    runs = [{"x": x, "sizes": i64([2, 2, 5, 4])}]
    session = InferenceSession(model([node("Resize", "x _ _ sizes", "y", mode="linear")], runs, "y"), context=context)
    (y,) = session.run(None, runs[0])
    assert np.isfinite(y[0]).all() and np.isfinite(y[1, 0]).all()


def test_one_axis_may_grow_greatly_while_another_shrinks(context):
    inputs = lambda n: [floats(1, n), None, None, i64([9000, 1])]  # noqa: E731
    check(context, Case("Resize", inputs, method("cubic", "asymmetric"), sizes=[5, 400_000]))
