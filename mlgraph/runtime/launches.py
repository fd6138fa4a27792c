"""What a program launches for some sizes: windows of each kernel's workgroups, and their parameters."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from mlgraph.ir import dims
from mlgraph.ir.compiled import compiled
from mlgraph.ir.dims import Dim
from mlgraph.program import STEP, Kernel, Program
from mlgraph.target import MAX_WORKGROUPS, Target

# The alignment that every device accepts for a uniform's offset.
PARAMETER_ALIGNMENT = 256


class Launch(NamedTuple):
    """Some of a kernel's workgroups, and the byte offset of their parameters."""

    offset: int
    workgroups: int
    work: int
    # How much further on the parameters are at each step of a loop.
    stride: int = 0


class Launches(NamedTuple):
    # For each kernel and the loop that it is in. All steps have the same workgroups.
    windows: dict[tuple[int, int | None], list[Launch]]
    # For each loop, and 1 for none.
    steps: dict[int | None, int]
    # The contents of the uniform buffer.
    parameters: bytearray
    # While this stays the same, so do the commands. Most changes of size change only parameters.
    outline: object


class _Windows(NamedTuple):
    """One kernel's launches and their part of the uniform, with the formulas' values and the offset that gave them."""

    cause: tuple[list[int], int]
    launches: list[Launch]
    parameters: bytes


class Launcher:
    def __init__(self, program: Program, target: Target) -> None:
        self._program, self._target = program, target
        self._loop_steps = compiled(program.loops)
        # The kernels that no size changes are launched in one way, and their parameters come first.
        self._fixed: dict[tuple[int, int | None], list[Launch]] = {}
        self._fixed_parameters = bytearray()
        self._varying: dict[tuple[int, int | None], Kernel] = {}
        for key in dict.fromkeys((dispatch.kernel, dispatch.loop) for dispatch in program.dispatches):
            formulas = _formulas(kernel := program.kernels[key[0]])
            if len(numbers := [x for x in formulas if isinstance(x, int)]) == len(formulas):
                _, self._fixed[key], parameters = self._windows(kernel.first, numbers, len(self._fixed_parameters))
                self._fixed_parameters += parameters
            else:
                self._varying[key] = kernel
        self._values = compiled(dim for kernel in self._varying.values() for dim in _formulas(kernel))
        self._stepping = {key for key, kernel in self._varying.items() if any(map(_reads_step, kernel.parameters))}
        # From the last sizes, since one that changes may leave most kernels alone.
        self._last: dict[tuple[int, int | None], _Windows] = {}

    def launches(self, sizes: Mapping[str, int]) -> Launches:
        steps: dict[int | None, int] = {None: 1, **dict(enumerate(self._loop_steps(sizes)))}
        found, uniform, outline = self._fixed.copy(), self._fixed_parameters.copy(), []
        values, end = self._values({**sizes, STEP: 0}), 0
        for key, kernel in self._varying.items():
            start, end = end, end + 2 + len(kernel.parameters)
            windows, cause = self._last.get(key), (values[start:end], len(uniform))
            if key in self._stepping:
                windows = _for_each_step(self._windows(kernel.first, *cause), kernel, sizes, steps[key[1]])
            elif windows is None or windows.cause != cause:
                windows = self._last[key] = self._windows(kernel.first, *cause)
            found[key] = windows.launches
            uniform += windows.parameters
            outline.append([(launch.workgroups, launch.work.bit_length()) for launch in windows.launches])
        return Launches(found, steps, uniform, (outline, steps))

    def in_order(self, launches: Launches) -> Iterator[tuple[int, Launch, int]]:
        """Every launch of a run, after the position of its dispatch and before the byte offset of its parameters."""
        for loop, run in itertools.groupby(enumerate(self._program.dispatches), lambda item: item[1].loop):
            body = [(position, x) for position, dispatch in run for x in launches.windows[dispatch.kernel, loop]]
            for step in range(launches.steps[loop]):
                for position, launch in body:
                    yield position, launch, launch.offset + step * launch.stride

    def _windows(self, start: int, values: list[int], offset: int) -> _Windows:
        """Cut a kernel's workgroups to fit the grid's limit and the watchdog's."""
        end, work, *words = values
        most = min(max(self._target.work_per_submission // max(work, 1), self._target.cores), MAX_WORKGROUPS)
        shared = struct.pack(f"<{len(words)}I", *[word & 0xFFFFFFFF for word in words])
        shared += bytes(-(4 + len(shared)) % PARAMETER_ALIGNMENT)
        launches, parameters = [], bytearray()
        for first in range(start, end, most):
            count = min(most, end - first)
            launches.append(Launch(offset + len(parameters), count, count * work))
            parameters += struct.pack("<I", first & 0xFFFFFFFF) + shared
        return _Windows((values, offset), launches, bytes(parameters))


def _formulas(kernel: Kernel) -> tuple[Dim, ...]:
    return kernel.end, kernel.work, *kernel.parameters


def _reads_step(parameter: Dim) -> bool:
    return STEP in dims.names(parameter)


def _for_each_step(windows: _Windows, kernel: Kernel, sizes: Mapping[str, int], steps: int) -> _Windows:
    """The parameters of a loop's first step, repeated for all its steps. Only those that read the step change."""
    if not windows.launches:
        return windows
    words = np.tile(np.frombuffer(windows.parameters, "<u4").reshape(len(windows.launches), -1), (steps, 1, 1))
    for column, parameter in enumerate(kernel.parameters, 1):
        if _reads_step(parameter):
            words[..., column] = dims.evaluate(parameter, {**sizes, STEP: np.arange(steps)[:, None]})
    launches = [launch._replace(stride=len(windows.parameters)) for launch in windows.launches]
    return _Windows(windows.cause, launches, words.tobytes())
