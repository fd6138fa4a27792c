"""How a fused group reads memory: which tensor matters most, and whether two elements are neighbours in it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from mlgraph.compiler.groups import Stored
from mlgraph.ir import build, dims, nodes, views
from mlgraph.ir.dims import Dim, Expr, Truth
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.ir.views import Index


class Place(NamedTuple):
    stored: Stored
    offset: Dim
    # Where any of these fails, the element is zero.
    conditions: tuple[Truth, ...]
    # Of the parts of a concatenation, the first for which this holds has the element.
    is_here: Truth = True


class Accesses:
    def __init__(self, members: Collection[Node], stored: Mapping[Node, Stored], guards: Guards) -> None:
        self._members, self._stored, self._guards = members, stored, guards
        self._largest: dict[Node, tuple[Node | None, Dim]] = {}

    def main(self, node: Node, index: Index) -> tuple[Dim, DataType] | None:
        """The offset and type at which `node` reads the largest tensor behind it, if it reads any."""
        while node in self._members:
            if (source := self._largest_input(node)[0]) is None:
                return None
            if isinstance(node, nodes.Reindex):
                index = node.view.at(index)
            elif isinstance(node, nodes.Gather) and source is node.inputs[0]:
                index = views.locate(tuple(0 if i is None else i for i in node.lookup), node.shape, index)
            elif isinstance(node, nodes.Reduce):
                index = views.interleave(index, (0,) * len(node.axes), node.axes)
            node = source
        return self._stored[node].offset(index), self._stored[node].dtype

    def are_neighbours(self, node: Node, first: Index, second: Index) -> bool:
        """Whether two elements near the origin lie side by side in the largest tensor behind `node`."""
        return self.distance(node, first, second) in (1, -1)

    def distance(self, node: Node, first: Index, second: Index) -> Dim:
        """How far apart two elements near the origin lie in the largest tensor behind `node`. 0 if there is none."""
        one, other = self.main(node, first), self.main(node, second)
        if one is None or other is None:
            return 0
        return dims.rebuilt(other[0] - one[0], {}, lambda _: True, _WITHIN_AXES)

    def places(self, node: Node, index: Index, conditions: tuple[Truth, ...] = ()) -> list[Place] | None:
        """Where the element may be, if `node` only views and joins stored tensors."""
        if node not in self._members:
            return [Place(self._stored[node], self._stored[node].offset(index), conditions)]
        if isinstance(node, nodes.Reindex) and (node.padding is None or not any(node.padding.bits)):
            return self.places(node.inputs[0], node.view.at(index), conditions + node.view.valid_at(index))
        if not isinstance(node, nodes.Concat):
            return None
        found: list[Place] = []
        position = index[node.axis]
        for number, part in enumerate(node.inputs, 1):
            size, within = part.shape[node.axis], self.places(part, build.replace(index, node.axis, position))
            if within is None or len(within) > 1 or within[0].conditions:
                return None
            is_here = number == len(node.inputs) or position < size
            found.append(within[0]._replace(conditions=conditions, is_here=is_here))
            position = position - size
        return found

    def _largest_input(self, node: Node) -> tuple[Node | None, Dim]:
        """The input with the largest stored tensor behind it, and the bytes of that tensor."""
        if node not in self._members:
            return None, self._stored[node].nbytes
        if node not in self._largest:
            best: tuple[Node | None, Dim] = None, 0
            for source in () if isinstance(node, nodes.Step) else node.inputs:
                nbytes = self._largest_input(source)[1]
                if best[1] == 0 or (nbytes != 0 and self._guards.decide(nbytes > best[1])):
                    best = source, nbytes
            self._largest[node] = best
        return self._largest[node]


def _of_small_step(kind: str, result: Callable[[int, Expr], Dim]) -> Callable[[Dim, Dim], Dim]:
    def operation(a: Dim, b: Dim) -> Dim:
        a, b = (b, a) if kind in ("min", "max") and isinstance(b, int) else (a, b)
        if kind in ("//", "%") and b == 0:  # a size such as 64 // n, which was itself taken for a small step
            return 0 if kind == "//" else a
        return result(a, b) if isinstance(a, int) and a >= 0 and isinstance(b, Expr) else dims.OPERATIONS[kind](a, b)

    return operation


# Arithmetic for a step that does not reach the end of a named axis. A stride is the distance that such a step covers.
_WITHIN_AXES = {
    "//": _of_small_step("//", lambda step, size: 0),
    "%": _of_small_step("%", lambda step, size: step),
    "min": _of_small_step("min", lambda step, size: step),
    "max": _of_small_step("max", lambda step, size: size),
}
