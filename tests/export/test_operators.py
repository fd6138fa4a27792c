"""The builder's own tests of each operator and extension, with every graph exported, checked and loaded again."""

import contextlib
import inspect
import json

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from mlgraph import MLGraphBuilder, Sliding, maximum, minimum
from mlgraph.ir.functions import FUNCTIONS, GRADUAL
from mlgraph.ops.declare import OPERATORS
from onnx_frontend.export.exporter import RULES
from spec.checks import check_conformance
from tests.webnn import test_attention, test_edges, test_extensions, test_recurrent
from tests.webnn.samples import sample
from tests.webnn.test_properties import EXTRA_TYPES, check, types_of
from tests.webnn.write_cases import FOLDER

# Each of these is exported as the one ONNX operator of its name. onnxruntime's float32 kernels for them have a small
# absolute error, which near zero is more ULP than a case allows. Such a case does not pass there.
APPROXIMATED = ("elu", "gelu", "sigmoid")
ONNXRUNTIMES_ERROR = {"metric": "ATOL", "value": 4 * 2**-23}


@contextlib.contextmanager
def where_there_are_kernels(*data_types):
    """onnxruntime lacks a few kernels for uint64 and for 4 bits, and must have all the others."""
    try:
        yield
    except NoKernel:
        if not {"uint64", "int4", "uint4"} & set(data_types):
            raise


@pytest.mark.parametrize("method", OPERATORS)
def test_conformance_cases(exporting, request, method):
    is_approximated, missed = request.node.callspec.params["runtime"] == "onnxruntime" and method in APPROXIMATED, 0
    for case in json.loads((FOLDER / f"{method}.json").read_text()):
        data_types = [tensor["dataType"] for tensor in case["inputs"].values()]
        with where_there_are_kernels(*data_types):
            try:
                check_conformance(exporting, case)
            except AssertionError:
                if not (is_approximated and "float32" in data_types):
                    raise
                check_conformance(exporting, case | {"tolerance": ONNXRUNTIMES_ERROR})
                missed += 1
    if missed:
        pytest.xfail(f"onnxruntime's own {method} misses the tolerance of {missed} cases")


@pytest.mark.parametrize("runtime", ["reloaded"], indirect=True)
@pytest.mark.parametrize("method", OPERATORS)
def test_named_sizes(exporting, method):
    for seed, data_type in enumerate(types_of(method)[:3:2]):
        check(exporting, method, [sample(method, data_type, f"named {seed}", variant=k, small=True) for k in range(2)])


@pytest.mark.parametrize("method", EXTRA_TYPES)
def test_integer_types_of_an_extended_builder(exporting, method):
    for data_type in EXTRA_TYPES[method]:
        with where_there_are_kernels(data_type):
            check(exporting, method, [sample(method, data_type.value, 0, small=True)], extended=True)


@pytest.mark.parametrize("name", test_edges.RESULTS)
def test_edge_cases(exporting, name):
    test_edges.test_results(exporting, name)


@pytest.mark.parametrize(("method", "call"), test_edges.EMPTY, ids=[method for method, _ in test_edges.EMPTY])
def test_empty_tensors(exporting, method, call):
    check(exporting, method, [call], extended=True)


@pytest.mark.parametrize("name", test_extensions.RESULTS)
def test_extension_results(exporting, name):
    test_extensions.test_results(exporting, name)


@pytest.mark.parametrize("name", test_attention.OPTIONS)
@pytest.mark.parametrize("is_named", [False, True])
def test_attention_results(exporting, name, is_named):
    test_attention.test_values(exporting, name, is_named)


@pytest.mark.parametrize("method", ["gru", "lstm"])
@pytest.mark.parametrize("direction", ["backward", "both"])
def test_ragged_batches(exporting, method, direction):
    test_recurrent.test_each_sequence_of_a_ragged_batch_runs_as_it_would_alone(exporting, method, direction)


def test_activation_functions(exporting):
    test_recurrent.test_each_direction_may_have_a_function_of_its_own(exporting)


def agree(exporting, host, function, *arrays, named=(), rtol=1e-5):
    """The export gives what the builder's own graph does. The axes in `named` of the first array have named sizes."""
    feeds, results = {f"x{k}": x for k, x in enumerate(arrays)}, []
    for context in (exporting, host):
        builder = MLGraphBuilder(context)
        shapes = [[f"n{axis}" if axis in named else n for axis, n in enumerate(arrays[0].shape)]]
        shapes += [x.shape for x in arrays[1:]]
        inputs = [builder.input(n, data_type=x.dtype, shape=s) for (n, x), s in zip(feeds.items(), shapes, strict=True)]
        graph = builder.build({f"y{k}": y for k, y in enumerate(function(builder, *inputs))})
        results.append(context.compute(graph, {name: feeds[name] for name in graph.inputs}).values())
    for k, (actual, expected) in enumerate(zip(*results, strict=True)):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol, 1e-6, err_msg=f"y{k}", strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, f"y{k}", strict=True)


@pytest.mark.parametrize("data_type", ["float32", "int8", "uint32", "int64"])
def test_every_scalar_function(exporting, host, data_type):
    if data_type == "float32":
        values = np.float32([0, 1e-9, -1e-4, 0.3, -1, 2.5, -7, 40, np.inf, np.nan])
    else:
        ends = np.iinfo(data_type)
        values = np.array([0, 1, -1, 2, 3, -5, 7, 8, 31, 32, 63, 64, ends.min, ends.max]).astype(data_type)
    domains = ("any", "float" if data_type == "float32" else "integer")
    functions = {name: f.arity for name, f in FUNCTIONS.items() if f.domain in domains and name not in GRADUAL}

    def apply(builder, *operands):
        return [builder.ext.apply(name, *operands[:arity]) for name, arity in functions.items()]

    agree(exporting, host, apply, values[:, None], values)


def test_sorting_puts_nan_last_and_keeps_ties_in_order(exporting, host):
    def sort(builder, x):
        ext = builder.ext
        return [
            y
            for flag in (False, True)
            for y in (ext.arg_sort(x, 0, descending=flag), *ext.top_k(x, 3, 0, largest=flag))
        ]

    agree(exporting, host, sort, np.float32([1, np.nan, np.inf, -np.inf, 1, np.nan, np.inf, 0]), named=[0])


def test_bitcast(exporting, host):
    def casts(builder, x):
        bits = builder.ext.bitcast(x, "int32")
        return [bits, builder.ext.bitcast(bits, "uint32"), builder.ext.bitcast(bits + 1, "float32")]

    agree(exporting, host, casts, np.float32([-1.5, 3]))


def test_arithmetic_on_sizes_and_indices(exporting, host):
    def indices(builder, x):
        ext, (rows, columns) = builder.ext, x.shape
        return [
            ext.iota(x.shape, lambda i, j: (j - 2 * i - rows) // 3 + (i - 4) % columns * minimum(i, maximum(j, 2))),
            ext.sizes([(rows - 9) // 2, rows * columns * 2, 7], data_type="float32"),
            ext.reindex(x, [columns + 2, rows], lambda j, i: (i, j - 1), padding=-1),
            ext.scatter(x, x[::2], lambda i, j: (i, columns - 1 - j), combiner="max"),
            x[1:-1, ::-2],
            x[[0, -1], x.argmax(1)[:2]],
            x.var(0),
        ]

    agree(exporting, host, indices, np.random.default_rng(0).standard_normal((4, 5), np.float32), named=[0, 1])


@pytest.mark.parametrize("seed", range(12))
def test_windows_that_onnx_has_no_attributes_for(exporting, host, seed):
    """Any number of spatial axes, with padding that may be negative, longer than the window, or named."""
    draw = np.random.default_rng(seed)
    rank = seed % 3 + 1
    options = draw.integers([1, 1, 1, -1, -1], [4, 4, 3, 4, 4], (rank, 5)).tolist()
    kernel = draw.standard_normal((2, 2, *(row[0] for row in options)), np.float32)

    def windows(builder, x, weight):
        ext = builder.ext
        over = [Sliding.over(n, *row, rounding="ceil") for n, row in zip(x.shape[2:], options, strict=True)]
        back = [Sliding.transposed(s.count, *row) for s, row in zip(over, options, strict=True)]
        return [
            ext.conv_transpose(ext.conv(x, weight, over), weight, back),
            ext.conv((x * 9).astype("int8"), (weight * 9).astype("int8"), over),
            ext.fold(ext.unfold(x, over, padding=3), back),
            *(ext.pool(x, combiner, over) for combiner in ("max", "min", "add")),
            *(ext.average_pool(x, over, count_padding=flag) for flag in (False, True)),
            *(ext.lp_pool(x, over, p=p) for p in (1, 2.5)),
        ]

    x = draw.standard_normal((1, 2, *[7] * rank), np.float32)
    agree(exporting, host, windows, x, kernel, named=range(2, 2 + seed % 2), rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"coupled": True}, {"output_sees_new_cell": True}])
def test_the_forms_of_lstm(exporting, host, options):
    def lstm(builder, x):
        weights, peepholes = test_recurrent.weights(builder, "lstm", 2), builder.constant(test_recurrent.normal(2, 12))
        return builder.ext.lstm(
            x, *weights, peephole_weight=peepholes, direction="both", return_sequence=True, **options
        )

    agree(exporting, host, lstm, test_recurrent.X, named=[0, 1], rtol=1e-3)


def test_a_loop_may_pass_on_what_it_does_not_compute(exporting, host):
    def loop(builder, x):
        results = builder.ext.loop([x, x, x, x[0]], x.shape[0], lambda s, _: [s[1], -x, -x, s[3]], history=[1, 0, 1, 0])
        return results[:3] + builder.ext.loop([results[3]], 0, lambda s, _: [s[0] + 1], history=[True])

    agree(exporting, host, loop, np.float32([1, 2, 3]), named=[0])


def test_every_operator_and_extension_has_a_rule(host):
    ext = MLGraphBuilder(host).ext
    methods = {
        name for name, x in inspect.getmembers(ext, inspect.ismethod) if "label" in inspect.signature(x).parameters
    }
    extensions = {f"ext.{name}" for name in methods if not name.startswith("_") and name != "repeat"}
    assert RULES.keys() == OPERATORS.keys() | extensions | {"constant", "ext.sizes"}
