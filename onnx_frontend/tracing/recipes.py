"""How each result of a segment is made from its inputs, its graph's outputs and its sizes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mlgraph import Dim, MLContext, concrete
from onnx_frontend.errors import UnsupportedError
from onnx_frontend.tracing.environment import Environment, Slot, read, tensor_at
from onnx_frontend.types import ElementType
from onnx_frontend.values import Names, Tensor, Tensors

# Each tensor of a sequence costs the host some 300 bytes, however small it is.
_MAX_PIECES = 2**22


class Ingredients(NamedTuple):
    context: MLContext
    environment: Environment
    outputs: Mapping[str, Any]
    sizes: Mapping[str, int]


class Passed(NamedTuple):
    """An input, as it is."""

    slot: Slot

    def make(self, given: Ingredients) -> Tensor:
        tensor = tensor_at(given.environment, self.slot)
        return tensor._replace(is_fresh=False) if tensor.is_fresh else tensor


class Fixed(NamedTuple):
    """A constant, or an optional that holds nothing."""

    tensor: Tensor | None

    def make(self, given: Ingredients) -> Any:
        return self.tensor


class Computed(NamedTuple):
    """An output of the graph."""

    name: str
    element: ElementType
    axis_names: Names

    def make(self, given: Ingredients) -> Tensor:
        return Tensor(given.outputs[self.name], self.element, self.axis_names, None, True)


class Empty(NamedTuple):
    shape: tuple[Dim, ...]
    element: ElementType
    axis_names: Names

    def make(self, given: Ingredients) -> Tensor:
        return Tensor(self.element.carried(np.empty(concrete(self.shape, given.sizes))), self.element, self.axis_names)


class FromSizes(NamedTuple):
    """A few numbers that are formulas of the sizes."""

    items: tuple[Dim, ...]
    shape: tuple[int, ...]
    element: ElementType
    item_names: Names

    def make(self, given: Ingredients) -> Tensor:
        array = np.array(concrete(self.items, given.sizes), self.element.carrier).reshape(self.shape)
        return Tensor(array, self.element, (None,) * array.ndim, self.item_names)


TensorRecipe: TypeAlias = Passed | Fixed | Computed | Empty | FromSizes


class Listed(NamedTuple):
    """A sequence, item by item."""

    items: tuple[TensorRecipe, ...]
    element: ElementType

    def make(self, given: Ingredients) -> Tensors:
        return Tensors(tuple(item.make(given) for item in self.items), self.element)


class Cut(NamedTuple):
    """The sequence that a `Pieces` stands for, as views of one array on the host."""

    whole: TensorRecipe
    axis: int
    lengths: tuple[Dim, ...] | Dim
    keeps_axis: bool
    axis_names: Names

    def make(self, given: Ingredients) -> Tensors:
        tensor = self.whole.make(given)
        if isinstance(self.lengths, tuple):
            edges = list(itertools.accumulate([0, *concrete(self.lengths, given.sizes)]))
        else:
            starts = range(0, tensor.data.shape[self.axis], *concrete((self.lengths,), given.sizes))
            if len(starts) > _MAX_PIECES:
                raise UnsupportedError(f"SplitToSequence gives {len(starts)} tensors, which is more than {_MAX_PIECES}")
            edges = [*starts, starts.stop]
        array, before = read(given.context, tensor), (slice(None),) * self.axis
        places = [slice(start, end) if self.keeps_axis else start for start, end in itertools.pairwise(edges)]
        items = (Tensor(array[(*before, place, ...)], tensor.type, self.axis_names) for place in places)
        return Tensors(tuple(items), tensor.type)


Recipe: TypeAlias = TensorRecipe | Listed | Cut
RECORDS = (Passed, Fixed, Computed, Empty, FromSizes, Listed, Cut)
