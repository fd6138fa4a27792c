"""Small valid models to mutate: the single nodes of the operator tests, and graphs with each feature of a file."""

import functools
import importlib
import pkgutil
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tests.onnx
from tests.onnx.models import Case, Const, f32, floats, graph, i64, model, node, value

# The file beside every mutant, for those with external data.
DATA_NAME, DATA = "data", floats(24).tobytes()

_MAX_ELEMENTS = 2000


class Specimen(NamedTuple):
    model: onnx.ModelProto
    feeds: dict


@functools.cache
def single_nodes():
    names = sorted(x.name for x in pkgutil.iter_modules(tests.onnx.__path__) if x.name.startswith("test_"))
    names.remove("test_field_cases")  # it has no Case, and cannot be imported without its script
    members = (x for name in names for x in vars(importlib.import_module(f"tests.onnx.{name}")).values())
    marks = (mark for x in members for mark in getattr(x, "__dict__", {}).get("pytestmark", ()))
    cases = (case for mark in marks if mark.args[:1] == ("case",) for case in mark.args[1])
    return [x for case in cases if isinstance(case, Case) and case.error is None and (x := _single_node(case))]


def _single_node(case):
    given = case.inputs(*np.atleast_1d(case.sizes[0]).tolist()) if case.sizes else case.inputs
    feeds = {f"x{i}": x for i, x in enumerate(given) if x is not None and type(x) is not Const}
    constants = {f"x{i}": x.array for i, x in enumerate(given) if type(x) is Const}
    if sum(np.size(x) for x in [*feeds.values(), *constants.values()]) > _MAX_ELEMENTS:
        return None
    inputs = " ".join("_" if x is None else f"x{i}" for i, x in enumerate(given))
    outputs = " ".join(f"y{i}" for i in range(case.outputs))
    subject = node(case.op_type, inputs, outputs, **case.attributes or {})
    return Specimen(model([subject], [feeds], outputs, constants, case.opset), feeds)


@functools.cache
def graphs():
    return [make() for make in (_network, _shapes, _control, _sequences, _functions, _storage)]


def _specimen(nodes, feeds, outputs, constants=None, **fields):
    """The first axis of each input is named."""
    runs = [feeds, {name: np.concatenate([x, x]) if x.ndim else x for name, x in feeds.items()}]
    return Specimen(model(nodes, runs, outputs, constants, **fields), feeds)


def _network():
    nodes = [
        node("Conv", "x w b", "conv", pads=[1, 1, 1, 1]),
        node("Relu", "conv", "relu"),
        node("MaxPool", "relu", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "pooled", "flat"),
        node("Gemm", "flat dense", "logits", transB=1),
        node("Softmax", "logits", "y"),
    ]
    constants = {"w": floats(3, 2, 3, 3), "b": floats(3), "dense": floats(100, 12)}
    return _specimen(nodes, {"x": floats(1, 2, 4, 4)}, [value("y", np.float32, ["n", 100])], constants)


def _shapes():
    nodes = [
        node("Gather", "table ids", "rows"),
        node("Shape", "rows", "shape"),
        node("Slice", "shape zero one", "batch"),
        node("Concat", "batch rest", "target", axis=0),
        node("Reshape", "rows target", "flat"),
        node("ConstantOfShape", "target", "ones", value=numpy_helper.from_array(f32([1]))),
        node("Greater", "flat ones", "large"),
        node("NonZero", "large", "at"),
        node("Tile", "at target", "y"),
    ]
    constants = {"table": floats(5, 2), "zero": i64([0]), "one": i64([1]), "rest": i64([6])}
    return _specimen(nodes, {"ids": i64([[0, 4, 2], [1, 1, 3]])}, "y", constants)


def _control():
    branches = {
        "then_branch": graph([node("Add", "h x", "sum")], [], "sum"),
        "else_branch": graph([node("Mul", "h own", "product")], [], "product", {"own": f32(2)}),
    }
    body = graph(
        [node("Less", "i two", "early"), node("If", "early", "next", **branches)],
        [value("i", np.int64, []), value("go", bool, []), value("h")],
        "go next h",
    )
    step = graph([node("Add", "total row", "more")], "total row", "more more")
    nodes = [
        node("Loop", "n _ x", "last all", body=body),
        node("Scan", "last all", "y z", body=step, num_scan_inputs=1),
    ]
    return _specimen(nodes, {"x": floats(3)}, "y z", {"n": i64(3), "two": i64(2)})


def _sequences():
    nodes = [
        node("SplitToSequence", "x", "rows"),
        node("SequenceMap", "rows", "negated", body=graph([node("Neg", "a", "b")], *map(_floats_named, "ab"))),
        node("SequenceInsert", "negated x one", "longer"),
        node("ConcatFromSequence", "longer", "y", axis=0),
        node("Optional", "y", "maybe"),
        node("OptionalGetElement", "maybe", "z"),
    ]
    return _specimen(nodes, {"x": floats(2, 3)}, "z longer", {"one": i64(1)})


def _floats_named(name):
    return [value(name, np.float32)]


def _functions():
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    leaky = node("LeakyRelu", "a", "t")
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT, ref_attr_name="slope"))
    slope = helper.make_attribute("slope", 0.5)
    inner = [leaky, node("Clip", "t low", "b")]
    outer = [node("local.Inner", "a", "t"), node("local.Inner", "t", "b", slope=0.1)]
    functions = [
        helper.make_function("local", "Inner", ["a", "low"], ["b"], inner, imports, attribute_protos=[slope]),
        helper.make_function("local", "Outer", ["a"], ["b"], outer, imports),
    ]
    nodes = [node("local.Outer", "x", "t"), node("Mish", "t", "y")]
    return _specimen(nodes, {"x": floats(3)}, "y", functions=functions)


def _storage():
    nodes = [
        node("Constant", "", "listed", value=helper.make_tensor("", onnx.TensorProto.FLOAT, [400, 3], floats(1200))),
        node("Constant", "", "plain", value_floats=[1.0, 2.0, 3.0]),
        node("Cast", "halves", "widened", to=onnx.TensorProto.FLOAT),
        node("Sum", "x listed plain outside sparse", "y"),
    ]
    specimen = _specimen(nodes, {"x": floats(1, 3)}, "y widened")
    main = specimen.model.graph
    main.initializer.append(helper.make_tensor("halves", onnx.TensorProto.FLOAT16, [1600], floats(1600)))
    entries = {"location": DATA_NAME, "offset": "8", "length": "12"}
    outside = main.initializer.add(name="outside", data_type=onnx.TensorProto.FLOAT, dims=[3], data_location="EXTERNAL")
    outside.external_data.extend(onnx.StringStringEntryProto(key=key, value=text) for key, text in entries.items())
    values, indices = numpy_helper.from_array(f32([5, 6]), "sparse"), numpy_helper.from_array(i64([[0, 0], [0, 2]]))
    main.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1, 3]))
    return specimen
