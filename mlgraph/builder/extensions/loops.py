"""builder.ext: loops that run on the device."""

from __future__ import annotations

from collections.abc import Callable

from mlgraph.builder.extensions.core import ExtensionCore
from mlgraph.ir import build
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Node, originating
from mlgraph.operand import MLOperand


class LoopExtensions(ExtensionCore):
    def repeat(
        self, initial: MLOperand, steps: Dim, advance: Callable[[MLOperand, MLOperand], MLOperand], *, label: str = ""
    ) -> MLOperand:
        """All the states of a recurrence, [steps + 1, *initial.shape], starting with `initial`.

        `advance(state, step)` is called once, with operands for a state and its int32 step, and returns the next
        state. What it makes from them must not be used outside it, and repeats do not nest.
        """
        builder = self._builder
        call = builder._call("repeat", label)
        first, count = builder._node(call, "initial", initial), call.dim("steps", steps)
        call.check_size("the output", first.dtype.wide, (count + 1, *first.shape))

        def lowered(state: Node, step: Node) -> Node:
            result = builder._node(call, "the next state", advance(MLOperand(builder, state), MLOperand(builder, step)))
            call.same_type(initial=first, **{"the next state": result})
            call.has_shape("the next state", result, first.shape)
            return result

        with originating(call.title):
            return MLOperand(builder, build.repeat(first, count, lowered))
