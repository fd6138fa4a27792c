"""Normalisations, with those that onnxruntime fuses."""

import numpy as np

from tests.onnx.models import Case, Const, cases, check, floats, integers

SIZES = [(1, 3), (2, 5), (4, 7), (3, 2)]
HALF = {"rtol": 4e-3, "atol": 4e-3}


def vectors(count, *shape, dtype=np.float32):
    return [Const(abs(floats(*shape, dtype=dtype, seed=seed))) for seed in range(count)]


def tokens(*rest):
    return lambda batch, length: [floats(batch, length, 12), *rest]


def with_skip(*rest):
    return lambda batch, length: [floats(batch, length, 12), floats(1, length, 12, seed=1), *rest]


def ids(high, *shape):
    return integers(0, high, *shape, dtype=np.int32)


def rms(x, scale):
    x = x.astype(np.float64)
    return (x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-12) * scale).astype(scale.dtype)


def per_group(x, scale, bias):
    groups = x.reshape(len(x), len(scale), -1)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + np.float32(1e-5))
    return (standard * scale[:, None] + bias[:, None]).reshape(x.shape)


def skip_group_norm(x, gamma, beta, skip, bias):
    total = x + skip[:, None, None] + bias
    y = np.moveaxis(per_group(np.moveaxis(total, -1, 1), np.ones(2, "f4"), np.zeros(2, "f4")), 1, -1) * gamma + beta
    return [y / (1 + np.exp(-y)), total]


def embedding(words):
    tables = [Const(floats(rows, 8)) for rows in (9, 6, 2)]
    return [words, ids(2, 2, 4), *tables, *vectors(2, 8), np.tri(2, 4, 1, dtype=np.int32)]


@cases(
    Case("LayerNormalization", tokens(*vectors(2, 12)), outputs=3, sizes=SIZES, graphs=2),
    Case("LayerNormalization", [floats(2, 3, 5), floats(3, 5)], {"axis": 1, "epsilon": 0.1}),
    Case("LayerNormalization", [floats(2, 5), floats(5)], opset=11),
    Case("LayerNormalization", [900 * floats(3, 16, dtype="f2"), *vectors(2, 16, dtype="f2")], outputs=3, **HALF),
    Case("RMSNormalization", tokens(*vectors(1, 12)), opset=23, sizes=SIZES, graphs=2),
    Case("RMSNormalization", [floats(2, 5), floats(5)], {"stash_type": 11, "epsilon": 1e-12}, opset=23, expected=rms),
    Case(
        "SimplifiedLayerNormalization",
        [np.array([[900, -700], [0, 0]], "f2"), np.ones(2, "f2")],
        {"epsilon": 1e-12},
        expected=rms,
        **HALF,
    ),
    Case("SimplifiedLayerNormalization", [floats(2, 3, 4), floats(4)], outputs=2),
    Case("InstanceNormalization", lambda *size: [floats(size[0], 3, size[1]), *vectors(2, 3)], sizes=SIZES, graphs=2),
    Case("GroupNormalization", [floats(2, 6, 3, 4), *vectors(2, 6)], {"num_groups": 3}),
    Case("GroupNormalization", [floats(2, 6, 5), *vectors(2, 2)], {"num_groups": 2}, opset=18, expected=per_group),
    Case("BatchNormalization", lambda *size: [floats(size[0], 3, size[1]), *vectors(4, 3)], sizes=SIZES, graphs=2),
    Case("BatchNormalization", [floats(2, 3, 4), *vectors(4, 3, 4)], {"spatial": 0}, opset=7),
    Case("BatchNormalization", [floats(4, 3, 2), *vectors(4, 3)], {"training_mode": 1, "momentum": 0.7}, outputs=3),
    Case("LRN", [9 * floats(2, 6, 3, 2)], {"size": 3, "alpha": 0.1, "beta": 0.6, "bias": 2.0}),
    Case("LpNormalization", [floats(3, 4) * np.float32([[1], [0], [2]])], {"p": 1}),
    Case("LpNormalization", [np.float32([[3e30, 4e30]])], expected=lambda x: np.float32([[0.6, 0.8]])),
    Case("MeanVarianceNormalization", [floats(2, 3, 4, 2)]),
    Case("com.microsoft.SkipLayerNormalization", with_skip(*vectors(3, 12)), outputs=4, sizes=SIZES, graphs=2),
    Case(
        "com.microsoft.SkipSimplifiedLayerNormalization", with_skip(*vectors(2, 12)), outputs=4, sizes=SIZES, graphs=2
    ),
    Case("com.microsoft.EmbedLayerNormalization", embedding(ids(9, 2, 4)), outputs=3),
    Case(
        "com.microsoft.GroupNorm",
        [900 * floats(2, 3, 2, 4, dtype="f2"), *vectors(2, 3)],
        {"groups": 3, "activation": 0, "channels_last": 0},
        expected=lambda x, gamma, beta: per_group(x.astype("f4"), gamma, beta).astype("f2"),
        **HALF,
    ),
    Case(
        "com.microsoft.SkipGroupNorm",
        [floats(2, 3, 2, 6), *vectors(2, 6), floats(2, 6), floats(6)],
        {"groups": 2, "activation": 1},
        outputs=2,
        expected=skip_group_norm,
    ),
)
def test_values(context, case):
    check(context, case)


@cases(
    Case("LayerNormalization", [floats(2, 3), floats(3)], {"axis": 2}, error="axis 2"),
    Case("LayerNormalization", [floats(1, 3), floats(2, 3)], error="broadcast with the scale"),
    Case("GroupNormalization", [floats(1, 4, 2), *vectors(2, 4)], {"num_groups": 3}, error="num_groups"),
    Case("BatchNormalization", [floats(2, 3), *vectors(4, 2)], error="scale has shape"),
    Case("LpNormalization", [floats(2)], {"p": 3}, error="p is 3"),
    Case("com.microsoft.SkipLayerNormalization", [floats(1, 2, 3), floats(1, 2, 3)], error="gamma is missing"),
    Case("com.microsoft.EmbedLayerNormalization", embedding(ids(9, 2, 4) + 9), error="word_embedding is out of range"),
)
def test_bad_input(host, case):
    check(host, case)
