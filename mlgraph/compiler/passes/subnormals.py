"""Keeps a subnormal epsilon from being flushed to zero on its way to a division, a logarithm, a root or a power.

Most GPUs flush subnormals, which would make x / (x + 1e-40) NaN at 0. The functions of `GRADUAL` do not, but take
several times as many instructions. So they replace only the nodes between a possible epsilon and such a use of it.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from mlgraph.ir import build, interpreter, nodes
from mlgraph.ir.dtypes import Array, DataType
from mlgraph.ir.functions import GRADUAL
from mlgraph.ir.graph import Graph
from mlgraph.ir.nodes import Fill, Map, Node, Reduce, unviewed

_LEAST_NORMAL = 2.0**-126
# From this size up, a constant's sum with any number is zero or normal.
_ABSORBING = 2.0**-102
# Scaled by this, subnormals are normal.
_RAISE = 2.0**64
# A larger constant holds weights, and is not read.
_MAX_CONSTANT = 1 << 20

# For each function that makes much of the difference between zero and a subnormal, which operand that is.
_SENSITIVE = {"div": 1, "rem": 1, "log": 0, "sqrt": 0, "pow": 0}
_KEEP_SIZE = {"neg", "abs", "cast", "narrow"}
_GUARDS = {"add", "sub", "max", "min", "where"}
_GRADUAL_NAMES = {plain: name for name, plain in GRADUAL.items()}


def keep_subnormals(graph: Graph) -> Graph:
    uses = [x for x in graph.nodes if isinstance(x, Map) and x.dtype.is_float and x.function in _SENSITIVE]
    tiny = _carriers(graph, {use.inputs[_SENSITIVE[use.function]] for use in uses})
    if not tiny:
        return graph
    uses = [use for use in uses if use.inputs[_SENSITIVE[use.function]] in tiny]
    # Over a subnormal divisor, a subnormal dividend counts too.
    changed = tiny | _carriers(graph, {use.inputs[0] for use in uses if use.function == "div"}) | set(uses)

    def rule(node: Node, original: Node) -> Node | None:
        if original not in changed:
            return None
        if isinstance(node, Map) and node.function in _GRADUAL_NAMES:
            return node.evolve(function=_GRADUAL_NAMES[node.function])
        return _gradual_reduce(node) if isinstance(node, Reduce) else None

    return graph.rewrite(rule)


def _carriers(graph: Graph, ends: Collection[Node]) -> set[Node]:
    """The nodes through which a possible epsilon reaches any of `ends`."""
    behind = set(ends)
    for node in reversed(graph.nodes):
        if node in behind:
            behind.update(_carried(node))
    tiny: set[Node] = set()
    for node in filter(behind.__contains__, graph.nodes):
        tiny.update(_fed_epsilons(node, node in ends))
        if _holds_subnormals(node) or not tiny.isdisjoint(_carried(node)):
            tiny.add(node)
    return tiny


def _carried(node: Node) -> tuple[Node, ...]:
    """The inputs that, by being subnormal, may make the node so."""
    match node:
        case _ if not node.dtype.is_float:
            return ()
        case Map(function="add" | "sub") if any(abs(x) >= _ABSORBING for x in _numbers(node)):
            return ()
        case Map(function="max") if any(x >= _LEAST_NORMAL for x in _numbers(node)):
            return ()
        case Map(function="mul") if node.inputs[0] is node.inputs[1]:
            return ()
        case Map(function="cast") if node.dtype is DataType.FLOAT16:
            return ()
        case Map(function="div"):
            return node.inputs[:1]
        case Map() if node.function in {"mul", "relu", *_KEEP_SIZE, *_GUARDS}:
            return node.inputs
        case Reduce(combiner="add" | "max" | "min"):
            return node.inputs
        case nodes.Reindex() | nodes.Gather() | nodes.Concat() | nodes.Materialize():
            return node.inputs
    return ()


def _numbers(node: Node) -> list[float]:
    return [x.scalar.value.item() for x in node.inputs if isinstance(x, Fill)]


def _holds_subnormals(node: Node) -> bool:
    match node:
        case Fill() if node.dtype.is_float:
            return _has_subnormals(node.scalar.value)
        case nodes.Reindex() if node.padding is not None and node.dtype.is_float:
            return _has_subnormals(node.padding.value)
        case nodes.Constant() | nodes.Folded() if node.dtype is DataType.FLOAT32:
            return (node.count <= _MAX_CONSTANT) is True and _has_subnormals(interpreter.run([node])[0])
    return False


def _fed_epsilons(node: Node, is_end: bool) -> list[Node]:
    """The inputs that the node uses as it would an epsilon, with the nodes on their way to it.

    An input's values are unknown. One number is taken for an epsilon wherever it is added or chosen. A whole tensor
    is only if, as the last step, it is added to other data or bounds it from below.
    """
    if not isinstance(node, Map) or node.function not in _GUARDS:
        return []
    may_be_tensor = is_end and node.function in ("add", "max") and not any(map(_is_constant, node.inputs))
    found = []
    for path in map(_path_back, _carried(node)):
        if isinstance(path[-1], nodes.Input) and path[-1].dtype is DataType.FLOAT32:
            is_as_fed = all(x.function in _KEEP_SIZE for x in path if isinstance(x, Map))
            if any(x.count == 1 for x in path) or (may_be_tensor and is_as_fed):
                found += path
    return found


def _path_back(node: Node) -> list[Node]:
    """The node, and those before it for as long as each is a view of one other, or that one scaled by a number."""
    path = [node]
    while not isinstance(path[-1], Reduce):
        sources = [x for x in _carried(path[-1]) if x.dtype.is_float and not isinstance(x, Fill)]
        if len(sources) != 1:
            break
        path += sources
    return path


def _is_constant(node: Node) -> bool:
    return isinstance(unviewed(node), Fill | nodes.Constant | nodes.Folded)


def _has_subnormals(values: Array) -> bool:
    sizes = np.abs(values)
    return bool(((sizes > 0) & (sizes < _LEAST_NORMAL)).any())


def _gradual_reduce(node: Reduce) -> Node:
    """Reduce the small terms a second time, scaled into the normal range."""

    def small(terms: Node) -> Node:
        raised = build.reduce(node.combiner, build.apply("gradual_mul", terms, _RAISE), node.axes)
        return build.apply("gradual_mul", raised, 1 / _RAISE)

    def is_small(values: Node) -> Node:
        return build.apply("lesser", build.apply("abs", values), _ABSORBING)

    (x,) = node.inputs
    if node.combiner != "add":
        return build.where(is_small(node), small(x), node)
    large = build.reduce("add", build.where(is_small(x), 0, x), node.axes)
    return build.apply("gradual_add", large, small(build.where(is_small(x), x, 0)))
