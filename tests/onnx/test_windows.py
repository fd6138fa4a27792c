"""Convolutions and pools."""

import numpy as np

from tests.onnx.models import Case, Const, cases, check, floats, i64, integers

IMAGES = [(1, 9, 8), (2, 12, 7), (3, 8, 11), (4, 13, 10), (2, 15, 9)]


def weights(*shape, dtype=np.float32):
    return Const(floats(*shape, dtype=dtype))


def images(channels, *rest):
    return lambda batch, height, width: [floats(batch, channels, height, width), *rest]


def causal(x, w, bias, past):
    whole, length = np.concatenate([past, x], 2), x.shape[2]
    y = whole[..., :length] * w[:, :, 0] + whole[..., 3:] * w[:, :, 1] + bias[:, None]
    return [y / (1 + np.exp(-y)), whole[..., length:]]


@cases(
    Case("Conv", [floats(2, 4, 11), weights(6, 2, 3), weights(6)], {"group": 2, "dilations": [2], "pads": [3, 1]}),
    Case("Conv", [floats(1, 2, 4, 5, 6), floats(3, 2, 2, 3, 2)], {"strides": [2, 1, 3], "auto_pad": "VALID"}),
    Case("Conv", images(3, weights(5, 3, 3, 4)), {"strides": [2, 3], "auto_pad": "SAME_LOWER"}, sizes=IMAGES, graphs=2),
    Case("Conv", images(4, weights(8, 1, 3, 3), weights(8)), {"group": 4, "pads": [1] * 4}, sizes=IMAGES, graphs=2),
    Case("Conv", [floats(1, 4, 5, 5, dtype="f2"), weights(4, 4, 3, 3, dtype="f2")], rtol=4e-3, atol=1e-2),
    Case("Conv", [floats(0, 2, 5), weights(3, 2, 2)]),
    Case(
        "ConvTranspose",
        images(4, weights(4, 3, 3, 2), weights(6)),
        {"group": 2, "strides": [2, 3]},
        sizes=IMAGES,
        graphs=2,
    ),
    Case(
        "ConvTranspose",
        [floats(1, 2, 5), weights(2, 3, 3)],
        {"strides": [3], "dilations": [2], "pads": [2, 1], "output_padding": [1]},
    ),
    Case("ConvTranspose", [floats(1, 2, 4, 3), weights(2, 1, 3, 4)], {"strides": [2, 2], "output_shape": [8, 7]}),
    Case(
        "ConvTranspose", [floats(1, 1, 2, 3, 2), weights(1, 2, 3, 3, 3)], {"strides": [2] * 3, "auto_pad": "SAME_UPPER"}
    ),
    Case(
        "Col2Im",
        [floats(2, 12, 12), Const(i64([6, 5])), Const(i64([2, 3]))],
        {"strides": [2, 1], "dilations": [2, 1], "pads": [1, 0, 0, 1]},
    ),
    Case("Col2Im", [floats(2, 400, 6), Const(i64([1300])), Const(i64([400]))], {"strides": [160], "pads": [0, 20]}),
    Case(
        "com.microsoft.NhwcConv",
        [floats(1, 5, 4, 2), weights(3, 1, 2, 2), weights(3)],
        {"kernel_shape": [1, 2]},
        expected=lambda x, w, bias: x[:, :, :-1] @ w[:, 0, 0].T + x[:, :, 1:] @ w[:, 0, 1].T + bias,
    ),
    Case(
        "CausalConvWithState",
        lambda batch, length: [floats(batch, 4, length), weights(4, 1, 2), weights(4), floats(batch, 4, 3, seed=1)],
        {"dilation": 3, "activation": "silu"},
        opset=29,
        outputs=2,
        sizes=[(2, 5), (3, 2), (2, 0)],
        expected=causal,
    ),
    Case(
        "com.microsoft.FusedConv",
        [floats(1, 2, 5, 5), weights(3, 2, 3, 3), weights(3), floats(1, 3, 3, 3)],
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
    ),
)
def test_convolutions(context, case):
    check(context, case)


OVERHANGING = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 1, 0], "ceil_mode": 1}


@cases(
    Case("MaxPool", images(3), OVERHANGING, sizes=IMAGES, graphs=2),
    Case("MaxPool", images(2), OVERHANGING | {"dilations": [2, 1]}, outputs=2, sizes=IMAGES, graphs=2),
    Case("MaxPool", [np.round(floats(2, 2, 4, 3, 5))], {"kernel_shape": [2, 2, 3], "storage_order": 1}, outputs=2),
    Case("MaxPool", [integers(-128, 0, 1, 3, 9, dtype="i1")], {"kernel_shape": [4], "auto_pad": "SAME_UPPER"}),
    Case("AveragePool", images(3), OVERHANGING, sizes=IMAGES, graphs=2),
    Case("AveragePool", images(3), OVERHANGING | {"count_include_pad": 1, "dilations": [1, 2]}, sizes=IMAGES, graphs=2),
    Case(
        "AveragePool",
        [floats(1, 3, 7, 5)],
        {"kernel_shape": [1280, 1280], "strides": [1280, 1280], "ceil_mode": 1},
        expected=lambda x: x.mean((2, 3), keepdims=True),
    ),
    Case("MaxPool", [floats(1, 2, 4)], {"kernel_shape": [5], "pads": [1, 4], "dilations": [2]}),
    Case("AveragePool", [floats(1, 2, 9)], {"kernel_shape": [4], "strides": [2], "auto_pad": "SAME_LOWER"}, opset=7),
    Case(
        "AveragePool",
        [np.full((1, 1, 50, 51), 6e4, "f2")],
        {"kernel_shape": [50, 51]},
        expected=lambda x: x[..., :1, :1],
    ),
    # Inputs shorter than the window by less than a stride have one window, and by more than that none.
    *(
        Case(
            op_type, lambda n: [floats(2, 3, n)], {"kernel_shape": [400], "strides": [160]}, sizes=[900, 399, 200, 561]
        )
        for op_type in ("MaxPool", "AveragePool", "LpPool")
    ),
    Case(
        "AveragePool",
        images(3),
        {"kernel_shape": [1280, 1280], "strides": [1280, 1280], "ceil_mode": 1},
        sizes=IMAGES,
        graphs=2,
        expected=lambda x: x.mean((2, 3), keepdims=True),
    ),
    Case(
        "MaxPool",
        [floats(1, 2, 14)],
        {"kernel_shape": [1], "strides": [5], "auto_pad": "SAME_UPPER"},
        expected=lambda x: x[..., ::5],
    ),
    Case("com.microsoft.NhwcMaxPool", [integers(0, 256, 1, 6, 7, 3, dtype="u1")], OVERHANGING),
    Case("LpPool", [floats(1, 2, 6, 7)], OVERHANGING | {"p": 3}),
    Case("GlobalAveragePool", images(4), sizes=IMAGES, graphs=2),
    Case("GlobalMaxPool", [floats(2, 3, 5, dtype="f2")]),
    Case("GlobalLpPool", [floats(2, 3, 2, 3, 4)], {"p": 1}),
    Case("GlobalLpPool", images(3), {"p": 3}, sizes=[(2, 3, 4), (0, 2, 2), (3, 700, 2)]),
    Case("MaxUnpool", [floats(1, 2, 2), i64([[[1, 2], [4, 7]]])], {"kernel_shape": [2], "strides": [2]}),
)
def test_pools(context, case):
    check(context, case)


@cases(
    Case("Conv", [floats(1, 3, 5), weights(2, 2, 3)], error="filter has shape"),
    Case("Conv", [floats(1, 2, 2), weights(2, 2, 3)], error="does not fit"),
    Case("Conv", [floats(1, 2, 5), weights(2, 2, 3)], {"kernel_shape": [2]}, error="W has shape"),
    Case("Conv", [floats(1, 2, 5), weights(2, 2, 3), weights(1)], error="B has shape"),
    Case("Conv", [floats(1, 2, 5), weights(2, 2, 3)], {"strides": [1, 1]}, error="strides"),
    Case("Conv", [floats(1, 2, 5), weights(2, 2, 3)], {"auto_pad": "SAME"}, error="auto_pad"),
    Case("ConvTranspose", [floats(1, 2, 1), weights(2, 2, 2)], {"pads": [1, 1]}, error="size 0"),
    Case("ConvTranspose", [floats(1, 2, 3), weights(2, 2, 2)], {"output_padding": [1]}, error="output_padding"),
    Case("MaxPool", [floats(1, 2, 5)], error="kernel_shape is missing"),
    Case("AveragePool", [floats(1, 2, 5)], {"kernel_shape": [2], "pads": [-1, 0]}, error="pads"),
    Case("MaxUnpool", [floats(1, 1, 2), i64([[[1, 3]]])], {"kernel_shape": [2]}, error="out of range"),
    Case("Col2Im", [floats(1, 4, 5), Const(i64([3, 3])), Const(i64([2, 2]))], error="input has shape"),
)
def test_bad_input(host, case):
    check(host, case)
