"""Constants, arithmetic, comparisons and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from mlgraph import MLGraphBuilder, MLOperand, Weights
from onnx_frontend.export.ops import integers
from onnx_frontend.export.registry import RULES, exports
from onnx_frontend.export.writer import Value, Writer, element_of

_SAME = {
    **{name: name.capitalize() for name in ("abs", "ceil", "floor", "reciprocal", "sqrt", "exp", "log", "erf")},
    **{name: name.capitalize() for name in ("sin", "cos", "tan", "atan", "tanh", "sigmoid", "softplus", "softsign")},
    **{name: name.capitalize() for name in ("gelu", "add", "sub", "mul", "max", "min", "equal", "greater")},
    "round_even": "Round",
    "hard_swish": "HardSwish",
    "greater_or_equal": "GreaterOrEqual",
    "lesser": "Less",
    "lesser_or_equal": "LessOrEqual",
    "is_nan": "IsNaN",
    "is_infinite": "IsInf",
    "bit_not": "BitwiseNot",
    "bit_and": "BitwiseAnd",
    "bit_or": "BitwiseOr",
    "bit_xor": "BitwiseXor",
}
_LOGICAL = {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"}


def _same(op_type: str, w: Writer, *operands: Value) -> Value:
    return w.op(op_type, *operands)


def _logical(op_type: str, w: Writer, *operands: Value) -> Value:
    return w.op(op_type, *(w.cast(x, "bool") for x in operands))


def _expm1(w: Writer, x: Value) -> Value:
    x = w.wide(x)
    return w.op("Mul", w.op("Tanh", w.op("Mul", x, 0.5)), w.op("Add", w.op("Exp", x), 1))


def _log1p(w: Writer, x: Value) -> Value:
    """The factor `x / ((1 + x) - 1)` makes up for the rounding of the sum."""
    x = w.wide(x)
    total = w.op("Add", x, 1)
    corrected = w.op("Mul", w.op("Log", total), w.op("Div", x, w.op("Sub", total, 1)))
    return w.op("Where", w.op("Or", w.op("Equal", total, 1), w.op("Equal", x, math.inf)), x, corrected)


# The functions of `ext.apply`, and the operators that have nothing but operands.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(_same, op_type) for name, op_type in _SAME.items()},
    **{name: functools.partial(_logical, op_type) for name, op_type in _LOGICAL.items()},
    "identity": lambda w, x: x,
    "sign": lambda w, x: w.op("Sign", w.wide(x)),  # onnxruntime's float16 kernel loses NaN
    "neg": lambda w, x: w.op("Sub", 0, x) if x.data_type.startswith("u") else w.op("Neg", x),
    "relu": lambda w, x: w.op("Relu", x) if x.is_float else w.op("Max", x, 0),
    "not_equal": lambda w, a, b: w.op("Not", w.op("Equal", a, b)),
    "div": lambda w, a, b: w.op("Div", a, b) if a.is_float else integers.divide(w, a, b),
    "rem": lambda w, a, b: w.op("Mod", a, b, fmod=1) if a.is_float else integers.remainder(w, a, b),
    "pow": lambda w, a, b: w.op("Pow", a, b) if a.is_float else integers.power(w, a, b),
    "where": lambda w, condition, a, b: w.op("Where", w.cast(condition, "bool"), a, b),
    "shift_left": functools.partial(integers.shift, direction="LEFT"),
    "shift_right": functools.partial(integers.shift, direction="RIGHT"),
    "expm1": _expm1,
    "log1p": _log1p,
}


def _of_operands(function: str, w: Writer, **operands: Value) -> Value:
    return FUNCTIONS[function](w, *operands.values())


RULES.update({name: functools.partial(_of_operands, name) for name in FUNCTIONS if hasattr(MLGraphBuilder, name)})


@exports("ext.apply")
def apply(w: Writer, function: str, operands: Sequence[Value]) -> Value:
    return FUNCTIONS[function](w, *operands)


@exports("constant")
def constant(w: Writer, output: MLOperand, weights: Weights | None = None, value: float = 0) -> Value:
    return w.scalar(value, output.data_type) if weights is None else w.weights(weights)


@exports("cast")
def cast(w: Writer, output: MLOperand, input: Value, data_type: object) -> Value:
    is_truncated = input.is_float and not output.data_type.startswith("float")
    return integers.truncated(w, input, output.data_type) if is_truncated else input


@exports("ext.bitcast")
def bitcast(w: Writer, output: MLOperand, input: Value, data_type: object) -> Value:
    if input.is_float == output.data_type.startswith("float"):  # between integers, Cast keeps the bits
        return input
    return w.typed("BitCast", [output.data_type], [input], to=element_of(output.data_type).code)[0]
