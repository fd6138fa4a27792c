"""Turns a fused group into shaders, given a device's limits."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from mlgraph.compiler.groups import Group, Stored
from mlgraph.compiler.kernels.attention import attention
from mlgraph.compiler.kernels.elementwise import elementwise, write
from mlgraph.compiler.kernels.loop import fused_loop
from mlgraph.compiler.kernels.matmul import matmul
from mlgraph.compiler.kernels.reduce import reduction
from mlgraph.compiler.kernels.scan import scan
from mlgraph.compiler.kernels.scatter import claim, clear_claims, segment_reduce
from mlgraph.compiler.kernels.sort import merge, search
from mlgraph.compiler.kernels.stencil import stencil
from mlgraph.compiler.kernels.writer import Writer, Written
from mlgraph.compiler.schedule import Schedule, schedule_of
from mlgraph.compiler.schedule.stencil import Schedule as StencilSchedule
from mlgraph.errors import NotSupportedError
from mlgraph.ir import nodes
from mlgraph.ir.graph import walk
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.target import Target

_Generator: TypeAlias = Callable[[Writer, Any], None]
_BY_ANCHOR: dict[type, _Generator] = {
    type(None): elementwise,
    nodes.Write: write,
    nodes.FusedStep: fused_loop,
    nodes.Scan: scan,
    nodes.Merge: merge,
    nodes.Search: search,
    nodes.SegmentReduce: segment_reduce,
    nodes.Reduce: reduction,
    nodes.Contract: matmul,
    nodes.BlockContract: matmul,
    nodes.Attention: attention,
}
_MAX_WINDOWS = 256


def _generators(group: Group, schedule: Schedule) -> list[_Generator]:
    """One for each of the group's kernels, in the order in which they run."""
    if isinstance(group.anchor, nodes.Claim):
        return [clear_claims, claim]
    if isinstance(schedule, StencilSchedule):
        return [stencil]
    return [_BY_ANCHOR[nodes.Reduce if group.row_statistics else type(group.anchor)]]


class _Outside:
    def __init__(self, group: Group) -> None:
        self._members = group.members

    def __contains__(self, node: object) -> bool:
        return node not in self._members


class Codegen:
    """Generates the kernels of one program. A model's layers repeat, so each structure is generated once."""

    def __init__(self, stored: Mapping[Node, Stored], target: Target, guards: Guards) -> None:
        self._stored, self._target, self._guards = stored, target, guards
        self._kernels: dict[Hashable, list[Written]] = {}

    def generate(self, group: Group) -> tuple[list[Written], list[Node]]:
        """The group's kernels, and the holders of the buffers to which their bindings refer, the outputs first."""
        holders = {self._stored[node].holder: position for position, node in enumerate(group.outputs)}
        numbers: dict[Node, int] = {}
        structure: list[Hashable] = [group.layout, *(self._stored[node].dtype for node in group.outputs)]
        updates = [x for write in group.cache_writes for x in write.inputs[1:]]
        for member in [*walk([*group.outputs, *updates], _Outside(group)), *group.cache_writes]:
            sources = () if isinstance(member, nodes.Step) else member.inputs
            for source in sources:
                if source not in numbers and source not in group.members:
                    numbers[source], stored = len(numbers), self._stored[source]
                    structure.append(
                        (source.dtype, stored.dtype, stored.layout, holders.setdefault(stored.holder, len(holders)))
                    )
            numbers.setdefault(member, len(numbers))
            role: tuple[Hashable, ...] = member is group.anchor, member is group.scores, member in group.reductions
            role += (member in group.also_stored and (holders[member], group.also_stored[member]),)
            structure.append((member.settings, role, tuple(numbers[source] for source in sources)))
        if (key := tuple(structure)) not in self._kernels:
            schedule = schedule_of(group, self._stored, self._target, self._guards)
            parts = (self._covering(each, group, schedule, list(holders)) for each in _generators(group, schedule))
            self._kernels[key] = [kernel for part in parts for kernel in part]
        return self._kernels[key], list(holders)

    def _write(
        self, generator: _Generator, group: Group, schedule: Schedule, holders: Sequence[Node], window: range | None
    ) -> Written:
        writer = Writer(group, holders, self._stored, self._target, self._guards, window)
        generator(writer, schedule)
        return writer.finish()

    def _covering(
        self, generator: _Generator, group: Group, schedule: Schedule, holders: Sequence[Node]
    ) -> list[Written]:
        """One kernel or, if that would bind too many shards, one for each window of workgroups that binds fewer."""
        whole, limit = self._write(generator, group, schedule, holders, None), self._target.storage_buffers
        if len(whole.bindings) <= limit:
            return [whole]
        self._guards.fix_all()
        kernels: list[Written] = []
        windows = [range(self._guards.fix(whole.kernel.end))]
        while windows:
            window = windows.pop()
            kernel = self._write(generator, group, schedule, holders, window)
            if len(kernel.bindings) <= limit:
                kernels.append(kernel)
            elif len(window) > 1 and len(kernels) < _MAX_WINDOWS:
                windows += [window[len(window) // 2 :], window[: len(window) // 2]]
            else:
                total = sum(self._guards.hint(self._stored[holder].nbytes) for holder in holders)
                raise NotSupportedError(
                    f"{group.root.origin or 'an operator'} needs {total} bytes at once, in {len(kernel.bindings)} "
                    f"buffers, but the device binds at most {limit} buffers of {self._target.shard_bytes} bytes"
                )
        return kernels
