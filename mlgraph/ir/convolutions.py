"""Convolutions of channels-last images, as products of their windows or as sums over them.

The form depends on the filter alone, and so is chosen before any device or named size is known.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mlgraph.ir import build, dims, views
from mlgraph.ir.build import apply
from mlgraph.ir.dims import Dim
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node
from mlgraph.ir.windows import Sliding, fold, unfold

# Kernels load this many neighbouring channels at once.
_LANES = 4
# The columns of a product's narrowest tile, and so few outputs that they would leave most of it empty.
_TILE_COLUMNS = 32
FEW_OUTPUTS = 16
# The most channels that one thread is to take from a window.
SMALL_GROUP = 16


def convolve(x: Node, kernel: Node, slidings: Sequence[Sliding], groups: int, dtype: DataType | None = None) -> Node:
    """[batch, *space, channels] with [*window, channels / groups, outputs] gives [batch, *counts, outputs]."""
    dtype = dtype or x.dtype
    *window, per_group, outputs = kernel.shape
    is_small = (per_group <= SMALL_GROUP) is True and (outputs <= groups * FEW_OUTPUTS) is True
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
    if not kernel.is_static or channels < 4 * outputs or channels < SMALL_GROUP or outputs > FEW_OUTPUTS:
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
