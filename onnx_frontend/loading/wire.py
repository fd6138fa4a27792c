"""Reads a model file's structure and steps over its weights, so that protobuf need not copy them.

Parsing a large model whole holds its weights three times over, and takes longer than everything else in loading.
"""

from __future__ import annotations

import os
from typing import Any, BinaryIO, NamedTuple

import onnx
from google.protobuf.message import DecodeError

# The key of an external_data entry whose value names one of the file's spans.
SPAN_KEY = "span"

# A message shorter than this is left to protobuf.
_LARGE = 4096
_PROTOBUF_DEPTH = 100
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_TENSOR = onnx.TensorProto.DESCRIPTOR
_DATA_FIELDS = {
    _TENSOR.fields_by_name[f"{kind}_data"].number for kind in ("raw", "float", "double", "int32", "int64", "uint64")
}


class Span(NamedTuple):
    """Where one of a TensorProto's data fields has its payload."""

    field: int
    offset: int
    length: int


def skim(file: BinaryIO) -> tuple[onnx.ModelProto, dict[str, Span]]:
    """The model, in which each large tensor names a span of the file instead of holding its data."""
    spans: dict[str, Span] = {}

    def skimmed(message: Any, end: int, depth: int) -> bytearray:
        kept = bytearray()
        data: list[Span] = []
        while (start := file.tell()) < end:
            number, kind, length = _header(file)
            first = file.tell()
            if first + length > end:
                raise DecodeError(f"it is truncated: a field lacks its last {first + length - end} bytes")
            field = message.fields_by_number.get(number) if kind == _DELIMITED and length >= _LARGE else None
            if field and field.message_type and depth < _PROTOBUF_DEPTH:
                kept += delimited(number, skimmed(field.message_type, first + length, depth + 1))
            elif message is _TENSOR and number in _DATA_FIELDS and kind == _DELIMITED:
                data.append(Span(number, first, length))
                file.seek(first + length)
            else:
                file.seek(start)
                kept += file.read(first + length - start)
                if file.tell() != first + length:
                    raise DecodeError("it was truncated while being read")
        if len(data) == 1:
            spans[name := str(len(spans))] = data[0]
            kept += onnx.TensorProto(external_data=[{"key": SPAN_KEY, "value": name}]).SerializeToString()
        else:
            for span in data:
                file.seek(span.offset)
                kept += delimited(span.field, file.read(span.length))
            file.seek(end)
        return kept

    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return onnx.ModelProto.FromString(bytes(skimmed(onnx.ModelProto.DESCRIPTOR, size, 0))), spans


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8, as some exporters write on Windows."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def delimited(number: int, payload: bytes | bytearray) -> bytes:
    return _encode(number << 3 | _DELIMITED) + _encode(len(payload)) + payload


def _header(file: BinaryIO) -> tuple[int, int, int]:
    """A field's number, its wire type, and how many of its bytes are still to be read."""
    number, kind = divmod(_decode(file), 8)
    if number == 0 or kind not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
        raise DecodeError(f"it is corrupt, or in some other format: byte {file.tell() - 1} starts no protobuf field")
    if kind in _FIXED_SIZES:
        return number, kind, _FIXED_SIZES[kind]
    value = _decode(file)
    return number, kind, value if kind == _DELIMITED else 0


def _decode(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise DecodeError("it is truncated in the middle of a number")
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError("it is corrupt, or in some other format: a number has no end")


def _encode(value: int) -> bytes:
    digits = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([digit | 128 for digit in digits[:-1]] + digits[-1:])
