"""Drivers do not survive a fork. A child may not call one that its parent started, nor let it clean up."""

from __future__ import annotations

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
