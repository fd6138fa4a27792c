"""Finds the keys that an attention's mask leaves to each query, so that its kernel can skip the rest.

It works from the mask's values, so a causal or windowed mask may be a constant, an input or computed from positions.
A key is ruled out by a logit of minus infinity, or of the type's lowest values, whose weight underflows to zero.
"""

from __future__ import annotations

from mlgraph.ir import build, dims, nodes, views
from mlgraph.ir.build import apply
from mlgraph.ir.dims import Expr
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Fill, Map, Node, Reindex

_LOWEST = {DataType.FLOAT16: -65504.0, DataType.FLOAT32: -1e38}


def keys_left(logits: Node) -> Node | None:
    """Whether a mask leaves each key, ready to broadcast to the logits that it is applied to. None if none is seen."""
    masked = _before_relabelling(logits)
    return _keys_left(masked) if isinstance(masked, Map) else None


def key_ranges(logits: Node, is_left: Node) -> list[Node]:
    """For each row of logits, the first of its `keys_left` and the end of those."""
    last, keys = is_left.rank - 1, build.iota(is_left.shape, lambda *index: index[-1])
    first = build.reduce("min", build.where(is_left, keys, DataType.INT32.highest), [last])
    end = build.reduce("max", build.where(is_left, apply("add", keys, 1), 0), [last])
    rows = _before_relabelling(logits).shape[:-1]
    return [build.reshape(build.broadcast(x, rows), logits.shape[:-1]) for x in (first, end)]


def _before_relabelling(node: Node) -> Node:
    while only_relabels(node):
        node = node.inputs[0]
    return node


def only_relabels(node: Node) -> bool:
    """Whether the node has the rows of its input, reshaped or as another type of float."""
    if isinstance(node, Reindex):
        return node.view.keeps_order and node.inputs[0].shape[-1:] == node.shape[-1:]
    return isinstance(node, Map) and node.function in ("cast", "narrow") and node.inputs[0].dtype.is_float


def _keys_left(logits: Map) -> Node | None:
    lowest = _LOWEST[logits.dtype]
    if logits.function == "where" and (condition := _as_mask(logits.inputs[0])):
        is_low = [isinstance(x, Fill) and x.scalar.value <= lowest for x in logits.inputs[1:]]
        return apply("equal", condition, 0) if is_low[0] else condition if is_low[1] else None
    masks = (_as_mask(x) for x in logits.inputs if logits.function == "add")
    mask = next(filter(None, masks), None)
    return mask and apply("equal", apply("lesser_or_equal", mask, lowest), 0)


def _as_mask(x: Node) -> Node | None:
    """`x` without the axes that it is broadcast along, if it varies by key and costs far less than the scores."""
    if isinstance(x, Fill) or x.rank == 0:
        return None
    used = frozenset().union(*map(dims.variables, x.view.index)) if isinstance(x, Reindex) and not x.padding else None
    varies = [isinstance(axis, Expr) and (used is None or axis.atom in used) for axis in views.axes(x.shape)]
    shape = tuple(size if is_varying else 1 for size, is_varying in zip(x.shape, varies, strict=True))
    if not varies[-1] or (shape == x.shape and not _is_from_positions(x)):
        return None
    return build.reindex(x, shape, lambda *index: index)


def _is_from_positions(x: Node, reach: int = 8) -> bool:
    """Whether it is a few steps of arithmetic on indices and vectors."""
    if isinstance(x, Fill | nodes.Iota) or sum(size != 1 for size in x.shape) <= 1:
        return True
    return isinstance(x, Map | Reindex) and reach > 0 and all(_is_from_positions(y, reach - 1) for y in x.inputs)
