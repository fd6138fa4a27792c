"""Fusion: groups nodes into kernels.

It works from the outputs back. Each node sees how its consumers use it, and either joins their kernels or is
stored as the root of its own. A kernel has at most one anchor: views fold into its loads, Maps into its stores.
"""

from __future__ import annotations

import collections
import enum
import functools
import itertools
from collections.abc import Container, Hashable, Iterator

from attrs import evolve, frozen

from mlgraph.compiler.groups import (
    MAX_COPIES,
    MAX_DEPTH,
    MAX_INDEX_WEIGHT,
    MAX_UNROLLED,
    Group,
    Stored,
    is_unrolled,
    reduced_length,
    reduces_in_quads,
    scans_in_quads,
    shard_count,
)
from mlgraph.compiler.loops import Body, LoopGroup, fused_bodies
from mlgraph.compiler.passes.attention import products_behind
from mlgraph.compiler.passes.traits import Traits
from mlgraph.compiler.schedule import attention
from mlgraph.compiler.stencils import patches_of
from mlgraph.ir import dims, nodes, views
from mlgraph.ir.dims import MAX_SIZE
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph, loop_bodies
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Attention, Contract, Map, Materialize, Node, Reduce, Reindex
from mlgraph.ir.reductions import is_product
from mlgraph.ir.views import View
from mlgraph.target import Target

_MAX_MEMBERS = 160
_MAX_REDUCTIONS = 4
_MAX_ATTEMPTS = 3
# Small float16 constants that came from arithmetic, such as a batch norm's scale, are kept unrounded, unless a
# product reads them.
_MAX_WIDE_CONSTANT = 1 << 16

_COMPUTED_IN_PLACE = (nodes.Fill, nodes.Iota, nodes.Step)
_GIVEN = (nodes.Input, nodes.Constant, nodes.Folded)
_ROW_MAJOR = (Materialize, nodes.Carry)
_INLINABLE = (Map, nodes.Concat, nodes.Gather, Reduce)


class _Zone(enum.Enum):
    EPILOGUE = enum.auto()  # between the anchor and the store
    SCORES = enum.auto()  # between an attention's product and its softmax
    SUMMAND = enum.auto()  # read once, by a reduction or an in-place write
    OPERAND = enum.auto()  # read again for every tile of a product
    LOOP = enum.auto()  # read again at every step of a loop that is one kernel


@frozen
class _Use:
    """One way in which a kernel reads a node."""

    group: Group
    zone: _Zone
    # From the root (or the logits) to the node, as long as that is one to one.
    view: View | None
    # Tells apart uses at different indices.
    path: Hashable
    # If a broadcast ended `view`: the view up to it, and the one from there on.
    broadcast: tuple[View, View] | None = None
    # The views and gathers on the way that may read an element more than once.
    through: tuple[Node, ...] = ()
    # Roughly how large the index expression has grown.
    weight: int = 1
    depth: int = 0
    unrolling: int = 1


def fuse(graph: Graph, target: Target, guards: Guards) -> tuple[list[Group], dict[Node, Stored]]:
    """The kernels in an order that can run, and where each stored node is. Outputs must be Materialize nodes."""
    cautious: set[Node] = set()
    for attempt in itertools.count(1):
        fusion = _Fusion(graph, target, guards, cautious)
        for node in reversed(graph.nodes):
            fusion.place(node)
        if not (overfull := fusion.overfull()):
            break
        cautious.update(overfull if attempt < _MAX_ATTEMPTS else graph.nodes)
    return fusion.finish()


class _Fusion:
    def __init__(self, graph: Graph, target: Target, guards: Guards, cautious: Container[Node]) -> None:
        """A kernel hopes that the Maps it reads will join it, and so need no binding, unless its root is `cautious`."""
        self._graph, self._target, self._guards = graph, target, guards
        self._cautious, self._hopeful = cautious, set[Group]()
        self._traits = Traits(graph)
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._loops = loop_bodies(graph.nodes)
        self._uses: dict[Node, dict[Hashable, _Use]] = collections.defaultdict(dict)
        self._groups: dict[Node, Group] = {}
        self._fused = fused_bodies(graph)
        self._loop_groups: dict[Body, Group] = {}
        # What each kernel would have to bind if nothing more joined it.
        self._reads: dict[Group, set[Node]] = collections.defaultdict(set)
        self._unrounded: set[Node] = set()

    def place(self, node: Node) -> None:
        uses = list(self._uses[node].values())
        if isinstance(node, (*_GIVEN, nodes.Repeat)):
            return
        if node in self._fused:
            self._join_loop(node, self._fused[node])
            if not (uses := [use for use in uses if use.zone is not _Zone.LOOP]):
                return
        is_free = isinstance(node, _COMPUTED_IN_PLACE) or node in self._traits.counter or node in self._traits.slot
        if is_free or (isinstance(node, Reindex) and _may_view(node, uses)):
            self._join(node, uses)
        elif self._is_row_statistic(node, uses):
            self._join_as_row_statistic(node, uses[0])
        elif self._is_scores(node, uses):
            self._join_as_scores(node, uses[0])
        elif _is_anchor(node) and self._can_anchor(node, uses):
            self._join_as_anchor(node, uses[0])
        elif self._is_sibling(node, uses):
            self._join_as_sibling(node, uses[0])
        elif self._is_worth_inlining(node, uses) and self._has_room(node, uses):
            self._join(node, uses)
        else:
            # Had it fused, a float16 sum or square could not have overflowed, so storing it must not either.
            if self._is_worth_inlining(node, uses) or (
                node in self._traits.statistic and any(u.broadcast for u in uses)
            ):
                self._unrounded.add(node)
            if (host := self._host(node, uses)) and host.view:
                host.group.also_stored[node] = host.view
                self._join(node, [host])
            else:
                self._start_group(node)

    # What may join

    def _is_worth_inlining(self, node: Node, uses: list[_Use]) -> bool:
        if not isinstance(node, _INLINABLE) or _is_anchor(node) or not uses:
            return False
        if any(use.zone is _Zone.LOOP for use in uses):
            return False
        if isinstance(node, nodes.Concat) and all(isinstance(_behind_views(part), Materialize) for part in node.inputs):
            return len(uses) <= MAX_COPIES  # its parts are in memory, ready to be read where they are
        is_light = node in self._traits.light and len(uses) <= MAX_COPIES
        # Once for each result is not too often for a scale or a position that is broadcast to them.
        elsewhere = (use for use in uses if use.broadcast is None or use.zone is not _Zone.EPILOGUE)
        if is_light and (node in self._traits.constant or not any(map(self._is_repeated, elsewhere))):
            return True
        use = uses[0]
        if len(uses) > 1 or use.zone is _Zone.OPERAND:
            return False
        if isinstance(node, Reduce) and use.unrolling * int(reduced_length(node)) > MAX_UNROLLED:
            return False
        is_in_row = isinstance(node, Map) and node in self._traits.statistic and use.broadcast is not None
        return (is_in_row and use.group.anchor is None and use.zone is _Zone.EPILOGUE) or not self._is_repeated(use)

    def _is_repeated(self, use: _Use) -> bool:
        """Whether the use reads each element several times."""

        def repeats(node: Node) -> bool:
            count, source = node.count, node.inputs[0].count
            if isinstance(node, nodes.Gather) or dims.exact_quotient(count, source) not in (None, 1):
                return True
            return self._guards.decide(2 * count > 3 * source)

        return any(map(repeats, use.through))

    def _has_room(self, node: Node, uses: list[_Use], outputs: int = 0) -> bool:
        """Whether the kernels can bind what the node reads, and this many more outputs."""
        for group in {use.group for use in uses}:
            before = self._reads[group]
            after = before - {node} | set(_sources(node))
            free = self._free_bindings(group, outputs)
            allowed = free if outputs else max(free, sum(map(self._shards, before)))
            if len(group.members) >= _MAX_MEMBERS:
                return False
            if sum(map(self._shards, after)) > allowed:
                certain = sum(self._shards(x) for x in after if not isinstance(x, Map))
                if outputs or group.root in self._cautious or certain > free:
                    return False
                self._hopeful.add(group)
        return _depth(uses) < MAX_DEPTH

    def _free_bindings(self, group: Group, more_outputs: int = 0) -> int:
        return self._target.storage_buffers - self._shards(group.root) * (len(group.outputs) + more_outputs)

    def overfull(self) -> list[Node]:
        """The roots of the kernels that hoped in vain, and would bind too much."""
        return [x.root for x in self._hopeful if sum(map(self._shards, self._reads[x])) > self._free_bindings(x)]

    def _shards(self, node: Node) -> int:
        """Only what may be stored needs a guard; a Map is counted as one buffer until its inputs take its place."""
        if isinstance(node, Map) or not self._guards.decide(node.count <= MAX_SIZE):
            return 1
        return shard_count(node.dtype.wide.byte_length(node.count), self._target, self._guards)

    def _is_sole_use(self, node: Node, uses: list[_Use], zone: _Zone, outputs: int = 0) -> bool:
        if len(uses) != 1 or uses[0].zone is not zone:
            return False
        return self._loops.get(node) is self._loops.get(uses[0].group.root) and self._has_room(node, uses, outputs)

    def _can_anchor(self, node: Node, uses: list[_Use]) -> bool:
        if not self._is_sole_use(node, uses, _Zone.EPILOGUE) or (layout := uses[0].view) is None:
            return False
        group = uses[0].group
        return group.anchor is None and not group.row_statistics and _can_store(group.root, layout, node)

    def _is_sibling(self, node: Node, uses: list[_Use]) -> bool:
        if not isinstance(node, Reduce) or not is_product(node) or not self._is_sole_use(node, uses, _Zone.EPILOGUE):
            return False
        group = uses[0].group
        if not isinstance(first := group.anchor, Reduce) or not is_product(first) or uses[0].view != group.layout:
            return False
        is_alike = (node.axes, node.inputs[0].shape) == (first.axes, first.inputs[0].shape)
        return is_alike and len(group.reductions) < _MAX_REDUCTIONS

    def _is_row_statistic(self, node: Node, uses: list[_Use]) -> bool:
        if not isinstance(node, Reduce) or not uses or any(use.broadcast is None for use in uses):
            return False
        group, layout = uses[0].group, _row_layout(node, uses[0])
        if layout is None or any(use.group is not group or _row_layout(node, use) != layout for use in uses):
            return False
        others = group.row_statistics
        if others and (group.layout != layout or others[0].axes != node.axes or len(others) >= _MAX_REDUCTIONS):
            return False
        fits = group.anchor is None and self._is_sole_use(node, uses[:1], _Zone.EPILOGUE)
        return fits and _can_store(group.root, layout, node, in_rows=True)

    def _is_scores(self, node: Node, uses: list[_Use]) -> bool:
        if not isinstance(node, Contract) or not self._is_sole_use(node, uses, _Zone.SCORES):
            return False
        group, view = uses[0].group, uses[0].view
        if group.scores or view is None or group.anchor is None or not view.keeps_order or not node.dtype.is_float:
            return False
        heads, _, keys, _ = map(dims.product, node.extents)
        *batch, count, _ = group.anchor.inputs[1].shape
        is_foreseen = node is next(products_behind(group.anchor.inputs[0]), None)
        return is_foreseen and (heads, keys) == (dims.product(batch), count)

    def _host(self, node: Node, uses: list[_Use]) -> _Use | None:
        """The use by a kernel that can store the node as well as its own root, before any other kernel needs it."""
        if not isinstance(node, Map) or len(uses) < 2:
            return None
        use = min(uses, key=lambda use: self._positions[use.group.root])
        group = use.group
        if use.zone is not _Zone.EPILOGUE or use.view is None or sum(x.group is group for x in uses) > 1:
            return None
        is_busy = group.anchor is not None or bool(group.row_statistics)
        only_copies = not is_busy and all(isinstance(x, Reindex | Materialize) for x in group.members)
        # A node that could end its own product's kernel is better there than in one that has an anchor already.
        is_alike = node.dtype.bits == group.root.dtype.bits or node.count == 1
        if only_copies or (is_busy and node in self._traits.anchored) or not is_alike:
            return None
        return use if self._is_sole_use(node, [use], _Zone.EPILOGUE, outputs=1) else None

    # Joining

    def _start_group(self, node: Node) -> None:
        group = self._groups[node] = Group(node)
        identity = View.reshape(node.shape, node.shape)
        use = _Use(group, _Zone.EPILOGUE, identity, identity)
        if _is_anchor(node):
            self._join_as_anchor(node, use)
        else:
            self._join(node, [use])

    def _join(self, node: Node, uses: list[_Use]) -> None:
        for use in uses:
            group = use.group
            if isinstance(node, Reduce) and use.view and use.zone is _Zone.EPILOGUE and group.layout is None:
                # A pool or a depthwise convolution reads best in its own order.
                group.layout = None if isinstance(group.root, _ROW_MAJOR) or use.view.keeps_order else use.view
            self._add(node, group, _input_uses(node, evolve(use, depth=use.depth + 1)))

    def _join_as_anchor(self, node: Node, use: _Use) -> None:
        group = use.group
        # A stencil can store in any order.
        group.anchor, group.layout = node, None if isinstance(group.root, _ROW_MAJOR) and patches_of(node) else use.view
        zone = _Zone.OPERAND if isinstance(node, Contract | Attention) else _Zone.SUMMAND
        uses = [_Use(group, zone, None, (node, position), depth=use.depth) for position in range(len(node.inputs))]
        if isinstance(node, Reduce):
            uses[0] = _terms_of(group, use.depth)
        elif isinstance(node, Attention):
            identity = View.reshape(node.inputs[0].shape, node.inputs[0].shape)
            uses[0] = _Use(group, _Zone.SCORES, identity, identity, depth=use.depth)
        pairs = list(zip(node.inputs, uses, strict=True))
        self._add(node, group, iter(pairs[1:] if isinstance(node, nodes.Write) else pairs))

    def _join_loop(self, node: Node, body: Body) -> None:
        """The first of a body's nodes to be placed is its last Write, which is the root."""
        if (group := self._loop_groups.get(body)) is None:
            group = self._loop_groups[body] = LoopGroup(node, anchor=body.step, body=body)
        self._add(node, group, ((source, _Use(group, _Zone.LOOP, None, None)) for source in node.inputs))

    def _join_as_sibling(self, node: Node, use: _Use) -> None:
        assert isinstance(node, Reduce)
        use.group.siblings.append(node)
        self._add(node, use.group, iter([(node.inputs[0], _terms_of(use.group, use.depth))]))

    def _join_as_scores(self, node: Node, use: _Use) -> None:
        assert isinstance(node, Contract)
        use.group.scores = node
        operand = _Use(use.group, _Zone.OPERAND, None, None, depth=use.depth)
        uses = [evolve(operand, path=(node, position)) for position in range(2)]
        if attention.reads_queries_once(dims.product(node.extents[1]), self._target, self._guards):
            uses[0] = evolve(uses[0], zone=_Zone.SUMMAND)
        self._add(node, use.group, zip(node.inputs, uses, strict=True))

    def _join_as_row_statistic(self, node: Node, use: _Use) -> None:
        assert isinstance(node, Reduce)
        group, layout = use.group, _row_layout(node, use)
        group.layout = layout
        group.row_statistics.insert(0, node)
        self._add(
            node, group, iter([(node.inputs[0], _Use(group, _Zone.EPILOGUE, layout, layout, depth=use.depth + 1))])
        )

    def _add(self, node: Node, group: Group, input_uses: Iterator[tuple[Node, _Use]]) -> None:
        group.members.add(node)
        self._reads[group].discard(node)
        self._reads[group].update(_sources(node))
        for source, use in input_uses:
            known = self._uses[source].get(key := (group, use.zone, use.path))
            if known is None or known.depth < use.depth:
                self._uses[source][key] = use

    # Storage

    def finish(self) -> tuple[list[Group], dict[Node, Stored]]:
        stored: dict[Node, Stored] = {}
        groups: list[Group] = []
        bodies: dict[Node, list[Group]] = collections.defaultdict(list)
        inherited: dict[Group, View] = {}
        approximate: dict[Group, View] = {}

        def hand_on_layout(node: Node) -> None:
            """An elementwise kernel keeps its input's layout, so that both sides are read and written in order."""
            layout = stored[node].layout
            for use in () if isinstance(node, _GIVEN) else self._uses[node].values():
                is_simple = use.zone is _Zone.EPILOGUE and use.weight * layout.weight <= MAX_INDEX_WEIGHT
                if use.view and is_simple and not (order := use.view.through(layout)).keeps_order:
                    inherited.setdefault(use.group, order)
                elif use.broadcast and is_simple and (nearest := _order_of_reads(*use.broadcast, layout)):
                    approximate.setdefault(use.group, nearest)

        multiplied = {x for node in self._graph.nodes if isinstance(node, Contract) for x in _sources(node)}
        for node in self._graph.nodes:
            group, identity = self._groups.get(node), View.reshape(node.shape, node.shape)
            if isinstance(node, _GIVEN):
                is_small = isinstance(node, nodes.Folded) and int(node.count) <= _MAX_WIDE_CONSTANT
                is_wide = is_small and node.dtype.is_float and node not in multiplied
                stored[node] = Stored(node, node.dtype.wide if is_wide else node.dtype, identity)
            elif isinstance(node, nodes.Repeat):
                stored[node] = stored[node.inputs[0]]
                groups += bodies.pop(self._loops[node.inputs[0]], [])
            elif isinstance(node, nodes.Write) and node in self._fused:
                stored[node] = stored[node.inputs[0]]
                if (group := self._loop_groups[self._fused[node]]).root is node:
                    bodies[self._loops[node]].append(group)
            elif group is None:
                continue
            elif isinstance(node, Materialize) and (source := _already_stored(group, stored)):
                stored[node] = Stored(source.holder, node.dtype, identity)
            else:
                if group.layout is None and not isinstance(node, _ROW_MAJOR):
                    group.layout = inherited.get(group) or approximate.get(group)
                layout = group.layout or identity
                own = Stored(node, self._storage_type(group, node), layout)
                stored[node] = stored[node.inputs[0]] if isinstance(node, nodes.Write) else own
                for other, view in group.also_stored.items():
                    stored[other] = Stored(other, self._storage_type(group, other), view.inverted().through(layout))
                    hand_on_layout(other)
                (bodies[self._loops[node]] if node in self._loops else groups).append(group)
            hand_on_layout(node)
        return groups, stored

    def _storage_type(self, group: Group, node: Node) -> DataType:
        anchor = group.row_statistics[0] if group.row_statistics else group.anchor
        is_packable = anchor is None or _fills_words(node, anchor, in_rows=bool(group.row_statistics))
        return node.dtype if is_packable and not (node in self._unrounded and node.dtype.is_float) else node.dtype.wide


def _is_anchor(node: Node) -> bool:
    return not isinstance(node, (*_INLINABLE, *_ROW_MAJOR, Reindex)) or (
        isinstance(node, Reduce) and not is_unrolled(node)
    )


def _terms_of(group: Group, depth: int) -> _Use:
    """A group's reductions all read their inputs at the same indices."""
    return _Use(group, _Zone.SUMMAND, None, "terms", depth=depth)


def _depth(uses: list[_Use]) -> int:
    return max((use.depth for use in uses), default=0)


def _may_view(node: Reindex, uses: list[_Use]) -> bool:
    is_simple = all(use.weight == 1 or use.weight * node.view.weight <= MAX_INDEX_WEIGHT for use in uses)
    return is_simple and _depth(uses) < 2 * MAX_DEPTH


def _behind_views(node: Node) -> Node:
    while isinstance(node, Reindex):
        node = node.inputs[0]
    return node


def _sources(node: Node) -> Iterator[Node]:
    """What a node reads, behind any views."""
    for source in map(_behind_views, node.inputs):
        if not isinstance(source, _COMPUTED_IN_PLACE) and not isinstance(node, nodes.Step):
            yield source


def _input_uses(node: Node, use: _Use) -> Iterator[tuple[Node, _Use]]:
    elsewhere = evolve(use, view=None, broadcast=None, path=(use.path, node))
    if isinstance(node, Reindex):
        source = node.inputs[0]
        if use.view is not None and node.view.inverse is not None:
            view = use.view.through(node.view)
            yield source, evolve(use, view=view, path=view, weight=view.weight)
            return
        broadcast = (
            (use.view, node.view)
            if use.view
            else use.broadcast and (use.broadcast[0], use.broadcast[1].through(node.view))
        )
        through, weight = (*use.through, node), use.weight * node.view.weight
        yield source, evolve(elsewhere, broadcast=broadcast, through=through, weight=weight)
    elif isinstance(node, Reduce):
        yield node.inputs[0], evolve(elsewhere, unrolling=use.unrolling * int(reduced_length(node)))
    elif isinstance(node, nodes.Concat):
        yield from ((source, evolve(elsewhere, path=(use.path, node, i))) for i, source in enumerate(node.inputs))
    elif isinstance(node, nodes.Gather):
        yield node.inputs[0], evolve(elsewhere, through=(*use.through, node))
        yield from ((positions, use) for positions in node.inputs[1:])
    elif not isinstance(node, nodes.Step):
        yield from ((source, use) for source in node.inputs)


def _order_of_reads(*steps: View) -> View | None:
    """Through views that pad, slice or enlarge a stored tensor: the transposition in whose order it is read.

    None if that changes nothing, or if the tensor is broadcast along an axis.
    """
    view = functools.reduce(View.through, steps)
    depths = {atom: depth for depth, index in enumerate(view.index) for atom in dims.variables(index)}
    moving = {axis: depths.get(atom) for atom, axis in views.binding(view.shape, range(len(view.shape))).items()}
    if None in moving.values():
        return None
    order = tuple(sorted(range(len(view.shape)), key=lambda axis: moving.get(axis) or 0))
    layout = View.transpose(view.shape, order).inverted()
    return None if layout.keeps_order else layout


def _row_layout(node: Reduce, use: _Use) -> View | None:
    """The view from the root to the reduction's input, if the use broadcasts each result back along its row."""
    if use.broadcast is None or use.zone is not _Zone.EPILOGUE:
        return None
    layout, back = use.broadcast
    shape = node.inputs[0].shape
    kept = tuple(index for axis, index in enumerate(views.axes(shape)) if axis not in node.axes)
    return layout if layout.source == shape and back.index == kept and not back.valid else None


def _fills_words(root: Node, anchor: Node, *, in_rows: bool) -> bool:
    """Whether each thread of the anchor's kernel stores whole words of the root's type."""
    if root.dtype.bits >= 32 or isinstance(anchor, nodes.Write) or (not in_rows and patches_of(anchor)):
        return True
    if isinstance(anchor, Contract):
        run = dims.product(anchor.extents[2])
    elif isinstance(anchor, nodes.Scan):
        run = 4 if scans_in_quads(anchor) else 1
    elif isinstance(anchor, Attention | nodes.SegmentReduce):
        run = anchor.shape[-1]
    elif isinstance(anchor, Reduce) and in_rows and anchor.axes[0] == anchor.rank:
        run = reduced_length(anchor)
    elif isinstance(anchor, Reduce) and not in_rows and reduces_in_quads(anchor):
        run = 4
    else:
        return False
    return root.dtype.bits >= 8 and dims.alignment(run) % 4 == 0


def _can_store(root: Node, layout: View, anchor: Node, *, in_rows: bool = False) -> bool:
    if not isinstance(anchor, Contract | Attention | Reduce | nodes.Scan | nodes.Merge | nodes.SegmentReduce):
        return False  # other kernels have no epilogue
    keeps_order = layout.keeps_order or (not in_rows and patches_of(anchor) is not None)
    return not isinstance(root, _ROW_MAJOR) or (keeps_order and _fills_words(root, anchor, in_rows=in_rows))


def _already_stored(group: Group, stored: dict[Node, Stored]) -> Stored | None:
    """The storage of what a Materialize reads, if that is just what it would write."""
    root = group.root
    view, source = View.reshape(root.shape, root.shape), root.inputs[0]
    while source in group.members and isinstance(source, Reindex):
        view, source = view.through(source.view), source.inputs[0]
    if source in group.members or stored[source].dtype is not root.dtype:
        return None
    return stored[source] if view.through(stored[source].layout).keeps_order else None
