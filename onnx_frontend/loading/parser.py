"""Protos as Graphs and Nodes: names resolved and attributes decoded."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from attrs import evolve, frozen

from onnx_frontend import types
from onnx_frontend.errors import ModelError, UnsupportedError
from onnx_frontend.loading import limits
from onnx_frontend.loading.tensors import TensorReader, constant
from onnx_frontend.loading.topology import in_order
from onnx_frontend.loading.wire import text
from onnx_frontend.model import Graph, Node, Value, ValueType, alias
from onnx_frontend.values import Tensor

Scope = MutableMapping[str, Value]

_Attribute = onnx.AttributeProto
_VALUE_FIELDS: dict[int, str] = {
    _Attribute.FLOAT: "f",
    _Attribute.INT: "i",
    _Attribute.STRING: "s",
    _Attribute.TENSOR: "t",
    _Attribute.GRAPH: "g",
    _Attribute.SPARSE_TENSOR: "sparse_tensor",
    _Attribute.TYPE_PROTO: "tp",
    _Attribute.FLOATS: "floats",
    _Attribute.INTS: "ints",
    _Attribute.STRINGS: "strings",
}
_CONSTANT_KINDS = {
    "value": _Attribute.TENSOR,
    "sparse_value": _Attribute.SPARSE_TENSOR,
    "value_int": _Attribute.INT,
    "value_ints": _Attribute.INTS,
    "value_float": _Attribute.FLOAT,
    "value_floats": _Attribute.FLOATS,
}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


@frozen
class Parser:
    opsets: Mapping[str, int]
    tensors: TensorReader
    depth: int = 0
    # Inside a function: what goes before each node's name, and the model's node that ONNX defines by it.
    prefix: str = ""
    caller: Node | None = None

    def graph(self, proto: onnx.GraphProto, outer: Scope, initializers: Iterable[onnx.TensorProto]) -> Graph:
        inputs = [Value(text(info.name), declared=value_type(info)) for info in proto.input]
        if twice := _repeated(value.name for value in inputs):
            raise ModelError(f"two inputs have the name {twice[0]!r}")
        own = {info.name: value for info, value in zip(proto.input, inputs, strict=True)}
        constants = {tensor.name: self.tensors.dense(tensor) for tensor in initializers}
        constants |= {sparse.values.name: self.tensors.sparse(sparse) for sparse in proto.sparse_initializer}
        for name, tensor in constants.items():
            own.setdefault(name, Value(text(name))).constant = tensor
        scope: Scope = collections.ChainMap(own, outer) if outer else own
        nodes = self.nodes(proto.node, scope, own)
        computed = {value.name: value for node in nodes for value in node.outputs if value is not None}
        # Each output is a Value of its own, whatever else refers to the same data.
        outputs = [Value(text(info.name), declared=value_type(info)) for info in proto.output]
        nodes += [alias(_resolve(scope, x.name, "an output"), y) for x, y in zip(proto.output, outputs, strict=True)]
        return Graph(inputs, outputs, nodes, computed)

    def nodes(self, protos: Sequence[onnx.NodeProto], scope: Scope, own: Scope) -> list[Node]:
        """`own` is the innermost part of `scope`, in which a name has one meaning."""
        nodes = []
        for proto in in_order(protos):
            node = self._node(proto, scope)
            for name, value in zip(proto.output, node.outputs, strict=True):
                if value is not None and own.setdefault(name, value) is not value:
                    raise ModelError(f"{node} defines the value {value.name!r}, which is already defined")
            if node.op_type != "Constant" or node.domain:
                nodes.append(node)
            elif len(node.outputs) == len(node.attributes) == 1 and (value := node.outputs[0]) is not None:
                value.constant = _constant_value(node)
            else:
                raise ModelError(f"{node} must have one attribute and one output")
        return nodes

    def nested(self, where: object, **changes: Any) -> Parser:
        limits.check_nesting(depth := changes.get("depth", self.depth) + 1, where)
        return evolve(self, **changes | {"depth": depth})

    def _node(self, proto: onnx.NodeProto, scope: Scope) -> Node:
        domain = domain_of(proto.domain)
        outputs = [Value(text(target)) if target else None for target in proto.output]
        name = self.prefix + (text(proto.name) or next((value.name for value in outputs if value), ""))
        attributes: dict[str, Any] = {}
        opset = self.opsets.get(domain, 0)
        node = Node(text(proto.op_type), domain, opset, name, [], outputs, attributes, proto, self.depth, self.caller)
        if domain not in self.opsets:
            raise ModelError(f"{node}: the model does not import the domain {domain or 'ai.onnx'!r}")
        node.inputs = [_resolve(scope, source, node) if source else None for source in proto.input]
        for attribute in proto.attribute:
            try:
                if (key := text(attribute.name)) in attributes:
                    raise ModelError("it is given twice")
                attributes[key] = self._attribute(attribute, scope)
            except (ModelError, UnsupportedError) as error:
                raise type(error)(f"{node}, attribute {attribute.name!r}: {error}") from None
        return node

    def _attribute(self, proto: onnx.AttributeProto, scope: Scope) -> Any:
        value = plain_attribute(proto)
        match proto.type:
            case _Attribute.TENSOR:
                return self.tensors.dense(value)
            case _Attribute.SPARSE_TENSOR:
                return self.tensors.sparse(value)
            case _Attribute.GRAPH:
                return self.nested("a subgraph").graph(value, scope, value.initializer)
        return value


def plain_attribute(proto: onnx.AttributeProto) -> Any:
    """Numbers and strings as Python's, and anything else as its proto."""
    kind = proto.type
    if kind == _Attribute.UNDEFINED:
        raise ModelError("it has no type")
    if (name := _VALUE_FIELDS.get(kind)) is None:
        raise UnsupportedError(f"an attribute of type {_Attribute.AttributeType.Name(kind).lower()} is not supported")
    for field, _ in proto.ListFields():
        if field.name == "ref_attr_name" and proto.ref_attr_name:
            raise ModelError(f"it refers to the attribute {proto.ref_attr_name!r}, but is not in a function")
        if field.name not in (name, "name", "type", "doc_string", "ref_attr_name"):
            raise ModelError(f"its type is {_Attribute.AttributeType.Name(kind).lower()}, but its value is not")
    value = getattr(proto, name)
    if kind == _Attribute.STRING:
        return text(value)
    if kind == _Attribute.STRINGS:
        return list(map(text, value))
    return value[:] if kind in (_Attribute.INTS, _Attribute.FLOATS) else value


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
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else text(dim.dim_param) or None


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in collections.Counter(names).items() if count > 1]


def _resolve(scope: Scope, name: str, user: object) -> Value:
    if (value := scope.get(name)) is None:
        raise ModelError(f"{user} uses the value {name!r}, which nothing defines")
    return value


def _constant_value(node: Node) -> Tensor:
    ((kind, value),) = node.attributes.items()
    if kind in ("value_string", "value_strings"):
        raise UnsupportedError(f"{node}: the data type string is not supported")
    if _CONSTANT_KINDS.get(kind) != node.proto.attribute[0].type:
        raise ModelError(f"{node}: the attribute {kind} is unknown, or has the wrong type")
    return value if isinstance(value, Tensor) else constant(np.array(value, np.int64 if "int" in kind else np.float32))
