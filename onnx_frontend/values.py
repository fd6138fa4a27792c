"""Values: concrete ones between graphs, and symbolic ones while a graph is traced."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from mlgraph import MLOperand, MLTensor, Weights
from onnx_frontend.types import Array, ElementType

# For each of some numbers, a name if it may differ between runs, or else None.
Names: TypeAlias = tuple[str | None, ...]


class Tensor(NamedTuple):
    """Concrete data, held as its type's carrier.

    Without `axis_names`, any of its sizes may differ between runs, unless it is Weights. Only a few numbers on the host
    that came from shapes or constants have `item_names`.
    """

    data: Array | MLTensor | Weights
    type: ElementType
    axis_names: Names | None = None
    item_names: Names | None = None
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
