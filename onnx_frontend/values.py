"""Values: concrete ones between graphs, and symbolic ones while a graph is traced."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from mlgraph import MLOperand, MLTensor, Weights
from onnx_frontend.types import Array, ElementType


class Tensor(NamedTuple):
    """Concrete data, held as its type's carrier.

    `varying` has the axes whose size is expected to change between runs. `varying_items` is None for data; for a
    few integers that came from shapes, it has the flat positions of those expected to change.
    """

    data: Array | MLTensor | Weights
    type: ElementType
    varying: frozenset[int] = frozenset()
    varying_items: frozenset[int] | None = None
    is_fresh: bool = False  # nothing else refers to the data, so it can be handed to the user


class Tensors(NamedTuple):
    """A concrete ONNX sequence."""

    items: tuple[Tensor, ...]
    type: ElementType


class Varying(NamedTuple):
    """A result computed on the host, whose size along `axis` depends on data."""

    array: Array
    axis: int


class Typed(NamedTuple):
    """An operand with its ONNX type."""

    operand: MLOperand
    type: ElementType


class Operands(NamedTuple):
    """An ONNX sequence of operands."""

    items: tuple[MLOperand, ...]
    type: ElementType


# None is an ONNX optional that holds nothing.
Concrete: TypeAlias = Tensor | Tensors | None
Symbolic: TypeAlias = Typed | Operands | None
