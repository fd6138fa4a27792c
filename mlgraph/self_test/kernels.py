"""Checks of each family of kernel. Their sizes are the least at which a GPU is given that family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mlgraph.builder import MLGraphBuilder
from mlgraph.ir.dtypes import Array
from mlgraph.ir.weights import Weights
from mlgraph.operand import MLOperand
from mlgraph.self_test.check import Check, Outputs

CHECKS: list[Check] = []


def _noise(shape: tuple[int, ...], dtype: str, seed: int = 0) -> Array:
    rng = np.random.default_rng([seed, *shape])
    is_float = dtype.startswith("float")
    return (rng.standard_normal(shape) if is_float else rng.integers(-(2**62), 2**62, shape)).astype(dtype)


def _weights(b: MLGraphBuilder, like: MLOperand, *shape: int) -> MLOperand:
    return b.constant(_noise(shape, like.data_type, 99) / 8)


def _check(
    name: str, *shapes: tuple[int, ...], types: str = "float32", tolerance: float | None = None
) -> Callable[[Callable[..., Outputs]], None]:
    """Add a check for each of the `types`, on random inputs of these shapes."""

    def add(outputs: Callable[..., Outputs]) -> None:
        for dtype in types.split():

            def inputs(dtype: str = dtype) -> list[Array]:
                return [_noise(shape, dtype, seed) for seed, shape in enumerate(shapes)]

            usual = 4e-3 if dtype == "float16" else 2e-5
            CHECKS.append(Check(f"{name}, {dtype}", outputs, inputs, tolerance or usual, has_sums=True))

    return add


@_check("broadcasts and views", (3, 5, 7), (5, 1), types="float32 uint8")
def _(b: MLGraphBuilder, x: MLOperand, y: MLOperand) -> Outputs:
    return {"padded": b.pad(x + y, [0, 1, 2], [1, 0, 3], value=2), "joined": b.concat([x, x[:, ::-1] * y], 2)}


@_check("transposes", (131, 203), types="float16")
def _(b: MLGraphBuilder, x: MLOperand) -> Outputs:
    return {"transposed": x.T}


@_check("matmul", (300, 136), (136, 264), (9, 1100), types="float32 float16")
def _(b: MLGraphBuilder, x: MLOperand, y: MLOperand, deep: MLOperand) -> Outputs:
    return {"tiles": b.relu(x @ y + _weights(b, x, 264)), "split sums": deep @ _weights(b, x, 1100, 23)}


@_check("matrix times vector", (1, 512), types="float32 float16")
def _(b: MLGraphBuilder, x: MLOperand) -> Outputs:
    return {"product": b.ext.rms_norm(x) @ _weights(b, x, 512, 96)}


@_check("matmul", (70, 132), (132, 40), types="int8")
def _(b: MLGraphBuilder, x: MLOperand, y: MLOperand) -> Outputs:
    return {"product": b.ext.matmul_integer(b.ext.bitcast(x, "uint8"), y)}


def _four_bit_weights(b: MLGraphBuilder, like: MLOperand, depth: int, columns: int) -> MLOperand:
    levels = b.ext.weights(Weights(_noise((columns * depth // 2,), "uint8"), "uint4", [columns, depth]))
    scales = b.ext.reindex(_weights(b, like, columns, depth // 32), [depth, columns], lambda k, n: (n, k // 32))
    return b.ext.dequantize(b.transpose(levels), scales, zero_point=b.constant(like.data_type, 8))


@_check("4-bit weights", (1, 1024), (40, 1024), types="float16")
def _(b: MLGraphBuilder, token: MLOperand, prompt: MLOperand) -> Outputs:
    weights = _four_bit_weights(b, token, 1024, 640)
    return {"token": token @ weights, "prompt": prompt @ weights}


@_check("4-bit weights times 8-bit activations", (256, 2048), tolerance=2e-2)
def _(b: MLGraphBuilder, x: MLOperand) -> Outputs:
    return {"product": b.ext.matmul_low_precision(x, _four_bit_weights(b, x, 2048, 2048))}


@_check("convolution", (2, 8, 15, 13), types="float32 float16")
def _(b: MLGraphBuilder, x: MLOperand) -> Outputs:
    return {"dense": b.conv2d(x, _weights(b, x, 40, 8, 3, 3), padding=[1] * 4, bias=_weights(b, x, 40))}


@_check("depthwise convolution and pooling", (2, 8, 15, 16))
def _(b: MLGraphBuilder, x: MLOperand) -> Outputs:
    return {
        "depthwise": b.conv2d(x, _weights(b, x, 8, 1, 5, 5), padding=[2] * 4, groups=8),
        "pooled": b.max_pool2d(x, window_dimensions=[3, 3], strides=[2, 2], padding=[1] * 4),
    }


@_check("attention", (1, 4, 130, 64), (1, 2, 130, 64), (1, 2, 130, 64), types="float32 float16")
def _(b: MLGraphBuilder, q: MLOperand, k: MLOperand, v: MLOperand) -> Outputs:
    return {"causal": b.ext.attention(q, k, v, window=(None, 0))}


@_check("attention of one query", (1, 4, 1, 32), (1, 2, 1100, 32), (1, 2, 1100, 32), types="float16")
def _(b: MLGraphBuilder, q: MLOperand, k: MLOperand, v: MLOperand) -> Outputs:
    return {"attended": b.ext.attention(q, k, v)}


@_check("a cache that is written in place", (1, 2, 100, 16), (1, 2, 1, 16), (1, 2, 100, 6), types="float16")
def _(b: MLGraphBuilder, cache: MLOperand, token: MLOperand, other: MLOperand) -> Outputs:
    start = b.constant("int32", 70)
    keys = b.ext.update(cache, token, axis=2, start=start)
    written = b.ext.update(other, token[..., :6], axis=2, start=start)
    return {"attended": b.ext.attention(token, keys, keys), "written": written + 1}


@_check("softmax and layer norm", (5, 301), types="float32 float16")
def _(b: MLGraphBuilder, x: MLOperand) -> Outputs:
    return {"softmax": b.softmax(x, 1), "norm": b.layer_normalization(x * 100)}


@_check("reductions", (3, 9001), (700, 12), types="float32 int64")
def _(b: MLGraphBuilder, x: MLOperand, y: MLOperand) -> Outputs:
    return {"sums": b.reduce_sum(x, axes=[1]), "least": b.reduce_min(y, axes=[0]), "best": b.arg_max(x, 1)}


@_check("running sums", (2, 5000), types="float32 int32")
def _(b: MLGraphBuilder, x: MLOperand) -> Outputs:
    return {"sums": b.cumulative_sum(x, 1)}


@_check("sorting", (2, 5000))
def _(b: MLGraphBuilder, x: MLOperand) -> Outputs:
    return {"order": b.ext.arg_sort(x, 1), "best": b.ext.top_k(x[0], 5, 0)[1]}


@_check("gathers and scatters", (50, 8), (300, 8), types="int32")
def _(b: MLGraphBuilder, x: MLOperand, updates: MLOperand) -> Outputs:
    rows = b.ext.apply("bit_and", updates[:, :1], b.constant("int32", 31))
    return {
        "gathered": b.gather(x, rows),
        "added": b.ext.scatter(x, updates, lambda _, column: (rows, column), combiner="add"),
        "replaced": b.ext.scatter(x, updates, lambda _, column: (rows, column)),
    }


@_check("recurrent layers", (7, 3, 16))
def _(b: MLGraphBuilder, x: MLOperand) -> Outputs:
    states = b.lstm(x, _weights(b, x, 1, 128, 16), _weights(b, x, 1, 128, 32), 7, 32, return_sequence=True)
    return {"lstm": states[2]}


@_check("loops", (40, 40))
def _(b: MLGraphBuilder, x: MLOperand) -> Outputs:
    def advance(state: MLOperand, _: Any) -> MLOperand:
        return b.tanh(state.T @ state / 40 + x)

    return {"states": b.ext.repeat(x, 3, advance)}
