"""MLTensor: data that stays on a context's device between runs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from attrs import define

from mlgraph.backend import Memory
from mlgraph.errors import CheckError
from mlgraph.ir.dtypes import Array, DataType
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


def pending_statuses(tensors: Sequence[MLTensor]) -> tuple[Status, ...]:
    """The checks that are still to be read. The tensors of one run, such as a decoder's caches, share one tuple."""
    runs = itertools.groupby([tensor._statuses for tensor in tensors])
    return tuple(dict.fromkeys(status for each, _ in runs for status in each if not status.has_passed))


def settle(statuses: Sequence[Status], outcomes: Sequence[Array], tensors: Sequence[MLTensor]) -> None:
    """Raise if a check failed, in which case the tensors keep raising until they are overwritten."""
    for status, words in zip(statuses, outcomes, strict=True):
        raise_failed_check(words, status.messages)
        status.has_passed = True
    for tensor in tensors:
        tensor._statuses = ()
