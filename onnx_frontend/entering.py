"""How values enter a segment: as weights, as inputs of its graph, or by value. Each leaves an expectation."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

import mlgraph
from mlgraph import MLOperand, Weights
from onnx_frontend import segments, types
from onnx_frontend.known import MAX_SHAPE_ITEMS, Knowledge
from onnx_frontend.model import Value
from onnx_frontend.segments import Environment, Expectation, Position, Slot
from onnx_frontend.types import Array
from onnx_frontend.values import Operands, Symbolic, Tensor, Tensors, Typed


class Entry:
    def __init__(
        self,
        knowledge: Knowledge,
        sizes: dict[str, int],
        start: Position,
        environment: Environment,
        read: Callable[[Tensor], Array],
    ) -> None:
        self.outlines: dict[Value, Hashable] = {}
        self.expectations: list[Expectation] = []
        self.feeds: dict[str, Slot] = {}
        self.slots: dict[MLOperand, Slot] = {}
        self.constants: dict[MLOperand, Tensor] = {}
        self._knowledge = knowledge
        self._sizes = sizes
        self._start = start
        self._environment = environment
        self._read = read

    def tensor_at(self, slot: Slot) -> Tensor:
        return segments.tensor_at(self._environment, slot)

    def constant(self, tensor: Tensor) -> Typed:
        assert isinstance(tensor.data, Weights)
        operand = self._knowledge.builder.ext.weights(tensor.data)
        self.constants[operand] = tensor
        return Typed(operand, tensor.type)

    def enter(self, value: Value) -> Symbolic:
        if value not in self._environment:
            assert value.constant is not None
            return self.constant(value.constant)
        held = self._environment[value]
        self.outlines[value] = segments.outline(held)
        if isinstance(held, Tensors):
            return Operands(tuple(self._enter((value, i), x) for i, x in enumerate(held.items)), held.type)
        return held and Typed(self._enter((value, None), held), held.type)

    def _enter(self, slot: Slot, tensor: Tensor) -> MLOperand:
        data = tensor.data
        if isinstance(data, Weights) and not self._start.has_varied((slot, "weights"), id(data)):
            self.expectations.append(Expectation(slot, tensor.type, data.shape, weights=data))
            operand = self.constant(tensor).operand
        elif slot in self._start.by_value or self._is_steady_shape(slot, tensor):
            operand = self._by_value(slot, tensor)
        else:
            shape = self._generalised((slot, "axis"), data.shape, tensor.varying)
            self.expectations.append(Expectation(slot, tensor.type, shape))
            name = f"{slot[0].name} #{len(self.feeds)}"
            self.feeds[name] = slot
            operand = self._knowledge.builder.input(name, data_type=tensor.type.carrier, shape=shape)
        self.slots[operand] = slot
        return operand

    def _is_steady_shape(self, slot: Slot, tensor: Tensor) -> bool:
        """Whether a tensor came from shapes or constants, and a few traces can serve all the values it takes."""
        if tensor.varying_items is None:
            return False
        return all(
            not self._start.has_varied(((slot, "item"), index), number)
            or tensor.type is types.BOOL
            or (tensor.type in types.INDICES and 0 <= number < segments.SIZE_LIMIT)
            for index, number in enumerate(segments.numbers(self._read(tensor)))
        )

    def _by_value(self, slot: Slot, tensor: Tensor) -> MLOperand:
        array = np.array(self._read(tensor))
        items: tuple[Any, ...] = segments.numbers(array)
        if array.size <= MAX_SHAPE_ITEMS and tensor.type in types.INDICES:
            is_computed_length = tensor.is_fresh and array.size == 1
            varying = frozenset([0]) if is_computed_length else tensor.varying_items or frozenset()
            items = self._generalised((slot, "item"), items, varying)
        self.expectations.append(Expectation(slot, tensor.type, array.shape, items))
        if any(isinstance(item, str) for item in items):
            symbolic = [mlgraph.named(item) if isinstance(item, str) else item for item in items]
            array = np.array(symbolic, object).reshape(array.shape)
        return self._knowledge.operand(array, tensor.type.carrier)

    def _generalised(self, what: Hashable, numbers: Sequence[int], varying: frozenset[int]) -> tuple[int | str, ...]:
        """A name in place of each number that changes between runs. Those equal now are assumed to stay equal."""
        pattern: list[int | str] = []
        for index, number in enumerate(numbers):
            if (self._start.has_varied((what, index), number) or index in varying) and 0 < number < segments.SIZE_LIMIT:
                name = next((name for name, size in self._sizes.items() if size == number), f"n{len(self._sizes)}")
                self._sizes[name] = number
                pattern.append(name)
            else:
                pattern.append(number)
        return tuple(pattern)
