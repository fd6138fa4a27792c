"""Loop and Scan. One that has a known count of iterations, and whose states keep their shapes, is part of the graph
around it. Any other is left to the host.
"""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

import mlgraph
from mlgraph import MLOperand
from onnx_frontend.calls import Inline, NodeCall
from onnx_frontend.model import Node, Value
from onnx_frontend.ops import host_loops
from onnx_frontend.ops.device_loops import MAX_ELEMENTS, UNSUITED, DeviceLoop, items_at
from onnx_frontend.ops.loop_bodies import body_of, may_suit_device, omitted, scan_layout, unchecked_body, with_lists
from onnx_frontend.ops.operands import move_axis, single, typed
from onnx_frontend.ops.sequences import cut
from onnx_frontend.registry import BODIES, in_stages
from onnx_frontend.stages import stage
from onnx_frontend.tracing.bodies import Counter
from onnx_frontend.values import Operands, Symbolic, Typed


def _on_host(node: Node) -> list[Node]:
    drive = host_loops.loop if node.op_type == "Loop" else host_loops.scan
    return [
        stage(node, functools.partial(drive, host_loops.chunk_graph(node)), node.inputs, node.outputs, kind="control")
    ]


BODIES.update(Loop=_on_host, Scan=_on_host)


@in_stages("Loop", "Scan")
def loop_or_scan(node: Node, *inputs: Value | None) -> list[Node]:
    if (whole := unchecked_body(node)) is None:
        return _on_host(node)
    body, lists = whole.without_lists()
    has_count = inputs[0] is not None if body.is_loop else node.opset >= 9
    # Inside another loop a list may be longer each time, and each length would take a trace.
    if has_count and may_suit_device(body) and not (lists and node.depth):
        return [stage(node, _loop if body.is_loop else _scan, node.inputs, node.outputs)]
    return _on_host(node)


def _loop(call: NodeCall, limit: MLOperand, condition: MLOperand | None, *initial: Any) -> list[Symbolic] | Inline:
    with contextlib.suppress(*UNSUITED):
        (body, positions), steps = body_of(call).without_lists(), single(call, "M", limit)
        if not call.guards.decide(steps > 0):
            return Inline()
        states = typed(call, omitted(initial, positions), omitted(call.input_types[2:], positions))
        repeated = DeviceLoop(call, body, states, lambda step: Counter(step, steps))
        if repeated.may_exit or (condition is not None and call.integers(condition) != [1]):
            return Inline()
        if call.guards.decide(steps <= repeated.most_steps):
            states, stacks, _ = repeated.run(steps)
            pairs = zip(positions, stacks[len(stacks) - len(positions) :], strict=True)
            return with_lists([*states, *stacks], positions, [_filled(call, initial[k], x) for k, x in pairs])
    return Inline()


def _filled(call: NodeCall, before: MLOperand | Operands | None, stack: Typed) -> Symbolic:
    call.require(before == Operands((), stack.type), "a list does not start empty")
    return Operands(cut(call, stack.operand, 0, 1, keeps_axis=False), stack.type)


def _scan(call: NodeCall, *inputs: MLOperand) -> list[Typed] | Inline:
    builder, guards = call.builder, call.guards

    def directed(x: MLOperand, backwards: int) -> MLOperand:
        return builder.reverse(x, axes=[0]) if backwards else x

    with contextlib.suppress(*UNSUITED):
        body, given = body_of(call), typed(call, inputs, call.input_types)
        sources, layouts = given[body.states :], scan_layout(call, "output", len(body.scan_outputs))
        sequences = [
            Typed(directed(move_axis(call, x, call.axis(axis, x.rank), 0), backwards), element)
            for (x, element), (axis, backwards) in zip(sources, scan_layout(call, "input", len(sources)), strict=True)
        ]
        steps, *others = (x.shape[0] for x, _ in sequences)
        is_small = sum(math.prod(x.shape) for x, _ in sequences) <= MAX_ELEMENTS
        if not all(map(guards.decide, [steps > 0, is_small, *(mlgraph.equal(steps, other) for other in others)])):
            return Inline()
        repeated = DeviceLoop(call, body, given[: body.states], Counter, functools.partial(items_at, call, sequences))
        if guards.decide(steps <= repeated.most_steps):
            states, stacks, _ = repeated.run(steps)
            return states + [
                Typed(move_axis(call, directed(x, backwards), 0, call.axis(axis, x.rank)), element)
                for (x, element), (axis, backwards) in zip(stacks, layouts, strict=True)
            ]
    return Inline()
