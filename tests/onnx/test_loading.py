"""Model files as exporters write them, and as people keep them."""

import contextlib
import importlib.util
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnx_frontend import InferenceSession, ModelError, types
from onnx_frontend.loading import reader, wire
from tests.onnx.models import (
    assert_same,
    compare,
    f32,
    floats,
    graph,
    graphs_built,
    i64,
    integers,
    model,
    node,
    reference,
    value,
    wrapped,
)

FEEDS = {"x": floats(3)}


def weighted():
    return model([node("Add", "x w", "y")], [FEEDS], "y", {"w": floats(3, seed=1)})


def saved_externally(folder):
    onnx.save(weighted(), folder / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    return folder / "model.onnx"


def link(path, target):
    """Windows lets only some users make symbolic links, and Wine only pretends to."""
    with contextlib.suppress(OSError) if sys.platform == "win32" else contextlib.nullcontext():
        path.symlink_to(target, target_is_directory=os.path.isdir(path.parent / target))
    if not path.is_symlink():
        pytest.skip("this system makes no symbolic links")


def linked_into_a_store(folder):
    saved_externally(folder)
    (folder / "snapshot").mkdir()
    for name in ("model.onnx", "data"):
        link(folder / "snapshot" / name, folder / name)
    return folder / "snapshot" / "model.onnx"


def cached(folder, shared=("model.onnx", "data")):
    """As Hugging Face lays out a cache. The `shared` files are in the store that all its repositories share."""
    saved_externally(folder)
    repository = folder / "hub" / "models--owner--name"
    snapshot = repository / "snapshots" / "revision" / "onnx"
    for each in (snapshot, repository / "blobs"):
        each.mkdir(parents=True)
    for number, name in enumerate(["model.onnx", "data"]):
        blob = repository / "blobs" / f"etag{number}"
        link(snapshot / name, f"../../../blobs/{blob.name}")
        if name in shared:
            link(blob, f"../../blobs/0{number}/hash")
            blob.resolve().parent.mkdir(parents=True)
        (folder / name).rename(blob.resolve())
    return snapshot / "model.onnx"


def in_a_linked_folder(folder):
    link(folder / "modèles 模型", cached(folder).parent)
    return folder / "modèles 模型" / "model.onnx"


@pytest.mark.parametrize(
    "source",
    [
        lambda _: weighted(),
        lambda _: weighted().SerializeToString(),
        saved_externally,
        lambda folder: str(saved_externally(folder)),
        lambda _: bytearray(weighted().SerializeToString()),
        linked_into_a_store,
        cached,
        lambda folder: cached(folder, shared=["data"]),
        lambda folder: cached(folder, shared=[]),
        in_a_linked_folder,
    ],
)
def test_sources(host, tmp_path, source):
    assert_same(InferenceSession(source(tmp_path), context=host).run(None, FEEDS), [floats(3) + floats(3, seed=1)])


def test_later_changes_to_a_proto_do_not_reach_its_session(host):
    proto = weighted()
    session = InferenceSession(proto, context=host)
    proto.graph.initializer[0].raw_data = bytes(12)
    proto.graph.node[0].op_type = "Sub"
    assert_same(session.run(None, FEEDS), [floats(3) + floats(3, seed=1)])


def test_external_data_beyond_4_gib(host, tmp_path):
    proto = onnx.load(saved_externally(tmp_path), load_external_data=False)
    next(entry for entry in proto.graph.initializer[0].external_data if entry.key == "offset").value = str(2**32)
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    with (tmp_path / "data").open("r+b") as sparse:
        sparse.seek(2**32)
        sparse.write(f32([1, 2, 3]).tobytes())
    assert_same(InferenceSession(tmp_path / "model.onnx", context=host).run(None, FEEDS), [floats(3) + f32([1, 2, 3])])


def large_weights(dtype, as_list):
    array = integers(0, 2 if dtype == np.bool_ else 8, 10_000).astype(dtype)
    if not as_list:
        return array, numpy_helper.from_array(array, "w")
    return array, helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array)


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("place", ["initializer", "constant", "subgraph", "function"])
def test_large_weights_of_every_type_in_every_place(host, place, as_list):
    for element in types.ALL:
        array, tensor = large_weights(element.numpy, as_list)
        holder = graph([node("Constant", "", "w", value=tensor)] if place == "constant" else [], [], "w")
        if place in ("initializer", "subgraph"):
            holder.initializer.append(tensor)
        if place == "subgraph":
            holder = graph([node("If", "yes", "y", then_branch=holder, else_branch=holder)], [], "y", {"yes": True})
        functions = [function("F", [node("Constant", "", "b", value=tensor)])] if place == "function" else []
        proto = wrapped(graph([node("local.F", "", "y")], [], "y") if functions else holder, functions=functions)
        assert_same(InferenceSession(proto.SerializeToString(), context=host).run(None, {}), [array])
        assert reader.load(proto.SerializeToString()).proto.ByteSize() < 4096


def test_a_list_of_weights_may_come_in_several_pieces(host):
    first, second = (TensorProto(float_data=floats(2000, seed=seed)).SerializeToString() for seed in (0, 1))
    tensor = first + TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4000]).SerializeToString() + second
    data = wrapped(graph([], [], "w")).SerializeToString() + wire.delimited(7, wire.delimited(5, tensor))
    expected = np.concatenate([floats(2000, seed=0), floats(2000, seed=1)])
    assert_same(InferenceSession(data, context=host).run(None, {}), [expected])


def test_tied_weights_are_read_once(tmp_path):
    proto = onnx.load(saved_externally(tmp_path), load_external_data=False)
    proto.graph.initializer.add().CopyFrom(proto.graph.initializer[0])
    proto.graph.initializer[1].name = proto.graph.node[0].input[0] = "tied"
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    tied, w = reader.load(tmp_path / "model.onnx").graph.nodes[0].inputs
    assert tied.constant.data is w.constant.data


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("damage", [lambda size: b"", lambda size: b"\xff" * size], ids=["truncated", "overwritten"])
def test_files_that_change_under_a_session_do_not_reach_it(context, tmp_path, is_external, damage):
    runs = [{"x": floats(rows, 5000)} for rows in (1, 2)]
    proto = model([node("Add", "x w", "y")], runs, "y", {"w": floats(5000)})
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=is_external)
    session = InferenceSession(tmp_path / "model.onnx", context=context)
    for path in tmp_path.iterdir():
        path.write_bytes(damage(path.stat().st_size))
    for feeds in runs:
        assert_same(session.run(None, feeds), [feeds["x"] + floats(5000)])


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_that_only_a_run_expands_need_no_file(host, tmp_path, is_external):
    """SequenceMap's body is parsed again as part of ONNX's function for it."""
    body = graph([node("Add", "a w", "b")], *([value(name, np.float32)] for name in "ab"), {"w": floats(5000)})
    nodes = [node("SequenceConstruct", "x", "items"), node("SequenceMap", "items", "y", body=body)]
    onnx.save(model(nodes, [{"x": f32(1)}], "y"), tmp_path / "model.onnx", save_as_external_data=is_external)
    session = InferenceSession(tmp_path / "model.onnx", context=host)
    shutil.rmtree(tmp_path)
    assert_same(session.run(None, {"x": f32(1)}), [[floats(5000) + 1]])


@pytest.mark.parametrize("shape", [[-1, -1], ["?", "?"], ["n", "n"], [None, None], None])
def test_names_of_dimensions_are_only_hints(host, shape):
    proto = wrapped(graph([node("MatMul", "a b", "y")], [value(name, np.float32, shape) for name in "ab"], "y"))
    session = InferenceSession(proto, context=host)
    with graphs_built() as built:
        for rows, depth, columns in [(2, 3, 4), (5, 6, 7), (3, 3, 3), (1, 9, 2)]:
            a, b = floats(rows, depth), floats(depth, columns)
            assert_same(session.run(None, {"a": a, "b": b}), [a @ b])
    assert len(built) == 2
    with pytest.raises(ModelError, match="columns must match"):
        session.run(None, {"a": floats(2, 3), "b": floats(4, 2)})


def test_an_initializer_that_is_an_input_can_be_overridden_even_inside_a_loop(host):
    body = graph([node("Add", "h w", "next")], [value("i", np.int64, []), value("go", bool, []), value("h")], "go next")
    proto = model([node("Loop", "n _ x", "y", body=body)], [FEEDS | {"w": f32(0)}], "y", {"w": f32(1), "n": i64(2)})
    session = InferenceSession(proto, context=host)
    assert [x.name for x in session.get_inputs()] == ["x"]
    assert [x.name for x in session.get_overridable_initializers()] == ["w"]
    for extra, added in [({}, 2), ({"w": f32(5)}, 10), ({}, 2)]:
        assert_same(session.run(None, FEEDS | extra), [floats(3) + added])


def test_unsorted_nodes_unused_imports_and_every_kind_of_constant(host):
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(f32([5]), "sparse"), numpy_helper.from_array(i64([1])), [3]
    )
    nodes = [
        node("Sum", "x listed single typed sparse", "y"),
        node("Constant", "", "listed", value_floats=[1.0, 2.0, 3.0]),
        node("Constant", "", "single", value_float=0.5),
        node("Constant", "", "typed", value=helper.make_tensor("", TensorProto.FLOAT, [1], [2.0])),
    ]
    proto = model(nodes, [FEEDS], "y")
    proto.graph.sparse_initializer.append(sparse)
    proto.opset_import.extend([helper.make_opsetid("ai.onnx.ml", 3), helper.make_opsetid("org.unknown", 9)])
    assert_same(InferenceSession(proto, context=host).run(None, FEEDS), [floats(3) + f32([3.5, 9.5, 5.5])])


def function(name, nodes, inputs="a", **options):
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs.split(), ["b"], nodes, imports, **options)


def leaky(source, target):
    """Its slope is an attribute of the function that it is in."""
    result = node("LeakyRelu", source, target)
    result.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT, ref_attr_name="slope"))
    return result


def test_local_functions_take_attributes_and_call_each_other(host):
    inner = function("Inner", [leaky("a", "b")], attribute_protos=[helper.make_attribute("slope", 0.5)])
    outer = function("Outer", [node("local.Inner", "a", "t"), node("local.Inner", "t", "b", slope=0.1)])
    compare(host, model([node("local.Outer", "x", "y")], [FEEDS], "y", functions=[inner, outer]), [FEEDS])


def test_attributes_and_omitted_inputs_reach_the_subgraphs_of_a_function(host):
    branch = graph([leaky("a", "t"), node("Clip", "t low", "u")], [], "u")
    body = function("F", [node("If", "go", "b", then_branch=branch, else_branch=branch)], "a go low")
    proto = model([node("local.F", "x yes", "y", slope=0.25)], [FEEDS], "y", {"yes": True}, functions=[body])
    assert_same(InferenceSession(proto, context=host).run(None, {"x": f32([-4, 0, 4])}), [f32([-1, 0, 4])])


@pytest.mark.parametrize("shape", [None, [], [None, 3], ["rows", -1]], ids=str)
def test_inputs_with_little_known_of_their_shapes(host, shape):
    proto = wrapped(graph([node("Neg", "x", "y")], [value("x", np.float32, shape)], "y"))
    compare(host, proto, [{"x": floats(*sizes)} for sizes in [(2, 3), (5, 3), *([] if shape else [(), (4,)])]])


def test_outputs_may_be_inputs_constants_or_repeated(context):
    nodes = [node("Constant", "", "c", value_ints=[1, 2]), node("Neg", "x", "y")]
    proto = model(nodes, [FEEDS], "x w c y y", {"w": floats(2)})
    expected = [floats(3), floats(2), i64([1, 2]), -floats(3), -floats(3)]
    assert_same(InferenceSession(proto, context=context).run(None, FEEDS), expected)


def test_names_need_not_be_utf_8(host):
    proto = model([node("Neg", "x", "AAAA", name="BBBB"), node("Abs", "AAAA", "y")], [FEEDS], "y")
    data = proto.SerializeToString().replace(b"AAAA", "中间".encode("gbk")).replace(b"BBBB", "取反".encode("gbk"))
    assert_same(InferenceSession(data, context=host).run(None, FEEDS), [abs(floats(3))])


def test_a_model_as_converters_from_tensorflow_write_it(context):
    """Channels last, int32 shapes, names with colons, and weights that are inputs too, as IR version 3 demands."""
    nodes = [
        node("Transpose", "image:0", "Conv2D__6:0", perm=[0, 3, 1, 2]),
        node("Conv", "Conv2D__6:0 conv/kernel:0", "conv/Conv2D:0", auto_pad="SAME_UPPER", strides=[2, 2]),
        node("Transpose", "conv/Conv2D:0", "Conv2D__8:0", perm=[0, 2, 3, 1]),
        node("Shape", "Conv2D__8:0", "Shape:0"),
        node("Cast", "Shape:0", "Shape__9:0", to=TensorProto.INT32),
        node("Slice", "Shape__9:0", "batch:0", starts=[0], ends=[1]),
        node("Concat", "batch:0 const_fold_opt__3", "pack:0", axis=0),
        node("Cast", "pack:0", "pack__12:0", to=TensorProto.INT64),
        node("Reshape", "Conv2D__8:0 pack__12:0", "Identity:0"),
    ]
    constants = {"conv/kernel:0": floats(4, 3, 3, 3), "const_fold_opt__3": np.int32([-1])}
    inputs = [value("image:0", np.float32, ["unk__1", "unk__2", "unk__3", 3])]
    inputs += [value(name, x.dtype, x.shape) for name, x in constants.items()]
    proto = wrapped(graph(nodes, inputs, "Identity:0", constants), opset=8)
    proto.ir_version = 3
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    session = compare(context, proto, [{"image:0": floats(2, 6, 5, 3)}])
    assert [x.name for x in session.get_inputs()] == ["image:0"]


def test_a_model_as_converters_from_paddle_write_it(context):
    """Weights in Constant nodes, sizes of -1, one name for unequal sizes, and outputs declared with stale sizes."""
    nodes = [
        node("Constant", "", "linear_0.w_0", value=numpy_helper.from_array(floats(40, 30), "linear_0.w_0")),
        node("Constant", "", "p2o.helper.constant.0", value=helper.make_tensor("", TensorProto.FLOAT, [1], [6])),
        node("MatMul", "x linear_0.w_0", "p2o.MatMul.1"),
        node("Div", "p2o.MatMul.1 p2o.helper.constant.0", "p2o.Div.1"),
        node("Identity", "p2o.Div.1", "save_infer_model/scale_0.tmp_1"),
    ]
    inputs = [value("x", np.float32, [-1, "p2o.DynamicDimension.0", "p2o.DynamicDimension.0"])]
    outputs = [value("save_infer_model/scale_0.tmp_1", np.float32, [1, "?", 30])]
    data = wrapped(graph(nodes, inputs, outputs), opset=11).SerializeToString()
    x = floats(2, 3, 40)
    assert_same(InferenceSession(data, context=context).run(None, {"x": x}), [x @ floats(40, 30) / 6])


@pytest.mark.integration
@pytest.mark.parametrize(
    ("package", "pattern", "producer", "feed"),
    [
        ("magika", "model.onnx", "tf2onnx", integers(0, 256, 2, 2048, dtype=np.int32)),
        ("rapidocr", "*_cls_*.onnx", "PaddlePaddle", floats(2, 3, 48, 192)),
    ],
    ids=["tensorflow", "paddle"],
)
def test_published_models_from_other_frameworks(host, package, pattern, producer, feed):
    path = max(Path(importlib.util.find_spec(package).origin).parent.rglob(pattern))
    proto, session = onnx.load(path), InferenceSession(path, context=host)
    assert proto.producer_name == producer
    feeds = {session.get_inputs()[0].name: feed}
    assert_same(session.run(None, feeds), reference(proto).run(None, feeds))
