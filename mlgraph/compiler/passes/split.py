"""Cuts work to suit the device.

Ensures that every Contract has a tile, that no sum is too long for one workgroup, and that no node has more inputs
than a shader can bind. A loop that is to be one kernel is left as it is.
"""

from __future__ import annotations

from mlgraph.compiler.groups import reduced_length
from mlgraph.compiler.loops import fused_bodies
from mlgraph.compiler.passes.attention import all_scores
from mlgraph.compiler.schedule import matmul, reduce
from mlgraph.errors import TensorSizeError
from mlgraph.ir import build, dims, functions, nodes
from mlgraph.ir.dims import MAX_SIZE, Dim
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Concat, Contract, Node, Reduce
from mlgraph.target import Target

_MAX_CONCAT_INPUTS = 24


def split(graph: Graph, target: Target, guards: Guards) -> Graph:
    scores, fused = all_scores(graph), fused_bodies(graph)

    def rule(node: Node, original: Node) -> Node | None:
        if original in fused:
            return None
        match node:
            case Contract() if original in scores:  # it stays whole, so that it can fuse with its Attention
                return node.evolve(tile=matmul.plain_tile(target))
            case Contract():
                return _split_contract(node, target, guards)
            case Reduce():
                return _split_reduce(node, target, guards)
            case Concat():
                return _split_concat(node, min(target.storage_buffers - 2, _MAX_CONCAT_INPUTS))
        return None

    return graph.rewrite(rule)


def _split_contract(node: Contract, target: Target, guards: Guards) -> Node:
    depth = dims.product(node.extents[3])
    _check_countable(node, "terms in one sum", depth, guards)
    if matmul.is_reduction(node, guards):
        return _as_reduction(node, target, guards)
    if not guards.decide(depth <= matmul.MAX_DEPTH):
        return _sum_in_parts(node, matmul.MAX_DEPTH // 8, None, target, guards)
    tile, parts = matmul.choose(matmul.Problem.of(node, target, guards), target)
    if parts == 1:
        return node.evolve(tile=tile)
    return _sum_in_parts(node, dims.ceil_div(depth, parts * tile.step) * tile.step, tile, target, guards)


def _sum_in_parts(node: Contract, length: Dim, tile: matmul.Tile | None, target: Target, guards: Guards) -> Node:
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
    partial = Contract(node.dtype.wide, (parts, *node.shape), (a, b), first + 1, 1, node.may_quantise, tile)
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
    length = reduced_length(node)
    if (chunk := reduce.part_length(node.count, length, target, guards)) is None:
        return node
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
