"""Invalid calls raise at once, and say which argument is wrong and why."""

import math
import re

import numpy as np
import pytest

import mlgraph
from mlgraph.ir.dtypes import DataType
from mlgraph.ops.declare import OPERATORS
from mlgraph.spelling import camel
from tests.webnn.samples import data_types, sample


class Operand:
    def __init__(self, *shape, data_type="float32"):
        self.descriptor = {"data_type": data_type, "shape": shape}


def ints(*shape):
    return Operand(*shape, data_type="int32")


def called(builder, method, *arguments, **options):
    def made(value):
        if isinstance(value, np.ndarray):
            value = Operand(*value.shape, data_type=value.dtype.name)
        if isinstance(value, Operand):
            return builder.input(f"x{len(builder._inputs)}", **value.descriptor)
        return list(map(made, value)) if isinstance(value, list) else value

    return getattr(builder, method)(*map(made, arguments), **{name: made(value) for name, value in options.items()})


M = Operand(2, 3)
IMAGE = Operand(1, 4, 5, 5)
GRU = [Operand(2, 1, 3), Operand(1, 12, 3), Operand(1, 12, 4)]
LSTM_CELL = [Operand(1, 3), Operand(16, 3), Operand(16, 4), Operand(1, 4), Operand(1, 4)]

INVALID = [
    ("add", [M, Operand(4)], {}, "a [2, 3] and b [4] do not broadcast"),
    ("add", [ints(2), Operand(2, data_type="int64")], {}, 'arg_min give int32 unless output_data_type="int64"'),
    ("add", [M, 1.0], {}, "b must be an MLOperand, not float"),
    ("where", [Operand(2, data_type="uint8"), M, ints(2, 3)], {}, "true_value is float32 but false_value is int32"),
    ("cast", [M, "float64"], {}, "data_type is 'float64', but must be one of float32"),
    ("clamp", [M], {"min_value": 2, "max_value": 1}, "min_value is 2.0, which is greater than max_value, 1.0"),
    ("clamp", [M], {"min_value": "0"}, "min_value is '0', but must be a number"),
    ("elu", [M], {"alpha": math.nan}, "alpha is nan, but must be finite"),
    ("softmax", [M, 2], {}, "axis is 2, but must be less than the rank, 2"),
    ("softmax", [M, -1], {}, "axis is -1, but must be an integer from 0"),
    ("softmax", [M, 1.0], {}, "axis is 1.0, but must be an integer"),
    ("reshape", [M, [5]], {}, "input has shape [2, 3], but new_shape, [5], has another number of elements"),
    ("reshape", [M, [-1]], {}, "new_shape[0] is -1"),
    ("reshape", [M, [1] * 8 + [6]], {}, "the greatest rank is 8"),
    ("expand", [M, [2, 6]], {}, "input has shape [2, 3], which does not broadcast to [2, 6]"),
    ("expand", [M, [2**27, 2, 3]], {}, "a tensor holds at most 2147483647 bytes"),
    ("transpose", [M], {"permutation": [0]}, "permutation is [0], but must have 2 items"),
    ("transpose", [M], {"permutation": [1, 1]}, "permutation is [1, 1], which repeats an axis"),
    ("reverse", [M], {"axes": 1}, "axes is 1, but must be a list"),
    ("slice", [M, [0, 2], [2, 2]], {}, "starts [0, 2] and sizes [2, 2] reach outside input, of shape [2, 3]"),
    ("slice", [M, [0, 0], [2, 0]], {}, "sizes[1] is 0"),
    ("slice", [M, [0, 0], [2, 2]], {"strides": [1, 0]}, "strides[1] is 0"),
    ("split", [M, 2], {"axis": 1}, "splits is 2, which does not divide 3"),
    ("split", [M, [1, 2]], {}, "splits is [1, 2], but axis 0 has size 2"),
    ("split", [Operand(8193), 8193], {}, "splits is 8193, but must be an integer from 1 to 8192"),
    ("concat", [[], 0], {}, "the length of inputs is 0"),
    ("concat", [[M, Operand(2, 4)], 0], {}, "inputs[1] has shape [2, 4], but must have [2, 3]"),
    ("tile", [M, [1, 0]], {}, "repetitions[1] is 0"),
    ("pad", [M, [2, 0], [0, 0]], {"mode": "reflection"}, "beginning_padding is [2, 0], too much for reflection"),
    ("pad", [M, [0, 0], [0, 0]], {"mode": "wrap"}, "mode is 'wrap', but must be one of constant, edge, reflection"),
    ("triangular", [M], {"upper": "false"}, "upper is 'false', but must be True or False"),
    ("reduce_sum", [M], {"axes": [0, 0]}, "axes is [0, 0], which repeats an axis"),
    ("arg_max", [M, 0], {"output_data_type": "uint8"}, "output_data_type is uint8, but must be int32 or int64"),
    ("gather", [Operand(*[1] * 8), ints(1, 1)], {}, "the greatest rank is 8"),
    ("gather_elements", [M, ints(2, 2)], {}, "indices has shape [2, 2], but must have [2, 3]"),
    ("gather_nd", [M, ints(3)], {}, "indices has shape [3], but input, of shape [2, 3], has fewer axes"),
    ("gather_nd", [M, ints("k")], {}, "the last dimension of indices is k, but must be a fixed size"),
    ("scatter_nd", [M, ints(1, 1), Operand(3)], {}, "updates has shape [3], but must have [1, 3]"),
    ("matmul", [M, M], {}, "a has shape [2, 3] and b has [2, 3], but a's columns must match b's rows"),
    ("gemm", [M, M], {"b_transpose": True, "c": Operand(3)}, "c has shape [3], which does not broadcast to [2, 2]"),
    (
        "conv2d",
        [IMAGE, Operand(2, 3, 1, 1)],
        {},
        "has 4 channels, but filter, oihw [2, 3, 1, 1], with 1 groups takes 3",
    ),
    ("conv2d", [IMAGE, Operand(3, 2, 1, 1)], {"groups": 2}, "groups is 2, which does not divide the 3 output"),
    ("conv2d", [IMAGE, Operand(1, 4, 1, 6)], {}, "the output's width would be 0: the input's width is 5 and the"),
    ("conv2d", [IMAGE, Operand(1, 4, 1, 1)], {"bias": Operand(2)}, "bias has shape [2], but must have [1]"),
    ("conv2d", [IMAGE, Operand(1, 4, 1, 1)], {"padding": [2**31] * 4, "strides": [2**30] * 2}, "would exceed"),
    ("conv_transpose2d", [IMAGE, Operand(4, 1, 1, 1)], {"output_padding": [1, 0]}, "output_padding is [1, 0], but"),
    ("conv_transpose2d", [IMAGE, Operand(4, 1, 1, 1)], {"output_sizes": [5, 6]}, "the width must be 5 to 5"),
    (
        "max_pool2d",
        [IMAGE],
        {"window_dimensions": [2, 2], "strides": [2, 2], "output_sizes": [2, 3]},
        "output_sizes is [2, 3], but must be [2, 2], rounding down, or [3, 3], rounding up",
    ),
    ("resample2d", [IMAGE], {"scales": [1, -1]}, "scales is [1, -1], but must be positive"),
    ("resample2d", [IMAGE], {"scales": [1, 0.1]}, "the output would be float32[1, 4, 5, 0]"),
    ("batch_normalization", [M, Operand(3), Operand(2)], {}, "variance has shape [2], but must have [3]"),
    ("instance_normalization", [IMAGE], {"layout": "nhwc", "scale": Operand(4)}, "scale has shape [4], but must"),
    ("layer_normalization", [M], {"axes": [1, 0], "bias": M}, "bias has shape [2, 3], but must have [3, 2]"),
    ("quantize_linear", [M, Operand(3), ints(3)], {}, "scale has shape [3] and input has [2, 3], but their ranks"),
    ("dequantize_linear", [ints(3), Operand(2), ints(2)], {}, "its sizes must divide the input's"),
    ("gru", [*GRU, 3, 4], {}, "steps is 3, but input has shape [2, 1, 3]"),
    ("gru", [*GRU, 2, 4], {"direction": "both"}, "weight has shape [1, 12, 3], but must have [2, 12, 3]"),
    ("gru", [*GRU, 2, 4], {"activations": ["relu", "elu"]}, "activations[1] is 'elu', but must be one of relu"),
    ("lstm_cell", [*LSTM_CELL, 4], {"peephole_weight": Operand(16)}, "peephole_weight has shape [16], but must"),
]


@pytest.mark.parametrize(("method", "arguments", "options", "message"), INVALID, ids=[case[0] for case in INVALID])
def test_an_invalid_call_says_why(host, method, arguments, options, message):
    with pytest.raises(TypeError, match=rf"^{method} \[mine\]: .*{re.escape(message)}"):
        called(mlgraph.MLGraphBuilder(host), method, *arguments, **options, label="mine")


@pytest.mark.parametrize("method", OPERATORS)
def test_what_the_support_limits_leave_out_is_refused(host, method):
    """That what they list works is for test_properties."""
    limits = host.op_support_limits()[camel(method)]
    calls = [sample(method, data_types(limits)[0], seed, small=True) for seed in range(12)]
    for name in OPERATORS[method].operands:
        call = next(call for call in calls if name in call)
        is_list = isinstance(call[name], list)
        valid = call[name][0] if is_list else call[name]
        listed, ranks = limits[camel(name)]["dataTypes"], limits[camel(name)]["rankRange"]
        types = [dtype.value for dtype in DataType if dtype not in (*listed, "float64")]
        invalid = [Operand(*valid.shape, data_type=data_type) for data_type in types]
        outside = [rank for rank in range(9) if not ranks["min"] <= rank <= ranks["max"]]
        invalid += [Operand(*[1] * rank, data_type=valid.dtype.name) for rank in outside]
        for operand in invalid:
            with pytest.raises(TypeError, match=rf"{method}: {name}\S* (is \w+, but must|has shape .*, but its rank)"):
                called(mlgraph.MLGraphBuilder(host), method, **call | {name: [operand] if is_list else operand})


def test_support_limits_have_the_specifications_members(host):
    limits = host.op_support_limits()
    assert limits["maxTensorByteLength"] == 2**31 - 1
    assert limits["split"].keys() == {"input", "outputs"}
    assert limits["isNaN"].keys() == {"a", "output"}
    assert limits["where"].keys() == {"condition", "trueValue", "falseValue", "output"}
    assert limits["lstm"]["output2"] == {"dataTypes": ["float32", "float16"], "rankRange": {"min": 4, "max": 4}}


@pytest.mark.parametrize(
    ("method", "arguments", "good", "bad", "message"),
    [
        ("slice", [[2], [3]], 5, 4, "reach outside input, of shape [n] (with n = 4)"),
        ("split", [3], 6, 7, "splits is 3, which does not divide n"),
        ("reshape", [[2, 3]], 6, 5, "has another number of elements"),
    ],
)
def test_a_check_on_a_named_size_waits_for_the_run(host, method, arguments, good, bad, message):
    builder = mlgraph.MLGraphBuilder(host)
    result = called(builder, method, Operand("n"), *arguments)
    graph = builder.build({"y": result[0] if isinstance(result, list) else result})
    assert host.compute(graph, {"x0": np.ones(good, np.float32)})["y"].all()
    with pytest.raises(TypeError, match=re.escape(message)):
        host.compute(graph, {"x0": np.ones(bad, np.float32)})


def test_groups_that_mean_nothing_are_accepted_as_specified_but_never_computed(host):
    builder = mlgraph.MLGraphBuilder(host)
    y = called(builder, "conv_transpose2d", IMAGE, Operand(4, 1, 1, 1), groups=3, label="up")
    assert y.shape == (1, 3, 5, 5)
    with pytest.raises(mlgraph.OperationError, match=r"\[up\]: groups is 3, which does not divide the 4 input"):
        builder.build({"y": builder.relu(y)})


def test_a_label_cannot_disguise_a_message(host):
    with pytest.raises(TypeError, match=re.escape(r"[a\u202eb\n]")):
        called(mlgraph.MLGraphBuilder(host), "softmax", M, 2, label="a\u202eb\n")
