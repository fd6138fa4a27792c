"""The record of how an operand was made, from which exporters and viewers read a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mlgraph.ir import dims
from mlgraph.ir.dims import Expr


class Provenance(NamedTuple):
    """The builder call that made an operand. It lives as long as the operand does, and no graph refers to it.

    | Field | Meaning |
    | --- | --- |
    | `operator` | The method's name, such as "conv2d" or "ext.top_k" |
    | `arguments` | All but `label`, by name, defaults included. The results of one call share this object |
    | `label` | The call's label |
    | `output` | Which of the call's results the operand is |

    Functions are recorded as what they gave: an `Expr` or an operand for each item of an `index`, and a `Body` for a
    function of operands, or None if it was never called.

    "constant" has either `weights` or a `value`, and stands for `ext.weights` too. "ext.loop"
    stands for `ext.repeat` too. "parameter" is an operand that a `Body` was called with.
    """

    operator: str
    arguments: Mapping[str, Any]
    label: str = ""
    output: int = 0


class Body(NamedTuple):
    """A function of operands, such as a loop's step: the operands that it was called with, and those it returned."""

    parameters: Sequence[Any]
    results: Sequence[Any]


def decompose(expression: Expr) -> tuple[Any, ...]:
    """The last step in computing an expression.

    It is `("size", name)`, `("axis", k)` for the index along axis k, or `(operation, a, b)`, where `a` and `b` are
    `Dim`s and the operation is "+", "*", "//", "%", "min" or "max", as in Python.
    """
    *others, (monomial, coefficient) = expression.ordered()
    if others:
        last = dims.term(monomial, coefficient)
        return "+", expression - last, last
    if coefficient != 1:
        return "*", dims.term(monomial), coefficient
    *factors, atom = monomial
    if factors:
        return "*", dims.term(tuple(factors)), dims.term((atom,))
    if atom.kind == "name":
        return "size", atom.name
    if atom.kind == "variable":
        return "axis", int(atom.name.removeprefix("i"))
    return atom.kind, *atom.operands
