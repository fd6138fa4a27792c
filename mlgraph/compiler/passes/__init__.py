"""Rewrites of a Graph. Each leaves the results the same, or more precise."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TypeAlias

from mlgraph.compiler.passes.attention import recognise_attention
from mlgraph.compiler.passes.blocks import keep_blocks
from mlgraph.compiler.passes.expand import expand
from mlgraph.compiler.passes.fold import fold
from mlgraph.compiler.passes.fuse_loops import fuse_loops
from mlgraph.compiler.passes.gelu import recognise_gelu
from mlgraph.compiler.passes.merge_products import merge_products
from mlgraph.compiler.passes.named_sizes import align_sizes, fix_unit_sizes
from mlgraph.compiler.passes.norm_products import move_norms_into_products
from mlgraph.compiler.passes.operands import read_operands_in_place
from mlgraph.compiler.passes.pack import pack_weights
from mlgraph.compiler.passes.scale_scores import scale_scores
from mlgraph.compiler.passes.simplify import simplify
from mlgraph.compiler.passes.split import split
from mlgraph.compiler.passes.subnormals import keep_subnormals
from mlgraph.compiler.passes.wide_indices import widen_indices
from mlgraph.ir import listing
from mlgraph.ir.graph import Graph
from mlgraph.ir.guards import Guards
from mlgraph.target import Target

Pass: TypeAlias = Callable[[Graph], Graph]


def canonicalise(graph: Graph, optimize: bool) -> Graph:
    """What is done once for all sizes, so that every variant shares the same packed weights."""
    if listing.is_wanted():
        listing.show("building", graph, is_changed=True)
    patterns: list[Pass] = [recognise_gelu, merge_products, read_operands_in_place] if optimize else []
    return _run(graph, [fold, simplify, *patterns, pack_weights, fold, simplify, keep_subnormals])


def specialise(graph: Graph, target: Target, guards: Guards, optimize: bool) -> Graph:
    """What depends on the device and on the sizes at hand. The result is ready for `fuse`."""

    def fitted(each: Callable[..., Graph]) -> Pass:
        return functools.partial(each, target=target, guards=guards)

    patterns = [fitted(recognise_attention), scale_scores, fitted(move_norms_into_products)] if optimize else []
    loops = [fitted(fuse_loops)] if optimize else []
    units, aligned, widened = (
        functools.partial(x, guards=guards) for x in (fix_unit_sizes, align_sizes, widen_indices)
    )
    return _run(graph, [units, *patterns, aligned, fitted(expand), *loops, fitted(split), keep_blocks, widened])


def _run(graph: Graph, passes: Iterable[Pass]) -> Graph:
    is_shown = listing.is_wanted()
    for each in passes:
        graph, before = each(graph), graph
        if is_shown:
            listing.show(getattr(each, "func", each).__name__, graph, is_changed=graph is not before)
    return graph
