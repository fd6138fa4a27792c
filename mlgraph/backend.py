"""What a context needs from whatever runs its graphs: shaders on a device, or numpy on the host."""

from __future__ import annotations

import abc
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from mlgraph.ir.dtypes import Array
from mlgraph.ir.graph import Graph


class Memory:
    """The bytes of one tensor, laid out as by `dtypes.to_bytes`. Dropping the last reference frees them."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


class KernelReport(NamedTuple):
    """One dispatch of a graph."""

    kind: str
    # The operators fused into it, with their labels.
    operators: tuple[str, ...]
    wgsl: str
    # Arithmetic operations, counting those spent on padding; a rough figure for elementwise kernels.
    flops: int
    # The size of the tensors that it reads and writes.
    nbytes: int
    seconds: float | None


class Executable(abc.ABC):
    def kernels(self, sizes: Mapping[str, int], timed: bool) -> list[KernelReport]:
        """The dispatches for these sizes. To be `timed`, a run with them must have just ended."""
        return []

    @abc.abstractmethod
    def prepare(self, sizes: Mapping[str, int]) -> None:
        """Do now all the work that a first run with these sizes would do before it starts."""

    @abc.abstractmethod
    def run(
        self,
        sizes: Mapping[str, int],
        inputs: Mapping[str, Array | Memory],
        outputs: Mapping[str, Memory],
        fetch: Sequence[str | Memory],
    ) -> list[Array]:
        """Run on bytes or memories, fill in `outputs`, and return fresh copies of the bytes of all in `fetch`.

        A string in `fetch` names an output. With nothing to fetch, this need not wait for the work to end.
        """


class Backend(abc.ABC):
    """The context holds `lock` around every call, on the backend and on its executables."""

    accelerated: bool
    description: str

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # Resolves, with the reason, when the backend can do no more work.
        self.lost: Future[str] = Future()

    @property
    def usage(self) -> dict[str, int]:
        return {"bytes": 0, "shaders": 0}

    @abc.abstractmethod
    def compile(self, graph: Graph, optimize: bool) -> Executable: ...

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Memory full of zeros."""

    @abc.abstractmethod
    def write(self, memory: Memory, data: Array) -> None: ...

    @abc.abstractmethod
    def read(self, memories: Sequence[Memory]) -> list[Array]:
        """Fresh copies, once all earlier work has ended."""

    def close(self, reason: str) -> None:
        if not self.lost.done():
            self.lost.set_result(reason)
