"""What a program launches for some sizes: windows of each kernel's workgroups, and their parameters."""

from __future__ import annotations

import itertools
import operator
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mlgraph.ir import dims
from mlgraph.ir.compiled import compiled
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import Array
from mlgraph.program import STEP, Kernel, Program
from mlgraph.target import MAX_WORKGROUPS, Target

# The alignment that every device accepts for a uniform's offset.
PARAMETER_ALIGNMENT = 256
# In one submission, whatever they do.
MOST_COMMANDS = 1024
_WORD_MASK = 0xFFFFFFFF


class Launch(NamedTuple):
    """Some of a kernel's workgroups, and the byte offset of their parameters."""

    offset: int
    workgroups: int
    work: int
    # How much further on the parameters are at each step of a loop.
    stride: int


class Launches(NamedTuple):
    """Most changes of size change only parameters. They keep these, and so the commands that follow from them."""

    # For each kernel and the loop that it is in. All steps have the same workgroups.
    windows: dict[tuple[int, int | None], list[Launch]]
    # For each loop, and 1 for none.
    steps: dict[int | None, int]
    # The uniform buffer, the positions in it that vary with the sizes, and which formula fills each.
    words: Array
    positions: Array
    formulas: Array
    # Each parameter that reads its loop's step, with its positions by step and launch.
    stepping: list[tuple[Dim, Array]]


class _Parameters(NamedTuple):
    """A launch's part of the uniform, which starts with the number of its first workgroup."""

    # The rest of it, with zeros for the words that vary.
    template: bytes
    # Those words: their columns, each with the number of its formula, or with a formula that reads the step.
    varying: list[tuple[int, int]]
    stepping: Sequence[tuple[int, Dim]]

    @classmethod
    def of(cls, kernel: Kernel, formulas: dict[Dim, int]) -> _Parameters:
        words = [x & _WORD_MASK if isinstance(x, int) else 0 for x in kernel.parameters]
        template = struct.pack(f"<{len(words)}I", *words) + bytes(-4 * (1 + len(words)) % PARAMETER_ALIGNMENT)
        named = [(column, x) for column, x in enumerate(kernel.parameters, 1) if not isinstance(x, int)]
        stepping = [(column, x) for column, x in named if STEP in dims.names(x)]
        varying = [(column, formulas.setdefault(x, len(formulas))) for column, x in named if STEP not in dims.names(x)]
        return cls(template, varying, stepping)


class Launcher:
    def __init__(self, program: Program, target: Target) -> None:
        self._program, self._most_work, self._cores = program, target.work_per_submission, target.cores
        self._kernels = {(x.kernel, x.loop): program.kernels[x.kernel] for x in program.dispatches}
        formulas: dict[Dim, int] = {}
        self._parameters = [_Parameters.of(kernel, formulas) for kernel in self._kernels.values()]
        self._values = compiled(formulas)
        self._counts = compiled([*(kernel.end for kernel in self._kernels.values()), *program.loops])
        self._works = compiled(kernel.work for kernel in self._kernels.values())
        self._last: tuple[object, Launches] | None = None

    def launches(self, sizes: Mapping[str, int]) -> Launches:
        """The last ones, if their workgroups are right, and each kernel's work is slight or within a factor of two."""
        counts, works, slight = self._counts(sizes), self._works(sizes), self._most_work // MOST_COMMANDS
        outline = counts, [(work // slight).bit_length() for work in map(operator.mul, counts, works)]
        if self._last is None or self._last[0] != outline:
            self._last = outline, self._cut(counts, works)
        return self._last[1]

    def uniform(self, launches: Launches, sizes: Mapping[str, int]) -> Array:
        """The bytes of all parameters, which last until the next call."""
        values = np.array([value & _WORD_MASK for value in self._values(sizes)], np.uint32)
        launches.words[launches.positions] = values[launches.formulas]
        for formula, positions in launches.stepping:
            launches.words[positions] = dims.evaluate(formula, {**sizes, STEP: np.arange(len(positions))[:, None]})
        return launches.words.view(np.uint8)

    def in_order(self, launches: Launches) -> Iterator[tuple[int, Launch, int]]:
        """Every launch of a run, after the position of its dispatch and before the byte offset of its parameters."""
        for loop, run in itertools.groupby(enumerate(self._program.dispatches), lambda item: item[1].loop):
            body = [(position, x) for position, dispatch in run for x in launches.windows[dispatch.kernel, loop]]
            for step in range(launches.steps[loop]):
                for position, launch in body:
                    yield position, launch, launch.offset + step * launch.stride

    def _cut(self, counts: Sequence[int], works: Sequence[int]) -> Launches:
        """Cut each kernel's workgroups to fit the grid's limit and the watchdog's."""
        steps: dict[int | None, int] = {None: 1, **dict(enumerate(counts[len(works) :]))}
        windows, uniform, stepping = {}, bytearray(), []
        positions: list[int] = []
        formulas: list[int] = []
        for (key, kernel), own, end, work in zip(self._kernels.items(), self._parameters, counts, works, strict=False):
            most = min(max(self._most_work // max(work, 1), self._cores), MAX_WORKGROUPS)
            firsts, size = range(kernel.first, end, most), 4 + len(own.template)
            copies, stride = (steps[key[1]], size * len(firsts)) if own.stepping else (1, 0)
            offsets = range(len(uniform), len(uniform) + copies * size * len(firsts), size)
            windows[key] = [
                Launch(offset, count := min(most, end - first), count * work, stride)
                for offset, first in zip(offsets, firsts, strict=False)
            ]
            uniform += b"".join([struct.pack("<I", first & _WORD_MASK) + own.template for first in firsts]) * copies
            for column, formula in own.varying:
                positions += range(offsets.start // 4 + column, offsets.stop // 4, size // 4)
                formulas += [formula] * len(offsets)
            for column, dim in own.stepping:
                stepping.append((dim, np.array(offsets, np.intp).reshape(copies, len(firsts)) // 4 + column))
        words = np.frombuffer(uniform, "<u4")
        return Launches(windows, steps, words, np.array(positions, np.intp), np.array(formulas, np.intp), stepping)
