"""`mlgraph check` finds faults that are put in on purpose, and blames no node for rounding."""

import os

import numpy as np
import onnx
import pytest

from onnx_frontend import registry, translation
from onnx_frontend.cli.divergence.comparison import compare
from onnx_frontend.cli.references import Reference

CHECK = "check model.onnx --numpy --json"
WEIGHTS = np.random.default_rng(0).standard_normal((8, 8)).astype(np.float32)
NETWORK = """(float[n, 8] x) => (float[n, 8] y) {
    half = Constant<value_float = 0.5>()
    [product] a = MatMul(x, w)
    [scale] b = Mul(a, half)
    [first] c = Tanh(b)
    [gate] d = Sigmoid(c)
    [second] e = Tanh(d)
    [residual] f = Add(e, a)
    [normalise] y = Softmax(f)
}"""


@pytest.fixture
def breaking(monkeypatch):
    """Replaces a translation until the test ends."""

    def replace(op_type, function):
        monkeypatch.setitem(registry.handlers(), ("", op_type), [])
        translation(op_type)(function)

    return replace


def blamed(report):
    return [node["name"] for node in report["finding"]["nodes"]]


@pytest.mark.parametrize("reference", Reference)
def test_a_sound_model_agrees(cli, model, reference):
    model(NETWORK, w=WEIGHTS)
    report = cli(f"{CHECK} --dim n=4 --every-node --reference {reference}").json
    assert (report["verdict"], report["finding"], report["checked_each_node"]) == ("agrees", None, True)
    assert report["outputs"][0]["error"] < 1e-5
    assert os.listdir() == ["model.onnx"]


def test_a_broken_translation_is_found_inside_a_fused_kernel(cli, model, gpu, monkeypatch):
    model(NETWORK, w=WEIGHTS)
    kernels = cli("inspect model.onnx --dim n=4 --json").json["run"]["kernels"]
    assert any({"Tanh first", "Sigmoid gate", "Tanh second"} <= set(kernel["operators"]) for kernel in kernels)
    again = "check model-divergence/model.onnx model-divergence/test_data_set_0"
    with monkeypatch.context() as patch:
        patch.setitem(registry.handlers(), ("", "Sigmoid"), [])
        translation("Sigmoid")(lambda call, x: call.builder.hard_sigmoid(x))
        out = cli("check model.onnx --dim n=4", status=1).out
        assert "The first node that diverges is 'gate' (Sigmoid)." in out
        assert "onnxruntime and ONNX's evaluator agree" in out
        assert f"mlgraph {again}".replace("/", os.sep) in out
        assert blamed(cli(f"{again} --json", status=1).json) == ["gate"]
    assert [node.name for node in onnx.load("model-divergence/model.onnx").graph.node] == ["gate"]
    onnx.checker.check_model("model-divergence/model.onnx", full_check=True)
    cli(again)


@pytest.mark.parametrize(
    ("op_type", "function", "name", "complaint"),
    [
        ("Tanh", lambda call, x: call.builder.tanh(x) * 1.002, "first", "differs in"),
        ("Mul", lambda call, a, b: call.builder.sqrt(a * b), "scale", "it is nan"),
        ("MatMul", lambda call, a, b: a @ call.builder.transpose(b), "product", "differs in 32 of 32"),
        ("Softmax", lambda call, x: call.builder.reshape(x, [32]), "normalise", "should be float32[4, 8]"),
        ("Add", lambda call, a, b: call.refuse("adding"), "residual", "adding is not supported"),
    ],
)
def test_kinds_of_fault(cli, model, breaking, op_type, function, name, complaint):
    model(NETWORK, lambda proto: proto.graph.node.reverse(), w=WEIGHTS)
    breaking(op_type, function)
    report = cli(f"{CHECK} --dim n=4", status=1).json
    assert blamed(report) == [name]
    assert complaint in report["finding"]["outputs"][0]["complaint"]


def wrong_after_sigmoid(breaking):
    """Like a bad rewrite: Tanh goes wrong only where it can see a Sigmoid before it."""
    sigmoids = []
    breaking("Sigmoid", lambda call, x: sigmoids.append(call.builder.sigmoid(x)) or sigmoids[-1])
    breaking("Tanh", lambda call, x: x + 0.0 if any(x is y for y in sigmoids) else call.builder.tanh(x))


def test_a_fault_that_needs_two_nodes(cli, model, breaking):
    model(NETWORK, w=WEIGHTS)
    wrong_after_sigmoid(breaking)
    assert blamed(cli(f"{CHECK} --dim n=4 -o bug", status=1).json) == ["gate", "second"]
    out = cli("check bug/model.onnx bug/test_data_set_0 --numpy", status=1).out
    assert "Each node passes alone, but the result diverges at 'second' (Tanh)." in out


AMPLIFIERS = {
    "a step": "[scale] b = Mul(a, big) [amplifier] c = Floor(b)",
    "cancellation": "[shift] b = Add(x, tiny) [amplifier] c = Sub(a, b)",
}


@pytest.mark.parametrize("amplifier", AMPLIFIERS.values(), ids=AMPLIFIERS)
def test_amplified_rounding_is_no_fault_and_hides_none(cli, model, breaking, amplifier):
    nodes = f"[log] l = Log(x) [exp] a = Exp(l) {amplifier} [gate] d = Sigmoid(x) [last] z = Tanh(d)"
    model(f"(float[4000] x) => (float[4000] c, float[4000] z) {{ {nodes} }}", big=np.float32(20), tiny=np.float32(1e-4))
    np.save("x.npy", np.arange(1, 4001, dtype=np.float32) / np.float32(20) % 3 + 1)
    breaking("Exp", lambda call, x: call.builder.exp(x) * (1 - 3e-7))
    report = cli(f"{CHECK} x.npy", status=5).json
    assert (report["verdict"], blamed(report)[-1], report["saved"]) == ("rounding", "amplifier", None)
    wrong_after_sigmoid(breaking)
    assert blamed(cli(f"{CHECK} x.npy", status=1).json) == ["gate", "last"]


def test_rounding_that_builds_up_is_no_fault(cli, model, breaking):
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(20))
    model(f"(float[50] v0) => (float[50] v20) {{ {chain} }}")
    breaking("Neg", lambda call, x: x * -1.00002)
    assert "No node is at fault" in cli("check model.onnx --numpy", status=5).out
    cli(f"{CHECK} --tolerance 1e-3")


def test_a_sum_that_cancels_is_no_fault(cli, model, breaking):
    model("(float[4, 64] x) => (float[4, 1] y) { y = ReduceSum(x, axes) }", axes=[1])
    x = np.random.default_rng(0).standard_normal((4, 64))
    np.save("x.npy", x - x.mean(1, keepdims=True))
    assert cli(f"{CHECK} x.npy", status=5).json["verdict"] == "rounding"


def test_float32_outputs_of_a_float16_model_get_its_tolerance(cli, model):
    nodes = "a = Cast<to = 10>(x) b = MatMul(a, w) c = Tanh(b) y = Cast<to = 1>(c)"
    model(f"(float[4, 8] x) => (float[4, 8] y) {{ {nodes} }}", w=WEIGHTS.astype(np.float16))
    (output,) = cli(CHECK).json["outputs"]
    assert 1e-4 < output["error"] < output["tolerance"] == 1e-2


def test_halves_are_not_excused_as_rounding(cli, model, breaking):
    model("(float[3] x) => (float[3] y) { y = Round(x) }")
    breaking("Round", lambda call, x: call.builder.floor(x + 0.5))
    assert blamed(cli(f"{CHECK} [0.5,1.3,2.5]", status=1).json) == ["y"]


def test_a_fault_that_the_outputs_hide(cli, model, breaking):
    model("(float[9] x) => (int64[1] y) { e = Exp(x) y = ArgMax(e) }")
    breaking("Exp", lambda call, x: call.builder.exp(x) + 1.0)
    cli(CHECK)
    assert blamed(cli(f"{CHECK} --every-node", status=1).json) == ["e"]


def test_random_nodes_subgraphs_and_sequences(cli, model, breaking):
    model("""(float[6] x, bool flag) => (float[6] y) {
        noise = RandomNormalLike(x)
        a = Add(x, noise)
        pieces = SplitToSequence(a)
        [branch] y = If(flag) <
            then_branch = yes () => (float[6] t) { j = ConcatFromSequence<axis = 0>(pieces) t = Abs(j) },
            else_branch = no () => (float[6] e) { e = Neg(a) }>
    }""")
    assert "Random nodes are not checked" in cli(f"{CHECK} flag=true --random").err
    breaking("Abs", lambda call, x: x - 1.0)
    report = cli(f"{CHECK} flag=true --random", status=1).json
    assert blamed(report) == ["branch"]
    assert blamed(
        cli(
            "check --numpy --json", *(f"{report['saved']}/{x}" for x in ("model.onnx", "test_data_set_0")), status=1
        ).json
    ) == ["branch"]


def test_values_that_do_not_show_their_type(cli, model):
    model("""(int64[2] x) => (int64[2] y) {
        empty = SequenceEmpty<dtype = 7>()
        maybe = Optional(x)
        item = OptionalGetElement(maybe)
        full = SequenceInsert(empty, item)
        y = ConcatFromSequence<axis = 0>(full)
    }""")
    cli(f"{CHECK} --every-node")


def test_nothing_is_overwritten(cli, model, breaking):
    model(NETWORK, w=WEIGHTS)
    breaking("Tanh", lambda call, x: x + 1.0)
    assert [cli(CHECK, status=1).json["saved"] for _ in range(2)] == ["model-divergence", "model-divergence-2"]
    assert "exists already" in cli(f"{CHECK} -o model-divergence", status=2).err


def test_the_reference_falls_back_or_fails_plainly(cli, model, monkeypatch):
    model("(int16[2] x) => (int16[2] y) { y = Relu(x) }")
    assert "the reference, onnxruntime, failed" in cli(CHECK, status=4).err
    monkeypatch.setattr(Reference, "is_installed", False)
    assert cli(CHECK).json["reference"].startswith("ONNX evaluator")


@pytest.mark.parametrize(
    ("actual", "expected", "agrees"),
    [
        ([np.nan, np.inf, 1e-9, 1], [np.nan, np.inf, 0, 1], True),
        ([np.nan, 1], [1, 1.0], False),
        ([1, 1.0], [np.inf, 1], False),
        ([-3e38, -3e38, 1.1], [-3e38, -3e38, 1], False),
        ([1e-20, 0], [0, 0.0], False),
        ([2**60 + 1], [2**60], False),
    ],
)
def test_what_counts_as_agreement(actual, expected, agrees):
    assert (not compare("", np.array(actual), np.array(expected), 1e-4).complaint) == agrees


def test_the_reference_keeps_its_full_precision(cli, model):
    generator = np.random.default_rng(0)
    model(
        """(float[n, 64] x) => (float[n, 8] y) {
            y = com.microsoft.MatMulNBits<K=64, N=8, bits=4, block_size=32, accuracy_level=4>(x, w, scales)
        }""",
        lambda proto: proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1)),
        w=generator.integers(0, 256, (8, 2, 16), np.uint8),
        scales=generator.random(16, np.float32),
    )
    onnx.save(onnx.load("model.onnx"), "model.onnx", save_as_external_data=True, size_threshold=0)
    assert cli("check model.onnx --numpy --every-node --json").json["verdict"] == "agrees"
