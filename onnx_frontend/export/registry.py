"""The rule that writes each of the builder's operators as ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from onnx_frontend.export.writer import Value

# Called with a Writer and the call's arguments: Values for operands, expressions for named sizes, and functions for
# Bodies. A parameter named `output` gets the operand that the call made, for its shape and data type. The rule
# returns the call's results, which are then cast to their data types, or raises NotImplementedError with a reason.
Rule: TypeAlias = Callable[..., Value | Sequence[Value]]
Declared = TypeVar("Declared", bound=Callable[..., Any])

RULES: dict[str, Rule] = {}


def exports(*operators: str) -> Callable[[Declared], Declared]:
    def declare(rule: Declared) -> Declared:
        RULES.update(dict.fromkeys(operators, rule))
        return rule

    return declare
