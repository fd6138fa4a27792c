"""Reads a model, and refuses one that cannot run."""

from __future__ import annotations

import collections
import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from attrs import frozen
from google.protobuf.message import DecodeError

from onnx_frontend.errors import ModelError, UnsupportedError
from onnx_frontend.functions import Functions
from onnx_frontend.model import Graph, Node
from onnx_frontend.parsing import Initializer, Parser, opsets_of
from onnx_frontend.registry import handler_of
from onnx_frontend.wire import split_weights

Source: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto


@frozen
class Model:
    graph: Graph
    functions: Functions
    # Everything but the weights of the main graph.
    proto: onnx.ModelProto


def load(source: Source) -> Model:
    path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
    if path is not None:
        # Read, not mapped: the weights are needed again for new shapes, and the file may have changed by then.
        proto, initializers = _parsed(memoryview(np.fromfile(path, np.uint8).data))
    elif isinstance(source, bytes | bytearray | memoryview):
        proto, initializers = _parsed(memoryview(bytes(source)))
    elif isinstance(source, onnx.ModelProto):
        # Not by way of bytes, which protobuf limits to 2 GB.
        proto = _without(source, "graph")
        proto.graph.MergeFrom(_without(source.graph, "initializer"))
        initializers = [(tensor, None) for tensor in source.graph.initializer]
    else:
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    if not proto.graph.output:
        raise ModelError("this is not an ONNX model: it has no graph with outputs")

    parser = Parser(opsets_of(proto.opset_import), path)
    functions = Functions(parser, proto.functions)
    graph = parser.graph(proto.graph, {}, initializers)
    _inline_local_functions(graph, functions)
    _refuse_unsupported(graph, functions)
    return Model(graph, functions, proto)


def _parsed(data: memoryview) -> tuple[onnx.ModelProto, list[Initializer]]:
    try:
        structure, raw_data = split_weights(data)
        proto = onnx.ModelProto.FromString(structure)
    except DecodeError as error:
        raise ModelError(f"this is not an ONNX model: {error}") from None
    return proto, list(zip(proto.graph.initializer, raw_data, strict=True))


def _without(message: Any, name: str) -> Any:
    """A copy of a proto, less one field."""
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name != name})


def _inline_local_functions(graph: Graph, functions: Functions) -> None:
    nodes: list[Node] = []
    pending = list(reversed(graph.nodes))
    while pending:
        node = pending.pop()
        if functions.is_local(node) and handler_of(node) is None:
            pending += reversed(functions.expand(node))
        else:
            nodes.append(node)
            for subgraph in node.subgraphs:
                _inline_local_functions(subgraph, functions)
    graph.nodes = nodes


def _refuse_unsupported(graph: Graph, functions: Functions) -> None:
    refused = collections.defaultdict(list)
    for node in graph.all_nodes():
        is_unknown_opset = not node.domain and node.opset > onnx.defs.onnx_opset_version()
        if is_unknown_opset or (handler_of(node) is None and not functions.defines(node)):
            refused[f"{node.domain or 'ai.onnx'}.{node.op_type}, opset {node.opset}"].append(node.name)
    if refused:
        lines = (f"\n  {kind}: {', '.join(map(repr, names))}" for kind, names in refused.items())
        raise UnsupportedError(f"the model has nodes that are not supported:{''.join(lines)}")
