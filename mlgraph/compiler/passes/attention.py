"""Recognises a softmax that is multiplied by values, so that the scores never exist as a tensor."""

from __future__ import annotations

from collections.abc import Iterator

from mlgraph.compiler.passes.key_ranges import key_ranges, keys_left, only_relabels
from mlgraph.compiler.schedule import attention
from mlgraph.ir import build, dims, nodes, reductions
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import Graph, walk
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract, Map, Node
from mlgraph.target import Target


def recognise_attention(graph: Graph, target: Target, guards: Guards) -> Graph:
    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node, Contract) or not node.dtype.is_float:
            return None
        _, _, columns, depth = node.extents
        if (
            len(columns) != 1
            or len(depth) != 1
            or (found := _logits(node.inputs[0], original.inputs[0], graph)) is None
        ):
            return None
        logits, nan_is_zero = found
        if not isinstance(columns[0], int):
            return None
        scores = next(products_behind(logits), None)
        # Scores that the graph holds as float16 are as coarse as float16 weights, even if its softmax is float32.
        if scores and scores.dtype is DataType.FLOAT16:
            node = node.evolve(inputs=(node.inputs[0], _before_widening(node.inputs[1])))
        problem = attention.Problem.of(node, scores)
        if not attention.is_worth_fusing(problem, target, guards):
            return None
        inputs = [build.reshape(logits, node.inputs[0].shape), node.inputs[1]]
        with nodes.replacing([*walk([node.inputs[0]], {logits}), node]):
            if (is_left := keys_left(logits)) and attention.is_worth_skipping_keys(problem, target, guards):
                inputs += [build.reshape(x, inputs[0].shape[:-1]) for x in key_ranges(logits, is_left)]
            parts = 1 if nan_is_zero else attention.parts_of_keys(problem, target, guards)
            whole = nodes.Attention(node.dtype, node.shape, tuple(inputs), nan_is_zero, 1)
            return whole if parts == 1 else _in_parts(whole, parts)

    return graph.rewrite(rule)


def _before_widening(x: Node) -> Node:
    """The same values as float16, if they were just cast from it."""
    if isinstance(x, nodes.Reindex) and x.padding is None:
        source = _before_widening(x.inputs[0])
        return x.evolve(dtype=source.dtype, inputs=(source,))
    is_widened = isinstance(x, Map) and x.function == "cast" and x.inputs[0].dtype is DataType.FLOAT16
    return x.inputs[0] if is_widened else x


def _in_parts(node: nodes.Attention, parts: int) -> Node:
    """Put the parts' sums on one scale, and add them."""
    *rows, width = node.shape
    padded, axis = 4 * dims.ceil_div(width, 4), len(rows)
    partial = node.evolve(dtype=node.dtype.wide, shape=(*rows, parts, padded + 4), parts=parts)
    peaks, totals = (build.narrow(partial, -1, padded + k, 1) for k in range(2))
    fades = build.apply("exp", build.apply("sub", peaks, build.reduce("max", peaks, [axis], keep=True)))
    shares = build.apply("div", fades, build.reduce("add", build.apply("mul", fades, totals), [axis], keep=True))
    sums = build.reduce("add", build.apply("mul", build.narrow(partial, -1, 0, width), shares), [axis])
    return build.relabel(sums, node.dtype)


def all_scores(graph: Graph) -> set[Node]:
    """The products that may fuse with an Attention."""
    return {x for node in graph.nodes if isinstance(node, nodes.Attention) for x in products_behind(node.inputs[0])}


def products_behind(logits: Node) -> Iterator[Contract]:
    """The products of a head's depth that have an element for each logit."""
    pending, seen = [logits], set()
    while pending:
        if (node := pending.pop()) in seen or node.count != logits.count or not node.dtype.is_float:
            continue
        seen.add(node)
        if isinstance(node, nodes.Map | nodes.Reindex):
            pending += reversed(node.inputs)
        elif isinstance(node, Contract):
            depth = dims.product(node.extents[3])
            if isinstance(depth, int) and depth <= attention.MAX_HEAD_SIZE:
                yield node


def _logits(weights: Node, original: Node, graph: Graph) -> tuple[Node, bool] | None:
    """What `weights` is the softmax of, if nothing else needs it, and whether NaN is replaced by 0 on the way."""
    nan_is_zero, expected_users = False, 1
    while len(graph.users[original]) == expected_users:
        expected_users = 1
        if only_relabels(weights):
            passes = True
        elif not isinstance(weights, Map):
            return None
        elif weights.function == "where":
            inner = weights.inputs[2]
            passes = nan_is_zero = inner.dtype.is_float and weights is build.where(
                build.apply("is_nan", inner), 0, inner
            )
            expected_users = 2
        elif weights.function == "div":
            x: Node = weights
            for _ in ("div", "exp", "sub"):
                x = x.inputs[0] if x.inputs else x
            is_alike = x.shape == weights.shape and x.dtype.is_float
            return (x, nan_is_zero) if is_alike and reductions.softmax(x, [x.rank - 1]) is weights else None
        else:
            passes = False
        if not passes:
            return None
        weights, original = weights.inputs[-1], original.inputs[-1]
    return None
