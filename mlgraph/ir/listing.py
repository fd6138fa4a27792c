"""A graph as text. With MLGRAPH_PRINT_IR=1, the compiler verifies and prints the graph after each pass."""

from __future__ import annotations

import os
import sys
from typing import Any

import attrs

from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Node, Scalar
from mlgraph.ir.verify import verify
from mlgraph.ir.views import View


def is_wanted() -> bool:
    return os.environ.get("MLGRAPH_PRINT_IR", "").strip() not in ("", "0")


def show(stage: str, graph: Graph, *, is_changed: bool) -> None:
    print(f"== after {stage}\n{text_of(graph)}" if is_changed else f"== after {stage}: no change", file=sys.stderr)
    verify(graph)


def text_of(graph: Graph) -> str:
    names = {node: f"%{number}" for number, node in enumerate(graph.nodes)}
    lines = []
    for node, name in names.items():
        own = [field.name for field in attrs.fields(type(node))[len(attrs.fields(Node)) :] if field.name != "owner"]
        settings = (f"{field}={_text(value)}" for field in own if (value := getattr(node, field)) is not None)
        arguments = ", ".join([*(names[source] for source in node.inputs), *settings])
        lines.append(f"{name}: {node.dtype}{list(node.shape)} = {type(node).__name__}({arguments})")
    return "\n".join([*lines, *(f"{name!r} = {names[node]}" for name, node in graph.outputs.items())])


def _text(value: Any) -> str:
    if isinstance(value, View):
        return f"{list(value.index)}{''.join(f' if {truth}' for truth in value.valid)}"
    return str(value.value) if isinstance(value, Scalar) else repr(value)
