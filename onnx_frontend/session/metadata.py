"""What a model says of itself: its inputs, outputs and metadata, as onnxruntime presents them."""

from __future__ import annotations

from typing import NamedTuple

import onnx

from onnx_frontend.model import Value

# What onnxruntime gives as the version of a model that states none.
_NO_VERSION = 2**63 - 1


class NodeArg(NamedTuple):
    """An input or output. `shape` has sizes, names, and None where nothing is declared."""

    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


def described(value: Value) -> NodeArg:
    declared = value.declared
    return NodeArg(value.name, str(declared or ""), list(declared.shape or ()) if declared else [])


def metadata(proto: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=proto.producer_name,
        domain=proto.domain,
        version=proto.model_version if proto.HasField("model_version") else _NO_VERSION,
        description=proto.doc_string,
        graph_name=proto.graph.name,
        graph_description=proto.graph.doc_string,
        custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
    )
