"""The choice of a token, against probabilities worked out in numpy."""

import numpy as np
import pytest

from onnx_frontend.generation.sampler import NO_TOKEN, Sampler, Sampling


def draws(context, logits, count, temperature=1.0, top_k=None, top_p=1.0, sampler=None):
    tensor = context.create_tensor(data_type=logits.dtype.name, shape=[1, 1, logits.size], writable=True)
    context.write_tensor(tensor, logits)
    choose = (sampler or Sampler(context, "int64")).chooser(Sampling(temperature, top_k, top_p, seed=0))
    return [context.read_tensor(choose(tensor)).item() for _ in range(count)]


def probabilities(logits, temperature, top_k, top_p):
    order = np.argsort(-logits, kind="stable")[:top_k]
    weights = np.exp((logits[order].astype("d") - logits.max()) / temperature)
    kept = np.searchsorted(np.cumsum(weights), top_p * weights.sum()) + 1
    result = np.zeros(logits.size)
    result[order[:kept]] = weights[:kept] / weights[:kept].sum()
    return result


def peaked(size):
    """A few likely tokens, two of them neighbours and one the last, over a tail that has much of the probability."""
    random = np.random.default_rng(size)
    logits = random.normal(-np.log(size), 0.5, size).astype("f")
    logits[[7, 8, size // 3, size // 2, size - 1]] = [-0.5, -1, -1.5, -2, -0.2]
    logits[size // 4 : size // 4 + size // 20] = -np.inf
    return logits + 20


@pytest.mark.parametrize(
    ("context", "size", "temperature", "top_k", "top_p"),
    [
        ("host", 50, 1.0, None, 1.0),
        ("gpu", 50, 2.0, 1000, 0.6),
        ("gpu", 5003, 1.0, None, 1.0),
        ("host", 5003, 0.5, 4, 1.0),
        ("gpu", 1001, 1.5, 12, 0.9),
        ("host", 4201, 0.7, None, 0.8),
    ],
    indirect=["context"],
)
def test_tokens_are_drawn_with_their_probabilities(context, size, temperature, top_k, top_p):
    logits, count = peaked(size), 600
    expected = probabilities(logits, temperature, top_k, top_p) * count
    seen = np.bincount(draws(context, logits, count, temperature, top_k, top_p), minlength=size)
    assert not seen[expected == 0].any()
    # Each likely token is a class of its own, and the others make two: the first half's and the second's.
    classes = np.where(expected >= 5, np.arange(size) + 2, np.arange(size) * 2 // size)
    seen, expected = (np.bincount(classes, x) for x in (seen, expected))
    seen, expected = seen[expected > 0], expected[expected > 0]
    # Pearson's statistic, against its mean and four standard deviations.
    freedom = len(seen) - 1
    assert np.sum((seen - expected) ** 2 / expected) < freedom + 4 * np.sqrt(2 * freedom)


@pytest.mark.parametrize(("size", "k"), [(9, 3), (1001, 7), (1001, 400), (20_011, 5), (20_011, 1100)])
def test_top_k_keeps_exactly_the_likeliest(host, size, k):
    """When it is hot, each token that is kept is as likely as the next."""
    logits = np.random.default_rng(k).permutation(size).astype("f") - size
    logits[size - k // 2 :] += size  # a run of them, in the last blocks
    seen, best = set(draws(host, logits, 60, 1e9, k)), set(np.argsort(-logits)[:k])
    assert seen <= best and len(seen) >= min(k, 50)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_greedy_is_the_first_of_the_largest(context, dtype):
    random, sampler = np.random.default_rng(0), Sampler(context, "int64")
    for shift in (0, -100, -3):
        logits = (random.integers(-3, 4, 20_011) + shift).astype(dtype)
        logits[: random.integers(20_000)] = -np.inf
        for options in ({"temperature": 0}, {"top_k": 1}, {"temperature": 1e-30}):
            assert draws(context, logits, 1, sampler=sampler, **options) == [logits.argmax()]


def test_ties_do_not_upset_top_k(context):
    assert len(set(draws(context, np.zeros(1001, "f"), 60, top_k=3))) == 3


@pytest.mark.parametrize("options", [{"temperature": 0}, {}, {"top_k": 5, "top_p": 0.5}], ids=str)
def test_no_token_comes_of_logits_that_are_not_finite(context, options):
    sampler = Sampler(context, "int64")
    for place, value in ((4000, np.nan), (4000, np.inf), (slice(None), -np.inf)):
        logits = peaked(5003)
        logits[place] = value
        assert draws(context, logits, 1, sampler=sampler, **options) == [NO_TOKEN]


def test_new_settings_compile_nothing(gpu):
    sampler, logits = Sampler(gpu, "int64"), peaked(50)
    draws(gpu, logits, 1, 0.5, 5, 0.5, sampler)
    before = gpu.usage["shaders"]
    assert draws(gpu, logits, 5, 7.0, 5, 1e-9, sampler) == [49] * 5
    assert gpu.usage["shaders"] == before
