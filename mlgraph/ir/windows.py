"""Sliding windows over channels-last images, and the poolings and convolutions made from them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import evolve, frozen

from mlgraph.ir import build, dims, functions
from mlgraph.ir.build import Number, apply
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Combiner, Node

# Kernels load this many neighbouring channels at once.
_LANES = 4


@frozen
class Sliding:
    """How a window moves along one spatial axis. `before` is the leading padding; `count` implies the trailing."""

    window: Dim
    count: Dim
    stride: int = 1
    dilation: int = 1
    before: Dim = 0

    def position(self, step: Dim, tap: Dim) -> Dim:
        return step * self.stride + tap * self.dilation - self.before


def unfold(x: Node, slidings: Sequence[Sliding], padding: Number) -> Node:
    """Channels-last [batch, *space, channels] as [batch, *counts, *window, channels]. Nothing is copied."""
    rank = len(slidings)
    shape = (x.shape[0], *(s.count for s in slidings), *(s.window for s in slidings), x.shape[-1])

    def locate(*index: Dim) -> Iterable[Dim]:
        return index[0], *(s.position(index[1 + k], index[1 + rank + k]) for k, s in enumerate(slidings)), index[-1]

    return build.reindex(x, shape, locate, padding)


def window_axes(slidings: Sequence[Sliding]) -> range:
    return range(1 + len(slidings), 1 + 2 * len(slidings))


def pool(combiner: Combiner, x: Node, slidings: Sequence[Sliding]) -> Node:
    """[batch, *space, channels] gives [batch, *counts, channels]. Padding takes no part."""
    slidings = [_trimmed(sliding, size) for sliding, size in zip(slidings, x.shape[1:-1], strict=True)]
    return build.reduce(combiner, unfold(x, slidings, functions.identity(combiner, x.dtype)), window_axes(slidings))


def _trimmed(sliding: Sliding, size: Dim) -> Sliding:
    """Without the taps that are always past the end: some exporters pool globally with a huge window."""
    reach = dims.ceil_div(sliding.before + size, sliding.dilation)
    return (
        evolve(sliding, window=reach)
        if isinstance(reach, int) and reach > 0 and (reach < sliding.window) is True
        else sliding
    )


def convolve(x: Node, kernel: Node, slidings: Sequence[Sliding], groups: int, dtype: DataType | None = None) -> Node:
    """[batch, *space, channels] with [*window, channels / groups, outputs] gives [batch, *counts, outputs]."""
    dtype = dtype or x.dtype
    *window, per_group, outputs = kernel.shape
    if per_group == 1 and groups > 1:
        return _convolve_depthwise(x, kernel, slidings, dtype)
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


def _convolve_depthwise(x: Node, kernel: Node, slidings: Sequence[Sliding], dtype: DataType) -> Node:
    *window, _, outputs = kernel.shape
    multiplier = outputs // x.shape[-1]
    patches = unfold(build.materialize(x), slidings, 0)
    patches = build.reindex(
        patches, build.replace(patches.shape, -1, outputs), lambda *i: (*i[:-1], i[-1] // multiplier)
    )
    taps = build.materialize(build.reshape(kernel, (*window, outputs)))
    return build.reduce("add", apply("mul", build.cast(patches, dtype), build.cast(taps, dtype)), window_axes(slidings))


def convolve_transposed(x: Node, kernel: Node, slidings: Sequence[Sliding], groups: int) -> Node:
    """[batch, *space, channels] with [channels, *window, outputs / groups] gives [batch, *counts, outputs].

    Each input element's share of every tap is one matrix product. An output element then sums the few shares that
    land on it, so no work goes into the zeros between strides.
    """
    channels, *window, per_group = kernel.shape
    rank = len(window)
    x = build.move_axis(build.reshape(x, build.replace(x.shape, -1, groups, channels // groups)), -2, 0)
    kernel = build.reshape(kernel, (groups, channels // groups, *window, per_group))
    shares = build.contract(x, kernel, 1, 1, x.dtype.wide)  # [groups, batch, *space, *window, per_group]
    reach = [dims.ceil_div(s.window, s.stride) if s.dilation == 1 else s.window for s in slidings]

    def locate(batch: Dim, *index: Dim) -> Iterable[Dim]:
        sources, taps = [], []
        for s, step, nth, extent in zip(slidings, index, index[rank:], x.shape[2:-1], strict=False):
            tap = (step + s.before) % s.stride + nth * s.stride if s.dilation == 1 else nth
            distance = step + s.before - tap * s.dilation
            if s.dilation == 1:
                sources.append((step + s.before) // s.stride - nth)
            else:  # a tap that falls between two inputs is sent past the end, into the padding
                sources.append(
                    distance // s.stride + dims.minimum(distance % s.stride, 1) * (extent + s.window * s.dilation)
                )
            taps.append(tap)
        return index[-1] // per_group, batch, *sources, *taps, index[-1] % per_group

    shape = (x.shape[1], *(s.count for s in slidings), *reach, groups * per_group)
    return build.relabel(
        build.reduce("add", build.reindex(shares, shape, locate, 0), window_axes(slidings)), kernel.dtype
    )
