"""Model files as exporters write them, and files that must be refused."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnx_frontend import InferenceSession, ModelError, UnsupportedError
from tests.onnx.models import assert_same, compare, f32, floats, graph, graphs_built, i64, model, node, value, wrapped

FEEDS = {"x": floats(3)}


def weighted():
    return model([node("Add", "x w", "y")], [FEEDS], "y", {"w": floats(3, seed=1)})


def saved_externally(folder):
    onnx.save(weighted(), folder / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    return folder / "model.onnx"


def linked_into_a_store(folder):
    saved_externally(folder)
    (folder / "snapshot").mkdir()
    for name in ("model.onnx", "data"):
        (folder / "snapshot" / name).symlink_to(folder / name)
    return folder / "snapshot" / "model.onnx"


@pytest.mark.parametrize(
    "source",
    [
        lambda _: weighted(),
        lambda _: weighted().SerializeToString(),
        saved_externally,
        lambda folder: str(saved_externally(folder)),
        linked_into_a_store,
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


@pytest.mark.parametrize(
    ("key", "text", "complaint"),
    [
        ("location", "../data", "outside the model's folder"),
        ("location", "absent", "missing from"),
        ("offset", "8", "too short"),
        ("offset", "-1", "not a position"),
    ],
)
def test_bad_external_data(host, tmp_path, key, text, complaint):
    path = saved_externally(tmp_path)
    with pytest.raises(ModelError, match="loaded by its path"):
        InferenceSession(path.read_bytes(), context=host)
    proto = onnx.load(path, load_external_data=False)
    next(entry for entry in proto.graph.initializer[0].external_data if entry.key == key).value = text
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(ModelError, match=complaint):
        InferenceSession(path, context=host)


@pytest.mark.parametrize("shape", [[-1, -1], ["?", "?"], ["n", "n"], [None, None], None])
def test_names_of_dimensions_are_only_hints(host, shape):
    proto = wrapped(graph([node("MatMul", "a b", "y")], [value(name, np.float32, shape) for name in "ab"], "y"))
    session = InferenceSession(proto, context=host)
    with graphs_built() as built:
        for rows, depth, columns in [(2, 3, 4), (5, 6, 7), (3, 3, 3), (1, 9, 2)]:
            a, b = floats(rows, depth), floats(depth, columns)
            assert_same(session.run(None, {"a": a, "b": b}), [a @ b])
    assert len(built) == (1 if shape else 2)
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


def function(name, nodes, **options):
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, imports, **options)


def test_local_functions_take_attributes_and_call_each_other(host):
    leaky = node("LeakyRelu", "a", "b")
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT, ref_attr_name="slope"))
    inner = function("Inner", [leaky], attribute_protos=[helper.make_attribute("slope", 0.5)])
    outer = function("Outer", [node("local.Inner", "a", "t"), node("local.Inner", "t", "b", slope=0.1)])
    compare(host, model([node("local.Outer", "x", "y")], [FEEDS], "y", functions=[inner, outer]), [FEEDS])


def simple(*nodes, **options):
    return model(nodes, [FEEDS], "y", **options)


def cut_short():
    proto = weighted()
    proto.graph.initializer[0].raw_data = bytes(5)
    return proto


@pytest.mark.parametrize(
    ("source", "error", "complaint"),
    [
        (b"", ModelError, "not an ONNX model"),
        (b"<!DOCTYPE html>", ModelError, "not an ONNX model"),
        (weighted().SerializeToString()[:-20], ModelError, "truncated"),
        (3, TypeError, "a path, bytes or"),
        (cut_short(), ModelError, "takes 12 bytes, but has 5"),
        (simple(node("Relu", "z", "y")), ModelError, "'z', which nothing defines"),
        (simple(node("Relu", "y", "z"), node("Relu", "z", "y")), ModelError, "cycle"),
        (simple(node("Relu", "x", "y"), node("Neg", "x", "y")), ModelError, "two nodes define"),
        (simple(node("Relu", "x", "y"), opset=999), UnsupportedError, "Relu, opset 999"),
        (
            simple(node("ai.onnx.ml.Scaler", "x", "a"), node("Odd", "a", "b"), node("Odd", "b", "y")),
            UnsupportedError,
            r"ai.onnx.ml.Scaler, opset 1: 'a'\n  ai.onnx.Odd, opset 21: 'b', 'y'",
        ),
        (model([], [{"s": np.array(["a"], object)}], "s"), UnsupportedError, "'s': the data type string"),
        (
            simple(node("local.F", "x", "y"), functions=[function("F", [node("local.F", "a", "b")])]),
            UnsupportedError,
            "nest more than",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_refusals(host, source, error, complaint):
    with pytest.raises(error, match=complaint):
        InferenceSession(source, context=host)
