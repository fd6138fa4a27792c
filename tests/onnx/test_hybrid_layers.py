"""Linear attention, causal convolution, their gates, and the rotary embedding of models that also see images."""

import numpy as np
import pytest

from tests.onnx.models import Case, Const, cases, check, floats, integers

LINEAR, CONV, ROTARY = (f"com.microsoft.{x}" for x in ("LinearAttention", "CausalConvWithState", "MRotaryEmbedding"))


def tokens(count, queries=2, keys=2, values=4, decays=4, betas=4, batch=2):
    key = floats(batch, count, keys, 8, seed=1)
    key /= np.linalg.norm(key, axis=-1, keepdims=True)
    return [
        floats(batch, count, queries * 8),
        key.reshape(batch, count, keys * 8),
        floats(batch, count, values * 4, seed=2),
        floats(batch, values, 8, 4),
        -abs(floats(batch, count, decays, seed=3)) / 8,
        abs(np.sin(floats(batch, count, betas, seed=4))),
    ]


def heads(queries=2, values=4, **more):
    return {"q_num_heads": queries, "kv_num_heads": values, **more}


def one_key_repeated(count):
    query, key, value, state, decay, beta = tokens(count)
    return [query, np.repeat(key[:, :1], count, 1), value, state, 0 * decay, beta**0]


def forgetting(count):
    inputs = tokens(count)
    inputs[4][:, 3], inputs[4][:, 40] = -np.inf, -1e6
    return inputs


def rotary(count, *shape):
    return [
        floats(*shape or (2, count, 64)),
        integers(0, 9, 3, 2, count),
        Const(floats(9, 8)),
        Const(floats(9, 8, seed=1)),
    ]


@cases(
    Case(LINEAR, tokens, heads(), outputs=2, sizes=[1, 3, 5, 9, 64, 150], graphs=3, atol=1e-4),
    Case(
        CONV,
        lambda n: [floats(2, 6, n), floats(6, 1, 4), floats(6), floats(2, 6, 3)],
        {"activation": "silu"},
        outputs=2,
        sizes=[5, 1, 2],
        graphs=2,
    ),
    Case(
        ROTARY,
        rotary,
        {"num_heads": 2, "rotary_embedding_dim": 16, "mrope_section": [4, 3, 1], "mrope_layout": 1},
        sizes=[5, 2],
        graphs=1,
    ),
    Case(
        "com.microsoft.LinearAttentionGate",
        [40 * floats(2, 3, 4), floats(4), floats(4, seed=1), floats(2, 3, 4)],
        outputs=2,
    ),
    Case("com.microsoft.GatedRMSNorm", [floats(2, 3, 32), floats(8), floats(2, 3, 32, seed=1)], {"epsilon": 0.1}),
    Case("com.microsoft.GatedAdd", [floats(2, 3, 8), floats(2, 3, 8, seed=1), floats(2, 3, 1)]),
)
def test_values(context, case):
    check(context, case)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(
    "sizes",
    [{"queries": 4, "values": 2, "decays": 2, "betas": 1}, {"keys": 4, "decays": 32}, {"queries": 4, "keys": 1}],
)
def test_rules_and_heads(host, rule, sizes):
    attributes = heads(sizes.get("queries", 2), sizes.get("values", 4), update_rule=rule, scale=0.5)
    check(host, Case(LINEAR, lambda n: tokens(n, **sizes), attributes, outputs=2, sizes=[1, 4, 70], atol=1e-4))


@cases(
    Case(LINEAR, one_key_repeated(100), heads(), outputs=2, atol=1e-4),
    Case(LINEAR, forgetting(100), heads(), outputs=2, atol=1e-4),
    Case(LINEAR, tokens(3)[:3], heads(update_rule="linear"), outputs=2),
    Case(
        CONV,
        [floats(2, 5, 2, 3), floats(6, 1, 3), None, floats(2, 4, 2, 3)],
        {"channels_last": 1, "dilation": 2},
        outputs=2,
    ),
    Case(CONV, [floats(2, 6, 2), floats(6, 1, 4)], outputs=2),
    Case(ROTARY, rotary(3), {"num_heads": 4, "mrope_section": [2, 0, 6], "interleaved": 1, "scale": 0.5}),
    Case(ROTARY, rotary(3, 2, 4, 3, 16), {"mrope_section": [1, 4, 3], "mrope_layout": 1}),
    Case("com.microsoft.GatedRMSNorm", [floats(3, 8), floats(8), floats(3, 8, seed=1)], {"activation": "sigmoid"}),
)
def test_forms(host, case):
    check(host, case)


@cases(
    Case(LINEAR, tokens(2)[:4], heads(), error="needs decay"),
    Case(LINEAR, tokens(2, keys=3), heads(), error="the 3 heads of key do not fit 4"),
    Case(LINEAR, tokens(2, decays=5), heads(), error="decay has shape"),
    Case(ROTARY, rotary(2), {"mrope_section": [3, 3, 3]}, error="add up to 8"),
    Case(
        ROTARY,
        [rotary(2)[0], np.full((3, 2, 2), 9), *rotary(2)[2:]],
        {"mrope_section": [3, 3, 2]},
        error="position in cos_cache",
    ),
    Case("com.microsoft.GatedRMSNorm", [floats(3, 8), floats(3), floats(3, 8)], error="do not divide"),
)
def test_bad_input(host, case):
    check(host, case)
