"""Dimensions as Python functions, for those that are evaluated on every run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from mlgraph.ir.dims import Atom, Dim, Shape, terms

Formulas: TypeAlias = Callable[[Mapping[str, int]], list[int]]

_OPERATIONS = {"//": "({}) // ({})", "%": "({}) % ({})", "min": "min({}, {})", "max": "max({}, {})"}


def compiled(expressions: Iterable[Dim]) -> Formulas:
    """The function from sizes to the expressions' values. It computes each shared part once."""
    expressions = list(expressions)
    if len(numbers := [dim for dim in expressions if isinstance(dim, int)]) == len(expressions):
        return lambda _: numbers
    lines = ["def evaluate(sizes):"]
    names: list[str] = []
    locals_: dict[Atom, str] = {}

    def of_atom(atom: Atom) -> str:
        if atom not in locals_:
            if atom.kind == "name":
                value = f"sizes[names[{len(names)}]]"  # a name is the user's text, so it stays out of the code
                names.append(atom.name)
            else:
                value = _OPERATIONS[atom.kind].format(*map(of_dim, atom.operands))
            locals_[atom] = f"x{len(locals_)}"
            lines.append(f"    {locals_[atom]} = {value}")
        return locals_[atom]

    def of_dim(dim: Dim) -> str:
        products = (" * ".join([f"{scale:d}", *map(of_atom, monomial)]) for monomial, scale in terms(dim).items())
        return " + ".join(products) or "0"

    distinct = {dim: f"y{k}" for k, dim in enumerate(dict.fromkeys(expressions))}
    for dim, name in distinct.items():
        lines.append(f"    {name} = {of_dim(dim)}")
    results = ", ".join(map(distinct.__getitem__, expressions))
    scope: dict[str, Any] = {"names": names}
    exec("\n".join([*lines, f"    return [{results}]"]), scope)
    function: Formulas = scope["evaluate"]
    return function


def compiled_shapes(shapes: Iterable[Shape]) -> Callable[[Mapping[str, int]], list[tuple[int, ...]]]:
    """The function from sizes to the shapes in numbers. Shapes that are alike cost no more than one."""
    shapes = list(shapes)
    distinct = {shape: k for k, shape in enumerate(dict.fromkeys(shapes))}
    ends = list(itertools.accumulate(map(len, distinct), initial=0))
    parts, positions = list(map(slice, ends, ends[1:])), [distinct[shape] for shape in shapes]
    formulas = compiled(itertools.chain(*distinct))

    def evaluate(sizes: Mapping[str, int]) -> list[tuple[int, ...]]:
        found = list(map(tuple(formulas(sizes)).__getitem__, parts))
        return list(map(found.__getitem__, positions))

    return evaluate
