"""OrtValue: a tensor with its ONNX type, in the host's memory or on a device."""

from __future__ import annotations

import ctypes
import itertools
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from mlgraph import MLContext, MLTensor
from onnx_frontend import types
from onnx_frontend.errors import InvalidArgument, UnsupportedError
from onnx_frontend.model import ValueType
from onnx_frontend.session.engine import Engine, fits_device
from onnx_frontend.session.providers import shared_context
from onnx_frontend.types import Array, ElementType

# Device memory has no address, so `data_ptr` gives a handle.
_handles = itertools.count(1)
_by_handle: weakref.WeakValueDictionary[int, OrtValue] = weakref.WeakValueDictionary()

_PLAIN = frozenset({np.ndarray, MLTensor})


class OrtValue:
    """Made by its class methods and by runs. Every device type but "cpu", "cuda" among them, means the GPU."""

    def __init__(
        self, data: Array | MLTensor, element: ElementType, device_type: str = "cpu", context: MLContext | None = None
    ) -> None:
        self._data = data
        self._element = element
        self._device_type = device_type.lower()
        self._context = context
        self._handle = next(_handles)

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, *, context: MLContext | None = None
    ) -> Self:
        """On "cpu" it shares the array's memory. Otherwise it is a copy, on `context` or else on that device's."""
        if not isinstance(numpy_obj, np.ndarray):
            raise TypeError(f"an OrtValue is made from a numpy array, not {type(numpy_obj).__name__}")
        if is_host(device_type):
            return cls(numpy_obj, _element_type(numpy_obj.dtype))
        value = cls.ortvalue_from_shape_and_type(
            numpy_obj.shape, numpy_obj.dtype, device_type, device_id, context=context
        )
        value.update_inplace(numpy_obj)
        return value

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        *,
        context: MLContext | None = None,
    ) -> Self:
        """Zeros. `element_type` is a numpy type or the number of an ONNX type."""
        element = _element_type(element_type)
        if is_host(device_type) or not fits_device(shape, element):
            return cls(np.zeros(shape, element.numpy), element, device_type)
        context = context or shared_context(device_id)
        tensor = context.create_tensor(data_type=element.carrier, shape=shape, readable=True, writable=True)
        return cls(tensor, element, device_type, context)

    def numpy(self) -> Array:
        """The array itself on the host, or a copy of what is on the device."""
        if isinstance(self._data, np.ndarray):
            return self._data if is_host(self._device_type) else self._data.copy()
        assert self._context is not None
        return self._element.restored(self._context.read_tensor(self._data))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrite the contents with data of the same type and shape."""
        array = np.asarray(data)
        self._check_fit("the data", OrtValue(array, _element_type(array.dtype)))
        if isinstance(self._data, np.ndarray):
            self._data[...] = array
        else:
            assert self._context is not None
            self._context.write_tensor(self._data, self._element.carried(array))

    def data_ptr(self) -> int:
        """The address on the host. On a device, a handle that only `IOBinding` understands."""
        if not is_host(self._device_type):
            _by_handle[self._handle] = self
            return self._handle
        array = self.numpy()
        if not array.flags.c_contiguous or not array.dtype.isnative:
            raise InvalidArgument("the array has no single address: it is not contiguous, or not in native byte order")
        return array.ctypes.data

    def device_name(self) -> str:
        return self._device_type

    def shape(self) -> list[int]:
        return list(self._data.shape)

    def data_type(self) -> str:
        return f"tensor({self._element})"

    def element_type(self) -> int:
        return self._element.code

    def tensor_size_in_bytes(self) -> int:
        return -(-math.prod(self._data.shape) * self._element.bits // 8)

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        """A sequence is a list of OrtValues."""
        return False

    def __repr__(self) -> str:
        return f"OrtValue({self._element}{self.shape()} on {self._device_type})"

    def _as_feed(self, declared: ValueType | None, context: MLContext) -> Array | MLTensor:
        """An MLTensor does not tell its ONNX type, so it is fed only to an input that declares the same."""
        is_resident = self._context is context and declared is not None and declared.element is self._element
        return self._data if is_resident else self.numpy()

    def _check_fit(self, what: str, other: OrtValue) -> None:
        if (other._element, other.shape()) != (self._element, self.shape()):
            raise InvalidArgument(f"{what} is {other._element}{other.shape()}, which does not fit {self}")

    def _take(self, result: OrtValue) -> None:
        """Hold what a run gave. Nobody else has either tensor, so on a device that needs no copy."""
        if isinstance(self._data, MLTensor) and result._context is self._context:
            self._data = result._data
        else:
            self.update_inplace(result)


def is_host(device_type: str) -> bool:
    return device_type.lower() == "cpu"


def as_feeds(given: Mapping[str, Any], engine: Engine) -> dict[str, Any]:
    """Feeds with each OrtValue replaced by its MLTensor or its array."""
    if type(given) is dict and _PLAIN.issuperset(map(type, given.values())):
        return given.copy()
    if not isinstance(given, Mapping):
        raise TypeError(f"the feeds must be a dict from inputs' names to arrays, not {type(given).__name__}")
    feeds = dict(given)
    for name, feed in given.items():
        declared = engine.inputs[name].declared if name in engine.inputs else None
        if isinstance(feed, OrtValue):
            feeds[name] = feed._as_feed(declared, engine.context)
        elif declared is not None and declared.is_sequence and isinstance(feed, list | tuple):
            feeds[name] = [x._as_feed(declared, engine.context) if isinstance(x, OrtValue) else x for x in feed]
    return feeds


def as_values(result: Any, device_type: str) -> Any:
    """An output with no bare array in it."""
    if isinstance(result, list):
        return [as_values(item, device_type) for item in result]
    return OrtValue(result, _element_type(result.dtype), device_type) if isinstance(result, np.ndarray) else result


def at_pointer(device_type: str, pointer: int, element_type: Any, shape: Sequence[int]) -> OrtValue:
    """The host's memory at an address, which the caller keeps alive, or the OrtValue whose handle this is."""
    element = _element_type(element_type)
    if 0 in shape:
        return OrtValue(np.empty(shape, element.numpy), element, device_type)
    if not is_host(device_type):
        if (value := _by_handle.get(pointer)) is None:
            raise UnsupportedError(
                f"shaders cannot reach another library's {device_type} memory: bind an OrtValue or an array"
            )
        if (value._element, value.shape()) != (element, list(shape)):
            raise InvalidArgument(f"the pointer is that of {value}, not of {element}{list(shape)}")
        return value
    if pointer <= 0 or pointer in _by_handle:
        raise InvalidArgument(f"{pointer} is not an address on the host")
    if element.bits == 4:
        raise UnsupportedError(f"{element} cannot be bound by its address: bind an OrtValue")
    memory = (ctypes.c_byte * (math.prod(shape) * element.numpy.itemsize)).from_address(pointer)
    return OrtValue(np.frombuffer(memoryview(memory), element.numpy).reshape(shape), element)


def _element_type(given: Any) -> ElementType:
    if isinstance(given, int):
        return types.from_code(given)
    if (name := np.dtype(given).name) not in types.BY_NUMPY:
        raise UnsupportedError(f"the data type {name} is not supported")
    return types.BY_NUMPY[name]
