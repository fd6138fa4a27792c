"""The outcome of fusion: which nodes share a kernel, and how their results lie in memory."""

from __future__ import annotations

from attrs import define, field, frozen

from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.guards import Guards
from mlgraph.ir.nodes import Contract, Node, Reduce, Scan, Write
from mlgraph.ir.reductions import is_product
from mlgraph.ir.views import Index, View
from mlgraph.target import Target

# A reduction of at most this many elements is written out in line, like a Map.
MAX_UNROLLED = 32
# What is computed in line is cut where it grows this deep, or is read in this many ways.
MAX_DEPTH = 48
MAX_COPIES = 8
# Each view of a view multiplies the size of an index expression, so a long chain of them is cut too.
MAX_INDEX_WEIGHT = 2000


@frozen
class Stored:
    """Where a node's elements are: in the buffer of `holder`, as `dtype`, in the row-major order of a layout.

    A layout is an invertible view, from the node's own axes to the space in which its kernel iterates. So a
    convolution's result stays channels-last through any transposes around it.
    """

    holder: Node
    dtype: DataType
    layout: View

    def offset(self, index: Index) -> Dim:
        return views.flatten(self.layout.at(index), self.layout.source)

    @property
    def nbytes(self) -> Dim:
        return self.dtype.byte_length(dims.product(self.layout.shape))


@define(eq=False)
class Group:
    """One kernel: `root`, which is stored, and the `members` that are computed on the way to it.

    The `anchor` decides the kind of kernel; with none, it works element by element. `siblings` are
    more products over the same terms as an anchor that is a Reduce. `row_statistics` are reductions whose
    results are broadcast back along their rows. `scores` is the product inside an Attention.
    `also_stored` are members that other kernels need too, each with the view from the root to it.
    `cache_writes` are not members, but their updates are. An attention makes them, and then loads from their targets.
    """

    root: Node
    members: set[Node] = field(factory=set)
    anchor: Node | None = None
    layout: View | None = None
    siblings: list[Reduce] = field(factory=list)
    row_statistics: list[Reduce] = field(factory=list)
    scores: Contract | None = None
    also_stored: dict[Node, View] = field(factory=dict)
    cache_writes: list[Write] = field(factory=list)

    @property
    def outputs(self) -> list[Node]:
        return [self.root, *self.also_stored]

    @property
    def sources(self) -> set[Node]:
        """The stored nodes that it reads."""
        return {x for node in (*self.members, *self.cache_writes) for x in node.inputs} - self.members

    @property
    def reductions(self) -> list[Reduce]:
        return self.row_statistics or [node for node in [self.anchor, *self.siblings] if isinstance(node, Reduce)]

    @property
    def space(self) -> Shape:
        return self.root.shape if self.layout is None else self.layout.source

    def index_in(self, output: Node, index: Index) -> Index:
        """From the group's own space to the axes of one of its outputs."""
        index = index if self.layout is None else self.layout.inverted().at(index)
        return index if output is self.root else self.also_stored[output].at(index)


def reduced_length(node: Reduce) -> Dim:
    return dims.product(node.reduced_shape)


def is_unrolled(node: Node) -> bool:
    return isinstance(node, Reduce) and isinstance(length := reduced_length(node), int) and length <= MAX_UNROLLED


def reduces_in_quads(node: Reduce) -> bool:
    """Whether a thread may compute four neighbouring results, as it does for a vector times a matrix."""
    return is_product(node) and dims.alignment(dims.product(node.shape[-1:])) % 4 == 0


def scans_in_quads(node: Scan) -> bool:
    """Whether a thread stores four neighbouring results. A lone line may run on into its buffer's padding."""
    return node.count == node.shape[node.axis] or dims.alignment(node.shape[-1]) % 4 == 0


def shard_count(nbytes: Dim, target: Target, guards: Guards) -> int:
    if guards.decide(nbytes <= target.shard_bytes):
        return 1
    return guards.fix(dims.ceil_div(nbytes, target.shard_bytes))
