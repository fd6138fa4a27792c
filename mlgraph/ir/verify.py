"""Checks that a graph keeps the IR's rules. Lowerings and passes are tested against it."""

from __future__ import annotations

from mlgraph.ir import dims, nodes
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.functions import FUNCTIONS
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Node


def verify(graph: Graph) -> None:
    for node in graph.nodes:
        if (0 in node.shape and node.inputs) or not _is_well_formed(node):
            raise AssertionError(f"malformed {node} of {node.inputs}, from {node.origin or 'a pass'}")


def _is_well_formed(node: Node) -> bool:
    inputs = node.inputs
    match node:
        case nodes.Map():
            return all(x.shape == node.shape for x in inputs) and _map_types_agree(node)
        case nodes.Reindex(view=view):
            fits = (view.shape, view.source, node.dtype) == (node.shape, inputs[0].shape, inputs[0].dtype)
            return fits and (node.padding is None) == (not view.valid)
        case nodes.Concat():
            return all((x.dtype, x.rank) == (node.dtype, node.rank) for x in inputs)
        case nodes.Gather():
            return _lookup_fits(node.lookup, inputs[0], node, inputs[1:])
        case nodes.Scatter() | nodes.Write():
            return _lookup_fits(node.lookup, inputs[0], inputs[1], inputs[2:])
        case nodes.Reduce():
            return node.rank + len(set(node.axes)) == inputs[0].rank and node.dtype is inputs[0].dtype
        case nodes.Scan():
            is_whole = len(inputs) == 1
            return node.shape == inputs[0].shape and 0 <= node.axis < node.rank and is_whole == (node.block is None)
        case nodes.SegmentReduce(inputs=(initial, offsets, *levels)):
            are_alike = all((x.dtype, x.rank) == (node.dtype, node.rank) for x in (initial, *levels))
            has_ends = offsets.shape == (*node.shape[:-2], node.shape[-2] + 1) and offsets.dtype is DataType.INT32
            return are_alike and has_ends and initial.shape == node.shape and bool(levels)
        case nodes.Merge():
            return node.dtype is inputs[0].dtype is DataType.UINT64 and node.shape == inputs[0].shape and node.ways > 1
        case nodes.Claim() | nodes.Search():
            are_lines = node.rank == inputs[0].rank == 2 and node.shape[0] == inputs[0].shape[0]
            source = DataType.UINT32 if isinstance(node, nodes.Claim) else DataType.UINT64
            return are_lines and (node.dtype, inputs[0].dtype) == (DataType.INT32, source)
        case nodes.Contract():
            batch, rows, columns, depth = node.extents
            blocks = (dims.product(depth) // nodes.BLOCK,)
            shapes = [batch + depth + columns, *[batch + blocks + columns] * 2, batch + rows + blocks]
            return [x.shape for x in inputs[1:]] == shapes[: len(inputs) - 1] and node.shape == batch + rows + columns
    return True


def _map_types_agree(node: nodes.Map) -> bool:
    types = [x.dtype for x in node.inputs]
    if node.function == "where":
        return types == [DataType.UINT8, node.dtype, node.dtype]
    if node.function in ("cast", "narrow", "bitcast"):
        return len(types) == 1 and (node.function != "bitcast" or types[0].bits == node.dtype.bits)
    function = FUNCTIONS[node.function]
    in_domain = function.domain == "any" or types[0].is_float == (function.domain == "float")
    result = DataType.UINT8 if function.is_test else types[0]
    return types == [types[0]] * function.arity and in_domain and node.dtype is result and types[0].bits > 4


def _lookup_fits(lookup: nodes.Lookup, target: Node, elements: Node, positions: tuple[Node, ...]) -> bool:
    counted = len(lookup) == target.rank and lookup.count(None) == len(positions) and target.dtype is elements.dtype
    return counted and all((x.dtype, x.shape) == (DataType.INT32, elements.shape) for x in positions)
