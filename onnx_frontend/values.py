"""Values: concrete ones between graphs, and symbolic ones while a graph is traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from attrs import frozen

from mlgraph import Dim, MLOperand, MLTensor, Weights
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


@frozen(eq=False)
class Pieces(Sequence[MLOperand]):
    """An operand cut along an axis. Reading it as a sequence fixes the number of pieces, and makes a view of each."""

    whole: MLOperand
    axis: int
    # The length of each piece, or the one length that all but the last have.
    lengths: tuple[Dim, ...] | Dim
    keeps_axis: bool
    views: Callable[[Pieces], Sequence[MLOperand]]

    @property
    def length(self) -> Dim:
        """How many pieces there are, which may follow named sizes."""
        if isinstance(self.lengths, tuple):
            return len(self.lengths)
        return (self.whole.shape[self.axis] + self.lengths - 1) // self.lengths

    def __len__(self) -> int:
        return len(self.views(self))

    def __getitem__(self, position: Any) -> Any:
        return self.views(self)[position]


class Operands(NamedTuple):
    """An ONNX sequence of operands."""

    items: tuple[MLOperand, ...] | Pieces
    type: ElementType


# None is an ONNX optional that holds nothing.
Concrete: TypeAlias = Tensor | Tensors | None
Symbolic: TypeAlias = Typed | Operands | None
