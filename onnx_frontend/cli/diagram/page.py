"""The self-contained page of `mlgraph inspect --html`. A model's text reaches it only as JSON data."""

from __future__ import annotations

import base64
import hashlib
import json
import string
from collections.abc import Sequence
from importlib import resources
from typing import Any

from mlgraph import KernelReport, profiling
from mlgraph.text import printable
from onnx_frontend.cli.diagram.boxes import Box, boxes
from onnx_frontend.cli.diagram.layout import BOX_WIDTH, lay_out
from onnx_frontend.model import Graph, Node, Value

_LINE_HEIGHT = 16
_PADDING = 14
_LINE_LENGTH = 31
_MAX_LINES = 4


def render(
    report: dict[str, Any],
    graph: Graph,
    kernels: Sequence[KernelReport],
    unsupported: Sequence[Node],
    on_host: Sequence[Node],
) -> str:
    drawn = boxes(graph, kernels, set(unsupported), set(on_host))
    labels = {box: _labels(box, kernels) for box in drawn}
    heights = {box: _PADDING + _LINE_HEIGHT * len(lines) for box, lines in labels.items()}
    layout = lay_out(drawn, heights)
    numbers = {box: number for number, box in enumerate(drawn)}
    shaders = {source: number for number, source in enumerate(dict.fromkeys(kernel.wgsl for kernel in kernels))}
    data = {
        "report": report,
        "boxWidth": BOX_WIDTH,
        "lineHeight": _LINE_HEIGHT,
        "boxes": [
            {
                "role": box.role,
                "place": [round(x) for x in layout.places[box]],
                "height": heights[box],
                "labels": labels[box],
                "value": box.value and _value(box.value),
                "nodes": [_node(node) for node in box.nodes],
                "kernels": box.kernels,
                "sources": [numbers[source] for source in box.sources],
            }
            for box in drawn
        ],
        "lines": [[numbers[source], *map(round, points)] for source, *points in layout.lines],
        "shaders": list(shaders),
        "shaderOf": [shaders[kernel.wgsl] for kernel in kernels],
    }
    assets = resources.files(__package__) / "assets"
    html, style, script = ((assets / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    return string.Template(html).substitute(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" in it, nothing in the data can end its element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _labels(box: Box, kernels: Sequence[KernelReport]) -> list[str]:
    """A heading, then the operators, then where in the model they are."""
    if box.value is not None:
        return [_tail(box.value.name), _head(_type(box.value))]
    where = [_tail(node.name) for node in box.nodes[-1:]]
    if box.role != "kernel":
        return [_tail(box.nodes[0].op_type), *where]
    operators = [node.op_type for node in box.nodes] or kernels[box.kernels[0]].operators
    lines: list[str] = []
    for word in profiling.operator_types(operators).split(", "):
        if lines and len(lines[-1]) + len(word) + 2 <= _LINE_LENGTH:
            lines[-1] += f", {word}"
        elif word:
            lines.append(_tail(word))
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES - 1 :] = ["…"]
    more = f" +{len(box.kernels) - 1}" if len(box.kernels) > 1 else ""
    return [max((kernels[x] for x in box.kernels), key=lambda kernel: kernel.flops).kind + more, *lines, *where]


def _head(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LINE_LENGTH else f"{text[: _LINE_LENGTH - 1]}…"


def _tail(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LINE_LENGTH else f"…{text[1 - _LINE_LENGTH :]}"


def _type(value: Value) -> str:
    if value.constant is not None:
        return f"{value.constant.type}{list(value.constant.data.shape)}, constant"
    if value.declared is None or value.declared.shape is None:
        return str(value.declared or "")
    return f"{value.declared.element}[{', '.join('?' if size is None else str(size) for size in value.declared.shape)}]"


def _value(value: Value) -> dict[str, str]:
    return {"name": value.name, "type": _type(value)}


def _node(node: Node) -> dict[str, Any]:
    plain = {name: x for name, x in node.attributes.items() if isinstance(x, int | float | str | list)}
    return {
        "name": node.name,
        "type": node.op_type,
        "attributes": {name: str(x)[:200] for name, x in plain.items()},
        "inputs": [_value(value) for value in node.inputs if value is not None],
        "outputs": [_value(value) for value in node.outputs if value is not None],
    }
