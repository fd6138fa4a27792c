"""Python's side of webnn.js: converts arguments as Web IDL does, and calls mlgraph's public API."""

from __future__ import annotations

import base64
import functools
import inspect
import itertools
import json
import math
import re
from typing import Any

import numpy as np

import mlgraph
from mlgraph import MLContext, MLGraphBuilder
from mlgraph.spelling import camel
from spec.values import numpy_type

# These take records, whose keys are the user's. Every other object is a dictionary, whose unknown keys are ignored.
_TAKE_RECORDS = ("build", "dispatch")
# The annotation of a parameter that takes integers and no floats.
_INTEGERS = re.compile(r"(?!.*float).*\b(int|Dim)\b.*")

_signature = functools.cache(inspect.signature)


class _ML:
    """What `navigator.ml` stands for. The tests cannot choose between shaders and numpy: whoever runs them does."""

    def __init__(self, accelerated: bool) -> None:
        self._accelerated = accelerated

    def createContext(self, *, power_preference: Any = "default") -> MLContext:
        return mlgraph.create_context(power_preference=power_preference, accelerated=self._accelerated)

    def MLGraphBuilder(self, context: MLContext) -> MLGraphBuilder:
        return MLGraphBuilder(context)


class Bridge:
    """Holds the objects that JavaScript refers to by handle."""

    def __init__(self, accelerated: bool) -> None:
        self._objects: dict[int, Any] = {0: _ML(accelerated)}
        self._handles = itertools.count(1)

    def call(self, handle: int, member: str, arguments: str) -> str:
        """Call a method or read an attribute. The reply has a result, or an error's name and message."""
        try:
            result = _invoke(self._objects[handle], member, [self._decode(x) for x in json.loads(arguments)])
        except Exception as error:  # a test sees any that is not the specification's under its Python name
            return json.dumps({"error": _name_of(error), "message": str(error)})
        return json.dumps({"result": self._encode(result)})

    def store(self, data: str, kind: str) -> int:
        """Keep a copy of a buffer, as an array of its view's type."""
        is_typed = kind.endswith("Array")
        name = kind.removeprefix("Big").removesuffix("Array").lower() if is_typed else "uint8"
        return self._keep(np.frombuffer(bytearray(base64.b64decode(data)), name))

    def take(self, handle: int) -> str:
        return base64.b64encode(self._objects.pop(handle)).decode()

    def release(self, handle: int) -> None:
        self._objects.pop(handle, None)

    def close(self) -> None:
        for context in [x for x in self._objects.values() if isinstance(x, MLContext)]:
            context.destroy()
        self._objects.clear()

    def _keep(self, value: Any) -> int:
        self._objects[handle := next(self._handles)] = value
        return handle

    def _decode(self, value: Any) -> Any:
        match value:
            case list():
                return [self._decode(item) for item in value]
            case {"bigint": digits}:
                return int(digits)
            case {"number": text}:
                return int(text) if text.lstrip("-").isdecimal() and text != "-0" else float(text)
            case {"handle": handle}:
                return self._objects[handle]
            case {"buffer": handle}:
                return self._objects.pop(handle)
            case {"entries": entries}:
                return {key: self._decode(item) for key, item in entries}
        return value

    def _encode(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | str():
                return value
            case list() | tuple():
                return [self._encode(item) for item in value]
            case dict():
                return {"plain": value}
            case bytearray():
                return {"buffer": self._keep(value)}
        return {"interface": type(value).__name__, "handle": self._keep(value)}


def _name_of(error: Exception) -> str:
    return "TypeError" if isinstance(error, TypeError) else type(error).__name__


def _invoke(target: Any, member: str, arguments: list[Any]) -> Any:
    found = getattr(target, member)
    if member == "lost":
        return found.result() if found.done() else None
    if not callable(found):
        return found
    while arguments and arguments[-1] is None:
        arguments.pop()
    if member in _TAKE_RECORDS:
        return found(*arguments)
    if member == "readTensor":
        return _read(target, *arguments)
    signature = _signature(found.__func__)
    keywords = {camel(x.name): x.name for x in signature.parameters.values() if x.kind is x.KEYWORD_ONLY}
    options = {keywords[k]: v for x in arguments if isinstance(x, dict) for k, v in x.items() if k in keywords}
    positional = [x for x in arguments if not isinstance(x, dict)]
    if options.get("data_type", getattr(next(iter(positional), None), "data_type", None)) == "float16":
        positional = list(map(_as_float16, positional))
    bound = signature.bind(target, *positional, **options)
    for name, value in bound.arguments.items():
        if _INTEGERS.fullmatch(str(signature.parameters[name].annotation)):
            bound.arguments[name] = _truncated(value)
    return found.__func__(*bound.args, **bound.kwargs)


def _truncated(value: Any) -> Any:
    """Web IDL drops the fraction of a number that is given for an integer."""
    if isinstance(value, list):
        return list(map(_truncated, value))
    return math.trunc(value) if isinstance(value, float) and math.isfinite(value) else value


def _as_float16(value: Any) -> Any:
    """The specification lets a Uint16Array stand in for a Float16Array."""
    return value.view(np.float16) if isinstance(value, np.ndarray) and value.dtype == np.uint16 else value


def _read(context: MLContext, tensor: mlgraph.MLTensor, output: Any = None) -> bytearray:
    if output is None:
        bits = 4 if tensor.data_type.endswith("int4") else 8 * numpy_type(tensor.data_type).itemsize
        output = np.zeros(math.ceil(math.prod(tensor.shape) * bits / 8), np.uint8)
    context.read_tensor(tensor, _as_float16(output))
    return bytearray(output)
