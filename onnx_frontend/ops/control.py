"""Control flow."""

from __future__ import annotations

from mlgraph import MLOperand
from onnx_frontend.calls import Inline, NodeCall
from onnx_frontend.registry import translation
from onnx_frontend.values import Operands


@translation("Identity")
def identity(call: NodeCall, x: MLOperand | Operands | None) -> MLOperand | Operands | None:
    return x


@translation("If")
def if_(call: NodeCall, condition: MLOperand) -> Inline:
    """Only the branch taken is traced, in line with the nodes around it."""
    flags = call.integers(condition)
    call.require(len(flags) == 1, f"the condition has {len(flags)} elements, but must have one")
    return Inline(call.attribute("then_branch" if flags[0] else "else_branch"))
