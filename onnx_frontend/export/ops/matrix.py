"""Matrix products and attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from mlgraph import Dim, Expr, MLOperand
from onnx_frontend.export.registry import exports
from onnx_frontend.export.writer import Value, Writer


@exports("matmul", "ext.matmul_low_precision")
def matmul(w: Writer, a: Value, b: Value) -> Value:
    return w.op("MatMul", a, b)


@exports("gemm")
def gemm(
    w: Writer, a: Value, b: Value, c: Value | None, alpha: float, beta: float, a_transpose: bool, b_transpose: bool
) -> Value:
    if a.is_float:
        flags = {"transA": int(a_transpose), "transB": int(b_transpose)}
        return w.op("Gemm", a, b, c, alpha=float(alpha), beta=float(beta), **flags)
    # Gemm's coefficients are floats.
    left, right = (w.transpose(x, [1, 0]) if flag else x for x, flag in [(a, a_transpose), (b, b_transpose)])
    product = w.op("Mul", w.op("MatMul", left, right), alpha)
    return product if c is None else w.op("Add", product, w.op("Mul", c, beta))


@exports("ext.matmul_integer")
def matmul_integer(w: Writer, a: Value, b: Value) -> Value:
    if "int32" in (a.data_type, b.data_type):
        return w.op("MatMul", w.cast(a, "int32"), w.cast(b, "int32"))
    return w.op("MatMulInteger", a, b)


@exports("ext.attention")
def attention(
    w: Writer,
    output: MLOperand,
    query: Value,
    key: Value,
    value: Value,
    scale: float | None,
    softcap: float | None,
    bias: Value | None,
    mask: Value | None,
    window: Sequence[int | None],
    query_offset: Value | None,
    sink: Value | None,
    zero_masked_rows: bool,
    result: str,
) -> Value:
    """As products and a softmax, since ONNX's Attention has no window or sink."""
    (batch, heads, queries, depth), (_, groups, keys, _) = query.shape, key.shape

    def per_head(x: Value) -> Value:
        if groups == heads:
            return w.wide(x)
        repeated = w.op("Expand", w.op("Unsqueeze", w.wide(x), [2]), [1, 1, heads // groups, 1, 1])
        return w.reshape(repeated, [batch, heads, *x.shape[2:]])

    logits = w.op("MatMul", w.wide(query), w.transpose(per_head(key), [0, 1, 3, 2]))
    if scale is None and isinstance(depth, Expr):
        logits = w.op("Div", logits, w.op("Sqrt", w.cast(w.size(depth), logits.data_type)))
    else:
        logits = w.op("Mul", logits, 1 / math.sqrt(max(int(depth), 1)) if scale is None else scale)
    if softcap is not None:
        logits = w.op("Mul", w.op("Tanh", w.op("Div", logits, softcap)), softcap)
    if bias is not None:
        logits = w.op("Add", logits, w.wide(bias))
    visible = [*_inside_window(w, queries, keys, window, query_offset), *([w.cast(mask, "bool")] if mask else [])]
    for condition in visible:
        logits = w.op("Where", condition, logits, -math.inf)
    if result == "logits":
        return logits

    if sink is None:
        weights = w.op("Softmax", logits, axis=3)
    else:
        column = w.op("Expand", w.op("Reshape", w.wide(sink), [-1, 1, 1]), [batch, heads, queries, 1])
        weights = w.op("Slice", w.op("Softmax", w.op("Concat", logits, column, axis=3), axis=3), [0], [-1], [3])
    rows = weights if result == "weights" else w.op("MatMul", weights, per_head(value))
    visible += [w.op("Not", w.op("Equal", bias, -math.inf))] if bias else []
    if not zero_masked_rows or not visible:
        return rows
    seen = w.op("Expand", w.cast(functools.reduce(functools.partial(w.op, "And"), visible), "uint8"), [1])
    return w.op("Where", w.cast(w.op("ReduceMax", seen, [-1]), "bool"), rows, 0)


def _inside_window(
    w: Writer, queries: Dim, keys: Dim, window: Sequence[int | None], offset: Value | None
) -> list[Value]:
    """A condition for each side of the window that has a limit."""
    ahead = w.op("Sub", w.positions([queries, keys], 1), w.positions([queries, keys], 0))
    if offset is not None:
        ahead = w.op("Sub", ahead, w.op("Reshape", w.cast(offset, "int64"), [-1, 1, 1, 1]))
    distances = w.op("Neg", ahead), ahead
    return [w.op("LessOrEqual", x, most) for x, most in zip(distances, window, strict=True) if most is not None]
