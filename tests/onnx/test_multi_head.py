"""MultiHeadAttention and DecoderMaskedMultiHeadAttention, with a cache of fixed capacity and with beams."""

import numpy as np
import pytest

from onnx_frontend import InferenceSession
from tests.onnx.models import (
    Case,
    assert_same,
    cases,
    check,
    compare,
    floats,
    graphs_built,
    integers,
    model,
    node,
    reference,
    value,
)
from tests.onnx.test_group_query import on_device

MHA, MASKED = "com.microsoft.MultiHeadAttention", "com.microsoft.DecoderMaskedMultiHeadAttention"
SHARED = {"past_present_share_buffer": 1}
OUTPUTS = "y keys values qk"


def feeds(used, new=1):
    return {
        **{name: floats(4, new, 16, seed=seed + used) for seed, name in enumerate("qkv")},
        **{name: floats(4, 2, 8, 8, seed=seed) for seed, name in enumerate(["past_k", "past_v"])},
        "used": np.int32([used]),
        "mask": integers(0, 5, 4, used + new, dtype="i").clip(0, 1) | np.eye(1, used + new, dtype="i"),
        "score_bias": floats(1, 2, new, used + new),
        "bias": floats(48),
        "width": np.int32([2]),
        "beams": integers(0, 2, 2, 2, 8, dtype="i"),
        "lengths": np.int32([1, 2, 3, 2, *range(0, 15, 3), *range(0, 15, 3)]),
    }


def built(op_type, inputs, runs, outputs=OUTPUTS, **attributes):
    runs = [{name: x for name, x in each.items() if name in inputs.split()} for each in runs]
    declared = [value(name, "f") for name in outputs.split() if name != "_"]
    return model([node(op_type, inputs, outputs, num_heads=2, **attributes)], runs, declared), runs


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        (MHA, "q k v bias mask score_bias past_k past_v used", {"scale": 0.3}),
        (MHA, "q k v _ _ _ past_k past_v used beams", {}),
        (MASKED, "q k v mask score_bias past_k past_v used _ _ bias", SHARED | {"output_qk": 1}),
        (MASKED, "q k v mask _ past_k past_v used width beams", SHARED | {"output_qk": 1, "mask_filter_value": -2.0}),
    ],
)
def test_a_shared_buffer(context, op_type, inputs, attributes):
    with graphs_built() as graphs:
        compare(context, *built(op_type, inputs, [feeds(used) for used in (2, 3, 5, 7, 0)], **attributes))
    assert len(graphs) <= 3


@pytest.mark.parametrize(
    ("op_type", "inputs", "run", "outputs", "attributes"),
    [
        (MHA, "q k v _ _ _ past_k past_v used", feeds(2, 3), OUTPUTS, {"unidirectional": 1}),
        (MHA, "q k v _ lengths", feeds(0, 3), OUTPUTS, {}),
        (MHA, "q past_k past_v", feeds(0, 3), "y _ _ qk", {}),
        (MASKED, "q past_k past_v _ _ _ _ _ _ _ bias", feeds(0), "y _ _ qk", {"output_qk": 1}),
    ],
)
def test_forms(host, op_type, inputs, run, outputs, attributes):
    compare(host, *built(op_type, inputs, [run], outputs, **attributes))


def test_packed_projections(host):
    proto, (apart,) = built(MASKED, "q k v _ _ past_k past_v used", [feeds(3)], "y keys values", **SHARED)
    joined = apart | {"q": np.concatenate([apart[name] for name in "qkv"], 2)}
    packed, (run,) = built(MASKED, "q _ _ _ _ past_k past_v used", [joined], "y keys values", **SHARED)
    assert_same(InferenceSession(packed, context=host).run(None, run), reference(proto).run(None, apart))


def test_a_shared_buffer_is_updated_in_place(context):
    steps = [feeds(used) for used in (1, 2, 3)]
    proto, runs = built(MASKED, "q k v _ _ past_k past_v used width beams", steps, "y keys values", **SHARED)
    session, expected = InferenceSession(proto, context=context), reference(proto)
    pasts = {name: runs[0][name] for name in ("past_k", "past_v")}
    caches = {name: on_device(context, past) for name, past in pasts.items()}
    for run in runs:
        y, *kept = session.run(None, run | caches, in_place={"keys": "past_k", "values": "past_v"})
        wanted, pasts["past_k"], pasts["past_v"] = expected.run(None, run | pasts)
        assert kept == list(caches.values())
        assert_same([y, *map(context.read_tensor, kept)], [wanted, *pasts.values()])


def masked_case(names, error, **changes):
    given = feeds(2) | changes
    return Case(MASKED, [given.get(name) for name in names.split()], SHARED | {"num_heads": 2}, outputs=3, error=error)


@cases(
    masked_case("q k v _ _ past_k past_v", "needs past_sequence_length"),
    masked_case("q k v _ _ past_k past_v used", "the cache is full: it holds 8", used=np.int32([8])),
    masked_case("q k v _ _ past_k past_v used", "may not be negative", used=np.int32([-1])),
    masked_case("q k v _ _ past_k past_v used width", "beam_width"),
    masked_case(
        "q k v _ _ past_k past_v used width beams", "cache_indirection is out", beams=np.full((2, 2, 8), 2, "i")
    ),
)
def test_bad_input(host, case):
    check(host, case)
