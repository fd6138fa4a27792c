"""A device's compiled shaders. A driver takes up to a third of a second over one, so they compile on other threads."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from mlgraph.program import Kernel
from mlgraph.runtime.webgpu.device import Device, Pipeline
from mlgraph.runtime.webgpu.errors import DeviceError

_MAX_PIPELINES = 1024


class Pipelines:
    """`soon` starts a job, and gives the function that waits for its result."""

    def __init__(self, device: Callable[[], Device], soon: Callable[[Callable[[], Any]], Callable[[], Any]]) -> None:
        self.compiled = 0
        self._device, self._soon = device, soon
        self._by_source: collections.OrderedDict[str, Callable[[], Pipeline]] = collections.OrderedDict()

    def start(self, kernel: Kernel) -> Callable[[], Pipeline]:
        if kernel.source not in self._by_source:
            device = self._device
            self._by_source[kernel.source] = self._soon(lambda: device().pipeline(kernel.source, kernel.writes))
            self.compiled += 1
            if len(self._by_source) > _MAX_PIPELINES:
                self._by_source.popitem(last=False)
        self._by_source.move_to_end(kernel.source)
        return self._by_source[kernel.source]

    def get(self, kernel: Kernel) -> Pipeline:
        try:
            return self.start(kernel)()
        except DeviceError:
            del self._by_source[kernel.source]  # it may only have lacked memory
            raise
