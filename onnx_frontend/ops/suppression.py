"""NonMaxSuppression. Each class of each image is a line of boxes, sorted by score.

A round takes the next block of every line, and makes a matrix with a bit for each pair in it that overlaps too much.
A sweep then keeps just those boxes that no better, kept box overlaps. Where the first boxes of a block come out of a
sweep as they went in, they are what a greedy pass would have kept, and as a rule a few sweeps settle them all. The
host reads how far each line has come, and sizes the next round.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import onnx

import mlgraph
from mlgraph import MLOperand
from onnx_frontend import types
from onnx_frontend.calls import ControlCall, NodeCall
from onnx_frontend.minifloats import with_number
from onnx_frontend.model import Graph, Node, Value
from onnx_frontend.ops.compaction import WORD_BITS, first_above, in_words, packed, taken
from onnx_frontend.ops.operands import masked, ramp, scalar_input
from onnx_frontend.registry import in_stages
from onnx_frontend.stages import intermediates, stage, stage_graph
from onnx_frontend.tracing import size_names
from onnx_frontend.values import Names, Tensor

# The matrices of one round hold at most this many bits, unless there are so many lines that blocks of a word exceed it.
_MAX_PAIRS = 1 << 26
_LEAST_BLOCK = 256
_LEAST_SWEEPS, _MOST_SWEEPS = 16, 256
_LINES = ("images", "classes")
# What the first stage gives, with the names of its axes.
_RANKED: dict[str, Names] = {
    "corners": ("images", "boxes", None),
    "order": (*_LINES, "boxes"),
    "candidates": (*_LINES, None),
    "most": (),
    "threshold": (),
}


@in_stages("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
) -> list[Node]:
    ranked, selected = intermediates(node, *_RANKED), intermediates(node, "chosen", "counts", "total")
    return [
        stage(node, _rank, node.inputs, ranked),
        stage(node, _rounds, ranked, selected, kind="control"),
        stage(node, _listed, selected, node.outputs),
    ]


def _rank(
    call: NodeCall,
    boxes: MLOperand,
    scores: MLOperand,
    most: MLOperand | None = None,
    overlap: MLOperand | None = None,
    least: MLOperand | None = None,
) -> list[MLOperand]:
    """Boxes as their least and greatest corners, each line's order and count of candidates, and the two limits."""
    builder = call.builder
    complaint = f"boxes has shape {list(boxes.shape)} and scores has {list(scores.shape)}, which do not fit"
    call.require(boxes.rank == scores.rank == 3, complaint)
    batch, classes, count = scores.shape
    for size, wanted in zip(boxes.shape, (batch, count, 4), strict=True):
        call.require(mlgraph.equal(size, wanted), complaint)
    most = call.scalar(0, "int64") if most is None else scalar_input(call, "max_output_boxes_per_class", most)
    overlap = call.scalar(0, "float32") if overlap is None else scalar_input(call, "iou_threshold", overlap)
    call.check((overlap >= 0) & (overlap <= 1), "iou_threshold must be from 0 to 1")

    boxes = builder.expand(boxes, [batch, count, 4])
    first, second = boxes[..., :2], boxes[..., 2:]
    if call.choice("center_point_box", (0, 1)):
        corners = [first - second / 2, first + second / 2]
    else:
        corners = [builder.min(first, second), builder.max(first, second)]
    if least is None:
        ranks, candidates = ~builder.is_nan(scores), builder.expand(call.scalar(count, "int32"), [batch, classes, 1])
    else:
        ranks = scores > scalar_input(call, "score_threshold", least)
        candidates = builder.ext.reduce(ranks.astype("int32"), "add", [2], keep_dimensions=True)
    order = builder.ext.arg_sort(masked(call, ranks, scores, -math.inf), 2, descending=True)
    return [builder.concat(corners, 2), order, candidates, most.clip(0, 2**31 - 1).astype("int32"), overlap]


@functools.cache
def _round_graph() -> Graph:
    """All nodes share it, and name its sizes alike, since a detector may have one for each of 80 classes."""
    node = Node("NonMaxSuppression", "", 11, "round", [], [], {}, onnx.NodeProto())
    given = intermediates(node, *_RANKED, "chosen before", "progress before", "sizes")
    return stage_graph(node, _round, given, intermediates(node, "chosen after", "progress after"))


def _rounds(call: ControlCall, *ranked: Tensor) -> list[Tensor]:
    """The boxes that each line keeps, how many those are, and the sum of that."""
    _, order, candidates, limit, _ = ranked
    ends, (most,) = call.array(candidates), call.integers(limit)
    given = [size_names.as_data(x, names) for x, names in zip(ranked, _RANKED.values(), strict=True)]
    # Lists and blocks have a least length, as shorter ones would need other shaders.
    chosen: Any = np.zeros((*ends.shape[:2], 2), np.int32)
    progress = np.zeros((2, *ends.shape), np.int32)
    longest = max(math.isqrt(_MAX_PAIRS // max(ends.size, 1)), 1)
    block, sweeps = 4 * most, _LEAST_SWEEPS
    while (left := np.where(progress[1] < most, ends - progress[0], 0)).any():
        words = -(-min(max(min(block, int(left.max())), _LEAST_BLOCK), longest) // WORD_BITS)
        block = words * WORD_BITS
        room = max(min(most, int(progress[1].max()) + block), 2)
        state = [
            Tensor(chosen, types.INT32, (*_LINES, "kept before")),
            Tensor(progress, types.INT32, (None, *_LINES, None)),
            Tensor(np.array([words, sweeps, room], np.int32), types.INT32, (None,), ("words", "sweeps", "kept")),
        ]
        kept, reached = call.tensors(_round_graph(), [*given, *state], [1])
        chosen, before, progress = kept.data, progress[0], call.array(reached)
        advance = progress[0] - before
        if (stalled := advance[(advance < np.minimum(left, block)) & (progress[1] < most)]).size:
            # Boxes overlap in long chains, each link of which takes a sweep.
            block, sweeps = 2 * int(stalled.max()), min(2 * sweeps, _MOST_SWEEPS)
        else:
            block, sweeps = 4 * block, max(sweeps // 2, _LEAST_SWEEPS)
    lines = size_names.axis_names(order)[:2]
    return [
        Tensor(chosen, types.INT32, (*lines, f"{call.node.name}/kept")),
        Tensor(progress[1], types.INT32, (*lines, None)),
        Tensor(np.array(progress[1].sum(), np.int64), types.INT64, (), (f"{call.node.name}/total",)),
    ]


def _round(
    call: NodeCall,
    corners: MLOperand,
    order: MLOperand,
    candidates: MLOperand,
    most: MLOperand,
    threshold: MLOperand,
    chosen: MLOperand,
    progress: MLOperand,
    sizes: MLOperand,
) -> list[MLOperand]:
    """`chosen` has the boxes kept so far, and `progress` how many each line has passed and kept."""
    builder, ext = call.builder, call.builder.ext
    (words, sweeps, room), (start, count) = call.dims(sizes), progress
    lines, length = order.shape[:2], words * WORD_BITS
    places = ramp(call, length, 0, 1)
    block = taken(call, order, start + places)

    def sides(boxes: MLOperand) -> MLOperand:
        return ext.gather(corners, [4, *boxes.shape], lambda side, image, *_: (image, boxes, side))

    own, earlier = sides(block), sides(chosen)
    is_kept = ramp(call, chosen.shape[2], 0, 2) < count[..., None]
    is_beaten = _overlap(call, earlier[..., None], own[..., None, :], threshold) & is_kept
    is_open = (start + places < candidates) & ~ext.reduce(is_beaten, "max", [2])

    # [*lines, word, box, bit]: whether the better box at that bit of that word overlaps the box.
    rivals = builder.reshape(own, [4, *lines, words, 1, WORD_BITS])
    is_better = builder.reshape(places, [words, 1, WORD_BITS]) < places[:, None]
    matrix = packed(call, _overlap(call, rivals, own[..., None, :, None], threshold) & is_better)

    def sweep(kept: MLOperand) -> MLOperand:
        hits = ext.reduce(ext.apply("bit_and", matrix, kept[..., None]), "max", [2])
        return is_open & builder.equal(hits, call.scalar(0, "uint32"))

    (bits,) = ext.loop([in_words(call, is_open)], sweeps, lambda states, _: [in_words(call, sweep(states[0]))])
    spread = ext.apply("shift_right", bits[..., None], ramp(call, WORD_BITS, 0, 1, "uint32"))
    before, after = builder.reshape(with_number(builder, "bit_and", spread, 1), [*lines, length]), sweep(bits)
    changes = builder.where(builder.equal(before.astype("uint8"), after), call.scalar(length, "int32"), places)
    settled = ext.reduce(changes, "min", [2], keep_dimensions=True)

    totals = ext.scan((after & (places < settled)).astype("int32"), "add", 2)
    slots = ramp(call, room, 0, 1)
    added = taken(call, block, first_above(call, totals, slots - count))
    reached = [builder.min(start + settled, candidates), builder.min(count + totals[..., -1:], most)]
    return [
        builder.where(slots < count, taken(call, chosen, slots), added),
        builder.concat([x[None] for x in reached], 0),
    ]


def _overlap(call: NodeCall, a: MLOperand, b: MLOperand, threshold: MLOperand) -> MLOperand:
    """Whether two boxes' intersection over union is above the threshold. The first axis has their four sides."""
    builder = call.builder
    height, width = (builder.relu(builder.min(a[k + 2], b[k + 2]) - builder.max(a[k], b[k])) for k in (0, 1))
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    return shared / (first + second - shared) > threshold


def _listed(call: NodeCall, chosen: MLOperand, counts: MLOperand, total: MLOperand) -> MLOperand:
    """The image, class and box of each that was kept, line after line."""
    builder, (length,) = call.builder, call.dims(total)
    if length == 0:
        return builder.expand(call.scalar(0, "int64"), [0, 3])
    counts, ranks, classes = counts.ravel(), ramp(call, length, 0, 1), call.scalar(chosen.shape[1], "int32")
    ends = builder.ext.scan(counts, "add", 0)
    line = first_above(call, ends, ranks)
    image, kind = line / classes, builder.ext.apply("rem", line, classes)
    slot = ranks - taken(call, ends - counts, line)
    box = builder.ext.gather(chosen, [length], lambda _: (image, kind, slot))
    return builder.concat([column[:, None] for column in (image, kind, box)], 1).astype("int64")
