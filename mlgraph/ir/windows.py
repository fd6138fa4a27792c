"""Sliding windows over channels-last images: their views, the transpose of those, and pooling."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeAlias, get_args

from attrs import evolve, frozen

from mlgraph.ir import build, dims, functions
from mlgraph.ir.build import Number
from mlgraph.ir.dims import Dim
from mlgraph.ir.nodes import Combiner, Node

WindowRounding: TypeAlias = Literal["floor", "ceil", "ceil_inside"]

# A pool's window of more taps than this probably stands for the whole of an image, whatever its size.
_VAST_WINDOW = 8192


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
