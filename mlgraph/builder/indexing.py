"""Builder methods: gathers and scatters."""

from __future__ import annotations

from mlgraph.builder.core import BuilderCore
from mlgraph.operand import MLOperand
from mlgraph.ops import indexing


class IndexingMethods(BuilderCore):
    """A negative index counts from the end, and one out of range is clamped. Of updates that meet, the last wins."""

    def gather(self, input: MLOperand, indices: MLOperand, *, axis: int = 0, label: str = "") -> MLOperand:
        """The slices at `indices` along `axis`, which the axes of `indices` replace."""
        return self._apply(indexing.gather, label, input=input, indices=indices, axis=axis)

    def gather_elements(self, input: MLOperand, indices: MLOperand, *, axis: int = 0, label: str = "") -> MLOperand:
        """For each element of `indices`, the element of the input at that position along `axis`.

        On its other axes, `indices` has the sizes of the input.
        """
        return self._apply(indexing.gather_elements, label, input=input, indices=indices, axis=axis)

    def gather_nd(self, input: MLOperand, indices: MLOperand, *, label: str = "") -> MLOperand:
        """The slices whose leading coordinates are the rows, along the last axis, of `indices`."""
        return self._apply(indexing.gather_nd, label, input=input, indices=indices)

    def scatter_elements(
        self, input: MLOperand, indices: MLOperand, updates: MLOperand, *, axis: int = 0, label: str = ""
    ) -> MLOperand:
        """A copy of the input with `updates` in the places that `gather_elements` would read."""
        return self._apply(indexing.scatter_elements, label, input=input, indices=indices, updates=updates, axis=axis)

    def scatter_nd(self, input: MLOperand, indices: MLOperand, updates: MLOperand, *, label: str = "") -> MLOperand:
        """A copy of the input with `updates` in the places that `gather_nd` would read."""
        return self._apply(indexing.scatter_nd, label, input=input, indices=indices, updates=updates)
