"""The primitives. Make them with `mlgraph.ir.build`, which works out shapes and skips needless ones.

Nodes are immutable and interned: making the same node twice gives one object, so common subexpressions merge and
identity is equality. A float16 node may be held at float32 precision; only an explicit cast is sure to round.
"""

from __future__ import annotations

import contextvars
import functools
import weakref
from collections.abc import Iterable
from typing import Any, Literal, Self, TypeAlias

import attrs
import numpy as np
from attrs import field, frozen

from mlgraph.ir import dims
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.views import View
from mlgraph.ir.weights import Weights

Combiner: TypeAlias = Literal["add", "mul", "max", "min"]
# An index into a tensor, where each None is filled in from the next tensor of positions.
Lookup: TypeAlias = tuple[Dim | None, ...]
# How many neighbours along a product's depth share a scale.
BLOCK = 32

_origins: contextvars.ContextVar[tuple[str, ...]] = contextvars.ContextVar("origins", default=())
_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()


class originating:  # a class, since passes enter one for every node and a generator costs three times as much
    """Credit the nodes made inside to some operators, for profiles and printed shaders."""

    def __init__(self, *origins: str) -> None:
        self._origins = origins

    def __enter__(self) -> None:
        self._token = _origins.set(self._origins)

    def __exit__(self, *_: object) -> None:
        _origins.reset(self._token)


def replacing(nodes: Iterable[Node]) -> originating:
    """Credit the nodes made inside to all the operators that made these."""
    return originating(*dict.fromkeys(origin for node in nodes for origin in node.origins))


@functools.cache
def _field_names(cls: type) -> list[str]:
    return [attribute.name for attribute in attrs.fields(cls) if attribute.init]


class _Interning(type):
    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        return _interned.get(key) or _interned.setdefault(key, super().__call__(*fields))


@frozen
class Scalar:
    """A number, kept as bits so that NaN equals itself and 0.0 differs from -0.0."""

    dtype: DataType
    bits: bytes

    @classmethod
    def of(cls, value: Any, dtype: DataType) -> Self:
        with np.errstate(over="ignore"):
            return cls(dtype, np.array(value, dtype.working).tobytes())

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype.working)[0]


@frozen(eq=False, repr=False)
class Node(metaclass=_Interning):
    dtype: DataType
    shape: Shape
    inputs: tuple[Node, ...]
    origins: tuple[str, ...] = field(init=False, factory=_origins.get)

    @property
    def origin(self) -> str:
        return ", ".join(self.origins)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Dim:
        return dims.product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @property
    def fields(self) -> list[Any]:
        """The arguments that make the node."""
        return [getattr(self, name) for name in _field_names(type(self))]

    @property
    def settings(self) -> tuple[Any, ...]:
        """Everything that defines the node except its inputs."""
        return (
            type(self),
            *(getattr(self, name) for name in _field_names(type(self)) if name not in ("inputs", "owner")),
        )

    def evolve(self, **changes: Any) -> Self:
        return type(self)(
            *(changes[name] if name in changes else getattr(self, name) for name in _field_names(type(self)))
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}{list(self.shape)})"


@frozen(eq=False, repr=False)
class Input(Node):
    """A tensor given to each run. `owner` keeps the inputs of different graphs apart."""

    name: str
    owner: object


@frozen(eq=False, repr=False)
class Constant(Node):
    weights: Weights


@frozen(eq=False, repr=False)
class Folded(Node):
    """A constant that is computed from other constants when it is uploaded, so the host keeps no copy."""

    expression: Node


@frozen(eq=False, repr=False)
class Fill(Node):
    """Every element is the same number."""

    scalar: Scalar


@frozen(eq=False, repr=False)
class Iota(Node):
    """Every element is an expression of its own index and of sizes, wrapped to int32 or int64."""

    expression: Dim


@frozen(eq=False, repr=False)
class Map(Node):
    """One of `mlgraph.ir.functions`, applied element by element to inputs of the node's own shape."""

    function: str


@frozen(eq=False, repr=False)
class Reindex(Node):
    """The input seen through a view, with `padding` where the view is not valid."""

    view: View
    padding: Scalar | None


@frozen(eq=False, repr=False)
class Materialize(Node):
    """The input, held in memory in row-major order. It changes no value, only what fuses."""


@frozen(eq=False, repr=False)
class Concat(Node):
    axis: int


@frozen(eq=False, repr=False)
class Gather(Node):
    """Inputs: a source, then int32 positions of the node's shape, which are clamped to the source."""

    lookup: Lookup


@frozen(eq=False, repr=False)
class Scatter(Node):
    """Inputs: a base, updates, then int32 positions of the updates' shape, which are clamped to the base.

    Updates that meet are combined in row-major order; with no combiner, the last one wins.
    """

    lookup: Lookup
    combiner: Combiner | None


@frozen(eq=False, repr=False)
class Write(Node):
    """A Scatter, to distinct elements, that overwrites its base (an Input or a Carry) in place.

    Updates whose position is out of range are dropped.
    """

    lookup: Lookup


@frozen(eq=False, repr=False)
class Reduce(Node):
    """Combines along `axes`, which are sorted and leave the shape. max and min propagate NaN."""

    combiner: Combiner
    axes: tuple[int, ...]

    @property
    def reduced_shape(self) -> Shape:
        return tuple(self.inputs[0].shape[axis] for axis in self.axes)


@frozen(eq=False, repr=False)
class Scan(Node):
    """Inclusive running sums or products along `axis`.

    If the axis is cut into blocks of length `block`, a second input has the value from which each block starts.
    """

    combiner: Combiner
    axis: int
    block: int | None


@frozen(eq=False, repr=False)
class Sort(Node):
    """The int32 positions that sort the last axis, or the first few. Stable; NaN is greatest and -0.0 equals 0.0."""

    descending: bool


@frozen(eq=False, repr=False)
class Merge(Node):
    """A step of a Sort: joins sorted runs of distinct uint64 values along the last axis, `ways` runs at a time."""

    run: int
    ways: int


@frozen(eq=False, repr=False)
class Claim(Node):
    """A step of a Scatter that overwrites. Its input is [lines, items] uint32 keys, which are below its width.

    At [line, key] it has the int32 position of the line's last item with that key, or else -1.
    """


@frozen(eq=False, repr=False)
class Search(Node):
    """A step of a Scatter. Its input is [lines, count] sorted uint64 values, whose high words are below its width.

    At [line, key] it has the int32 number of the line's values whose high word is below `key`.
    """


@frozen(eq=False, repr=False)
class SegmentReduce(Node):
    """A step of a Scatter: to each of its first input's [..., segments, width], combines a run of items, in order.

    Further inputs: int32 offsets [..., segments + 1] at which the runs start and end, then levels of items, each
    [..., items, width]. A level serves a run only up to a multiple of `block`, from where the next level takes over,
    with one item for each block. The last level serves all that is left.
    """

    combiner: Combiner
    block: int


@frozen(eq=False, repr=False)
class Contract(Node):
    """[*batch, *rows, *depth] times [*batch, *depth, *columns] gives [*batch, *rows, *columns].

    Both inputs are converted to the node's type, which may be wider. Integer sums wrap. With `may_quantise`, each
    BLOCK of the left side may first be rounded to 8 bits.
    """

    batch_rank: int
    depth_rank: int
    may_quantise: bool
    # The compiler's choice of how to cut it up, once that is made.
    tile: Any

    @property
    def extents(self) -> tuple[Shape, Shape, Shape, Shape]:
        """The shapes of the batch, rows, columns and depth."""
        a, b = self.inputs[:2]
        split = a.rank - self.depth_rank
        columns = b.shape[self.batch_rank + self.depth_rank :]
        return a.shape[: self.batch_rank], a.shape[self.batch_rank : split], columns, a.shape[split:]


@frozen(eq=False, repr=False)
class BlockContract(Contract):
    """A tiled Contract with one axis each of depth and columns, whose right side is integer levels.

    Two more inputs give the scale and the zero point of each BLOCK of its depth. If the left side is levels too, a
    last one gives their scales.
    """


@frozen(eq=False, repr=False)
class Attention(Node):
    """softmax(logits [*batch, *rows, keys]) times values [*batch, keys, width], with the logits never stored.

    A row whose softmax is NaN, because every key is masked, gives zeros if `nan_is_zero`. Two more inputs may give,
    for each row, the first key that its mask leaves and the end of those, which is 0 if it leaves none.

    With several `parts`, each takes a share of the keys, and its row of the result is left unfinished: the weighted
    values, padded to a multiple of four, then the greatest logit and the weights' total, padded likewise.
    """

    nan_is_zero: bool
    parts: int


@frozen(eq=False, repr=False)
class Carry(Node):
    """One value that a loop carries: a copy of its input, [slots, ...], which the loop's Write updates in place.

    A step reads one slot and writes the next. `owner` keeps apart values that start out equal.
    """

    owner: object


@frozen(eq=False, repr=False)
class Step(Node):
    """Opens a loop over its inputs, the Carries. Its value is the int32 count of finished iterations.

    What depends on a Step, up to the loop's Repeats, is the loop's body. Loops do not nest.
    """

    steps: Dim


@frozen(eq=False, repr=False)
class FusedStep(Step):
    """A Step whose body, back to any Handovers, is to be one kernel, with the compiler's choice of how to cut it up."""

    schedule: Any


@frozen(eq=False, repr=False)
class Handover(Materialize):
    """A value that a FusedStep's kernel does not compute, but takes from earlier kernels of the same step."""


@frozen(eq=False, repr=False)
class Repeat(Node):
    """Closes a loop, whose Writes are its inputs. It is the first one's Carry, once every step has run."""


def is_map(node: Node, *functions: str) -> bool:
    return isinstance(node, Map) and node.function in functions


def unviewed(node: Node) -> Node:
    """What the node is a view of, or else itself."""
    return node.inputs[0] if isinstance(node, Reindex) else node
