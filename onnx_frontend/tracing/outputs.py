"""How values leave a segment: as outputs of its graph, or where possible by a recipe that needs no computation."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

import mlgraph
from mlgraph import Dim, Expr, MLOperand, Weights
from onnx_frontend import types
from onnx_frontend.model import Value
from onnx_frontend.tracing import recipes
from onnx_frontend.tracing.inputs import Entry
from onnx_frontend.tracing.known import Knowledge, is_small
from onnx_frontend.tracing.recipes import Recipe, TensorRecipe
from onnx_frontend.tracing.segments import Position
from onnx_frontend.types import Array, ElementType
from onnx_frontend.values import Names, Operands, Pieces, Symbolic, Tensor


class Exit:
    def __init__(self, knowledge: Knowledge, entry: Entry, start: Position) -> None:
        self.outputs: dict[str, MLOperand] = {}
        self.owners: dict[str, Value] = {}
        self._knowledge = knowledge
        self._entry = entry
        self._start = start
        self._names = {mlgraph.named(name): name for name in knowledge.guards.sizes or ()}

    def recipe(self, value: Value, x: Symbolic) -> Recipe:
        if isinstance(x, Operands):
            if isinstance(x.items, Pieces):
                return self._pieces(value, x.items, x.type)
            return recipes.Listed(tuple(self._recipe(value, item, x.type) for item in x.items), x.type)
        return recipes.Fixed(None) if x is None else self._recipe(value, *x)

    def possible_shapes(self) -> list[Value]:
        """The outputs that are a few integers, which later nodes are likely to need on the host."""
        return [self.owners[name] for name, x in self.outputs.items() if is_small(x) and "int" in x.data_type]

    def _pieces(self, value: Value, pieces: Pieces, element: ElementType) -> Recipe:
        """The whole leaves, and the host cuts it: to copy out each piece would take a kernel for each."""
        whole, lengths, axis = pieces.whole, pieces.lengths, pieces.axis
        names = list(self._named(value, whole.shape))
        if isinstance(lengths, tuple):
            is_fixed = len(set(lengths)) == 1 and isinstance(lengths[0], int)
        else:
            is_fixed = isinstance(lengths, int) and whole.shape[axis] % lengths == 0
        names[axis : axis + 1] = [None if is_fixed else f"{value.name} piece"] if pieces.keeps_axis else []
        recipe = self._recipe(value, whole, element)
        return recipes.Cut(recipe, axis, lengths, pieces.keeps_axis, tuple(names))

    def _recipe(self, value: Value, operand: MLOperand, element: ElementType) -> TensorRecipe:
        slot, constant = self._entry.slots.get(operand), self._entry.constants.get(operand)
        if slot is not None and self._entry.tensor_at(slot).type is element:
            return recipes.Passed(slot)
        if constant is not None and constant.type is element:
            return recipes.Fixed(constant)
        if 0 in operand.shape:
            return recipes.Empty(operand.shape, element, self._named(value, operand.shape))
        if self._knowledge.builder.ext.is_constant(operand):
            return recipes.Fixed(self._constant(value, operand, element))
        is_shape = is_small(operand) and element in (*types.INDICES, types.BOOL, types.DOUBLE)
        if is_shape and (items := self._knowledge.peek(operand, may_decide=True)) is not None:
            return recipes.FromSizes(
                tuple(items.ravel().tolist()), items.shape, element, self._named(value, items.flat)
            )
        name = f"{value.name} #{len(self.outputs)}"
        self.outputs[name], self.owners[name] = operand, value
        return recipes.Computed(name, element, self._named(value, operand.shape))

    def _named(self, value: Value, sizes: Iterable[Dim]) -> Names:
        """Sizes that are the same expression here get the same name in later segments."""
        return tuple(
            self._names.setdefault(size, f"{value.name}[{index}]") if isinstance(size, Expr) else None
            for index, size in enumerate(sizes)
        )

    def _constant(self, value: Value, operand: MLOperand, element: ElementType) -> Tensor:
        array = self._knowledge.builder.ext.evaluate(operand)
        if is_small(operand):
            return Tensor(array, element, axis_names=(None,) * array.ndim, item_names=(None,) * array.size)
        # Variants that fold the same constant hand on one Weights, which later segments then upload once.
        earlier = self._start.folded.get(value)
        if earlier is None or not _is_same(earlier.array(), array):
            self._start.folded[value] = Weights(array)
        return Tensor(self._start.folded[value], element)


def _is_same(a: Array, b: Array) -> bool:
    return a.dtype == b.dtype and np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))
