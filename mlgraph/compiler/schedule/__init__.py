"""Every choice that is made for a kernel's speed, as a value. Kernels write what a schedule says, and choose nothing.

Each file has one kind of `Schedule`, the `candidates` for a problem on a target, and `choose`, which picks among them.
Any candidate gives a right result. A choice that depends on named sizes leaves a guard.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from mlgraph.compiler.access import Accesses
from mlgraph.compiler.groups import Group, Stored
from mlgraph.compiler.schedule import attention, elementwise, loop, matmul, reduce, scan, sort, stencil, transpose
from mlgraph.ir import nodes
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.target import Target

Schedule: TypeAlias = (
    attention.Schedule
    | elementwise.Schedule
    | loop.Schedule
    | matmul.LoadOrder
    | reduce.Schedule
    | scan.Schedule
    | sort.Tile
    | stencil.Schedule
    | transpose.Tile
)


def schedule_of(group: Group, stored: Mapping[Node, Stored], target: Target, guards: Guards) -> Schedule:
    """A product's tile and a loop's schedule are chosen before fusion, which they change. The rest are chosen here."""
    if isinstance(group.anchor, nodes.FusedStep):
        return group.anchor.schedule  # type: ignore[no-any-return]
    accesses, outputs = Accesses(group.members, stored, guards), [stored[node].dtype for node in group.outputs]
    if windows := stencil.Problem.of(group, accesses, outputs):
        return stencil.choose(windows, target, guards)
    if group.row_statistics or isinstance(group.anchor, nodes.Reduce):
        return reduce.choose(reduce.Problem.of(group, accesses, outputs), target, guards)
    if isinstance(group.anchor, nodes.Contract):
        return matmul.load_order(group.anchor, group.members, accesses)
    if isinstance(group.anchor, nodes.Attention):
        return attention.choose(attention.Problem.of(group.anchor, group.scores), target, guards)
    if isinstance(group.anchor, nodes.Scan):
        return scan.choose(group.anchor, target, guards)
    if isinstance(group.anchor, nodes.Merge) and (tile := sort.tile_for(group.anchor.run, group.anchor.ways, target)):
        return tile
    return transpose.choose(group, stored, target, guards) or elementwise.choose(group, outputs, target)
