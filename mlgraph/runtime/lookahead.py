"""Encodes a program's next run while the host waits for this one's results.

WebGPU cannot submit a command buffer twice, and making one takes as long as a small model runs. But parameters arrive
in a uniform, so a run mostly repeats the commands of the last. If it does not, the buffer is thrown away.
Another thread would not help: on a busy host, handing over costs more than it saves.
"""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mlgraph.runtime.webgpu.device import Command, Device, Pass, Work

# Fewer save less than a command buffer of their own costs.
_LEAST_COMMANDS = 24
# On Metal, a device is lost once a few thousand command buffers wait to be submitted.
_MOST_WAITING = 256

_waiting: weakref.WeakSet[Lookahead] = weakref.WeakSet()


class _Prepared(NamedTuple):
    span: range
    command_buffer: int


class Lookahead:
    def __init__(self, device: Device) -> None:
        self._device = device
        # At most one. Any thread may take it out.
        self._prepared: list[_Prepared] = []
        # Of the last run: its commands, the bind group of each, and which of those it and the run before had changed.
        self._commands: Sequence[Command] = ()
        self._groups: Sequence[Any] = ()
        self._groups_of: Callable[[Sequence[Any]], Sequence[Any]] = tuple
        self._changes: tuple[list[int], list[int]] | None = None

    def take(self, commands: Sequence[Command], bind_groups: Sequence[Any]) -> list[Work] | None:
        """Note a run's commands, and give them with their middle already encoded, if it was foreseen."""
        if len(commands) < _LEAST_COMMANDS:
            return None
        is_repeated, before, prepared = commands is self._commands, self._changes, self._pop()
        groups_of = self._groups_of if is_repeated else operator.itemgetter(*(x[1] for x in commands))
        groups = groups_of(bind_groups)
        changed = list(itertools.compress(itertools.count(), map(operator.is_not, groups, self._groups)))
        changes = (changed, before[0] if before else []) if is_repeated else None
        self._commands, self._groups, self._groups_of, self._changes = commands, groups, groups_of, changes
        if prepared is None:
            return None
        span, command_buffer = prepared
        if is_repeated and not any(map(span.__contains__, changed)):
            return [Pass(commands[: span.start], bind_groups), command_buffer, Pass(commands[span.stop :], bind_groups)]
        self._device.release_command_buffer(command_buffer)
        return None

    def prepare(self, bind_groups: Sequence[Any]) -> None:
        """Encode the longest span of the run just submitted that the last two left as it was."""
        if self._changes is None or len(_waiting) >= _MOST_WAITING:
            return
        ends = sorted([-1, *itertools.chain(*self._changes), len(self._commands)])
        span = max((range(low + 1, high) for low, high in itertools.pairwise(ends)), key=len)
        if len(span) >= _LEAST_COMMANDS:
            command_buffer = self._device.command_buffer(Pass(self._commands[span.start : span.stop], bind_groups))
            self._prepared.append(_Prepared(span, command_buffer))
            _waiting.add(self)

    def discard(self) -> None:
        """A command buffer keeps the memory that it uses, so it must go with any of its bind groups."""
        if prepared := self._pop():
            self._device.release_command_buffer(prepared.command_buffer)

    def _pop(self) -> _Prepared | None:
        _waiting.discard(self)
        try:
            return self._prepared.pop()
        except IndexError:
            return None
