"""Runs one case of the web-platform-tests' JSON, through the specification's own spelling of the API."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import mlgraph
from mlgraph import MLContext, MLGraphBuilder
from spec.values import Json, distance, numpy_type, read_number, read_tensor


class Mismatch(AssertionError):
    """mlgraph did not do what the case expects."""


def check_conformance(context: MLContext, case: Json) -> None:
    """Hold the outputs of the case's graph to the tolerance, as written and with its constants turned into inputs."""
    _check_graph(context, case, constants_as_inputs=False)
    if any(tensor.get("constant") for tensor in case["inputs"].values()):
        try:
            _check_graph(context, case, constants_as_inputs=True)
        except Mismatch as mismatch:
            raise Mismatch(f"with constants as inputs, {mismatch}") from None


def _check_graph(context: MLContext, case: Json, *, constants_as_inputs: bool) -> None:
    builder = MLGraphBuilder(context)
    operands, feeds = {}, {}
    for name, tensor in case["inputs"].items():
        if tensor.get("constant") and not constants_as_inputs:
            operands[name] = builder.constant(read_tensor(tensor), data_type=tensor["dataType"], shape=tensor["shape"])
        else:
            operands[name] = builder.input(name, data_type=tensor["dataType"], shape=tensor["shape"])
            feeds[name] = read_tensor(tensor)
    for operator in case["operators"]:
        result = getattr(builder, operator["name"])(*_arguments(operator, lambda value: operands[value["operand"]]))
        names = operator["outputs"]
        operands.update(zip(names, result, strict=True) if isinstance(names, list) else [(names, result)])
    with builder.build({name: operands[name] for name in case["expected"]}) as graph:
        outputs = context.compute(graph, {name: feeds[name] for name in graph.inputs})

    metric, tolerance = case["tolerance"]["metric"], case["tolerance"]["value"]
    for name, tensor in case["expected"].items():
        _check_descriptors([operands[name]], [tensor])
        error = distance(outputs[name], read_tensor(tensor, np.float64 if metric == "ATOL" else None), metric)
        if error > tolerance:
            raise Mismatch(f"{name} is off by {error:g} {metric}, and {tolerance:g} is allowed")


def check_validation(context: MLContext, case: Json) -> None:
    """Make each of the case's calls on a new builder."""
    for call in case["calls"]:
        try:
            _check_call(context, call)
        except Mismatch as mismatch:
            raise Mismatch(f"{mismatch}: {call['method']} with {call['arguments']}") from None


def _check_call(context: MLContext, call: Json) -> None:
    builder, names = MLGraphBuilder(context), map(str, itertools.count())

    def special(value: Json) -> Any:
        if "limitDividedBy" in value:
            return context.op_support_limits()["maxTensorByteLength"] // value["limitDividedBy"] + value["plus"]
        if "byteLength" in value:
            raw = bytes(value["byteLength"])
            return np.frombuffer(raw, numpy_type(value["elementType"])) if "elementType" in value else raw
        operand = _decoded(value["operand"], special)
        owner = MLGraphBuilder(context) if operand.get("otherBuilder") else builder
        return owner.input(next(names), data_type=operand["dataType"], shape=operand["shape"])

    arguments = _arguments(call, special)
    try:
        result = getattr(builder, call["method"])(*arguments)
    except (TypeError, mlgraph.MLError) as error:
        if type(error).__name__ != call.get("error"):
            raise Mismatch(f"raised {error!r}") from None
        if "label" in call and f"[{call['label']}]" not in str(error):
            raise Mismatch(f"the label is not in {error!r}") from None
        return
    if "error" in call:
        raise Mismatch(f"raised no {call['error']}")
    _check_descriptors(result if isinstance(result, list) else [result], call["outputs"])


def _check_descriptors(operands: Sequence[mlgraph.MLOperand], expected: Sequence[Json]) -> None:
    actual = [(operand.data_type, list(operand.shape)) for operand in operands]
    wanted = [(descriptor["dataType"], descriptor["shape"]) for descriptor in expected]
    if actual != wanted:
        raise Mismatch(f"gave {actual}, not {wanted}")


def _arguments(call: Json, special: Callable[[Json], Any]) -> list[Any]:
    return [value for argument in call["arguments"] for value in _decoded(argument, special).values()]


def _decoded(value: Any, special: Callable[[Json], Any]) -> Any:
    """`special` makes what JSON cannot write: operands, buffers, and sizes that depend on a limit."""
    if isinstance(value, list):
        return [_decoded(item, special) for item in value]
    if not isinstance(value, dict):
        return read_number(value)
    if value.keys() & {"operand", "byteLength", "limitDividedBy"}:
        return special(value)
    return {key: item if key in ("label", "name") else _decoded(item, special) for key, item in value.items()}
