"""builder.ext: loops that run on the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mlgraph.builder.extensions.core import ExtensionCore
from mlgraph.ir import build
from mlgraph.ir.graph import loop_bodies, loops_nest, walk
from mlgraph.ir.nodes import Node, originating
from mlgraph.operand import MLOperand
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import MAX_COUNT, Size
from mlgraph.provenance import Body, Provenance


class LoopExtensions(ExtensionCore):
    """`advance` is called once, with operands for the state and for the int32 count of steps taken, and returns the
    next state. What it makes from them must not be used outside it, nor checked, and loops do not nest.
    """

    def loop(
        self,
        initial: Sequence[MLOperand],
        steps: Size,
        advance: Callable[[list[MLOperand], MLOperand], Sequence[MLOperand]],
        *,
        history: Sequence[bool] | None = None,
        label: str = "",
    ) -> list[MLOperand]:
        """Carry several values through `steps` calls of `advance(states, step)`, which keep their types and shapes.

        Each result is a value's last state or, where its flag in `history` is set, all of them from the initial one
        on: [steps + 1, *shape].
        """
        call = self._builder._call("loop", label)
        listed = call.items("initial", initial)
        call.require(bool(listed), "there must be at least one initial value")
        flags = [False] * len(listed) if history is None else call.items("history", history, len(listed))
        kept = [call.flag(f"history[{k}]", flag) for k, flag in enumerate(flags)]
        return self._loop(call, listed, steps, advance, kept)

    def repeat(
        self, initial: MLOperand, steps: Size, advance: Callable[[MLOperand, MLOperand], MLOperand], *, label: str = ""
    ) -> MLOperand:
        """`loop` for one value and its history: every state from `initial` on, [steps + 1, *initial.shape]."""
        call = self._builder._call("repeat", label)
        return self._loop(call, [initial], steps, lambda states, step: [advance(states[0], step)], [True])[0]

    def _loop(
        self,
        call: BuilderCall,
        initial: Sequence[MLOperand],
        steps: Size,
        advance: Callable[[list[MLOperand], MLOperand], Sequence[MLOperand]],
        history: Sequence[bool],
    ) -> list[MLOperand]:
        builder, count = self._builder, call.dim("steps", steps)
        call.require(count <= MAX_COUNT, f"steps is {count}, but must be at most {MAX_COUNT}")
        firsts = [builder._node(call, "initial", x) for x in initial]
        for first, kept in zip(firsts, history, strict=True):
            call.check_size("the states", first.dtype.wide, (count + 1 if kept else 2, *first.shape))

        checks = set(builder._checks)
        recorded: dict[str, Any] = {"initial": list(initial), "steps": count, "advance": None, "history": history}

        def on_nodes(states: Sequence[Node], step: Node) -> list[Node]:
            parameters = [MLOperand(builder, node) for node in (*states, step)]
            results = call.items("the next states", advance(parameters[:-1], parameters[-1]), len(firsts))
            recorded["advance"] = Body(parameters, results)
            following = [self._like(call, "the next state", *pair) for pair in zip(results, firsts, strict=True)]
            self._check_body(call, following, [x for x in builder._checks if x not in checks])
            return following

        with originating(builder._scope or call.title):
            nodes = build.loop(firsts, count, on_nodes, history)
        return [MLOperand(builder, x, Provenance("ext.loop", recorded, call.label, k)) for k, x in enumerate(nodes)]

    def _check_body(self, call: BuilderCall, following: Sequence[Node], checks: Sequence[Node]) -> None:
        """Refuse now what could not be built, and leave the builder able to go on without the loop."""
        order = walk([*following, *checks], self._outside_loops)
        inside = loop_bodies(order)
        self._outside_loops.update(node for node in order if node not in inside)
        inner_checks = [self._builder._checks.pop(node) for node in checks if node in inside]
        call.require(not inner_checks, f"a value made inside it cannot be checked: {inner_checks}")
        call.require(not loops_nest(inside), "loops do not nest")
