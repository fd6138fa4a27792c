"""A graph as dispatches and buffers: plain data, made and testable with no device."""

from __future__ import annotations

import array
import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from attrs import frozen

from mlgraph.compiler.kernels import Generator
from mlgraph.compiler.kernels.evaluator import STEP
from mlgraph.compiler.kernels.kernel import Kernel
from mlgraph.compiler.passes import specialise
from mlgraph.compiler.passes.fuse import fuse
from mlgraph.compiler.passes.groups import Group, Stored, shard_count
from mlgraph.errors import NotSupportedError, TensorSizeError
from mlgraph.ir import dims, nodes
from mlgraph.ir.compiled import Formulas, compiled
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import Array, DataType
from mlgraph.ir.graph import Graph, loop_bodies
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Node
from mlgraph.ir.slices import check_sizes, in_slices
from mlgraph.target import MAX_WORKGROUPS, Target

# The alignment that every device accepts for a uniform's offset.
PARAMETER_ALIGNMENT = 256

# One buffer's worth of a stored node.
Shard: TypeAlias = tuple[Node, int]


@frozen(eq=False)
class Dispatch:
    kernel: Kernel
    shards: tuple[Shard, ...]
    # The operators that it holds, as the builder or frontend named them.
    origins: tuple[str, ...]
    # What it reads and writes, if it reads each element once.
    nbytes: Dim
    # The Carry of the loop that repeats it.
    loop: Node | None

    @property
    def wgsl(self) -> str:
        """The source under a heading. Users' names stay out of it: only each operator's first word is taken."""
        kinds = dict.fromkeys(word[0] for origin in self.origins if (word := re.match(r"\w+", origin, re.ASCII)))
        return f"// {self.kernel.kind}: {', '.join(kinds)}\n{self.kernel.source}"


class Launch(NamedTuple):
    """Some of a kernel's workgroups, and the byte offset of their parameters."""

    offset: int
    workgroups: int
    work: int


# For each kernel, at each step of its loop or else at step 0.
Launches: TypeAlias = dict[tuple[Kernel, int], list[Launch]]


@frozen(eq=False, slots=False)
class Plan:
    """It is right for all sizes that pass `guards`."""

    target: Target
    guards: Guards
    dispatches: Sequence[Dispatch]
    stored: Mapping[Node, Stored]
    constants: Sequence[Node]
    inputs: Mapping[str, Node]
    # The inputs that are updated in place, and so are bound directly rather than copied into working memory.
    states: Mapping[str, Node]
    outputs: Mapping[str, Node]
    # Which working buffer holds each shard, and the sizes that each working buffer must be able to hold.
    slots: Mapping[Shard, int]
    slot_bytes: Sequence[tuple[Dim, ...]]

    def working_bytes(self, sizes: Mapping[str, int]) -> list[int]:
        values = iter(self._slot_formulas(sizes))
        return [max(itertools.islice(values, len(options))) for options in self.slot_bytes]

    def launches(self, sizes: Mapping[str, int]) -> tuple[Launches, Array]:
        """What to launch for these sizes, and the contents of the uniform buffer."""
        launches: Launches = {}
        words = array.array("q")
        for loop, (kernels, formulas) in self._kernels.items():
            for step in range(_steps(loop, sizes)):
                values = iter(formulas({**sizes, STEP: step}))
                for kernel in kernels:
                    end, work, *parameters = itertools.islice(values, 2 + len(kernel.parameters))
                    if (kernel, step) not in launches:
                        launches[kernel, step] = self._windows(kernel.first, end, work, parameters, words)
        return launches, np.asarray(words).astype(np.uint32)

    def in_order(self, launches: Launches, sizes: Mapping[str, int]) -> Iterator[tuple[int, Launch]]:
        """Every launch of a run, with the position of its dispatch."""
        for loop, run in itertools.groupby(enumerate(self.dispatches), lambda item: item[1].loop):
            for step, (position, dispatch) in itertools.product(range(_steps(loop, sizes)), list(run)):
                for launch in launches[dispatch.kernel, step]:
                    yield position, launch

    @functools.cached_property
    def loops(self) -> list[Node]:
        return [loop for loop in self._kernels if loop is not None]

    @functools.cached_property
    def _slot_formulas(self) -> Formulas:
        return compiled(itertools.chain(*self.slot_bytes))

    @functools.cached_property
    def _kernels(self) -> dict[Node | None, tuple[list[Kernel], Formulas]]:
        """The distinct kernels of each loop, and of none, with the formulas of their launches."""
        by_loop: dict[Node | None, dict[Kernel, None]] = collections.defaultdict(dict)
        for dispatch in self.dispatches:
            by_loop[dispatch.loop][dispatch.kernel] = None
        return {
            loop: (list(kernels), compiled(dim for x in kernels for dim in (x.end, x.work, *x.parameters)))
            for loop, kernels in by_loop.items()
        }

    def _windows(self, start: int, end: int, work: int, parameters: list[int], words: array.array[int]) -> list[Launch]:
        """Cut a kernel's workgroups to fit the grid's limit and the watchdog's, adding parameters to `words`."""
        most = min(max(self.target.work_per_submission // max(work, 1), self.target.cores), MAX_WORKGROUPS)
        launches = []
        for first in range(start, end, most):
            count = min(most, end - first)
            launches.append(Launch(4 * len(words), count, count * work))
            words.extend([word & 0xFFFFFFFF for word in (first, *parameters)])
            words.frombytes(bytes(words.itemsize * (-len(words) % (PARAMETER_ALIGNMENT // 4))))
        return launches


def _steps(loop: Node | None, sizes: Mapping[str, int]) -> int:
    return 1 if loop is None else int(dims.evaluate(loop.steps, sizes))  # type: ignore[attr-defined]


def make_plan(
    graph: Graph,
    target: Target,
    sizes: Mapping[str, int],
    optimize: bool = True,
    on_kernel: Callable[[Kernel], object] = lambda _: None,
) -> Plan:
    """Plan a graph that `passes.canonicalise` has seen. `on_kernel` gets each kernel as soon as it is written."""
    for node in graph.nodes:
        if node.dtype is DataType.FLOAT64 and None not in graph.users[node] and node.inputs:
            raise NotSupportedError(f"{node.origin}: shaders have no float64; use a context with accelerated=False")
    guards = Guards(dict(sizes))
    try:
        graph, groups, stored = _fused(graph, target, guards, optimize)
    except TensorSizeError:
        guards.fix_all()
        graph, groups, stored = _fused(in_slices(graph, sizes), target, guards, optimize)

    loops, generator = loop_bodies(graph.nodes), Generator(stored, target, guards)
    order = {node: position for position, node in enumerate(graph.nodes)}
    dispatches = []
    for group in groups:
        if 0 in group.root.shape:
            continue
        kernels, holders = generator.generate(group)
        origins = _origins(sorted(group.members, key=order.__getitem__))
        nbytes = _traffic(group, holders, stored)
        for kernel in kernels:
            on_kernel(kernel)
            shards = tuple((holders[position], shard) for position, shard, _ in kernel.bindings)
            dispatches.append(Dispatch(kernel, shards, origins, nbytes, loops.get(group.root)))

    written = {stored[node].holder for node in graph.effects}
    inputs = {node.name: node for node in graph.nodes if isinstance(node, nodes.Input) and node not in written}
    states = {node.name: node for node in written if isinstance(node, nodes.Input)}
    outputs = {name: stored[node].holder for name, node in graph.outputs.items()}
    lifetimes = _lifetimes(dispatches, list(inputs.values()), list(outputs.values()))
    constants = [node for node in lifetimes if isinstance(node, nodes.Constant | nodes.Folded)]
    for node in (*constants, *states.values()):
        lifetimes.pop(node, None)
    slots, slot_bytes = _assign_buffers(lifetimes, stored, target, guards)
    return Plan(target, guards, dispatches, stored, constants, dict(inputs), dict(states), outputs, slots, slot_bytes)


def _fused(
    graph: Graph, target: Target, guards: Guards, optimize: bool
) -> tuple[Graph, list[Group], dict[Node, Stored]]:
    graph = specialise(graph, target, guards, optimize)
    graph = Graph({name: _in_memory(node) for name, node in graph.outputs.items()}, graph.effects)
    groups, stored = fuse(graph, target, guards)
    check_sizes(stored, guards)
    return graph, groups, stored


def _origins(members: Sequence[Node]) -> tuple[str, ...]:
    """An operator counts where it computes, not where its result is merely viewed."""
    working = [x for x in members if x.inputs and not isinstance(x, nodes.Reindex | nodes.Materialize)]
    return tuple(dict.fromkeys(origin for member in working or members for origin in member.origins))


def _traffic(group: Group, holders: Sequence[Node], stored: Mapping[Node, Stored]) -> Dim:
    """Of a table that is gathered from, or a state that is written to, only the part that is touched counts."""
    touched = {holder: stored[holder].nbytes for holder in holders}
    for member in group.members:
        if isinstance(member, nodes.Gather | nodes.Write) and (table := stored.get(member.inputs[0])):
            count = (member if isinstance(member, nodes.Gather) else member.inputs[1]).count
            touched[table.holder] = dims.minimum(table.nbytes, table.dtype.byte_length(count))
    return sum(touched.values())


def _in_memory(node: Node) -> Node:
    return node if isinstance(node, nodes.Materialize) else nodes.Materialize(node.dtype, node.shape, (node,))


def _lifetimes(dispatches: Sequence[Dispatch], inputs: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, range]:
    """The dispatches during which each stored node must keep its buffer."""
    loop_starts: dict[Node | None, int] = {}
    loop_ends = {dispatch.loop: position for position, dispatch in enumerate(dispatches)}
    first, last = dict.fromkeys(inputs, 0), dict.fromkeys(inputs, 0)
    for position, dispatch in enumerate(dispatches):
        loop_start = loop_starts.setdefault(dispatch.loop, position)
        for holder, _ in dispatch.shards:
            is_read_every_step = dispatch.loop is not None and first.setdefault(holder, position) < loop_start
            first.setdefault(holder, position)
            last[holder] = loop_ends[dispatch.loop] if is_read_every_step else position
    last.update(dict.fromkeys(outputs, len(dispatches)))
    return {holder: range(first.get(holder, 0), end + 1) for holder, end in last.items()}


def _assign_buffers(
    lifetimes: Mapping[Node, range], stored: Mapping[Node, Stored], target: Target, guards: Guards
) -> tuple[dict[Shard, int], list[tuple[Dim, ...]]]:
    """Which of equal tensors is placed first can cost a whole buffer, so it is tried from both ends of the plan."""
    sizes: dict[Shard, Dim] = {}
    for holder in lifetimes:
        nbytes, most = stored[holder].nbytes, target.shard_bytes
        count = shard_count(nbytes, target, guards)
        sizes.update({(holder, k): most if k < count - 1 else nbytes - k * most for k in range(count)})
    hints = {shard: guards.hint(nbytes) for shard, nbytes in sizes.items()}
    orders = (sorted(shards, key=lambda shard: -hints[shard]) for shards in (sizes, reversed(sizes)))
    buffers = min((_first_fit(order, lifetimes) for order in orders), key=lambda x: sum(hints[own[0]] for own in x))
    slots = {shard: slot for slot, own in enumerate(buffers) for shard in own}
    return slots, [tuple({sizes[shard] for shard in own}) for own in buffers]


def _first_fit(shards: Iterable[Shard], lifetimes: Mapping[Node, range]) -> list[list[Shard]]:
    """Each shard takes the first buffer that is free for all of its life."""
    buffers: list[list[Shard]] = []
    busy: list[int] = []  # for each buffer, a bit for each dispatch
    for shard in shards:
        life = lifetimes[shard[0]]
        bits = (1 << life.stop) - (1 << life.start)
        slot = next((slot for slot, taken in enumerate(busy) if not taken & bits), len(busy))
        if slot == len(busy):
            buffers.append([])
            busy.append(0)
        buffers[slot].append(shard)
        busy[slot] |= bits
    return buffers
