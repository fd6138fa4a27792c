"""builder.ext: quantised products and attention."""

from __future__ import annotations

from collections.abc import Sequence

from mlgraph.builder.extensions.core import ExtensionCore
from mlgraph.operand import MLOperand
from mlgraph.ops import (
    attention,
    matrix,
)
from mlgraph.ops.attention import AttentionResult


class MatrixExtensions(ExtensionCore):
    def matmul_integer(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`matmul` of int8, uint8 or int32 operands, in any mix, summed exactly in int32."""
        return self._builder._apply(matrix.matmul_integer, label, a=a, b=b)

    def matmul_low_precision(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`matmul`, with leave to round `a` to 8 bits, each 32 elements of a row under a scale of their own.

        That is done only where it is faster: for many rows, times weights that are dequantised from 4 or 8 bits.
        """
        return self._builder._apply(matrix.matmul_low_precision, label, a=a, b=b)

    def attention(
        self,
        query: MLOperand,
        key: MLOperand,
        value: MLOperand,
        *,
        scale: float | None = None,
        softcap: float | None = None,
        bias: MLOperand | None = None,
        mask: MLOperand | None = None,
        window: Sequence[int | None] = (None, None),
        query_offset: MLOperand | None = None,
        sink: MLOperand | None = None,
        zero_masked_rows: bool = False,
        result: AttentionResult = "output",
        label: str = "",
    ) -> MLOperand:
        """`softmax(query @ keyᵀ * scale + bias) @ value` on [batch, heads, tokens, width].

        `key` and `value` may have fewer heads, each of which serves a run of neighbouring heads of `query`.

        | Option | Meaning |
        | --- | --- |
        | `scale` | By default, one over the square root of the queries' width |
        | `softcap` | The scaled scores become `softcap * tanh(scores / softcap)`, before `bias` is added |
        | `bias`, `mask` | They broadcast to [batch, heads, queries, keys]. A key is hidden where the uint8 mask is 0 |
        | `window` | How many keys a query sees before and after its own. None is no limit, so `(None, 0)` is causal |
        | `query_offset` | The first query's position among the keys, int32 [] or [batch]: the length of a cache |
        | `sink` | The logit of one more key whose value is zero, [] or [heads] |
        | `zero_masked_rows` | A query that sees no key gives zeros, not NaN. This costs a pass over the masks |
        | `result` | "logits" or "weights" gives the softmax's input or output, [batch, heads, queries, keys] |
        """
        return self._builder._apply(
            attention.attention,
            label,
            query=query,
            key=key,
            value=value,
            scale=scale,
            softcap=softcap,
            bias=bias,
            mask=mask,
            window=window,
            query_offset=query_offset,
            sink=sink,
            zero_masked_rows=zero_masked_rows,
            result=result,
        )
