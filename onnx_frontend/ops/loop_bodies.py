"""What can be told of a Loop or Scan from its nodes and attributes, before it is given any value."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from onnx_frontend.calls import OnnxCall
from onnx_frontend.model import Graph, Node, Value
from onnx_frontend.registry import handler_of

Item = TypeVar("Item")


class Body(NamedTuple):
    """A Loop's body takes a counter and a condition before its states, and gives a condition. A Scan's has neither."""

    graph: Graph
    states: int
    is_loop: bool

    @property
    def scan_outputs(self) -> Sequence[Value]:
        return self.graph.outputs[self.is_loop + self.states :]

    @property
    def carried(self) -> list[int]:
        """The states that may change. Converters pass weights and sizes to a body as states that it hands back."""
        return [k for k, (given, chain) in enumerate(self._chains()) if chain[-1] is not given]

    @property
    def node_count(self) -> int:
        return max(sum(1 for _ in self.graph.all_nodes()), 1)

    def without_lists(self) -> tuple[Body, list[int]]:
        """The body less the sequences that it only appends to, and their positions among the states.

        Their items become its last scan outputs. PyTorch exports a list that a loop fills as such a sequence.
        """
        graph, items = self.graph, {}
        uses = collections.Counter([*graph.outputs, *(value for node in graph.nodes for value in node.reads)])
        inserts = {node.outputs[0]: node.inputs for node in graph.nodes if node.kind == "SequenceInsert"}
        for k, (given, chain) in enumerate(self._chains() if self.is_loop else ()):
            match inserts.get(chain[-1]):
                case [sequence, Value() as item] if sequence is given and all(uses[x] == 1 for x in (given, *chain)):
                    items[k] = item
        inputs = omitted(graph.inputs, [2 * self.is_loop + k for k in items])
        outputs = [*omitted(graph.outputs, [self.is_loop + k for k in items]), *items.values()]
        return Body(Graph(inputs, outputs, graph.nodes), self.states - len(items), self.is_loop), list(items)

    def _chains(self) -> list[tuple[Value, list[Value]]]:
        """For each state, its input, and the names of its output back to the value that is not a mere Identity."""
        graph, chains = self.graph, []
        sources = {node.outputs[0]: node.inputs[0] for node in graph.nodes if node.kind == "Identity"}
        for k in range(self.states):
            chain = [graph.outputs[self.is_loop + k]]
            while source := sources.get(chain[-1]):
                chain.append(source)
            chains.append((graph.inputs[2 * self.is_loop + k], chain))
        return chains


def omitted(items: Sequence[Item], positions: Sequence[int]) -> list[Item]:
    return [item for k, item in enumerate(items) if k not in positions]


def with_lists(results: Sequence[Item], positions: Sequence[int], lists: Sequence[Item]) -> list[Item]:
    """The states and scan outputs of a body `without_lists`, with the lists back in their places."""
    merged = list(results[: len(results) - len(positions)])
    for position, filled in zip(positions, lists, strict=True):
        merged.insert(position, filled)
    return merged


def unchecked_body(node: Node) -> Body | None:
    """None if the body does not fit the node."""
    graph, scanned, is_loop = (
        node.attributes.get("body"),
        node.attributes.get("num_scan_inputs"),
        node.op_type == "Loop",
    )
    inputs = len(node.inputs) - (not is_loop and node.opset < 9)
    states = inputs - 2 if is_loop else inputs - scanned if isinstance(scanned, int) else -1
    if not isinstance(graph, Graph) or not 0 <= states <= min(len(node.outputs), inputs):
        return None
    fits = (len(graph.inputs), len(graph.outputs)) == (inputs, len(node.outputs) + is_loop)
    return Body(graph, states, is_loop) if fits else None


def body_of(call: OnnxCall) -> Body:
    graph, node = call.attribute("body"), call.node.whole
    scanned = "" if node.op_type == "Loop" else f", of which {call.attribute('num_scan_inputs')} are scanned,"
    return unchecked_body(node) or call.fail(
        f"it has {len(node.inputs)} inputs{scanned} and {len(node.outputs)} outputs, "
        f"which do not fit its body's {len(graph.inputs)} and {len(graph.outputs)}"
    )


def may_suit_device(body: Body) -> bool:
    """False if the body is sure to need the host: it carries a sequence, loops, or has a size that depends on data."""
    graph = body.graph
    if any(x.declared and (x.declared.is_sequence or x.declared.is_optional) for x in graph.inputs):
        return False
    handlers = (handler_of(node) for node in graph.needed_for(graph.outputs))
    return all(handler is None or handler.kind == "translation" for handler in handlers)


def declared_rank(value: Value) -> int:
    """A body may declare its counter and its condition as scalars, or as vectors of one."""
    return len(value.declared.shape or ()) if value.declared else 0


def scan_layout(call: OnnxCall, side: str, count: int) -> list[tuple[int, int]]:
    """For each scan "input" or "output", its axis and whether it goes backwards."""

    def listed(name: str) -> list[int]:
        items: list[int] = call.attribute(name, [0] * count)
        call.require(len(items) == count, f"{name} has {len(items)} items, but must have {count}")
        return items

    directions = "directions" if call.opset < 9 else f"scan_{side}_directions"
    return list(zip(listed(f"scan_{side}_axes"), listed(directions), strict=True))
