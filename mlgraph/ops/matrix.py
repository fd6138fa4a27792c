"""Matrix products."""

from __future__ import annotations

from mlgraph.ir import algebra
from mlgraph.ir.nodes import Node
from mlgraph.ops.declare import FLOATS, INTEGERS, Call, Takes, operator

_MATRICES = Takes(FLOATS, min_rank=2, extended=INTEGERS)


@operator(_MATRICES, a=_MATRICES, b=_MATRICES)
def matmul(call: Call, a: Node, b: Node) -> Node:
    call.same_type(a=a, b=b)
    return algebra.matmul(*matched(call, a, b))


def matched(call: Call, a: Node, b: Node) -> tuple[Node, Node]:
    """Two batches of matrices, once their shapes are seen to fit a product."""
    shapes = f"a has shape {list(a.shape)} and b has {list(b.shape)}"
    call.same_size(a.shape[-1], b.shape[-2], f"{shapes}, but a's columns must match b's rows")
    batch = call.broadcast_shapes(**{"a's batch": a.shape[:-2], "b's batch": b.shape[:-2]})
    return call.broadcast_to("a", a, (*batch, *a.shape[-2:])), call.aligned("b", b, (*batch, *b.shape[-2:]))
