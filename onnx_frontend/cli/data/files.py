"""Arrays in files: .npy, .npz, JSON and ONNX's .pb."""

from __future__ import annotations

import contextlib
import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from onnx_frontend.cli.common.destinations import replacing
from onnx_frontend.cli.common.status import UsageError
from onnx_frontend.model import ValueType
from onnx_frontend.types import Array

# A tensor, a sequence, or an optional that holds nothing.
Data: TypeAlias = Array | list[Array] | None
Named: TypeAlias = Mapping[str, Data]

SUFFIXES = (".npy", ".npz", ".json", ".pb")
# JSON has no such numbers, so they travel as these strings, as they do in protobuf's JSON.
NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_QUOTED_CHARACTERS = 20


@contextlib.contextmanager
def reading(what: object, kind: str) -> Iterator[None]:
    """Report a parser's exception as a UsageError that names `what` was being read."""
    try:
        yield
    except (ValueError, TypeError, EOFError, RecursionError, DecodeError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{what} cannot be read as {kind}: {error}") from None


def read_numpy(path: Path) -> Array | dict[str, Array]:
    with reading(path, path.suffix), path.open("rb") as file:
        if path.suffix.lower() == ".npy":
            return np.lib.format.read_array(file)
        with np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)


def parse_json(text: str | bytes, what: object) -> Any:
    with reading(what, "JSON"):
        try:
            return json.loads(text, object_pairs_hook=_unique)
        except json.JSONDecodeError as error:
            found = error.doc[error.pos : error.pos + _QUOTED_CHARACTERS]
            raise ValueError(f"{error}, where it {f'has {found!r}' if found else 'ends'}") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"it has {twice[0]!r} twice")
    return dict(pairs)


def read_proto(path: Path, declared: ValueType | None) -> tuple[str, Data]:
    """The name that a .pb file gives its value, which may be empty, and the value."""
    with reading(path, f"an ONNX {declared or 'tensor'}"):
        if declared and declared.is_optional:
            optional = onnx.OptionalProto.FromString(path.read_bytes())
            return optional.name, numpy_helper.to_optional(optional)
        if declared and declared.is_sequence:
            sequence = onnx.SequenceProto.FromString(path.read_bytes())
            return sequence.name, numpy_helper.to_list(sequence)
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
            raise ValueError("it has no data type")
        return tensor.name, numpy_helper.to_array(tensor, str(path.parent))


def to_proto(name: str, data: Data, is_optional: bool = False) -> bytes:
    if is_optional or data is None:
        return bytes(numpy_helper.from_optional(data, name).SerializeToString())
    proto = numpy_helper.from_list(data, name) if isinstance(data, list) else numpy_helper.from_array(data, name)
    return bytes(proto.SerializeToString())


def to_json(data: Any) -> Any:
    """Arrays as nested lists, with strings for the numbers that JSON lacks."""
    if isinstance(data, np.ndarray):
        data = as_builtin(data).tolist()
    if isinstance(data, list):
        return [to_json(item) for item in data]
    return json.dumps(data) if isinstance(data, float) and not math.isfinite(data) else data


def as_builtin(array: Array) -> Array:
    """The array in one of numpy's own types: 4-bit integers become int8, and other floats float32."""
    if array.dtype.isbuiltin != 2:
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def tensors(named: Named) -> dict[str, Array]:
    """Every tensor by name. The items of a sequence are called name[0], name[1] and so on."""
    flat: dict[str, Array] = {}
    for name, data in named.items():
        if isinstance(data, list):
            flat |= {f"{name}[{index}]": item for index, item in enumerate(data)}
        elif data is not None:
            flat[name] = data
    return flat


def save(path: Path, named: Named) -> None:
    """Write values in the format that the path's suffix names. A .npy or .pb file takes exactly one value."""
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix == ".json":
            draft.write_text(json.dumps({name: to_json(data) for name, data in named.items()}) + "\n")
        elif suffix == ".pb":
            draft.write_bytes(to_proto(*next(iter(named.items()))))
        elif suffix == ".npy":
            with draft.open("wb") as file:
                np.save(file, as_builtin(*tensors(named).values()))
        else:
            # Not np.savez, which takes an array named "file" for its own argument.
            with zipfile.ZipFile(draft, "w") as archive:
                for name, array in tensors(named).items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, as_builtin(array))
