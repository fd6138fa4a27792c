"""Names of dimensions that are arithmetic on other names, such as `past + new`."""

from __future__ import annotations

import ast
import contextlib
import math
import operator
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from typing import Any

from attrs import frozen

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": min,
    "max": max,
}
_MAX_LENGTH = 200
_MAX_SOLUTION = 2**31


@frozen
class Formula:
    _tree: ast.expr
    names: tuple[str, ...]

    def size(self, sizes: Mapping[str, int]) -> int | None:
        """None if the arithmetic gives no size: a fraction, a negative number or a division by 0."""
        with contextlib.suppress(ZeroDivisionError):
            result = _evaluate(self._tree, sizes)
            return int(result) if result >= 0 and result == int(result) else None
        return None

    def solve(self, name: str, size: int, others: Mapping[str, int]) -> int | None:
        """A size of `name` for which the formula gives `size`. It is found if the formula only rises or only falls."""

        def excess(candidate: int) -> Any:
            return _evaluate(self._tree, {**others, name: candidate}) - size

        with contextlib.suppress(ZeroDivisionError):
            low, high, sign = 0, _MAX_SOLUTION, 1 if excess(_MAX_SOLUTION) >= excess(1) else -1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if sign * excess(middle) < 0 else (low, middle)
            return low if excess(low) == 0 else None
        return None


def formulas(names: Collection[str]) -> dict[str, Formula]:
    """The formula of each name that has one."""
    return {name: formula for name in names if (formula := _parse(name, names))}


def _parse(text: str, known: Collection[str]) -> Formula | None:
    if text.isidentifier() or len(text) > _MAX_LENGTH:
        return None
    try:
        formula = formula_of(text)
        formula.size(dict.fromkeys(formula.names, 1))
    except (SyntaxError, ValueError, TypeError):
        return None
    is_hyphenated = all(word.isidentifier() for word in text.split("-")) and not set(formula.names) <= set(known)
    return None if is_hyphenated or not formula.names else formula


def formula_of(text: str) -> Formula:
    tree = ast.parse(text.strip(), mode="eval").body
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    variables = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions]
    return Formula(tree, tuple(dict.fromkeys(node.id for node in sorted(variables, key=lambda x: x.col_offset))))


def _evaluate(tree: ast.expr, sizes: Mapping[str, int]) -> Any:
    match tree:
        case ast.Constant(int(number)):
            return Fraction(number)
        case ast.Name(name):
            return Fraction(sizes[name])
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, sizes)
        case ast.BinOp(left, symbol, right) if type(symbol) in _OPERATORS:
            return Fraction(_OPERATORS[type(symbol)](_evaluate(left, sizes), _evaluate(right, sizes)))
        case ast.Call(ast.Name(name), arguments) if name.lower() in _FUNCTIONS:
            return Fraction(_FUNCTIONS[name.lower()](*(_evaluate(x, sizes) for x in arguments)))
    raise ValueError("this is not arithmetic")
