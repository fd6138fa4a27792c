"""Describes a program's kernels, and times each with the device's own clock."""

from __future__ import annotations

import collections
from collections.abc import Mapping

import numpy as np

from mlgraph.backend import KernelReport
from mlgraph.errors import NotSupportedError
from mlgraph.gpu.api import tick_seconds, wgpu
from mlgraph.gpu.commands import record
from mlgraph.gpu.device import Device, DeviceMemory
from mlgraph.gpu.program import Program
from mlgraph.gpu.queue import Queue
from mlgraph.ir import dims

_MAX_QUERIES = 4096


def report(program: Program, sizes: Mapping[str, int], device: Device, queue: Queue, timed: bool) -> list[KernelReport]:
    """If `timed`, the program must just have run with these sizes: it is replayed on the same inputs."""
    plan = program.plan
    launches = list(plan.in_order(plan.launches(sizes)[0], sizes))
    seconds = _time_launches(program, device, queue) if timed else [0.0] * len(launches)
    totals: dict[int, list[float]] = collections.defaultdict(lambda: [0.0, 0.0])
    for (position, launch), elapsed in zip(launches, seconds, strict=True):
        totals[position][0] += launch.work
        totals[position][1] += elapsed
    reports = []
    for position, dispatch in enumerate(plan.dispatches):
        nbytes = dims.evaluate(dispatch.nbytes, sizes)
        work, elapsed = totals[position]
        reports.append(
            KernelReport(
                dispatch.kernel.kind, dispatch.origins, dispatch.wgsl, int(work), nbytes, elapsed if timed else None
            )
        )
    return reports


def _time_launches(program: Program, device: Device, queue: Queue) -> list[float]:
    if "timestamp-query" not in device.wgpu.features:
        raise NotSupportedError("timing kernels needs a device with the feature timestamp-query")
    commands = [command for submission in program.submissions for command in submission]
    seconds: list[float] = []
    for first in range(0, len(commands), _MAX_QUERIES // 2):
        batch = commands[first : first + _MAX_QUERIES // 2]
        queries = device.wgpu.create_query_set(type="timestamp", count=2 * len(batch))
        ticks = device.buffer(16 * len(batch), wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC)
        encoder = device.wgpu.create_command_encoder()
        for k, command in enumerate(batch):
            writes = {
                "query_set": queries,
                "beginning_of_pass_write_index": 2 * k,
                "end_of_pass_write_index": 2 * k + 1,
            }
            compute = encoder.begin_compute_pass(timestamp_writes=writes)
            record(compute._internal, [command])
            compute.end()
        encoder.resolve_query_set(queries, 0, 2 * len(batch), ticks, 0)
        device.wgpu.queue.submit([encoder.finish()])
        (data,) = queue.read([DeviceMemory(16 * len(batch), [ticks])])
        start, end = data.view(np.int64).reshape(-1, 2).T
        seconds += ((end - start) * tick_seconds(device.wgpu)).tolist()
    return seconds
