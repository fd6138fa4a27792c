"""The geometry of a sliding window, from the attributes that convolutions and poolings share."""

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
    total = mlgraph.maximum(total, 0)
    return total // 2 if mode == "SAME_UPPER" else (total + 1) // 2


def slidings(
    call: NodeCall, space: Sequence[Dim], window: Sequence[Dim], *, ceil_mode: bool = False
) -> tuple[list[Sliding], list[Dim]]:
    """How the node's window moves over `space`, and the padding at the end of each axis."""
    rank = len(space)
    mode, pads = padding(call, rank)
    result, trailing = [], []
    for axis, (stride, dilation) in enumerate(steps(call, rank)):
        size, span = space[axis], (window[axis] - 1) * dilation + 1
        before: Dim = pads[axis]
        after: Dim = pads[rank + axis]
        if mode.startswith("SAME"):
            count = (size + stride - 1) // stride
            total = mlgraph.maximum((count - 1) * stride + span - size, 0)
            before = leading_share(mode, total)
            after = total - before
        elif ceil_mode:  # a last window may overhang, but may not start in the padding
            count = mlgraph.minimum(size + before + after - span + stride - 1 + stride, size + before + stride - 1)
            count = count // stride
        else:
            count = (size + before + after - span) // stride + 1
        call.require(count >= 1, f"a window of {list(window)} does not fit in an input of {list(space)}")
        result.append(Sliding(window[axis], count, stride, dilation, before))
        trailing.append(after)
    return result, trailing
