"""Reads the attributes that say how the window of a convolution or a pooling slides."""

from __future__ import annotations

from collections.abc import Sequence

import mlgraph
from mlgraph import Dim, Sliding
from onnx_frontend.calls import NodeCall

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def per_axis(call: NodeCall, name: str, count: int, default: int | None, least: int) -> list[int]:
    """An attribute that lists `count` integers. It is required if there is no `default`."""
    values: list[int] = call.attribute(name) if default is None else call.attribute(name, None) or [default] * count
    call.require(len(values) == count, f"{name} is {values}, but must have {count} items")
    call.require(all(value >= least for value in values), f"{name} is {values}, but each must be at least {least}")
    return values


def steps(call: NodeCall, rank: int) -> list[tuple[int, int]]:
    """The stride and dilation of each axis."""
    return list(zip(per_axis(call, "strides", rank, 1, 1), per_axis(call, "dilations", rank, 1, 1), strict=True))


def padding(call: NodeCall, rank: int) -> tuple[str, list[int]]:
    mode, pads = call.choice("auto_pad", _AUTO_PADS, "NOTSET"), per_axis(call, "pads", 2 * rank, 0, 0)
    call.require(mode == "NOTSET" or not any(pads), f"pads is {pads}, but auto_pad is {mode}")
    return mode, pads


def leading_share(mode: str, total: Dim) -> Dim:
    """How much of an axis's padding goes at its start, when only the total is known."""
    total = mlgraph.maximum(total, 0)
    return total // 2 if mode == "SAME_UPPER" else (total + 1) // 2


def slidings(call: NodeCall, space: Sequence[Dim], window: Sequence[Dim], *, is_pool: bool = False) -> list[Sliding]:
    """How the node's window moves over `space`."""
    rank = len(space)
    mode, pads = padding(call, rank)
    ceil_mode = is_pool and call.attribute("ceil_mode", 0)
    complaint = f"a window of {list(window)} does not fit in an input of {list(space)}"
    result = []
    for size, taps, step, before, after in zip(space, window, steps(call, rank), pads, pads[rank:], strict=False):
        if mode.startswith("SAME"):
            sliding = _keeping_size(mode, size, taps, *step)
        else:
            sliding = Sliding.over(size, taps, *step, before, after, "ceil_inside" if ceil_mode else "floor")
            if is_pool and not ceil_mode and not call.guards.decide(sliding.count >= 1):
                # ONNX's shape inference and onnxruntime round towards 0, so a slightly short input has one window.
                sliding = Sliding.over(size, taps, *step, before, after, "ceil")
        call.require(sliding.count >= (0 if is_pool else 1), complaint)
        result.append(sliding)
    return result


def _keeping_size(mode: str, size: Dim, window: Dim, stride: int, dilation: int) -> Sliding:
    """Padded so that there is a window for every `stride` elements."""
    count = (size + stride - 1) // stride
    total = mlgraph.maximum(Sliding.transposed(count, window, stride, dilation).count - size, 0)
    before = leading_share(mode, total)
    return Sliding(window, count, stride, dilation, before, total - before)
