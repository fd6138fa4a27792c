"""The specification's own spelling, and Python's operators on operands."""

import operator

import numpy as np
import pytest

import mlgraph

X = np.array([[1, 5], [4, 2]], np.float32)
TRUTHS = np.array([[0, 0], [1, 1]], np.uint8)


@pytest.fixture
def builder(host):
    return mlgraph.MLGraphBuilder(host)


def value(host, builder, operand):
    return host.compute(builder.build({"y": operand}))["y"]


@pytest.mark.parametrize(
    "call",
    [
        lambda builder, x: builder.arg_max(x, 1, output_data_type="int64"),
        lambda builder, x: builder.argMax(x, 1, outputDataType="int64"),
        lambda builder, x: builder.argMax(x, 1, {"outputDataType": "int64"}),
        lambda builder, x: builder.arg_max(input=x, axis=np.int64(1), output_data_type=np.int64),
    ],
)
def test_spellings_of_one_call(host, builder, call):
    best = call(builder, builder.constant({"dataType": "float32", "shape": [2, 2]}, X))
    assert best.dataType == best.data_type == "int64"
    assert value(host, builder, best).tolist() == [1, 0]


@pytest.mark.parametrize("name", ["gatherND", "scatterND", "isNaN", "reduceL1", "l2Pool2d", "convTranspose2d"])
def test_irregular_names(builder, name):
    assert getattr(builder, name).__name__.replace("_", "") == name.lower()


@pytest.mark.parametrize(
    ("options", "keywords", "message"),
    [
        ({"keepDims": True}, {}, "there is no option 'keepDims'; the options are axes, keep_dimensions, label"),
        ({}, {"axis": 0}, "there is no option 'axis'"),
        ({"keepDimensions": True}, {"keep_dimensions": True}, "given twice"),
    ],
)
def test_a_misspelt_option_is_an_error(builder, options, keywords, message):
    with pytest.raises(TypeError, match=message):
        builder.reduceSum(builder.constant(X), options, **keywords)


ARITHMETIC = ["add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge"]
BINARY = [(name, X, other) for name in ARITHMETIC for other in (2, np.float32(2), X.T)]
BINARY += [("matmul", X, X.T), *((name, TRUTHS, TRUTHS.T) for name in ("and_", "or_", "xor"))]


@pytest.mark.parametrize(("name", "data", "other"), BINARY)
def test_binary_operators_work_from_both_sides(host, builder, name, data, other):
    apply, x = getattr(operator, name), builder.constant(data)
    both = builder.concat([apply(x, other), apply(other, x)], 0)
    np.testing.assert_array_equal(value(host, builder, both), np.concatenate([apply(data, other), apply(other, data)]))


@pytest.mark.parametrize(
    ("apply", "data", "expected"), [(operator.neg, X, -X), (abs, -X, X), (operator.invert, TRUTHS * 7, 1 - TRUTHS)]
)
def test_unary_operators(host, builder, apply, data, expected):
    np.testing.assert_array_equal(value(host, builder, apply(builder.constant(data))), expected)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: x * 0.5, "0.5 is not a value of uint8"),
        (lambda x: x + 256, "256 is not a value of uint8"),
        (lambda x: x + 10**400, "0 is not a value of uint8"),
        (lambda x: x + np.float32("nan"), "nan is not a value of uint8"),
        (lambda x: x + X, "a is uint8 but b is float32"),
        (lambda x: x + "1", "b must be an MLOperand, not str"),
        (bool, "builder.where"),
    ],
)
def test_operators_convert_nothing_silently(builder, use, message):
    with pytest.raises(TypeError, match=message):
        use(builder.constant(TRUTHS))
