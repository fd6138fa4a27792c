"""Encodes a program's next run while the device works on this one.

WebGPU cannot submit a command buffer twice, and making one takes longer than a small model runs. But parameters
arrive in a uniform, so a run mostly repeats the commands of the last. If it does not, the buffer is thrown away.
"""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mlgraph.runtime.webgpu.device import Command, Device, Spliced
from mlgraph.workers import Job, Workers

# Fewer are encoded in less time than another thread takes to wake.
_LEAST_COMMANDS = 24

# On Metal, a device is lost once a few thousand command buffers wait to be submitted.
_MOST_WAITING = 256

_encoders = Workers()
_waiting: weakref.WeakSet[Job[int]] = weakref.WeakSet()


class _Prepared(NamedTuple):
    span: range
    command_buffer: Job[int]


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

    def take(self, commands: Sequence[Command], bind_groups: Sequence[Any]) -> Spliced | None:
        """Note a run's commands, and give them with their middle already encoded, if it was foreseen."""
        if len(commands) < _LEAST_COMMANDS:
            return None
        if commands is not self._commands:
            self._groups_of = operator.itemgetter(*(position for _, position, _, _ in commands))
        groups, before, self._changes = self._groups_of(bind_groups), self._changes, None
        if commands is self._commands:
            changed = list(itertools.compress(itertools.count(), map(operator.is_not, groups, self._groups)))
            self._changes = changed, before[0] if before else []
        prepared = self._pop()
        self._commands, self._groups = commands, groups
        if prepared is None:
            return None
        span, job = prepared
        if self._changes is None or any(map(span.__contains__, self._changes[0])) or job.exception():
            job.add_done_callback(self._release)
            return None
        return Spliced(commands[: span.start], job.result(), commands[span.stop :])

    def prepare(self, bind_groups: Sequence[Any], owners: object) -> None:
        """Start on the longest span of the present run that the last two left as it was.

        `owners` keeps the pipelines and bind groups alive until the other thread has recorded them.
        """
        if self._changes is None:
            return
        ends = sorted([-1, *itertools.chain(*self._changes), len(self._commands)])
        span = max((range(low + 1, high) for low, high in itertools.pairwise(ends)), key=len)
        if len(span) >= _LEAST_COMMANDS and len(_waiting) < _MOST_WAITING:
            job = _encoders.submit(self._encode, self._commands[span.start : span.stop], list(bind_groups), owners)
            _waiting.add(job)
            self._prepared.append(_Prepared(span, job))

    def _encode(self, commands: Sequence[Command], bind_groups: Sequence[Any], _owners: object) -> int:
        return self._device.command_buffer(commands, bind_groups)

    def discard(self) -> None:
        """A command buffer keeps the memory that it uses, so it must go with any of its bind groups."""
        if prepared := self._pop():
            prepared.command_buffer.add_done_callback(self._release)

    def _pop(self) -> _Prepared | None:
        try:
            return self._prepared.pop()
        except IndexError:
            return None

    def _release(self, job: Any) -> None:
        if job.exception() is None:
            self._device.release_command_buffer(job.result())
