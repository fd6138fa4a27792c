"""TensorProtos as constant Tensors."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from mlgraph import Weights
from onnx_frontend import types
from onnx_frontend.errors import ModelError
from onnx_frontend.types import Array, ElementType
from onnx_frontend.values import Tensor


def constant(array: Array, element: ElementType | None = None) -> Tensor:
    element = element or types.BY_NUMPY[array.dtype.name]
    return Tensor(Weights(element.carried(array)), element)


def read_tensor(proto: onnx.TensorProto, model: Path | None, raw: memoryview | None = None) -> Tensor:
    """`raw` is the proto's raw data, if that was left in the file's buffer."""
    element, shape = types.from_code(proto.data_type), tuple(proto.dims)
    described = f"the tensor {proto.name!r} ({element}{list(shape)})"
    if any(size < 0 for size in shape):
        raise ModelError(f"{described} has a negative size")
    is_packed = element in (types.INT4, types.UINT4)
    length = -(-math.prod(shape) // 2) if is_packed else math.prod(shape) * element.numpy.itemsize
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        data = _read_external(proto, model, length, described)
    elif raw is not None or proto.HasField("raw_data"):
        data = np.frombuffer(proto.raw_data if raw is None else raw, np.uint8)
    else:
        try:
            return constant(numpy_helper.to_array(proto), element)
        except ValueError as error:
            raise ModelError(f"{described} does not hold that many values") from error
    if data.size != length:
        raise ModelError(f"{described} takes {length} bytes, but has {data.size}")
    if is_packed:
        return Tensor(Weights(data, element.carrier, shape), element)
    return constant((data != 0 if element is types.BOOL else data.view(element.numpy)).reshape(shape), element)


def read_sparse_tensor(proto: onnx.SparseTensorProto, model: Path | None) -> Tensor:
    values, indices = (read_tensor(part, model) for part in (proto.values, proto.indices))
    assert isinstance(values.data, Weights) and isinstance(indices.data, Weights)
    dense, at = np.zeros(tuple(proto.dims), values.data.array().dtype), indices.data.array()
    try:
        dense.reshape(-1)[at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), dense.shape)] = values.data.array()
    except (IndexError, ValueError) as error:
        raise ModelError(f"the sparse tensor {proto.values.name!r} has indices that do not fit: {error}") from None
    return Tensor(Weights(dense), values.type)


def _read_external(proto: onnx.TensorProto, model: Path | None, length: int, described: str) -> Array:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location = entries.get("location", "")
    if model is None:
        raise ModelError(f"{described} is in the file {location!r}, so the model must be loaded by its path")
    path = model.parent / location
    # Download caches keep a model and its data as links into one store.
    if not any(path.resolve().is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent)):
        raise ModelError(f"{described} is in {location!r}, which is outside the model's folder")
    if not path.is_file():
        raise ModelError(f"{described} is in {location!r}, which is missing from {model.parent}")
    if not entries.get("offset", "0").isdecimal():
        raise ModelError(f"{described} has the offset {entries['offset']!r}, which is not a position in a file")
    offset = int(entries.get("offset", 0))
    if offset + length > path.stat().st_size:
        raise ModelError(f"{described} needs bytes {offset} to {offset + length} of {location!r}, which is too short")
    return np.fromfile(path, np.uint8, length, offset=offset)
