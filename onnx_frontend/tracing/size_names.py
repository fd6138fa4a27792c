"""Which numbers a trace takes as names, and which as they are.

Named and fixed sizes get different kernels, which round differently. So that the same feeds always give the same
bits, the choice follows from the model and the present run alone: never from earlier runs.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from mlgraph import Weights
from onnx_frontend import types
from onnx_frontend.model import Value
from onnx_frontend.types import Array
from onnx_frontend.values import Concrete, Names, Tensor

# A name can stand for any positive number below this.
SIZE_LIMIT = 2**31

Declared: TypeAlias = tuple[int | str | None, ...]


class Negated(NamedTuple):
    """A negative integer, such as a Slice's start, whose magnitude has a name."""

    name: str

    @staticmethod
    def covers(number: int) -> bool:
        """-1 stays a number, since it has a meaning of its own in a shape."""
        return -SIZE_LIMIT < number < -1


def axis_names(tensor: Tensor) -> Names:
    if tensor.axis_names is not None:
        return tensor.axis_names
    unknown = (None,) * len(tensor.data.shape)
    return unknown if isinstance(tensor.data, Weights) else _names_of(unknown)


def as_data(tensor: Tensor, names: Names) -> Tensor:
    """A tensor that is to be an input of a graph even if it is a constant, so that others can take its place."""
    return Tensor(tensor.data.array() if isinstance(tensor.data, Weights) else tensor.data, tensor.type, names)


def as_declared(value: Value, held: Concrete) -> Concrete:
    """An input of a loop's body, with the names that the body gives its sizes, unless it comes with its own."""
    if not isinstance(held, Tensor) or held.axis_names is not None or value.declared is None:
        return held
    return held._replace(axis_names=fitted(value.declared.shape, held.data.shape))


@functools.lru_cache(maxsize=64)
def fitted(declared: Declared | None, shape: tuple[int, ...]) -> Names | None:
    """The names of a shape's axes, if it fits the declared one."""
    if declared is None or len(declared) != len(shape):
        return None
    fits = all(size == wanted or not isinstance(wanted, int) for size, wanted in zip(shape, declared, strict=True))
    return _names_of(declared) if fits else None


@functools.lru_cache(maxsize=1024)
def _names_of(declared: Declared) -> Names:
    return tuple(
        None if isinstance(size, int) else _anonymous(axis) if size in (None, "", "?") else size
        for axis, size in enumerate(declared)
    )


def _anonymous(axis: int) -> str:
    return f"dim{axis}"


def is_shape(tensor: Tensor) -> bool:
    """Whether a tensor came from shapes or constants, and a few traces can serve all the values it takes."""
    if tensor.item_names is None:
        return False
    return tensor.type is types.BOOL or all(
        name is None or (tensor.type in types.INDICES and 0 <= number < SIZE_LIMIT)
        for name, number in zip(tensor.item_names, _items(tensor), strict=True)
    )


def outline(held: Concrete) -> Hashable:
    """What decides how a value enters a trace, apart from its sizes and items."""
    if isinstance(held, Tensor):
        data, element, axes, items, _ = held
        return element, axes, isinstance(data, Weights), items and (items, is_shape(held))
    return held and (held.type, *map(outline, held.items))


def numbers(array: Array) -> tuple[Any, ...]:
    """An array's items in a form that compares exactly: NaN equals itself, and -0.0 differs from 0.0."""
    return tuple((array.view(f"i{array.itemsize}") if array.dtype.kind == "f" else array).ravel().tolist())


def _items(tensor: Tensor) -> tuple[Any, ...]:
    return numbers(tensor.data)  # type: ignore[arg-type]


class Iterations:
    """One execution of a loop. What differs from its first iteration gets a name, so that later ones share a trace."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Any] = {}

    def changes(self, place: Hashable, environment: Mapping[Value, Concrete]) -> dict[Value, Tensor]:
        """The tensors at one place in the body, with names for what has changed there."""
        return {value: self._named((place, value), x) for value, x in environment.items() if isinstance(x, Tensor)}

    def _named(self, key: tuple[Hashable, Value], tensor: Tensor) -> Tensor:
        data, names = tensor.data, axis_names(tensor)
        if isinstance(data, Weights) and self._first.setdefault((key, "weights"), data) is not data:
            tensor = Tensor(data.array(), tensor.type, axis_names=names)
        if axes := self._changed((key, "shape"), data.shape):
            tensor = tensor._replace(axis_names=_with(names, {axis: _anonymous(axis) for axis in axes}))
        if tensor.item_names is not None and (positions := self._changed((key, "items"), _items(tensor))):
            new = {position: f"{key[1].name}[{position}]" for position in positions}
            tensor = tensor._replace(item_names=_with(tensor.item_names, new))
        return tensor

    def _changed(self, key: Hashable, now: Sequence[Any]) -> list[int]:
        first = self._first.setdefault(key, now)
        return [index for index, number in enumerate(now) if len(first) != len(now) or first[index] != number]


def _with(names: Names, new: Mapping[int, str]) -> Names:
    return tuple(name or new.get(index) for index, name in enumerate(names))
