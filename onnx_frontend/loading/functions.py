"""Expands a node into the body of its function: one of the model's own, or one that ONNX defines."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx

from onnx_frontend.errors import ModelError, UnsupportedError
from onnx_frontend.loading import limits
from onnx_frontend.loading.parser import Parser, domain_of, opsets_of
from onnx_frontend.loading.topology import names_defined, names_used
from onnx_frontend.loading.wire import text
from onnx_frontend.model import Graph, Node, alias
from onnx_frontend.registry import BODIES, handler_of, schema_of
from onnx_frontend.types import ElementType

# Some of ONNX's functions depend on these: a tensor's type and shape, with None for a named size, or a sequence's type.
InputType = tuple[ElementType, tuple[int | None, ...]] | ElementType | None
# A domain, a name and an overload.
_Key = tuple[str, str, str]
_Arguments = Mapping[str, onnx.AttributeProto]


class Functions:
    def __init__(self, parser: Parser, local: Iterable[onnx.FunctionProto]) -> None:
        self._parser = parser
        self._local = {(domain_of(f.domain), text(f.name), f.overload): f for f in local}
        self._node_counts: dict[_Key, int] = {}
        self._allowance = limits.Allowance(
            limits.MAX_EXPANDED_BYTES + sum(function.ByteSize() for function in self._local.values()),
            f"the model's functions expand by more than {limits.MAX_EXPANDED_BYTES} bytes",
        )

    def defines(self, node: Node) -> bool:
        """Whether ONNX has a function body for the node."""
        schema: Any = schema_of(node)
        return schema is not None and (schema.has_function or schema.has_context_dependent_function)

    def inline_local(self, graph: Graph) -> None:
        """Replace each call of one of the model's own functions by its body."""
        if not self._local:
            return
        count = sum(self._node_count(_key(node.proto), 1) for node in graph.all_nodes() if self._is_call(node))
        if count > limits.MAX_EXPANDED_NODES:
            raise UnsupportedError(f"the model's functions expand to more than {limits.MAX_EXPANDED_NODES} nodes")
        self._inline(graph)

    def expand(self, node: Node, inputs: Sequence[InputType]) -> list[Node]:
        """A node's function body: nodes that read its inputs and define its outputs."""
        if node.op_type in BODIES:
            return BODIES[node.op_type](node)
        return self._body(node, *_standard_function(node, inputs), node.caller or node, None)

    def _is_call(self, node: Node) -> bool:
        return _key(node.proto) in self._local and handler_of(node) is None

    def _node_count(self, key: _Key, depth: int) -> int:
        """How many nodes a call expands to. Counting takes no time, where expanding might never end."""
        if key in self._local and key not in self._node_counts:
            limits.check_nesting(depth, f"the function {key[1]!r}")
            function = self._local[key]
            callees = map(_key, _all_nodes(function.node))
            self._node_counts[key] = len(function.output) + sum(1 + self._node_count(x, depth + 1) for x in callees)
        return self._node_counts.get(key, 0)

    def _inline(self, graph: Graph) -> None:
        nodes: list[Node] = []
        pending = list(reversed(graph.nodes))
        while pending:
            node = pending.pop()
            if self._is_call(node):
                function = self._local[_key(node.proto)]
                self._allowance.spend(function.ByteSize() + len(node.name) * sum(1 for _ in _all_nodes(function.node)))
                defaults = {attribute.name: attribute for attribute in function.attribute_proto}
                pending += reversed(self._body(node, function, defaults, None, self._allowance))
            else:
                nodes.append(node)
                for subgraph in node.subgraphs:
                    self._inline(subgraph)
        graph.nodes = nodes

    def _body(
        self,
        node: Node,
        function: onnx.FunctionProto,
        defaults: _Arguments,
        caller: Node | None,
        allowance: limits.Allowance | None,
    ) -> list[Node]:
        if len(node.inputs) > len(function.input) or len(node.outputs) > len(function.output):
            raise ModelError(f"{node} has more inputs or outputs than its function")
        opsets = {**self._parser.opsets, **opsets_of(function.opset_import)}
        parser = self._parser.nested(node, depth=node.depth, opsets=opsets, prefix=f"{node.name}/", caller=caller)
        scope = {name: value for name, value in zip(function.input, node.inputs, strict=False) if value is not None}
        arguments = {**defaults, **{attribute.name: attribute for attribute in node.proto.attribute}}
        if any(argument.type == argument.GRAPH for argument in arguments.values()) and caller is None:
            raise UnsupportedError(f"{node}: a subgraph as the attribute of a function is not supported")
        omitted = set(function.input) - scope.keys()
        body = parser.nodes([_bound(proto, arguments, omitted, allowance) for proto in function.node], scope, scope)
        for name, output in zip(function.output, node.outputs, strict=False):
            if output is not None and name not in scope:
                raise ModelError(f"{node}: its function does not define the output {name!r}")
            if output is not None:
                body.append(alias(scope[name], output))
        return body


def _key(proto: onnx.NodeProto) -> _Key:
    return domain_of(proto.domain), text(proto.op_type), proto.overload


def _all_nodes(protos: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for proto in protos:
        yield proto
        for attribute in proto.attribute:
            yield from _all_nodes(attribute.g.node)


def _bound(
    proto: onnx.NodeProto, arguments: _Arguments, omitted: set[str], allowance: limits.Allowance | None
) -> onnx.NodeProto:
    """A node of a function's body, with the caller's attributes, and without the inputs that the caller omits."""

    def bind(node: onnx.NodeProto, omitted: set[str]) -> None:
        for position, name in enumerate(node.input):
            if name in omitted:
                node.input[position] = ""
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if not attribute.ref_attr_name:
                still_omitted = omitted and omitted - names_defined(attribute.g)
                for inner in attribute.g.node:
                    bind(inner, still_omitted)
            elif (given := arguments.get(attribute.ref_attr_name)) is None:
                del node.attribute[position]
            else:
                if allowance is not None:
                    allowance.spend(given.ByteSize())
                name = text(attribute.name)
                attribute.CopyFrom(given)
                attribute.name = name

    has_references = any(attribute.ref_attr_name for node in _all_nodes([proto]) for attribute in node.attribute)
    if not has_references and (not omitted or omitted.isdisjoint(names_used(proto))):
        return proto
    copy = onnx.NodeProto()
    copy.CopyFrom(proto)
    bind(copy, omitted)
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
