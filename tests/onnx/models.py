"""Small ONNX models for tests, and their comparison with onnxruntime.

check(context, Case("Add", [floats(2, 3), Const(floats(3))]))                  # one node, against onnxruntime
check(context, Case("Relu", lambda n: [floats(n, 3)], sizes=[2, 5, 0]))        # one session, a run for each size
check(context, Case("Relu", [floats(2)], {"alpha": 1.0}, error="alpha"))       # must be refused
compare(context, model([node("Relu", "x", "y")], runs, "y"), runs)             # any graph
"""

import contextlib
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import mlgraph
from onnx_frontend import InferenceSession

OPSET = 21


def floats(*shape, dtype=np.float32, seed=0):
    """Standard normal values, the same for the same arguments."""
    return np.asarray(_generator(shape, seed).standard_normal(shape)).astype(dtype)


def integers(low, high, *shape, dtype=np.int64, seed=0):
    """Values from `low` up to but excluding `high`."""
    return np.asarray(_generator(shape, seed).integers(low, high, shape)).astype(dtype)


def _generator(shape, seed):
    return np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def node(op_type, inputs, outputs, **attributes):
    """Names are separated by spaces, and `_` is an omitted one. `op_type` may begin with a domain and a dot."""
    domain, _, op_type = op_type.rpartition(".")
    inputs, outputs = (["" if name == "_" else name for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(op_type, inputs, outputs, domain=domain, **attributes)


def value(name, dtype=None, shape=None):
    if dtype is None:
        return onnx.ValueInfoProto(name=name)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def graph(nodes, inputs, outputs, constants=None):
    """`inputs` and `outputs` are lists of `value`s, or strings of names whose types are left undeclared."""
    inputs, outputs = ([value(name) for name in x.split()] if isinstance(x, str) else x for x in (inputs, outputs))
    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    return helper.make_graph(nodes, "graph", inputs, outputs, weights)


def model(nodes, runs, outputs, constants=None, opset=OPSET, **fields):
    """A model whose inputs fit `runs`, a list of feeds. A size that differs between them is named."""
    inputs = [
        value(name, first.dtype, [_size(name, axis, runs) for axis in range(first.ndim)])
        for name, first in runs[0].items()
    ]
    return wrapped(graph(nodes, inputs, outputs, constants), opset, **fields)


def _size(name, axis, runs):
    sizes = {feeds[name].shape[axis] for feeds in runs}
    return sizes.pop() if len(sizes) == 1 else f"{name}_{axis}"


def wrapped(main, opset=OPSET, **fields):
    domains = {each.domain for each in main.node} - {""}
    imports = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in sorted(domains))]
    return helper.make_model(main, opset_imports=imports, ir_version=10, **fields)


def reference(proto):
    """An onnxruntime session that runs the nodes as they are written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """Types, shapes and integers must be equal, and floats close. Lists are compared item by item."""
    if isinstance(expected, list | tuple):
        assert isinstance(actual, list) and len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, rtol, atol)
    elif expected is None:
        assert actual is None
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def compare(context, proto, runs, rtol=1e-4, atol=1e-5):
    """Make each run in one session, expect onnxruntime's outputs, and return the session."""
    session, expected = InferenceSession(proto, context=context), reference(proto)
    for feeds in runs:
        assert_same(session.run(None, feeds), expected.run(None, feeds), rtol, atol)
    return session


@contextlib.contextmanager
def graphs_built():
    """A list that collects the graphs built inside."""
    built, build = [], mlgraph.MLGraphBuilder.build

    def counting(*arguments, **options):
        built.append(build(*arguments, **options))
        return built[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mlgraph.MLGraphBuilder, "build", counting)
        yield built


class Const(NamedTuple):
    """An input of a Case that is an initializer."""

    array: Any


class Case(NamedTuple):
    """One node. `inputs` has arrays, `Const`s and None, or is a function that gives those for each of `sizes`.

    `expected(*inputs)` stands in for onnxruntime where that lacks the operator or type. With `error`, loading or
    running must raise an error that matches it and names the node. `graphs` is the most that may be built.
    """

    op_type: str
    inputs: list | Callable
    attributes: dict | None = None
    opset: int = OPSET
    outputs: int = 1
    sizes: tuple | list = ()
    expected: Callable | None = None
    error: str | None = None
    graphs: int | None = None
    rtol: float = 1e-4
    atol: float = 1e-5


def cases(*table):
    """Decorates a test that takes `case`."""
    return pytest.mark.parametrize("case", table, ids=[f"{i}-{case.op_type}" for i, case in enumerate(table)])


def check(context, case):
    given = [case.inputs(*np.atleast_1d(size).tolist()) for size in case.sizes] or [case.inputs]
    runs = [{f"x{i}": x for i, x in enumerate(each) if x is not None and type(x) is not Const} for each in given]
    constants = {f"x{i}": x.array for i, x in enumerate(given[0]) if type(x) is Const}
    inputs = " ".join("_" if x is None else f"x{i}" for i, x in enumerate(given[0]))
    outputs = " ".join(f"y{i}" for i in range(case.outputs))
    subject = node(case.op_type, inputs, outputs, name="subject", **case.attributes or {})
    proto = model([subject], runs, outputs, constants, case.opset)
    if case.error is not None:
        with pytest.raises(mlgraph.MLError, match=case.error) as raised:
            session = InferenceSession(proto, context=context)
            for feeds in runs:
                session.run(None, feeds)
        assert "subject" in str(raised.value)
        return
    with graphs_built() as built:
        if case.expected is None:
            compare(context, proto, runs, case.rtol, case.atol)
        else:
            session = InferenceSession(proto, context=context)
            for feeds, each in zip(runs, given, strict=True):
                with np.errstate(all="ignore"):
                    expected = case.expected(*(x.array if type(x) is Const else x for x in each))
                listed = expected if isinstance(expected, list | tuple) else [np.asarray(expected)]
                assert_same(session.run(None, feeds), listed, case.rtol, case.atol)
    assert case.graphs is None or len(built) <= case.graphs
