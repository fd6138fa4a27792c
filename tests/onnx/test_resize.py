"""Resize and Upsample."""

import itertools

import numpy as np
import pytest

from tests.onnx.models import Case, Const, cases, check, compare, f32, floats, graphs_built, i64, integers, model, node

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
