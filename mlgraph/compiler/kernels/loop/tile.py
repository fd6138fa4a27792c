"""Which elements of a phase one workgroup computes, and where they lie in its memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from mlgraph.compiler.loops import Axis, Phase, tile_shape
from mlgraph.compiler.wgsl.shader import Shader
from mlgraph.ir import dims, views
from mlgraph.ir.dims import Dim, Truth
from mlgraph.ir.views import Index


class Cut(NamedTuple):
    """A workgroup's place along an axis: it has the `nth` tile, of this `length`."""

    axis: Axis
    length: int
    nth: Dim


class Tile:
    """A workgroup's part of a phase, whose elements are numbered in row-major order.

    Where the last tile of an axis reaches past its end, it computes its last elements again there.
    """

    def __init__(self, shader: Shader, phase: Phase, cuts: Sequence[Cut]) -> None:
        self._shader = shader
        self.shape = tuple(map(int, tile_shape(phase, [cut.axis for cut in cuts], [cut.length for cut in cuts])))
        self.count = math.prod(self.shape)
        self._cuts = {cut.axis.places[phase.node]: cut for cut in cuts if phase.node in cut.axis.places}
        # Along the other axes, every workgroup computes the same.
        self._is_first = [dims.equal(cut.nth, 0) for cut in cuts if phase.node not in cut.axis.places]

    def index(self, element: Dim) -> Index:
        index = list(views.unflatten(element, self.shape))
        for place, ((extent, _), length, nth) in self._cuts.items():
            position, run = nth * length + index[place] % length, math.gcd(dims.alignment(extent), length, 4)
            if dims.alignment(extent) % length:
                position = self._shader.clamped(position // run, extent // run, "at") * run + position % run
            index[place] = index[place] // length * extent + position
        return tuple(index)

    def element(self, index: Index) -> Dim:
        local = list(index)
        for place, ((extent, _), length, _) in self._cuts.items():
            local[place] = index[place] // extent * length + index[place] % extent % length
        return views.flatten(tuple(local), self.shape)

    def owns(self, element: Dim) -> list[Truth]:
        """The conditions under which no other workgroup, and no other element, stands for the same index."""
        local = views.unflatten(element, self.shape)
        ragged = {k: cut for k, cut in self._cuts.items() if dims.alignment(cut.axis.extent) % cut.length}
        inside = (cut.nth * cut.length + local[k] % cut.length < cut.axis.extent for k, cut in ragged.items())
        return [*self._is_first, *inside]
