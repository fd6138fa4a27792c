"""The profile of a session's runs, which ends as a Chrome trace."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlgraph import KernelReport, profiling

# Runs after this many events are not recorded, so that a service left profiling holds steady memory.
MAX_EVENTS = 1_000_000


class Recording:
    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self.start_ns = time.time_ns()
        self._start = time.perf_counter()
        self._stem = Path(f"{os.fspath(prefix)}_{time.strftime('%Y-%m-%d_%H-%M-%S')}").absolute()
        self._events: list[dict[str, Any]] = []
        self._has_ended = False
        if not self._stem.parent.is_dir():
            raise FileNotFoundError(f"profile_file_prefix is in {self._stem.parent}, which is not a folder")

    @property
    def is_active(self) -> bool:
        return not self._has_ended and len(self._events) < MAX_EVENTS

    @contextlib.contextmanager
    def run(self) -> Iterator[list[KernelReport]]:
        """Record one run, with the timed kernels that the block puts in the list."""
        reports: list[KernelReport] = []
        start = time.perf_counter() - self._start
        yield reports
        seconds = time.perf_counter() - self._start - start
        thread = {"pid": os.getpid(), "tid": threading.get_native_id()}
        whole = {"name": "model_run", "cat": "Session", "ph": "X", "ts": start * 1e6, "dur": seconds * 1e6, "args": {}}
        self._events += [event | thread for event in [whole, *profiling.chrome_trace(reports, start=start)]]

    def end(self) -> str:
        """Write the trace to a new file and return its path. After the first time, there is nothing to write."""
        if self._has_ended:
            return ""
        for number in itertools.count():
            path = f"{self._stem}_{number}.json"
            with contextlib.suppress(FileExistsError), open(path, "x", encoding="utf-8") as file:
                json.dump(self._events, file)
                break
        self._has_ended, self._events = True, []
        return path
