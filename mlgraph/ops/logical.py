"""Comparisons, logic and selection. Truth values are uint8: any but 0 is true, and results are 0 or 1."""

from __future__ import annotations

from mlgraph.ir import build
from mlgraph.ir.nodes import Node
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import (
    BOOLEAN,
    TAKES_FLOATS,
    TAKES_NUMBERS,
    Operator,
    Takes,
    operator,
)

_TRUTHS = Takes(BOOLEAN)


def _comparison(name: str, function: str, *, swapped: bool = False) -> Operator:
    @operator(_TRUTHS, name=name, a=TAKES_NUMBERS, b=TAKES_NUMBERS)
    def declared(call: BuilderCall, a: Node, b: Node) -> Node:
        call.same_type(a=a, b=b)
        a, b = call.broadcast(a=a, b=b)
        return build.apply(function, b, a) if swapped else build.apply(function, a, b)

    return declared


def _connective(name: str, function: str) -> Operator:
    @operator(_TRUTHS, name=name, a=_TRUTHS, b=_TRUTHS)
    def declared(call: BuilderCall, a: Node, b: Node) -> Node:
        return build.apply(function, *(build.apply("not_equal", x, 0) for x in call.broadcast(a=a, b=b)))

    return declared


def _float_test(function: str) -> Operator:
    @operator(_TRUTHS, name=function, a=TAKES_FLOATS)
    def declared(call: BuilderCall, a: Node) -> Node:
        return build.apply(function, a)

    return declared


equal = _comparison("equal", "equal")
not_equal = _comparison("not_equal", "not_equal")
lesser = _comparison("lesser", "lesser")
lesser_or_equal = _comparison("lesser_or_equal", "lesser_or_equal")
greater = _comparison("greater", "lesser", swapped=True)
greater_or_equal = _comparison("greater_or_equal", "lesser_or_equal", swapped=True)
logical_and = _connective("logical_and", "bit_and")
logical_or = _connective("logical_or", "bit_or")
logical_xor = _connective("logical_xor", "bit_xor")
is_nan = _float_test("is_nan")
is_infinite = _float_test("is_infinite")


@operator(_TRUTHS, a=_TRUTHS)
def logical_not(call: BuilderCall, a: Node) -> Node:
    return build.apply("equal", a, 0)


@operator(TAKES_NUMBERS, condition=_TRUTHS, true_value=TAKES_NUMBERS, false_value=TAKES_NUMBERS)
def where(call: BuilderCall, condition: Node, true_value: Node, false_value: Node) -> Node:
    call.same_type(true_value=true_value, false_value=false_value)
    return build.where(*call.broadcast(condition=condition, true_value=true_value, false_value=false_value))
