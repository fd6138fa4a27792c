"""Ensures that no index arithmetic overflows the 32 bits in which shaders do it.

Sums and products may wrap, since their result is right modulo 2³². What is divided or compared may not. Its range is
proven, or guarded, or else the index becomes a tensor of int64.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

from mlgraph.ir import build, dims, nodes
from mlgraph.ir.build import apply
from mlgraph.ir.dims import MAX_SIZE, Atom, Condition, Dim, Expr, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Iota, Node

_TESTS = {">=": "lesser_or_equal", "==": "equal", "!=": "not_equal"}


def widen_indices(graph: Graph, guards: Guards) -> Graph:
    @functools.cache
    def fits(dim: Dim) -> bool:
        """Whether the value is an int32, and is computed rightly."""
        ends = dims.bounds(dim)
        in_range = ends is not None and guards.decide(ends[0] >= -MAX_SIZE) and guards.decide(ends[1] <= MAX_SIZE)
        return in_range and is_safe(dim)

    def is_safe(*expressions: Dim | None) -> bool:
        """Whether the low 32 bits are computed rightly. What depends on sizes alone comes from the host."""
        atoms = (atom for x in expressions if isinstance(x, Expr) for indices in dims.by_index(x) for atom in indices)
        return all(atom.kind == "variable" or all(map(fits, atom.operands)) for atom in atoms)

    def rule(node: Node, original: Node) -> Node | None:
        match node:
            case Iota(dtype=DataType.INT64) if fits(node.expression):
                return build.cast(node.evolve(dtype=DataType.INT32), node.dtype)
            case Iota() if node.dtype is DataType.INT64 or not is_safe(node.expression):
                return build.cast(_in_int64(node.expression, node.shape), node.dtype)
            case nodes.Map(function="cast") if isinstance(x := original.inputs[0], Iota) and fits(x.expression):
                return build.cast(x.evolve(dtype=DataType.INT32), node.dtype)
            case nodes.Reindex(view=view):
                if view.inverse is not None and guards.decide(node.count <= MAX_SIZE):
                    return None  # a rearrangement computes nothing larger than its count
                conditions = [truth for truth in view.valid if isinstance(truth, Condition)]
                if not is_safe(*view.index) or not all(fits(condition.value) for condition in conditions):
                    return _as_gather(node, conditions)
            case nodes.Gather() | nodes.Scatter() | nodes.Write() if not is_safe(*node.lookup):
                return _with_positions(node)
        return None

    return graph.rewrite(rule)


def _as_gather(node: nodes.Reindex, conditions: Iterable[Condition]) -> Node:
    result = build.gather(node.inputs[0], node.shape, lambda *_: (_positions(i, node.shape) for i in node.view.index))
    for value, relation in conditions:
        padding = nodes.Fill(node.dtype, node.shape, (), node.padding)  # type: ignore[arg-type]
        result = build.where(apply(_TESTS[relation], 0, _in_int64(value, node.shape)), result, padding)
    return result


def _with_positions(node: nodes.Gather | nodes.Scatter | nodes.Write) -> Node:
    first = len(node.inputs) - node.lookup.count(None)
    shape, given = (node if isinstance(node, nodes.Gather) else node.inputs[1]).shape, iter(node.inputs[first:])
    positions = [next(given) if i is None else _positions(i, shape) for i in node.lookup]
    return node.evolve(inputs=(*node.inputs[:first], *positions), lookup=(None,) * len(positions))


def _positions(index: Dim, shape: Shape) -> Node:
    return build.cast(_in_int64(index, shape), DataType.INT32)


def _in_int64(expression: Dim, shape: Shape) -> Node:
    """An expression of the axes of `shape`, as arithmetic on tensors."""

    def word(dim: Dim) -> Node:
        return build.iota(shape, lambda *_: dim)

    def of_size(size: Dim) -> Node:
        if isinstance(size, int):
            return build.fill(DataType.INT64.wrapped(size), DataType.INT64, shape)
        low, high = build.cast(word(size), DataType.UINT32), build.cast(word(size // 2**32), DataType.INT64)
        return apply("bit_or", apply("shift_left", high, 32), build.cast(low, DataType.INT64))

    @functools.cache
    def of_atom(atom: Atom) -> Node:
        if atom.kind == "variable":
            return build.cast(word(dims.term((atom,))), DataType.INT64)
        a, b = map(of_dim, atom.operands)
        if atom.kind in ("min", "max"):
            return apply(atom.kind, a, b)
        rest = apply("rem", a, b)
        rest = build.where(apply("lesser", rest, 0), apply("add", rest, b), rest)
        return rest if atom.kind == "%" else apply("div", apply("sub", a, rest), b)

    def of_dim(dim: Dim) -> Node:
        products = [
            functools.reduce(functools.partial(apply, "mul"), map(of_atom, indices), of_size(scale))
            for indices, scale in dims.by_index(dim).items()
        ]
        return functools.reduce(functools.partial(apply, "add"), products)

    return of_dim(expression)
