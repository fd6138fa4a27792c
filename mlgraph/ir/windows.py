"""Sliding windows over channels-last images, and the poolings and convolutions made from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, TypeAlias, get_args

from attrs import evolve, frozen

from mlgraph.ir import build, dims, functions, views
from mlgraph.ir.build import Number, apply
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Combiner, Map, Node, Reduce, Reindex

WindowRounding: TypeAlias = Literal["floor", "ceil", "ceil_inside"]

# Kernels load this many neighbouring channels at once.
_LANES = 4
# A pool's window of more taps than this probably stands for the whole of an image, whatever its size.
_VAST_WINDOW = 8192
# The columns of a product's narrowest tile, and so few outputs that they would leave most of it empty.
_TILE_COLUMNS = 32
_FEW_OUTPUTS = 16
# The most channels, and the most terms in all, that one thread is to take from a window.
_SMALL_GROUP = 16
_MAX_TAPS = 1024


@frozen
class Sliding:
    """How a window of `window` taps takes `count` steps along one spatial axis.

    `before` and `after` are the padding at each end. Windows may reach further than `after`, which matters only where
    padding is counted.
    """

    window: Dim
    count: Dim
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @staticmethod
    def over(
        size: Dim,
        window: Dim,
        stride: int = 1,
        dilation: int = 1,
        before: Dim = 0,
        after: Dim = 0,
        rounding: WindowRounding = "floor",
    ) -> Sliding:
        """With as many windows as fit in a padded axis of `size`.

        If elements are left over, "ceil" adds a window that overhangs the end. So does "ceil_inside", which then drops
        any window that would start in the trailing padding.
        """
        if rounding not in (roundings := get_args(WindowRounding)):
            raise TypeError(f"Sliding.over: rounding is {rounding!r}, but must be one of {', '.join(roundings)}")
        if stride < 1:
            raise TypeError(f"Sliding.over: stride is {stride}, but must be at least 1")
        overhang = 0 if rounding == "floor" else stride - 1
        last_start = size + (before + after + overhang - _reach(window, dilation))
        if rounding == "ceil_inside":
            last_start = dims.minimum(last_start, before + size - 1)
        return Sliding(window, last_start // stride + 1, stride, dilation, before, after)

    @staticmethod
    def transposed(
        size: Dim, window: Dim, stride: int = 1, dilation: int = 1, before: Dim = 0, after: Dim = 0
    ) -> Sliding:
        """For `conv_transpose` and `fold`: `count` is the length that `size` windows cover, less the padding."""
        count = size * stride + (_reach(window, dilation) - stride - before - after)
        return Sliding(window, count, stride, dilation, before, after)

    @property
    def reach(self) -> Dim:
        """The extent of the dilated window."""
        return _reach(self.window, self.dilation)

    def position(self, step: Dim, tap: Dim) -> Dim:
        """Where along the unpadded axis a window's tap lies."""
        return step * self.stride + tap * self.dilation - self.before


def _reach(window: Dim, dilation: int) -> Dim:
    return (window - 1) * dilation + 1


def unfold(x: Node, slidings: Sequence[Sliding], padding: Number) -> Node:
    """Channels-last [batch, *space, channels] as [batch, *counts, *window, channels]. Nothing is copied."""
    rank = len(slidings)
    shape = (x.shape[0], *(s.count for s in slidings), *(s.window for s in slidings), x.shape[-1])

    def locate(*index: Dim) -> Iterable[Dim]:
        return index[0], *(s.position(index[1 + k], index[1 + rank + k]) for k, s in enumerate(slidings)), index[-1]

    return build.reindex(x, shape, locate, padding)


def _window_axes(slidings: Sequence[Sliding]) -> range:
    return range(1 + len(slidings), 1 + 2 * len(slidings))


def patches_of(node: Node) -> Reindex | None:
    """The view through which the node reads, if it is a reduction over small windows that overlap."""
    if not isinstance(node, Reduce):
        return None
    shape = node.inputs[0].shape
    extents = [shape[axis] for axis in node.axes]
    if not isinstance(length := dims.product(extents), int) or length > _MAX_TAPS:
        return None
    steps = [index for axis, index in enumerate(views.axes(shape)) if axis not in node.axes]
    taps = [views.axes(shape)[axis] for axis in node.axes]
    for patches in _views_behind(node.inputs[0], depth=2):
        sliding = {tap for _, tap in overlaps(patches.view.index, steps, taps)}
        # Many results of the same taps are the columns of a product, whose weights matter more than its windows.
        moved = frozenset().union(*map(dims.variables, patches.view.index))
        columns = dims.product(
            n for n, step in zip(node.shape, steps, strict=True) if moved.isdisjoint(dims.variables(step))
        )
        is_narrow = (columns <= _FEW_OUTPUTS) is True
        if sliding and is_narrow and length <= _SMALL_GROUP * dims.product(extents[tap] for tap in sliding):
            return patches
    return None


def _views_behind(node: Node, depth: int) -> Iterator[Reindex]:
    if isinstance(node, Reindex):
        yield node
    elif isinstance(node, Map) and depth:
        for source in node.inputs:
            yield from _views_behind(source, depth - 1)


def overlaps(index: Iterable[Dim], steps: Sequence[Dim], taps: Sequence[Dim]) -> Iterator[tuple[int, int]]:
    """The positions of each step and tap, both index variables, that move one part of `index` over the same ground."""

    def moves(expression: Dim, variables: Sequence[Dim]) -> Iterator[tuple[int, int, Dim]]:
        """The position of each variable that is a term, its stride, and its last value."""
        for position, variable in enumerate(variables):
            if (
                isinstance(variable, dims.Expr)
                and variable.atom
                and (stride := dims.terms(expression).get((variable.atom,)))
            ):
                yield position, abs(stride), variable.atom.operands[1]

    for expression in index:
        for tap, dilation, last_tap in moves(expression, taps):
            for step, stride, last_step in moves(expression, steps):
                if stride <= dilation * last_tap and (dilation <= stride * last_step) is not False:
                    yield step, tap


def fold(patches: Node, slidings: Sequence[Sliding]) -> Node:
    """The transpose of `unfold`: sums [batch, *steps, *window, channels] into [batch, *counts, channels].

    Each output element reads only the few taps that can land on it, so no work goes into the gaps between strides.
    """
    rank = len(slidings)
    depths = [dims.ceil_div(s.window, s.stride) if s.dilation == 1 else s.window for s in slidings]

    def source(sliding: Sliding, position: Dim, nth: Dim, steps: Dim) -> tuple[Dim, Dim]:
        """The step and tap of the nth window that may cover a position."""
        padded, stride = position + sliding.before, sliding.stride
        if sliding.dilation == 1:
            return padded // stride - nth, padded % stride + nth * stride
        distance = padded - nth * sliding.dilation
        if stride == 1:
            return distance, nth
        # A tap that falls between two steps is sent before the first, into the padding.
        step = dims.minimum(distance // stride, steps)
        return step - dims.minimum(distance % stride, 1) * (steps + 1), nth

    def locate(batch: Dim, *index: Dim) -> Iterable[Dim]:
        steps, taps = zip(*map(source, slidings, index, index[rank:], patches.shape[1:]), strict=True)
        return batch, *steps, *taps, index[-1]

    shape = (patches.shape[0], *(s.count for s in slidings), *depths, patches.shape[-1])
    return build.reduce("add", build.reindex(patches, shape, locate, 0), _window_axes(slidings))


def pool(
    combiner: Combiner, x: Node, slidings: Sequence[Sliding], term: Callable[[Node], Node] = lambda taps: taps
) -> Node:
    """[batch, *space, channels] gives [batch, *counts, channels]: the `term` of each window's taps, combined.

    Padding takes no part, so `term` must leave the combiner's identity as it is.
    """
    is_vast = (dims.product(s.window for s in slidings) > _VAST_WINDOW) is True
    slidings = [_trimmed(sliding, size, is_vast) for sliding, size in zip(slidings, x.shape[1:-1], strict=True)]
    taps = unfold(x, slidings, functions.identity(combiner, x.dtype))
    return build.reduce(combiner, term(taps), _window_axes(slidings))


def _trimmed(sliding: Sliding, size: Dim, is_vast: bool) -> Sliding:
    """Without the taps that are always past the end. Only a vast window is worth giving a named size for that."""
    if not is_vast and not isinstance(size + sliding.before + sliding.window, int):
        return sliding
    inside = dims.maximum(dims.ceil_div(sliding.before + size, sliding.dilation), 1)
    return evolve(sliding, window=dims.minimum(sliding.window, inside))


def convolve(x: Node, kernel: Node, slidings: Sequence[Sliding], groups: int, dtype: DataType | None = None) -> Node:
    """[batch, *space, channels] with [*window, channels / groups, outputs] gives [batch, *counts, outputs]."""
    dtype = dtype or x.dtype
    *window, per_group, outputs = kernel.shape
    is_small = (per_group <= _SMALL_GROUP) is True and (outputs <= groups * _FEW_OUTPUTS) is True
    if groups > 1 and (per_group == 1 or is_small):
        return _convolve_small_groups(x, kernel, slidings, groups, dtype)
    if groups == 1 and (spread := _axes_to_spread(kernel, slidings)):
        return _convolve_spread(x, kernel, slidings, spread, dtype)
    if (
        groups == 1
        and isinstance(per_group, int)
        and per_group % _LANES
        and per_group > 2
        and dims.product(window) != 1
    ):
        per_group += -per_group % _LANES  # an image's three channels load faster as four
        x = build.reindex(x, build.replace(x.shape, -1, per_group), lambda *index: index, 0)
        kernel = build.reindex(kernel, (*window, per_group, outputs), lambda *index: index, 0)
    patches = unfold(build.materialize(x), slidings, 0)
    if groups == 1:
        return build.contract(patches, kernel, 0, len(window) + 1, dtype)
    patches = build.move_axis(build.reshape(patches, build.replace(patches.shape, -1, groups, per_group)), -2, 0)
    kernel = build.move_axis(build.reshape(kernel, (*window, per_group, groups, outputs // groups)), -2, 0)
    result = build.move_axis(build.contract(patches, kernel, 1, len(window) + 1, dtype), 0, -2)
    return build.reshape(result, (*result.shape[:-2], outputs))


def _convolve_small_groups(x: Node, kernel: Node, slidings: Sequence[Sliding], groups: int, dtype: DataType) -> Node:
    """As a sum over each window, since the product of one group would leave most of a tile empty."""
    *_, per_group, outputs = kernel.shape
    patches, each = unfold(x, slidings, 0), outputs // groups
    shape = build.replace(patches.shape, -1, per_group, outputs)
    patches = build.reindex(patches, shape, lambda *i: (*i[:-2], i[-1] // each * per_group + i[-2]))
    products = apply(
        "mul", build.cast(patches, dtype), build.cast(build.broadcast(build.materialize(kernel), shape), dtype)
    )
    return build.reduce("add", products, range(1 + len(slidings), len(shape) - 1))


def _axes_to_spread(kernel: Node, slidings: Sequence[Sliding]) -> int:
    """How many of the window's last axes to move from the depth of a product to its columns, to fill a tile."""
    *window, channels, outputs = kernel.shape
    if not kernel.is_static or channels < 4 * outputs or channels < _SMALL_GROUP or outputs > _FEW_OUTPUTS:
        return 0
    fitting = [
        count
        for count in range(1, len(window) + 1)
        if all(s.stride == 1 for s in slidings[-count:])
        and 1 < dims.product(window[-count:]) <= _TILE_COLUMNS // outputs
    ]
    return max(fitting, default=0)


def _convolve_spread(x: Node, kernel: Node, slidings: Sequence[Sliding], spread: int, dtype: DataType) -> Node:
    """A product gives each position's share of every tap along the last `spread` axes. Shifted, those are added up."""
    *window, channels, outputs = kernel.shape
    kept = len(window) - spread
    taps = tuple(window[kept:])
    columns = dims.product(taps) * outputs
    depth = (*window[:kept], *(1,) * spread, channels)
    kernel = build.reshape(build.move_axis(kernel, -2, kept), (*depth, columns))
    kernel = build.reindex(kernel, (*depth, columns + -columns % _LANES), lambda *index: index, 0)
    pointwise = [Sliding(1, size) for size in x.shape[1 + kept : -1]]
    patches = unfold(build.materialize(x) if kept else x, [*slidings[:kept], *pointwise], 0)
    shares = build.contract(patches, build.materialize(kernel), 0, len(depth), dtype.wide)

    def locate(*index: Dim) -> Iterable[Dim]:
        steps, tap = index[1 + kept : 1 + len(window)], index[1 + len(window) :]
        positions = map(Sliding.position, slidings[kept:], steps, tap)
        return *index[: 1 + kept], *positions, views.flatten(tap, (*taps, outputs))

    shape = (x.shape[0], *(s.count for s in slidings), *taps, outputs)
    terms = build.reindex(shares, shape, locate, 0)
    return build.relabel(build.reduce("add", terms, range(1 + len(window), len(shape) - 1)), dtype)


def convolve_transposed(x: Node, kernel: Node, slidings: Sequence[Sliding], groups: int) -> Node:
    """[batch, *space, channels] with [channels, *window, outputs / groups] gives [batch, *counts, outputs].

    One matrix product gives each input element's share of every tap, and `fold` adds up those that overlap.
    """
    channels, *window, per_group = kernel.shape
    x = build.move_axis(build.reshape(x, build.replace(x.shape, -1, groups, channels // groups)), -2, 0)
    kernel = build.reshape(kernel, (groups, channels // groups, *window, per_group))
    shares = build.move_axis(build.contract(x, kernel, 1, 1, x.dtype.wide), 0, -2)
    return build.relabel(fold(build.reshape(shares, (*shares.shape[:-2], groups * per_group)), slidings), kernel.dtype)
