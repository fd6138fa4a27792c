"""Reads a model, and refuses one that cannot run."""

from __future__ import annotations

import collections
import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from attrs import frozen
from google.protobuf.message import DecodeError

from onnx_frontend.errors import ModelError, UnsupportedError
from onnx_frontend.functions import Functions
from onnx_frontend.model import Graph, Node
from onnx_frontend.parsing import Parser, opsets_of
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
    folder = None
    if isinstance(source, str | os.PathLike):
        # Read, not mapped: the weights are needed again for new shapes, and the file may have changed by then.
        data, folder = memoryview(np.fromfile(source, np.uint8).data), Path(source).absolute().parent
    elif isinstance(source, onnx.ModelProto):
        data = memoryview(source.SerializeToString())
    elif isinstance(source, bytes | bytearray | memoryview):
        data = memoryview(bytes(source))
    else:
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    try:
        structure, raw_data = split_weights(data)
        proto = onnx.ModelProto.FromString(structure)
    except DecodeError as error:
        raise ModelError(f"this is not an ONNX model: {error}") from None
    if not proto.HasField("graph"):
        raise ModelError("this is not an ONNX model: it has no graph")

    parser = Parser(opsets_of(proto.opset_import), folder)
    functions = Functions(parser, proto.functions)
    graph = parser.graph(proto.graph, {}, raw_data)
    _inline_local_functions(graph, functions)
    _refuse_unsupported(graph, functions)
    return Model(graph, functions, proto)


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
