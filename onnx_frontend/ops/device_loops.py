"""The iterations of a Loop or Scan as one `ext.loop`, for a body that keeps the shapes of its states."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.errors import Fail
from onnx_frontend.ops.loop_bodies import Body, declared_rank
from onnx_frontend.ops.operands import item_at, like, scalar_input
from onnx_frontend.tracing.bodies import BodyTranslator, Counter
from onnx_frontend.values import Typed

# What one graph may hold of a loop: the nodes of all its iterations, and the elements that it scans or stacks.
_MAX_NODES = 1 << 17
MAX_ELEMENTS = 1 << 26
# A loop holds its states twice, and copies them at each step. For larger ones a run an iteration costs less.
_MAX_STATE_ELEMENTS = 1 << 24
# What the frontend or the builder raises for a body that a graph cannot hold. If it is at fault, the host will say so.
UNSUITED = (Fail, TypeError)


class _Iteration(NamedTuple):
    # None if the loop is known to go on.
    goes_on: MLOperand | None
    states: list[MLOperand]
    items: list[Typed]
    checks: list[tuple[MLOperand, str]]


class Outcome(NamedTuple):
    states: list[Typed]
    # For each scan output, the items of all the steps. Those after an exit mean nothing.
    stacks: list[Typed]
    # The int32 number of the step that was the last, counted from 1, or else more than the steps.
    end: MLOperand


class DeviceLoop:
    """Making one translates the body on trial, to learn its shapes.

    `counted` gives a step's place in the whole loop, and `items` a Scan's inputs for it.
    """

    def __init__(
        self,
        call: NodeCall,
        body: Body,
        initial: Sequence[Typed],
        counted: Callable[[MLOperand], Counter],
        items: Callable[[MLOperand], Sequence[Typed]] = lambda _: (),
    ) -> None:
        self._call, self._body, self._initial, self._counted, self._items = call, body, initial, counted, items
        self._carried = body.carried
        call.require(not isinstance(call.trace, BodyTranslator), "loops do not nest")
        call.require(types.DOUBLE not in call.input_types, "float64 is only on the host")
        elements = sum(initial[k].operand.size for k in self._carried)
        call.require(call.guards.decide(elements <= _MAX_STATE_ELEMENTS), "the states are large")

        def on_trial(states: list[MLOperand], step: MLOperand) -> list[MLOperand]:
            self._trial = self._iteration(states[:-1], step)
            # Through the last state, the builder sees the whole body, and refuses a loop inside it.
            trial = self._trial
            rest = [trial.goes_on, *(x.operand for x in trial.items), *(holds for holds, _ in trial.checks)]
            seen = [x.astype("int32").sum() for x in rest if x is not None]
            return [*trial.states, sum(seen, states[-1])]

        call.builder.ext.loop([*(initial[k].operand for k in self._carried), call.scalar(0, "int32")], 1, on_trial)

    @property
    def may_exit(self) -> bool:
        return self._trial.goes_on is not None

    @property
    def most_steps(self) -> Dim:
        """How many steps one graph may take."""
        by_nodes = max(_MAX_NODES // self._body.node_count, 1)
        elements = sum(x.operand.size for x in self._trial.items)
        return mlgraph.minimum(by_nodes, mlgraph.maximum(MAX_ELEMENTS // mlgraph.maximum(elements, 1), 1))

    def run(self, steps: Dim) -> Outcome:
        """After an exit the remaining steps still run, but change no state and fail no check."""
        call, builder, trial = self._call, self._call.builder, self._trial
        count = len(self._carried)
        # A scan output that is a state too is that state's history. Any other is a value of its own, and starts at 0.
        own = list(dict.fromkeys(x.operand for x in trial.items if x.operand not in trial.states))
        places = [[*trial.states, *own].index(x.operand) for x in trial.items]
        firsts = [self._initial[k].operand for k in self._carried]
        firsts += [builder.expand(call.scalar(0, x.data_type), x.shape) for x in own]
        # One vector has the end, and a flag for each check that has failed.
        status = builder.ext.sizes([steps + 1, *[0] * len(trial.checks)], data_type="int32")
        has_status = self.may_exit or bool(trial.checks) or not firsts

        def advance(values: list[MLOperand], step: MLOperand) -> list[MLOperand]:
            now = self._iteration(values[:count], step)
            following = [*now.states, *(now.items[places.index(count + k)].operand for k in range(len(own)))]
            if not has_status:
                return following
            end, *flags = values[-1]
            failures = [~holds.all() for holds, _ in now.checks]
            if now.goes_on is not None:
                is_running = step < end
                following[:count] = [builder.where(is_running, *pair) for pair in zip(now.states, values, strict=False)]
                failures = [has_failed & is_running for has_failed in failures]
                end = builder.where(is_running & ~now.goes_on, step + 1, end)
            flags = [builder.max(flag, x.astype("int32")) for flag, x in zip(flags, failures, strict=True)]
            return [*following, builder.concat([x[None] for x in (end, *flags)], 0)]

        firsts += [status] * has_status
        results = builder.ext.loop(firsts, steps, advance, history=[k in places for k in range(len(firsts))])
        end, *flags = results[-1] if has_status else status
        call.checks += [(flag < 1, complaint) for flag, (_, complaint) in zip(flags, trial.checks, strict=True)]
        states = list(self._initial)
        for place, k in enumerate(self._carried):
            states[k] = Typed(results[place][-1] if place in places else results[place], states[k].type)
        return Outcome(states, [Typed(results[k][1:], x.type) for k, x in zip(places, trial.items, strict=True)], end)

    def _iteration(self, carried: Sequence[MLOperand], step: MLOperand) -> _Iteration:
        call, body, states = self._call, self._body, list(self._initial)
        for k, operand in zip(self._carried, carried, strict=True):
            states[k] = Typed(operand, states[k].type)
        inputs, counter = [*states, *self._items(step)], self._counted(step.astype("int64"))
        if body.is_loop:
            leading = Typed(counter.operand, types.INT64), Typed(call.scalar(1, "uint8"), types.BOOL)
            ranks = map(declared_rank, body.graph.inputs)
            inputs[:0] = [Typed(x.reshape([1] * rank), kind) for (x, kind), rank in zip(leading, ranks, strict=False)]
        outputs, checks = BodyTranslator(call, counter).translate(body.graph, inputs)
        call.require(all(x.type is not types.DOUBLE for x in outputs), "float64 is only on the host")
        goes_on = self._condition(outputs.pop(0)) if body.is_loop else None
        following = [like(call, "the next state", outputs[k], states[k]) for k in self._carried]
        return _Iteration(goes_on, following, outputs[body.states :], checks)

    def _condition(self, given: Typed) -> MLOperand | None:
        self._call.require(given.type is types.BOOL, f"the condition is {given.type}, but must be bool")
        condition = scalar_input(self._call, "the condition", given.operand)
        known = self._call.peek(condition)
        return None if known is not None and known.all() else condition


def items_at(call: NodeCall, sequences: Sequence[Typed], step: MLOperand) -> list[Typed]:
    """What a Scan's body gets of its scan inputs."""
    return [Typed(item_at(call, x, step), element) for x, element in sequences]
