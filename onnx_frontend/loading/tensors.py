"""TensorProtos as constant Tensors."""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from mlgraph import Weights
from onnx_frontend import types
from onnx_frontend.errors import ModelError, UnsupportedError
from onnx_frontend.loading import limits, wire
from onnx_frontend.loading.storage import Extent, Storage
from onnx_frontend.types import Array, ElementType
from onnx_frontend.values import Tensor

# The lists whose packed form is the same as raw data.
_FIXED_WIDTH = {
    types.FLOAT: onnx.TensorProto.FLOAT_DATA_FIELD_NUMBER,
    types.DOUBLE: onnx.TensorProto.DOUBLE_DATA_FIELD_NUMBER,
}


def constant(array: Array, element: ElementType | None = None) -> Tensor:
    element = element or types.BY_NUMPY[array.dtype.name]
    return Tensor(Weights(element.carried(array)), element)


class TensorReader:
    """Tensors that are the same bytes of a file, such as tied weights, come out as one Tensor."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._read: dict[Hashable, Tensor] = {}

    def dense(self, proto: onnx.TensorProto) -> Tensor:
        element, shape = _element(proto), tuple(proto.dims)
        described = f"the tensor {proto.name!r} ({element}{list(shape[: limits.MAX_RANK + 1])})"
        length = limits.byte_length(described, shape, element.bits)
        try:
            return self._dense(proto, element, shape, length)
        except ModelError as error:
            raise ModelError(f"{described} {error}") from None

    def sparse(self, proto: onnx.SparseTensorProto) -> Tensor:
        described, shape = f"the sparse tensor {proto.values.name!r}", tuple(proto.dims)
        values, indices = self.dense(proto.values), self.dense(proto.indices)
        assert isinstance(values.data, Weights) and isinstance(indices.data, Weights)
        items, at = values.data.array(), indices.data.array()
        length = limits.byte_length(described, shape, 8 * items.itemsize)
        self._storage.allowance.spend(length)
        if items.ndim != 1 or at.shape not in (items.shape, (len(items), len(shape))) or at.dtype.kind != "i":
            raise ModelError(f"{described} has values {values.data} but indices {indices.data}")
        dense = np.zeros(shape, items.dtype)
        target, index = (dense.reshape(-1), at[:, None]) if at.ndim == 1 else (dense, at)
        if not shape or ((index < 0) | (index >= target.shape)).any():
            raise ModelError(f"{described} has indices that do not fit its shape {list(shape)}")
        target[tuple(index.T)] = items
        return Tensor(Weights(dense), values.type)

    def _dense(self, proto: onnx.TensorProto, element: ElementType, shape: tuple[int, ...], length: int) -> Tensor:
        entries = {entry.key: entry.value for entry in proto.external_data}
        field = proto.RAW_DATA_FIELD_NUMBER
        if proto.data_location == proto.EXTERNAL:
            extent = _external(entries, length)
        elif span := self._storage.spans.get(entries.get(wire.SPAN_KEY, "")):
            field, extent = span.field, Extent(None, span.offset, span.length)
        elif proto.HasField("raw_data"):
            return _from_bytes(np.frombuffer(proto.raw_data, np.uint8), element, shape, length)
        else:
            return _from_list(proto, element)
        if (key := (extent, element, shape)) not in self._read:
            is_raw = field in (proto.RAW_DATA_FIELD_NUMBER, _FIXED_WIDTH.get(element))
            is_converted = element is types.BOOL or (element.bits == 16 and element is not types.FLOAT16)
            data = self._storage.read(extent, is_kept=is_raw and not is_converted)
            if is_raw:
                self._read[key] = _from_bytes(data, element, shape, length)
            else:
                self._read[key] = _from_list(proto, element, wire.delimited(field, data.tobytes()))
        return self._read[key]


def _element(proto: onnx.TensorProto) -> ElementType:
    try:
        return types.from_code(proto.data_type)
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"the tensor {proto.name!r}: {error}") from None


def _external(entries: dict[str, str], length: int) -> Extent:
    location, offset, stated = entries.get("location", ""), entries.get("offset", "0"), entries.get("length", "0")
    if not isinstance(location, str):
        raise ModelError(f"is in {location!r}, whose name is not UTF-8")
    for key, number in (("offset", offset), ("length", stated)):
        if not isinstance(number, str) or not re.fullmatch(r"[0-9]{1,19}", number):
            raise ModelError(f"has the {key} {number!r}, which is not a number of bytes")
    if int(stated) not in (0, length):
        raise ModelError(f"takes {length} bytes, but has {stated} in {location!r}")
    return Extent(location, int(offset), length)


def _from_bytes(data: Array, element: ElementType, shape: tuple[int, ...], length: int) -> Tensor:
    if data.size != length:
        raise ModelError(f"takes {length} bytes, but has {data.size}")
    if element.bits == 4:
        return Tensor(Weights(data, element.carrier, shape), element)
    return constant((data != 0 if element is types.BOOL else data.view(element.numpy)).reshape(shape), element)


def _from_list(proto: onnx.TensorProto, element: ElementType, rest: bytes = b"") -> Tensor:
    """`rest` is the serialised part of the list that `proto` lacks."""
    try:
        array = numpy_helper.to_array(onnx.TensorProto.FromString(proto.SerializeToString() + rest) if rest else proto)
    except (ValueError, DecodeError) as error:
        raise ModelError("does not hold that many values") from error
    return constant(array.view(np.uint8) != 0 if element is types.BOOL else array, element)
