"""GroupQueryAttention, with a growing cache and with one of fixed capacity."""

import numpy as np
import pytest

from onnx_frontend import InferenceSession, InvalidArgument, ModelError
from tests.onnx.models import Case, Const, assert_same, cases, check, floats, graphs_built, i64, model, node, reference

HEADS = {"num_heads": 4, "kv_num_heads": 2}
WIDTH = 16
TABLES = {name: floats(32, WIDTH // 2, seed=seed) for seed, name in enumerate(("cos", "sin"))}
GQA = "com.microsoft.GroupQueryAttention"


def step(new, past, *rest, batch=1, capacity=None, packed=False, dtype=np.float32):
    sizes = [8] if packed else [4, 2, 2]
    given = [floats(batch, new, heads * WIDTH, dtype=dtype, seed=seed) for seed, heads in enumerate(sizes)]
    caches = [floats(batch, 2, capacity or past, WIDTH, dtype=dtype, seed=seed) for seed in (3, 4)]
    lengths = [np.full(batch, past + new - 1, np.int32), np.array(past + new, np.int32)]
    return [*given, *[None] * (3 - len(sizes)), *caches, *lengths, *rest]


def rotary(new, past, *rest, **options):
    return step(new, past, *map(Const, TABLES.values()), *rest, **options)


def ragged():
    inputs = rotary(1, 5, batch=2)
    inputs[5] = np.int32([2, 5])
    return inputs


@cases(
    Case(
        GQA,
        rotary,
        HEADS | {"do_rotary": 1},
        outputs=3,
        sizes=[(3, 0), (1, 3), (1, 4), (1, 5), (1, 6), (2, 7)],
        graphs=4,
    ),
    Case(GQA, step(3, 4, packed=True), HEADS | {"softcap": 1.5, "local_window_size": 3, "scale": 0.4}, outputs=3),
    Case(GQA, step(2, 3, None, None, None, floats(1, 4, 2, 5), floats(4)), HEADS, outputs=3),
    Case(GQA, step(1, 4, batch=2, dtype=np.float16), HEADS, outputs=3, rtol=4e-3, atol=4e-3),
)
def test_values(context, case):
    check(context, case)


@cases(
    Case(GQA, ragged(), HEADS | {"do_rotary": 1, "rotary_interleaved": 1}, outputs=3),
    Case(GQA, rotary(2, 3, i64([[9, 4]])), HEADS | {"do_rotary": 1}, outputs=3),
    Case(GQA, rotary(3, 0, i64([[2, 7, 5]])), HEADS | {"do_rotary": 1}, outputs=3),
    Case(GQA, step(2, 3, capacity=8), HEADS | {"smooth_softmax": 1}, outputs=3),
    Case(GQA, [*step(3, 0)[:3], None, None, *step(3, 0)[5:]], HEADS | {"causal": 0}, outputs=3),
)
def test_forms(host, case):
    check(host, case)


def on_device(context, array):
    tensor = context.create_tensor(data_type=array.dtype.name, shape=array.shape, readable=True, writable=True)
    context.write_tensor(tensor, array)
    return tensor


NAMES = ["q", "k", "v", "past_k", "past_v", "last", "total"]
BOUND = {"keys": "past_k", "values": "past_v"}


def conversation(context):
    """A model, the feeds of a prompt and seven more steps, and empty caches that hold all but the last."""
    steps = [(3, 0), *((1, past) for past in range(3, 10))]
    runs = [dict(zip(NAMES, step(new, past), strict=True)) for new, past in steps]
    subject = node(GQA, " ".join([*NAMES, *TABLES]), "y keys values", do_rotary=1, **HEADS)
    caches = {name: on_device(context, np.zeros((1, 2, 9, WIDTH), np.float32)) for name in BOUND.values()}
    return model([subject], runs, "y keys values", TABLES), runs, caches


def test_a_fixed_cache_is_updated_in_place_until_it_is_full(context):
    proto, runs, caches = conversation(context)
    session, expected = InferenceSession(proto, context=context), reference(proto)
    grown = {name: runs[0][name] for name in caches}
    with graphs_built() as built:
        for feeds in runs[:-1]:
            y, *kept = session.run(None, feeds | caches, in_place=BOUND)
            wanted, grown["past_k"], grown["past_v"] = expected.run(None, feeds | grown)
            assert_same(y, wanted)
            assert kept == list(caches.values())
    assert len(built) == 1
    with pytest.raises(ModelError, match="the cache is full: it holds 9 tokens"):
        session.run(None, runs[-1] | caches, in_place=BOUND)
    assert_same([context.read_tensor(cache) for cache in caches.values()], list(grown.values()))


@pytest.mark.parametrize("last", [-1, -7, 4, 100, 2**31 - 1])
def test_a_failed_step_leaves_the_tokens_in_the_cache(context, last):
    proto, (prompt, following, *_), caches = conversation(context)
    session = InferenceSession(proto, context=context)
    session.run(None, prompt | caches, in_place=BOUND)
    wanted = session.run(None, following | caches, in_place=BOUND)[0]
    with pytest.raises(InvalidArgument, match="seqlens_k"):
        session.run(None, following | caches | {"last": np.int32([last])}, in_place=BOUND)
    assert_same(session.run(None, following | caches, in_place=BOUND)[0], wanted)


def test_a_cache_updated_in_place_must_be_a_tensor_of_its_own(host):
    proto, (prompt, *_), caches = conversation(host)
    session = InferenceSession(proto, context=host)
    for past_v in (np.zeros((1, 2, 9, WIDTH), np.float32), caches["past_k"]):
        with pytest.raises(
            InvalidArgument, match=r"'past_[kv]' is updated in place, so it must be an MLTensor of its own"
        ):
            session.run(None, prompt | caches | {"past_v": past_v}, in_place=BOUND)


@cases(
    Case(GQA, [*step(1, 3)[:5], np.int32([4]), np.array(4, np.int32)], HEADS, error="seqlens_k"),
    Case(GQA, [*step(1, 3)[:5], np.int32([5]), np.array(6, np.int32)], HEADS, error="cache is too short"),
    Case(GQA, step(1, 3), HEADS | {"do_rotary": 1}, error="needs cos_cache"),
    Case(GQA, rotary(1, 32), HEADS | {"do_rotary": 1}, error="position in cos_cache"),
    Case(GQA, step(1, 3), HEADS | {"sliding_window_cache": 1}, error="needs local_window_size"),
)
def test_bad_input(host, case):
    check(host, case)
