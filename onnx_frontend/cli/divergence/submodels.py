"""Submodels: some of a model's nodes as a model of their own, fed with the values that flow into them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from onnx_frontend.cli.data.files import Data, Named
from onnx_frontend.loading.topology import in_order, names_used
from onnx_frontend.model import draws_randomly

# Before this version, an initializer had to be an input too.
_MIN_IR_VERSION = 4


class Submodel(NamedTuple):
    model: onnx.ModelProto
    feeds: Named

    @property
    def outputs(self) -> list[str]:
        return [info.name for info in self.model.graph.output]


class Extractor:
    """Extracts submodels from one model, of which `fed` names the inputs that are given values.

    Weights stay constants in every submodel, since that affects which kernels it gets.
    """

    def __init__(self, model: onnx.ModelProto, fed: Iterable[str]) -> None:
        self._model = model
        graph = model.graph
        constants = {node.output[0]: node for node in graph.node if _is_constant(node)}
        self.nodes = _needed([x for x in in_order(graph.node) if not _is_constant(x)], [x.name for x in graph.output])
        self._producers = {name: node for node in self.nodes for name in node.output if name}
        self._declared = {info.name: info for info in graph.input}
        # For each name, the field of a graph that holds it, and its entry there.
        self._constants = {name: ("node", node) for name, node in constants.items()}
        self._constants |= {tensor.name: ("initializer", tensor) for tensor in graph.initializer}
        self._constants |= {sparse.values.name: ("sparse_initializer", sparse) for sparse in graph.sparse_initializer}
        for name in fed:
            self._constants.pop(name, None)

    def extract(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], values: Named) -> Submodel:
        """A model of `nodes`, which takes from `values` whatever they read and do not make."""
        model = onnx.ModelProto(
            ir_version=max(self._model.ir_version, _MIN_IR_VERSION),
            opset_import=self._model.opset_import,
            functions=self._model.functions,
        )
        graph, feeds = model.graph, {}
        graph.name = "submodel"
        nodes = self._with_untyped_sources(nodes, values)
        made = {name for node in nodes for name in node.output}
        for name in dict.fromkeys(name for node in nodes for name in names_used(node) if name and name not in made):
            if name in self._constants:
                field, entry = self._constants[name]
                getattr(graph, field).append(entry)
            else:
                feeds[name] = values.get(name)
                graph.input.append(self._declared.get(name) or _info(name, feeds[name]))
        graph.node.extend(nodes)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return Submodel(model, feeds)

    def _with_untyped_sources(self, nodes: Sequence[onnx.NodeProto], values: Named) -> Sequence[onnx.NodeProto]:
        """`nodes`, and those that make the optionals and empty sequences that they read, whose type no value shows."""
        made = {name for node in nodes for name in node.output}
        for name in (name for node in nodes for name in names_used(node) if name not in made):
            source, data = self._producers.get(name), values.get(name)
            if source is not None and (source.op_type == "Optional" or not (isinstance(data, np.ndarray) or data)):
                return self._with_untyped_sources([source, *nodes], values)
        return nodes

    def live_after(self, end: int) -> list[str]:
        """The values that the first `end` nodes make for the rest of the model."""
        wanted = {
            *(info.name for info in self._model.graph.output),
            *(name for node in self.nodes[end:] for name in names_used(node)),
        }
        return [name for node in self.nodes[:end] for name in node.output if name and name in wanted]

    def ancestors(self, start: int, end: int, outputs: Sequence[str]) -> list[onnx.NodeProto]:
        """The nodes in a range that `outputs` depend on. Random ones are left out: no two runtimes draw alike."""
        return _needed([node for node in self.nodes[start:end] if not is_random(node)], outputs)


def typed(submodel: Submodel, results: Sequence[Data]) -> onnx.ModelProto:
    """The submodel's model with its outputs' types declared, as ONNX's checker demands."""
    model = onnx.ModelProto()
    model.CopyFrom(submodel.model)
    for info, data in zip(model.graph.output, results, strict=True):
        info.CopyFrom(_info(info.name, data))
    return model


def is_random(node: onnx.NodeProto) -> bool:
    inner = (x for attribute in node.attribute for x in attribute.g.node)
    draws = draws_randomly(node.op_type)
    may_train = node.op_type == "Dropout" and len(node.input) > 2 and bool(node.input[2])
    return draws or may_train or any(map(is_random, inner))


def _is_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and node.domain in ("", "ai.onnx")


def _needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(filter(None, node.output)):
            needed.update(names_used(node))
            kept.append(node)
    return kept[::-1]


def _info(name: str, data: Data) -> onnx.ValueInfoProto:
    first = data if isinstance(data, np.ndarray) else data[0] if data else np.zeros(0, np.float32)
    shape = first.shape if isinstance(data, np.ndarray) else None
    kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(first.dtype), shape)
    if isinstance(data, list):
        kind = helper.make_sequence_type_proto(kind)
    return helper.make_value_info(name, helper.make_optional_type_proto(kind) if data is None else kind)
