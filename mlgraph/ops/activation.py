"""Activation functions."""

from __future__ import annotations

from mlgraph.ir import build, reductions
from mlgraph.ir.build import apply
from mlgraph.ir.nodes import Node
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import FLOATS, TAKES_FLOATS, TAKES_NUMBERS, TAKES_SIGNED, Takes, operator
from mlgraph.ops.elementwise import clamped, scaled, unary

_LINES = Takes(FLOATS, min_rank=1)

relu = unary("relu", TAKES_SIGNED)
gelu, sigmoid, softplus, tanh = map(unary, ("gelu", "sigmoid", "softplus", "tanh"))


@operator(TAKES_NUMBERS, input=TAKES_NUMBERS)
def clamp(call: BuilderCall, input: Node, min_value: float | None, max_value: float | None) -> Node:
    dtype = input.dtype
    low = dtype.lowest if min_value is None else call.number("min_value", min_value, dtype)
    high = dtype.highest if max_value is None else call.number("max_value", max_value, dtype)
    call.require(not low > high, f"min_value is {low}, which is greater than max_value, {high}")
    return clamped(input, low, high)


@operator(TAKES_FLOATS, input=TAKES_FLOATS)
def elu(call: BuilderCall, input: Node, alpha: float) -> Node:
    return _below_zero(input, scaled(apply("expm1", input), call.coefficient("alpha", alpha, input.dtype)))


@operator(TAKES_FLOATS, input=TAKES_FLOATS)
def leaky_relu(call: BuilderCall, input: Node, alpha: float) -> Node:
    return _below_zero(input, scaled(input, call.coefficient("alpha", alpha, input.dtype)))


@operator(TAKES_SIGNED, input=TAKES_SIGNED, slope=TAKES_SIGNED)
def prelu(call: BuilderCall, input: Node, slope: Node) -> Node:
    call.same_type(input=input, slope=slope)
    input, slope = call.broadcast(input=input, slope=slope)
    return _below_zero(input, apply("mul", input, slope))


@operator(TAKES_FLOATS, input=TAKES_FLOATS)
def linear(call: BuilderCall, input: Node, alpha: float, beta: float) -> Node:
    return _line(call, input, alpha, beta)


@operator(TAKES_FLOATS, input=TAKES_FLOATS)
def hard_sigmoid(call: BuilderCall, input: Node, alpha: float, beta: float) -> Node:
    return clamped(_line(call, input, alpha, beta), 0, 1)


@operator(TAKES_FLOATS, input=TAKES_FLOATS)
def hard_swish(call: BuilderCall, input: Node) -> Node:
    return apply("mul", input, apply("div", clamped(apply("add", input, 3), 0, 6), 6))


@operator(TAKES_FLOATS, input=TAKES_FLOATS)
def softsign(call: BuilderCall, input: Node) -> Node:
    return apply("div", input, apply("add", apply("abs", input), 1))


@operator(_LINES, input=_LINES)
def softmax(call: BuilderCall, input: Node, axis: int) -> Node:
    return reductions.softmax(input, [call.axis("axis", axis, input.rank)])


def _below_zero(x: Node, replacement: Node) -> Node:
    return build.where(apply("lesser", x, 0), replacement, x)


def _line(call: BuilderCall, x: Node, alpha: float, beta: float) -> Node:
    slope, offset = call.coefficient("alpha", alpha, x.dtype), call.coefficient("beta", beta, x.dtype)
    return apply("add", scaled(x, slope), offset)
