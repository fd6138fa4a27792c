"""Arithmetic, activations, logic and casts."""

import numpy as np
from onnx import TensorProto

from tests.onnx.models import Case, Const, cases, check, compare, f32, floats, i64, integers, model, node

WIDE = f32(
    [-np.inf, -1e30, -89, -20, -1.5, -1, -0.999, -0.3, -1e-6, 0, 1e-20, 0.5, 1, 1.0001, 2.5, 89, 1e12, np.inf, np.nan]
)
TIGHT = {"rtol": 2e-5, "atol": 1e-30}


def in_float64(function):
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


def test_functions_of_floats(context):
    names = "Abs Neg Sign Floor Ceil Round Sqrt Exp Log Sin Cos Tan Atan Tanh Erf Reciprocal Relu Sigmoid Softplus"
    names = f"{names} Softsign HardSwish HardSigmoid LeakyRelu Elu Selu Celu ThresholdedRelu Shrink Mish Gelu"
    runs = [{"x": 3 * floats(n, 5)} for n in (3, 0, 1)]
    compare(context, model([node(name, "x", name) for name in names.split()], runs, names), runs)


@cases(
    *(
        Case(name, [WIDE], expected=in_float64(function), **TIGHT)
        for name, function in {
            "Asin": np.arcsin,
            "Acos": np.arccos,
            "Sinh": np.sinh,
            "Cosh": np.cosh,
            "Asinh": np.arcsinh,
            "Acosh": np.arccosh,
            "Atanh": np.arctanh,
        }.items()
    ),
    Case("Asinh", [np.float16([-60000, 300, 1e-3])], expected=in_float64(np.arcsinh), rtol=1e-3),
    Case("Expm1", [f32([1e-10, -3])], opset=29, expected=np.expm1, **TIGHT),
    Case("Log1p", [f32([1e-10, 3])], opset=29, expected=np.log1p, **TIGHT),
    Case("Add", lambda n, m: [floats(n, 1), floats(m)], sizes=[(2, 3), (1, 1), (4, 5), (0, 2)], graphs=1),
    Case("Sub", lambda n, m: [floats(n, 3), floats(m, 3)], sizes=[(2, 2), (1, 4), (4, 1), (5, 5)], graphs=3),
    Case("Mul", [i64([2**40, -3]), i64([2**10, 2**62])]),
    Case("Neg", [i64([2**40, -3])]),
    Case("Div", [np.int8([-7, 7, -128]), np.int8([2, -2, 3])]),
    Case("Mod", [i64([-7, 7, -7, 6, 2**62]), i64([2, -2, -2, -3, -7])]),
    Case("Mod", [f32([-7.5, 7.5, 1e9]), f32([2, -2, 0.7])], {"fmod": 1}),
    Case("Mod", [f32([-7.5, 7.5, -3, 4]), f32([2, -2, np.inf, -2])], opset=28, expected=np.mod),
    Case("Pow", [f32([-2, -1, 0.5]), i64([3, 2**40 + 1, -2])]),
    Case("Pow", [np.int32([3, -2, 4]), i64([19, 3, 0])]),
    Case("Pow", [i64([3, 4, 10**10]), f32([30, 0.5, 0.5])]),
    Case("Pow", [i64([3, -(2**20)]), Const(f32(3))]),
    Case("Pow", [np.float16([4, 9]), f32([0.5, -1.5])], rtol=1e-3),
    Case("Sum", [floats(2, 1), floats(3), floats(2, 3)]),
    Case("Mean", [np.float16([6e4, 1]), np.float16([6e4, 2])], expected=lambda a, b: np.float16([6e4, 1.5])),
    Case("Max", [f32([1, np.nan]), f32([[0], [2]])]),
    Case("Min", [i64([2**40, -1]), i64(7), i64([0, 9])]),
    Case("BitShift", [np.uint8([255, 1, 9]), np.uint8([1, 7, 3])], {"direction": "LEFT"}),
    Case("BitShift", [np.uint64([2**63, 5]), np.uint64([33, 1])], {"direction": "RIGHT"}),
    *(Case(f"Bitwise{name}", [integers(-99, 99, 5), integers(-99, 99, 2, 1)]) for name in ("And", "Or", "Xor")),
    Case("BitwiseNot", [np.uint16([0, 7])]),
    Case("Erf", [i64([0, 1, -9])], opset=9, expected=lambda x: i64([0, 0, -1])),
)
def test_arithmetic(context, case):
    check(context, case)


@cases(
    Case("Gelu", [WIDE[2:-3]], {"approximate": "tanh"}),
    Case("Selu", [floats(7)], {"alpha": 2.0, "gamma": 3.0}),
    Case("Celu", [floats(7)], {"alpha": 0.3}),
    Case("HardSigmoid", [floats(7)], {"alpha": 0.7, "beta": 0.1}),
    Case("Shrink", [integers(-5, 5, 9, dtype=np.int32)], {"bias": 1.5, "lambd": 2.0}),
    Case("PRelu", lambda n: [floats(n, 3, 2), Const(floats(3, 1))], sizes=[1, 4], graphs=1),
    Case("Clip", [floats(7)], {"min": -0.5}, opset=10),
    Case("Clip", [WIDE[:-1], f32(-1)]),
    Case("Clip", [floats(7), f32(1), f32(-1)]),
    Case("Clip", [i64([2**40, -5, 2**41]), None, Const(i64(2**40 + 1))]),
)
def test_activations(context, case):
    check(context, case)


def test_comparisons_and_logic(context):
    comparisons, connectives = ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"], ["And", "Or", "Xor"]
    nodes = [
        *(node(name, "a b", name) for name in comparisons),
        *(node(name, "Equal p", name) for name in connectives),
        *(node("Not", "p", "Not"), node("IsNaN", "a", "IsNaN"), node("Where", "Less a b", "Where")),
        node("IsInf", "a", "IsInf", detect_positive=0),
    ]
    runs = [{"a": f32([[-np.inf], [np.inf], [np.nan], [0], [1]]), "b": f32([0, 1, np.nan]), "p": np.bool_([1, 0, 1])}]
    compare(context, model(nodes, runs, " ".join(each.output[0] for each in nodes)), runs)


@cases(
    Case("Cast", [f32([-1.9, 2.9, 3e9])], {"to": TensorProto.INT64}),
    Case("Cast", [f32([0, -0.0, 0.1, np.nan])], {"to": TensorProto.BOOL}),
    Case("Cast", [np.uint8([0, 2, 255])], {"to": TensorProto.BOOL}),
    Case("Cast", [i64([2**32, 200, -129])], {"to": TensorProto.INT8}),
    Case("Cast", [f32([1e5, 1.0003, 1e-7])], {"to": TensorProto.FLOAT16}, rtol=0, atol=0),
    Case("CastLike", [np.bool_([1, 0]), np.float16([0])]),
    Case("BitCast", [f32([1, -0.0])], {"to": TensorProto.INT32}, opset=26, expected=lambda x: x.view(np.int32)),
    Case("BitCast", [np.int16([-2])], {"to": TensorProto.UINT16}, opset=26, expected=lambda x: x.view(np.uint16)),
    Case("BitCast", [i64([2**62])], {"to": TensorProto.DOUBLE}, opset=26, expected=lambda x: x.view(np.float64)),
)
def test_casts(context, case):
    check(context, case)


@cases(
    Case("Add", [np.int32([1]), i64([1])], error="A is int32 and input B is int64"),
    Case("Add", [floats(2), floats(3)], error=r"\[2\] and b \[3\] do not broadcast"),
    Case("Add", lambda n: [floats(2), floats(n)], sizes=[2, 1, 3], error="do not broadcast"),
    Case("Add", [floats(2)], error="it has 1 inputs"),
    Case("IsNaN", [floats(2)], opset=8, error="only in later opsets"),
    Case("Sqrt", [i64([4])], error="X is int64"),
    Case("Relu", [floats(2)], {"alpha": 1.0}, error="attribute alpha is not supported"),
    Case("Elu", [floats(2)], {"alpha": "one"}, error="alpha must be of type float"),
    Case("Div", [i64([1, 2]), i64([1, 0])], error="division by zero"),
    Case("Mod", [i64([1, 2]), Const(i64(0))], error="division by zero"),
    Case("Mod", [floats(2), floats(2)], error="fmod must be 1"),
    Case("BitShift", [np.uint8([1]), np.uint8([1])], {"direction": "UP"}, error="direction is 'UP'"),
    Case("Gelu", [floats(2)], {"approximate": "fast"}, error="approximate is 'fast'"),
    Case("PRelu", [floats(3), floats(2, 3)], error="slope"),
    Case("Clip", [floats(3), floats(3)], error="min has shape"),
    Case("Cast", [floats(2)], {"to": TensorProto.STRING}, error="string is not supported"),
    Case("Cast", [floats(2)], {"to": TensorProto.COMPLEX64}, error="complex64 is not supported"),
    Case("BitCast", [floats(2)], {"to": TensorProto.INT64}, opset=26, error="differ in width"),
    Case("BitCast", [np.float16([1])], {"to": TensorProto.INT16}, opset=26, error="from float16 is not supported"),
)
def test_bad_input(host, case):
    check(host, case)
