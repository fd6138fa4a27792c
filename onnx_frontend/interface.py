"""What a model says of itself: its inputs, outputs and metadata, as onnxruntime presents them."""

from __future__ import annotations

from typing import NamedTuple

import onnx
from attrs import evolve

from onnx_frontend.errors import InvalidArgument
from onnx_frontend.loading import Model
from onnx_frontend.model import Value
from onnx_frontend.options import SessionOptions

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


def override_sizes(model: Model, options: SessionOptions) -> None:
    """Put the options' sizes in the declared shapes. One for a dimension that the model lacks is no error."""
    names = dict(options.sizes_by_name)
    infos = {info.name: info for info in model.proto.graph.input}
    for value in model.graph.inputs:
        dims = infos[value.name].type.tensor_type.shape.dim
        if value.declared is None or not value.declared.shape or not dims:
            continue
        shape = list(value.declared.shape)
        for axis, (size, dim) in enumerate(zip(shape, dims, strict=True)):
            fixed = options.sizes_by_name.get(size, size) if isinstance(size, str) else size
            shape[axis] = options.sizes_by_denotation.get(dim.denotation.upper(), fixed)
            if isinstance(fixed, int) and shape[axis] != fixed:
                raise InvalidArgument(
                    f"{dim.denotation} cannot be {shape[axis]}: axis {axis} of input {value.name!r} is {fixed}"
                )
            if isinstance(size, str) and isinstance(chosen := shape[axis], int):
                names[size] = chosen
        value.declared = evolve(value.declared, shape=tuple(shape))
    for value in model.graph.outputs:
        if value.declared is not None and value.declared.shape:
            sizes = tuple(names.get(size, size) if isinstance(size, str) else size for size in value.declared.shape)
            value.declared = evolve(value.declared, shape=sizes)
