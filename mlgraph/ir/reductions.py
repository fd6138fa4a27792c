"""Means, softmax and their kin, spelt in the forms that the compiler recognises and fuses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from mlgraph.ir import build, dims, nodes
from mlgraph.ir.build import apply
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node, is_map


def mean(x: Node, axes: Sequence[int], *, keep: bool = False) -> Node:
    count = build.size(dims.product(x.shape[axis] for axis in axes), x.dtype)
    return apply("div", build.reduce("add", x, axes, keep=keep), count)


def softmax(x: Node, axes: Sequence[int]) -> Node:
    powers = apply("exp", apply("sub", x, build.reduce("max", x, axes, keep=True)))
    return apply("div", powers, build.reduce("add", powers, axes, keep=True))


def standardize(x: Node, axes: Sequence[int], epsilon: float) -> Node:
    """Zero mean and unit variance along `axes`. Two passes, since E[x²] - E[x]² cancels badly."""
    return rms_normalize(apply("sub", x, mean(x, axes, keep=True)), axes, epsilon)


def rms_normalize(x: Node, axes: Sequence[int], epsilon: float) -> Node:
    """`x` over its root mean square along `axes`."""
    mean_square = mean(apply("mul", x, x), axes, keep=True)
    return apply("div", x, apply("sqrt", apply("add", mean_square, epsilon)))


def arg_extreme(combiner: Literal["max", "min"], x: Node, axis: int, *, last: bool = False) -> Node:
    """The int32 position of the first (or last) extreme along `axis`, which stays with size 1. NaN is extreme."""
    x = build.materialize(x)  # both passes must see the same bits
    found = apply("equal", x, build.reduce(combiner, x, [axis], keep=True))
    if x.dtype.is_float:
        found = apply("bit_or", found, apply("is_nan", x))
    positions = build.iota(x.shape, lambda *index: index[axis])
    elsewhere = 0 if last else DataType.INT32.highest
    return build.reduce("max" if last else "min", build.where(found, positions, elsewhere), [axis], keep=True)


def is_product(node: Node) -> bool:
    """Whether the node is a sum of products of two tensors."""
    return isinstance(node, nodes.Contract | nodes.Attention) or multiplication(node) is not None


def multiplication(node: Node) -> Node | None:
    """The Map that makes the terms of a product that is written as a Reduce."""
    if not isinstance(node, nodes.Reduce) or node.combiner != "add":
        return None
    (term,) = node.inputs
    while isinstance(term, nodes.Reindex | nodes.Materialize) or is_map(term, "abs", "narrow", "cast", "bitcast"):
        (term,) = term.inputs
    return term if is_map(term, "mul") and not any(isinstance(x, nodes.Fill) for x in term.inputs) else None
