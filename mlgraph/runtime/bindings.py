"""Which buffer each of a program's numbers stands for, and the bind groups that say so to the device."""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from mlgraph.ir.compiled import compiled
from mlgraph.program import Program
from mlgraph.runtime.launches import PARAMETER_ALIGNMENT
from mlgraph.runtime.memory import Allocator
from mlgraph.runtime.webgpu.device import Buffer, Device, Pipeline
from mlgraph.runtime.webgpu.header import Usage
from mlgraph.runtime.webgpu.resources import Resource

# Bind groups of the caller's tensors are kept for as long as those live, up to this many for each dispatch.
_GROUPS_A_DISPATCH = 64


class Bindings:
    """A number stands for a constant, for a tensor of the caller's that is bound directly, or for working memory."""

    def __init__(
        self,
        program: Program,
        pipelines: Sequence[Pipeline],
        constants: Mapping[int, Buffer],
        device: Device,
        allocator: Allocator,
        on_release: Callable[[], None],
    ) -> None:
        """`on_release` is called whenever one of the bind groups goes."""
        self._program, self._pipelines, self._device, self._allocator = program, pipelines, device, allocator
        self._constants, self._on_release = constants, on_release
        # A model's layers are alike, so its hundreds of buffers have a few lengths.
        self._formulas = {dim: k for k, dim in enumerate(dict.fromkeys(buffer.nbytes for buffer in program.buffers))}
        self._lengths = compiled(self._formulas)
        # The last direct numbers, and for all the others each slot with the position of a length that it must hold.
        self._needs: tuple[list[int] | None, Collection[tuple[int, int]]] = None, ()
        # For those direct numbers, the most that each length may be without a larger buffer.
        self._room: list[float] | None = None
        self._varying_slots = {buffer.slot for buffer in program.buffers if not isinstance(buffer.nbytes, int)}
        self._users: list[list[int]] = [[] for _ in program.buffers]
        for position, dispatch in enumerate(program.dispatches):
            for number in dispatch.buffers:
                self._users[number].append(position)
        self._working: dict[int, Buffer] = {}
        self._uniform: Buffer | None = None
        # For each dispatch, the handle of its present bind group.
        self.handles: list[Any] = [None] * len(program.dispatches)
        self._forget()

    def _forget(self) -> None:
        self._serials: tuple[list[int], list[int]] | None = None
        self._groups: dict[Any, Any] = {}
        self._made = 0

    def reserve(self, sizes: Mapping[str, int], direct: list[int], parameter_bytes: int) -> Buffer:
        """Have room for all but the `direct` numbers, and give the uniform buffer. Buffers only grow."""
        if direct != self._needs[0]:
            self._room, given = None, set(direct)
            own = (x for number, x in enumerate(self._program.buffers) if number not in given)
            self._needs = direct, dict.fromkeys((x.slot, self._formulas[x.nbytes]) for x in own if x.slot is not None)
        lengths = self._lengths(sizes)
        if self._room is None or any(map(operator.gt, lengths, self._room)):
            self._room = None
            self._grow(lengths)
            room = [math.inf] * len(lengths)
            for slot, position in self._needs[1]:
                room[position] = min(room[position], self._working[slot].size)
            self._room = room
        if self._uniform is None or self._uniform.size < parameter_bytes:
            self._forget()
            self._uniform = self._allocator.buffer(2 * parameter_bytes, Usage.UNIFORM | Usage.COPY_DST)
        return self._uniform

    def _grow(self, lengths: Sequence[int]) -> None:
        if all(slot in self._working and self._working[slot].size >= lengths[k] for slot, k in self._needs[1]):
            return
        needed: dict[int, int] = {}
        for slot, position in self._needs[1]:
            needed[slot] = max(lengths[position], needed.get(slot, 0))
        self._forget()
        wanted = {slot: buffer.size for slot, buffer in self._working.items()}
        for slot, nbytes in needed.items():
            rounded = min(1 << (nbytes - 1).bit_length(), self._allocator.shard_bytes)
            wanted[slot] = max(rounded if slot in self._varying_slots else nbytes, wanted.get(slot, 0))
        # Those that are large enough are found again. The others go before their successors are made.
        kept = [buffer for slot, buffer in self._working.items() if buffer.size == wanted[slot]]
        self._working = {}
        self._working = dict(zip(wanted, self._allocator.working_buffers(list(wanted.values())), strict=True))
        del kept

    def buffer(self, number: int, direct: Mapping[int, Buffer]) -> Buffer:
        own = direct.get(number) or self._constants.get(number)
        return own or self._working[self._program.buffers[number].slot]  # type: ignore[index]

    def bind(self, direct: Mapping[int, Buffer]) -> None:
        """Make `handles` a list that is up to date. They are valid while the caller holds the `direct` buffers."""
        serials = list(direct), [buffer.serial for buffer in direct.values()]
        if serials == self._serials:
            return
        if self._made > _GROUPS_A_DISPATCH * len(self.handles):
            self._forget()
        before, self._serials = self._serials, None
        if before is None or before[0] != serials[0]:
            stale: Collection[int] = range(len(self.handles))
        else:
            changed = itertools.compress(direct, map(operator.ne, before[1], serials[1]))
            stale = {position for number in changed for position in self._users[number]}
        handles = self.handles.copy()  # work that waits in a batch refers to the old list
        for position in stale:
            handles[position] = self._group(position, direct).argument
        self.handles, self._serials = handles, serials

    def _group(self, position: int, direct: Mapping[int, Buffer]) -> Resource:
        """A bind group keeps its buffers' memory, so it lies behind a weak key for each buffer of the caller's."""
        dispatch = self._program.dispatches[position]
        numbers = [number for number in dispatch.buffers if number in direct]
        holder: Any = self._groups
        key: Any = (position, *numbers)
        for number in numbers:
            if (inner := holder.get(key)) is None:
                inner = holder[key] = weakref.WeakKeyDictionary()
            holder, key = inner, direct[number]
        if (group := holder.get(key)) is None:
            assert self._uniform is not None
            size = 4 * (len(self._program.kernels[dispatch.kernel].parameters) + 1)
            buffers = [self.buffer(number, direct) for number in dispatch.buffers]
            layout = self._pipelines[dispatch.kernel].layout
            group = holder[key] = self._device.bind_group(
                layout, self._uniform, size + -size % PARAMETER_ALIGNMENT, buffers
            )
            weakref.finalize(group, self._on_release).atexit = False
            self._made += 1
        return group  # type: ignore[no-any-return]
