"""GroupQueryAttention, with a growing cache and with one of fixed capacity."""

import ml_dtypes
import numpy as np
import pytest

from onnx_frontend import InferenceSession, InvalidArgument, ModelError
from tests.onnx.models import (
    Case,
    Const,
    assert_same,
    cases,
    check,
    floats,
    graphs_built,
    i64,
    integers,
    model,
    node,
    reference,
)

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


def changed(inputs, **by_position):
    """A node's inputs, with `x3` in place of the fourth, and so on."""
    return [by_position.get(f"x{at}", x) for at, x in enumerate([*inputs, *[None] * (17 - len(inputs))])]


def quantized(new, past, bits, scales=1):
    shape, dtype = (1, 2, past, WIDTH * bits // 8), "i1" if bits == 8 else "u1"
    keys, values = (integers(0, 256, *shape, seed=seed).astype(dtype) for seed in (0, 1))
    steps = [Const(2.0 ** (integers(2, 4, scales, seed=seed) - bits).astype("f")) for seed in (0, 1)]
    return changed(step(new, past), x3=keys, x4=values, x12=steps[0], x13=steps[1])


def quantization(kind, bits):
    return HEADS | {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}


def without_new_keys(new, past):
    return changed(rotary(new, past, capacity=past + new), x1=floats(1, 0, 32), x2=floats(1, 0, 32))


@cases(
    Case(GQA, lambda *n: quantized(*n, 8), quantization("PER_TENSOR", 8), outputs=3, sizes=[(1, 5), (3, 2)]),
    Case(GQA, quantized(2, 3, 4, 2 * WIDTH), quantization("PER_CHANNEL", 4), outputs=3),
    Case(
        GQA,
        step(3, 2, None, None, None, floats(1, 1, 3, 5)),
        HEADS | {"qk_output": 1, "local_window_size": 2},
        outputs=4,
    ),
    Case(GQA, changed(step(2, 2), x11=floats(4)), HEADS | {"qk_output": 2}, outputs=4),
    Case(GQA, without_new_keys(2, 3), HEADS | {"do_rotary": 1}, outputs=3),
)
def test_caches_and_scores(context, case):
    check(context, case)


def run(context, inputs, attributes, outputs="y keys values"):
    """One node's outputs, from onnxruntime if there is no context."""
    feeds = {f"x{at}": x.array if type(x) is Const else x for at, x in enumerate(inputs) if x is not None}
    names = " ".join("_" if x is None else f"x{at}" for at, x in enumerate(inputs))
    proto = model([node(GQA, names, outputs, **attributes)], [feeds], outputs)
    return (reference(proto) if context is None else InferenceSession(proto, context=context)).run(None, feeds)


def test_queries_and_keys_are_normalized_before_they_turn(context):
    inputs, weights, epsilons = rotary(2, 3), [floats(WIDTH), floats(WIDTH, seed=1)], [0.5, 0.125]
    attributes = HEADS | {"do_rotary": 1}
    given = attributes | {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.125}
    actual = run(context, changed(inputs, x14=weights[0], x15=weights[1]), given)
    for at in (0, 1):
        x = inputs[at].reshape(1, 2, -1, WIDTH)
        inputs[at] = (x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilons[at]) * weights[at]).reshape(1, 2, -1)
    assert_same(actual, run(None, inputs, attributes))


def test_a_float8_cache(context):
    inputs, small, scale = step(2, 3), ml_dtypes.float8_e4m3fn, np.float32([0.25])
    stored = {f"x{at}": (inputs[at] / scale).astype(small) for at in (1, 2, 3, 4)}
    given = changed(inputs, x3=stored["x3"], x4=stored["x4"], x12=scale, x13=scale)
    y, *caches = run(context, given, quantization("PER_TENSOR", 8))
    expected = run(None, changed(inputs, **{name: x.astype("f") * scale for name, x in stored.items()}), HEADS)
    assert {cache.dtype for cache in caches} == {np.dtype(small)}
    assert_same([y, *(cache.astype("f") * scale for cache in caches)], expected)


@pytest.mark.parametrize("sliding", [{}, {"sliding_window_cache": 1, "local_window_size": 3}])
def test_chunks_padded_on_the_right(context, sliding):
    added, room = [4, 2, 0], 3 if sliding else 32
    inputs = rotary(4, 28, batch=3, capacity=room)
    inputs = changed(inputs, x5=np.int32([31, 4, 6]), x16=np.int32(added))
    actual, expected = (run(each, inputs, HEADS | sliding | {"do_rotary": 1}) for each in (context, None))
    assert_same(actual[1:], expected[1:])
    for item, count in enumerate(added):
        assert_same(actual[0][item, :count], expected[0][item, :count])


@pytest.mark.parametrize("room", [4, 7])
def test_a_sliding_cache_matches_onnxruntime_and_a_whole_cache(context, room):
    attributes = HEADS | {"do_rotary": 1, "local_window_size": 4}
    runs, past = [], 0
    for new in (2, 1, 9, 1, 1, 1, 1, 3, 1, 5):
        given = step(new, past, capacity=room)
        runs.append(dict(zip(NAMES, given, strict=True)) | {"bias": floats(1, 4, new, past + new)})
        runs[-1] |= {name: x + np.float32(past % 3) for name, x in runs[-1].items() if name in "kv"}
        past += new
    names = " ".join([*NAMES, *TABLES, "_ bias"])
    proto = model(
        [node(GQA, names, "y keys values", sliding_window_cache=1, **attributes)], runs, "y keys values", TABLES
    )
    session, expected = InferenceSession(proto, context=context), reference(proto)
    ours, theirs, whole = ({name: np.zeros((1, 2, n, WIDTH), "f") for name in BOUND.values()} for n in (room, room, 0))
    with graphs_built() as built:
        for feeds in runs:
            y, ours["past_k"], ours["past_v"] = session.run(None, feeds | ours)
            wanted, theirs["past_k"], theirs["past_v"] = expected.run(None, feeds | theirs)
            inputs = [*((feeds | whole)[name] for name in NAMES), *TABLES.values(), None, feeds["bias"]]
            unbounded, whole["past_k"], whole["past_v"] = run(None, inputs, attributes)
            assert_same([y, y], [wanted, unbounded])
            total, at_once = int(feeds["total"]), room - 3
            resident = total - at_once * -(-max(total - room, 0) // at_once)
            assert_same([x[:, :, :resident] for x in ours.values()], [x[:, :, :resident] for x in theirs.values()])
    assert len(built) <= 4


@pytest.mark.parametrize("new", [1, 3])
def test_the_scores_of_a_sliding_cache_have_a_column_for_every_position(host, new):
    whole, attributes = step(new, 6), HEADS | {"local_window_size": 4, "qk_output": 2}
    sliding = changed(whole, x3=whole[3][:, :, -4:], x4=whole[4][:, :, -4:])
    actual = run(host, sliding, attributes | {"sliding_window_cache": 1}, "y keys values qk")
    assert_same(actual[3], run(None, whole, attributes, "y keys values qk")[3])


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


@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantized_cache_is_updated_in_place(context, bits):
    inputs, attributes = quantized(2, 8, bits), quantization("PER_TENSOR", bits)
    inputs[5:7] = step(2, 3)[5:]
    feeds = dict(zip(NAMES, inputs, strict=False))
    subject = node(GQA, " ".join([*NAMES, "_ _ _ _ _ k_scale v_scale"]), "y keys values", **attributes)
    proto = model([subject], [feeds], "y keys values", {"k_scale": inputs[12].array, "v_scale": inputs[13].array})
    caches = {name: on_device(context, feeds[name]) for name in BOUND.values()}
    y, *kept = InferenceSession(proto, context=context).run(None, feeds | caches, in_place=BOUND)
    wanted, *presents = reference(proto).run(None, feeds)
    assert kept == list(caches.values())
    assert_same([y, *(context.read_tensor(x)[:, :, :5] for x in kept)], [wanted, *(x[:, :, :5] for x in presents)])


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
    Case(
        GQA, step(1, 3), HEADS | {"sliding_window_cache": 1, "local_window_size": 4}, error="the cache holds 3 tokens"
    ),
    Case(GQA, changed(step(2, 3), x16=np.int32([3])), HEADS, error="query_seqlens is out of range"),
    Case(GQA, changed(step(1, 3), x14=floats(WIDTH)), HEADS, error="go together"),
    Case(GQA, quantized(1, 3, 8), HEADS, error="the cache is int8, but without k_quant_type"),
    Case(GQA, quantized(1, 3, 8), quantization("PER_CHANNEL", 8), error="k_scale has shape"),
    Case(GQA, step(1, 3), HEADS | {"qk_output": 1}, error="qk_output and the output"),
)
def test_bad_input(host, case):
    check(host, case)
