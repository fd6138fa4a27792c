"""Sorting as a few passes of Merge.

What is sorted is always a record: a uint64 with a 32-bit key above the element's position. So no two are equal,
ties keep their order, and one kernel serves every data type.
"""

from __future__ import annotations

from collections.abc import Iterator

from mlgraph.compiler.schedule.elementwise import merge_ways
from mlgraph.ir import build
from mlgraph.ir.build import apply
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Merge, Node
from mlgraph.target import Target

_SIGN = 1 << 31
_INFINITY = 0x7F800000


class Sorter:
    def __init__(self, target: Target, guards: Guards) -> None:
        self._ways = merge_ways(target)
        self._guards = guards

    def passes(self, length: Dim) -> Iterator[tuple[int, int]]:
        """For each pass that it takes to cover `length`: how long its runs are, and how many it joins."""
        run = 1
        while self._guards.decide(length > run):
            longest = length if isinstance(length, int) else DataType.INT32.highest
            yield run, min(self._ways, int(-(-longest // run)))
            run *= self._ways

    def records(self, keys: Node) -> Node:
        """The records of uint32 keys, sorted along the last axis."""
        positions = build.cast(build.iota(keys.shape, lambda *index: index[-1]), DataType.UINT64)
        x = build.materialize(apply("bit_or", apply("shift_left", build.cast(keys, DataType.UINT64), 32), positions))
        for run, ways in self.passes(keys.shape[-1]):
            x = Merge(x.dtype, x.shape, (x,), run, ways)
        return x

    def order(self, x: Node, descending: bool) -> Node:
        """What Sort gives. A 64-bit value is sorted by its low word, and then by its high one."""
        first, *rest = (apply("bit_not", keys) if descending else keys for keys in _keys(x))
        order = position_of(self.records(first))
        for keys in rest:
            order = _permuted(order, position_of(self.records(_permuted(keys, order))))
        return order


def key_of(records: Node) -> Node:
    return build.cast(apply("shift_right", records, 32), DataType.UINT32)


def position_of(records: Node) -> Node:
    return build.cast(records, DataType.INT32)


def _permuted(x: Node, order: Node) -> Node:
    return build.gather(x, x.shape, lambda *index: (*index[:-1], order))


def _keys(x: Node) -> list[Node]:
    """uint32 words, the least significant first, that are ordered as the values are."""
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
    return words
