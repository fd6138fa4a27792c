"""Orders a graph's nodes so that it splits into few segments."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_frontend.model import Node, Value, reads_only_shapes
from onnx_frontend.registry import handler_of

# For the operators that give a tensor a size that was computed, the first of the inputs that say it.
_SIZE_INPUTS = {"Range": 0, "ConstantOfShape": 0, "Expand": 1, "Tile": 1}


def _is_host_step(node: Node) -> bool:
    handler = handler_of(node)
    return (handler is not None and handler.kind != "translation") or bool(node.stage and node.stage.needs_count)


def _sized_by_data(nodes: Sequence[Node]) -> set[Node]:
    """The nodes whose output's shape follows from tensors' elements, which the host must then read."""
    from_shapes: set[Value | None] = set()
    found = set()

    def is_data(value: Value | None) -> bool:
        return value is not None and value.constant is None and value not in from_shapes

    for node in nodes:
        if node.kind in _SIZE_INPUTS and any(map(is_data, node.inputs[_SIZE_INPUTS[node.kind] :])):
            found.add(node)
        if reads_only_shapes(node.kind) or not any(map(is_data, node.reads)):
            from_shapes.update(node.outputs)
    return found


def scheduled(nodes: Sequence[Node]) -> list[Node]:
    """Host steps come as early as they can, and so together. Every other node waits until one needs it."""
    steps_before: dict[Value | None, int] = {}
    turns: dict[Node, float] = {}
    sized_by_data = _sized_by_data(nodes)
    for node in nodes:
        count = max((steps_before.get(value, 0) for value in node.reads), default=0)
        if _is_host_step(node) or node in sized_by_data:
            count += 1
            turns[node] = 2 * count
        steps_before.update(dict.fromkeys(node.outputs, count))
    deadlines: dict[Value | None, float] = {}
    for node in reversed(nodes):
        due = turns[node] - 1 if node in turns else min(deadlines.get(value, math.inf) for value in node.outputs)
        turns.setdefault(node, due)
        deadlines.update({value: min(due, deadlines.get(value, due)) for value in node.reads})
    return sorted(nodes, key=turns.__getitem__)
