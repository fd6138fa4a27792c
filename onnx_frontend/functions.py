"""Expands a node into the body of its function: one of the model's own, or one that ONNX defines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import onnx

from onnx_frontend.errors import ModelError, UnsupportedError
from onnx_frontend.model import Node, Value, alias
from onnx_frontend.parsing import Parser, opsets_of
from onnx_frontend.registry import schema_of
from onnx_frontend.types import ElementType

# A function that calls another twice doubles in size at each level, so a tiny file could expand without end.
MAX_EXPANDED_NODES = 200_000

# Some of ONNX's functions depend on these: a tensor's type and shape, with None for a named size, or a sequence's type.
InputType = tuple[ElementType, tuple[int | None, ...]] | ElementType | None


class Functions:
    def __init__(self, parser: Parser, local: Iterable[onnx.FunctionProto]) -> None:
        self._parser = parser
        self._local = {(f.domain, f.name, f.overload): f for f in local}
        self._expanded_nodes = 0

    def is_local(self, node: Node) -> bool:
        return (node.domain, node.op_type, node.proto.overload) in self._local

    def defines(self, node: Node) -> bool:
        schema: Any = schema_of(node)
        return self.is_local(node) or (
            schema is not None and (schema.has_function or schema.has_context_dependent_function)
        )

    def expand(self, node: Node, inputs: Sequence[InputType] = ()) -> list[Node]:
        """Nodes that read the node's inputs and define its outputs."""
        arguments = {attribute.name: attribute for attribute in node.proto.attribute}
        function = self._local.get((node.domain, node.op_type, node.proto.overload))
        caller = None if function else node.caller or node
        if function is None:
            function, defaults = _standard_function(node, inputs)
        else:
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            self._expanded_nodes += len(function.node)
            if self._expanded_nodes > MAX_EXPANDED_NODES:
                raise UnsupportedError(f"the model's functions expand to more than {MAX_EXPANDED_NODES} nodes")
        if len(node.inputs) > len(function.input) or len(node.outputs) > len(function.output):
            raise ModelError(f"{node} has more inputs or outputs than its function")
        opsets = {**self._parser.opsets, **opsets_of(function.opset_import)}
        parser = self._parser.nested(
            node, depth=node.depth, opsets=opsets, arguments=defaults | arguments, prefix=f"{node.name}/", caller=caller
        )
        given = dict(zip(function.input, node.inputs, strict=False))
        scope: dict[str, Value] = {name: value for name, value in given.items() if value is not None}
        omitted = set(function.input) - scope.keys()
        body = parser.nodes([_omitting(proto, omitted) for proto in function.node], scope)
        for name, output in zip(function.output, node.outputs, strict=False):
            if output is not None and name not in scope:
                raise ModelError(f"{node}: its function does not define the output {name!r}")
            if output is not None:
                body.append(alias(scope[name], output))
        return body


def _omitting(proto: onnx.NodeProto, omitted: set[str]) -> onnx.NodeProto:
    if omitted.isdisjoint(proto.input):
        return proto
    copy = onnx.NodeProto()
    copy.CopyFrom(proto)
    copy.input[:] = ["" if name in omitted else name for name in proto.input]
    return copy


def _type_proto(x: InputType) -> onnx.TypeProto:
    if isinstance(x, ElementType):
        return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(x.code, None))
    return onnx.helper.make_tensor_type_proto(x[0].code, x[1]) if x else onnx.TypeProto()


def _standard_function(
    node: Node, inputs: Sequence[InputType]
) -> tuple[onnx.FunctionProto, dict[str, onnx.AttributeProto]]:
    schema: Any = schema_of(node)
    if unknown := sorted(node.attributes.keys() - schema.attributes.keys()):
        raise ModelError(f"it has the unknown attributes {unknown}")
    dependent = schema.has_context_dependent_function
    versions = schema.context_dependent_function_opset_versions if dependent else schema.function_opset_versions
    if not versions:
        raise UnsupportedError("ONNX defines no function body for it in this opset")
    version = max((v for v in versions if v <= node.opset), default=min(versions))
    if dependent:
        serialised = [_type_proto(x).SerializeToString() for x in inputs]
        data = schema.get_context_dependent_function_with_opset_version(
            version, node.proto.SerializeToString(), serialised
        )
    else:
        data = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise UnsupportedError("ONNX defines no function body for these attributes and types")
    defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
    return function, defaults
