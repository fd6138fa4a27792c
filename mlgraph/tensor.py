"""MLTensor: data that stays on a context's device between runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from attrs import define

from mlgraph.backend import Memory
from mlgraph.errors import CheckError
from mlgraph.ir.dtypes import Array, DataType, to_bytes
from mlgraph.ir.weights import Weights
from mlgraph.spelling import EitherSpelling


@define(eq=False)
class Status:
    """The outcome of one run's checks, still on the device: a word for each message, non-zero if it failed."""

    memory: Memory
    messages: Sequence[str]
    # Once it has been seen to pass, no tensor that comes from the run need carry it further.
    has_passed: bool = False


def raise_failed_check(words: Array, messages: Sequence[str]) -> None:
    for word, message in zip(words.view(np.uint32), messages, strict=True):
        if word:
            raise CheckError(message)


class MLTensor(EitherSpelling):
    """Made by `MLContext.create_tensor`. Its memory goes with `destroy`, a `with` block or garbage collection."""

    def __init__(
        self,
        context: Any,
        dtype: DataType,
        shape: tuple[int, ...],
        data: Memory | Weights,
        *,
        readable: bool = False,
        writable: bool = False,
    ) -> None:
        self._context = context
        self._dtype = dtype
        self._shape = shape
        self._data: Memory | Weights | None = data
        self._readable = readable
        self._writable = writable
        self._constant = isinstance(data, Weights)
        # Checks of the runs that this data came from. The next read settles them.
        self._statuses: tuple[Status, ...] = ()

    @property
    def data_type(self) -> str:
        return self._dtype._value_  # `value` is several times as slow

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def readable(self) -> bool:
        return self._readable

    @property
    def writable(self) -> bool:
        return self._writable

    @property
    def constant(self) -> bool:
        return self._constant

    def destroy(self) -> None:
        """Release the data. Work already dispatched, and graphs built from a constant tensor, are unaffected."""
        self._data = None
        self._statuses = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """A readable tensor's values, as `MLContext.read_tensor` gives them."""
        if copy is False:
            raise ValueError("an MLTensor's data is on its device, so an array of it is always a copy")
        return np.asarray(self._context.read_tensor(self), dtype)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def __repr__(self) -> str:
        return f"MLTensor({self._dtype}{list(self._shape)})"


def data_of(tensor: object, context: object, what: str) -> Memory | Weights:
    """The data of a live tensor of this context."""
    if not isinstance(tensor, MLTensor):
        raise TypeError(f"{what} must be an MLTensor, not {type(tensor).__name__}")
    if tensor._context is not context:
        raise TypeError(f"{what} belongs to another context")
    if (data := tensor._data) is None:
        raise TypeError(f"{what} is destroyed")
    return data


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
