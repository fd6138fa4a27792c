"""Model files are untrusted: what is wrong with one is named, and it can reach nothing but its own folder."""

import gzip
import io
import os
import pickle
import re
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnx_frontend import InferenceSession, ModelError, UnsupportedError
from tests.onnx.models import assert_same, f32, floats, graph, i64, model, node, value, wrapped
from tests.onnx.test_loading import FEEDS, cached, function, leaky, link, saved_externally, weighted

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + 64 * b"0" + b"\nsize 90405214\n"


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


def safetensors(header_length):
    return header_length.to_bytes(8, "little") + b'{"__metadata__":{}}'.ljust(header_length)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "it is empty"),
        (POINTER, "Git LFS pointer.*git lfs pull"),
        (POINTER.replace(b"\n", b"\r\n"), "Git LFS pointer"),
        (b"<!DOCTYPE html><title>404</title>", "HTML"),
        (b"\xef\xbb\xbf\r\n<html lang=en>", "HTML"),
        (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "XML"),
        (b"Entry not found", "text, which starts 'Entry not found'"),
        (b'{"error": "Invalid credentials"}\n', "text.*Invalid credentials"),
        (zipped(), "PyTorch"),
        (pickle.dumps({}, protocol=2), "pickle.*PyTorch"),
        (safetensors(80), "safetensors"),
        (safetensors(256 + 8), "safetensors"),
        (b"GGUF\3\0\0\0", "GGUF"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"\x14\0\0\0ORTM", r"\.ort format"),
        (gzip.compress(weighted().SerializeToString()), "compressed"),
        (bytes(1000), "corrupt, or in some other format"),
        (numpy_helper.from_array(floats(3)).SerializeToString(), "no graph"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_other_files_are_named(host, tmp_path, data, complaint):
    (tmp_path / "model.onnx").write_bytes(data)
    for source in (data, tmp_path / "model.onnx"):
        with pytest.raises(ModelError, match=f"not an ONNX model.*{complaint}"):
            InferenceSession(source, context=host)


def test_a_file_cut_short_anywhere_is_called_truncated(host):
    data = model([node("Add", "x w", "y")], [FEEDS], "y", {"w": floats(400, 3)}).SerializeToString()
    for length in [*range(1, 100), 3000, *range(len(data) - 100, len(data))]:
        with pytest.raises(ModelError, match="truncated"):
            InferenceSession(data[:length], context=host)


def test_sources_that_are_not_files(host, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        InferenceSession(tmp_path / "absent.onnx", context=host)
    with pytest.raises(ModelError, match="is a folder"):
        InferenceSession(tmp_path, context=host)
    with pytest.raises(TypeError, match="a path, bytes or"):
        InferenceSession(3, context=host)


def with_entry(path, key, text):
    proto = onnx.load(path, load_external_data=False)
    next(entry for entry in proto.graph.initializer[0].external_data if entry.key == key).value = text
    path.write_bytes(proto.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("key", "text", "complaint"),
    [
        ("location", "absent", "'absent', which is missing from"),
        ("location", ".", "missing from"),
        ("location", "", "not the name of a file"),
        ("location", "data\0", "not the name of a file"),
        ("location", "x" * 5000, "cannot be read|missing from"),
        ("offset", "8", "needs bytes 8 to 20 of 'data', which is too short: it has 12"),
        ("offset", "-1", "not a number of bytes"),
        ("offset", "9" * 5000, "not a number of bytes"),
        ("length", "8", "takes 12 bytes, but has 8"),
    ],
    ids=lambda x: x[:12],
)
def test_bad_external_data(host, tmp_path, key, text, complaint):
    with pytest.raises(ModelError, match=f"the tensor 'w' .*({complaint})"):
        InferenceSession(with_entry(saved_externally(tmp_path), key, text), context=host)


def test_external_data_needs_a_path_and_the_real_file(host, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(model([], [FEEDS], "w", {"w": floats(999)}), path, save_as_external_data=True, location="data")
    for source in (path.read_bytes(), onnx.load(path, load_external_data=False)):
        with pytest.raises(ModelError, match="loaded by its path"):
            InferenceSession(source, context=host)
    (tmp_path / "data").write_bytes(POINTER)
    with pytest.raises(ModelError, match=r"too short.*Git LFS pointer"):
        InferenceSession(path, context=host)


@pytest.mark.parametrize("location", ["../secret", "sub/../../secret", "{root}/secret", "link", "door/secret"])
def test_external_data_stays_in_the_folder(host, tmp_path, location):
    (tmp_path / "secret").write_bytes(bytes(12))
    (folder := tmp_path / "model").mkdir()
    link(folder / "link", tmp_path / "secret")
    link(folder / "door", tmp_path)
    with pytest.raises(ModelError, match="outside the model's folder"):
        InferenceSession(with_entry(saved_externally(folder), "location", location.format(root=tmp_path)), context=host)


@pytest.mark.parametrize("way", ["by name", "by a linked blob", "by a linked store"])
def test_the_layout_of_a_cache_opens_no_other_door(host, tmp_path, way):
    path = cached(tmp_path, shared=["data"])
    data, secret = path.with_name("data").resolve(), tmp_path / "private"
    if way == "by name":
        with_entry(path, "location", os.path.relpath(data, path.parent))
    else:
        moved = data if way == "by a linked blob" else tmp_path / "hub" / "blobs"
        link(moved, moved.rename(secret))
    with pytest.raises(ModelError, match="outside the model's folder"):
        InferenceSession(path, context=host)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_pipes_and_circular_links_do_not_hang(host, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    link(tmp_path / "circle", "circle")
    with pytest.raises(ModelError, match="a pipe or a device"):
        InferenceSession(tmp_path / "pipe", context=host)
    path = saved_externally(tmp_path)
    for location in ("pipe", "circle"):
        with pytest.raises(ModelError, match="missing from"):
            InferenceSession(with_entry(path, "location", location), context=host)


def simple(*nodes, **options):
    return model(nodes, [FEEDS], "y", **options)


def holding(**fields):
    proto = simple(node("Add", "x w", "y"))
    proto.graph.initializer.add(**{"name": "w", "data_type": TensorProto.FLOAT, "dims": [3]} | fields)
    return proto


def sparse(indices, shape):
    values = numpy_helper.from_array(f32([1]), "y")
    proto = simple()
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(indices), shape))
    return proto


def attributed(*attributes):
    proto = simple(node("Elu", "x", "y"))
    proto.graph.node[0].attribute.extend(onnx.AttributeProto(name="alpha", **fields) for fields in attributes)
    return proto


BRANCH = graph([], "a", "a")
INVALID = {
    "takes 12 bytes, but has 5": holding(raw_data=bytes(5)),
    "takes 12 bytes, but has 8000": holding(raw_data=bytes(8000)),
    "does not hold that many values": holding(float_data=[1]),
    "'w' .* does not hold that many": holding(int32_data=range(5000)),
    "negative size": holding(dims=[-1]),
    "'w': 99 is not an ONNX data type": holding(data_type=99),
    "indices that do not fit": sparse(i64([-1]), [3]),
    r"do not fit its shape \[2, 3\]": sparse(i64([[0, 3]]), [2, 3]),
    "has values .* but indices": sparse(i64([0, 1]), [3]),
    "node 'y' .* uses the value 'z', which nothing defines": simple(node("Relu", "z", "y")),
    "an output uses the value 'y'": simple(),
    "cycle: the node 'b'": simple(node("Neg", "b", "y"), node("Neg", "b", "a"), node("Neg", "a", "b")),
    "cycle: the node 'y'": simple(node("If", "x", "y", then_branch=graph([], [], "y"))),
    "two nodes define": simple(node("Relu", "x", "y"), node("Neg", "x", "y")),
    "'y', which is already defined": simple(node("Split", "x", "y y")),
    "'w', which is already defined": simple(node("Neg", "x", "w"), node("Neg", "w", "y"), constants={"w": f32(1)}),
    "two inputs have the name 'x'": wrapped(graph([], "x x", "x")),
    "0 inputs, but must have 1": simple(node("Identity", "", "y")),
    "the input input is missing": simple(node("Identity", "_", "y")),
    "the input data_0 is missing": simple(node("Sum", "x _", "y")),
    "keepdims is 2, but must be 0 or 1": simple(node("ReduceSum", "x", "y", keepdims=2)),
    "a branch has inputs": simple(node("If", "x", "y", then_branch=BRANCH, else_branch=BRANCH)),
    "'alpha': it has no type": attributed({"f": 1}),
    "'alpha': its type is float, but its value is not": attributed({"type": "FLOAT", "i": 2}),
    "'alpha': it is given twice": attributed({"type": "FLOAT"}, {"type": "FLOAT"}),
    "'slope', but is not in a function": simple(leaky("x", "y")),
    "value_int is unknown, or has the wrong type": simple(node("Constant", "", "y", value_int=1.5)),
    "does not import the domain": onnx.ModelProto(graph=weighted().graph, opset_import=[{"domain": "other"}]),
    "does not define the output": simple(node("local.F", "x", "y"), functions=[function("F", [])]),
}
UNSUPPORTED = {
    "Relu, opset 999": simple(node("Relu", "x", "y"), opset=999),
    r"ai.onnx.ml.Scaler, opset 1: 'a'\n  ai.onnx.Odd, opset 21: 'b', 'y'": simple(
        node("ai.onnx.ml.Scaler", "x", "a"), node("Odd", "a", "b"), node("Odd", "b", "y")
    ),
    "'s': the data type string": model([], [{"s": np.array(["a"], object)}], "s"),
    "a subgraph as the attribute of a function": simple(
        node("local.F", "x", "y", body=BRANCH), functions=[function("F", [node("Neg", "a", "b")])]
    ),
}


@pytest.mark.parametrize("complaint", INVALID | UNSUPPORTED)
def test_bad_models_are_refused_on_loading(host, complaint):
    proto, error = (
        (INVALID[complaint], ModelError) if complaint in INVALID else (UNSUPPORTED[complaint], UnsupportedError)
    )
    for source in (proto, proto.SerializeToString()):
        with pytest.raises(error, match=complaint):
            InferenceSession(source, context=host)


def test_names_never_become_shader_code(gpu):
    # WGSL ends a comment at any of these.
    breaks = ["\n", "\r", "\v", "\f", "\x85", "\u2028", "\u2029", "*/", "/*", "\0"]
    code = "".join(f"{each} const_assert false; fn injected() {{}}" for each in breaks)
    x, w, middle, y, size = (f"{role}{code}" for role in "xwmyn")
    nodes = [helper.make_node("MatMul", [x, w], [middle], code), helper.make_node("Relu", [middle], [y])]
    proto = wrapped(graph(nodes, [value(x, np.float32, [size, 3])], [value(y)], {w: floats(3, 2)}))
    session, feeds = InferenceSession(proto, context=gpu), {x: floats(4, 3)}
    assert_same(session.run(None, feeds), [np.maximum(floats(4, 3) @ floats(3, 2), 0)])
    sources = [kernel.wgsl for kernel in session.kernels(feeds)]
    assert sources
    assert not any("injected" in re.sub("//.*", "", line) for source in sources for line in source.splitlines())
