"""Seeded values for the inputs that the user did not give."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnx_frontend import types
from onnx_frontend.cli.common.status import UsageError
from onnx_frontend.cli.data.files import Data
from onnx_frontend.model import Graph, Value
from onnx_frontend.types import Array

_MAX_ITEMS = 2**31


def random_value(value: Value, shape: Sequence[int], limit: int, first: Data, seed: Sequence[int]) -> Data:
    """`limit` is the end of the range of integers wider than a byte. `first` is the model's first input."""
    if math.prod(shape) > _MAX_ITEMS:
        raise UsageError(f"input {value.name!r} would have the shape {list(shape)}: over {_MAX_ITEMS:,} items")
    generator = np.random.default_rng(seed)
    element = value.declared.element if value.declared else types.FLOAT
    array: Array
    if element.is_float or element.is_minifloat:
        array = generator.standard_normal(shape, np.float32)
    elif value.name.endswith("attention_mask"):
        array = np.ones(shape, np.uint8)  # decoders take its sum for the number of tokens
    elif value.name.endswith(("length", "lengths")) and isinstance(first, np.ndarray) and first.ndim == 2:
        array = np.full(shape, first.shape[1])
    elif element in (types.INT8, types.UINT8):
        limits = np.iinfo(element.numpy)
        array = generator.integers(limits.min, limits.max, shape, element.numpy, endpoint=True)
    else:
        array = generator.integers(0, limit, shape)
    array = np.asarray(array).astype(element.numpy, copy=False)
    return [array] if value.declared and value.declared.is_sequence else array


def index_limit(graph: Graph, value: Value) -> int:
    """The fewest rows of the tables that the input indexes. Of any other use, only 0 and 1 are sure to be valid."""
    rows = []
    for node in graph.nodes:
        if value in node.reads and node.kind != "Shape":
            table = node.inputs[0].constant if node.kind == "Gather" and node.inputs[0] else None
            is_lookup = table is not None and table.data.shape and not node.attributes.get("axis")
            rows.append(table.data.shape[0] if table is not None and is_lookup else 2)
    return max(min(rows, default=2), 1)
