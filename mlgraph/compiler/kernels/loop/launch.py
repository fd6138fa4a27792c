"""The steps of one launch, and where it finds and leaves the state."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.loops import Body
from mlgraph.compiler.schedule.loop import Schedule
from mlgraph.ir import dims
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Node
from mlgraph.program import STEP


class Launch:
    """Made inside `main`, whose `thread` it keeps."""

    def __init__(self, writer: Writer, body: Body, schedule: Schedule, thread: Dim) -> None:
        self.writer, self.body, self.schedule, self.thread = writer, body, schedule, thread
        self._shader = shader = writer.shader
        self._number = shader.let(shader.parameter(dims.named(STEP)), "launch")
        self._first = shader.let(f"{self._number} * {schedule.steps}u", "first")
        self._count = "1u"
        # How many steps it has finished.
        self.turn: Dim = 0

    @property
    def has_loop(self) -> bool:
        return self.schedule.steps > 1

    @contextlib.contextmanager
    def steps(self) -> Iterator[None]:
        """A block that runs for each step."""
        shader, most, step = self._shader, self.schedule.steps, self.body.step
        if self.has_loop:
            self._count = shader.let(f"min({shader.index(step.steps)} - {self._first}, {most}u)", "count")
        with shader.loop("turn", most, ("0u", self._count)) as self.turn:
            value = shader.let(f"i32({self._first} + {shader.index(self.turn)})", "step")
            self.writer.evaluator.held[step] = lambda indices: [value] * len(indices)
            yield

    def at_last_step(self) -> contextlib.AbstractContextManager[None]:
        if not self.has_loop:
            return contextlib.nullcontext()
        return self._shader.block(f"if {self._shader.index(self.turn + 1)} == {self._count}")

    def slot(self, state: Node, *, is_next: bool) -> Dim:
        """Where this launch finds a state in its Carry or, if that has just two slots, leaves it.

        Those take turns by launch, not by step, so that no workgroup overwrites what another has yet to read. Both
        start out the same, so the turns are counted back from the slot in which the loop must end.
        """
        shader, steps = self._shader, self.body.step.steps
        if not self.body.alternates(state):
            return shader.variable(self._first, "slot", 0, steps)
        offset = steps + dims.ceil_div(steps, self.schedule.steps) + is_next
        return shader.variable(f"({self._number} + {shader.index(offset % 2)}) & 1u", "slot", 0, 1)
