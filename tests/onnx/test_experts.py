"""MoE and QMoE, with few tokens and with enough to be sorted by expert."""

import numpy as np
import pytest

from onnx_frontend import InferenceSession
from tests.devices import context_like
from tests.onnx.models import Case, Const, cases, check, f32, floats, integers, model, node

MOE, QMOE = "com.microsoft.MoE", "com.microsoft.QMoE"
EXPERTS, HIDDEN, INNER = 4, 64, 32
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2}
CLAMPED = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


def routed(tokens, dtype="f"):
    return [floats(tokens, HIDDEN, dtype=dtype), floats(tokens, EXPERTS, dtype=dtype)]


def layer(outputs, inputs, seed=0):
    return [Const(floats(EXPERTS, outputs, inputs, seed=seed) / 6), Const(floats(EXPERTS, outputs, seed=seed))]


def plain(tokens, first=INNER):
    return [*routed(tokens), *layer(first, HIDDEN), *layer(HIDDEN, INNER)]


def quantized(tokens, bits=4, block=32, zeros=False, dtype="f", second_bits=None):
    inputs, points = routed(tokens, dtype), []
    for outputs, depth, own in ((2 * INNER, HIDDEN, bits), (HIDDEN, INNER, second_bits or bits)):
        *rows, last = shape = (EXPERTS, outputs, depth // block) if block else (EXPERTS, outputs)
        scales = ((1 + abs(floats(*shape))) / 2 ** (own + 2)).astype(dtype)
        levels = integers(0, 256, EXPERTS, outputs, depth * own // 8, dtype="u1")
        inputs += map(Const, [levels, scales, floats(EXPERTS, outputs, dtype=dtype)])
        points.append(Const(integers(0, 256, *rows, -(-last * own // 8), dtype="u1")) if zeros else None)
    return [*inputs, None, None, None, *points]


def all_to_one(tokens):
    return [floats(tokens, HIDDEN), np.tile(f32([0, 0, 5, 0]), (tokens, 1)), *plain(tokens)[2:]]


@cases(
    Case(MOE, lambda n: plain(n, 2 * INNER), CLAMPED, sizes=[1, 3, 70, 130], graphs=3),
    Case(QMOE, quantized, SWIGLU | {"block_size": 32}, sizes=[1, 40], atol=1e-4),
    Case(QMOE, quantized(2, dtype="f2"), CLAMPED | {"block_size": 32}, rtol=1e-2, atol=1e-2),
)
def test_values(context, case):
    check(context, case)


@pytest.mark.usefixtures("gpu")
def test_the_kernels_of_a_gpu_gather_across_shards():
    check(context_like("tiny shards, GPU"), Case(MOE, plain, {"k": 2}, sizes=[2, 12]))


@cases(
    *(Case(MOE, plain(5), {"activation_type": name, "k": 3}) for name in ("relu", "gelu", "silu", "identity")),
    Case(MOE, [floats(2, 3, HIDDEN), *plain(6)[1:]], {"k": 2, "normalize_routing_weights": 1}),
    Case(MOE, all_to_one, {"k": 2}, sizes=[2, 32, 33, 100]),
    Case(MOE, [*routed(3), floats(EXPERTS, HIDDEN, INNER) / 6, None, floats(EXPERTS, INNER, HIDDEN) / 6]),
    Case(QMOE, quantized(3, block=0), SWIGLU, atol=1e-4),
    Case(QMOE, quantized(3, block=0, zeros=True), SWIGLU, atol=1e-4),
    Case(QMOE, quantized(3, zeros=True), SWIGLU | {"block_size": 32}, atol=1e-4),
    Case(QMOE, quantized(3, 8, block=0), SWIGLU | {"expert_weight_bits": 8}, atol=1e-4),
    Case(QMOE, quantized(3, 2, 16, True), SWIGLU | {"expert_weight_bits": 2, "block_size": 16}, atol=1e-4),
    *(
        Case(QMOE, [*quantized(3, block=0), None, abs(floats(3, EXPERTS, seed=1))], options, atol=1e-4)
        for options in (SWIGLU, SWIGLU | {"normalize_routing_weights": 1})
    ),
)
def test_forms(host, case):
    check(host, case)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def best_expert(activation):
    """The definition for one expert a token, where onnxruntime's CPU kernel lacks the activation."""

    def expected(x, logits, first, first_bias, last, last_bias, third=None, third_bias=None):
        chosen = logits.argmax(1)

        def dense(x, weights, bias):
            return np.einsum("tk,tnk->tn", x, weights[chosen]) + bias[chosen]

        ups = [] if third is None else [dense(x, third, third_bias)]
        return dense(activation(dense(x, first, first_bias), *ups), last, last_bias).astype("f")

    return expected


def gelu(x):
    return x * sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))


@pytest.mark.parametrize(
    ("inputs", "attributes", "activation"),
    [
        (plain(4), {"activation_type": "relu2"}, lambda x: np.maximum(x, 0) ** 2),
        (plain(4) + layer(INNER, HIDDEN, 1), {"activation_type": "silu"}, lambda x, up: x * sigmoid(x) * up),
        (plain(4) + layer(INNER, HIDDEN, 1), {"activation_type": "swiglu"}, lambda x, up: x * sigmoid(x) * up),
        (
            plain(4, 2 * INNER),
            {"activation_type": "geglu", "swiglu_fusion": 2},
            lambda x: gelu(x[:, :INNER]) * x[:, INNER:],
        ),
        (
            plain(4, 2 * INNER),
            SWIGLU | {"swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
            lambda x: np.minimum(x * sigmoid(x), 0.5)[:, ::2] * x[:, 1::2].clip(-0.5, 0.5),
        ),
    ],
)
def test_activations(host, inputs, attributes, activation):
    attributes = attributes | {"k": 1, "normalize_routing_weights": 1}
    check(host, Case(MOE, inputs, attributes, expected=best_expert(activation)))


@pytest.mark.parametrize("tokens", [1, 40])
def test_weights_are_never_expanded(gpu, tokens):
    count, side = 8, 512
    feeds, other = ({"x": floats(n, side), "route": floats(n, count)} for n in (tokens, 2))
    constants = {f"w{n}": integers(0, 256, count, side, side // 2, dtype="u1", seed=n) for n in (1, 2)}
    constants |= {f"s{n}": floats(count, side, side // 32, seed=n) for n in (1, 2)}
    proto = model([node(QMOE, "x route w1 s1 _ w2 s2", "y", k=2, block_size=32)], [feeds, other], "y", constants)
    kernels = InferenceSession(proto, context=gpu).kernels(feeds)
    activations = 2 * 4 * side * (2 * tokens + 32 * count * (tokens > 1))
    assert max(kernel.nbytes for kernel in kernels) < 1.1 * (
        constants["w1"].nbytes + constants["s1"].nbytes + activations
    )
    assert tokens > 1 or len(kernels) <= 7


@cases(
    Case(MOE, plain(2), {"k": 5}, error="k is 5, but there are 4 experts"),
    Case(MOE, plain(2), SWIGLU, error="fc1 has 32 outputs, but must have 64"),
    Case(MOE, plain(2), {"activation_type": "swiglu"}, error="needs either swiglu_fusion or fc3"),
    Case(MOE, [floats(3, HIDDEN), *plain(2)[1:]], error="router_probs has shape"),
    Case(QMOE, quantized(2), SWIGLU | {"block_size": 16}, error="fc1_scales has shape"),
)
def test_bad_input(host, case):
    check(host, case)
