"""The small graphs on which candidates are timed: typical ones, and those made from a model's own problems."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, Self

import ml_dtypes
import numpy as np

from mlgraph.builder import MLGraphBuilder
from mlgraph.compiler import Compiler
from mlgraph.compiler.passes.attention import all_scores, products_behind
from mlgraph.compiler.quantised import weights_in_blocks
from mlgraph.compiler.schedule import attention
from mlgraph.errors import TensorSizeError
from mlgraph.ir import dims, nodes
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.operand import MLOperand
from mlgraph.target import Target

# The most elements in a tensor of a probe that is made from a model.
_MAX_ELEMENTS = 1 << 24
_MAX_MODEL_PROBES = 6


class Probe(NamedTuple):
    """`make` takes a builder, the data type, the sizes and then the details."""

    make: Callable[..., MLOperand]
    # Those that may shrink, of which the first counts independent parts.
    sizes: tuple[int, ...]
    details: tuple[int, ...] = ()
    data_type: str = "float32"

    def __str__(self) -> str:
        sizes = "x".join(map(str, self.sizes + self.details))
        return f"{self.data_type} {self.make.__name__.replace('_', ' ')} {sizes}"

    @property
    def operations(self) -> int:
        """Roughly."""
        return 2 * math.prod(self.sizes + self.details)

    @property
    def tolerance(self) -> float:
        """A result's largest error, as a share of the largest expected value."""
        return 2e-2 if self.data_type == "float16" or self.make is four_bit_product else 1e-3

    def within(self, operations: float) -> Self:
        """With fewer parts and then smaller ones, if it would take a slow device too long."""
        first, *rest = self.sizes
        if self.operations <= operations or (first == 1 and max(rest) < 64):
            return self
        if first == 1:
            rest[rest.index(max(rest))] = max(rest) // 64 * 32
        return self._replace(sizes=(max(first // 2, 1), *rest)).within(operations)


def _input(builder: MLGraphBuilder, name: str, data_type: str, *shape: int) -> MLOperand:
    return builder.input(name, data_type=data_type, shape=shape)


def _weights(builder: MLGraphBuilder, data_type: str, depth: int, *shape: int) -> MLOperand:
    """Scaled so that a sum of `depth` products stays near 1."""
    uniform = np.random.default_rng(shape).random(shape, np.float32)
    return builder.constant(((uniform - 0.5) * (3 / math.sqrt(depth))).astype(data_type))


def product(builder: MLGraphBuilder, data_type: str, batch: int, rows: int, columns: int, depth: int) -> MLOperand:
    sums = _input(builder, "x", data_type, batch, rows, depth) @ _weights(
        builder, data_type, depth, batch, depth, columns
    )
    return sums + _weights(builder, data_type, 1, columns)


def convolution(
    builder: MLGraphBuilder, data_type: str, images: int, height: int, width: int, inputs: int, outputs: int, taps: int
) -> MLOperand:
    """With channels last, which is how one convolution leaves them for the next."""
    side, x = math.isqrt(taps), _input(builder, "x", data_type, images, height, width, inputs)
    filters = _weights(builder, data_type, inputs * taps, outputs, inputs, side, side)
    bias = _weights(builder, data_type, 1, outputs)
    return builder.relu(builder.conv2d(x, filters, padding=[side // 2] * 4, input_layout="nhwc", bias=bias))


def depthwise_convolution(
    builder: MLGraphBuilder, data_type: str, images: int, height: int, width: int, channels: int, taps: int
) -> MLOperand:
    side, x = math.isqrt(taps), _input(builder, "x", data_type, images, height, width, channels)
    filters = _weights(builder, data_type, taps, channels, 1, side, side)
    return builder.conv2d(x, filters, padding=[side // 2] * 4, input_layout="nhwc", groups=channels)


def dot_product_attention(
    builder: MLGraphBuilder, data_type: str, heads: int, queries: int, keys: int, head_size: int
) -> MLOperand:
    counts = {"query": queries, "key": keys, "value": keys}
    operands = [_input(builder, name, data_type, 1, heads, count, head_size) for name, count in counts.items()]
    return builder.ext.attention(*operands)


def four_bit_product(builder: MLGraphBuilder, data_type: str, rows: int, columns: int, depth: int) -> MLOperand:
    codes = np.random.default_rng(0).integers(-8, 8, (columns, depth), np.int8).astype(ml_dtypes.int4)
    scales = _weights(builder, data_type, 16 * depth, columns, depth // nodes.BLOCK)
    zeros = builder.constant(np.zeros((columns, depth // nodes.BLOCK), ml_dtypes.int4))
    weights = builder.dequantize_linear(builder.constant(codes), scales, zeros)
    return builder.ext.matmul_low_precision(_input(builder, "x", data_type, rows, depth), weights.T)


def lstm(builder: MLGraphBuilder, data_type: str, steps: int, hidden: int, features: int, gates: int) -> MLOperand:
    weights = [_weights(builder, data_type, 4 * depth, 1, gates * hidden, depth) for depth in (features, hidden)]
    x = _input(builder, "x", data_type, steps, 1, features)
    return builder.lstm(x, weights[0], weights[1], steps, hidden)[0]


# Those of encoders and image models, with large batches and with none. The most telling come first.
PRODUCTS = [
    Probe(product, (1, 2048, 3072, 768)),
    Probe(product, (1, 128, 768, 3072)),
    Probe(convolution, (16, 28, 28, 128, 128), (9,)),
    Probe(product, (1, 128, 768, 768)),
    Probe(convolution, (1, 14, 14, 256, 256), (9,)),
    Probe(convolution, (16, 56, 56, 64, 256), (1,)),
    Probe(product, (1, 197, 3072, 768)),
    Probe(convolution, (1, 128, 128, 96, 32), (9,)),
    Probe(product, (1, 2048, 768, 3072)),
    Probe(convolution, (1, 28, 28, 128, 512), (1,)),
    Probe(convolution, (16, 7, 7, 512, 512), (9,)),
    Probe(convolution, (1, 7, 7, 960, 160), (1,)),
]
ATTENTION = [
    Probe(dot_product_attention, (192, 128, 128), (64,)),
    Probe(dot_product_attention, (12, 197, 197), (64,)),
    Probe(dot_product_attention, (16, 512, 512), (128,)),
    Probe(dot_product_attention, (12, 1500, 1500), (64,)),
    Probe(dot_product_attention, (12, 256, 256), (32,)),
]
PROMPTS = [Probe(four_bit_product, (512, 2048, 2048)), Probe(four_bit_product, (32, 4096, 2048))]
# Kernels that have no table in a profile, but hold more in each thread where there are more registers.
OTHERS = [
    Probe(four_bit_product, (1, 4096, 2048)),
    Probe(depthwise_convolution, (8, 56, 56, 144), (9,)),
    Probe(lstm, (100, 256, 64), (4,)),
    Probe(depthwise_convolution, (1, 56, 56, 96), (49,)),
    Probe(dot_product_attention, (32, 1, 1024), (128,)),
]


def unsplit(compiler: Compiler, target: Target, guards: Guards) -> Graph:
    """The graph with its attention recognised, and with each tiled product's sum left whole."""
    return compiler.specialised(target.with_profile(target.profile._replace(splits=(1,))), guards)


def tiled_products(graph: Graph) -> Iterator[nodes.Contract]:
    scores = all_scores(graph)
    return (node for node in graph.nodes if isinstance(node, nodes.Contract) and node.tile and node not in scores)


def of_model(graphs: Iterable[tuple[Compiler, Mapping[str, int]]], target: Target) -> list[Probe]:
    """Products and attention of the sizes at which some graphs ran: the few of each with the most work in all."""
    products: collections.Counter[Probe] = collections.Counter()
    attentions: collections.Counter[Probe] = collections.Counter()
    for compiler, sizes in graphs:
        try:
            graph = unsplit(compiler, target, guards := Guards(dict(sizes)))
        except TensorSizeError:  # it ran in slices
            continue
        for node in tiled_products(graph):
            batch, rows, columns, depth = (guards.hint(dims.product(extent)) for extent in node.extents)
            work, is_half = batch * rows * columns * depth, all(x.dtype is DataType.FLOAT16 for x in node.inputs)
            columns = min(columns, _MAX_ELEMENTS // max(depth, 1))
            rows = min(rows, _MAX_ELEMENTS // max(columns, depth, 1))
            batch = min(batch, _MAX_ELEMENTS // max(rows * columns, rows * depth, columns * depth, 1))
            probe = Probe(product, (batch, rows, columns, depth), (), _data_type(is_half))
            if isinstance(node, nodes.BlockContract) or weights_in_blocks(node):
                probe = probe._replace(make=four_bit_product, sizes=(rows, columns, depth))
            products[probe] += work
        for each in graph.nodes:
            if isinstance(each, nodes.Attention):
                problem = attention.Problem.of(each, next(products_behind(each.inputs[0]), None))
                heads, queries, keys = map(guards.hint, (problem.heads, problem.queries, problem.keys))
                work, size = heads * queries * keys * problem.width, (max(problem.depth, problem.width),)
                # numpy holds every score. Fewer keys leave the number of workgroups as it is.
                keys = min(keys, max(2 * _MAX_ELEMENTS // max(heads * queries, 1), 128))
                probe = Probe(dot_product_attention, (heads, queries, keys), size, _data_type(problem.is_float16))
                attentions[probe] += work
    return _most(products) + _most(attentions)


def _data_type(is_half: bool) -> str:
    return "float16" if is_half else "float32"


def _most(work: collections.Counter[Probe]) -> list[Probe]:
    return [probe for probe, amount in work.most_common(_MAX_MODEL_PROBES) if amount]
