"""What onnxruntime's own operators share. ONNX has no schema for them, so each states its own defaults."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Container
from typing import Any

from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib_attributes import ATTRIBUTES
from onnx_frontend.ops.operands import refuse_minifloats
from onnx_frontend.registry import Function, Only, translation


def without_schema(
    *op_types: str,
    domain: str = "",
    until: int | None = None,
    only: Only | None = None,
    minifloats: Container[int] = (),
) -> Callable[[Function], Function]:
    """Register a translation whose parameters, with its line in `ATTRIBUTES`, stand in for a schema.

    An input is required unless it is annotated `MLOperand | None`. Only those at the positions `minifloats` may be
    floats of 8 or 4 bits.
    """

    def register(function: Function) -> Function:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        named = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL]

        @functools.wraps(function)
        def checked(call: NodeCall, *given: MLOperand | None) -> Any:
            if types.BFLOAT16 in call.input_types:
                call.refuse("bfloat16")
            refuse_minifloats(call, but=minifloats)
            inputs = [*given, *[None] * (len(named) - len(given))]
            for parameter, x in zip(named, inputs, strict=False):
                is_optional = parameter.annotation.endswith("| None")
                call.require(is_optional or x is not None, f"the input {parameter.name} is missing")
            return function(call, *(inputs[: len(named)] if named == parameters else inputs))

        for op_type in op_types:
            attributes = ATTRIBUTES.get(op_type, "").split()
            translation(op_type, domain=domain, until=until, attributes=attributes, only=only)(checked)
        return function

    return register


def microsoft(
    *op_types: str, only: Only | None = None, minifloats: Container[int] = ()
) -> Callable[[Function], Function]:
    return without_schema(*op_types, domain="com.microsoft", only=only, minifloats=minifloats)
