"""Operators that select elements by their values. The size of the result depends on data, so they run on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_frontend.calls import OnnxCall
from onnx_frontend.registry import on_host
from onnx_frontend.types import Array
from onnx_frontend.values import Varying


@on_host("NonZero")
def non_zero(call: OnnxCall, x: Array) -> Varying:
    return Varying(np.array(np.nonzero(np.atleast_1d(x))), 1)


def _along_axis(call: OnnxCall, x: Array) -> tuple[Array, int]:
    """Without the attribute `axis`, the input is flattened."""
    axis = call.attribute("axis", None)
    return (x.ravel(), 0) if axis is None else (x, call.axis(axis, x.ndim))


@on_host("Compress")
def compress(call: OnnxCall, x: Array, condition: Array) -> Varying:
    call.require(condition.ndim == 1, f"condition has shape {list(condition.shape)}, but must be a vector")
    x, axis = _along_axis(call, x)
    return Varying(np.compress(condition[: x.shape[axis]], x, axis), axis)


@on_host("Unique")
def unique(call: OnnxCall, x: Array) -> list[Varying | Array]:
    x, axis = _along_axis(call, x)
    sortable = x.astype(np.float32) if x.dtype.name == "bfloat16" else x
    _, first, inverse, counts = np.unique(sortable, True, True, True, axis if x.ndim > 1 else None)
    inverse = inverse.ravel()
    if not call.choice("sorted", (0, 1)):
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return [Varying(np.take(x, first, axis), axis), Varying(first, 0), inverse, Varying(counts, 0)]


@on_host("NonMaxSuppression")
def non_max_suppression(
    call: OnnxCall,
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
) -> Varying:
    def number(name: str, given: Array | None, default: Any) -> Any:
        return default if given is None else call.only(name, list(given.flat))

    fits = boxes.ndim == scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
    call.require(fits, f"boxes has shape {list(boxes.shape)} and scores has {list(scores.shape)}, which do not fit")
    most = number("max_output_boxes_per_class", max_output_boxes_per_class, 0)
    overlap, least = number("iou_threshold", iou_threshold, 0), number("score_threshold", score_threshold, None)
    call.require(0 <= overlap <= 1, f"iou_threshold is {overlap}, but must be from 0 to 1")
    first, second = boxes[..., :2], boxes[..., 2:]
    if call.choice("center_point_box", (0, 1)):
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    selected = []
    for batch, kind in np.ndindex(scores.shape[:2]):
        row = scores[batch, kind]
        candidates = np.arange(len(row)) if least is None else np.flatnonzero(row > least)
        ranked = candidates[np.argsort(-row[candidates], stable=True)]
        selected += [(batch, kind, box) for box in _survivors(low[batch], high[batch], ranked, most, overlap)]
    return Varying(np.array(selected, np.int64).reshape(-1, 3), 0)


def _survivors(low: Array, high: Array, ranked: Array, most: int, overlap: float) -> list[int]:
    """Take the best box that is left, and drop those that overlap it too much, until there are enough."""
    kept: list[int] = []
    while len(ranked) and len(kept) < most:
        best, rest = ranked[0], ranked[1:]
        kept.append(best)
        with np.errstate(all="ignore"):
            shared = np.maximum(np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest]), 0).prod(-1)
            areas = (high[ranked] - low[ranked]).prod(-1)
            ranked = rest[~(shared / (areas[0] + areas[1:] - shared) > overlap)]
    return kept
