"""Numbers the buffers of stored tensors, and lets those whose lives do not overlap share working memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from mlgraph.compiler.groups import Stored, shard_count
from mlgraph.ir.dims import Dim
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.program import Buffer, Constant, Dispatch, Tensor
from mlgraph.target import Target


class Buffers:
    def __init__(self, stored: Mapping[Node, Stored], target: Target, guards: Guards) -> None:
        self.tensors: dict[Node, Tensor] = {}
        self._stored, self._target, self._guards = stored, target, guards
        self._lengths: list[Dim] = []

    def of(self, holder: Node) -> Tensor:
        if holder not in self.tensors:
            nbytes, most, first = self._stored[holder].nbytes, self._target.shard_bytes, len(self._lengths)
            whole = shard_count(nbytes, self._target, self._guards) - 1
            self._lengths += [most] * whole + [nbytes - whole * most]
            self.tensors[holder] = Tensor(nbytes, tuple(range(first, len(self._lengths))))
        return self.tensors[holder]

    def placed(
        self,
        dispatches: Sequence[Dispatch],
        inputs: Iterable[Tensor],
        outputs: Iterable[Tensor],
        elsewhere: Iterable[Tensor | Constant],
    ) -> tuple[Buffer, ...]:
        """Every buffer, with a slot of working memory for all that are not `elsewhere`.

        Which of equal tensors is placed first can cost a whole slot, so it is tried from both ends of the program.
        """
        lifetimes = _lifetimes(dispatches, _numbers(inputs), _numbers(outputs))
        working = sorted(set(range(len(self._lengths))).difference(_numbers(elsewhere)))
        hints = {number: self._guards.hint(self._lengths[number]) for number in working}
        orders = (sorted(numbers, key=lambda number: -hints[number]) for numbers in (working, working[::-1]))
        shared = min((_first_fit(order, lifetimes) for order in orders), key=lambda x: sum(hints[own[0]] for own in x))
        slots = {number: slot for slot, own in enumerate(shared) for number in own}
        return tuple(Buffer(nbytes, slots.get(number)) for number, nbytes in enumerate(self._lengths))


def _numbers(tensors: Iterable[Tensor | Constant]) -> list[int]:
    return [number for tensor in tensors for number in tensor.buffers]


def _lifetimes(dispatches: Sequence[Dispatch], inputs: Sequence[int], outputs: Sequence[int]) -> dict[int, range]:
    """The dispatches during which each buffer must keep its contents."""
    loop_starts: dict[int | None, int] = {}
    loop_ends = {dispatch.loop: position for position, dispatch in enumerate(dispatches)}
    first, last = dict.fromkeys(inputs, -1), dict.fromkeys(inputs, 0)
    for position, dispatch in enumerate(dispatches):
        loop_start = loop_starts.setdefault(dispatch.loop, position)
        for number in dispatch.buffers:
            is_read_every_step = first.setdefault(number, position) < loop_start and dispatch.loop is not None
            last[number] = loop_ends[dispatch.loop] if is_read_every_step else position
    last.update(dict.fromkeys(outputs, len(dispatches)))
    return {number: range(max(first.get(number, 0), 0), end + 1) for number, end in last.items()}


def _first_fit(numbers: Iterable[int], lifetimes: Mapping[int, range]) -> list[list[int]]:
    """Each buffer takes the first slot that is free for all of its life."""
    slots: list[list[int]] = []
    busy: list[int] = []  # for each slot, a bit for each dispatch
    for number in numbers:
        life = lifetimes.get(number, range(0))
        bits = (1 << life.stop) - (1 << life.start)
        slot = next((slot for slot, taken in enumerate(busy) if not taken & bits), len(busy))
        if slot == len(busy):
            slots.append([])
            busy.append(0)
        slots[slot].append(number)
        busy[slot] |= bits
    return slots
