"""`mlgraph run`: every kind of input and output file, and what is said of bad ones."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

from onnx_frontend import types

RUN = "run model.onnx --numpy"
X = np.array([[1.5, -2], [3, 4]], np.float32)
IDS = np.array([7, 2**53 + 1])
TWO_INPUTS = "(float[n, 2] x, int64[n] ids) => (float[n, 2] y, int64[n] same) { y = Neg(x) same = Identity(ids) }"


def echo(declared):
    return f"({declared} x) => ({declared} y) {{ y = Identity(x) }}"


def saved():
    with np.load("out.npz") as archive:
        return dict(archive)


def write_inputs():
    np.save("x.npy", X)
    np.save("ids.npy", IDS)
    np.save("wide.npy", np.asfortranarray(X.astype(">f8")))
    np.save("a=b.npy", X)
    np.savez("both.npz", x=X, ids=IDS)
    np.savez("unnamed.npz", X)
    text = json.dumps({"x": X.tolist(), "ids": [7.0, 2**53 + 1]}, indent=1)
    Path("both.json").write_text(text)
    Path("bom.JSON").write_text(text, "utf-8-sig", newline="\r\n")
    Path("utf16.json").write_text(text, "utf-16")
    Path("bare.json").write_text(json.dumps(X.tolist()))
    Path("data").mkdir()
    for index, (name, array) in enumerate({"x": X, "ids": IDS}.items()):
        onnx.save_tensor(numpy_helper.from_array(array, name), f"{name}.pb")
        onnx.save_tensor(numpy_helper.from_array(array), f"data/input_{index}.pb")


@pytest.mark.parametrize(
    "inputs",
    [
        "x=x.npy ids=ids.npy",
        "ids=ids.npy x=wide.npy",
        "x=a=b.npy ids=both.npz",
        "x=unnamed.npz ids=both.json",
        "both.npz",
        "both.json",
        "bom.JSON",
        "utf16.json",
        "x=bare.json ids=[7,9007199254740993]",
        "ids.pb x.pb",
        "data",
    ],
)
def test_every_form_of_input_gives_the_same_result(cli, model, inputs):
    model(TWO_INPUTS)
    write_inputs()
    cli(f"{RUN} {inputs} -o out.npz")
    np.testing.assert_array_equal(saved()["y"], -X, strict=True)
    np.testing.assert_array_equal(saved()["same"], IDS, strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x=x.npy", "missing: 'ids'. Give them, or add --random"),
        ("x.npy", "say which input this is, as in NAME=x.npy"),
        ("z=x.npy", "no input 'z'; its inputs are ['x', 'ids']"),
        ("x=gone.npy", "gone.npy: No such file"),
        ("x=gone.jpg", "gone.jpg: No such file"),
        ("both.npz x=x.npy", "input 'x' is given twice"),
        ("x=ids.npy", "must have shape ['n', 2], not [2]"),
        ("ids=[1.5]", "int64, which cannot hold the 1.5 at [0]"),
        ("ids=[1,9223372036854775808]", "cannot hold the 9223372036854775808 at [1]"),
        ('ids=["NaN"]', "cannot hold the nan"),
        ("x=[[1,1e39]]", "float32, which cannot hold the 1e+39 at [0, 1]"),
        (f"x=[[1,{10**400}]]", "float32, which cannot hold the 1000"),
        ("x=[[1,2],[3]]", "lists of different lengths at depth 2"),
        ("x=[[1,null]]", "has null at [0, 1]"),
        ('x=[[1,"2,5"]]', "has the string '2,5' at [0, 1]"),
        ("x=[[1,2]", "cannot be read as JSON"),
        ("x=data", "is a folder"),
        ("x=model.onnx", "must be an image, but input 'x' has the shape"),
        ("--dim m=2", "no dimension 'm'; its dimensions are ['n']"),
        ("--dim n=-2", "expected a name, = and whole numbers"),
        ("--dim n=2,3", "takes one size"),
        ("--dim n=2 --dim n=3", "given twice"),
        ("--dim n=99999999999", "over 2,147,483,648 items"),
        ("both.npz --dim n=3", "has n=2, but --dim says 3"),
        ("--shape x=2,3", "must have shape ['n', 2], not [2, 3]"),
        ("--only z", "no output 'z'"),
        ("-o out.npy", "holds one output"),
        ("-o out.csv", "must end in .npy"),
        ("-o gone/out.npz", "there is no folder gone"),
        ("--adapter 0", "either --adapter or --numpy"),
    ],
)
def test_bad_arguments_are_explained(cli, model, arguments, message):
    model(TWO_INPUTS)
    write_inputs()
    outcome = cli(f"{RUN} {arguments}", status=2)
    assert message in outcome.err and not outcome.out


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        *((f"x{suffix}", b"", "cannot be read") for suffix in (".npy", ".npz", ".json", ".pb", ".png")),
        *((f"x{suffix}", b"\xff1, 2\n", "cannot be read") for suffix in (".npy", ".npz", ".json", ".pb")),
        ("x.csv", b"1,2", "neither an image nor named .npy"),
        ("x.json", b'{"x": [1], "x": [2]}', "has 'x' twice"),
        ("x.json", b'{"x": {"data": [1]}}', "has an object"),
        ("x.json", b"// note\n[1]", "line 1 column 1 (char 0), where it has '// note"),
        ("x.json", b"[" * 100_000, "cannot be read as JSON"),
        ("x.json", b"[" * 100 + b"]" * 100, "lists"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_damaged_files_are_named(cli, model, name, content, message):
    model(echo("float[1, 3, 2, 2]"))
    Path(name).write_bytes(content)
    error = cli(f"{RUN} {name}", status=2).err
    assert name in error and message in error


def test_arrays_that_are_not_numbers_are_refused(cli, model):
    model(echo("float[1]"))
    for array, message in [(np.array([{}]), "allow_pickle"), (np.array([1j]), "real numbers"), (["1"], "real numbers")]:
        np.save("x.npy", array)
        assert message in cli(f"{RUN} x.npy", status=2).err


FILE_TYPES = [*"?bBhHiIqQefdg", ">f2", ">i8", ml_dtypes.bfloat16]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("element", types.ALL, ids=str)
def test_a_file_of_any_type_feeds_an_input_that_holds_its_values(cli, model, element):
    model(echo(f"{element}[3]"))
    values = [1, 1, 1] if element.name == "float8e8m0" else [1, 0, 1]  # that type has no zero
    for file_type in FILE_TYPES:
        np.save("x.npy", array := np.array(values, file_type))
        np.savez("x.npz", x=array)
        for name in ("x.npy", "x.npz"):
            (summary,) = cli(f"{RUN} {name} --json").json["outputs"]
            assert (summary["type"], summary["first"]) == (element.numpy.name, values)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "held", "not_held"),
    [
        ("int64", np.float16(-65504), np.float16(-np.inf)),
        ("uint64", np.float16(65504), np.float16(np.nan)),
        ("int16", np.float16(-32768), np.float16(32768)),
        ("bool", np.float16(1), np.float16(0.5)),
        ("uint4", np.int8(15), np.int8(-1)),
        ("int64", np.uint64(2**63 - 1), np.uint64(2**63)),
        ("int64", np.float32(-(2**63)), np.float32(2**63)),
        ("float16", np.int64(-65504), np.int64(-(2**63))),
        ("float8e4m3fn", np.float32(448), np.float32(np.inf)),
        ("float8e8m0", np.float32(2**-10), np.float32(0)),
        ("float4e2m1", np.float32(-1.5), np.float32(np.nan)),
    ],
)
def test_a_file_is_refused_only_beyond_the_range_of_its_input(cli, model, kind, held, not_held):
    model(echo(f"{kind}[1]"))
    np.save("x.npy", [held])
    assert cli(f"{RUN} x.npy --json").json["outputs"][0]["first"] == [held.item()]
    np.save("x.npy", [not_held])
    assert f"cannot hold the {not_held} at [0]" in cli(f"{RUN} x.npy", status=2).err


def test_random_inputs_follow_the_seed_and_the_sizes(cli, model):
    model(TWO_INPUTS)
    outcome = cli(f"{RUN} --dim n=5 --json")
    assert "x float32[5, 2], ids int64[5]" in outcome.err
    assert outcome.json == cli(f"{RUN} --shape x=5x2 --json").json != cli(f"{RUN} --dim n=5 --seed 1 --json").json
    assert cli(f"{RUN} ids=[1,2,3,4,5] --random --json").json["outputs"][0] == outcome.json["outputs"][0]
    assert "Sizes chosen: n=1." in cli(RUN).err


@pytest.mark.parametrize("kind", ["bool", "uint8", "int4", "bfloat16", "float16", "double", "uint64"])
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".json", ".pb"])
def test_saved_outputs_can_be_read_again(cli, model, kind, suffix):
    model(echo(f"{kind}[5]"))
    first = cli(f"{RUN} --json -o out{suffix}").json["outputs"]
    assert cli(f"{RUN} --json x=out{suffix}").json["outputs"] == first


@pytest.mark.parametrize("element", types.MINIFLOATS, ids=str)
@pytest.mark.parametrize("suffix", [".npy", ".json", ".pb"])
def test_floats_of_8_and_4_bits_keep_their_fractions(cli, model, element, suffix):
    model(echo(f"{element}[2]"))
    for source in (f"[0.5,4] -o out{suffix}", f"out{suffix}"):
        assert cli(f"{RUN} --json x={source}").json["outputs"][0]["first"] == [0.5, 4]


def test_summary(cli, model):
    model(echo("float[2, n]"))
    (summary,) = cli(f'{RUN} [[1,"NaN",-3],[8,"-Infinity",2]] --top 2 --json -o out.json').json["outputs"]
    assert summary == {
        "name": "y",
        "type": "float32",
        "shape": [2, 3],
        "min": -3,
        "max": 8,
        "mean": 2,
        "not_finite": 2,
        "first": [1, "NaN", -3, 8, "-Infinity", 2],
        "top": [{"index": [1, 0], "value": 8}, {"index": [1, 2], "value": 2}],
    }
    assert json.loads(Path("out.json").read_text()) == {"y": [[1, "NaN", -3], [8, "-Infinity", 2]]}
    assert cli(f"{RUN} [[1.5],[2]]").out == "y: float32[2, 1]\n  values  1.5 2\n"
    assert "values  none" in cli(f"{RUN} --dim n=0").out


def test_scalars_and_sequences(cli, model):
    model("(float x, seq(float) s) => (float file, seq(float) t) { file = Neg(x) t = SequenceInsert(s, x) }")
    cli(f"{RUN} x=-2.5 s=[1,2] -o out.npz")
    assert {name: array.tolist() for name, array in saved().items()} == {
        "file": 2.5,
        "t[0]": 1,
        "t[1]": 2,
        "t[2]": -2.5,
    }


def test_optional_inputs(cli, model):
    model("(optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }")
    Path("x.pb").write_bytes(numpy_helper.from_optional(X[0], "x").SerializeToString())
    Path("null.json").write_text('{"x": null}')
    for inputs, has_element in [("", False), ("null.json", False), ("x.pb", True), ("[1,2]", True)]:
        assert cli(f"{RUN} {inputs} --json").json["outputs"][0]["first"] == [has_element]


def test_images_follow_the_shape_of_the_input(cli, model):
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3) * 10
    Image.fromarray(pixels).save("photo.png")
    planes = pixels.transpose(2, 0, 1)[None]
    for declared, options, expected in [
        ("float[n, 3, h, w]", "", planes / 255),
        ("float[1, 3, 2, 3]", "--bgr --scale 1 --mean 1,2,3 --std 2", (planes[:, ::-1] - [[[1]], [[2]], [[3]]]) / 2),
        ("uint8[h, w, 3]", "", pixels),
    ]:
        model(echo(declared))
        cli(f"{RUN} photo.png {options} -o out.npz")
        np.testing.assert_allclose(saved()["y"], expected, 1e-6)
        cli(f"{RUN} photo.png {options} -o out.png")
        np.testing.assert_array_equal(Image.open("out.png"), pixels)
    model(echo("float[1, 1, h, w]"))
    assert cli(f"{RUN} photo.png --dim h=4 --dim w=5 --json").json["outputs"][0]["shape"] == [1, 1, 4, 5]
    assert "give its open size" in cli(f"{RUN} photo.png --dim h=4", status=2).err


@pytest.mark.parametrize(("failure", "status"), [(OSError(28, "No space left on device"), 2), (KeyboardInterrupt, 130)])
def test_a_failed_save_keeps_the_old_file(cli, model, monkeypatch, failure, status):
    def write_half(file, array):
        file.write(b"half")
        raise failure

    model(TWO_INPUTS)
    Path("out.npz").write_text("precious")
    monkeypatch.setattr(np.lib.format, "write_array", write_half)
    cli(f"{RUN} -o out.npz", status=status)
    assert Path("out.npz").read_text() == "precious"
    assert sorted(os.listdir()) == ["model.onnx", "out.npz"]


def test_only_names_an_internal_tensor(cli, model):
    model("(float[n, 2] x) => (float[n, 2] y) { hidden = Neg(x) y = Relu(hidden) }")
    np.save("x.npy", X)
    cli(f"{RUN} x=x.npy --only hidden -o out.npz")
    np.testing.assert_array_equal(saved()["hidden"], -X)
