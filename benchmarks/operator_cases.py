"""A case for each family of operators. Letters in a shape are the axes that differ between small and large."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

FLOATS = ("float32", "float16")
NUMBERS = (*FLOATS, "int8")
SIZES = {
    "small": {"n": 4096, "r": 16, "s": 64, "t": 64, "b": 1, "h": 16, "w": 16},
    "large": {"n": 2**24, "r": 16384, "s": 4096, "t": 4096, "b": 16, "h": 128, "w": 128},
}

Shape = Sequence[int | str]
_LINE, _ROWS, _SQUARE, _IMAGES = ("n",), ("r", 1024), ("s", "t"), ("b", 64, "h", "w")
_SAME = [1, 1, 1, 1]


class Input(NamedTuple):
    """One that does not have the case's data type: random whole numbers below `limit`."""

    shape: Shape
    limit: int | str
    data_type: str = "int32"


class Case(NamedTuple):
    # From the builder and the inputs to the result.
    function: Callable[..., Any]
    inputs: Sequence[Shape | Input]
    types: Sequence[str] = NUMBERS
    # The multiplications and additions that it needs, given the sizes.
    flops: Callable[[Mapping[str, int]], int] = lambda _: 0


def _convolution(filter: Sequence[int], groups: int = 1) -> Case:
    outputs, inputs, side, _ = filter

    def function(b: Any, x: Any, weights: Any) -> Any:
        return b.conv2d(x, weights, padding=[side // 2] * 4, groups=groups)

    return Case(function, [_IMAGES, filter], FLOATS, lambda n: 2 * _pixels(n) * outputs * inputs * side * side)


def _pixels(sizes: Mapping[str, int]) -> int:
    return sizes["b"] * sizes["h"] * sizes["w"]


def _product(b: Any, x: Any, y: Any) -> Any:
    return x @ y if x.data_type in FLOATS else b.ext.matmul_integer(x, y)


def _pixel_shuffle(b: Any, x: Any) -> Any:
    batch, _, height, width = x.shape
    cells = x.reshape(batch, 16, 2, 2, height, width).transpose(0, 1, 4, 2, 5, 3)
    return cells.reshape(batch, 16, 2 * height, 2 * width)


def _recurrent(name: str, gates: int) -> Case:
    def function(b: Any, x: Any, weights: Any, recurrence: Any) -> Any:
        return getattr(b, name)(x, weights, recurrence, x.shape[0], 128)[0]

    weights = (1, gates * 128, 128)
    return Case(function, [("h", "b", 128), weights, weights], FLOATS, lambda n: 4 * n["h"] * n["b"] * gates * 128**2)


def _scatter_rows(combiner: str | None) -> Case:
    def function(b: Any, x: Any, updates: Any, at: Any) -> Any:
        return b.ext.scatter(x, updates, lambda _, column: (at, column), combiner=combiner)

    return Case(function, [("s", 1024), _ROWS, Input(("r", 1), "s")])


def _quantize(b: Any, x: Any) -> Any:
    return b.quantize_linear(x, b.constant(x.data_type, 0.1).reshape(1, 1), b.constant("int8", 3).reshape(1, 1))


def _dequantize(b: Any, x: Any, scales: Any) -> Any:
    return b.dequantize_linear(x, scales, b.expand(b.constant("int8", 3), scales.shape))


CASES = {
    "add": Case(lambda b, x, y: x + y, [_LINE, _LINE]),
    "add a channel's bias": Case(lambda b, x, y: x + y, [_IMAGES, (64, 1, 1)]),
    "outer product": Case(lambda b, x, y: x * y, [("s", 1), ("t",)]),
    "divide": Case(lambda b, x, y: x / y, [_LINE, _LINE]),
    "compare": Case(lambda b, x, y: x < y, [_LINE, _LINE]),
    "where": Case(lambda b, c, x, y: b.where(c, x, y), [Input(_LINE, 2, "uint8"), _LINE, _LINE]),
    "cast": Case(lambda b, x: b.cast(x, "int32"), [_LINE]),
    "gelu": Case(lambda b, x: b.gelu(x), [_LINE], FLOATS),
    "tanh": Case(lambda b, x: b.tanh(x), [_LINE], FLOATS),
    "log": Case(lambda b, x: b.log(abs(x)), [_LINE], FLOATS),
    "sin": Case(lambda b, x: b.sin(x), [_LINE], FLOATS),
    "power": Case(lambda b, x: abs(x) ** 2.2, [_LINE], FLOATS),
    "quantize": Case(_quantize, [_ROWS], FLOATS),
    "dequantize": Case(_dequantize, [Input(_ROWS, 100, "int8"), ("r", 32)], FLOATS),
    "transpose": Case(lambda b, x: x.T, [_SQUARE]),
    "to channels last": Case(lambda b, x: x.transpose(0, 2, 3, 1), [_IMAGES]),
    "to channels first": Case(lambda b, x: x.transpose(0, 3, 1, 2), [("b", "h", "w", 64)]),
    "split heads": Case(lambda b, x: x.transpose(1, 0, 2), [("r", 16, 64)]),
    "pixel shuffle": Case(_pixel_shuffle, [_IMAGES]),
    "concat": Case(lambda b, x, y: b.concat([x, y], 1), [_IMAGES, ("b", 3, "h", "w")]),
    "slice": Case(lambda b, x: x[:, :, 1:, 1:], [_IMAGES]),
    "reverse": Case(lambda b, x: x[:, ::-1], [_SQUARE]),
    "pad": Case(lambda b, x: b.pad(x, [0, 0, 1, 1], [0, 0, 1, 1]), [_IMAGES]),
    "pad by reflection": Case(lambda b, x: b.pad(x, [0, 0, 3, 3], [0, 0, 3, 3], mode="reflection"), [_IMAGES]),
    "tile": Case(lambda b, x: b.tile(x, [2, 4]), [("r", 128)]),
    "triangular": Case(lambda b, x: b.triangular(x), [_SQUARE]),
    "gather rows": Case(lambda b, x, at: b.gather(x, at), [_ROWS, Input(("r",), "r")]),
    "gather columns": Case(lambda b, x, at: b.gather(x, at, axis=1), [_SQUARE, Input(("t",), "t")]),
    "gather elements": Case(lambda b, x, at: b.gather_elements(x, at, axis=1), [_ROWS, Input(_ROWS, 1024)]),
    "scatter rows": _scatter_rows(None),
    "scatter rows, adding": _scatter_rows("add"),
    "scatter elements": Case(
        lambda b, x, at, updates: b.scatter_elements(x, at, updates, axis=1), [_ROWS, Input(_ROWS, 1024), _ROWS]
    ),
    "sum": Case(lambda b, x: b.ext.reduce(x, "add", [0]), [_LINE]),
    "max of rows": Case(lambda b, x: x.max(1), [_ROWS]),
    "max of columns": Case(lambda b, x: x.max(0), [_ROWS]),
    "argmax of rows": Case(lambda b, x: b.arg_max(x, 1), [_ROWS]),
    "argmax of channels": Case(lambda b, x: b.arg_max(x, 1), [_IMAGES]),
    "softmax of rows": Case(lambda b, x: b.softmax(x, 1), [_SQUARE], FLOATS),
    "softmax of channels": Case(lambda b, x: b.softmax(x, 1), [_IMAGES], FLOATS),
    "layer norm": Case(lambda b, x: b.layer_normalization(x), [_ROWS], FLOATS),
    "instance norm": Case(lambda b, x: b.instance_normalization(x), [_IMAGES], FLOATS),
    "cumsum": Case(lambda b, x: b.ext.scan(x, "add", 0), [_LINE]),
    "cumsum of rows": Case(lambda b, x: b.ext.scan(x, "add", 1), [_ROWS]),
    "cumsum of columns": Case(lambda b, x: b.ext.scan(x, "add", 0), [_ROWS]),
    "sort": Case(lambda b, x: b.ext.arg_sort(x, 0), [_LINE]),
    "sort rows": Case(lambda b, x: b.ext.arg_sort(x, 1), [_ROWS]),
    "top 100": Case(lambda b, x: b.ext.top_k(x, 100, 0)[0], [_LINE]),
    "top 5 of rows": Case(lambda b, x: b.ext.top_k(x, 5, 1)[0], [_ROWS]),
    "max pool": Case(lambda b, x: b.max_pool2d(x, window_dimensions=[3, 3], strides=[2, 2], padding=_SAME), [_IMAGES]),
    "average pool": Case(lambda b, x: b.average_pool2d(x, window_dimensions=[3, 3], padding=_SAME), [_IMAGES], FLOATS),
    "resize, nearest": Case(lambda b, x: b.resample2d(x, scales=[2, 2]), [("b", 16, "h", "w")]),
    "resize, linear": Case(lambda b, x: b.resample2d(x, mode="linear", scales=[2, 2]), [("b", 16, "h", "w")], FLOATS),
    "conv 3x3": _convolution((64, 64, 3, 3)),
    "conv 1x1": _convolution((64, 64, 1, 1)),
    "conv to 3 channels": _convolution((3, 64, 3, 3)),
    "depthwise conv": _convolution((64, 1, 3, 3), groups=64),
    "conv transpose": Case(
        lambda b, x, weights: b.conv_transpose2d(x, weights, strides=[2, 2], padding=_SAME),
        [_IMAGES, (64, 16, 4, 4)],
        FLOATS,
        lambda n: 2 * _pixels(n) * 64 * 16 * 16,
    ),
    "matmul": Case(_product, [_ROWS, (1024, 1024)], flops=lambda n: 2 * n["r"] * 1024**2),
    "matrix times vector": Case(_product, [_SQUARE, ("t", 1)]),
    "attention": Case(
        lambda b, q, k, v: b.ext.attention(q, k, v),
        [(1, 8, "s", 64)] * 3,
        FLOATS,
        lambda n: 4 * 8 * n["s"] ** 2 * 64,
    ),
    "gru": _recurrent("gru", 3),
    "lstm": _recurrent("lstm", 4),
}
