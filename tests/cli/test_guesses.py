"""The sizes and values that the command makes up."""

import numpy as np
import pytest

from onnx_frontend.cli.data.formulas import formulas
from tests.onnx.models import value

RUN = "run model.onnx --numpy"


def renaming(**names):
    """ONNX's text form has only identifiers for names."""

    def edit(proto):
        for dim in (dim for info in proto.graph.input for dim in info.type.tensor_type.shape.dim):
            if dim.dim_param in names:
                dim.dim_param = names[dim.dim_param]

    return edit


@pytest.mark.parametrize(
    ("declared", "name", "shape"),
    [
        ("float[n, 3, h, w]", "x", [1, 3, 224, 224]),
        ("uint8[?, ?, ?, 3]", "x", [1, 224, 224, 3]),
        ("float[?, ?, ?, ?]", "x", [1, 3, 224, 224]),
        ("float[batch, 4, height, width]", "latent", [1, 4, 32, 32]),
        ("float[batch, 1, d, h, w]", "volume", [1, 1, 32, 32, 32]),
        ("int64[batch, sequence]", "ids", [1, 16]),
        ("int64[sequence, batch]", "ids", [16, 1]),
        ("float[n, 2, ?, 8]", "past_key", [1, 2, 5, 8]),
        ("float[n, 1, points, 2]", "x", [1, 1, 16, 2]),
        ("float[n, t]", "audio", [1, 16000]),
    ],
)
def test_a_size_suits_its_role(cli, model, declared, name, shape):
    model(f"({declared} {name}) => ({declared} y) {{ y = Identity({name}) }}")
    outcome = cli(f"{RUN} --json")
    assert outcome.json["outputs"][0]["shape"] == shape and "Sizes chosen: " in outcome.err


def test_weights_decide_the_sizes_that_they_meet(cli, model):
    text = "(float[n, c, t] x, float[n, k] v) => (float[] y, float[] z) { y = Conv<group=2>(x, w)  z = MatMul(v, m) }"
    model(text, w=np.ones((4, 40, 3), np.float32), m=np.ones((7, 2), np.float32))
    assert "Sizes chosen: n=1, c=80, t=16, k=7." in cli(RUN).err


@pytest.mark.parametrize("command", [RUN, "inspect model.onnx --numpy", "check model.onnx --numpy"])
def test_other_sizes_are_tried_until_the_model_takes_one(cli, model, command):
    """Like a detector's, its branches meet only for multiples of 64."""
    model(
        """(float[n, 3, h, w] x) => (float[n, 3, h, w] y) {
            small = MaxPool<kernel_shape=[64, 64], strides=[64, 64]>(x)
            large = Resize(small, , scales)
            y = Add(x, large)
        }""",
        scales=np.float32([1, 1, 64, 64]),
    )
    assert "Sizes chosen: n=1, h=256, w=256." in cli(command).err


@pytest.mark.parametrize("command", ["run", "inspect", "check", "bench --alone --runs 1"])
def test_a_guess_that_fails_asks_for_sizes(cli, model, command):
    model("(float[n] x) => (float[7] y) { y = Reshape(x, shape) }", shape=[7])
    error = cli(f"{command} model.onnx --numpy", status=2).err
    assert "did not run with the guess n=16" in error and "--dim" in error and "Reshape" in error
    cli(f"{command} model.onnx --numpy --dim n=7")


def test_sizes_that_the_user_chose_are_not_called_a_guess(cli, model):
    model("(float[n] x) => (float[7] y) { y = Reshape(x, shape) }", shape=[7])
    assert "guess" not in cli(f"{RUN} --dim n=6", status=3).err


DECODER = """(float[batch, {0}] new, float[batch, {1}] cache, float[batch, total] mask) => (float[batch, total] y) {{
    all = Concat<axis=1>(cache, new)
    y = Mul(all, mask)
}}"""


@pytest.mark.parametrize(
    ("names", "total"),
    [
        (("new", "past"), "past + new"),
        (("tokens", "past"), "total"),
        (("sequence_length", "past_sequence_length"), "total_sequence_length"),
    ],
)
def test_a_name_may_be_a_sum(cli, model, names, total):
    model(DECODER.format(*names), renaming(total=total))
    new, past = names
    assert f"batch=2, {new}=16, {past}=5, {total}=21." in cli("check model.onnx --numpy").err
    assert "mask float32[1, 7]" in cli(f"{RUN} --dim {new}=7 --dim {past}=0").err
    assert "cache float32[1, 2]" in cli(f"{RUN} new=[[1]] mask=[[1,1,1]] --random").err
    assert "new float32[1, 1], cache float32[1, 2]" in cli(RUN, "--dim", f"{total}=3").err
    assert "no sizes fit" in cli(f"{RUN} new=[[1,2]] mask=[[1]] --random", status=2).err


def test_a_decoder_of_one_token_at_a_time(cli, model):
    model(DECODER.format("new", "past"), renaming(total="past + 1"))
    assert "new=1, past=5, past + 1=6." in cli(RUN).err


def test_a_name_that_is_only_in_a_formula_can_be_set(cli, model):
    model("(float[m] x) => (float[m] y) { y = Identity(x) }", renaming(m="2*half + 1"))
    assert "x float32[9]" in cli(f"{RUN} --dim half=4").err


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("a*b - 1", 20),
        ("floor(a/2) + b", 6),
        ("(a//2)", 3),
        ("Max(a, 10)", 10),
        ("a-b", 4),
        ("a/2", None),
        ("b-a", None),
    ],
)
def test_formulas(text, size):
    assert formulas([text, "a", "b"])[text].size({"a": 7, "b": 3}) == size


@pytest.mark.parametrize("text", ["batch-size", "batch size", "a**9**9", "__import__('os')", "a.b", "?", "-1", "min()"])
def test_other_names_are_only_names(text):
    assert formulas([text, "a", "batch"]) == {}


def test_a_cache_has_the_head_size_of_its_attention(cli, model):
    def declare_width(proto):
        proto.graph.value_info.append(value("attended", np.float32, ["n", "new", 64]))

    cache = "float[n, 1, past, head]"
    text = f"""(float[n, new, 128] qkv, {cache} k, {cache} v) => (float[] y) {{
        attended, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(qkv, , , k, v, last, total)
        y = Identity(attended)
    }}"""
    model(text, declare_width, last=np.int32([20]), total=np.int32(21))
    assert "past=5, head=32." in cli(RUN).err


def test_a_length_is_that_of_the_first_input(cli, model):
    model("(int64[n, t] x, int64[n] x_lengths) => (int64[n] y) { y = Identity(x_lengths) }")
    assert cli(f"{RUN} --dim t=9 --json").json["outputs"][0]["first"] == [9]


def test_token_ids_cover_their_table_and_the_mask_hides_none(cli, model):
    text = """(int64[n] ids, int64[n] attention_mask) => (float[n] y, int64[n] m) {
        y = Gather(t, ids)
        m = Abs(attention_mask)
    }"""
    model(text, t=np.arange(10, dtype=np.float32))
    tokens, mask = cli(f"{RUN} --dim n=500 --json").json["outputs"]
    assert (tokens["min"], tokens["max"], mask["min"]) == (0, 9, 1)
