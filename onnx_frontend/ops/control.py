"""Identity and If."""

from __future__ import annotations

from typing import Any

from mlgraph import MLOperand
from onnx_frontend.calls import ControlCall, Inline, NodeCall
from onnx_frontend.ops.operands import like, scalar_input
from onnx_frontend.registry import on_sequence, translation
from onnx_frontend.tracing.bodies import BodyTranslator, Counter, varying_in
from onnx_frontend.values import Typed


@on_sequence("Identity")
@translation("Identity")
def identity(call: NodeCall | ControlCall, x: Any) -> Any:
    return x


@translation("If")
def if_(call: NodeCall, condition: MLOperand) -> Inline | list[Typed]:
    """Only the branch taken is traced, in line with the nodes around it, unless that changes as a loop goes on."""
    if body := varying_in(call, condition):
        return _selected(call, scalar_input(call, "cond", condition), body.counter)
    return Inline(call.attribute("then_branch" if call.only("cond", call.integers(condition)) else "else_branch"))


def _selected(call: NodeCall, condition: MLOperand, counter: Counter) -> list[Typed]:
    """Both branches run, and only the checks of the one that is taken count."""
    sides = []
    for name, is_skipped in (("then_branch", ~condition), ("else_branch", condition)):
        outputs, checks = BodyTranslator(call, counter).translate(call.attribute(name), [])
        call.require(len(outputs) == len(call.node.outputs), f"{name} has {len(outputs)} outputs")
        call.checks += [(holds | is_skipped, complaint) for holds, complaint in checks]
        sides.append(outputs)
    return [
        Typed(call.builder.where(condition, first.operand, like(call, "the other branch", second, first)), first.type)
        for first, second in zip(*sides, strict=True)
    ]
