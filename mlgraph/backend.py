"""What a context needs from whatever runs its graphs: shaders on a device, or numpy on the host."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from mlgraph.errors import NotSupportedError
from mlgraph.ir.dtypes import Array, DataType
from mlgraph.ir.weights import Weights
from mlgraph.program import Kernel, Program
from mlgraph.target import Target
from mlgraph.workers import Lock

_NO_DEVICE = "this context runs in numpy, so it has no wgpu buffers or textures"


class Memory:
    """The bytes of one tensor, laid out as by `dtypes.to_bytes`. Dropping the last reference frees them."""

    nbytes: int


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


class Texels(NamedTuple):
    """The rows of a texture. A copy needs them padded to `stride` bytes."""

    rows: int
    row_bytes: int
    stride: int


class Pool:
    """Where a graph gets memory for the results that it leaves on the device. That memory may hold anything."""

    def __init__(self, allocate: Callable[[int], Memory]) -> None:
        self._allocate = allocate

    def take(self, name: str, nbytes: int) -> Memory:
        return self._allocate(nbytes)


class Executable(abc.ABC):
    def serves(self, sizes: Mapping[str, int]) -> bool:
        return True

    def kernels(self, sizes: Mapping[str, int], timed: bool) -> list[KernelReport]:
        """The dispatches for these sizes. To be `timed`, a run must have just ended whose tensors are still held."""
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
    # What programs are compiled for. None if the backend interprets graphs instead.
    target: Target | None = None

    def __init__(self) -> None:
        self._lock = Lock()
        self.is_lost = False
        # Resolves, with the reason, when the backend can do no more work.
        self.lost: Future[str] = Future()
        self.lost.set_running_or_notify_cancel()  # or giving up a wait for it would cancel it

    @property
    def lock(self) -> AbstractContextManager[Any]:
        return self._lock.held

    @property
    def usage(self) -> dict[str, int]:
        return {"bytes": 0, "staging_bytes": 0, "shaders": 0}

    def foresee(self, kernel: Kernel) -> None:  # noqa: B027
        """Start on a kernel of a program that is still being compiled."""

    def load(self, program: Program, weights: Sequence[Weights]) -> Executable:
        raise NotSupportedError("this context runs in numpy, so it loads no program")

    def pool(self) -> Pool:
        return Pool(self.allocate)

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Memory full of zeros."""

    @abc.abstractmethod
    def write(self, memory: Memory, data: Array) -> None: ...

    @abc.abstractmethod
    def read(self, memories: Sequence[Memory]) -> list[Array]:
        """Fresh copies, once all earlier work has ended."""

    def begin_read(self, memories: Sequence[Memory]) -> Callable[[], list[Array]]:
        """`read`, in two steps. The second, which may be called once, does not wait for work that came between."""
        copies = self.read(memories)
        return lambda: copies

    def begin_batch(self) -> None:  # noqa: B027
        """Allow work to wait, until `end_batch` or until something needs its results."""

    def end_batch(self) -> None:  # noqa: B027
        pass

    def wgpu_device(self) -> Any:
        return None

    def borrow(self, buffer: Any, nbytes: int) -> Memory:
        """A user's wgpu buffer as memory."""
        raise NotSupportedError(_NO_DEVICE)

    def lend(self, memory: Memory) -> Any:
        """The wgpu buffer of some memory."""
        raise NotSupportedError(_NO_DEVICE)

    def texels(self, texture: Any, dtype: DataType, shape: tuple[int, ...], *, to_texture: bool) -> Texels:
        """The layout of a user's texture, once it is seen to fit a tensor."""
        raise NotSupportedError(_NO_DEVICE)

    def copy_texture(self, texture: Any, memory: Memory, stride: int, *, to_texture: bool) -> None:
        raise NotSupportedError(_NO_DEVICE)

    def close(self, reason: str) -> None:
        if not self.is_lost:
            self.is_lost = True
            self.lost.set_result(reason)
