"""Scaled dot-product attention, spelt as the product, softmax and product that the compiler makes one kernel of.

Scores are [batch, *heads, queries, keys]. Queries and keys keep their own axes, since together they may pass 2³¹.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from attrs import frozen

from mlgraph.ir import build, dims, reductions
from mlgraph.ir.build import apply
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node
from mlgraph.ops import matrix
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import (
    BOOLEAN,
    FLOATS,
    MAX_COUNT,
    Takes,
    operator,
)
from mlgraph.ops.elementwise import biased, scaled

AttentionResult: TypeAlias = Literal["output", "weights", "logits"]

_HEADS = Takes(FLOATS, min_rank=4, max_rank=4)


@frozen
class _Scores:
    """How the scores are laid out.

    Heads of queries that share their keys get an axis of their own. That makes them rows of one product, so keys and
    values are never repeated. With a sink, there is one more column than there are keys.
    """

    batch: Dim
    heads: Dim
    groups: Dim
    queries: Dim
    keys: Dim
    columns: Dim

    @property
    def shape(self) -> Shape:
        """As the caller sees them."""
        return self.batch, self.heads, self.queries, self.keys

    @property
    def head_axes(self) -> Shape:
        return (self.heads,) if self.heads == self.groups else (self.groups, self.heads // self.groups)

    def grouped(self, x: Node) -> Node:
        """[batch, heads, ...] with its heads split into groups."""
        # Named heads are first spelt as a product, or the reshape would flatten all the axes to relate the two.
        x = build.broadcast(x, build.replace(x.shape, 1, dims.product(self.head_axes)))
        return build.reshape(x, build.replace(x.shape, 1, *self.head_axes))

    def ungrouped(self, x: Node) -> Node:
        x = build.reshape(x, (self.batch, dims.product(self.head_axes), *x.shape[-2:]))
        return build.broadcast(x, build.replace(x.shape, 1, self.heads))

    def per_group(self, x: Node) -> Node:
        """Keys or values, ready to broadcast over the heads of their group."""
        shared = (self.groups, 1)[: len(self.head_axes)]
        return build.reshape(self._with_sink(x, 2), (self.batch, *shared, self.columns, x.shape[3]))

    def per_score(self, x: Node) -> Node:
        """A bias or a mask, with an element for each score."""
        return self.grouped(self._with_sink(build.broadcast(x, self.shape), 3))

    def _with_sink(self, x: Node, axis: int) -> Node:
        if self.columns == self.keys:
            return x
        return build.reindex(x, build.replace(x.shape, axis, self.columns), lambda *index: index, 0)


@operator(
    _HEADS,
    extension=True,
    query=_HEADS,
    key=_HEADS,
    value=_HEADS,
    bias=Takes(FLOATS, max_rank=4),
    mask=Takes(BOOLEAN, max_rank=4),
    query_offset=Takes(frozenset({DataType.INT32}), max_rank=1),
    sink=Takes(FLOATS, max_rank=1),
)
def attention(
    call: BuilderCall,
    query: Node,
    key: Node,
    value: Node,
    scale: float | None,
    softcap: float | None,
    bias: Node | None,
    mask: Node | None,
    window: Sequence[int | None],
    query_offset: Node | None,
    sink: Node | None,
    zero_masked_rows: bool,
    result: AttentionResult,
) -> Node:
    call.same_type(query=query, key=key, value=value, bias=bias, sink=sink)
    call.choice("result", result, get_args(AttentionResult))
    (batch, heads, queries, depth), (_, groups, keys, _) = query.shape, key.shape
    call.require(groups >= 1, "there are no heads of keys")
    call.same_size(heads % groups, 0, f"{groups} heads of keys do not divide {heads} heads of queries")
    key = call.shaped("key", key, (batch, groups, keys, depth))
    value = call.shaped("value", value, (batch, groups, keys, value.shape[3]))
    scores = _Scores(batch, heads, groups, queries, keys, keys if sink is None else keys + 1)
    bias = bias and call.aligned("bias", bias, scores.shape)
    visible = _inside_window(call, scores, window, query_offset)
    if mask is not None:
        visible.append(call.aligned("mask", mask, scores.shape))

    logits = matrix.product(scores.grouped(query), build.move_axis(scores.per_group(key), -1, -2))
    logits = biased(_capped(call, _scaled(call, logits, scale, depth), softcap), bias and scores.per_score(bias))
    if visible:
        logits = build.where(scores.per_score(_all(visible)), logits, -math.inf)
    if sink is not None:
        is_key = apply("lesser", build.iota([scores.columns], lambda column: column), build.size(keys, DataType.INT32))
        sinks = build.reshape(call.broadcast_to("sink", sink, (heads,)), (*scores.head_axes, 1, 1))
        logits = build.where(is_key, logits, sinks)
    if result == "logits":
        return build.narrow(scores.ungrouped(logits), -1, 0, keys)

    weights = reductions.softmax(logits, [logits.rank - 1])
    if result == "weights":
        rows = build.narrow(scores.ungrouped(weights), -1, 0, keys)
    else:
        rows = scores.ungrouped(matrix.product(weights, scores.per_group(value)))
    return _zeroed(rows, bias, visible) if call.flag("zero_masked_rows", zero_masked_rows) else rows


def _scaled(call: BuilderCall, products: Node, scale: float | None, depth: Dim) -> Node:
    if scale is not None:
        return scaled(products, call.coefficient("scale", scale, products.dtype.wide))
    if isinstance(depth, int):
        return scaled(products, 1 / math.sqrt(max(depth, 1)))
    return apply("div", products, apply("sqrt", build.size(depth, products.dtype)))


def _capped(call: BuilderCall, scores: Node, softcap: float | None) -> Node:
    if softcap is None:
        return scores
    cap = call.coefficient("softcap", softcap, scores.dtype.wide)
    call.require(cap > 0, f"softcap is {softcap}, but must be positive")
    return scaled(apply("tanh", scaled(scores, 1 / cap)), cap)


def _inside_window(call: BuilderCall, scores: _Scores, window: Sequence[int | None], offset: Node | None) -> list[Node]:
    """The conditions that keep a key within a query's window, one for each side that has a limit."""
    left, right = (
        None if most is None else min(call.integer(f"window[{side}]", most, most=2**63), MAX_COUNT)
        for side, most in enumerate(call.items("window", window, 2))
    )
    ahead = build.iota((scores.queries, scores.keys), lambda query, key: key - query)
    if offset is not None:
        offset = call.aligned("query_offset", offset, (scores.batch,))
        ahead = apply("sub", ahead, build.reshape(offset, (*offset.shape, 1, 1, 1)))
    conditions = [] if left is None else [apply("lesser_or_equal", -left, ahead)]
    return conditions if right is None else [*conditions, apply("lesser_or_equal", ahead, right)]


def _all(conditions: Sequence[Node]) -> Node:
    """Not a bitwise and, because any value but 0 is true in a mask."""
    return functools.reduce(lambda a, b: build.where(a, b, 0), conditions)


def _zeroed(rows: Node, bias: Node | None, visible: Sequence[Node]) -> Node:
    """With zeros for each query that sees no key. The masks alone tell which, so that NaN in the data is not hidden."""
    conditions = [*visible, *([] if bias is None else [apply("not_equal", bias, -math.inf)])]
    if not conditions:
        return rows
    seen = _all(conditions)
    return build.where(build.reduce("max", seen, range(seen.rank)[-1:], keep=True), rows, 0)
