"""Orders a graph's nodes so that it splits into few segments."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_frontend.model import Node, Value
from onnx_frontend.registry import handler_of


def _is_host_step(node: Node) -> bool:
    handler = handler_of(node)
    return (handler is not None and handler.kind != "translation") or bool(node.stage and node.stage.needs_count)


def scheduled(nodes: Sequence[Node]) -> list[Node]:
    """Host steps come as early as they can, and so together. Every other node waits until one needs it."""
    steps_before: dict[Value | None, int] = {}
    stages: dict[Node, float] = {}
    for node in nodes:
        count = max((steps_before.get(value, 0) for value in node.reads), default=0)
        if _is_host_step(node):
            count += 1
            stages[node] = 2 * count
        steps_before.update(dict.fromkeys(node.outputs, count))
    deadlines: dict[Value | None, float] = {}
    for node in reversed(nodes):
        due = stages[node] - 1 if node in stages else min(deadlines.get(value, math.inf) for value in node.outputs)
        stages.setdefault(node, due)
        deadlines.update({value: min(due, deadlines.get(value, due)) for value in node.reads})
    return sorted(nodes, key=stages.__getitem__)
