"""A program on a device, with its pipelines, buffers and commands ready to be replayed."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from mlgraph.backend import Executable, KernelReport, Memory
from mlgraph.errors import MLError, NotSupportedError, OperationError
from mlgraph.ir import dims
from mlgraph.ir.compiled import compiled
from mlgraph.ir.dtypes import Array
from mlgraph.ir.guards import Guards
from mlgraph.program import Program, Tensor
from mlgraph.runtime.bindings import Bindings
from mlgraph.runtime.launches import Launcher, Launches
from mlgraph.runtime.lookahead import Lookahead
from mlgraph.runtime.memory import Allocator, DeviceMemory
from mlgraph.runtime.transfers import Transfers
from mlgraph.runtime.webgpu.device import Buffer, Command, Copy, Device, Pipeline, Spliced, command
from mlgraph.runtime.webgpu.errors import DeviceError
from mlgraph.target import Target

# The device starts on the first few dispatches while the rest are encoded, and is never left far behind.
# While the host runs ahead of its reads the device has work already, so there are as few submissions as can be.
_FIRST_SUBMISSION = 12
_LARGEST_SUBMISSION = 64
_MOST_COMMANDS = 1024
# On Metal each timed pass takes two command buffers, of which a queue may have only a few thousand open.
_MAX_TIMED = 256


class DeviceExecutable(Executable):
    """`translated` turns a device's error into the specification's."""

    def __init__(
        self,
        program: Program,
        target: Target,
        pipelines: Sequence[Pipeline],
        constants: Sequence[DeviceMemory],
        device: Device,
        allocator: Allocator,
        transfers: Transfers,
        translated: Callable[[DeviceError, type[MLError], str], MLError],
    ) -> None:
        self._program, self._target, self._pipelines = program, target, pipelines
        self._constants = constants  # other graphs can share an upload only while something refers to it
        self._device, self._transfers, self._translated = device, transfers, translated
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
        self._ready: tuple[Mapping[str, int], Collection[int]] | None = None
        self._nbytes: list[int] = []
        self._in_working_memory: dict[tuple[int, ...], DeviceMemory] = {}
        # What the submissions were made for.
        self._outline: object = None
        self._submissions: list[list[Command]] = []
        self._fewest_submissions: list[list[Command]] = []

    def serves(self, sizes: Mapping[str, int]) -> bool:
        return (self._ready is not None and sizes == self._ready[0]) or self._guards.hold(sizes)

    def prepare(self, sizes: Mapping[str, int]) -> None:
        try:
            self._resize(sizes, {number for tensor in self._tensors for number in tensor.buffers})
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
        for given in (*inputs.values(), *outputs.values()):
            if type(given) is DeviceMemory and given.shared is not None:
                self._device.check_alive(given.shards[0])
        shards = [shard for name in program.states for shard in inputs[name].shards]  # type: ignore[union-attr]
        direct = dict(zip(self._state_numbers, shards, strict=True))
        # The user's own buffers are copied, since two of them may be one, and kernels write up to 15 bytes too many.
        copied_in, copied_out = [], []
        for name, tensor in program.inputs.items():
            if isinstance(source := inputs[name], DeviceMemory) and source.shared is None:
                direct.update(zip(tensor.buffers, source.shards, strict=True))
            else:
                copied_in.append((tensor, source))
        for name, memory in outputs.items():
            numbers = program.outputs[name].buffers
            if memory.shared is None and numbers[0] not in direct and numbers[0] not in self._unwritten:
                direct.update(zip(numbers, memory.shards, strict=True))
            else:
                copied_out.append((program.outputs[name], memory))

        if self._ready != (sizes, direct.keys()):
            self._resize(sizes, set(direct))
        self._bindings.bind(direct)
        before: list[Copy] = []
        after: list[Copy] = []
        for tensor, source in copied_in:
            if isinstance(source, DeviceMemory):
                before += transfers.copies(source, self._memory(tensor, direct))
            else:
                transfers.write(self._memory(tensor, direct), source)
        for tensor, memory in copied_out:
            after += transfers.copies(self._memory(tensor, direct), memory)
        fetched = [self._memory(program.outputs[x], direct) if isinstance(x, str) else x for x in fetch]
        return self._submit(before, after, fetched)

    def _submit(self, before: list[Copy], after: list[Copy], fetched: Sequence[DeviceMemory]) -> list[Array]:
        device, transfers = self._device, self._transfers
        handles, fewest = self._bindings.handles, self._fewest_submissions
        submissions: Sequence[list[Command] | Spliced] = fewest if transfers.is_host_ahead else self._submissions
        # Only a run that waits for its results has time to spare.
        looks_ahead = bool(fetched) and device.api.encodes_when_finished
        if looks_ahead and (spliced := self._lookahead.take(fewest[0], handles)):
            submissions = [spliced, *fewest[1:]]
        *earlier, last = submissions
        for commands in earlier:
            device.submit(before, commands, handles)
            before = []
        wait = transfers.begin_read(fetched, lambda copies: device.submit(before, last, handles, after + copies))
        if looks_ahead:
            self._lookahead.prepare(handles)
        return wait()

    def _memory(self, tensor: Tensor, direct: Mapping[int, Buffer]) -> DeviceMemory:
        numbers = tensor.buffers
        if (memory := self._in_working_memory.get(numbers)) is None:
            shards = [self._bindings.buffer(number, direct) for number in numbers]
            memory = DeviceMemory(self._nbytes[self._positions[numbers]], shards)
            if numbers[0] not in direct:
                self._in_working_memory[numbers] = memory
        return memory

    def _resize(self, sizes: Mapping[str, int], direct: Collection[int]) -> None:
        self._ready, self._in_working_memory = None, {}
        launches = self._launcher.launches(sizes)
        parameters = np.frombuffer(launches.parameters, np.uint8)
        self._device.upload(self._bindings.reserve(sizes, direct, parameters.size), 0, parameters)
        self._nbytes = self._tensor_bytes(sizes)
        if launches.outline != self._outline:
            self._outline = None
            self._fewest_submissions = self._grouped(launches)
            self._submissions = _ramped(self._fewest_submissions)
            self._outline = launches.outline
        self._ready = dict(sizes), direct

    def _grouped(self, launches: Launches) -> list[list[Command]]:
        """The commands, in as few submissions as the watchdog allows."""
        submissions: list[list[Command]] = [[]]
        work = 0
        for position, (_, workgroups, launch_work, _), offset in self._launcher.in_order(launches):
            work += launch_work
            if submissions[-1] and (len(submissions[-1]) >= _MOST_COMMANDS or work > self._target.work_per_submission):
                submissions.append([])
                work = launch_work
            pipeline = self._pipelines[self._program.dispatches[position].kernel]
            submissions[-1].append(command(pipeline, position, offset, workgroups))
        return submissions

    # Profiles

    def kernels(self, sizes: Mapping[str, int], timed: bool) -> list[KernelReport]:
        program = self._program
        launches = list(self._launcher.in_order(self._launcher.launches(sizes)))
        try:
            seconds = self._time() if timed else [0.0] * len(launches)
        except DeviceError as error:
            raise self._translated(error, OperationError, "to profile a graph") from error
        work: collections.Counter[int] = collections.Counter()
        elapsed = [0.0] * len(program.dispatches)
        for (position, launch, _), own in zip(launches, seconds, strict=True):
            work[position] += launch.work
            elapsed[position] += own
        return [
            KernelReport(
                program.kernels[dispatch.kernel].kind,
                dispatch.origins,
                program.wgsl(dispatch),
                work[position],
                dims.evaluate(dispatch.nbytes, sizes),
                elapsed[position] if timed else None,
            )
            for position, dispatch in enumerate(program.dispatches)
        ]

    def _time(self) -> list[float]:
        """Replay the last run, and time each launch with the device's own clock."""
        if "timestamps" not in self._device.abilities.features:
            raise NotSupportedError("timing kernels needs a device with the feature timestamp-query")
        commands = [one for submission in self._submissions for one in submission]
        seconds: list[float] = []
        for first in range(0, len(commands), _MAX_TIMED):
            ticks = self._device.timestamps(commands[first : first + _MAX_TIMED], self._bindings.handles)
            (data,) = self._transfers.begin_read([DeviceMemory(ticks.size, [ticks])])()
            start, end = data.view(np.int64).reshape(-1, 2).T
            seconds += ((end - start) * self._device.tick_seconds).tolist()
        return seconds


def _ramped(submissions: Sequence[list[Command]]) -> list[list[Command]]:
    """The same commands, cut further so that an idle device starts soon."""
    shorter, most = [], _FIRST_SUBMISSION
    for commands in submissions:
        while commands:
            shorter.append(commands[:most])
            commands, most = commands[most:], min(most * 3, _LARGEST_SUBMISSION)
    return shorter or [[]]
