"""Arithmetic, element by element."""

from __future__ import annotations

import functools
import math

import numpy as np

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import fractional, is_float, widened
from onnx_frontend.registry import translation

# The operators that are one of `builder.ext.apply`'s functions.
_FUNCTIONS = {
    **{name: name.lower() for name in ("Abs", "Neg", "Sign", "Floor", "Ceil", "Sqrt", "Add", "Sub", "Mul")},
    **{name: name.lower() for name in ("Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tan", "Atan")},
    **{f"Bitwise{name}": f"bit_{name.lower()}" for name in ("Not", "And", "Or", "Xor")},
    "Round": "round_even",
}


@translation(*_FUNCTIONS)
def function(call: NodeCall, *operands: MLOperand) -> MLOperand:
    return call.builder.ext.apply(_FUNCTIONS[call.op_type], *operands)


@translation("Sum", "Max", "Min")
def combined(call: NodeCall, *operands: MLOperand) -> MLOperand:
    combine = {"Max": call.builder.max, "Min": call.builder.min}.get(call.op_type, call.builder.add)
    return functools.reduce(combine, operands)


@translation("Mean")
def mean(call: NodeCall, *operands: MLOperand) -> MLOperand:
    return combined(call, *(widened(call, x) for x in operands)) / len(operands)


@translation("Reciprocal")
def reciprocal(call: NodeCall, x: MLOperand) -> MLOperand:
    return call.builder.reciprocal(x)


@translation("Erf")
def erf(call: NodeCall, x: MLOperand) -> MLOperand:
    return call.builder.erf(fractional(call, x))


def _check_divisor(call: NodeCall, divisor: MLOperand) -> None:
    if not is_float(divisor):
        call.check(call.builder.not_equal(divisor, call.scalar(0, divisor.data_type)), "integer division by zero")


@translation("Div")
def div(call: NodeCall, a: MLOperand, b: MLOperand) -> MLOperand:
    _check_divisor(call, b)
    return a / b


def floored_remainder(call: NodeCall, a: MLOperand, b: MLOperand) -> MLOperand:
    """What is left of `a` after floor division, which has the sign of `b`."""
    builder = call.builder
    rest = builder.ext.apply("rem", a, b)
    if a.data_type.startswith("uint"):
        return rest
    floored = builder.where(rest * builder.sign(b) < 0, rest + b, rest)
    if not is_float(a):
        return floored
    zero = builder.where(b < 0, call.scalar(-0.0, a.data_type), call.scalar(0.0, a.data_type))
    return builder.where(builder.equal(rest, zero), zero, floored)


@translation("Mod")
def mod(call: NodeCall, a: MLOperand, b: MLOperand) -> MLOperand:
    _check_divisor(call, b)
    if call.choice("fmod", (0, 1)):
        return call.builder.ext.apply("rem", a, b)
    call.require(call.opset >= 28 or not is_float(a), "fmod must be 1 for floating-point inputs")
    return floored_remainder(call, a, b)


@translation("Pow")
def pow_(call: NodeCall, base: MLOperand, exponent: MLOperand) -> MLOperand:
    builder = call.builder
    if base.data_type == exponent.data_type or _holds(call, base.data_type, exponent):
        return base ** builder.cast(exponent, base.data_type)
    if not is_float(base) and not is_float(exponent):
        return builder.cast(base, "int64") ** builder.cast(exponent, "int64")
    if not is_float(base) or "float64" in (base.data_type, exponent.data_type):
        return call.in_float64(base) ** call.in_float64(exponent)
    base = widened(call, base)
    if is_float(exponent):
        return base ** widened(call, exponent)
    # float32 loses the last bit of a large exponent, which decides the sign.
    is_odd = builder.cast(builder.ext.apply("bit_and", exponent, call.scalar(1, exponent.data_type)), "uint8")
    magnitude = abs(base) ** builder.cast(exponent, "float32")
    return builder.where(is_odd & (builder.ext.bitcast(base, "int32") < 0), -magnitude, magnitude)


def _holds(call: NodeCall, data_type: str, x: MLOperand) -> bool:
    """Whether `x` is a constant that a cast to `data_type` would leave as it is."""
    if not call.builder.ext.is_constant(x):
        return False
    return np.array_equal(call.array(x), call.array(call.builder.cast(x, data_type)))


@translation("BitShift")
def bit_shift(call: NodeCall, x: MLOperand, amount: MLOperand) -> MLOperand:
    return call.builder.ext.apply(f"shift_{call.choice('direction', ('LEFT', 'RIGHT')).lower()}", x, amount)


# The forms below lose no precision near 0 or 1, and overflow only where their results do.


@translation("Asin")
def asin(call: NodeCall, x: MLOperand) -> MLOperand:
    x = widened(call, x)
    return 2 * call.builder.ext.apply("atan", x / (1 + call.builder.sqrt((1 - x) * (1 + x))))


@translation("Acos")
def acos(call: NodeCall, x: MLOperand) -> MLOperand:
    x = widened(call, x)
    return 2 * call.builder.ext.apply("atan", call.builder.sqrt((1 - x) / (1 + x)))


@translation("Cosh")
def cosh(call: NodeCall, x: MLOperand) -> MLOperand:
    root = call.builder.exp(abs(widened(call, x)) * 0.5)
    return root * 0.5 * root + 0.5 / root / root


@translation("Sinh")
def sinh(call: NodeCall, x: MLOperand) -> MLOperand:
    return call.builder.tanh(widened(call, x)) * cosh(call, x)


@translation("Asinh")
def asinh(call: NodeCall, x: MLOperand) -> MLOperand:
    builder, x = call.builder, widened(call, x)
    size = abs(x)
    near = builder.ext.apply("log1p", size + x * x / (1 + builder.sqrt(1 + x * x)))
    return builder.sign(x) * builder.where(size < 1e9, near, builder.log(size) + math.log(2))


@translation("Acosh")
def acosh(call: NodeCall, x: MLOperand) -> MLOperand:
    return 2 * asinh(call, call.builder.sqrt((widened(call, x) - 1) * 0.5))


@translation("Atanh")
def atanh(call: NodeCall, x: MLOperand) -> MLOperand:
    x = widened(call, x)
    return (call.builder.ext.apply("log1p", x) - call.builder.ext.apply("log1p", -x)) * 0.5
