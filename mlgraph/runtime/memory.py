"""A device's memory: the buffers of tensors, the working buffers that all graphs share, and pools of results."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

from mlgraph.backend import Memory, Pool
from mlgraph.errors import UnknownError
from mlgraph.runtime.webgpu.device import Buffer, Device
from mlgraph.runtime.webgpu.errors import DeviceError
from mlgraph.runtime.webgpu.header import Usage

STORAGE = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST

# A loop holds its last result while it makes the next, so two of each serve it.
_POOLED_RESULTS = 2
# A loop that runs ahead of its reads holds a few more, of small things such as the outcomes of checks.
_POOLED_SMALL_RESULTS, _SMALL_BYTES = 16, 4096
_MAX_POOLED_BYTES = 256 << 20


class DeviceMemory(Memory):
    def __init__(self, nbytes: int, shards: Sequence[Buffer], *, is_pooled: bool = False) -> None:
        self.nbytes, self.shards = nbytes, shards
        # A pooled buffer may be longer than the tensor, and is used again when this object goes.
        self.is_pooled = is_pooled
        # The user's own object for the buffer, if there is one. They might destroy it.
        self.shared: object | None = None


class Allocator:
    def __init__(self, device: Callable[[], Device], shard_bytes: int) -> None:
        self._device, self.shard_bytes = device, shard_bytes
        self._buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()
        self._working: weakref.WeakSet[Buffer] = weakref.WeakSet()
        self._pools: weakref.WeakSet[ResultPool] = weakref.WeakSet()

    def allocated_bytes(self, *, staging: bool = False) -> int:
        """In the device's own memory, or else in the host's memory through which data crosses."""
        mappable = int(Usage.MAP_READ | Usage.MAP_WRITE)
        return sum(buffer.size for buffer in list(self._buffers) if bool(buffer.usage & mappable) == staging)

    def buffer(self, nbytes: int, usage: int = STORAGE) -> Buffer:
        """A buffer of zeros, padded so that a vector access to its last element stays inside."""
        size = max(nbytes + -nbytes % 16, 16)
        try:
            buffer = self._device().buffer(size, usage)
        except DeviceError as error:
            if error.is_loss:
                raise
            if sum(pool.clear() for pool in list(self._pools)):
                self._device().api.poll(self._device().handle)  # which frees what was just released
                return self.buffer(nbytes, usage)
            held = self.allocated_bytes()
            raise UnknownError(f"out of device memory: no room for {size} bytes beside the {held} in use") from error
        self._buffers.add(buffer)
        return buffer

    def memory(self, nbytes: int) -> DeviceMemory:
        most = self.shard_bytes
        return DeviceMemory(
            nbytes, [self.buffer(min(most, nbytes - start)) for start in range(0, max(nbytes, 1), most)]
        )

    def working_buffers(self, sizes: Sequence[int]) -> list[Buffer]:
        """Distinct buffers of at least these sizes. Runs take turns, so all graphs share what working memory fits."""
        free = sorted(self._working, key=lambda buffer: buffer.size)
        buffers = []
        for size in sizes:
            index = next((index for index, buffer in enumerate(free) if size <= buffer.size <= 4 * size + 4096), None)
            buffers.append(self.buffer(size) if index is None else free.pop(index))
        self._working.update(buffers)
        return buffers

    def pool(self, allocate: Callable[[int], Memory]) -> ResultPool:
        self._pools.add(pool := ResultPool(allocate, min(self.shard_bytes, _MAX_POOLED_BYTES)))
        return pool


class ResultPool(Pool):
    """Keeps the buffers of a graph's latest results, and uses one again once its tensor has gone.

    The device works in order, so earlier runs that read the old tensor end before the next result is written.
    """

    def __init__(self, allocate: Callable[[int], Memory], largest: int) -> None:
        super().__init__(allocate)
        self._largest = largest
        self._kept: dict[str, list[tuple[Buffer, weakref.ref[DeviceMemory]]]] = {}

    def take(self, name: str, nbytes: int) -> Memory:
        if nbytes > self._largest:
            return self._allocate(nbytes)
        kept = self._kept.setdefault(name, [])
        for position, (buffer, user) in enumerate(kept):
            if user() is None and nbytes <= buffer.size <= 2 * nbytes + 256:
                del kept[position]
                break
        else:
            # A result that has outgrown its buffer, as a decoder's cache does, is likely to grow again.
            has_grown = any(buffer.size < nbytes for buffer, _ in kept)
            most = _POOLED_SMALL_RESULTS if nbytes <= _SMALL_BYTES else _POOLED_RESULTS
            del kept[: max(len(kept) + 1 - most, 0)]
            fresh = self._allocate(min(nbytes + nbytes // 4, self._largest) if has_grown else nbytes)
            assert isinstance(fresh, DeviceMemory)
            (buffer,) = fresh.shards
        memory = DeviceMemory(nbytes, [buffer], is_pooled=True)
        kept.append((buffer, weakref.ref(memory)))
        return memory

    def clear(self) -> int:
        """Let go of every buffer, and say how many outputs had any."""
        kept, self._kept = self._kept, {}
        return sum(map(bool, kept.values()))
