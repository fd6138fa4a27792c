"""Declares small graphs, and compares what a device gives for them with the unfused interpreter."""

import numpy as np

import mlgraph
from mlgraph.compiler import Compiler
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Constant


class Cases(dict):
    def __call__(self, dtype="float32", **shapes):
        """A graph over inputs of these shapes. A name before "=" in a size makes it a named dimension."""

        def register(function):
            self[function.__name__] = function, dtype, shapes
            return function

        return register


def weights(b, *shape, dtype="float32"):
    values = np.random.default_rng(sum(shape)).standard_normal(shape) / np.sqrt(shape[0])
    return b.constant(values.astype(dtype))


def heads(b, x, count):
    *batch, length, width = x.shape
    return b.transpose(b.reshape(x, [*batch, length, count, width // count]), permutation=[0, 2, 1, 3])


def attend(b, q, k, v, bias=None):
    scores = q @ b.transpose(k, permutation=[0, 1, 3, 2]) * 0.3
    return b.softmax(scores if bias is None else scores + bias, 3) @ v


def built(context, case):
    """The builder, its outputs, the feeds, and the named sizes that they have."""
    function, dtype, shapes = case
    builder, rng = mlgraph.MLGraphBuilder(context), np.random.default_rng(1)
    operands, feeds, named = {}, {}, {}
    for key, shape in shapes.items():
        sizes = [int(str(size).rpartition("=")[2]) for size in shape]
        declared = [size if isinstance(size, int) else size.partition("=")[0] for size in shape]
        named |= {name: size for name, size in zip(declared, sizes, strict=True) if isinstance(name, str)}
        operands[key] = builder.input(key, data_type=dtype, shape=declared)
        is_float = dtype.startswith("float")
        feeds[key] = (rng.standard_normal(sizes) if is_float else rng.integers(-(2**62), 2**62, sizes)).astype(dtype)
    results = function(builder, **operands)
    outputs = {f"y{i}": y for i, y in enumerate(results if isinstance(results, tuple) else [results])}
    return builder, outputs, feeds, named


def run(context, case):
    builder, outputs, feeds, _ = built(context, case)
    return context.compute(builder.build(outputs), feeds)


def kinds(host, case, target):
    """The kind of each kernel that a run dispatches."""
    _, outputs, _, sizes = built(host, case)
    graph = Graph({name: output._node for name, output in outputs.items()})
    program = Compiler(graph, [x.weights for x in graph.nodes if isinstance(x, Constant)]).program(target, sizes)
    return [program.kernels[dispatch.kernel].kind for dispatch in program.dispatches]


def check(host, context, case):
    expected = run(host, case)
    for key, actual in run(context, case).items():
        assert (actual.dtype, actual.shape) == (expected[key].dtype, expected[key].shape)
        if actual.dtype.kind == "f":
            tolerance = 2e-3 if actual.dtype == np.float16 else 1e-5
            scale = abs(expected[key]).max(initial=0, where=np.isfinite(expected[key]))
            np.testing.assert_allclose(actual, expected[key], rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(actual, expected[key])
