"""Graphs of nodes: walking and rewriting them. Nothing here recurses, so depth is no limit."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Mapping

from mlgraph.ir.nodes import Carry, Node, Repeat, Step, originating


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The roots and all that they depend on, inputs first, stopping short of `known` nodes."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(node.inputs))
    return order


def loop_bodies(order: Iterable[Node]) -> dict[Node, Step]:
    """For each node inside a loop, the Step that opens the loop."""
    inside: dict[Node, Step] = {}
    for node in order:
        if isinstance(node, Step):
            inside[node] = node
        elif (
            inside and not isinstance(node, Repeat) and (step := next(filter(None, map(inside.get, node.inputs)), None))
        ):
            inside[node] = step
    return inside


class Graph:
    """Named outputs and `effects`, the Writes to its inputs, and through them every node that matters."""

    def __init__(self, outputs: Mapping[str, Node], effects: Iterable[Node] = ()) -> None:
        self.outputs = dict(outputs)
        self.effects = tuple(effects)
        self.nodes = walk([*self.effects, *self.outputs.values()])

    @functools.cached_property
    def users(self) -> dict[Node, list[Node | None]]:
        """Each node's distinct consumers. None stands for being an output."""
        users: dict[Node, list[Node | None]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in dict.fromkeys(node.inputs):
                users[source].append(node)
        for node in self.outputs.values():
            users[node].append(None)
        return users

    def rewrite(self, rule: Callable[[Node, Node], Node | None]) -> Graph:
        """Replace each node, inputs first, by `rule(node, original)`, unless that is None.

        `node` is `original` with its inputs already replaced.
        """
        replaced: dict[Node, Node] = {}
        for original in self.nodes:
            inputs = tuple(map(replaced.__getitem__, original.inputs))
            with originating(*original.origins):
                node = original if inputs == original.inputs else original.evolve(inputs=inputs)
                replaced[original] = rule(node, original) or node
        outputs = {name: replaced[node] for name, node in self.outputs.items()}
        effects = tuple(replaced[node] for node in self.effects)
        return self if (outputs, effects) == (self.outputs, self.effects) else Graph(outputs, effects)


def loops_are_closed(graph: Graph) -> bool:
    """Whether each loop's values reach the rest of the graph only through its Repeats."""
    inside = loop_bodies(graph.nodes)
    return not loops_nest(inside) and not any(None in graph.users[node] or node in graph.effects for node in inside)


def loops_nest(inside: Mapping[Node, Step]) -> bool:
    """Whether one of these bodies starts a loop, or reads from another body."""
    return any(
        isinstance(node, Carry) or any(inside.get(source, step) is not step for source in node.inputs)
        for node, step in inside.items()
    )
