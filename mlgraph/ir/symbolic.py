"""Evaluates nodes while a graph is still being built, keeping named sizes as expressions.

This is how shape arithmetic, written with ordinary operators, turns back into dimensions.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlgraph.ir import dims, interpreter, nodes, slices, views
from mlgraph.ir.dims import Dim, Expr
from mlgraph.ir.dtypes import Array
from mlgraph.ir.graph import walk
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node

# Larger tensors are data, not shapes: their sizes are fixed rather than kept symbolic.
_MAX_SYMBOLIC = 64
_MOVES = (nodes.Reindex, nodes.Concat, nodes.Materialize)


class Dependence(enum.IntEnum):
    NOTHING = 0
    SIZES = 1
    DATA = 2


class SymbolicEvaluator:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._dependence: dict[Node, Dependence] = {}
        self._values: dict[Node, Array] = {}

    def dependence(self, root: Node) -> Dependence:
        for node in walk([root], self._dependence):
            if isinstance(node, nodes.Input | nodes.Carry):
                own = Dependence.DATA
            else:
                own = Dependence.SIZES if not node.is_static or names_read(node) else Dependence.NOTHING
            self._dependence[node] = max([own, *(self._dependence[source] for source in node.inputs)])
        return self._dependence[root]

    def sources(self, root: Node) -> frozenset[str]:
        return frozenset(node.name for node in walk([root]) if isinstance(node, nodes.Input))

    def evaluate(self, root: Node) -> Array:
        """The value of a known node. It is an array of objects if some elements are expressions."""
        for node in walk([root], self._values):
            value = self._compute(node, [self._values[source] for source in node.inputs])
            if value.dtype == object and not any(isinstance(x, Expr) for x in value.flat):
                value = value.astype(node.dtype.working)
            self._values[node] = value
        return self._values[root]

    def _compute(self, node: Node, operands: list[Array]) -> Array:
        shape = tuple(map(self._guards.fix, node.shape))
        slices.check_sizes([node], self._guards)
        symbolic = any(x.dtype == object for x in operands)
        if isinstance(node, nodes.Iota) and dims.names(node.expression) and np.prod(shape) <= _MAX_SYMBOLIC:
            elements = [dims.substitute(node.expression, views.binding(node.shape, i)) for i in np.ndindex(shape)]
            if node.dtype.bits < 64 or all(self._fits(element, node) for element in elements):
                return np.array(elements, object).reshape(shape)
        if symbolic and np.prod(shape) <= _MAX_SYMBOLIC and (result := self._arithmetic(node, operands)) is not None:
            return result
        for name in sorted(names_read(node)):
            self._guards.fix(dims.named(name))
        if isinstance(node, _MOVES) and symbolic:
            return interpreter.compute(node, [x.astype(object) for x in operands], self._guards.sizes or {})
        first = 1 if isinstance(node, nodes.Gather) else 0  # a Gather only moves the elements of its source
        operands[first:] = map(self._fixed, operands[first:], node.inputs[first:])
        return interpreter.compute(node, operands, self._guards.sizes or {})

    def _fixed(self, x: Array, node: Node) -> Array:
        if x.dtype != object:
            return x
        elements = [self._guards.fix(e) if isinstance(e, Expr) else e for e in x.flat]
        return np.array(elements).astype(node.dtype.working).reshape(x.shape)

    def _arithmetic(self, node: Node, operands: Sequence[Array]) -> Array | None:
        """The symbolic result, if every number involved is whole and the operation has one."""
        if not isinstance(node, nodes.Map | nodes.Reduce):
            return None
        if not all(isinstance(e, Expr) or float(e).is_integer() for x in operands for e in x.flat):
            return None
        whole = [np.array([e if isinstance(e, Expr) else int(e) for e in x.flat], object) for x in operands]
        function = self._function(node.function if isinstance(node, nodes.Map) else node.combiner, node)
        if function is None:
            return None
        if isinstance(node, nodes.Map):
            elements, shape = [function(*row) for row in zip(*whole, strict=True)], operands[0].shape
        else:
            lines = np.moveaxis(whole[0].reshape(operands[0].shape), node.axes, range(-len(node.axes), 0))
            shape = lines.shape[: node.rank]
            elements = [functools.reduce(function, lines[i].flat) for i in np.ndindex(shape)]
        exact = all(e is not None and self._fits(e, node) for e in elements)
        return np.array(elements, object).reshape(shape) if exact else None

    def _fits(self, element: Dim, node: Node) -> bool:
        """Whether the node's type holds the element without wrapping or rounding."""
        if node.dtype.bits == 64 and node.dtype.is_signed and isinstance(element, Expr):
            most = (1 << (53 if node.dtype.is_float else 63)) - 1
            return dims.magnitude(element) <= most or all(map(self._guards.expect, (element <= most, element >= -most)))
        exact_floats = 1 << {16: 11, 32: 24, 64: 53}.get(node.dtype.bits, 0)
        low, high = (-exact_floats, exact_floats) if node.dtype.is_float else (node.dtype.lowest, node.dtype.highest)
        return self._guards.decide(element >= int(low)) and self._guards.decide(element <= int(high))

    def _function(self, name: str, node: Node) -> Callable[..., Any] | None:
        guards = self._guards

        def quotient(a: Dim, b: Dim) -> Dim | None:
            if not guards.decide(b > 0) or (node.dtype.is_float and name == "div" and not guards.equal(a % b, 0)):
                return None
            return a // b if guards.decide(a >= 0) else -(-a // b)

        table: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(("cast", "narrow", "floor", "ceil", "round_even"), lambda a: a),
            "add": lambda a, b: a + b,
            "sub": lambda a, b: a - b,
            "mul": lambda a, b: a * b,
            "div": quotient,
            "rem": lambda a, b: None if (q := quotient(a, b)) is None else a % b if q == a // b else a - q * b,
            "neg": lambda a: -a,
            "abs": lambda a: a if guards.decide(a >= 0) else -a,
            "sign": lambda a: 1 if guards.decide(a > 0) else -int(guards.decide(a < 0)),
            "relu": lambda a: dims.maximum(a, 0),
            "max": dims.maximum,
            "min": dims.minimum,
            "equal": lambda a, b: int(guards.equal(a, b)),
            "not_equal": lambda a, b: int(not guards.equal(a, b)),
            "lesser": lambda a, b: int(guards.decide(a < b)),
            "lesser_or_equal": lambda a, b: int(guards.decide(a <= b)),
            "where": lambda c, a, b: b if guards.equal(c, 0) else a,
        }
        return table.get(name)


def names_read(node: Node) -> set[str]:
    """The named sizes that the node's index arithmetic reads."""
    expressions: list[Any] = []
    if isinstance(node, nodes.Iota):
        expressions = [node.expression]
    elif isinstance(node, nodes.Step):
        expressions = [node.steps]
    elif isinstance(node, nodes.Reindex):
        expressions = [*node.view.index, *(t.value for t in node.view.valid if isinstance(t, dims.Condition))]
    elif isinstance(node, nodes.Gather | nodes.Scatter | nodes.Write):
        expressions = [i for i in node.lookup if i is not None]
    return {name for expression in expressions for name in dims.names(expression)}
