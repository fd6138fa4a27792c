"""Constant folding. Ensures that what depends on constants alone is a leaf, or a view or cheap expansion of one."""

from __future__ import annotations

from mlgraph.ir import build, interpreter, nodes
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Node
from mlgraph.ir.symbolic import names_read

# A larger constant is folded only if that makes it no bigger, so quantised weights stay packed.
_SMALL_BYTES = 1 << 20
_LEAVES = (nodes.Constant, nodes.Folded, nodes.Fill, nodes.Iota)


def fold(graph: Graph) -> Graph:
    # For each node that can be folded, the bytes of the constants that it reads.
    source_bytes: dict[Node, int] = {}
    for node in graph.nodes:
        if (read := _bytes_read(node, source_bytes)) is not None:
            source_bytes[node] = read

    def rule(node: Node, original: Node) -> Node | None:
        if original not in source_bytes:
            return None
        if isinstance(original, (*_LEAVES, nodes.Reindex)) or _is_ramp(original):
            return None
        if all(user in source_bytes and not isinstance(user, nodes.Reindex) for user in graph.users[original]):
            return None  # part of a larger constant
        if original.count == 1:
            return build.fill(interpreter.run([original])[0].item(), original.dtype, original.shape)
        if isinstance(original, nodes.Materialize) and (whole := _reshaped_leaf(original.inputs[0])):
            return whole
        return nodes.Folded(original.dtype, original.shape, (), original)

    return graph.rewrite(rule)


def _is_ramp(node: Node) -> bool:
    """Whether the node is an Iota as float32, which a kernel computes more cheaply than it could load."""
    is_cast = isinstance(node, nodes.Map) and node.function == "cast" and node.dtype is DataType.FLOAT32
    return is_cast and isinstance(node.inputs[0], nodes.Iota) and node.inputs[0].dtype is DataType.INT32


def _bytes_read(node: Node, known: dict[Node, int]) -> int | None:
    # The totals of quantised weights are small, though their terms are widened first.
    is_widened = isinstance(node, nodes.Reduce) and isinstance(x := node.inputs[0], nodes.Map) and x.function == "cast"
    sources = node.inputs[0].inputs if is_widened else node.inputs
    if isinstance(node, nodes.Input | nodes.Carry | nodes.Attention) or not all(source in known for source in sources):
        return None
    if not isinstance(count := node.count, int) or not node.is_static or names_read(node):
        return None
    own = node.dtype.byte_length(count)
    if isinstance(node, _LEAVES):
        return own if isinstance(node, nodes.Constant | nodes.Folded) else 0
    read = sum(known[source] for source in sources)
    if isinstance(node, nodes.Reindex):
        return read
    must = any(x.dtype is DataType.FLOAT64 for x in (node, *node.inputs))  # no shader has float64
    is_packing = isinstance(node, nodes.Materialize) and own <= 2 * read
    return own if must or is_packing or own <= max(read, _SMALL_BYTES) else None


def _reshaped_leaf(x: Node) -> Node | None:
    """`x`, if it is a constant's own memory and so needs no packed copy."""
    leaf = x.inputs[0] if isinstance(x, nodes.Reindex) and x.view.keeps_order else x
    return x if isinstance(leaf, nodes.Constant | nodes.Folded) else None
