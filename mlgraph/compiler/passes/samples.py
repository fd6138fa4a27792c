"""Ensures that an input image which is sampled all over, at positions that are data, is read with its channels last.

A sample then loads whole cache lines of channels, wherever it falls, and not a line for each channel.
"""

from __future__ import annotations

from mlgraph.compiler.schedule import transpose
from mlgraph.ir import build, dims
from mlgraph.ir.graph import Graph, walk
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Gather, Input, Node
from mlgraph.target import Target


def sample_channels_last(graph: Graph, target: Target, guards: Guards) -> Graph:
    def rule(node: Node, _: Node) -> Node | None:
        if not isinstance(node, Gather) or not isinstance(image := node.inputs[0], Input):
            return None
        swept = [axis for axis, index in enumerate(node.lookup) if index is not None and dims.variables(index)]
        if not swept or node.lookup[(axis := swept[-1]) + 1 :].count(None) < 2:
            return None
        if not any(isinstance(x, Input) for x in walk(node.inputs[1:])):
            return None  # a resize reads its image in order
        if not transpose.repays_samples(image.shape[axis], image.count, node.count, target, guards):
            return None
        stored = build.materialize(build.move_axis(image, axis, -1))
        return node.evolve(inputs=(build.move_axis(stored, -1, axis), *node.inputs[1:]))

    return graph.rewrite(rule)
