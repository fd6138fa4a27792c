"""Places the boxes of a diagram in rows, so that every arrow points down and none passes behind a box."""

from __future__ import annotations

import collections
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx_frontend.cli.diagram.boxes import Box

BOX_WIDTH = 220
_GAP = 22
_ROW_GAP = 34


class Layout(NamedTuple):
    # The middle of each box's top edge.
    places: dict[Box, tuple[float, float]]
    # Each line leaves a box or a lane of it and enters a box or the next lane: its source, then x, y, x, y.
    lines: list[tuple[Box, float, float, float, float]]


def lay_out(boxes: Sequence[Box], heights: Mapping[Box, int]) -> Layout:
    """Place `boxes`, each of which comes after its sources.

    Data that skips rows takes one lane through them, however many boxes read it.
    """
    rows = _rows(boxes)
    last_read = {source: row for row, members in enumerate(rows) for box in members for source in box.sources}
    layout, top = Layout({}, []), 0.0
    ends: dict[Box, tuple[float, float]] = {}  # where each box's data has got to
    for row, members in enumerate(rows):
        lanes = [source for source in ends if last_read.get(source, 0) > row]
        feeders = {box: box.sources for box in members} | {source: [source] for source in lanes}
        wanted = {item: statistics.fmean([ends[x][0] for x in sources] or [0]) for item, sources in feeders.items()}
        centres = _spread(wanted, {item: 0 if item in ends else BOX_WIDTH for item in feeders})
        bottom = top + max(heights[box] for box in members)
        for item, sources in feeders.items():
            layout.lines.extend((source, *ends[source], centres[item], top) for source in sources)
        layout.places.update({box: (centres[box], top) for box in members})
        for item, centre in centres.items():
            if last_read.get(item, 0) > row and (start := top if item in ends else top + heights[item]) < bottom:
                layout.lines.append((item, centre, start, centre, bottom))
        ends = {item: (centre, bottom) for item, centre in centres.items()}
        top = bottom + _ROW_GAP
    return layout


def _rows(boxes: Sequence[Box]) -> list[list[Box]]:
    """The boxes in rows. Each is as high as it can be, but one with at most one source sinks to its first reader."""
    depth: dict[Box, int] = {}
    readers = collections.defaultdict(list)
    for box in boxes:
        depth[box] = max((depth[source] + 1 for source in box.sources), default=0)
        for source in box.sources:
            readers[source].append(box)
    for box in reversed(boxes):
        if readers[box] and len(box.sources) <= 1:
            depth[box] = min(depth[reader] for reader in readers[box]) - 1
    rows = collections.defaultdict(list)
    for box in boxes:
        rows[depth[box]].append(box)
    return [rows[index] for index in sorted(rows)]


def _spread(wanted: Mapping[Box, float], widths: Mapping[Box, int]) -> dict[Box, float]:
    """The centres nearest to those wanted that do not overlap, by pooling neighbours that would."""
    offsets, edge = {}, 0.0
    for item in sorted(wanted, key=wanted.__getitem__):
        offsets[item], edge = edge + widths[item] / 2, edge + widths[item] + _GAP
    pools: list[tuple[float, list[Box]]] = []
    for item, offset in offsets.items():
        shift, members = wanted[item] - offset, [item]
        while pools and pools[-1][0] > shift:
            members = pools.pop()[1] + members
            shift = statistics.fmean(wanted[x] - offsets[x] for x in members)
        pools.append((shift, members))
    return {item: shift + offsets[item] for shift, members in pools for item in members}
