"""Generator, on each form of cache, against onnxruntime."""

import functools
import itertools
from types import SimpleNamespace

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

from mlgraph import InvalidStateError
from onnx_frontend import Fail, InferenceSession, InvalidArgument, UnsupportedError
from onnx_frontend.generation import ContextFullError, Generator
from onnx_frontend.generation import generator as generator_module
from onnx_frontend.session.engine import Engine
from tests.generation.models import FORMS, VOCABULARY, Reference, decoder
from tests.models.decoders import assert_decodes_steadily

PROMPT = [5, 90, 17, 200, 31, 8, 77]
each_form = pytest.mark.parametrize("form", FORMS)


@functools.cache
def loaded(form, context):
    model = decoder(form)
    return InferenceSession(model, context=context), Reference(model)


def greedy(generator, ids=(), count=None, **options):
    return generator.generate(ids, max_tokens=count, temperature=0, **options)


@each_form
def test_greedy_tokens_are_onnxruntimes(gpu, form):
    session, reference = loaded(form, gpu)
    assert_decodes_steadily(gpu, Generator(session, 32), reference, PROMPT)


@each_form
@pytest.mark.parametrize("seed", range(3))
def test_any_series_of_calls_goes_on_from_the_last_token_given(host, form, seed):
    (session, reference), random = loaded(form, host), np.random.default_rng(seed)
    generator, context = Generator(session, 128, chunk_size=3), []
    for ending in random.permutation(["limit", "stop", "abandon", "unstarted", "rewind", "reset"] * 2):
        ids = random.integers(VOCABULARY, size=random.integers(0 if context else 1, 8)).tolist()
        count = int(random.integers(1, 4))
        expected = reference.greedy(context + ids, count + 1)
        if ending == "stop":
            count = expected.index(expected[count - 1])
            given = list(greedy(generator, ids, stop=[expected[count]]))
        elif ending in ("abandon", "unstarted"):
            count *= ending == "abandon"
            given = list(itertools.islice(greedy(generator, ids), count))
        else:
            given = list(greedy(generator, ids, count))
        assert given == expected[:count]
        context += ids + given
        if ending == "rewind":
            del context[random.integers(max(len(context) - 5, 0), len(context)) :]
            generator.rewind(len(context))
        elif ending == "reset":
            context = []
            generator.reset()
        assert generator.tokens == context


@pytest.fixture
def runs(monkeypatch):
    """For each run of a session: how many tokens it took, and whether logits were asked for."""
    seen, run = [], Engine.run_bound

    def recorded(engine, bound, feeds, watch):
        seen.append((feeds["input_ids"].shape[1], "logits" in bound.output_names))
        return run(engine, bound, feeds, watch)

    monkeypatch.setattr(Engine, "run_bound", recorded)
    return seen


@pytest.mark.parametrize(
    ("form", "expected"),
    [("concat", [(4, False), (2, False), (1, True)]), ("last logits", [(4, False), (3, True)])],
)
def test_a_prompt_goes_in_chunks_and_gives_one_positions_logits(host, runs, form, expected):
    list(greedy(Generator(loaded(form, host)[0], chunk_size=4), PROMPT, 1))
    assert runs == expected


@each_form
def test_one_step_is_submitted_ahead_but_none_after_the_last(host, runs, form):
    tokens = greedy(Generator(loaded(form, host)[0], 16), [3], 3)
    assert [len(runs) for _ in tokens] == [2, 3, 3]


@pytest.mark.parametrize(("seconds", "counts"), [(0.0035, [1, 1, 1, 4, 4, 4, 4, 1]), (0.005, [1] * 20)])
def test_quick_steps_are_read_together_and_wait_only_while_the_device_has_work(host, monkeypatch, seconds, counts):
    """On a clock that only waiting moves, for a device that takes so many seconds a step."""
    clock, done, reads, batched = [1.0], [1.0], [], []
    begin_reads, batch = type(host).begin_reads, type(host).batch

    def timed_reads(context, tensors):
        reads.append(len(tensors))
        end = done[0] = max(done[0], clock[0]) + seconds * len(tensors)
        return [lambda x=x: clock.__setitem__(0, max(clock[0], end)) or x() for x in begin_reads(context, tensors)]

    monkeypatch.setattr(type(host), "begin_reads", timed_reads)
    monkeypatch.setattr(type(host), "batch", lambda context: batched.append(len(reads)) or batch(context))
    monkeypatch.setattr(generator_module, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    session, reference = loaded("group query", host)
    assert list(greedy(Generator(session, 32), [3], 20)) == reference.greedy([3], 20)
    assert reads == counts
    assert sorted({*range(len(reads))} - {*batched}) == ([0, 3] if 4 in counts else [0])


@pytest.mark.parametrize(("form", "kept", "read"), [("scatter", 3, 1), ("hybrid", 8, 2), ("hybrid", 3, 3)])
def test_what_is_read_again_after_a_rewind(host, runs, form, kept, read):
    generator = Generator(loaded(form, host)[0], 16)
    list(greedy(generator, PROMPT, 4))
    generator.rewind(kept)
    runs.clear()
    list(greedy(generator, [], 1))
    assert sum(count for count, _ in runs) == read


@each_form
@pytest.mark.parametrize("at", range(4))
def test_an_interrupt_in_any_step_leaves_the_context_good(host, monkeypatch, form, at):
    (session, reference), steps, run = loaded(form, host), itertools.count(), Engine.run_bound

    def interrupted(*arguments, **options):
        results = run(*arguments, **options)
        if next(steps) == at:
            raise KeyboardInterrupt
        return results

    monkeypatch.setattr(Engine, "run_bound", interrupted)
    generator, given = Generator(session, 32, chunk_size=4), []
    with pytest.raises(KeyboardInterrupt):
        given.extend(greedy(generator, PROMPT))
    assert given + list(greedy(generator, [], 4 - len(given))) == reference.greedy(PROMPT, 4)


@each_form
def test_a_full_context(host, form):
    session, reference = loaded(form, host)
    generator, given = Generator(session, 9), []
    with pytest.raises(ContextFullError, match="the context is full: 14 tokens do not fit its capacity of 9"):
        generator.generate(PROMPT * 2)
    assert generator.tokens == []
    with pytest.raises(ContextFullError):
        given.extend(greedy(generator, PROMPT))
    assert given == reference.greedy(PROMPT, 3)
    generator.reset()
    assert list(greedy(generator, PROMPT, 3)) == given


def test_a_cache_of_a_declared_size_limits_the_capacity(host):
    model = decoder("scatter")
    for past in model.graph.input[3:5]:
        past.type.tensor_type.shape.dim[2].dim_value = 12
    generator = Generator(InferenceSession(model, context=host))
    assert generator.capacity == 12
    assert list(greedy(generator, PROMPT, 6)) == loaded("scatter", host)[1].greedy(PROMPT, 6)


def test_a_model_that_takes_one_int32_token_at_a_time(host):
    model = decoder("concat")
    ids = model.graph.input[0].type.tensor_type
    ids.elem_type, ids.shape.dim[1].dim_value = onnx.TensorProto.INT32, 1
    generator = Generator(InferenceSession(model, context=host))
    assert list(greedy(generator, PROMPT, 3)) == loaded("concat", host)[1].greedy(PROMPT, 3)


@pytest.mark.parametrize(
    ("extra", "nodes"),
    [
        ("int64[3, batch, new] position_ids", "places = Gather(position_ids, axis)"),
        (
            "int64[batch, new] position_ids",
            """sizes = Shape(past_key)  before = Gather(sizes, two)  all = Shape(attention_mask)
            after = Gather(all, one)  first = Squeeze(before)  limit = Squeeze(after)
            places = Range(first, limit, axis)""",
        ),
    ],
    ids=["three rows of positions", "positions from the cache's shape"],
)
def test_other_sources_of_positions(host, extra, nodes):
    model, prelude = decoder("group query"), onnx.parser.parse_graph(f"prelude ({extra}) => () {{ {nodes} }}")
    model.graph.input[2].CopyFrom(prelude.input[0])
    model.graph.node[1].input[1] = prelude.node[-1].output[0] = "chosen"
    for node in reversed(prelude.node):
        model.graph.node.insert(0, node)
    generator = Generator(InferenceSession(model, context=host), 16, chunk_size=4)
    assert list(greedy(generator, PROMPT, 3)) == loaded("group query", host)[1].greedy(PROMPT, 3)


def test_a_head_size_that_the_file_does_not_give(host):
    model = decoder("group query")
    del model.graph.value_info[:]
    session = InferenceSession(model, context=host)
    with pytest.raises(UnsupportedError, match=r"sizes of its cache 'past_key'.*head_size"):
        Generator(session)
    expected = loaded("group query", host)[1].greedy(PROMPT, 3)
    assert list(greedy(Generator(session, 16, head_size=16), PROMPT, 3)) == expected


def test_generators_share_a_session(host):
    session, reference = loaded("group query", host)
    prompts = PROMPT, PROMPT[::-1]
    pairs = zip(*(greedy(Generator(session, 16), prompt, 4) for prompt in prompts), strict=True)
    assert list(pairs) == list(zip(*(reference.greedy(prompt, 4) for prompt in prompts), strict=True))


def test_only_the_latest_iterator_goes_on(host):
    generator = Generator(loaded("group query", host)[0], 16)
    earlier = greedy(generator, PROMPT)
    next(earlier)
    generator.reset()
    with pytest.raises(InvalidStateError, match="superseded"):
        next(earlier)


def test_seeded_sampling_repeats(gpu):
    generator = Generator(loaded("group query", gpu)[0], 32)

    def sampled(seed):
        generator.reset()
        return list(generator.generate(PROMPT, max_tokens=12, temperature=3, top_k=40, top_p=0.9, seed=seed))

    assert sampled(1) == sampled(1) != sampled(2)
    assert sampled(None) != sampled(None)


def test_logits_that_are_not_finite_raise_and_the_generator_recovers(context):
    model = decoder("scatter")
    table = numpy_helper.to_array(model.graph.initializer[0]).copy()
    table[0] = np.nan
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(table, "vocabulary"))
    generator = Generator(InferenceSession(model, context=context), 32)
    with pytest.raises(Fail, match="logits after 15 tokens are not finite"):
        next(greedy(generator, [*PROMPT, *PROMPT, 0]))
    generator.rewind(len(PROMPT))
    assert list(greedy(generator, [], 2)) == Reference(model).greedy(PROMPT, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ids": []}, "ids is empty"),
        ({"ids": "hello"}, "list of token ids, not str"),
        ({"ids": [[1, 2]]}, "flat list of integers, but holds a list"),
        ({"ids": [1.5]}, "holds a float"),
        ({"ids": [-1]}, "holds -1"),
        ({"ids": [VOCABULARY]}, f"token ids go from 0 to {VOCABULARY - 1}"),
        ({"stop": 2}, "stop must be a list"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_k": 1.5}, "top_k"),
        ({"top_p": 0}, "top_p"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_raise_at_once_and_change_nothing(host, arguments, message):
    generator = Generator(loaded("concat", host)[0])
    with pytest.raises(InvalidArgument, match=message):
        generator.generate(**{"ids": PROMPT} | arguments)
    assert generator.tokens == []


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("float[1, n] inputs_embeds, float[1] past", "no input 'input_ids', only 'inputs_embeds', 'past'"),
        ("int64[1, n] input_ids, float[1] past0", "without its cache"),
        ("int64[1, 8] input_ids, float[1] past", "one token at a time"),
        ("int64[1, n] input_ids, float[1] past, float[1, m] encoder_hidden_states", "'encoder_hidden_states'"),
    ],
)
def test_a_model_that_is_no_decoder(host, inputs, message):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        other ({inputs}) => (float[1] logits, float[1] present) {{
            logits = Constant<value_floats=[1.0]>()  present = Identity(logits) }}""")
    with pytest.raises(UnsupportedError, match=message):
        Generator(InferenceSession(model, context=host))
