"""Finds what a decoder carries from one step to the next: its caches of keys and values, and its recurrent states."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import onnx

from onnx_frontend import types
from onnx_frontend.errors import UnsupportedError
from onnx_frontend.session.inference_session import InferenceSession
from onnx_frontend.session.metadata import NodeArg

# For each operator that can update a cache in place: the positions of its past inputs and their present outputs.
_UPDATES = {"GroupQueryAttention": ((3, 1), (4, 2)), "TensorScatter": ((0, 0),)}
_TYPES = {f"tensor({element})": element for element in types.ALL}


class Cache(NamedTuple):
    past: str
    present: str
    data_type: str
    # Before the first token. A cache that grows starts with an axis of 0.
    shape: tuple[int, ...]
    # The operator that updates it in place, if one does.
    writer: Literal["GroupQueryAttention", "TensorScatter"] | None
    # The tokens that it can hold, if there is a limit.
    capacity: int | None


def element_type(value: NodeArg) -> types.ElementType:
    if value.type not in _TYPES:
        raise UnsupportedError(f"the model is no decoder: {value.name!r} is {value.type or 'of no declared type'}")
    return _TYPES[value.type]


def find_caches(session: InferenceSession, capacity: int, head_size: int | None) -> Iterator[Cache]:
    graph, outputs = session.proto.graph, {output.name for output in session.get_outputs()}
    updates = {
        node.input[past]: (node, node.output[present])
        for node in graph.node
        for past, present in _UPDATES.get(node.op_type, ())
        if past < len(node.input) and present < len(node.output)
    }
    readers = collections.Counter(name for node in graph.node for name in node.input)
    implied = implied_sizes(graph)
    for value in session.get_inputs():
        node, result = updates.get(value.name, (None, ""))
        names = result, value.name.replace("past", "present", 1), re.sub("past_key_values?", "present", value.name)
        if not (present := next((name for name in names if name in outputs and name != value.name), None)):
            continue
        data_type = element_type(value).carrier
        if node is None:
            yield Cache(value.name, present, data_type, _shape(value, None, 0, head_size), None, None)
            continue
        attributes = {x.name: x.i for x in node.attribute}
        if node.op_type == "TensorScatter":
            axis, width = attributes.get("axis", -2) % len(value.shape), head_size
        else:
            axis, width = 2, implied.get((value.name, 3)) or head_size
        if attributes.get("sliding_window_cache"):
            # It drops old tokens to make room, so in place a step would damage the state before it.
            shape = _shape(value, axis, implied[value.name, 2], width)
            yield Cache(value.name, present, data_type, shape, None, None)
        elif node.op_type == "GroupQueryAttention" and readers[value.name] > 1:
            # The model may take the count of tokens from this cache's shape, so it has to grow.
            yield Cache(value.name, present, data_type, _shape(value, axis, 0, width), None, None)
        else:
            shape = _shape(value, axis, capacity, width)
            yield Cache(value.name, present, data_type, shape, node.op_type, shape[axis])


def implied_sizes(graph: onnx.GraphProto) -> dict[tuple[str, int], int]:
    """The sizes that GroupQueryAttention needs of its caches, by name and axis, or 0 if the file does not say."""
    widths = {x.name: dims[-1].dim_value for x in graph.value_info if (dims := x.type.tensor_type.shape.dim)}
    sizes = {}
    for node in (node for node in graph.node if node.op_type == "GroupQueryAttention"):
        attributes = {x.name: x.i for x in node.attribute}
        head = widths.get(node.output[0], 0) // max(attributes.get("num_heads", 1), 1)
        for cache in node.input[3:5]:
            sizes[cache, 3] = (head + 1) // 2 if attributes.get("kv_cache_bit_width") == 4 else head
            if attributes.get("sliding_window_cache"):
                sizes[cache, 2] = attributes.get("local_window_size", 0)
    return sizes


def _shape(past: NodeArg, token_axis: int | None, tokens: int, head_size: int | None) -> tuple[int, ...]:
    """The declared shape with numbers for its names: the batch, then the tokens, and perhaps the size of a head."""
    sizes = {axis: size for axis, size in enumerate(past.shape) if isinstance(size, int)}
    named = [axis for axis in range(len(past.shape)) if axis not in sizes]
    for axis in [axis for axis in named if axis == 0 or "batch" in str(past.shape[axis])][:1]:
        sizes[axis] = 1
        named.remove(axis)
    if named:
        sizes.setdefault(named[0] if token_axis is None else token_axis, tokens)
    if head_size:
        sizes.setdefault(len(past.shape) - 1, head_size)
    if not past.shape or len(sizes) < len(past.shape):
        raise UnsupportedError(
            f"the model does not give the sizes of its cache {past.name!r}, of shape {past.shape}: pass head_size for "
            "the last axis, or fix a name with SessionOptions.add_free_dimension_override_by_name"
        )
    return tuple(size for _, size in sorted(sizes.items()))
