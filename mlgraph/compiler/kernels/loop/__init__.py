"""A loop's body as one kernel. Each workgroup computes its tile of every phase, with barriers between their levels."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from mlgraph.compiler.kernels.loop.launch import Launch
from mlgraph.compiler.kernels.loop.phases import Code, Elements, State, Sum, Writes
from mlgraph.compiler.kernels.loop.tile import Cut, Tile
from mlgraph.compiler.kernels.writer import Writer
from mlgraph.compiler.loops import Axis, LoopGroup, Phase, depth_of, tile_shape
from mlgraph.compiler.schedule.loop import Schedule
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Node, Write


def fused_loop(writer: Writer, schedule: Schedule) -> None:
    assert isinstance(writer.group, LoopGroup)
    body = writer.group.body
    axes = body.axes(across_steps=schedule.keeps_state)
    counts = tuple(dims.ceil_div(axis.extent, tile) for axis, tile in zip(axes, schedule.tiles, strict=True))
    work = dims.minimum(schedule.steps, body.step.steps) * sum(_work(x, axes, schedule.tiles) for x in body.phases)
    workgroup = writer.workgroups("loop" if schedule.keeps_state else "step", dims.product(counts), work)
    with writer.main(schedule.threads) as thread:
        cuts = map(Cut, axes, schedule.tiles, views.unflatten(workgroup, counts))
        launch = Launch(writer, body, schedule, thread)
        _run(launch, *_codes(launch, [cut for cut in cuts if cut.length != cut.axis.extent]))


def _codes(launch: Launch, cuts: Sequence[Cut]) -> tuple[list[State], list[Code]]:
    """Those of the states, and those of all other phases."""
    states: dict[Node, State] = {}
    others: list[Code] = []
    for phase, share in zip(launch.body.phases, launch.schedule.shares, strict=True):
        arguments = launch, phase, Tile(launch.writer.shader, phase, cuts), share
        if phase.node in launch.body.states:
            states[phase.node] = State(*arguments)
        elif isinstance(phase.node, Write):
            others.append(Writes(*arguments, states))
        else:
            others.append(Sum(*arguments) if phase.is_sum else Elements(*arguments))
    return list(states.values()), others


def _run(launch: Launch, states: Sequence[Code], others: Sequence[Code]) -> None:
    """Loads are slow, so each is made as early as it can be: before the loop, or else as a step begins."""
    held = {code.phase.node for code in (*states, *others)}
    awaited = set(held)
    for node in launch.body.nodes:
        if not awaited.isdisjoint(node.inputs):
            awaited.add(node)
    levels = [list(level) for _, level in itertools.groupby(others, lambda code: code.phase.level)]
    for code in others:
        code.load_ahead(launch.body, held)
    if launch.has_loop:
        _compute(launch.writer, states, is_read=True)
    with launch.steps():
        for code in others:
            code.load_ahead(awaited, held)
        for level in levels if launch.has_loop else [states, *levels]:
            _compute(launch.writer, level, is_read=launch.has_loop or level is not levels[-1])


def _compute(writer: Writer, level: Sequence[Code], *, is_read: bool) -> None:
    for code in level:
        code.compute()
    if in_parts := [code for code in level if isinstance(code, Sum) and code.share.parts > 1]:
        writer.shader.line("workgroupBarrier();")
        for code in in_parts:
            code.combine()
    if level and is_read:
        writer.shader.line("workgroupBarrier();")
    writer.evaluator.held |= {code.phase.node: code.read for code in level if not isinstance(code, Writes)}


def _work(phase: Phase, axes: Sequence[Axis], tiles: Sequence[int]) -> Dim:
    terms = 2 * dims.product(depth_of(phase.node)) if phase.is_sum else phase.operations
    return terms * dims.product(tile_shape(phase, axes, tiles)) if phase.level else 0
