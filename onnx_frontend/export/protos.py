"""Written nodes as a ModelProto: only those that the outputs need, with a distinct name for each tensor."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence

import onnx
from onnx import helper

import mlgraph
from mlgraph import Expr, Weights
from onnx_frontend.export.writer import Node, Subgraph, Value, Writer, element_of


def model(
    writer: Writer, inputs: Mapping[str, Value], outputs: Mapping[str, Value], labels: Mapping[Value, str]
) -> tuple[onnx.ModelProto, list[Weights]]:
    """A model whose initializers have no data yet, and the data of each.

    The values in `labels` have their shapes written, and are named for their labels.
    """
    assembler = _Assembler(inputs, outputs, labels)
    graph = assembler.graph("mlgraph", Subgraph(list(inputs.values()), writer.nodes, list(outputs.values())), outputs)
    for name, weights in assembler.constants.items():
        graph.initializer.add(name=name, data_type=element_of(weights.dtype.value).code, dims=weights.shape)
    opsets = [helper.make_opsetid("", writer.opset)]
    proto = helper.make_model(
        graph,
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="mlgraph",
        producer_version=mlgraph.__version__,
    )
    return proto, list(assembler.constants.values())


class _Names:
    """Hands out names, with a number after any that is taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts = collections.Counter[str]()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


class _Assembler:
    def __init__(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value], labels: Mapping[Value, str]) -> None:
        self.constants: dict[str, Weights] = {}
        self._labels = labels
        self._tensors, self._nodes = _Names([*inputs, *outputs]), _Names()
        self._names = {value: name for name, value in reversed(list(outputs.items())) if value.node is not None}
        self._names |= {value: name for name, value in inputs.items()}
        for value, label in labels.items():
            if label and value not in self._names:
                self._names[value] = self._tensors.fresh(label)

    def graph(self, title: str, graph: Subgraph, output_names: Iterable[str] | None = None) -> onnx.GraphProto:
        nodes = _needed(graph)[0]
        protos = [self._node(node) for node in nodes]
        names = list(output_names or (self._tensors.fresh("next") for _ in graph.outputs))
        for name, value in zip(names, graph.outputs, strict=True):
            if name != self._name(value):
                protos.append(helper.make_node("Identity", [self._name(value)], [name], self._nodes.fresh("Identity")))
        inner = [x for node in nodes for x in node.outputs if x in self._labels and self._name(x) not in names]
        return helper.make_graph(
            protos,
            title,
            [_described(self._name(value), value) for value in graph.inputs],
            list(map(_described, names, graph.outputs)),
            value_info=[_described(self._name(value), value) for value in inner],
        )

    def _node(self, node: Node) -> onnx.NodeProto:
        name = self._nodes.fresh(node.label or node.op_type)
        attributes = {key: self.graph(name, x) if isinstance(x, Subgraph) else x for key, x in node.attributes.items()}
        inputs = ["" if value is None else self._name(value) for value in node.inputs]
        while not inputs[-1]:
            inputs.pop()
        return helper.make_node(node.op_type, inputs, list(map(self._name, node.outputs)), name, **attributes)

    def _name(self, value: Value) -> str:
        if value not in self._names:
            stem = value.node.op_type.lower() if value.node else "constant" if value.constant else "state"
            self._names[value] = self._tensors.fresh(stem)
            if value.constant:
                self.constants[self._names[value]] = value.constant
        return self._names[value]


def _needed(graph: Subgraph) -> tuple[Sequence[Node], set[Value | None]]:
    """The nodes that the graph's outputs need, and all the values that those read."""
    read: set[Value | None] = set(graph.outputs)
    nodes = []
    for node in reversed(graph.nodes):
        if not read.isdisjoint(node.outputs):
            nodes.append(node)
            read.update(node.inputs, *(_needed(x)[1] for x in node.attributes.values() if isinstance(x, Subgraph)))
    return nodes[::-1], read


def _described(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = [str(size) if isinstance(size, Expr) else int(size) for size in value.shape]
    return helper.make_tensor_value_info(name, element_of(value.data_type).code, shape)
