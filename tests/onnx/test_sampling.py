"""Operators that read images at coordinates that are data."""

import itertools

import numpy as np
import pytest

from onnx_frontend import InferenceSession
from tests.devices import context_like
from tests.onnx.models import Case, Const, cases, check, f32, floats, i64, model, node

ROIS = f32([[0, 0, 9, 7], [2.3, 1.1, 4.9, 6.2], [-6, -3, 25, 30], [5, 5, 5, 5], [7, 6, 3, 2], [1, 0, 7, 6]])
BINS = {"output_height": 2, "output_width": 3}


def warped(batch, height, width):
    return [floats(batch, 2, height, width), 1.5 * floats(batch, 3, 4, 2)]


def regions(count):
    return [floats(2, 3, 8, 10), ROIS[:count], i64([0, 1, 1, 0, 1, 0])[:count]]


@pytest.mark.parametrize(
    ("mode", "padding", "aligned"),
    list(itertools.product(["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1])),
)
def test_every_kind_of_grid_sample(host, mode, padding, aligned):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    check(host, Case("GridSample", warped, attributes, sizes=[(1, 4, 5), (2, 3, 6), (3, 7, 2)], graphs=2))


@cases(
    Case("GridSample", warped, {"mode": "bilinear"}, opset=16, sizes=[(1, 4, 5), (2, 3, 6), (3, 7, 2)], graphs=2),
    Case("GridSample", warped(1, 4, 5), {"mode": "cubic", "padding_mode": "reflection"}),
    Case("GridSample", [floats(1, 2, 3, 4, 2), floats(1, 2, 2, 3, 3)], {"padding_mode": "border"}),
    Case(
        "GridSample",
        [floats(1, 1, 2, 2), f32([[[[1e30, 0], [0, -1e30]]]])],
        expected=lambda *_: np.zeros((1, 1, 1, 2), "f4"),
    ),
    Case("AffineGrid", [floats(2, 2, 3), i64([2, 1, 3, 4])]),
    Case("AffineGrid", [floats(1, 3, 4), Const(i64([1, 1, 2, 3, 4]))], {"align_corners": 1}),
    Case("RoiAlign", regions, BINS, sizes=[2, 6, 0, 5]),
    Case("RoiAlign", regions(6), BINS | {"sampling_ratio": 2, "spatial_scale": 0.5}, opset=10),
    Case("RoiAlign", regions(6), BINS | {"mode": "max"}),
    Case(
        "MaxRoiPool",
        [floats(2, 3, 8, 10), np.c_[f32([0, 1, 1, 0, 1, 0]), ROIS]],
        {"pooled_shape": [2, 4], "spatial_scale": 0.5},
    ),
    Case(
        "DeformConv",
        [floats(2, 4, 5, 6), Const(floats(6, 2, 2, 3)), floats(2, 24, 3, 4), floats(6), floats(2, 12, 3, 4)],
        {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 1, 1, 1], "dilations": [1, 2]},
    ),
)
def test_values(context, case):
    check(context, case)


@cases(
    Case("GridSample", [floats(1, 1, 2, 2), floats(1, 2, 2, 3)], error="grid has shape"),
    Case("GridSample", warped(1, 2, 2), {"mode": "bilinear"}, error="mode"),
    Case("AffineGrid", [floats(1, 2, 3), i64([1, 2, 3])], error="4 or 5"),
    Case("RoiAlign", [floats(1, 1, 4, 4), ROIS[:1], i64([1])], error="batch index is out of range"),
    Case("DeformConv", [floats(1, 1, 3, 3), floats(1, 1, 2, 2), floats(1, 4, 2, 2)], error="offset has shape"),
)
def test_bad_input(host, case):
    check(host, case)


@pytest.mark.parametrize(
    ("case", "most"),
    [
        (Case("GridSample", warped(2, 4, 5)), 1),
        (Case("GridSample", warped(2, 4, 5), {"mode": "cubic", "padding_mode": "reflection"}), 1),
        (Case("RoiAlign", regions(6), BINS | {"sampling_ratio": 2}), 2),  # the second checks the batch indices
    ],
)
def test_the_arithmetic_on_coordinates_fuses_with_the_samples(gpu, case, most):
    feeds = {f"x{k}": x for k, x in enumerate(case.inputs)}
    proto = model([node(case.op_type, " ".join(feeds), "y", **case.attributes or {})], [feeds], "y")
    assert len(InferenceSession(proto, context=context_like("small GPU")).kernels(feeds)) <= most
