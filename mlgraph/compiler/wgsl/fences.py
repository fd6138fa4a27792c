"""Which of a kernel's floats must be hidden from the driver, so that it rounds where the graph does.

WGSL lets a driver treat floats as real numbers. It may regroup (a + b) + (-b) as a, turn x * 1e30 * 1e-30 into x, or
fuse a * b - floor(a * b) into something negative. It cannot do so across `Shader.fence`, which costs one integer
instruction. So a result is fenced wherever more arithmetic reads it.

The inner loops of products are spared that cost. Their terms are added in no promised order, and the arithmetic that
decodes their weights or scales their logits may fuse. There, only a sum that is added to again is fenced.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from mlgraph.ir import nodes
from mlgraph.ir.functions import GRADUAL
from mlgraph.ir.nodes import Map, Node
from mlgraph.ir.reductions import is_product, multiplication

_ADDITIVE = {"add", "sub", "neg"}
# The functions whose code begins, and those whose code ends, in arithmetic. The others test or choose bits there.
_BEGINS_IN_ARITHMETIC = {"add", "sub", "mul", "div", "expm1", "log1p"}
_ENDS_IN_ARITHMETIC = _ADDITIVE | {"mul", "sigmoid", "softplus", "gelu", "convert"}
# What a driver sees through.
_TRANSPARENT = {"abs", "where", "narrow", "cast", "convert", "bitcast", "view"}


def fenced(members: Collection[Node]) -> set[Node]:
    """Those of a kernel's nodes whose values need a fence."""
    readers = [x for x in members if x.dtype.is_float and _function(x) in _BEGINS_IN_ARITHMETIC]
    readers = [x for x in readers if not is_product(x)]
    spared = _inner_loops(members) if readers else set()

    def read_by(some: Iterable[Node], functions: Collection[str]) -> set[Node]:
        seen = _upstream((x for node in some for x in node.inputs), members, _TRANSPARENT)
        return {x for x in seen if x.dtype.is_float and _function(x) in functions}

    strict = read_by((x for x in readers if x not in spared), _ENDS_IN_ARITHMETIC)
    return strict | read_by((x for x in readers if x in spared and _function(x) in _ADDITIVE), _ADDITIVE)


def _function(node: Node) -> str:
    """What the driver sees the node do."""
    match node:
        case Map(function="cast", inputs=(Map() as source,)) if node.dtype.is_float and not source.dtype.is_float:
            return "convert"  # if the integer is a test's 0 or 1, a product with it becomes a choice, and inf * 0 is 0
        case Map():
            return GRADUAL.get(node.function, node.function)
        case nodes.Reduce() | nodes.Scan() | nodes.SegmentReduce():
            return node.combiner
        case nodes.Contract() | nodes.Attention():
            return "add"
        case nodes.Concat():  # it may put a value beside its negation, for a reduction to add up
            return "neg"
        case nodes.Reindex() | nodes.Gather() | nodes.Materialize():
            return "view"
    return ""


def _inner_loops(members: Collection[Node]) -> set[Node]:
    """The multiplications of products, what decodes their operands from integers, and an attention's logits."""
    products = [node for node in members if is_product(node)]
    spared = {term for node in products if (term := multiplication(node))}
    spared |= _upstream((x.inputs[0] for x in products if isinstance(x, nodes.Attention)), members)
    operands = _upstream((x for node in products for x in node.inputs), members)
    decoded: set[Node] = {x for x in operands if isinstance(x, Map) and not x.inputs[-1].dtype.is_float}
    while more := {x for x in operands - decoded if not decoded.isdisjoint(x.inputs)}:
        decoded |= more
    return spared | decoded


def _upstream(starts: Iterable[Node], members: Collection[Node], through: Collection[str] | None = None) -> set[Node]:
    """The members among `starts` and behind them, looking only `through` some functions if those are given."""
    found, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) in members and node not in found:
            found.add(node)
            if through is None or _function(node) in through:
                pending += node.inputs
    return found
