"""What onnxruntime's own operators share. ONNX has no schema for them, so each states its own defaults."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.registry import Function, translation


def without_schema(*op_types: str, domain: str = "", until: int | None = None) -> Callable[[Function], Function]:
    """Register a translation whose parameters stand in for a schema.

    An input is required unless it is annotated `MLOperand | None`. Inputs past the last parameter are refused.
    """

    def register(function: Function) -> Function:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        named = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL]

        @functools.wraps(function)
        def checked(call: NodeCall, *given: MLOperand | None) -> Any:
            if types.BFLOAT16 in call.input_types:
                call.refuse("bfloat16")
            inputs = [*given, *[None] * (len(named) - len(given))]
            for parameter, x in zip(named, inputs, strict=False):
                is_optional = parameter.annotation.endswith("| None")
                call.require(is_optional or x is not None, f"the input {parameter.name} is missing")
            if named == parameters:
                for position in range(len(named), len(inputs)):
                    refuse_inputs(call, **{f"at position {position}": inputs[position]})
                del inputs[len(named) :]
            return function(call, *inputs)

        translation(*op_types, domain=domain, until=until)(checked)
        return function

    return register


def microsoft(*op_types: str) -> Callable[[Function], Function]:
    return without_schema(*op_types, domain="com.microsoft")


def refuse_inputs(call: NodeCall, **inputs: MLOperand | None) -> None:
    for name, x in inputs.items():
        if x is not None:
            call.refuse(f"the input {name}")


def refuse_attributes(call: NodeCall, **defaults: object) -> None:
    """Refuse each of these attributes unless it has its default value."""
    for name, default in defaults.items():
        if (value := call.attribute(name, default)) != default:
            call.refuse(f"{name} = {value!r}")
