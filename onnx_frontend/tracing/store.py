"""Keeps traced segments in mlgraph's cache, so that another process need not trace them again.

A segment is stored as a record that refers to the model's values, nodes and weights by position. One that would need
more than that is not stored: its programs are still cached, under the graph that tracing gives.
"""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError

import mlgraph
from mlgraph import Guards, MLContext, MLGraph, Weights, cache
from onnx_frontend import registry, types
from onnx_frontend.loading.reader import Model
from onnx_frontend.model import Node, Value
from onnx_frontend.tracing import recipes
from onnx_frontend.tracing.environment import Environment, bring_to_host
from onnx_frontend.tracing.known import MAX_SHAPE_ITEMS
from onnx_frontend.tracing.patterns import Expectation, Pattern
from onnx_frontend.tracing.segments import Block, Position, Segment
from onnx_frontend.tracing.size_names import Negated
from onnx_frontend.tracing.tracer import Settings
from onnx_frontend.values import Tensor

_RECORDS = (*mlgraph.GRAPH_RECORDS, *recipes.RECORDS, Expectation, Negated, Pattern, Segment, Tensor)


class _NotStorable(Exception):
    """A segment holds data that may be the user's, or made from weights."""


def digest_of(model: Model) -> bytes:
    """A hash of a model's structure and of all its tensors, wherever they were read from."""
    nodes = list(model.graph.all_nodes())
    named = [(value.name, value.constant) for node in nodes for value in node.reads if value.constant]
    named += [(name, x) for node in nodes for name, x in node.attributes.items() if isinstance(x, Tensor)]
    positions: dict[Any, int] = {}
    uses = [(name, x.type.code, positions.setdefault(x.data, len(positions))) for name, x in named]
    structure: bytes = model.proto.SerializeToString()
    return cache.digest(list(positions)) + repr(uses).encode() + structure


class SegmentStore:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._settings = model, settings

    def find(self, start: Position, environment: Environment) -> Segment | None:
        def decoded(text: str) -> Any:
            return cache.decode(text, _References(self._settings, self._nodes, start).resolve, _RECORDS)

        def matches(text: str) -> bool:
            pattern: Pattern = decoded(text)
            bring_to_host(self._settings.context, pattern.by_value, environment)
            return pattern.match(environment) is not None

        return cache.find(self._key(start), matches, decoded)

    def keep(self, start: Position, segment: Segment) -> None:
        counts = [len(expectation.items or ()) for expectation in segment.pattern.expectations]
        if not segment.is_custom and max(counts, default=0) <= MAX_SHAPE_ITEMS and (key := self._key(start)):
            refer = _References(self._settings, self._nodes, start).refer
            with contextlib.suppress(_NotStorable):
                cache.store(key, cache.encode(segment.pattern, refer), cache.encode(segment, refer))

    def _key(self, start: Position) -> str | None:
        if cache.folder() is None or not self._settings.context.accelerated or self._model_key is None:
            return None
        place = repr((start.block.path, start.index, self._settings.optimize, self._settings.round_activations))
        return cache.key("onnx_frontend", self._model_key, place, registry.listing())

    @functools.cached_property
    def _model_key(self) -> str | None:
        try:
            return cache.key("onnx_frontend", onnx.__version__, digest_of(self._model))
        except EncodeError:  # the structure alone is past protobuf's limit
            return None

    @functools.cached_property
    def _nodes(self) -> list[Node]:
        return list(self._model.graph.all_nodes())


class _References:
    """Between the live objects of a segment and plain data. A segment's end comes first, and brings its values."""

    def __init__(self, settings: Settings, nodes: list[Node], start: Position) -> None:
        self._settings, self._nodes = settings, nodes
        self._values: list[Value] = []
        self._blocks: dict[Any, Block] = {}
        self._numbers: dict[object, int] = {}
        self._numbered = 0
        self._context = settings.context
        self._enter(start)

    def _enter(self, position: Position) -> None:
        for block in position.blocks():
            if block.path not in self._blocks:
                self._blocks[block.path] = block
                self._values += block.last_use

    def _number(self, x: object) -> int | None:
        """The position of a value, or of the value whose constant some weights are."""
        for number, value in enumerate(self._values[self._numbered :], self._numbered):
            self._numbers[value] = self._numbers[value.constant and value.constant.data] = number
        self._numbered = len(self._values)
        return self._numbers.get(x)

    def refer(self, x: Any) -> tuple[Any, ...]:
        match x:
            case Position():
                self._enter(x)
                return "position", x.block.path, x.index
            case Value() if (number := self._number(x)) is not None:
                return "value", number
            case Weights(base=Weights() as base):
                return "reinterpreted", base, x.dtype.value, x.shape
            case Weights() if (number := self._number(x)) is not None:
                return "constant", number
            case Weights() if math.prod(x.shape) <= MAX_SHAPE_ITEMS:
                return "weights", x.bytes().tobytes(), x.dtype.value, x.shape
            case np.ndarray() if x.size <= MAX_SHAPE_ITEMS:
                return "array", x.tobytes(), x.dtype.name, x.shape
            case Node() if x in self._nodes:
                return "node", self._nodes.index(x)
            case types.ElementType():
                return "type", x.code
            case Guards():
                return "guards", x.conditions
            case MLContext():
                return "context", x is self._settings.context
            case MLGraph():
                return "graph", x.record()
        raise _NotStorable

    def resolve(self, reference: tuple[Any, ...]) -> Any:
        match reference:
            case "position", path, index:
                self._enter(position := self._block(path).at(index))
                return position
            case "value", number:
                return self._values[number]
            case "reinterpreted", base, data_type, shape:
                return base.reinterpreted(data_type, shape)
            case "constant", number:
                return self._values[number].constant.data
            case "weights", data, data_type, shape:
                return Weights(np.frombuffer(data, np.uint8), data_type, shape)
            case "array", data, name, shape:
                return np.frombuffer(data, types.BY_NUMPY[name].numpy).reshape(shape)
            case "node", number:
                return self._nodes[number]
            case "type", code:
                return types.from_code(code)
            case "guards", conditions:
                return Guards(conditions=conditions)
            case "context", is_main:
                self._context = self._settings.context if is_main else self._settings.host
                return self._context
            case "graph", record:
                return self._context.restore(record)
        raise ValueError(f"{reference} refers to nothing")

    def _block(self, path: tuple[Any, ...]) -> Block:
        if path in self._blocks:
            return self._blocks[path]
        *outer, index, expansion = path
        return self._block(tuple(outer)).at(index).expanded(expansion, self._settings.functions)
