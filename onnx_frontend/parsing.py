"""Protos as Graphs and Nodes: names resolved, nodes ordered, attributes decoded."""

from __future__ import annotations

import collections
import heapq
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from attrs import evolve, frozen

from onnx_frontend import types
from onnx_frontend.errors import ModelError, UnsupportedError
from onnx_frontend.model import Graph, Node, Value, ValueType, alias
from onnx_frontend.tensors import constant, read_sparse_tensor, read_tensor
from onnx_frontend.values import Tensor

MAX_NESTING = 32

Scope = MutableMapping[str, Value]
# A tensor, with its raw data if that was left in the file's buffer.
Initializer = tuple[onnx.TensorProto, memoryview | None]


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


@frozen
class Parser:
    opsets: Mapping[str, int]
    # The model's file, beside which its external data is.
    path: Path | None
    depth: int = 0
    # Inside a function: the caller's attributes, and what goes before each node's name.
    arguments: Mapping[str, onnx.AttributeProto] = {}
    prefix: str = ""
    caller: Node | None = None

    def graph(self, proto: onnx.GraphProto, outer: Scope, initializers: Iterable[Initializer]) -> Graph:
        scope: Scope = collections.ChainMap({}, outer) if outer else {}
        inputs = {info.name: Value(info.name, declared=value_type(info)) for info in proto.input}
        constants = {tensor.name: read_tensor(tensor, self.path, raw) for tensor, raw in initializers}
        constants |= {sparse.values.name: read_sparse_tensor(sparse, self.path) for sparse in proto.sparse_initializer}
        scope.update(inputs)
        for name, tensor in constants.items():
            scope[name] = inputs.get(name) or Value(name)
            scope[name].constant = tensor
        nodes = self.nodes(proto.node, scope)
        # Each output is a Value of its own, whatever else refers to the same data.
        outputs = [Value(info.name, declared=value_type(info)) for info in proto.output]
        nodes += [alias(_resolve(scope, value.name, "an output"), value) for value in outputs]
        return Graph(list(inputs.values()), outputs, nodes)

    def nodes(self, protos: Sequence[onnx.NodeProto], scope: Scope) -> list[Node]:
        nodes = []
        for proto in _in_order(protos):
            node = self._node(proto, scope)
            if (node.domain, node.op_type) != ("", "Constant"):
                nodes.append(node)
            elif len(node.outputs) == len(node.attributes) == 1 and (value := node.outputs[0]) is not None:
                value.constant = _constant_value(node)
            else:
                raise ModelError(f"{node} must have one attribute and one output")
        return nodes

    def nested(self, where: object, **changes: Any) -> Parser:
        if (depth := changes.get("depth", self.depth) + 1) > MAX_NESTING:
            raise UnsupportedError(f"{where}: subgraphs and functions nest more than {MAX_NESTING} deep")
        return evolve(self, **changes | {"depth": depth})

    def _node(self, proto: onnx.NodeProto, scope: Scope) -> Node:
        domain = _domain(proto.domain)
        name = f"{self.prefix}{proto.name or next(iter(proto.output), '')}"
        attributes: dict[str, Any] = {}
        opset = self.opsets.get(domain, 0)
        node = Node(proto.op_type, domain, opset, name, [], [], attributes, proto, self.depth, self.caller)
        if domain not in self.opsets:
            raise ModelError(f"{node}: the model does not import the domain {domain or 'ai.onnx'!r}")
        if any(attribute.ref_attr_name for attribute in proto.attribute):
            node.proto = self._with_arguments(proto)
        node.inputs = [_resolve(scope, source, node) if source else None for source in proto.input]
        for attribute in node.proto.attribute:
            try:
                attributes[attribute.name] = self._attribute(attribute, scope)
            except (ModelError, UnsupportedError) as error:
                raise type(error)(f"{node}, attribute {attribute.name!r}: {error}") from None
        node.outputs = [Value(target) if target else None for target in proto.output]
        scope.update({value.name: value for value in node.outputs if value is not None})
        return node

    def _with_arguments(self, proto: onnx.NodeProto) -> onnx.NodeProto:
        bound = onnx.NodeProto()
        bound.CopyFrom(proto)
        del bound.attribute[:]
        for attribute in proto.attribute:
            given = self.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if given is not None:
                bound.attribute.append(given)
                bound.attribute[-1].name = attribute.name
        return bound

    def _attribute(self, proto: onnx.AttributeProto, scope: Scope) -> Any:
        match proto.type:
            case proto.TENSOR:
                return read_tensor(proto.t, self.path)
            case proto.SPARSE_TENSOR:
                return read_sparse_tensor(proto.sparse_tensor, self.path)
            case proto.GRAPH:
                return self.nested("a subgraph").graph(proto.g, scope, [(x, None) for x in proto.g.initializer])
        return plain_attribute(proto)


def plain_attribute(proto: onnx.AttributeProto) -> Any:
    if proto.type == proto.STRING:
        return proto.s.decode(errors="replace")
    if proto.type == proto.STRINGS:
        return [item.decode(errors="replace") for item in proto.strings]
    if proto.type == proto.UNDEFINED:
        raise ModelError("it has no type")
    return onnx.helper.get_attribute_value(proto)


def value_type(info: onnx.ValueInfoProto) -> ValueType | None:
    proto = info.type
    if is_optional := proto.HasField("optional_type"):
        proto = proto.optional_type.elem_type
    if is_sequence := proto.HasField("sequence_type"):
        proto = proto.sequence_type.elem_type
    if (kind := proto.WhichOneof("value")) not in (None, "tensor_type"):
        raise UnsupportedError(f"{info.name!r} holds a {str(kind).removesuffix('_type')}, which is not supported")
    if not proto.tensor_type.elem_type:
        return None
    try:
        element = types.from_code(proto.tensor_type.elem_type)
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{info.name!r}: {error}") from None
    shape = tuple(map(_size, proto.tensor_type.shape.dim)) if proto.tensor_type.HasField("shape") else None
    return ValueType(element, shape, is_sequence, is_optional)


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None


def _resolve(scope: Scope, name: str, user: object) -> Value:
    if name not in scope:
        raise ModelError(f"{user} uses the value {name!r}, which nothing defines")
    return scope[name]


def _constant_value(node: Node) -> Tensor:
    ((kind, value),) = node.attributes.items()
    if isinstance(value, Tensor):
        return value
    if kind.rstrip("s") not in ("value_int", "value_float"):
        raise UnsupportedError(f"{node}: {kind} is not supported; strings are not")
    return constant(np.array(value, np.int64 if "int" in kind else np.float32))


def _names_used(proto: onnx.NodeProto) -> Iterator[str]:
    yield from proto.input
    for attribute in proto.attribute:
        if attribute.type == attribute.GRAPH:
            graph = attribute.g
            own = {*(x.name for x in graph.input), *(x.name for x in graph.initializer)}
            own.update(name for node in graph.node for name in node.output)
            used = [*(name for node in graph.node for name in _names_used(node)), *(x.name for x in graph.output)]
            yield from (name for name in used if name not in own)


def _in_order(protos: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Producers before consumers, and otherwise as written: not every exporter sorts its nodes."""
    protos = list(protos)
    producers: dict[str, int] = {}
    for index, proto in enumerate(protos):
        for name in filter(None, proto.output):
            if producers.setdefault(name, index) != index:
                raise ModelError(f"two nodes define the value {name!r}")
    waiting = [{producers[name] for name in _names_used(proto) if name in producers} for proto in protos]
    consumers = collections.defaultdict(list)
    for index, sources in enumerate(waiting):
        for source in sources:
            consumers[source].append(index)
    ready, order = [index for index, sources in enumerate(waiting) if not sources], []
    while ready:
        order.append(index := heapq.heappop(ready))
        for consumer in consumers[index]:
            waiting[consumer].remove(index)
            if not waiting[consumer]:
                heapq.heappush(ready, consumer)
    if len(order) < len(protos):
        stuck = next(proto for proto, sources in zip(protos, waiting, strict=True) if sources)
        raise ModelError(f"the graph has a cycle, which holds up the node {stuck.name or stuck.op_type!r}")
    return [protos[index] for index in order]
