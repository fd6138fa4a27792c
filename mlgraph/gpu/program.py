"""A plan made real: pipelines, buffers and bind groups, ready to be replayed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlgraph.compiler.plan import PARAMETER_ALIGNMENT, Launches, Plan
from mlgraph.gpu.api import wgpu
from mlgraph.gpu.commands import Command, command, upload
from mlgraph.gpu.device import Device, DeviceMemory
from mlgraph.ir import dims
from mlgraph.ir.dims import Expr
from mlgraph.ir.nodes import Node

# The device starts on the first few dispatches while the rest are encoded, and is never left far behind.
_FIRST_SUBMISSION = 12
_LARGEST_SUBMISSION = 64


class Program:
    def __init__(
        self, plan: Plan, device: Device, pipelines: Sequence[Any], constants: Mapping[Node, DeviceMemory]
    ) -> None:
        self.plan = plan
        self._device = device
        self._pipelines = pipelines
        self._held = dict(constants)
        self._working: list[Any] = []
        self._uniform: Any = None
        self._bind_groups: list[Any] = [None] * len(plan.dispatches)
        self._sizes: Mapping[str, int] | None = None
        self._memories: dict[Node, DeviceMemory] = {}
        # What the submissions were made for. Most changes of size change only parameters.
        self._outline: object = None
        self.submissions: list[list[Command]] = []

    def serves(self, sizes: Mapping[str, int]) -> bool:
        return sizes == self._sizes or self.plan.guards.hold(sizes)

    def memory(self, holder: Node) -> DeviceMemory:
        """Where an input or output is, for the present sizes."""
        return self._memories[holder]

    def resize(self, sizes: Mapping[str, int], states: Mapping[Node, DeviceMemory]) -> None:
        """Get ready to run. Buffers only grow, so bind groups outlive most changes of size."""
        moved = {node for node, memory in states.items() if self._held.get(node) is not memory}
        if sizes == self._sizes and not moved:
            return
        plan = self.plan
        self._sizes = None
        if moved:
            self._held.update(states)
            self._bind_groups = [
                None if any(holder in moved for holder, _ in dispatch.shards) else bind_group
                for dispatch, bind_group in zip(plan.dispatches, self._bind_groups, strict=True)
            ]
        launches, parameters = plan.launches(sizes)
        self._reserve(plan.working_bytes(sizes), parameters.nbytes)
        upload(self._device.wgpu, self._uniform, 0, parameters.view(np.uint8))
        self._memories = {
            holder: self._locate(holder, sizes) for holder in (*plan.inputs.values(), *plan.outputs.values())
        }
        if len(states) == len(plan.states):
            outline: list[object] = [
                (key, x.workgroups, x.work.bit_length()) for key, own in launches.items() for x in own
            ]
            outline += [dims.evaluate(loop.steps, sizes) for loop in plan.loops]  # type: ignore[attr-defined]
            if None in self._bind_groups or outline != self._outline:
                self._outline = None
                self._bind()
                self._group_commands(launches, sizes)
                self._outline = outline
            self._sizes = dict(sizes)

    def _reserve(self, needed: Sequence[int], parameter_bytes: int) -> None:
        device = self._device
        if len(self._working) < len(needed) or any(b.size < n for b, n in zip(self._working, needed, strict=True)):
            self._bind_groups = [None] * len(self._bind_groups)
            previous = [buffer.size for buffer in self._working] or [0] * len(needed)
            self._working = []
            self._working = device.working_buffers(
                [
                    max(before, min(1 << (size - 1).bit_length(), device.target.shard_bytes))
                    if any(isinstance(n, Expr) for n in options)
                    else size
                    for size, before, options in zip(needed, previous, self.plan.slot_bytes, strict=True)
                ]
            )
        if self._uniform is None or self._uniform.size < parameter_bytes:
            self._bind_groups = [None] * len(self._bind_groups)
            self._uniform = device.buffer(2 * parameter_bytes, wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_DST)

    def _locate(self, holder: Node, sizes: Mapping[str, int]) -> DeviceMemory:
        if holder in self._held:
            return self._held[holder]
        nbytes = dims.evaluate(self.plan.stored[holder].nbytes, sizes)
        count = -(-nbytes // self._device.target.shard_bytes)
        return DeviceMemory(
            nbytes,
            [self._buffer(holder, shard) for shard in range(count if holder not in self.plan.states.values() else 0)],
        )

    def _buffer(self, holder: Node, shard: int) -> Any:
        held = self._held.get(holder)
        return held.shards[shard] if held else self._working[self.plan.slots[holder, shard]]

    def _bind(self) -> None:
        for position, dispatch in enumerate(self.plan.dispatches):
            if self._bind_groups[position] is None:
                size = 4 * (len(dispatch.kernel.parameters) + 1)
                resources = [{"buffer": self._uniform, "offset": 0, "size": size + -size % PARAMETER_ALIGNMENT}]
                resources += [self._buffer(*shard) for shard in dispatch.shards]
                self._bind_groups[position] = self._device.wgpu.create_bind_group(
                    layout=self._pipelines[position].layout,
                    entries=[{"binding": k, "resource": resource} for k, resource in enumerate(resources)],
                )

    def _group_commands(self, launches: Launches, sizes: Mapping[str, int]) -> None:
        self.submissions, most, work = [[]], _FIRST_SUBMISSION, 0
        for position, (offset, workgroups, launch_work) in self.plan.in_order(launches, sizes):
            work += launch_work
            if self.submissions[-1] and (
                len(self.submissions[-1]) >= most or work > self._device.target.work_per_submission
            ):
                self.submissions.append([])
                most, work = min(most * 3, _LARGEST_SUBMISSION), launch_work
            self.submissions[-1].append(
                command(self._pipelines[position].pipeline, self._bind_groups[position], offset, workgroups)
            )
