"""Finds a model file's weights in place, so that protobuf need not copy them.

Parsing a large model whole holds its weights three times over, and takes longer than everything else in loading.
"""

from __future__ import annotations

from collections.abc import Iterator

from google.protobuf.message import DecodeError

# The field numbers that lead from ModelProto through graph and initializer to raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}


def split_weights(data: memoryview) -> tuple[bytes, list[memoryview | None]]:
    """A serialised model without its initializers' raw data, and that data for each initializer in turn."""
    weights: list[memoryview | None] = []

    def without(message: memoryview, path: tuple[int, ...]) -> bytes:
        kept: list[bytes | memoryview] = []
        for number, whole, payload in _fields(message):
            if number != path[0] or payload is None:
                kept.append(whole)
            elif number == _RAW_DATA:
                weights[-1] = payload
            else:
                if number == _INITIALIZER:
                    weights.append(None)
                inner = without(payload, path[1:])
                kept += [_encode(number << 3 | _LENGTH_DELIMITED), _encode(len(inner)), inner]
        return b"".join(kept)

    return without(data, (_GRAPH, _INITIALIZER, _RAW_DATA)), weights


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview | None]]:
    """Each field's number, all its bytes, and its payload if it is length-delimited."""
    end = 0
    while (start := end) < len(message):
        tag, end = _decode(message, start)
        kind, payload = tag & 7, None
        if kind == _LENGTH_DELIMITED:
            length, first = _decode(message, end)
            end = first + length
            payload = message[first:end]
        elif kind in _FIXED_SIZES:
            end += _FIXED_SIZES[kind]
        elif kind == 0:
            end = _decode(message, end)[1]
        else:
            raise DecodeError(f"a field has the unknown wire type {kind}")
        if end > len(message):
            raise DecodeError(f"it is truncated: a field lacks its last {end - len(message)} bytes")
        yield tag >> 3, message[start:end], payload


def _decode(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[start : start + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, start + count + 1
    raise DecodeError("it is truncated in the middle of a number")


def _encode(value: int) -> bytes:
    digits = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([digit | 128 for digit in digits[:-1]] + digits[-1:])
