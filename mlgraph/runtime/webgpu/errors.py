"""A device reports errors through callbacks. These bring each to the thread whose call caused it."""

from __future__ import annotations

import ctypes
import logging
import threading
from ctypes import c_uint32, c_void_p
from typing import Any

from mlgraph.runtime.webgpu import header


class DeviceError(Exception):
    @property
    def is_loss(self) -> bool:
        """wgpu has no other sign that a device is gone."""
        return "device is lost" in str(self).casefold()


class Captures(threading.local):
    """Like the error handler of the packages' Python layers, which takes its place on a device that a user opened."""

    errors: list[tuple[str, str]] | None = None

    def capture(self, _name: str) -> None:
        self.errors = []

    def release(self, _name: str) -> tuple[str, str] | None:
        errors, self.errors = self.errors, None
        return errors[0] if errors else None


CAPTURES = Captures()
# By the number that a device's callbacks are given: the handler for its user's own calls, and why it was lost.
user_handlers: dict[int, Any] = {}
losses: dict[int, str] = {}

_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, header.StringView, c_void_p, c_void_p)


@_Callback  # type: ignore[untyped-decorator]
def on_error(_device: int, kind: int, message: Any, number: int, _unused: int) -> None:
    error = header.ERROR_TYPES.get(kind, "Unknown"), header.text_of(message)
    if CAPTURES.errors is not None:
        CAPTURES.errors.append(error)
    elif handler := user_handlers.get(number):
        handler.handle_error(*error)
    else:
        logging.getLogger("mlgraph").error(error[1])


@_Callback  # type: ignore[untyped-decorator]
def on_loss(_device: int, _reason: int, message: Any, number: int, _unused: int) -> None:
    if number in losses:
        losses[number] = f"the device is lost: {header.text_of(message)}"
