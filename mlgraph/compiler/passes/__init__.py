"""Rewrites of a Graph, one a file. Each leaves the results the same, or more precise."""

from __future__ import annotations

from mlgraph.compiler.passes.attention import recognise_attention
from mlgraph.compiler.passes.expand import expand
from mlgraph.compiler.passes.fold import fold
from mlgraph.compiler.passes.pack import merge_products, pack_weights
from mlgraph.compiler.passes.simplify import recognise_gelu, simplify
from mlgraph.compiler.passes.split import split
from mlgraph.compiler.passes.subnormals import keep_subnormals
from mlgraph.compiler.passes.wide_indices import widen_indices
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.target import Target


def canonicalise(graph: Graph, optimize: bool) -> Graph:
    """What is done once for all sizes, so that every variant shares the same packed weights."""
    graph = simplify(fold(graph))
    if optimize:
        graph = merge_products(recognise_gelu(graph))
    return keep_subnormals(simplify(fold(pack_weights(graph))))


def specialise(graph: Graph, target: Target, guards: Guards, optimize: bool) -> Graph:
    """What depends on the device and on the sizes at hand. The result is ready for `fuse`."""
    if optimize:
        graph = recognise_attention(graph, target, guards)
    return widen_indices(split(expand(graph, target, guards), target, guards), guards)
