"""A compiled graph as plain data. The compiler makes it, the cache keeps it, and the runtime runs it.

Every `Dim` here is a formula of the named sizes. Buffers are known by number.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from mlgraph.ir.dims import Condition, Dim
from mlgraph.ir.dtypes import DataType

# The name under which a kernel's parameters get the step of its loop. No user's dimension has an empty name.
STEP = ""


class Kernel(NamedTuple):
    """A shader, and how to launch it."""

    kind: str
    # The WGSL, which is also the key of its pipeline.
    source: str
    # For each storage binding, whether the shader writes it.
    writes: tuple[bool, ...]
    # The words of its uniform, after the number of the launch's first workgroup.
    parameters: tuple[Dim, ...]
    # The range of workgroups that it covers: all, unless its tensors have too many shards to bind at once.
    first: int
    end: Dim
    # Floating-point operations for each workgroup.
    work: Dim


class Dispatch(NamedTuple):
    kernel: int
    buffers: tuple[int, ...]
    # The loop that repeats it. The dispatches of a loop are neighbours.
    loop: int | None
    # The operators that it holds, as the builder or frontend named them.
    origins: tuple[str, ...]
    # What it reads and writes, if it reads each element once.
    nbytes: Dim


class Buffer(NamedTuple):
    nbytes: Dim
    # The working memory in which it lies, unless it is a constant or a state, or the caller's own tensor is bound.
    slot: int | None


class Tensor(NamedTuple):
    nbytes: Dim
    # One for each shard.
    buffers: tuple[int, ...]


class Constant(NamedTuple):
    """How to fill buffers from weights. Graphs share an upload if all but `buffers` is the same."""

    # Positions among the graph's weights.
    weights: tuple[int, ...]
    # An encoded expression of those weights, or None for the one weight as it is.
    packing: str | None
    dtype: DataType
    nbytes: int
    buffers: tuple[int, ...]


class Program(NamedTuple):
    """It is right for all sizes that pass `guards`."""

    guards: tuple[Condition, ...]
    kernels: tuple[Kernel, ...]
    dispatches: tuple[Dispatch, ...]
    # The number of steps of each loop.
    loops: tuple[Dim, ...]
    buffers: tuple[Buffer, ...]
    constants: tuple[Constant, ...]
    inputs: Mapping[str, Tensor]
    # The inputs that are updated in place.
    states: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]

    def wgsl(self, dispatch: Dispatch) -> str:
        """The source under a heading. Users' names stay out of it: only each operator's first word is taken."""
        kinds = dict.fromkeys(word[0] for origin in dispatch.origins if (word := re.match(r"\w+", origin, re.ASCII)))
        kernel = self.kernels[dispatch.kernel]
        return f"// {kernel.kind}: {', '.join(kinds)}\n{kernel.source}"


RECORDS = (Kernel, Dispatch, Buffer, Tensor, Constant, Program)
