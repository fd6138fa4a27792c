"""Threads and locks that keep working after the main thread has ended, and that never hang a forked child.

The standard library's pool refuses work once the main thread has returned, and in a child it waits for threads that
the fork left behind.
"""

from __future__ import annotations

import collections
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from mlgraph.errors import InvalidStateError

Result = TypeVar("Result")

CORES = min(os.cpu_count() or 1, 16)
# An idle thread waits this long for more work. The interpreter's exit waits for it in turn.
_LINGER_SECONDS = 0.05

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


def process() -> int:
    """A number that differs between a process and its forked children."""
    return _forks


def _left_behind() -> InvalidStateError:
    return InvalidStateError(
        "this process was forked while another thread was at work, and threads do not survive a fork: "
        "start workers with multiprocessing.get_context('spawn')"
    )


class Lock:
    """A reentrant lock, used as `with lock.held`. A Ctrl-C cannot leave it held, as it could one written in Python."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process = _forks

    @property
    def held(self) -> threading.RLock:
        """Raises InvalidStateError in a child that was forked while another thread held it."""
        if self._process != _forks:
            if not self._lock.acquire(blocking=False):
                raise _left_behind()
            self._process = _forks
            self._lock.release()
        return self._lock


class Job(Future[Result]):
    """A future that a forked child does not wait for."""

    def __init__(self) -> None:
        super().__init__()
        self._process = _forks

    def run(self, function: Callable[..., Result], *arguments: Any) -> None:
        """Take the outcome of a call, unless the job has been cancelled."""
        if self.set_running_or_notify_cancel():
            try:
                self.set_result(function(*arguments))
            except BaseException as error:
                self.set_exception(error)

    def result(self, timeout: float | None = None) -> Result:
        self._check_process()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._check_process()
        return super().exception(timeout)

    def _check_process(self) -> None:
        if self._process != _forks and not self.done():
            raise _left_behind()


class Workers:
    """Starts jobs in order on up to `count` threads, which end when there is no more work."""

    def __init__(self, count: int = CORES) -> None:
        self._count = count
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._process = _forks
        self._ready = threading.Condition()
        self._waiting: collections.deque[tuple[Job[Any], Callable[..., Any], tuple[Any, ...]]] = collections.deque()
        self._threads = self._idle = 0

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Job[Result]:
        if self._process != _forks:
            self._start_afresh()
        job: Job[Result] = Job()
        with self._ready:
            self._waiting.append((job, function, arguments))
            self._ready.notify()
            if len(self._waiting) > self._idle and self._threads < self._count:
                threading.Thread(target=self._work, name="mlgraph", daemon=False).start()
                self._threads += 1
        return job

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._ready:
            self._idle += 1
            self._ready.wait_for(lambda: self._waiting, _LINGER_SECONDS)
            self._idle -= 1
            if not self._waiting:
                self._threads -= 1
                return False
            job, function, arguments = self._waiting.popleft()
        job.run(function, *arguments)
        return True
