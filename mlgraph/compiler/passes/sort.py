"""Sorting as a few passes of Merge.

What is sorted is always a record: a uint64 with a 32-bit key above the element's position. So no two are equal,
ties keep their order, and one kernel serves every data type.
"""

from __future__ import annotations

import math

from mlgraph.compiler.schedule import sort
from mlgraph.ir import build, dims
from mlgraph.ir.build import apply
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Merge, Node, Sort
from mlgraph.target import Target

_SIGN = 1 << 31
_INFINITY = 0x7F800000


class Sorter:
    def __init__(self, target: Target, guards: Guards) -> None:
        self._target, self._guards = target, guards

    def records(self, keys: Node, positions: Node | None = None) -> Node:
        """The records of uint32 keys, sorted along the last axis. The positions are their own, unless given."""
        low = build.cast(positions or build.iota(keys.shape, lambda *index: index[-1]), DataType.UINT64)
        x = apply("bit_or", apply("shift_left", build.cast(keys, DataType.UINT64), 32), low)
        if self._target.is_software:
            x = build.materialize(x)  # with no tile, each record is read several times
        for run, ways in sort.merges(keys.shape[-1], keys.count, self._target, self._guards):
            x = Merge(x.dtype, x.shape, (x,), run, ways)
        return x

    def order(self, node: Sort) -> Node:
        """What Sort gives."""
        (x,), count = node.inputs, node.shape[-1]
        block = sort.selection_block(x.shape[-1], count, x.count, self._target, self._guards)
        candidates = None if block is None else self._candidates(node, block)
        return build.narrow(self._order(x, node.descending, candidates), -1, 0, count)

    def _order(self, x: Node, descending: bool, positions: Node | None = None) -> Node:
        """All positions, or some, in the order of their values. 64 bits are sorted by the low word, then the high."""
        first, *rest = _keys(x, descending) if positions is None else _keys_at(x, descending, positions)
        order = position_of(self.records(first, positions))
        return _permuted(order, position_of(self.records(_keys_at(x, descending, order)[1]))) if rest else order

    def _candidates(self, node: Sort, block: int) -> Node:
        """Positions that include the first k: all those of the k blocks whose own best values are the best."""
        (x,), (*lines, count), descending = node.inputs, node.shape, node.descending
        if x.dtype.bits < 64:  # keys, unlike floats, have a place for NaN
            (x,), descending = _keys(x, descending), False
        best = build.reduce("max" if descending else "min", in_blocks(x, x.rank - 1, block), [x.rank])
        order = self._order(build.materialize(best), descending)
        chosen = build.reindex(order, (*lines, count * block), lambda *i: (*i[:-1], i[-1] // block))
        return apply("add", apply("mul", chosen, block), build.iota(chosen.shape, lambda *i: i[-1] % block))


def in_blocks(x: Node, axis: int, block: int) -> Node:
    """An axis as two. The last block is filled with its own last elements, in a way that keeps loads vectors."""
    length = x.shape[axis]
    lanes = math.gcd(dims.alignment(length), block, 4)

    def locate(*index: dims.Dim) -> dims.Shape:
        position = index[axis] * block + index[axis + 1]
        inside = dims.minimum(position // lanes, length // lanes - 1) * lanes + position % lanes
        return *index[:axis], inside, *index[axis + 2 :]

    return build.reindex(x, build.replace(x.shape, axis, dims.ceil_div(length, block), block), locate)


def key_of(records: Node) -> Node:
    return build.cast(apply("shift_right", records, 32), DataType.UINT32)


def position_of(records: Node) -> Node:
    return build.cast(records, DataType.INT32)


def _permuted(x: Node, order: Node) -> Node:
    return build.gather(x, order.shape, lambda *index: (*index[:-1], order))


def _keys_at(x: Node, descending: bool, positions: Node) -> list[Node]:
    """The keys of some elements. Those beyond the end of the line come last."""
    is_inside = apply("lesser", positions, build.size(x.shape[-1], DataType.INT32))
    return [
        build.where(is_inside, keys, DataType.UINT32.highest) for keys in _keys(_permuted(x, positions), descending)
    ]


def _keys(x: Node, descending: bool) -> list[Node]:
    """uint32 words, the least significant first, that ascend as the values are to be sorted."""
    x = build.cast(x, x.dtype.wide)
    if x.dtype.is_float:
        bits = build.bitcast(x, DataType.INT32)
        magnitude = apply("bit_and", bits, _SIGN - 1)
        signed = build.where(apply("lesser", bits, 0), apply("neg", magnitude), magnitude)
        x = build.where(apply("lesser", _INFINITY, magnitude), _SIGN - 1, signed)
    words = [build.cast(x, DataType.UINT32)]
    if x.dtype.bits == 64:
        words.append(key_of(x))
    if x.dtype.is_signed:
        words[-1] = apply("bit_xor", words[-1], _SIGN)
    return [apply("bit_not", word) for word in words] if descending else words
