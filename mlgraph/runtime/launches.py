"""What a program launches for some sizes: windows of each kernel's workgroups, and their parameters."""

from __future__ import annotations

import array
import itertools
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
    parameters: array.array[int]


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

    def launches(self, sizes: Mapping[str, int]) -> Launches:
        launches = Launches({}, {None: 1, **dict(enumerate(self._loop_steps(sizes)))}, array.array("I"))
        for loop, (kernels, formulas) in self._kernels.items():
            for step in range(launches.steps[loop]):
                values = iter(formulas({**sizes, STEP: step}))
                for number, kernel in kernels.items():
                    end, work, *words = itertools.islice(values, 2 + len(kernel.parameters))
                    if (number, step) not in launches.windows:
                        launches.windows[number, step] = self._windows(
                            kernel.first, end, work, words, launches.parameters
                        )
        return launches

    def in_order(self, launches: Launches) -> Iterator[tuple[int, Launch]]:
        """Every launch of a run, with the position of its dispatch."""
        for loop, run in itertools.groupby(enumerate(self._program.dispatches), lambda item: item[1].loop):
            for step, (position, dispatch) in itertools.product(range(launches.steps[loop]), list(run)):
                for launch in launches.windows[dispatch.kernel, step]:
                    yield position, launch

    def _windows(self, start: int, end: int, work: int, words: list[int], uniform: array.array[int]) -> list[Launch]:
        """Cut a kernel's workgroups to fit the grid's limit and the watchdog's, adding their words to the uniform."""
        most = min(max(self._target.work_per_submission // max(work, 1), self._target.cores), MAX_WORKGROUPS)
        launches = []
        for first in range(start, end, most):
            count = min(most, end - first)
            launches.append(Launch(4 * len(uniform), count, count * work))
            uniform.extend([word & 0xFFFFFFFF for word in (first, *words)])
            uniform.frombytes(bytes(-4 * len(uniform) % PARAMETER_ALIGNMENT))
        return launches
