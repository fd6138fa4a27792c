"""What a program launches for some sizes: windows of each kernel's workgroups, and their parameters."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mlgraph.ir.compiled import compiled
from mlgraph.program import STEP, Program
from mlgraph.target import MAX_WORKGROUPS, Target

# The alignment that every device accepts for a uniform's offset.
PARAMETER_ALIGNMENT = 256


class Launch(NamedTuple):
    """Some of a kernel's workgroups, and the byte offset of their parameters."""

    offset: int
    workgroups: int
    work: int


class Launches(NamedTuple):
    # For each kernel, at each step of its loop or else at step 0.
    windows: dict[tuple[int, int], list[Launch]]
    # For each loop, and 1 for none.
    steps: dict[int | None, int]
    # The contents of the uniform buffer.
    parameters: bytearray


class _Windows(NamedTuple):
    """One kernel's launches and their part of the uniform, with the formulas' values and the offset that gave them."""

    cause: tuple[list[int], int]
    launches: list[Launch]
    parameters: bytes


class Launcher:
    def __init__(self, program: Program, target: Target) -> None:
        self._program, self._target = program, target
        self._loop_steps = compiled(program.loops)
        numbers: dict[int | None, dict[int, None]] = {}
        for dispatch in program.dispatches:
            numbers.setdefault(dispatch.loop, {})[dispatch.kernel] = None
        kernels = {loop: {number: program.kernels[number] for number in own} for loop, own in numbers.items()}
        self._kernels = {
            loop: (own, compiled(dim for x in own.values() for dim in (x.end, x.work, *x.parameters)))
            for loop, own in kernels.items()
        }
        # From the last sizes. When one size changes, as a decoder's context does, most kernels do not.
        self._last: dict[tuple[int, int], _Windows] = {}

    def launches(self, sizes: Mapping[str, int]) -> Launches:
        steps: dict[int | None, int] = {None: 1, **dict(enumerate(self._loop_steps(sizes)))}
        found: dict[tuple[int, int], _Windows] = {}
        uniform = bytearray()
        for loop, (kernels, formulas) in self._kernels.items():
            for step in range(steps[loop]):
                values, end = formulas({**sizes, STEP: step}), 0
                for number, kernel in kernels.items():
                    start, end = end, end + 2 + len(kernel.parameters)
                    if (key := (number, step)) not in found:
                        windows, cause = self._last.get(key), (values[start:end], len(uniform))
                        if windows is None or windows.cause != cause:
                            windows = self._windows(kernel.first, *cause)
                        found[key] = windows
                        uniform += windows.parameters
        self._last = found
        return Launches({key: windows.launches for key, windows in found.items()}, steps, uniform)

    def in_order(self, launches: Launches) -> Iterator[tuple[int, Launch]]:
        """Every launch of a run, with the position of its dispatch."""
        for loop, run in itertools.groupby(enumerate(self._program.dispatches), lambda item: item[1].loop):
            for step, (position, dispatch) in itertools.product(range(launches.steps[loop]), list(run)):
                for launch in launches.windows[dispatch.kernel, step]:
                    yield position, launch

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
