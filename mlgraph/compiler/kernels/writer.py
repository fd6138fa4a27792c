"""What every kernel generator works with, and what it produces."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from mlgraph.compiler.access import Accesses
from mlgraph.compiler.groups import Group, Stored, shard_count
from mlgraph.compiler.kernels.evaluator import Evaluator
from mlgraph.compiler.wgsl.buffers import Buffer
from mlgraph.compiler.wgsl.shader import Shader
from mlgraph.ir import dims
from mlgraph.ir.dims import Dim
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.ir.views import Index
from mlgraph.program import Kernel
from mlgraph.target import Target

# For each of some elements, its value in each output.
Results: TypeAlias = Sequence[tuple[str, ...]]


class Written(NamedTuple):
    """A kernel, which groups of the same structure share."""

    kernel: Kernel
    # For each storage binding: a position among the group's buffers, and a shard of it.
    bindings: tuple[tuple[int, int], ...]


class Writer:
    """Writes the shader for one group. A generator calls `workgroups`, defines any functions, then enters `main`."""

    def __init__(
        self,
        group: Group,
        holders: Sequence[Node],
        stored: Mapping[Node, Stored],
        target: Target,
        guards: Guards,
        window: range | None,
    ) -> None:
        self.group, self.target = group, target
        self.shader = Shader(target.shader_compiler, target.profile.rolls_loops)
        self._window, self._stored = window, stored
        self.buffers = {
            holder: Buffer(
                self.shader,
                f"in{position}" if position >= len(group.outputs) else f"out{position or ''}",
                stored[holder].dtype,
                shard_count(stored[holder].nbytes, target, guards),
                target.shard_bytes,
                None if window is None else guards.sizes,
                None if target.is_robust else stored[holder].nbytes,
            )
            for position, holder in enumerate(holders)
        }
        self._outputs = [self.buffers[holder] for holder in holders[: len(group.outputs)]]
        self.output = self._outputs[0]
        self.evaluator = Evaluator(self.shader, group.members, stored, self.buffers)
        self.accesses = Accesses(group.members, stored, guards)
        self._kind = ""
        self._end: Dim = 0
        self._work: Dim = 0

    def buffer_of(self, node: Node) -> Buffer:
        return self.buffers[self._stored[node].holder]

    def workgroups(self, kind: str, count: Dim, work: Dim) -> Dim:
        """Declare how many workgroups there are and the `work` of each. Gives the index of the present one."""
        self._kind, self._work = kind, work
        self._end = count if self._window is None else self._window.stop
        return dims.variable("workgroup", self._window.start if self._window else 0, self._end - 1)

    @contextlib.contextmanager
    def main(self, threads: int, *builtins: str) -> Iterator[Dim]:
        """The entry point. Gives the index of the thread within its workgroup."""
        parameters = ["@builtin(workgroup_id) id: vec3u", "@builtin(local_invocation_index) thread: u32", *builtins]
        with self.shader.function("main", parameters, attributes=f"@compute @workgroup_size({threads})"):
            self.shader.line("let workgroup = p.first + id.x;")
            yield dims.variable("thread", 0, threads - 1)

    def results(self, indices: Sequence[Index]) -> Results:
        """The values to store, at indices in the group's own space."""
        group = self.group
        columns = [self.evaluator.values(x, [group.index_in(x, index) for index in indices]) for x in group.outputs]
        return list(zip(*columns, strict=True))

    def store(self, offset: Dim, results: Results) -> None:
        """Store neighbouring results. All outputs lie in the order of the group's space."""
        for output, values in zip(self._outputs, zip(*results, strict=True), strict=True):
            output.store(offset, values)

    def finish(self) -> Written:
        bindings: list[tuple[int, int]] = []
        writes: list[bool] = []
        declarations = []
        for position, buffer in enumerate(self.buffers.values()):
            if buffer.reached:
                declarations.append(buffer.declaration(1 + len(bindings)))
                bindings += [(position, shard) for shard in sorted(buffer.reached)]
                writes += [buffer.is_written] * len(buffer.reached)
        source, first = self.shader.source(declarations), self._window.start if self._window else 0
        kernel = Kernel(self._kind, source, tuple(writes), tuple(self.shader.parameters), first, self._end, self._work)
        return Written(kernel, tuple(bindings))
