"""Cuts work to suit the device.

Ensures that every Contract has a tile, that no sum is too long for one workgroup, and that no node has more inputs
than a shader can bind.
"""

from __future__ import annotations

from collections.abc import Iterator

from mlgraph.compiler.passes import tiling
from mlgraph.errors import TensorSizeError
from mlgraph.ir import build, dims, functions, nodes
from mlgraph.ir.dims import MAX_SIZE, Dim
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Concat, Contract, Node, Reduce
from mlgraph.target import Target

# The sizes that stand for all named ones up to them. Each is another set of shaders, so there are few.
_ROW_BUCKETS = (128, 1024, 8192)
_OTHER_BUCKETS = (512,)
_MAX_CONCAT_INPUTS = 24


def split(graph: Graph, target: Target, guards: Guards) -> Graph:
    scores = {x for node in graph.nodes if isinstance(node, nodes.Attention) for x in _products_behind(node.inputs[0])}

    def rule(node: Node, original: Node) -> Node | None:
        match node:
            case Contract() if original in scores:  # it stays whole, so that it can fuse with its Attention
                return node.evolve(tile=tiling.plain_tile(target))
            case Contract():
                return _split_contract(node, target, guards)
            case Reduce():
                return _split_reduce(node, target, guards)
            case Concat():
                return _split_concat(node, min(target.storage_buffers - 2, _MAX_CONCAT_INPUTS))
        return None

    return graph.rewrite(rule)


def _products_behind(logits: Node) -> Iterator[Node]:
    """The products of a head's depth that have an element for each logit."""
    pending, seen = [logits], set()
    while pending:
        if (node := pending.pop()) in seen or node.count != logits.count or not node.dtype.is_float:
            continue
        seen.add(node)
        if isinstance(node, nodes.Map | nodes.Reindex):
            pending += node.inputs
        elif isinstance(node, Contract) and (dims.product(node.extents[3]) <= tiling.MAX_HEAD_SIZE) is True:
            yield node


def _split_contract(node: Contract, target: Target, guards: Guards) -> Node:
    batch, rows, columns, depth = map(dims.product, node.extents)
    _check_countable(node, "terms in one sum", depth, guards)
    is_narrow = isinstance(columns, int) and columns <= 2
    if node.dtype.bits == 64 or depth == 1 or is_narrow or guards.decide(rows <= tiling.FEW_ROWS):
        return _as_reduction(node, target, guards)
    if not guards.decide(depth <= tiling.MAX_DEPTH):
        return _sum_in_parts(node, tiling.MAX_DEPTH // 8, None, target, guards)
    tile, parts = tiling.contraction_tile(
        target,
        guards.bucket(batch, (16,)),
        guards.bucket(rows, (8192,) if target.is_software else _ROW_BUCKETS),
        guards.bucket(columns, _OTHER_BUCKETS),
        guards.bucket(depth, _OTHER_BUCKETS),
        may_split=isinstance(depth, int),
        operands=[x.dtype for x in node.inputs],
    )
    if parts == 1:
        return node.evolve(tile=tile)
    return _sum_in_parts(node, dims.ceil_div(depth, parts * tile.step) * tile.step, tile, target, guards)


def _sum_in_parts(node: Contract, length: Dim, tile: nodes.Tile | None, target: Target, guards: Guards) -> Node:
    """Each part of the depth becomes a batch of its own, and whatever consumes the product adds them up."""
    (a, b), (batch, rows, columns, depth) = node.inputs, node.extents
    first, whole = len(batch), dims.product(depth)
    parts = dims.ceil_div(whole, length)
    _check_countable(node, "partial sums", parts * node.count, guards)
    a = build.reindex(
        build.reshape(a, (*batch, *rows, whole)),
        (parts, *batch, *rows, length),
        lambda part, *i: (*i[:-1], part * length + i[-1]),
        0,
    )
    b = build.reindex(
        build.reshape(b, (*batch, whole, *columns)),
        (parts, *batch, length, *columns),
        lambda part, *i: build.replace(i, first, part * length + i[first]),
        0,
    )
    partial = Contract(node.dtype.wide, (parts, *node.shape), (a, b), first + 1, 1, tile)
    product = partial if tile else _split_contract(partial, target, guards)
    return build.relabel(_reduce("add", product, [0], target, guards), node.dtype)


def _as_reduction(node: Contract, target: Target, guards: Guards) -> Node:
    (a, b), (batch, rows, columns, depth) = node.inputs, node.extents
    a = build.reshape(a, (*batch, *rows, *depth, *(1 for _ in columns)))
    b = build.reshape(b, (*batch, *(1 for _ in rows), *depth, *columns))
    shape = (*batch, *rows, *depth, *columns)
    products = build.apply("mul", *(build.cast(build.broadcast(x, shape), node.dtype) for x in (a, b)))
    first = len(batch) + len(rows)
    return _reduce("add", products, list(range(first, first + len(depth))), target, guards)


def _reduce(combiner: nodes.Combiner, x: Node, axes: list[int], target: Target, guards: Guards) -> Node:
    result = build.reduce(combiner, x, axes)
    return _split_reduce(result, target, guards) if isinstance(result, Reduce) and result.inputs[0] is x else result


def _split_reduce(node: Reduce, target: Target, guards: Guards) -> Node:
    (x,) = node.inputs
    length = dims.product(x.shape[axis] for axis in node.axes)
    if guards.decide(length <= 8192):
        return node
    if not target.is_software and guards.decide(length <= 65_536) and guards.decide(node.count >= target.cores):
        return node
    chunk = 2048
    _check_countable(node, "elements in one reduction", length, guards)
    _check_countable(node, "partial results", dims.ceil_div(length, chunk) * node.count, guards)
    lines = build.transpose(x, [*(axis for axis in range(x.rank) if axis not in node.axes), *node.axes])
    lines = build.cast(build.reshape(lines, (*node.shape, length)), x.dtype.wide)
    shape = (dims.ceil_div(length, chunk), *node.shape, chunk)
    padding = functions.identity(node.combiner, lines.dtype)
    chunks = build.reindex(lines, shape, lambda part, *i: (*i[:-1], part * chunk + i[-1]), padding)
    partial = build.reduce(node.combiner, chunks, [len(shape) - 1])
    return build.relabel(_reduce(node.combiner, partial, [0], target, guards), node.dtype)


def _check_countable(node: Node, what: str, count: Dim, guards: Guards) -> None:
    if not guards.decide(count <= MAX_SIZE):
        raise TensorSizeError(f"{node.origin} needs {guards.hint(count)} {what}, but the limit is {MAX_SIZE}")


def _split_concat(node: Concat, most: int) -> Node:
    parts = list(node.inputs)
    while len(parts) > most:
        parts = [build.materialize(build.concat(parts[i : i + most], node.axis)) for i in range(0, len(parts), most)]
    return build.concat(parts, node.axis)
