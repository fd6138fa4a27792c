"""The accelerated backend: programs as compute shaders."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from mlgraph.backend import Backend, Executable, Memory, Pool, Texels
from mlgraph.errors import InvalidStateError, MLError, NotSupportedError, OperationError, UnknownError
from mlgraph.ir.dtypes import Array, DataType
from mlgraph.ir.weights import Weights
from mlgraph.program import Kernel, Program
from mlgraph.runtime import adapters, interop
from mlgraph.runtime.constants import Constants
from mlgraph.runtime.executable import DeviceExecutable
from mlgraph.runtime.memory import Allocator, DeviceMemory
from mlgraph.runtime.pipelines import Pipelines
from mlgraph.runtime.queue import Queue
from mlgraph.runtime.transfers import Transfers
from mlgraph.runtime.webgpu import process
from mlgraph.runtime.webgpu.adapter import Abilities, Adapter
from mlgraph.runtime.webgpu.device import Buffer, Device
from mlgraph.runtime.webgpu.errors import DeviceError
from mlgraph.runtime.webgpu.resources import Keeper
from mlgraph.runtime.webgpu.users_device import UsersDevice
from mlgraph.target import Target
from mlgraph.workers import Workers

_compilers = Workers()


class DeviceBackend(Backend):
    """A driver takes a tenth of a second to open a device, so that happens on another thread."""

    accelerated = True
    target: Target

    def __init__(
        self, adapter: Adapter, abilities: Abilities, keeper: Keeper, open_device: Callable[[], Device]
    ) -> None:
        super().__init__()
        self.adapter = adapter
        self.description, self.target, self._keeper = str(adapter), adapters.target_of(adapter, abilities), keeper
        soon = _on_a_thread if adapters.is_thread_safe(adapter, abilities) else functools.cache
        self._device: Callable[[], Device] = soon(open_device)
        self._allocator = Allocator(self._device, self.target.shard_bytes)
        self._pipelines = Pipelines(self._device, soon)

    @classmethod
    def opening(cls, adapter: Adapter) -> Self:
        keeper = Keeper()
        return cls(adapter, adapter.abilities, keeper, functools.partial(Device.open, adapter, keeper))

    @classmethod
    def given(cls, python_device: Any) -> Self:
        users = UsersDevice.given(python_device, keeper := Keeper())
        device = users.device
        backend = cls(device.adapter, device.abilities, keeper, lambda: device)
        backend._users = users
        return backend

    @functools.cached_property
    def _queue(self) -> Queue:
        return Queue(self._device(), self._allocator, self._keeper, self.target)

    @functools.cached_property
    def _transfers(self) -> Transfers:
        return Transfers(self._device(), self._queue, self._allocator)

    @functools.cached_property
    def _constants(self) -> Constants:
        return Constants(self._allocator, self._transfers)

    @functools.cached_property
    def _users(self) -> UsersDevice:
        return UsersDevice.of(self._device())

    @property
    def lock(self) -> contextlib.AbstractContextManager[Any]:
        process.claim()
        self._keeper.catch_up()
        return self._keeper.lock

    @property
    def usage(self) -> dict[str, int]:
        held = self._allocator.allocated_bytes
        return {"bytes": held(), "staging_bytes": held(staging=True), "shaders": self._pipelines.compiled}

    def _translated(self, error: DeviceError, kind: type[MLError], doing: str) -> MLError:
        if not error.is_loss:
            return kind(f"the device failed {doing}: {error}")
        self.close("its device was destroyed, reset or removed")
        return InvalidStateError(f"the context is lost: {self.lost.result()}")

    @contextlib.contextmanager
    def _raising(self, kind: type[MLError], doing: str) -> Iterator[None]:
        try:
            yield
        except DeviceError as error:
            raise self._translated(error, kind, doing) from error

    def close(self, reason: str) -> None:
        super().close(reason)
        self._keeper.unencoded.clear()
        self._transfers.release_staging()

    def begin_batch(self) -> None:
        self._queue.is_batching = True

    def end_batch(self) -> None:
        with self._raising(OperationError, "to run a batch"):
            self._queue.end_batch()

    # Programs

    def foresee(self, kernel: Kernel) -> None:
        self._pipelines.start(kernel)

    def load(self, program: Program, weights: Sequence[Weights]) -> Executable:
        """Weights are packed and uploaded while the shaders compile."""
        for kernel in program.kernels:
            self.foresee(kernel)
        with self._raising(OperationError, "to prepare a graph"):
            constants = self._constants.load(program.constants, weights)
            pipelines = list(map(self._pipelines.get, program.kernels))
        parts = self._device(), self._queue, self._allocator, self._transfers
        return DeviceExecutable(program, self.target, pipelines, constants, *parts, self._translated)

    # Tensors

    def allocate(self, nbytes: int) -> Memory:
        with self._raising(UnknownError, "to make a tensor"):
            return self._allocator.memory(nbytes)

    def pool(self) -> Pool:
        return self._allocator.pool(self.allocate)

    def write(self, memory: Memory, data: Array) -> None:
        with self._raising(UnknownError, "to write a tensor"):
            self._transfers.write(self._usable(memory), data)

    def read(self, memories: Sequence[Memory]) -> list[Array]:
        return self.begin_read(memories)()

    def begin_read(self, memories: Sequence[Memory]) -> Callable[[], list[Array]]:
        with self._raising(UnknownError, "to read a tensor"):
            finish = self._transfers.begin_read(list(map(self._usable, memories)))
        return self._raising(UnknownError, "to read a tensor")(finish)

    def _usable(self, memory: Memory) -> DeviceMemory:
        assert isinstance(memory, DeviceMemory)
        if memory.shared is not None:
            self._queue.check_shared(memory.shards[0])
        return memory

    # Sharing with the user's own code

    def wgpu_device(self) -> Any:
        return self._users.python

    def borrow(self, buffer: Any, nbytes: int) -> Memory:
        return interop.borrowed(self._users, buffer, nbytes, self.target.shard_bytes)

    def lend(self, memory: Memory) -> Any:
        with self._raising(OperationError, "to share a buffer"):
            own = self._usable(memory)
            if own.is_pooled:  # whose buffer may show an earlier result past its end, and will be used again
                self._queue.submit([*self._transfers.copies(own, exact := self._allocator.memory(own.nbytes))])
                own.shards, own.is_pooled = exact.shards, False
            self._queue.flush()
        if own.shared is None:
            own.shared = self._users.lend(self._sole_buffer(own))
        return own.shared

    def texels(self, texture: Any, dtype: DataType, shape: tuple[int, ...], *, to_texture: bool) -> Texels:
        return interop.texels(self._users, texture, dtype, shape, to_texture)

    def copy_texture(self, texture: Any, memory: Memory, stride: int, *, to_texture: bool) -> None:
        with self._raising(OperationError, "to copy a texture"):
            buffer = self._users.lend(self._sole_buffer(self._usable(memory)))
            self._queue.flush()
            interop.copy_texture(self._users, texture, buffer, stride, to_texture)

    def _sole_buffer(self, memory: DeviceMemory) -> Buffer:
        if len(memory.shards) > 1:
            most = self.target.shard_bytes
            raise NotSupportedError(f"a tensor of {memory.nbytes} bytes lies in several buffers of at most {most}")
        return memory.shards[0]


def _on_a_thread(job: Callable[[], Any]) -> Callable[[], Any]:
    return _compilers.submit(job).result
