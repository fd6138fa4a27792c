"""What a traced segment assumes of its inputs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from mlgraph import Guards, MLTensor, Weights
from onnx_frontend.model import Value
from onnx_frontend.tracing.environment import Environment, Slot, on_host, tensor_at
from onnx_frontend.tracing.size_names import SIZE_LIMIT, Negated, numbers, outline


class Expectation(NamedTuple):
    """What a segment assumes of one input. A string is a size's name, which stands for any positive number."""

    slot: Slot
    shape: tuple[int | str, ...]
    items: tuple[int | float | str | Negated, ...] | None = None
    weights: Weights | None = None


class Pattern(NamedTuple):
    outlines: Mapping[Value, Hashable]
    expectations: Sequence[Expectation]
    # The names whose numbers the trace chose, and no input gives.
    parameters: Mapping[str, int]
    guards: Guards
    # The inputs that must be on the host to be matched.
    by_value: Sequence[Value]

    def match(self, environment: Environment) -> dict[str, int] | None:
        """The sizes, if the segment is right for these values."""
        if [outline(environment[value]) for value in self.outlines] != list(self.outlines.values()):
            return None
        # Each pattern with the numbers that must fit it. A decoder's many caches all give the same pair.
        pairs: set[tuple[tuple[Any, ...], tuple[Any, ...]]] = set()
        for slot, shape, items, weights in self.expectations:
            data = tensor_at(environment, slot).data
            pairs.add((shape, data.shape))
            if weights is not None and data is not weights:
                return None
            if items is not None:
                if isinstance(data, MLTensor) or data.shape != shape:
                    return None
                pairs.add((items, numbers(on_host(data))))
        return self.sizes(pairs)

    def sizes(self, pairs: Iterable[tuple[tuple[Any, ...], tuple[Any, ...]]]) -> dict[str, int] | None:
        """From the shapes and items that are expected, each paired with those that came, if they fit."""
        sizes = dict(self.parameters)
        if not all(_bind(pattern, actual, sizes) for pattern, actual in pairs):
            return None
        return sizes if self.guards.hold(sizes) else None


def _bind(pattern: tuple[Any, ...], actual: tuple[int, ...], sizes: dict[str, int]) -> bool:
    if pattern == actual:
        return True
    if len(pattern) != len(actual):
        return False
    for expected, number in zip(pattern, actual, strict=True):
        if isinstance(expected, str):
            if not 0 < number < SIZE_LIMIT or sizes.setdefault(expected, number) != number:
                return False
        elif isinstance(expected, Negated):
            if not Negated.covers(number) or sizes.setdefault(expected.name, -number) != -number:
                return False
        elif expected != number:
            return False
    return True
