"""Operators that run as several nodes, because the host must see something between them, such as a count.

The first stage has the operator's inputs and the last its outputs. Those that are translations join the graphs on
either side, and fuse with their neighbours.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from onnx_frontend.model import Graph, Node, Stage, Value, alias
from onnx_frontend.registry import Handler, Kind, handler_of


def stage(
    node: Node,
    function: Callable[..., Any],
    inputs: Sequence[Value | None],
    outputs: Sequence[Value | None],
    *,
    kind: Kind = "translation",
    needs_count: bool = False,
) -> Node:
    """A part of `node`, with its name and attributes, that `function` handles."""
    part = Stage(node.whole, Handler(function, kind, 1, None), needs_count)
    return attrs.evolve(node, inputs=inputs, outputs=outputs, stage=part)


def stage_graph(node: Node, function: Callable[..., Any], inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """A translation as a graph, for a control stage to run as often as it needs."""
    return Graph(inputs, outputs, [stage(node, function, inputs, outputs)])


def intermediates(node: Node, *names: str) -> list[Value]:
    """Values that pass between the stages of a node."""
    return [Value(f"{node.name}/{name}") for name in names]


def in_their_stages(nodes: Iterable[Node]) -> list[Node]:
    """The nodes, with each that runs in stages replaced by those.

    Equal work merges only within a graph. PyTorch writes a NonZero for each use of a mask, so repeats merge here.
    """
    staged: list[Node] = []
    results: dict[tuple[object, ...], Value] = {}
    for node in nodes:
        if (handler := handler_of(node)) is None or handler.kind != "stages":
            staged.append(node)
            continue
        match node.outputs:
            case [Value() as output] if not node.attributes:
                if (first := results.setdefault((node.kind, *node.inputs), output)) is not output:
                    staged.append(alias(first, output))
                    continue
        staged += handler.function(node, *node.inputs)
    return staged
