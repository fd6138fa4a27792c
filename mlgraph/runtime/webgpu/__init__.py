"""One small interface to WebGPU, with wgpu or Dawn behind it. All use of their private parts is here."""

from __future__ import annotations

import functools

from mlgraph.runtime.webgpu.implementation import Implementation

NAMES = ("wgpu", "dawn")


@functools.cache
def implementation(name: str) -> Implementation:
    """The implementation with one of the NAMES. Its library is loaded on first use."""
    if name == "dawn":
        from mlgraph.runtime.webgpu.dawn import Dawn

        return Dawn()
    from mlgraph.runtime.webgpu.wgpu import Wgpu

    return Wgpu()
