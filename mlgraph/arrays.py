"""Arrays of other libraries, such as PyTorch and JAX, read as numpy's."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlgraph.ir.dtypes import Array, DataType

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
