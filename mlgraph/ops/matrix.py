"""Matrix products."""

from __future__ import annotations

from mlgraph.ir import build
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import (
    BYTES,
    FLOATS,
    INTEGERS,
    Takes,
    operator,
)
from mlgraph.ops.elementwise import biased, scaled

_MATRICES = Takes(FLOATS, min_rank=2, extended=INTEGERS)
_MATRIX = Takes(FLOATS, min_rank=2, max_rank=2, extended=INTEGERS)
_FLOAT_MATRICES = Takes(FLOATS, min_rank=2)
_BYTE_MATRICES = Takes(BYTES | {DataType.INT32}, min_rank=2)


@operator(_MATRICES, a=_MATRICES, b=_MATRICES)
def matmul(call: BuilderCall, a: Node, b: Node) -> Node:
    call.same_type(a=a, b=b)
    return product(*_matched(call, a, b))


@operator(_MATRIX, a=_MATRIX, b=_MATRIX, c=Takes(FLOATS, max_rank=2, extended=INTEGERS))
def gemm(
    call: BuilderCall, a: Node, b: Node, c: Node | None, alpha: float, beta: float, a_transpose: bool, b_transpose: bool
) -> Node:
    dtype = call.same_type(a=a, b=b, c=c)
    alpha, beta = call.coefficient("alpha", alpha, dtype), call.coefficient("beta", beta, dtype)
    left = build.transpose(a, (1, 0)) if call.flag("a_transpose", a_transpose) else a
    right = build.transpose(b, (1, 0)) if call.flag("b_transpose", b_transpose) else b
    shapes = f"after any transposing, a has shape {list(left.shape)} and b has {list(right.shape)}"
    call.same_size(left.shape[1], right.shape[0], f"{shapes}, but a's columns must match b's rows")
    result = scaled(product(left, right), alpha)
    return biased(result, c and call.broadcast_to("c", scaled(c, beta), result.shape))


@operator(_FLOAT_MATRICES, extension=True, a=_FLOAT_MATRICES, b=_FLOAT_MATRICES)
def matmul_low_precision(call: BuilderCall, a: Node, b: Node) -> Node:
    call.same_type(a=a, b=b)
    return product(*_matched(call, a, b), may_quantise=True)


@operator(Takes(INTEGERS), extension=True, a=_BYTE_MATRICES, b=_BYTE_MATRICES)
def matmul_integer(call: BuilderCall, a: Node, b: Node) -> Node:
    return product(*_matched(call, a, b), DataType.INT32)


def _matched(call: BuilderCall, a: Node, b: Node) -> tuple[Node, Node]:
    """Two batches of matrices, once their shapes are seen to fit a product."""
    shapes = f"a has shape {list(a.shape)} and b has {list(b.shape)}"
    call.same_size(a.shape[-1], b.shape[-2], f"{shapes}, but a's columns must match b's rows")
    batch = call.broadcast_shapes(**{"a's batch": a.shape[:-2], "b's batch": b.shape[:-2]})
    return call.broadcast_to("a", a, (*batch, *a.shape[-2:])), call.aligned("b", b, (*batch, *b.shape[-2:]))


def product(a: Node, b: Node, dtype: DataType | None = None, *, may_quantise: bool = False) -> Node:
    """Matrix product with broadcast batch axes. Those that only `a` has become rows of one large product."""
    batch = build.common_shape([a.shape[:-2], b.shape[:-2]])
    b_batch = (1,) * (len(batch) + 2 - b.rank) + b.shape[:-2]
    shared = max((axis + 1 for axis, size in enumerate(b_batch) if size != 1), default=0)
    b = build.reshape(b, (*b_batch[:shared], *b.shape[-2:]))
    b = build.broadcast(b, (*batch[:shared], *b.shape[-2:]))
    return build.contract(build.broadcast(a, (*batch, *a.shape[-2:])), b, shared, 1, dtype, may_quantise=may_quantise)
