"""Pooling regions of interest.

How many elements a bin covers can depend on the regions. Such a node is translated in two stages: the first finds the
most that any bin covers, and that becomes a size of the second.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from mlgraph import Dim, MLOperand
from onnx_frontend.calls import Inline, NodeCall
from onnx_frontend.model import Node
from onnx_frontend.ops.operands import check_range, filled, masked, narrow, ramp, ranked, shaped, widened
from onnx_frontend.ops.sampling import corner_count, taps, weighted_corners
from onnx_frontend.ops.windows import per_axis
from onnx_frontend.registry import BODIES, translation
from onnx_frontend.stages import intermediates, stage
from onnx_frontend.values import Typed

# Work is laid out as [regions, channels, bin row, bin column, row in the bin, column in the bin, corner].
_RANK = 7


class _Span(NamedTuple):
    """Along one axis: where regions start, the size of their bins, and the samples that each bin takes."""

    start: MLOperand
    step: MLOperand
    samples: MLOperand


def _stages(node: Node) -> list[Node]:
    translate, extents = roi_align if node.op_type == "RoiAlign" else max_roi_pool, intermediates(node, "extents")
    return [
        stage(node, translate, node.inputs, extents),
        stage(node, translate, [*node.inputs, *extents], node.outputs),
    ]


BODIES.update(RoiAlign=_stages, MaxRoiPool=_stages)


def _greatest(call: NodeCall, extents: Sequence[MLOperand]) -> MLOperand:
    builder = call.builder
    most = [builder.reshape(builder.reduce_max(builder.cast(extent, "int32")), [1]) for extent in extents]
    return builder.clamp(builder.concat(most, 0), min_value=1)


def _columns(call: NodeCall, rois: MLOperand, count: int, each: Sequence[Dim] = ()) -> list[MLOperand]:
    """The regions' numbers, repeated over the shape that `each` region has."""
    rois = shaped(call, "rois", rois, [ranked(call, "rois", rois, 2, 2)[0], count])
    return [widened(call, _repeated(call, narrow(call, rois, 1, k, 1), each)) for k in range(count)]


def _repeated(call: NodeCall, values: MLOperand, each: Sequence[Dim]) -> MLOperand:
    regions = call.builder.reshape(values, [values.shape[0], *[1] * (_RANK - 1)])
    return call.builder.expand(regions, [values.shape[0], *each, *[1] * (_RANK - 1 - len(each))])


def _images(call: NodeCall, indices: MLOperand, x: MLOperand, each: Sequence[Dim] = ()) -> MLOperand:
    check_range(call, indices, 0, x.shape[0] - 1, "a region's batch index")
    return _repeated(call, indices, each)


def _like_input(call: NodeCall, y: MLOperand) -> Typed:
    assert call.input_types[0] is not None
    return Typed(y, call.input_types[0])


@translation("RoiAlign")
def roi_align(
    call: NodeCall, x: MLOperand, rois: MLOperand, batch_indices: MLOperand, extents: MLOperand | None = None
) -> Typed | MLOperand | Inline:
    builder, ratio = call.builder, call.attribute("sampling_ratio", 0)
    call.require(ratio >= 0, f"sampling_ratio is {ratio}, but may not be negative")
    if not ratio and call.node.stage is None:
        return Inline()
    is_average, scale = call.choice("mode", ("avg", "max"), "avg") == "avg", call.attribute("spatial_scale", 1.0)
    transforms = ("half_pixel", "output_half_pixel")
    is_shifted = call.choice("coordinate_transformation_mode", transforms, transforms[call.opset < 16]) == transforms[0]
    bins = [call.attribute("output_height", 1), call.attribute("output_width", 1)]
    call.require(min(bins) > 0, f"the output's height and width are {bins}, but must be positive")
    _, channels, *space = ranked(call, "X", x, 4, 4)

    def measured(*each: Dim) -> list[_Span]:
        """Down and across. As in `sampling`, the arithmetic is done at the shape that needs it, so that it fuses."""
        left, top, right, bottom = (edge * scale - 0.5 * is_shifted for edge in _columns(call, rois, 4, each))
        spans = []
        for start, end, count in zip((top, left), (bottom, right), bins, strict=True):
            length = builder.clamp(end - start, min_value=None if is_shifted else 1)
            samples = filled(call, ratio, top) if ratio else _ceiling(call, length, count)
            spans.append(_Span(start, length / count, samples))
        return spans

    if not ratio and extents is None:
        return _greatest(call, [span.samples for span in measured()])

    most: list[Dim] = [ratio, ratio] if extents is None else call.dims(extents)
    each, axes, is_sample = [channels, *bins, *most, corner_count("linear", 2)], [], []
    for k, (start, step, count) in enumerate(measured(*each)):
        nth = ramp(call, most[k], 4 + k, _RANK, start.data_type)
        at = start + ramp(call, bins[k], 2 + k, _RANK, start.data_type) * step + (nth + 0.5) * step / count
        is_near = (at >= -1) & (at <= filled(call, space[k], at))
        at = builder.min(builder.relu(at), filled(call, space[k] - 1, at))
        axes.append(taps(call, "linear", at, k)._replace(is_used=is_near))
        is_sample.append(nth < count)
    images = _images(call, shaped(call, "batch_indices", batch_indices, rois.shape[:1]), x, each)
    corners = weighted_corners(call, x, lambda _, c, *__: (images, c), axes)
    combiner, nothing = ("add", 0) if is_average else ("max", -math.inf)
    terms = corners if ratio else masked(call, operator.and_(*is_sample), corners, nothing)
    y = builder.ext.reduce(terms, combiner, [4, 5, 6], keep_dimensions=True)  # type: ignore[arg-type]
    down, across = (span.samples for span in measured(channels, *bins))
    y = masked(call, (down > 0) & (across > 0), y / (down * across) if is_average else y)
    return _like_input(call, builder.reshape(y, y.shape[:4]))


def _ceiling(call: NodeCall, x: MLOperand, divisor: int) -> MLOperand:
    """ceil(x / divisor), right even on a device whose division misses a whole number."""
    nearest = call.builder.round_even(x / divisor)
    return call.builder.where(nearest * divisor < x, nearest + 1, nearest)


@translation("MaxRoiPool")
def max_roi_pool(
    call: NodeCall, x: MLOperand, rois: MLOperand, extents: MLOperand | None = None
) -> Typed | MLOperand | Inline:
    if call.node.stage is None:
        return Inline()
    builder, bins, scale = (
        call.builder,
        per_axis(call, "pooled_shape", 2, None, 1),
        call.attribute("spatial_scale", 1.0),
    )
    _, channels, *space = ranked(call, "X", x, 4, 4)
    images, *edges = _columns(call, rois, 5)
    left, top, right, bottom = (builder.sign(edge) * builder.floor(abs(edge * scale) + 0.5) for edge in edges)
    firsts, lengths = [], []
    for k, (start, end) in enumerate(((top, bottom), (left, right))):
        span, nth = builder.clamp(end - start + 1, min_value=1), ramp(call, bins[k], 2 + k, _RANK, top.data_type)
        ends = start - _ceiling(call, -nth * span, bins[k]), start + _ceiling(call, (nth + 1) * span, bins[k])
        first, last = (builder.min(builder.relu(edge), filled(call, space[k], edge)) for edge in ends)
        firsts.append(first)
        lengths.append(last - first)
    if extents is None:
        return _greatest(call, lengths)

    most, images = call.dims(extents), _images(call, builder.cast(images, "int32"), x)
    # A bin that is smaller than the largest reads its last element again.
    positions = [
        builder.cast(firsts[k] + builder.min(ramp(call, most[k], 4 + k, _RANK, top.data_type), lengths[k] - 1), "int32")
        for k in range(2)
    ]
    values = builder.ext.gather(
        x, [rois.shape[0], channels, *bins, *most, 1], lambda _, c, *__: (images, c, *positions)
    )
    y = masked(call, (lengths[0] > 0) & (lengths[1] > 0), builder.reduce_max(values, axes=[4, 5], keep_dimensions=True))
    return _like_input(call, builder.reshape(y, y.shape[:4]))
