"""A program on a device, with its pipelines, buffers and commands ready to be replayed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mlgraph.backend import Executable, KernelReport, Memory
from mlgraph.errors import MLError, NotSupportedError, OperationError
from mlgraph.ir import dims
from mlgraph.ir.compiled import compiled
from mlgraph.ir.dtypes import Array
from mlgraph.ir.guards import Guards
from mlgraph.program import Dispatch, Program, Tensor
from mlgraph.runtime.bindings import Bindings
from mlgraph.runtime.launches import MOST_COMMANDS, Launcher, Launches
from mlgraph.runtime.lookahead import Lookahead
from mlgraph.runtime.memory import Allocator, DeviceMemory
from mlgraph.runtime.queue import Queue
from mlgraph.runtime.transfers import Transfers
from mlgraph.runtime.webgpu.device import Buffer, Command, Device, Pass, Pipeline, Work, command
from mlgraph.runtime.webgpu.errors import DeviceError
from mlgraph.target import Target

# The device starts on the first few dispatches while the rest are encoded, and is never left far behind.
# While the host runs ahead of its reads the device has work already, so there are as few submissions as can be.
_FIRST_SUBMISSION = 12
_LARGEST_SUBMISSION = 64
# On Metal each timed pass takes two command buffers, of which a queue may have only a few thousand open.
_MAX_TIMED = 256


class _Submission(NamedTuple):
    commands: list[Command]
    # At most this much arithmetic.
    operations: int


class DeviceExecutable(Executable):
    """`translated` turns a device's error into the specification's."""

    def __init__(
        self,
        program: Program,
        target: Target,
        pipelines: Sequence[Pipeline],
        constants: Sequence[DeviceMemory],
        device: Device,
        queue: Queue,
        allocator: Allocator,
        transfers: Transfers,
        translated: Callable[[DeviceError, type[MLError], str], MLError],
    ) -> None:
        self._program, self._target, self._pipelines = program, target, pipelines
        self._constants = constants  # other graphs can share an upload only while something refers to it
        self._device, self._queue, self._transfers, self._translated = device, queue, transfers, translated
        pairs = zip(program.constants, constants, strict=True)
        held = {number: buffer for x, memory in pairs for number, buffer in zip(x.buffers, memory.shards, strict=True)}
        self._lookahead = Lookahead(device)
        self._bindings = Bindings(program, pipelines, held, device, allocator, self._lookahead.discard)
        self._guards = Guards(conditions=dict.fromkeys(program.guards, ""))
        self._launcher = Launcher(program, target)
        self._state_numbers = [number for tensor in program.states.values() for number in tensor.buffers]
        self._tensors = [*program.inputs.values(), *program.outputs.values()]
        self._tensor_bytes = compiled(tensor.nbytes for tensor in self._tensors)
        self._positions = {tensor.buffers: position for position, tensor in enumerate(self._tensors)}
        # An output may be an input or a constant, seen in another shape. No kernel then writes it.
        self._unwritten = {*held, *self._state_numbers, *(n for x in program.inputs.values() for n in x.buffers)}

        # What the buffers and the uniform are ready for: the sizes, and the numbers that are bound directly.
        self._ready: tuple[Mapping[str, int], list[int]] | None = None
        self._nbytes: list[int] = []
        self._in_working_memory: dict[tuple[int, ...], DeviceMemory] = {}
        # What the submissions were made for.
        self._launches: Launches | None = None
        self._submissions: list[_Submission] = []
        self._fewest_submissions: list[_Submission] = []

    def serves(self, sizes: Mapping[str, int]) -> bool:
        return (self._ready is not None and sizes == self._ready[0]) or self._guards.hold(sizes)

    def prepare(self, sizes: Mapping[str, int]) -> None:
        try:
            self._resize(sizes, [number for tensor in self._tensors for number in tensor.buffers])
        except DeviceError as error:
            raise self._translated(error, OperationError, "to prepare a graph") from error

    def run(
        self,
        sizes: Mapping[str, int],
        inputs: Mapping[str, Array | Memory],
        outputs: Mapping[str, Memory],
        fetch: Sequence[str | Memory],
    ) -> list[Array]:
        try:
            return self._run(sizes, inputs, outputs, fetch)  # type: ignore[arg-type]
        except DeviceError as error:
            raise self._translated(error, OperationError, "to run a graph") from error

    def _run(
        self,
        sizes: Mapping[str, int],
        inputs: Mapping[str, Array | DeviceMemory],
        outputs: Mapping[str, DeviceMemory],
        fetch: Sequence[str | DeviceMemory],
    ) -> list[Array]:
        program, transfers = self._program, self._transfers
        states: list[Any] = [inputs[name] for name in program.states]
        for shared in [state for state in states if state.shared is not None]:
            self._queue.check_shared(shared.shards[0])
        direct = dict(zip(self._state_numbers, [shard for x in states for shard in x.shards], strict=True))
        # The user's own buffers are copied, since two of them may be one, and kernels write up to 15 bytes too many.
        copied_in, copied_out = [], []
        for name, tensor in program.inputs.items():
            if isinstance(source := inputs[name], DeviceMemory) and self._is_private(source):
                direct.update(zip(tensor.buffers, source.shards, strict=True))
            else:
                copied_in.append((tensor, source))
        for name, memory in outputs.items():
            numbers = program.outputs[name].buffers
            if self._is_private(memory) and numbers[0] not in direct and numbers[0] not in self._unwritten:
                direct.update(zip(numbers, memory.shards, strict=True))
            else:
                copied_out.append((program.outputs[name], memory))

        if self._ready != (sizes, list(direct)):
            self._resize(sizes, list(direct))
        self._bindings.bind(direct)
        before: list[Work] = []
        after: list[Work] = []
        for tensor, source in copied_in:
            if isinstance(source, DeviceMemory):
                before += transfers.copies(source, self._memory(tensor, direct))
            else:
                transfers.write(self._memory(tensor, direct), source)
        for tensor, memory in copied_out:
            after += transfers.copies(self._memory(tensor, direct), memory)
        fetched = [self._memory(program.outputs[x], direct) if isinstance(x, str) else x for x in fetch]
        return self._submit(before, after, fetched)

    def _submit(self, before: list[Work], after: list[Work], fetched: Sequence[DeviceMemory]) -> list[Array]:
        queue, transfers = self._queue, self._transfers
        handles, fewest = self._bindings.handles, self._fewest_submissions
        # Only a run that waits for its results has time to spare.
        looks_ahead = bool(fetched) and self._device.api.encodes_when_finished and not queue.is_batching
        spliced = self._lookahead.take(fewest[0].commands, handles) if looks_ahead else None
        (commands, operations), *later = (
            fewest if spliced or queue.is_batching or transfers.is_host_ahead else self._submissions
        )
        work = before + (spliced or [Pass(commands, handles)])
        for submission in later:
            queue.submit(work, operations)
            work, operations = [Pass(submission.commands, handles)], submission.operations
        if not fetched:
            queue.submit(work + after, operations)
            return []
        wait = transfers.begin_read(fetched, lambda copies: queue.submit(work + after + copies, operations))
        if looks_ahead:
            self._lookahead.prepare(handles)
        return wait()

    def _is_private(self, memory: DeviceMemory) -> bool:
        if memory.shared is not None:
            self._queue.check_shared(memory.shards[0])
        return memory.shared is None

    def _memory(self, tensor: Tensor, direct: Mapping[int, Buffer]) -> DeviceMemory:
        numbers = tensor.buffers
        if (memory := self._in_working_memory.get(numbers)) is None:
            shards = [self._bindings.buffer(number, direct) for number in numbers]
            memory = DeviceMemory(self._nbytes[self._positions[numbers]], shards)
            if numbers[0] not in direct:
                self._in_working_memory[numbers] = memory
        return memory

    def _resize(self, sizes: Mapping[str, int], direct: list[int]) -> None:
        self._ready, self._in_working_memory = None, {}
        launches = self._launcher.launches(sizes)
        uniform = self._launcher.uniform(launches, sizes)
        self._queue.upload(self._bindings.reserve(sizes, direct, uniform.size), 0, uniform)
        self._nbytes = self._tensor_bytes(sizes)
        if launches is not self._launches:
            self._launches = None
            self._fewest_submissions = self._grouped(launches)
            self._submissions = _ramped(self._fewest_submissions)
            self._launches = launches
        self._ready = dict(sizes), direct

    def _grouped(self, launches: Launches) -> list[_Submission]:
        """The commands, in as few submissions as the watchdog allows."""
        submissions, total, most = [], 0, self._target.work_per_submission
        commands: list[Command] = []
        for position, (_, workgroups, work, _), offset in self._launcher.in_order(launches):
            if commands and (len(commands) >= MOST_COMMANDS or total + work > most):
                submissions.append(_Submission(commands, total))
                commands, total = [], 0
            pipeline = self._pipelines[self._program.dispatches[position].kernel]
            commands.append(command(pipeline, position, offset, workgroups))
            total += work
        return [*submissions, _Submission(commands, total)]

    # Profiles

    def kernels(self, sizes: Mapping[str, int], timed: bool) -> list[KernelReport]:
        program, elapsed = self._program, [0.0] * len(self._program.dispatches)
        try:
            for position, seconds in self._time() if timed else ():
                elapsed[position] += seconds
        except DeviceError as error:
            raise self._translated(error, OperationError, "to profile a graph") from error

        def work(dispatch: Dispatch) -> int:
            kernel = program.kernels[dispatch.kernel]
            steps = 1 if dispatch.loop is None else program.loops[dispatch.loop]
            return int(dims.evaluate(dims.maximum(kernel.end - kernel.first, 0) * kernel.work * steps, sizes))

        return [
            KernelReport(
                program.kernels[dispatch.kernel].kind,
                dispatch.origins,
                program.wgsl(dispatch),
                work(dispatch),
                dims.evaluate(dispatch.nbytes, sizes),
                elapsed[position] if timed else None,
            )
            for position, dispatch in enumerate(program.dispatches)
        ]

    def _time(self) -> Iterator[tuple[int, float]]:
        """Replay the last run. For each launch, give its dispatch and its seconds by the device's own clock."""
        if "timestamps" not in self._device.abilities.features:
            raise NotSupportedError("timing kernels needs a device with the feature timestamp-query")
        self._queue.flush()
        commands = [one for submission in self._submissions for one in submission.commands]
        seconds: list[float] = []
        for first in range(0, len(commands), _MAX_TIMED):
            ticks = self._device.timestamps(commands[first : first + _MAX_TIMED], self._bindings.handles)
            (data,) = self._transfers.begin_read([DeviceMemory(ticks.size, [ticks])])()
            start, end = data.view(np.int64).reshape(-1, 2).T
            seconds += ((end - start) * self._device.tick_seconds).tolist()
        return zip((position for _, position, _, _ in commands), seconds, strict=True)


def _ramped(submissions: Sequence[_Submission]) -> list[_Submission]:
    """The same commands, cut further so that an idle device starts soon."""
    shorter, most = [], _FIRST_SUBMISSION
    for commands, operations in submissions:
        while commands:
            shorter.append(_Submission(commands[:most], operations))
            commands, most = commands[most:], min(most * 3, _LARGEST_SUBMISSION)
    return shorter or list(submissions)
