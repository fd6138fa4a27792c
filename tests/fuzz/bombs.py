"""Tiny models that ask for a terabyte or expand without end, each loaded and run in a capped process.

    python -m tests.fuzz.bombs [NAME ...]

Each line of the output is JSON: a name, the CPU seconds taken, and the exception raised.
"""

import functools
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import mlgraph
from onnx_frontend import InferenceSession
from tests.fuzz.confinement import Fault, confined
from tests.onnx.models import f32, floats, graph, i64, model, node, value
from tests.onnx.test_loading import function, leaky

FEEDS = {"x": floats(1, 1, 2, 2)}
TERA, GIGA = [1, 1, 2**19, 2**19], [1, 1, 2**14, 2**14]
DATA_BYTES = 2**24


def _model(*nodes, functions=(), **constants):
    return model(nodes, [FEEDS], "y", constants, functions=functions)


def _single(op_type, *inputs, **attributes):
    """A string is a name, and anything else a constant."""
    names = [x if isinstance(x, str) else f"c{i}" for i, x in enumerate(inputs)]
    constants = {name: x for name, x in zip(names, inputs, strict=True) if not isinstance(x, str)}
    return _model(node(op_type, " ".join(names), "y", **attributes), **constants)


def _claiming(dims, **fields):
    proto = _model()
    proto.graph.initializer.add(name="y", data_type=TensorProto.FLOAT, dims=dims, **fields)
    return proto


def _sparse(shape, count):
    proto = _single("Neg", "x")
    for name in range(count):
        values, indices = numpy_helper.from_array(f32([1]), str(name)), numpy_helper.from_array(i64([0]))
        proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, shape))
    return proto


def _overlapping():
    proto = _single("Neg", "x")
    for offset in range(1000):
        entries = [{"key": "location", "value": "data"}, {"key": "offset", "value": str(offset)}]
        proto.graph.initializer.add(
            name=str(offset),
            data_type=TensorProto.UINT8,
            dims=[DATA_BYTES - 1000],
            data_location=1,
            external_data=entries,
        )
    return proto


def _doubling(levels, *innermost, **attributes):
    """Each function calls the one before twice, and hands on its attribute."""
    functions = [function("F0", innermost)]
    for level in range(levels):
        calls = [node(f"local.F{level}", "a", "t"), node(f"local.F{level}", "t", "b")]
        for call in calls:
            call.attribute.add(name="slope", ref_attr_name="slope", type="FLOATS")
        functions.append(function(f"F{level + 1}", calls))
    return _model(node(f"local.F{levels}", "x", "y", **attributes), functions=functions)


def _in_a_branch(inner):
    return node("If", "a", "b", then_branch=graph([inner], [], "b"))


def nested(depth):
    """If within If, with a Neg at the bottom."""
    proto = _model(yes=True)
    body = proto.graph
    for level in range(depth):
        choice = body.node.add(op_type="If", input=["yes"], output=[body.output[0].name])
        choice.attribute.append(helper.make_attribute("else_branch", graph([], [], "x")))
        body = choice.attribute.add(name="then_branch", type="GRAPH").g
        body.output.append(value(f"y{level}", np.float32, [1, 1, 2, 2]))
    body.node.append(node("Neg", "x", body.output[0].name))
    return proto


def _from_a_gigabyte(*nodes, **constants):
    return _model(node("Expand", "x0 shape", "big"), *nodes, x0=f32(1), shape=i64(GIGA), **constants)


def _growing_loop():
    inputs = [value("i", np.int64, []), value("go", bool, []), value("h")]
    body = graph([node("Tile", "h repeats", "more")], inputs, "go more")
    return _model(node("Loop", "_ _ x", "y", body=body), repeats=i64([1, 1, 64, 64]))


def _many_gigabytes():
    nodes = [node("Expand", f"c{i} shape", f"y{i}") for i in range(1000)]
    constants = {f"c{i}": f32(i) for i in range(1000)} | {"shape": i64(GIGA)}
    return model(nodes, [FEEDS], " ".join(each.output[0] for each in nodes), constants)


BOMBS = {
    "initializer": lambda: _claiming(TERA),
    "external initializer": lambda: _claiming(
        TERA, data_location=1, external_data=[{"key": "location", "value": "data"}]
    ),
    "empty initializer": lambda: _claiming([0, 2**62, 2**62], raw_data=b""),
    "rank": lambda: _claiming([1] * 1000, raw_data=bytes(4)),
    "rank by Reshape": lambda: _single("Reshape", "x", i64([4] + [1] * 999)),
    "sparse initializer": lambda: _sparse(TERA, 1),
    "many sparse initializers": lambda: _sparse(GIGA, 1000),
    "overlapping external data": _overlapping,
    "recursive function": lambda: _model(
        node("local.F", "x", "y"), functions=[function("F", [node("local.F", "a", "b")])]
    ),
    "recursion in a branch": lambda: _model(
        node("local.F", "x", "y"), functions=[function("F", [_in_a_branch(node("local.F", "a", "b"))])]
    ),
    "doubling functions": lambda: _doubling(28, node("Neg", "a", "b")),
    "doubling a constant": lambda: _doubling(14, node("Constant", "", "b", value_floats=[0.0] * 100_000)),
    "doubling an attribute": lambda: _doubling(14, leaky("a", "b"), slope=[0.0] * 100_000),
    "doubling a name": lambda: _doubling(14, node("Neg", "a", "b"), name="n" * 100_000),
    "nested subgraphs": lambda: nested(31),
    "deeply nested subgraphs": lambda: nested(2000),
    "ConstantOfShape": lambda: _single("ConstantOfShape", i64(TERA)),
    "Expand": lambda: _single("Expand", f32(1), i64(TERA)),
    "Tile": lambda: _single("Tile", "x", i64(TERA)),
    "Pad": lambda: _single("Pad", "x", i64(TERA * 2)),
    "Range": lambda: _single("Range", i64(0), i64(2**40), i64(1)),
    "Resize": lambda: _single("Resize", "x", "_", f32(TERA), mode="cubic"),
    "OneHot": lambda: _single("OneHot", i64([0]), i64(2**40), f32([0, 1])),
    "RandomNormal": lambda: _single("RandomNormal", shape=TERA),
    "HannWindow": lambda: _single("HannWindow", i64(2**40)),
    "DFT": lambda: _single("DFT", "x", i64(2**40)),
    "ConvTranspose": lambda: _single("ConvTranspose", "x", floats(1, 1, 1, 1), strides=TERA[2:]),
    "MaxPool": lambda: _single("MaxPool", "x", kernel_shape=TERA[2:], auto_pad="SAME_UPPER"),
    "doubling Concat": lambda: model(
        [node("Concat", f"x{'x' * i} x{'x' * i}", f"xx{'x' * i}", axis=0) for i in range(40)], [FEEDS], "x" * 41
    ),
    "growing Loop": _growing_loop,
    "NonZero": lambda: _from_a_gigabyte(node("NonZero", "big", "y")),
    "long sequence": lambda: _from_a_gigabyte(
        node("Reshape", "big flat", "line"), node("SplitToSequence", "line", "y"), flat=i64([-1])
    ),
    "many gigabytes": _many_gigabytes,
}


def detonate(folder, name):
    context = mlgraph.create_context(accelerated=False)
    (folder / "model.onnx").write_bytes(BOMBS[name]().SerializeToString())
    start = time.process_time()
    try:
        InferenceSession(folder / "model.onnx", context=context).run(None, FEEDS)
    except mlgraph.MLError as error:
        return time.process_time() - start, f"{type(error).__name__}: {str(error)[-200:]}"
    return Fault("it ran", "")


def main():
    names = sys.argv[1:] or list(BOMBS)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").write_bytes(bytes(DATA_BYTES))
        for name, outcome in zip(names, confined(functools.partial(detonate, Path(folder)), names), strict=True):
            print(json.dumps([name, *([None, str(outcome)] if isinstance(outcome, Fault) else outcome)]), flush=True)


if __name__ == "__main__":
    main()
