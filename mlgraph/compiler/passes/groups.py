"""The outcome of fusion: which nodes share a kernel, and how their results lie in memory."""

from __future__ import annotations

from attrs import define, field, frozen

from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract, Node, Reduce
from mlgraph.ir.views import Index, View
from mlgraph.target import Target

# A reduction of at most this many elements is written out in line, like a Map.
MAX_UNROLLED = 32


@frozen
class Stored:
    """Where a node's elements are: in the buffer of `holder`, as `dtype`, in the row-major order of a frame.

    A frame is an invertible view, from the node's own axes to the space in which its kernel iterates. So a
    convolution's result stays channels-last through any transposes around it.
    """

    holder: Node
    dtype: DataType
    frame: View

    def offset(self, index: Index) -> Dim:
        return views.flatten(self.frame.at(index), self.frame.source)

    @property
    def nbytes(self) -> Dim:
        return self.dtype.byte_length(dims.product(self.frame.shape))


@define(eq=False)
class Group:
    """One kernel: `root`, which is stored, and the `members` that are computed on the way to it.

    The `anchor` decides the kind of kernel; with none, it works element by element. `row_statistics` are
    reductions whose results are broadcast back along their rows. `scores` is the product inside an Attention.
    """

    root: Node
    members: set[Node] = field(factory=set)
    anchor: Node | None = None
    frame: View | None = None
    row_statistics: list[Reduce] = field(factory=list)
    scores: Contract | None = None

    @property
    def space(self) -> Shape:
        return self.root.shape if self.frame is None else self.frame.source

    def root_index(self, index: Index) -> Index:
        return index if self.frame is None else self.frame.inverted().at(index)


def reduced_length(node: Reduce) -> Dim:
    return dims.product(node.inputs[0].shape[axis] for axis in node.axes)


def is_unrolled(node: Node) -> bool:
    return isinstance(node, Reduce) and isinstance(length := reduced_length(node), int) and length <= MAX_UNROLLED


def shard_count(nbytes: Dim, target: Target, guards: Guards) -> int:
    if guards.decide(nbytes <= target.shard_bytes):
        return 1
    return guards.fix(dims.ceil_div(nbytes, target.shard_bytes))
