"""A user's data as numpy arrays or bytes: lists, buffers, and the arrays of other libraries such as PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlgraph.ir.dtypes import Array, DataType, to_bytes

_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__")
_SUPPORTED = frozenset(dtype.value for dtype in DataType)
# The type to convert to, where it is not float32.
_SUBSTITUTES = {"bool": "uint8", "int16": "int32", "uint16": "uint32"}


def is_array(data: object) -> bool:
    return any(hasattr(data, protocol) for protocol in _PROTOCOLS)


def to_numpy(data: Any, what: str, *, allow_float64: bool = False) -> Array:
    """An array or typed buffer of the host, perhaps not copied. For a type that WebNN lacks, it raises with advice."""
    if hasattr(data, "requires_grad"):  # PyTorch, whose tensors refuse numpy in several ways
        _check_type(str(data.dtype).removeprefix("torch."), ".to(torch.{})", what, allow_float64)
        if data.device.type != "cpu":
            raise TypeError(f"{what} is on the device {data.device}: bring it to the host with .cpu()")
        data = data.detach().to_dense().resolve_neg()
    array = np.from_dlpack(data) if hasattr(data, "__dlpack__") and not hasattr(data, "__array__") else np.asarray(data)
    _check_type(array.dtype.name, ".astype('{}')", what, allow_float64)
    return array


def _check_type(name: str, conversion: str, what: str, allow_float64: bool) -> None:
    if name not in _SUPPORTED or (name == "float64" and not allow_float64):
        advice = conversion.format(_SUBSTITUTES.get(name, "float32"))
        raise TypeError(f"{what} is {name}, which is not a data type of WebNN: convert it with {advice}")


def as_array(value: Any, dtype: DataType, what: str) -> Array:
    """An array of exactly `dtype`. Python numbers and lists are converted if that changes no integer."""
    if not isinstance(value, list | tuple | int | float) or isinstance(value, np.generic):
        array = np.asarray(value)
        if array.dtype != dtype.numpy and array.dtype.name != dtype.numpy.name:
            raise TypeError(f"{what} must be {dtype}, not {array.dtype.name}: convert it with .astype('{dtype}')")
        return array
    try:
        given = np.array(value, None if dtype.is_float else object)
        with np.errstate(over="ignore"):
            array = given.astype(dtype.working, casting="same_kind" if dtype.is_float else "unsafe").astype(dtype.numpy)
    except (ValueError, TypeError, OverflowError) as error:
        raise TypeError(f"{what} is not a regular array of {dtype} numbers: {error}") from None
    if not dtype.is_float and not np.array_equal(array.astype(dtype.working).astype(object), given):
        raise TypeError(f"{what} has values that {dtype} cannot hold")
    return array


def as_bytes(data: Any, dtype: DataType, shape: tuple[int, ...], what: str) -> Array:
    """The specification's "validate buffer with descriptor": raw bytes, or elements of the right type."""
    if isinstance(data, bytes | bytearray | memoryview):
        data = np.frombuffer(data, np.uint8) if not isinstance(data, memoryview) else np.asarray(data)
    is_raw = isinstance(data, np.ndarray) and data.dtype == np.uint8 and data.ndim == 1
    array = data if is_raw else as_array(data, dtype, what)
    count = int(np.prod(shape, dtype=object))
    if is_raw and array.size != dtype.byte_length(count):
        raise TypeError(f"{what} has {array.size} bytes, but {dtype}{list(shape)} takes {dtype.byte_length(count)}")
    if not is_raw and (array.size != count or (array.ndim > 1 and array.shape != shape)):
        raise TypeError(f"{what} has shape {list(array.shape)}, but must have {list(shape)} or be flat")
    return to_bytes(array, DataType.UINT8 if is_raw else dtype)
