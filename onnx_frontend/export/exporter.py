"""export_model: follows operands back to their inputs, and applies each operator's rule."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from mlgraph import Body, Expr, MLGraphBuilder, MLOperand, named
from onnx_frontend.errors import UnsupportedError
from onnx_frontend.export import ops, protos, storage  # noqa: F401 (ops registers the rules)
from onnx_frontend.export.registry import RULES, Rule
from onnx_frontend.export.writer import Value, Writer

# The arguments in which a string is the name of a size.
_SIZES = frozenset(
    [
        "new_shape",
        "starts",
        "sizes",
        "splits",
        "repetitions",
        "beginning_padding",
        "ending_padding",
        "padding",
        "window_dimensions",
        "output_sizes",
        "steps",
        "hidden_size",
        "k",
    ]
)


def export_model(
    outputs: Mapping[str, MLOperand],
    path: str | os.PathLike[str] | None = None,
    *,
    external_data: bool | None = None,
    drop_checks: bool = False,
) -> onnx.ModelProto:
    """The ONNX model that computes `outputs`, with the builder's inputs and named dimensions.

    With a `path` the model is also saved. Its weights then go to the file `<path>.data` if `external_data` is true,
    which by default it is when they pass ONNX's limit of 2 GB. ONNX has nothing like `ext.check`, so a builder that has
    checks is refused, unless `drop_checks` says to leave them out.
    """
    builder = _builder_of(outputs)
    if external_data and path is None:
        raise TypeError("export_model: external_data needs a path")
    exporter = _Exporter(builder)
    results = {name: exporter.value(operand) for name, operand in outputs.items()}
    if builder.ext.checks and not drop_checks:
        raise UnsupportedError(
            f"ext.check cannot be exported: ONNX has no way to stop a run with {builder.ext.checks[0]!r}. "
            "Pass drop_checks=True to export without the checks"
        )
    inputs = exporter.used_inputs()
    for name in inputs.keys() & results.keys():
        if results[name] is not inputs[name]:
            raise UnsupportedError(f"{name!r} names both an input and an output, which ONNX does not allow")
    model, weights = protos.model(exporter.writer, inputs, results, exporter.labels)
    if conditions := builder.ext.guards.conditions:
        model.doc_string = "\n".join(["The named sizes must meet these conditions:", *map(str, conditions)])
    storage.store(model, weights, path, external_data)
    return model


def _builder_of(outputs: Mapping[str, MLOperand]) -> MLGraphBuilder:
    if not isinstance(outputs, Mapping) or not outputs:
        raise TypeError("export_model: outputs must be a dict of names and operands, such as {'y': y}")
    for name, operand in outputs.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"export_model: an output's name is {name!r}, not a non-empty string")
        if not isinstance(operand, MLOperand):
            raise TypeError(f"export_model: output {name!r} must be an MLOperand, not {type(operand).__name__}")
    builders: set[MLGraphBuilder] = {operand.builder for operand in outputs.values()}
    if len(builders) > 1:
        raise TypeError("export_model: the outputs belong to different builders")
    return builders.pop()


class _Exporter:
    def __init__(self, builder: MLGraphBuilder) -> None:
        self.writer = Writer(functools.cache(self._size_named))
        self.inputs = {name: Value(str(data_type), shape) for name, (data_type, shape) in builder.ext.inputs.items()}
        # The label, perhaps empty, of each value that is an operand.
        self.labels: dict[Value, str] = {}
        self._reached: set[str] = set()
        # The results of each call, by the identity of its arguments, and the value of each operand.
        self._results: dict[int, Sequence[Value]] = {}
        self._values: dict[MLOperand, Value] = {}

    def used_inputs(self) -> dict[str, Value]:
        """As in a built graph, an input that no output depends on stays if it has named sizes."""
        return {
            name: value
            for name, value in self.inputs.items()
            if name in self._reached or any(isinstance(size, Expr) for size in value.shape)
        }

    def value(self, root: MLOperand) -> Value:
        pending = [root]  # not by recursion, since graphs are deep
        while pending:
            operand = pending[-1]
            if operand in self._values:
                pending.pop()
            elif missing := [x for x in _operands(operand.provenance.arguments) if x not in self._values]:
                pending += reversed(missing)
            else:
                self._values[operand] = self._written(operand)
        return self._values[root]

    def _written(self, operand: MLOperand) -> Value:
        operator, arguments, label, position = operand.provenance
        writer = self.writer
        if operator == "input":
            self._reached.add(arguments["name"])
            return self.inputs[arguments["name"]]
        if operator == "parameter":
            raise TypeError("export_model: a value made inside a loop or an activation is used outside it")
        outer, writer.label = writer.label, label
        if id(arguments) not in self._results:
            self._results[id(arguments)] = self._applied(operand)
        value = writer.cast(self._results[id(arguments)][position], operand.data_type)
        writer.label = outer
        if value.node is not None:
            value.shape = operand.shape
            self.labels[value] = self.labels.get(value) or label
        return value

    def _applied(self, operand: MLOperand) -> Sequence[Value]:
        operator, arguments, label, _ = operand.provenance
        try:
            if (rule := RULES.get(operator)) is None:
                raise NotImplementedError("ONNX has nothing like it")
            given = {name: self._argument(value, name in _SIZES) for name, value in arguments.items()}
            if not _takes_output(rule):
                results = rule(self.writer, **given)
            elif 0 in operand.shape:
                results = self.writer.full(0, operand.data_type, operand.shape)
            else:
                results = rule(self.writer, output=operand, **given)
        except UnsupportedError:  # from inside a loop, and already named
            raise
        except NotImplementedError as reason:
            title = f"{operator} [{label}]" if label else operator
            raise UnsupportedError(f"{title} cannot be exported: {reason}") from None
        return [results] if isinstance(results, Value) else results

    def _argument(self, value: Any, is_size: bool) -> Any:
        if isinstance(value, MLOperand):
            return self._values[value]
        if isinstance(value, Body):
            return functools.partial(self._call, value)
        if isinstance(value, str):
            return named(value) if is_size else value
        if isinstance(value, Sequence):
            return [self._argument(item, is_size) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    def _call(self, body: Body, *values: Value) -> list[Value]:
        """Write a function of operands for these values of its parameters."""
        outer = self._values, self._results
        bound = {parameter: x.shaped(parameter.shape) for parameter, x in zip(body.parameters, values, strict=True)}
        self._values, self._results = outer[0] | bound, outer[1].copy()
        results = list(map(self.value, body.results))
        self._values, self._results = outer
        return results

    def _size_named(self, name: str) -> Value:
        """From the shape of an input. A size that is in none becomes an input itself."""
        size = named(name)
        for value in self.inputs.values():
            if size in value.shape:
                axis = value.shape.index(size)
                return self.writer.op("Squeeze", self.writer.op("Shape", value, start=axis, end=axis + 1), [0])
        if name in self.inputs:
            raise NotImplementedError(f"the size {name!r} must become an input, but there is one of that name")
        self._reached.add(name)
        self.inputs[name] = Value("int64")
        return self.inputs[name]


def _operands(value: Any) -> Iterator[MLOperand]:
    """The operands among a call's arguments. Those of a Body are written when it is called."""
    if isinstance(value, MLOperand):
        yield value
    elif isinstance(value, Mapping | Sequence) and not isinstance(value, str | Body):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _operands(item)


@functools.cache
def _takes_output(rule: Rule) -> bool:
    return "output" in inspect.signature(rule).parameters
