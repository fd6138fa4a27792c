"""Drivers do not survive a fork. A child may not call one that its parent started, nor let it clean up."""

from __future__ import annotations

import ctypes
import functools
import os

from mlgraph import workers
from mlgraph.errors import InvalidStateError

# The process that started the drivers, if one has.
_starter: int | None = None


def is_forked() -> bool:
    return _starter is not None and _starter != workers.process()


def claim() -> None:
    """Note that this process uses drivers, or raise if it inherited them."""
    global _starter
    if is_forked():
        raise InvalidStateError(
            "this process was forked from one that had started a GPU driver, and drivers do not survive a fork: "
            "start workers with multiprocessing.get_context('spawn'), or fork before creating a context"
        )
    _starter = workers.process()


@functools.cache
def protect_from_children() -> None:
    """Keep a GPU driver's exit handlers from running in a forked child, where they hang it or harm its parent.

    Handlers cannot be removed, so a child runs those that it registers itself, flushes C's streams, and leaves.
    """

    def leave_before_inherited_handlers() -> None:
        if hasattr(libc := ctypes.CDLL(None), "on_exit"):
            libc.on_exit(libc._exit, None)
            libc["__cxa_atexit"](libc.fflush, None, None)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=leave_before_inherited_handlers)
