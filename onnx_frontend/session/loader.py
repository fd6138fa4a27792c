"""Loads a session's model, and fixes the dimensions that its options name."""

from __future__ import annotations

from attrs import evolve

from onnx_frontend.errors import InvalidArgument
from onnx_frontend.loading import reader
from onnx_frontend.loading.reader import Model, Source
from onnx_frontend.session.options import SessionOptions


def load(source: Source, options: SessionOptions) -> Model:
    _override_sizes(model := reader.load(source), options)
    return model


def _override_sizes(model: Model, options: SessionOptions) -> None:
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
