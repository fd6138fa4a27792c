"""Arithmetic, element by element."""

from __future__ import annotations

from mlgraph.ir import build
from mlgraph.ir.functions import FUNCTIONS, GRADUAL
from mlgraph.ir.nodes import Node
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import (
    TAKES_ANY,
    TAKES_FLOATS,
    TAKES_NUMBERS,
    TAKES_SIGNED,
    Operator,
    Takes,
    operator,
)


def unary(function: str, takes: Takes = TAKES_FLOATS) -> Operator:
    """The operator that applies the scalar function of the same name."""

    @operator(takes, name=function, input=takes)
    def declared(call: BuilderCall, input: Node) -> Node:
        return build.apply(function, input)

    return declared


def _binary(function: str) -> Operator:
    @operator(TAKES_NUMBERS, name=function, a=TAKES_NUMBERS, b=TAKES_NUMBERS)
    def declared(call: BuilderCall, a: Node, b: Node) -> Node:
        call.same_type(a=a, b=b)
        return build.apply(function, *call.broadcast(a=a, b=b))

    return declared


add, sub, mul, div, max_, min_, pow_ = map(_binary, ("add", "sub", "mul", "div", "max", "min", "pow"))
abs_, neg, sign = (unary(function, TAKES_SIGNED) for function in ("abs", "neg", "sign"))
ceil, floor, round_even = map(unary, ("ceil", "floor", "round_even"))
sqrt, exp, log, sin, cos, tan, erf = map(unary, ("sqrt", "exp", "log", "sin", "cos", "tan", "erf"))


@operator(TAKES_FLOATS, input=TAKES_FLOATS)
def reciprocal(call: BuilderCall, input: Node) -> Node:
    return build.apply("div", 1, input)


@operator(TAKES_ANY, input=TAKES_ANY)
def identity(call: BuilderCall, input: Node) -> Node:
    return input


@operator(TAKES_ANY, input=TAKES_ANY)
def cast(call: BuilderCall, input: Node, data_type: str) -> Node:
    return build.cast(input, call.data_type("data_type", data_type))


@operator(TAKES_NUMBERS, extension=True, operands=TAKES_NUMBERS)
def apply(call: BuilderCall, function: str, operands: list[Node]) -> Node:
    declared = FUNCTIONS[call.choice("function", function, [name for name in FUNCTIONS if name not in GRADUAL])]
    call.require(len(operands) == declared.arity, f"{function} takes {declared.arity} operands, not {len(operands)}")
    named = dict(zip("ab", operands, strict=False))
    dtype = call.same_type(**named)
    call.require(
        declared.domain in ("any", "float" if dtype.is_float else "integer"), f"{function} does not take {dtype}"
    )
    return build.apply(function, *call.broadcast(**named))


@operator(TAKES_NUMBERS, extension=True, input=TAKES_NUMBERS)
def bitcast(call: BuilderCall, input: Node, data_type: str) -> Node:
    dtype = call.data_type("data_type", data_type)
    fits = dtype.bits == input.dtype.bits and (dtype.bits >= 32 or not (dtype.is_float or input.dtype.is_float))
    call.require(fits, f"the bits of {input.dtype} cannot be read as {dtype}")
    return build.bitcast(input, dtype)


def scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else build.apply("mul", x, factor)


def biased(x: Node, bias: Node | None) -> Node:
    return x if bias is None else build.apply("add", x, bias)


def clamped(x: Node, low: float, high: float) -> Node:
    """A bound that is NaN, or the end of the data type's range, bounds nothing."""
    x = build.apply("max", x, low) if low > x.dtype.lowest else x
    return build.apply("min", x, high) if high < x.dtype.highest else x
