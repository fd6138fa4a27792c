"""Facts about nodes that follow from their inputs, gathered in one forward sweep for fusion to consult."""

from __future__ import annotations

from mlgraph.compiler.groups import is_unrolled
from mlgraph.ir import nodes
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Map, Node, Reindex

_CHEAP = frozenset(
    {"cast", "narrow", "bitcast", "neg", "add", "sub", "mul", "where", "bit_and", "bit_or", "bit_xor"}
    | {"shift_left", "shift_right", "equal", "not_equal", "lesser", "lesser_or_equal"}
)


class Traits:
    def __init__(self, graph: Graph) -> None:
        # Depends on no input.
        self.constant: set[Node] = set()
        # So cheap that it is better computed again by each reader than stored: dequantising, a bias on a slice.
        self.light: set[Node] = set()
        # A reduction, or arithmetic on reductions and constants.
        self.statistic: set[Node] = set()
        # A loop's step or a little arithmetic on it, and the slices of tensors that these pick out.
        self.counter: set[Node] = set()
        self.slot: set[Node] = set()
        # A product or a long reduction, and the elementwise steps that can be the end of its kernel.
        self.anchored: set[Node] = set()
        # The last steps of a kernel that must run anyway, where one more Map is free.
        epilogue: set[Node] = set()
        # For light arithmetic on integers, such as wrapping and clamping positions, the one tensor that it starts from.
        starts: dict[Node, Node] = {}

        for node in graph.nodes:
            varying = [x for x in dict.fromkeys(node.inputs) if x not in self.constant]
            if not varying and not isinstance(node, nodes.Input | nodes.Carry):
                self.constant.add(node)
            if isinstance(node, nodes.Step) or self._follows_counter(node):
                self.counter.add(node)
            elif isinstance(node, nodes.Gather) and self.counter.issuperset(node.inputs[1:]):
                self.slot.add(node)
            continues = any(x in epilogue and len(graph.users[x]) == 1 for x in varying)
            is_cheap = isinstance(node, Map) and node.function in _CHEAP and len(varying) <= 1
            if _is_on_positions(node) and not continues and len(own := {starts.get(x, x) for x in varying}) == 1:
                is_cheap, starts[node] = True, own.pop()
            if ((is_cheap or self._is_centred(node)) and not continues) or self._is_look_up(node):
                self.light.add(node)
            elif node.inputs and (not isinstance(node, Reindex) or (continues and node.view.inverse is not None)):
                epilogue.add(node)
            follows = isinstance(node, Map) or (isinstance(node, Reindex) and node.view.inverse is not None)
            is_anchor = isinstance(node, nodes.Contract | nodes.Attention | nodes.Reduce) and not is_unrolled(node)
            if is_anchor or (follows and any(x in self.anchored and len(graph.users[x]) == 1 for x in varying)):
                self.anchored.add(node)
            if isinstance(node, nodes.Reduce) or (follows and varying and self.statistic.issuperset(varying)):
                self.statistic.add(node)

    def _follows_counter(self, node: Node) -> bool:
        is_scalar = isinstance(node, Map) and node.rank == 0 and node.function in ("add", "bit_and")
        if not is_scalar and not isinstance(node, Reindex):
            return False
        return node.inputs[0] in self.counter and all(isinstance(x, nodes.Fill) for x in node.inputs[1:])

    def _is_centred(self, node: Node) -> bool:
        """Whether the node is a tensor less its mean, which both the variance and the result of a norm read."""
        if not isinstance(node, Map) or node.function != "sub" or not isinstance(mean := node.inputs[1], Reindex):
            return False
        return mean.inputs[0] in self.statistic

    def _is_look_up(self, node: Node) -> bool:
        """Whether the node gathers from a constant no larger than itself, such as a table of codes' values."""
        is_from_constant = isinstance(node, nodes.Gather) and node.inputs[0] in self.constant
        return is_from_constant and (node.count >= node.inputs[0].count) is True


def _is_on_positions(node: Node) -> bool:
    if not isinstance(node, Map) or (node.function not in _CHEAP and node.function not in ("min", "max")):
        return False
    return not node.inputs[-1].dtype.is_float
