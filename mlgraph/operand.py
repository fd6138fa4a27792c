"""MLOperand: a value in a graph that is being built."""

from __future__ import annotations

from typing import Any, NoReturn, TypeAlias, Union

import numpy as np

from mlgraph.ir.dims import Shape
from mlgraph.ir.dtypes import Array
from mlgraph.ir.nodes import Node
from mlgraph.spelling import EitherSpelling

Other: TypeAlias = Union["MLOperand", int, float, Array]


class MLOperand(EitherSpelling):
    """The result of a builder method.

    Python's operators are sugar for builder methods. The other side may be a number, which takes this operand's
    data type, or a numpy array. `==` keeps its usual meaning, so that operands can be keys: use `builder.equal`.
    """

    __array_ufunc__ = None  # so that `array + operand` comes here

    def __init__(
        self, builder: Any, node: Node, *, is_source: bool = False, inputs: frozenset[str] = frozenset()
    ) -> None:
        self._builder = builder
        self._node = node
        self._is_source = is_source
        self._inputs = inputs  # what it was made from, even where lowering found that their values do not matter

    @property
    def data_type(self) -> str:
        return self._node.dtype.value

    @property
    def shape(self) -> Shape:
        """Integers, and expressions where a size depends on named dimensions."""
        return self._node.shape

    @property
    def rank(self) -> int:
        return self._node.rank

    def __repr__(self) -> str:
        return f"MLOperand({self.data_type}{list(self.shape)})"

    def __bool__(self) -> bool:
        raise TypeError("an operand has no value until its graph runs: choose with builder.where, not with `if`")

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            f"{self!r} has no values until its graph runs: make it an output with builder.build({{'y': operand}}), "
            "then read context.compute(graph, inputs)['y']"
        )

    def _call(self, method: str, *sides: Other) -> MLOperand:
        result: MLOperand = getattr(self._builder, method)(*(self._operand(method, side) for side in sides))
        return result

    def _operand(self, method: str, side: Other) -> Any:
        if isinstance(side, np.ndarray):
            return self._builder.constant(side)
        if not isinstance(side, int | float | np.integer | np.floating):
            return side
        dtype = self._node.dtype
        number = side.item() if isinstance(side, np.number) else side
        if not dtype.is_float and not (dtype.lowest <= number <= dtype.highest and number == int(number)):
            raise TypeError(f"{method}: {side} is not a value of {dtype}; cast() the operand first")
        return self._builder.constant(self.data_type, side)

    def __add__(self, other: Other) -> MLOperand:
        return self._call("add", self, other)

    def __radd__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("add", other, self)

    def __sub__(self, other: Other) -> MLOperand:
        return self._call("sub", self, other)

    def __rsub__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("sub", other, self)

    def __mul__(self, other: Other) -> MLOperand:
        return self._call("mul", self, other)

    def __rmul__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("mul", other, self)

    def __truediv__(self, other: Other) -> MLOperand:
        return self._call("div", self, other)

    def __rtruediv__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("div", other, self)

    def __pow__(self, other: Other) -> MLOperand:
        return self._call("pow", self, other)

    def __rpow__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("pow", other, self)

    def __matmul__(self, other: Other) -> MLOperand:
        return self._call("matmul", self, other)

    def __rmatmul__(self, other: Other) -> MLOperand:
        return self._call("matmul", other, self)

    def __and__(self, other: Other) -> MLOperand:
        return self._call("logical_and", self, other)

    def __rand__(self, other: Other) -> MLOperand:
        return self._call("logical_and", other, self)

    def __or__(self, other: Other) -> MLOperand:
        return self._call("logical_or", self, other)

    def __ror__(self, other: Other) -> MLOperand:
        return self._call("logical_or", other, self)

    def __xor__(self, other: Other) -> MLOperand:
        return self._call("logical_xor", self, other)

    def __rxor__(self, other: Other) -> MLOperand:
        return self._call("logical_xor", other, self)

    def __lt__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("lesser", self, other)

    def __le__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("lesser_or_equal", self, other)

    def __gt__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("greater", self, other)

    def __ge__(self, other: Other) -> MLOperand:  # type: ignore[misc]
        return self._call("greater_or_equal", self, other)

    def __neg__(self) -> MLOperand:
        return self._call("neg", self)

    def __abs__(self) -> MLOperand:
        return self._call("abs", self)

    def __invert__(self) -> MLOperand:
        return self._call("logical_not", self)
