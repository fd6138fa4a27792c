"""The boundary between a user's names and arrays and the model's values."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from mlgraph import MLTensor
from onnx_frontend import types
from onnx_frontend.errors import InvalidArgument, ModelError
from onnx_frontend.model import Value, ValueType
from onnx_frontend.tracing import size_names
from onnx_frontend.types import Array, ElementType
from onnx_frontend.values import Concrete, Tensor, Tensors


def accept(value: Value, feed: Any) -> Concrete:
    """A feed as the value of a model's input, if it fits what the model declares."""
    declared, what = value.declared, f"input {value.name!r}"
    if declared is None:
        return _tensor(what, feed, None)
    if feed is None and declared.is_optional:
        return None
    if not declared.is_sequence:
        return _tensor(what, feed, declared)
    if not isinstance(feed, list | tuple):
        raise InvalidArgument(f"{what} is a sequence, so it must be a list of arrays, not {type(feed).__name__}")
    return Tensors(tuple(_tensor(f"item {i} of {what}", x, declared) for i, x in enumerate(feed)), declared.element)


def _tensor(what: str, feed: Any, declared: ValueType | None) -> Tensor:
    element = declared.element if declared else None
    data: Array | MLTensor
    if isinstance(feed, MLTensor):
        data, element = feed, element or types.BY_NUMPY[feed.data_type]
        if feed.data_type != element.carrier:
            raise InvalidArgument(
                f"{what} is {element}, so its MLTensor must be {element.carrier}, not {feed.data_type}"
            )
    else:
        is_ready = element is not None and type(feed) is np.ndarray and feed.dtype == element.numpy
        array = feed if is_ready else _array(what, feed, element)
        element = element or types.BY_NUMPY[array.dtype.name]
        data = element.carried(array)
    shape = declared.shape if declared else None
    names = size_names.fitted(shape, data.shape)
    # Some converters write an unknown shape as a scalar's, so onnxruntime checks neither.
    if shape and names is None:
        raise InvalidArgument(f"{what} must have shape {list(shape)}, not {list(data.shape)}")
    return Tensor(data, element, names)


def _array(what: str, feed: Any, element: ElementType | None) -> Array:
    try:
        speaks_only_dlpack = hasattr(feed, "__dlpack__") and not hasattr(feed, "__array__")
        array = np.from_dlpack(feed) if speaks_only_dlpack else np.asarray(feed)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InvalidArgument(f"{what} cannot be read as an array: {error}") from None
    if element is not None and type(feed) in (list, tuple, int, float, bool):
        return _from_numbers(what, feed, array, element)
    if array.dtype.kind in "OSU" and not isinstance(feed, np.ndarray):
        raise InvalidArgument(f"{what} must be an array of numbers, not {type(feed).__name__}")
    if array.dtype.name not in types.BY_NUMPY or element not in (None, types.BY_NUMPY[array.dtype.name]):
        wanted = (element or types.FLOAT).numpy.name
        raise InvalidArgument(f"{what} must be {wanted}, not {array.dtype.name}: convert it with .astype('{wanted}')")
    return array


def _from_numbers(what: str, feed: Any, array: Array, element: ElementType) -> Array:
    """Python's numbers have no data type, so they take the input's. `array` is numpy's reading of them."""
    if array.dtype.kind not in "biuf" and array.dtype.name not in types.BY_NUMPY:
        raise InvalidArgument(f"{what} has values that {element} cannot hold")
    with np.errstate(all="ignore"), contextlib.suppress(OverflowError, ValueError):
        if element.is_float or element.is_minifloat:
            return array.astype(element.numpy)
        # numpy reads a mixture of small and very large integers as floats, which rounds them.
        exact = np.array(feed, object) if array.dtype.kind == "f" else array
        if np.array_equal(converted := exact.astype(element.numpy), exact):
            return converted
    raise InvalidArgument(f"{what} has values that {element} cannot hold")


def deliver(value: Value, result: Concrete, convert: Callable[[Value, Tensor], Any]) -> Any:
    """An output as the user gets it, if it has the type that the model declares."""
    if result is None:
        return None
    check_output_type(value, result.type)
    return [convert(value, item) for item in result.items] if isinstance(result, Tensors) else convert(value, result)


def check_output_type(value: Value, element: ElementType) -> None:
    if value.declared is not None and value.declared.element is not element:
        raise ModelError(f"output {value.name!r} is declared {value.declared.element}, but its node gives {element}")


def check_names(kind: str, names: Collection[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InvalidArgument(f"the model has no {kind} {', '.join(map(repr, unknown))}; its {kind}s are {list(known)}")


def check_complete(given: Collection[str], inputs: Mapping[str, Value]) -> None:
    if missing := [x for name, x in inputs.items() if name not in given and _is_required(x)]:
        raise InvalidArgument(f"these inputs are missing: {', '.join(map(_described, missing))}")


def _described(value: Value) -> str:
    declared = value.declared
    return f"{value.name!r} ({declared}, shape {list(declared.shape or ())})" if declared else repr(value.name)


def _is_required(value: Value) -> bool:
    return value.constant is None and not (value.declared and value.declared.is_optional)
