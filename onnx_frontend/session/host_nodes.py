"""Tells before any run which nodes will compute on the host, by following element types through the model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from onnx_frontend import types
from onnx_frontend.errors import ModelError, UnsupportedError
from onnx_frontend.loading import signatures
from onnx_frontend.model import Graph, Node, Value, draws_randomly, reads_only_shapes
from onnx_frontend.registry import handler_of, schema_of
from onnx_frontend.stages import in_their_stages
from onnx_frontend.types import ElementType
from onnx_frontend.values import Tensor

_HANDS_ON = ("Identity", "Sequence", "Optional")


def host_nodes(graph: Graph) -> list[Node]:
    return list(_Survey().visit(graph, ()))


def _computes_in_float64(node: Node, elements: Sequence[ElementType | None]) -> bool:
    if any(node.attributes.get(name) == types.DOUBLE.code for name in signatures.PRECISION_ATTRIBUTES):
        return True
    return types.DOUBLE in elements and not (node.subgraphs or node.op_type.startswith(_HANDS_ON))


class _Survey:
    def __init__(self) -> None:
        self._types: dict[Value | None, ElementType | None] = {}
        # The values that follow from constants and shapes alone, and so are folded while tracing.
        self._known: set[Value] = set()

    def visit(self, graph: Graph, given: Sequence[ElementType | None]) -> Iterator[Node]:
        """`given` has the types of the last inputs, for a body that does not declare them."""
        self._types.update(zip(reversed(graph.inputs), reversed(given), strict=False))
        for node in graph.nodes:
            inputs = [self._type(value) for value in node.inputs]
            for body in node.subgraphs:
                yield from self.visit(body, inputs[2:] if node.op_type == "Loop" else inputs)
            outputs = self._output_types(node, inputs)
            self._types.update(zip(reversed(node.outputs), reversed(outputs), strict=False))
            if any(handler and handler.kind == "host" for handler in map(handler_of, in_their_stages([node]))):
                yield node
            elif self._is_known(node):
                self._known.update(filter(None, node.outputs))
            elif _computes_in_float64(node, [*inputs, *outputs]):
                yield node

    def _type(self, value: Value | None) -> ElementType | None:
        if value is None:
            return None
        if value.declared:
            return value.declared.element
        return value.constant.type if value.constant else self._types.get(value)

    def _is_known(self, node: Node) -> bool:
        is_random = draws_randomly(node.op_type)
        reads_data = not all(value.constant or value in self._known for value in node.reads)
        return reads_only_shapes(node.op_type) or not (reads_data or is_random or node.subgraphs)

    def _output_types(self, node: Node, inputs: Sequence[ElementType | None]) -> list[ElementType | None]:
        """As far as they can be told. A faulty node is left for the run to report."""
        if node.subgraphs:
            return [self._type(value) for value in node.subgraphs[0].outputs]
        ruled: Sequence[ElementType | None] = [None] * len(node.outputs)
        otherwise = next(filter(None, inputs), None)
        with contextlib.suppress(ModelError, UnsupportedError, TypeError):
            if (schema := schema_of(node)) is not None:
                ruled = signatures.output_types(schema, tuple(inputs), len(node.outputs))
            if code := next(
                (node.attributes[name] for name in signatures.TYPE_ATTRIBUTES if name in node.attributes), None
            ):
                otherwise = types.from_code(code)
            elif node.op_type == "ConstantOfShape":
                otherwise = value.type if isinstance(value := node.attributes.get("value"), Tensor) else types.FLOAT
        return [element or otherwise for element in ruled]
