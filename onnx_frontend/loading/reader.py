"""Reads a model, and refuses one that cannot run."""

from __future__ import annotations

import collections
import contextlib
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import onnx
from attrs import frozen
from google.protobuf.message import DecodeError, EncodeError

from onnx_frontend.errors import ModelError, UnsupportedError
from onnx_frontend.loading import formats, signatures, wire
from onnx_frontend.loading.functions import Functions
from onnx_frontend.loading.limits import MAX_NESTING
from onnx_frontend.loading.parser import Parser, opsets_of
from onnx_frontend.loading.storage import Storage
from onnx_frontend.loading.tensors import TensorReader
from onnx_frontend.model import Graph, Node
from onnx_frontend.registry import handler_of, refused_options

Source: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto


@frozen
class Model:
    graph: Graph
    functions: Functions
    # The structure and the metadata. Weights may be missing from it.
    proto: onnx.ModelProto


def load(source: Source) -> Model:
    """A model that can run. Once this returns, nothing that happens to the source affects it."""
    model = read(source)
    refused = collections.defaultdict(list)
    for node in model.graph.all_nodes():
        if (reason := _refusal(model, node)) is not None:
            refused[f"{node.domain or 'ai.onnx'}.{node.op_type}, opset {node.opset}", reason].append(node.name)
    if refused:
        lines = (f"\n  {kind}: {', '.join(map(repr, names))}{reason}" for (kind, reason), names in refused.items())
        raise UnsupportedError(f"the model has nodes that are not supported:{''.join(lines)}")
    for node in model.graph.all_nodes():
        signatures.check_node(node)
    return model


def read(source: Source) -> Model:
    """A model, whether or not its operators are supported."""
    try:
        return _read(source)
    except (DecodeError, EncodeError) as error:
        if "depth" in str(error).lower():
            raise UnsupportedError(f"the model's subgraphs nest more than {MAX_NESTING} deep") from None
        raise ModelError(f"this is not an ONNX model: {error}") from None
    except MemoryError as error:
        raise UnsupportedError(f"the model does not fit in memory: {error}") from None


def unsupported(model: Model) -> list[Node]:
    return [node for node in model.graph.all_nodes() if _refusal(model, node) is not None]


def _refusal(model: Model, node: Node) -> str | None:
    """None if the node is supported. Otherwise a remark on its options, or "" if the operator itself is at fault."""
    if not node.domain and node.opset > onnx.defs.onnx_opset_version():
        return ""
    if (handler := handler_of(node)) is None:
        return None if model.functions.defines(node) else ""
    options = [*refused_options(node, handler), *signatures.refused_types(node)]
    return "".join(f" ({option} is not supported)" for option in options) or None


def _read(source: Source) -> Model:
    if isinstance(source, str | os.PathLike):
        path = Path(source).absolute()
        if path.exists() and not path.is_file():
            raise ModelError(f"{path} is {'a folder' if path.is_dir() else 'a pipe or a device'}, not a model's file")
        with path.open("rb") as file:
            return _from_file(file, path)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_file(io.BytesIO(bytes(source)), None)
    if not isinstance(source, onnx.ModelProto):
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    # Not by way of bytes, which protobuf limits to 2 GB.
    proto = _without(source, "graph")
    proto.graph.CopyFrom(_without(source.graph, "initializer"))
    return _parsed(proto, source.graph.initializer, Storage())


def _from_file(file: BinaryIO, path: Path | None) -> Model:
    formats.refuse_foreign(file.read(formats.HEAD_LENGTH))
    proto, spans = wire.skim(file)
    with contextlib.closing(Storage(file, spans, path)) as storage:
        return _parsed(proto, proto.graph.initializer, storage)


def _parsed(proto: onnx.ModelProto, initializers: Iterable[onnx.TensorProto], storage: Storage) -> Model:
    if not proto.graph.output:
        raise ModelError("this is not an ONNX model, or it is truncated: it has no graph with outputs")
    if not proto.opset_import:
        raise ModelError("the model imports no opset: it may be truncated")
    # Older optimisers of onnxruntime fused nodes into its domain without importing it.
    parser = Parser({"com.microsoft": 1} | opsets_of(proto.opset_import), TensorReader(storage))
    functions = Functions(parser, proto.functions)
    graph = parser.graph(proto.graph, {}, initializers)
    functions.inline_local(graph)
    return Model(graph, functions, proto)


def _without(message: Any, name: str) -> Any:
    """A copy of a proto, less one field."""
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name != name})
