"""Computes a sum or a product in slices, where what it reads would be too large to store whole.

That is how attention runs over any number of tokens when no kernel fuses it, as in numpy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from mlgraph.errors import TensorSizeError
from mlgraph.ir import build, dims, nodes, views
from mlgraph.ir.dims import MAX_SIZE, Atom, Condition, Dim
from mlgraph.ir.graph import Graph, walk
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract, Map, Node, Reduce, Reindex

_SLICE_BYTES = 1 << 28
_MAX_HALVINGS = 10
# A tensor that lies further than this behind the one in slices is left whole.
_MAX_REACH = 100

# For each axis, the positions in a slice.
Box: TypeAlias = tuple[range, ...]


def _byte_length(node: Node) -> Dim:
    """What counts against the limit: a byte an element at least, and four at most, so that sorts may use 64 bits."""
    return node.count * min(max(node.dtype.bits // 8, 1), 4)


def check_sizes(stored: Iterable[Node], guards: Guards) -> None:
    for node in stored:
        if not guards.expect(_byte_length(node) <= MAX_SIZE):
            shape = list(map(guards.hint, node.shape))
            raise TensorSizeError(
                f"{node.origin or 'an operator'} would store {node.dtype}{shape}, "
                f"but a tensor holds at most {MAX_SIZE} bytes and elements"
            )


def size_test(graph: Graph) -> Callable[[Mapping[str, int]], bool]:
    """The function that tells whether every tensor of a graph could be stored, for some sizes."""
    lengths = set(map(_byte_length, graph.nodes))
    return lambda sizes: all(dims.evaluate(nbytes, sizes) <= MAX_SIZE for nbytes in lengths)


def in_slices(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    """The result is right for these sizes only."""
    large = {node for node in graph.nodes if dims.evaluate(_byte_length(node), sizes) > MAX_SIZE}
    # What is computed again for each slice: the large tensors, and their statistics, such as a softmax's sums.
    region = set(large)
    for node in reversed(graph.nodes):
        if isinstance(node, Reduce | Reindex | Map) and region.issuperset(graph.users[node]):
            region.add(node)
    behind_large = set(large)
    for node in graph.nodes:
        if node in region and not behind_large.isdisjoint(node.inputs):
            behind_large.add(node)
    replaced: dict[Node, Node] = {}
    slicer = _Slicer({x for x in behind_large if isinstance(x, Map | Reindex | Reduce | Contract)}, replaced, sizes)

    def rule(node: Node, original: Node) -> Node:
        if isinstance(node, Reduce | Contract) and original not in region and not large.isdisjoint(original.inputs):
            whole = tuple(map(range, dims.concrete(node.shape, sizes)))
            node = build.broadcast(slicer.cover(original, whole) or node, node.shape)
        return replaced.setdefault(original, node)

    return graph.rewrite(rule)


class _Slicer:
    def __init__(self, region: set[Node], replaced: Mapping[Node, Node], sizes: Mapping[str, int]) -> None:
        self._region, self._replaced, self._sizes = region, replaced, sizes
        self._whole: set[Node] = set()
        self._slices: dict[tuple[Node, Box], Node] = {}

    def cover(self, node: Node, box: Box, halvings: int = 0) -> Node | None:
        """A box of the node, in halves until each is small enough. None if that takes too many."""
        whole = self._computed(node, box, 0)
        if all(dims.evaluate(_byte_length(x), self._sizes) <= _SLICE_BYTES for x in walk([whole], self._whole)):
            return whole
        free = node.rank - len(node.extents[2]) if isinstance(node, Contract) else node.rank
        axis = max(range(free), key=lambda axis: len(box[axis]), default=None)
        if axis is None or len(box[axis]) == 1 or halvings == _MAX_HALVINGS:
            return None
        halves, middle = [], len(box[axis]) // 2
        for half in (box[axis][:middle], box[axis][middle:]):
            if (part := self.cover(node, (*box[:axis], half, *box[axis + 1 :]), halvings + 1)) is None:
                return None
            halves.append(part)
        return build.concat(halves, axis)

    def _slice(self, node: Node, box: Box, reach: int) -> Node:
        if node in self._region and reach < _MAX_REACH:
            if (node, box) not in self._slices:
                with nodes.replacing([node]):
                    self._slices[node, box] = self._computed(node, box, reach + 1)
            return self._slices[node, box]
        self._whole.update(walk([leaf := self._replaced[node]], self._whole))
        return build.reindex(leaf, _shape(box), lambda *index: _moved(index, box, 1))

    def _computed(self, node: Node, box: Box, reach: int) -> Node:
        def whole(shape: dims.Shape) -> Box:
            return tuple(map(range, dims.concrete(shape, self._sizes)))

        match node:
            case Reindex():
                return self._viewed(node, box, reach)
            case Reduce(inputs=(x,)):
                kept = iter(box)
                rows = tuple(own if axis in node.axes else next(kept) for axis, own in enumerate(whole(x.shape)))
                return build.reduce(node.combiner, self._slice(x, rows, reach), node.axes)
            case Contract(inputs=(a, b)):
                depth, split = whole(node.extents[3]), a.rank - node.depth_rank
                a = self._slice(a, (*box[:split], *depth), reach)
                b = self._slice(b, (*box[: node.batch_rank], *depth, *box[split:]), reach)
                return build.contract(a, b, node.batch_rank, node.depth_rank, node.dtype)
        return node.evolve(shape=_shape(box), inputs=tuple(self._slice(x, box, reach) for x in node.inputs))

    def _viewed(self, node: Reindex, box: Box, reach: int) -> Node:
        """The same view of the smallest box of its source that holds all that it reads."""
        shape, view = _shape(box), node.view
        known: dict[Atom, Dim] = views.binding(node.shape, _moved(views.axes(shape), box, 1))
        known |= {atom: size for name, size in self._sizes.items() if (atom := dims.named(name).atom)}

        def here(dim: Dim) -> Dim:
            return dims.rebuilt(dim, known, lambda _: True)

        index, source = tuple(map(here, view.index)), []
        for position, size in zip(index, dims.concrete(view.source, self._sizes), strict=True):
            low, high = (min(max(int(end), 0), size - 1) for end in dims.bounds(position) or (0, size))
            source.append(range(low, high + 1))
        valid = views.undecided(
            views.compared(here(x.value), x.relation) for x in view.valid if isinstance(x, Condition)
        )
        through = views.View(shape, _shape(tuple(source)), _moved(index, tuple(source), -1), valid)
        return build.view(self._slice(node.inputs[0], tuple(source), reach), through, node.padding)


def _shape(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def _moved(index: Iterable[Dim], box: Box, direction: int) -> views.Index:
    return tuple(position + direction * span.start for position, span in zip(index, box, strict=True))
