"""The command's exit statuses, and the errors that lead to each."""

from __future__ import annotations

import enum

from mlgraph import MLError
from onnx_frontend.errors import InvalidArgument, ModelError, UnsupportedError


class Status(enum.IntEnum):
    OK = 0
    DIVERGES = 1
    BAD_INPUT = 2
    BAD_MODEL = 3
    CANNOT_RUN = 4
    ROUNDING = 5
    INTERNAL = 70


class UsageError(Exception):
    """An argument, or a file that one names, cannot be used."""


class PeerError(Exception):
    """The runtime that we compare with could not do its part."""


def status_of(error: Exception) -> Status:
    match error:
        case UsageError() | InvalidArgument() | OSError():
            return Status.BAD_INPUT
        case ModelError() | UnsupportedError():
            return Status.BAD_MODEL
        case MLError() | PeerError() | MemoryError() | ModuleNotFoundError():
            return Status.CANNOT_RUN
    return Status.INTERNAL
