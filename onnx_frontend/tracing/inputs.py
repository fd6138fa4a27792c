"""How values enter a segment: as weights, as inputs of its graph, or by value. Each leaves an expectation."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

import mlgraph
from mlgraph import Dim, MLContext, MLOperand, Weights
from onnx_frontend import types
from onnx_frontend.model import Value
from onnx_frontend.tracing import size_names
from onnx_frontend.tracing.environment import Environment, Slot, tensor_at
from onnx_frontend.tracing.known import MAX_SHAPE_ITEMS, Knowledge
from onnx_frontend.tracing.patterns import Expectation
from onnx_frontend.tracing.size_names import Negated
from onnx_frontend.types import Array
from onnx_frontend.values import Names, Operands, Symbolic, Tensor, Tensors, Typed


class Attempt(NamedTuple):
    """How a trace starts. It may find that it must start again in another way."""

    context: MLContext
    # The inputs whose values decide shapes.
    by_value: frozenset[Slot] = frozenset()
    # Sizes that the model names although only one number will do. Kernels do better with the number.
    pinned: frozenset[tuple[str, int]] = frozenset()
    has_names: bool = True


class Entry:
    def __init__(
        self,
        knowledge: Knowledge,
        sizes: dict[str, int],
        attempt: Attempt,
        environment: Environment,
        read: Callable[[Tensor], Array],
    ) -> None:
        self.outlines: dict[Value, Hashable] = {}
        self.expectations: list[Expectation] = []
        self.parameters: dict[str, int] = {}
        self.feeds: dict[str, Slot] = {}
        self.slots: dict[MLOperand, Slot] = {}
        self.constants: dict[MLOperand, Tensor] = {}
        self._read = read
        self._knowledge = knowledge
        self._sizes = sizes
        self._attempt = attempt
        self._environment = environment
        self._pins: dict[object, tuple[str, int]] = {}

    def tensor_at(self, slot: Slot) -> Tensor:
        return tensor_at(self._environment, slot)

    def pinned(self) -> set[tuple[str, int]]:
        """The named sizes that an operator has required to be the number that they are."""
        return {self._pins[equation] for equation in self._pins.keys() & self._knowledge.guards.constraints}

    def constant(self, tensor: Tensor) -> Typed:
        assert isinstance(tensor.data, Weights)
        operand = self._knowledge.builder.ext.weights(tensor.data)
        self.constants[operand] = tensor
        return Typed(operand, tensor.type)

    def parameter(self, number: int) -> Dim:
        if not self._attempt.has_names or not 0 < number < size_names.SIZE_LIMIT:
            return number
        name = f"parameter {len(self.parameters)}"
        while name in self._sizes:
            name += "'"
        self.parameters[name] = self._sizes[name] = number
        return mlgraph.named(name)

    def enter(self, value: Value) -> Symbolic:
        if value not in self._environment:
            assert value.constant is not None
            return self.constant(value.constant)
        held = self._environment[value]
        self.outlines[value] = size_names.outline(held)
        if isinstance(held, Tensors):
            return Operands(tuple(self._enter((value, i), x) for i, x in enumerate(held.items)), held.type)
        return held and Typed(self._enter((value, None), held), held.type)

    def _enter(self, slot: Slot, tensor: Tensor) -> MLOperand:
        data = tensor.data
        if isinstance(data, Weights):
            self.expectations.append(Expectation(slot, data.shape, weights=data))
            operand = self.constant(tensor).operand
        elif slot in self._attempt.by_value or size_names.is_shape(tensor):
            operand = self._by_value(slot, tensor)
        else:
            shape = self._pattern(data.shape, size_names.axis_names(tensor))
            self.expectations.append(Expectation(slot, shape))
            name = f"{slot[0].name} #{len(self.feeds)}"
            self.feeds[name] = slot
            operand = self._knowledge.builder.input(name, data_type=tensor.type.carrier, shape=shape)
        self.slots[operand] = slot
        return operand

    def _by_value(self, slot: Slot, tensor: Tensor) -> MLOperand:
        array = np.array(self._read(tensor))
        items: tuple[Any, ...] = size_names.numbers(array)
        if array.size <= MAX_SHAPE_ITEMS and tensor.type in types.INDICES:
            names = tensor.item_names or tuple(f"{slot[0].name}[{index}]" for index in range(array.size))
            items = tuple(itertools.starmap(self._item, zip(items, names, strict=True)))
        self.expectations.append(Expectation(slot, array.shape, items))
        if any(isinstance(item, str | Negated) for item in items):
            array = np.array(list(map(_dim, items)), object).reshape(array.shape)
        return self._knowledge.operand(array, tensor.type.carrier)

    def _item(self, number: int, name: str | None) -> int | str | Negated:
        is_negated = Negated.covers(number)
        (item,) = self._pattern([-number if is_negated else number], (name,))
        return number if isinstance(item, int) else Negated(item) if is_negated else item

    def _pattern(self, numbers: Sequence[int], names: Names) -> tuple[int | str, ...]:
        return tuple(
            self._name(name, number)
            if self._attempt.has_names and name and 0 < number < size_names.SIZE_LIMIT
            else number
            for number, name in zip(numbers, names, strict=True)
        )

    def _name(self, hint: str, number: int) -> int | str:
        """A model's names are only hints. Where one stands for several numbers, it is primed to tell them apart."""
        if (hint, number) in self._attempt.pinned:
            return number
        name = hint
        others: list[Dim] = [size for pinned, size in sorted(self._attempt.pinned) if pinned == hint]
        while self._sizes.setdefault(name, number) != number:
            others.append(mlgraph.named(name))
            name += "'"
        size = mlgraph.named(name)
        for other in others:
            self._knowledge.guards.equal(size, other)
        self._pins[mlgraph.equal(size, number)] = self._pins[mlgraph.equal(number, size)] = hint, number
        return name


def _dim(item: int | str | Negated) -> Dim:
    if isinstance(item, Negated):
        return -mlgraph.named(item.name)
    return mlgraph.named(item) if isinstance(item, str) else item
