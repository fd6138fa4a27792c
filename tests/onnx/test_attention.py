"""Attention, rotary embeddings, and the other layers that onnxruntime fuses in transformers."""

import math

import numpy as np

from tests.onnx.models import Case, Const, cases, check, f32, floats, i64, integers

SIZES = [(2, 3, 5), (3, 4, 7), (4, 2, 6), (2, 5, 9)]
TABLES = [Const(floats(16, 4, seed=seed)) for seed in (1, 2)]


def heads(batch, queries, keys, dtype=np.float32):
    """Four heads of queries share two of keys."""
    return [
        floats(batch, 4, queries, 8, dtype=dtype),
        floats(batch, 2, keys, 8, dtype=dtype),
        floats(batch, 2, keys, 4, dtype=dtype),
    ]


def merged(batch, queries, keys):
    return [floats(batch, length, 16, seed=seed) for seed, length in enumerate((queries, keys, keys))]


def pasts(batch, length):
    return [floats(batch, 2, length, 8, seed=seed) for seed in (3, 4)]


def flags(*shape):
    return integers(0, 3, *shape, dtype=np.int32).clip(0, 1)


def projecting(batch, length, width=48):
    return [floats(batch, length, 12), Const(floats(12, width) / 3), Const(floats(width))]


def windowed(query, key, value):
    scores = query @ key.repeat(2, 1).swapaxes(2, 3) / np.float32(math.sqrt(8))
    weights = np.triu(np.tril(np.exp(scores), 2), -1)
    return np.nan_to_num(weights / weights.sum(3, keepdims=True)) @ value.repeat(2, 1)


@cases(
    Case("Attention", heads, {"is_causal": 1}, opset=23, sizes=SIZES, graphs=2),
    Case(
        "Attention",
        lambda b, q, k: [*merged(b, q, q), floats(q, q + k), *pasts(b, k)],
        {"q_num_heads": 2, "kv_num_heads": 2, "softcap": 2.0, "scale": 0.5},
        opset=23,
        outputs=3,
        sizes=SIZES,
        graphs=2,
    ),
    Case("Attention", [*heads(2, 3, 4), np.tri(3, 4, -1, dtype=bool)], opset=23),
    Case("Attention", [*heads(2, 2, 6), None, None, None, i64([3, 6])], {"is_causal": 1}, opset=24),
    Case("Attention", heads(1, 6, 3), {"left_window_size": 1, "right_window_size": 2}, opset=25, expected=windowed),
    Case("Attention", heads(1, 3, 5, np.float16), opset=23, rtol=4e-3, atol=4e-3),
    Case(
        "Attention",
        [np.full((1, 1, 1, 2), np.nan, "f4"), floats(1, 1, 2, 2), floats(1, 1, 2, 2), np.ones((1, 2), bool)],
        opset=23,
        expected=lambda query, *_: query,
    ),
    Case(
        "RotaryEmbedding",
        lambda b, s, _: [floats(b, 2, s, 8), *TABLES, integers(0, 16, b, s)],
        opset=23,
        sizes=SIZES,
        graphs=2,
    ),
    Case(
        "RotaryEmbedding",
        [floats(2, 3, 24), floats(2, 3, 4), floats(2, 3, 4, seed=1)],
        {"num_heads": 2, "interleaved": 1, "rotary_embedding_dim": 8},
        opset=23,
    ),
    Case("com.microsoft.RotaryEmbedding", [floats(2, 3, 16), i64([5]), *TABLES]),
    Case(
        "com.microsoft.Attention",
        lambda b, s, _: [*projecting(b, s), flags(b, s)],
        {"num_heads": 2},
        sizes=SIZES,
        graphs=2,
        atol=2e-3,
    ),
    Case(
        "com.microsoft.MultiHeadAttention",
        lambda b, q, k: [*merged(b, q, k), Const(floats(48)), None, floats(1, 2, q, k)],
        {"num_heads": 2},
        sizes=SIZES,
        graphs=2,
    ),
)
def test_values(context, case):
    check(context, case)


@cases(
    Case("Attention", [*heads(1, 2, 3), floats(2, 3)], {"qk_matmul_output_mode": 3, "softmax_precision": 11}, opset=23),
    Case(
        "com.microsoft.RotaryEmbedding",
        [floats(2, 2, 3, 12), integers(0, 16, 2, 3), *TABLES],
        {"interleaved": 1, "rotary_embedding_dim": 8, "num_heads": 2},
    ),
    Case(
        "com.microsoft.Attention",
        [*projecting(2, 4, 40), np.int32([4, 2]), None, floats(2, 1, 4, 4)],
        {"num_heads": 2, "qkv_hidden_sizes": [16, 16, 8]},
    ),
    Case(
        "com.microsoft.Attention",
        [*projecting(2, 4), np.int32([4, 3, 1, 0])],
        {"num_heads": 2, "mask_filter_value": -3.0},
    ),
    Case(
        "com.microsoft.Attention",
        [*projecting(2, 3), None, floats(2, 2, 2, 5, 8)],
        {"num_heads": 2, "unidirectional": 1, "scale": 0.2},
        outputs=2,
    ),
    Case(
        "com.microsoft.MultiHeadAttention",
        [*merged(2, 3, 3), None, None, None, *pasts(2, 4)],
        {"num_heads": 2, "unidirectional": 1},
        outputs=3,
    ),
    Case(
        "com.microsoft.MultiHeadAttention",
        [*merged(2, 3, 5), None, flags(2, 3, 5)],
        {"num_heads": 2, "mask_filter_value": -30.0},
    ),
    Case(
        "com.microsoft.MultiHeadAttention",
        [floats(2, 3, 16), *pasts(2, 4), floats(48), np.int32([2, 4])],
        {"num_heads": 2},
    ),
    Case(
        "com.microsoft.MultiHeadAttention",
        [floats(2, 1, 2, 3, 4)],
        {"num_heads": 2},
        expected=lambda x: x[:, :, :, 2].reshape(2, 1, 8),
    ),
)
def test_forms(host, case):
    check(host, case)


def split_gelu(x, bias):
    values, gates = np.split(x + bias, 2, -1)
    return values * gates * (1 + np.vectorize(math.erf, "f")(gates / math.sqrt(2))) / 2


@cases(
    Case("com.microsoft.Gelu", [3 * floats(3, 8)]),
    Case("com.microsoft.BiasGelu", [floats(2, 3, 8), floats(8)]),
    Case("com.microsoft.FastGelu", [f32([[0, 0.3, -2, 9, -45, 3e4, -1e9]]), floats(7)]),
    Case("com.microsoft.QuickGelu", [floats(9, dtype="f2")], {"alpha": 1.0}, rtol=2e-3),
    Case("com.microsoft.BiasSplitGelu", [floats(2, 3, 8), floats(8)], expected=split_gelu),
    Case(
        "com.microsoft.BiasAdd",
        [floats(2, 3, 8), floats(8), floats(2, 3, 8, seed=1)],
        expected=lambda x, b, s: x + b + s,
    ),
    Case(
        "com.microsoft.FusedMatMul",
        [floats(3, 2, 4), floats(2, 5, 3)],
        {"transBatchA": 1, "transA": 1, "transB": 1, "alpha": 0.5},
    ),
    Case(
        "com.microsoft.FusedGemm",
        [floats(3, 4), floats(5, 4), floats(5)],
        {"transB": 1, "beta": 2.0, "activation": "HardSigmoid", "activation_alpha": 0.1, "activation_beta": 0.3},
    ),
)
def test_fused_layers(context, case):
    check(context, case)


@cases(
    Case("Attention", [floats(1, 3, 2, 8), *heads(1, 2, 2)[1:]], opset=23, error="do not divide 3 heads"),
    Case("Attention", heads(1, 2, 2), {"scale": 0.0}, opset=23, error="scale is 0"),
    Case("Attention", merged(1, 2, 2), opset=23, error="q_num_heads is missing"),
    Case("Attention", [*heads(1, 2, 2), floats(2, 3)], opset=23, error="attn_mask is longer"),
    Case("Attention", [*heads(1, 2, 2), None, floats(1, 2, 1, 8)], opset=23, error="together"),
    Case(
        "RotaryEmbedding",
        [floats(1, 1, 1, 8), *TABLES, i64([[16]])],
        opset=23,
        error="position in cos_cache is out of range",
    ),
    Case("RotaryEmbedding", [floats(1, 1, 1, 12), *TABLES, i64([[0]])], opset=23, error="half of 12"),
    Case(
        "com.microsoft.Attention",
        projecting(1, 2),
        {"num_heads": 2, "do_rotary": 1},
        error="do_rotary = 1 is not supported",
    ),
    Case(
        "com.microsoft.Attention", projecting(1, 2), {"num_heads": 2, "softcap": 1.0}, error="softcap is not supported"
    ),
    Case("com.microsoft.MultiHeadAttention", merged(1, 2, 2), {"num_heads": 3}, error="3 heads do not divide"),
    Case(
        "com.microsoft.MultiHeadAttention",
        [*merged(1, 2, 2), *[None] * 7, np.int32([1])],
        {"num_heads": 2},
        error="input at position 10 is not supported",
    ),
)
def test_bad_input(host, case):
    check(host, case)
