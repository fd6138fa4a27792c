"""Operands whose values are known while tracing: constants, and arithmetic on sizes."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

import numpy as np

from mlgraph import Dim, Expr, Guards, MLGraphBuilder, MLOperand, Weights
from onnx_frontend.types import Array

# Tensors up to this many elements may be shapes, so their items are followed one by one.
MAX_SHAPE_ITEMS = 64


def is_small(operand: MLOperand) -> bool:
    sizes = [size for size in operand.shape if isinstance(size, int)]
    return len(sizes) == operand.rank and math.prod(sizes) <= MAX_SHAPE_ITEMS


class _Declined(Exception):
    """An evaluation would have assumed more of the sizes than its value is worth."""


class SparingGuards(Guards):
    def __init__(self, sizes: Mapping[str, int] | None = None) -> None:
        super().__init__(sizes)
        self.may_decide = self.may_fix = True
        # The equations among these are ones that an operator demanded, rather than asked about.
        self.constraints: set[object] = set()

    def require(self, truth: object, complaint: str) -> None:
        super().require(truth, complaint)  # type: ignore[arg-type]
        self.constraints.add(truth)

    def decide(self, truth: object) -> bool:
        if not self.may_decide and not isinstance(truth, bool):
            raise _Declined
        was_demanded = truth in self.constraints
        answer = super().decide(truth)  # type: ignore[arg-type]
        if not was_demanded:
            self.constraints.discard(truth)
        return answer

    def fix(self, dim: Dim) -> int:
        if not self.may_fix and isinstance(dim, Expr):
            raise _Declined
        return super().fix(dim)


class Knowledge:
    """A builder and its guards, with evaluation that keeps a trace valid for as many sizes as it can."""

    def __init__(self, builder: MLGraphBuilder, guards: SparingGuards) -> None:
        self.builder = builder
        self.guards = guards

    def peek(self, operand: MLOperand, *, may_decide: bool = False) -> Array | None:
        """The operand's value, unless that needs data, a fixed size, or (without `may_decide`) any guard at all."""
        if not self.builder.ext.is_known(operand):
            return None
        self.guards.may_decide, self.guards.may_fix = may_decide, False
        try:
            return self.builder.ext.evaluate(operand)
        except _Declined:
            return None
        finally:
            self.guards.may_decide = self.guards.may_fix = True

    def operand(self, items: Array, data_type: str) -> MLOperand:
        """The inverse of evaluation: `items` may hold expressions. Too many for a shape become numbers."""
        if items.dtype == object and items.size > MAX_SHAPE_ITEMS:
            items = np.vectorize(functools.cache(self._number), [data_type])(items)
        if items.dtype != object:
            return self.builder.ext.weights(Weights(items))
        return self.builder.reshape(self.builder.ext.sizes(list(items.flat), data_type=data_type), items.shape)

    def _number(self, item: Dim | float) -> float:
        return self.guards.fix(item) if isinstance(item, Expr) else item

    def simplified(self, operand: MLOperand) -> MLOperand:
        """A few numbers taken from a shape, without the arithmetic behind them. Often they are plain constants."""
        if not is_small(operand) or self.builder.ext.is_constant(operand) or (items := self.peek(operand)) is None:
            return operand
        return self.operand(items, operand.data_type)
