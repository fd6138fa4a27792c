"""Packs weights as programs say, and uploads each packing once for all the graphs of a device."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Hashable, Sequence

from mlgraph.ir import codec, interpreter
from mlgraph.ir.dtypes import Array, to_bytes
from mlgraph.ir.weights import Weights
from mlgraph.program import Constant
from mlgraph.runtime.memory import Allocator, DeviceMemory
from mlgraph.runtime.transfers import Transfers
from mlgraph.workers import Job, Workers

_PACKING_THREADS = 4
# Weights smaller than this are packed in less time than it takes to hand them to a thread.
_SMALL_BYTES = 1 << 18
# Packing runs this far ahead of uploading, which bounds the host's memory.
_AHEAD_BYTES = 64 << 20

_packers = Workers(_PACKING_THREADS)


class Constants:
    def __init__(self, allocator: Allocator, transfers: Transfers) -> None:
        self._allocator, self._transfers = allocator, transfers
        self._uploaded: weakref.WeakValueDictionary[Hashable, DeviceMemory] = weakref.WeakValueDictionary()

    def load(self, constants: Sequence[Constant], weights: Sequence[Weights]) -> list[DeviceMemory]:
        keys = [(x.packing, x.dtype, *(weights[position] for position in x.weights)) for x in constants]
        found = {key: memory for key in keys if (memory := self._uploaded.get(key))}
        missing = {key: constant for key, constant in zip(keys, constants, strict=True) if key not in found}
        packing: collections.deque[tuple[Hashable, Job[Array]]] = collections.deque()

        def upload(key: Hashable, data: Array) -> None:
            self._transfers.write(memory := self._allocator.memory(data.size), data)
            found[key] = self._uploaded[key] = memory  # type: ignore[index]
            for position in missing[key].weights:  # type: ignore[index]
                weights[position].evict()

        ahead = 0
        for key, constant in missing.items():
            if constant.packing is None or constant.nbytes < _SMALL_BYTES:
                upload(key, _packed(constant, weights))
                continue
            packing.append((key, _packers.submit(_packed, constant, weights)))
            ahead += constant.nbytes
            while ahead > _AHEAD_BYTES:
                earliest, job = packing.popleft()
                upload(earliest, job.result())
                ahead -= found[earliest].nbytes  # type: ignore[index]
        for earliest, job in packing:
            upload(earliest, job.result())
        if missing:
            self._transfers.release_staging()
        return [found[key] for key in keys]


def _packed(constant: Constant, weights: Sequence[Weights]) -> Array:
    own = [weights[position] for position in constant.weights]
    if constant.packing is None:
        return own[0].bytes()
    return to_bytes(interpreter.run([codec.decode_with_weights(constant.packing, own)])[0], constant.dtype)
