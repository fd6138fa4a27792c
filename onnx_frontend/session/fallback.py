"""A session of the real onnxruntime, on the CPU, in the place of an Engine. Only the stand-in makes one."""

from __future__ import annotations

import contextlib
import enum
import os
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import attrs
import onnx

import mlgraph
from onnx_frontend.errors import Fail, InvalidArgument, ModelError, UnsupportedError
from onnx_frontend.loading.reader import Source
from onnx_frontend.model import Value
from onnx_frontend.session.engine import BoundRun
from onnx_frontend.session.options import SessionOptions
from onnx_frontend.session.ort_value import OrtValue
from onnx_frontend.session.providers import CPU

# A method of onnxruntime's SessionOptions, and its arguments.
OptionsCall: TypeAlias = tuple[str, tuple[Any, ...]]

# Programs catch the stand-in's exceptions, so onnxruntime's become those of the same name.
_ERRORS = {
    "Fail": Fail,
    "InvalidArgument": InvalidArgument,
    "NotImplemented": UnsupportedError,
    **dict.fromkeys(("InvalidGraph", "InvalidProtobuf", "NoModel", "RuntimeException"), ModelError),
}


class Fallback:
    def __init__(
        self, real: ModuleType, source: Source, options: SessionOptions, calls: Sequence[OptionsCall], **keywords: Any
    ) -> None:
        self.context = mlgraph.create_context(accelerated=False)
        # No input takes a tensor on the device, so every OrtValue is fed as an array.
        self.inputs: dict[str, Value] = {}
        # onnxruntime borrows the memory of the initializers among these.
        self._calls = [(method, _real_values(real, arguments)) for method, arguments in calls]
        with _our_errors():
            self.session = real.InferenceSession(
                _path_or_bytes(source), _real_options(real, options, self._calls), [CPU], **keywords
            )

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], *_: object) -> list[Any]:
        """Every output is on the host, and nothing is updated in place."""
        with _our_errors():
            return list(self.session.run(output_names, input_feed))

    def run_bound(self, bound: BoundRun, input_feed: Mapping[str, Any], *_: object) -> dict[str, Any]:
        return dict(zip(bound.output_names, self.run(bound.output_names, input_feed), strict=True))

    def release(self) -> None:
        del self.session


def _path_or_bytes(source: Source) -> str | bytes:
    if isinstance(source, onnx.ModelProto):
        return bytes(source.SerializeToString())
    return os.fspath(source) if isinstance(source, str | os.PathLike) else bytes(source)


def _real_options(real: ModuleType, options: SessionOptions, calls: Sequence[OptionsCall]) -> Any:
    result = real.SessionOptions()
    for name, value in attrs.asdict(options).items():
        if isinstance(value, enum.IntEnum):
            setattr(result, name, getattr(real, type(value).__name__)(int(value)))
        elif hasattr(result, name):
            setattr(result, name, os.fspath(value) if isinstance(value, os.PathLike) else value)
    tables: dict[str, Mapping[str, Any]] = {
        "add_session_config_entry": options._entries,
        "add_free_dimension_override_by_name": options.sizes_by_name,
        "add_free_dimension_override_by_denotation": options.sizes_by_denotation,
    }
    for method, arguments in [*((method, x) for method, table in tables.items() for x in table.items()), *calls]:
        getattr(result, method)(*arguments)
    return result


def _real_values(real: ModuleType, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_real_values(real, item) for item in value]
    return real.OrtValue.ortvalue_from_numpy(value.numpy()) if isinstance(value, OrtValue) else value


@contextlib.contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (kind := _ERRORS.get(type(error).__name__)) is None:
            raise
        raise kind(str(error)) from None
