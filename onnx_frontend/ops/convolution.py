"""Convolution and its transpose, in any number of dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import attrs

from mlgraph import Dim, MLOperand, Sliding
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import biased_along, filled, move_axis, ranked, shaped
from onnx_frontend.ops.windows import leading_share, padding, per_axis, slidings, steps
from onnx_frontend.registry import translation

# The values that onnxruntime's CPU kernel of CausalConvWithState takes.
_CPU_OPTIONS = {"ndim": [1], "state_channels_last": [-1]} | {
    name: [0]
    for name in ("input_channel_offset", "input_channels", "state_length", "state_update_capacity", "state_window")
}


def filter_window(call: NodeCall, x: MLOperand, w: MLOperand) -> Sequence[Dim]:
    rank = len(ranked(call, "X", x, 3))
    window = ranked(call, "W", w, rank, rank)[2:]
    return shaped(call, "W", w, [*w.shape[:2], *(call.attribute("kernel_shape", None) or window)]).shape[2:]


def with_bias(call: NodeCall, y: MLOperand, bias: MLOperand | None) -> MLOperand:
    return biased_along(call, "B", bias, y, 1)


@translation("Conv")
def conv(call: NodeCall, x: MLOperand, w: MLOperand, bias: MLOperand | None = None) -> MLOperand:
    moves = slidings(call, x.shape[2:], filter_window(call, x, w))
    return with_bias(call, call.builder.ext.conv(x, w, moves, groups=call.attribute("group", 1)), bias)


@translation("ConvTranspose")
def conv_transpose(call: NodeCall, x: MLOperand, w: MLOperand, bias: MLOperand | None = None) -> MLOperand:
    window = filter_window(call, x, w)
    rank = len(window)
    mode, pads = padding(call, rank)
    extra = per_axis(call, "output_padding", rank, 0, 0)
    # Some exporters include the batch and channels.
    wanted = call.attribute("output_shape", [])
    call.require(len(wanted) in (0, rank, rank + 2), f"output_shape is {wanted}, but must have {rank} items")
    moves = []
    for axis, (stride, dilation) in enumerate(steps(call, rank)):
        size = x.shape[2 + axis]
        call.require(extra[axis] < max(stride, dilation), f"output_padding is {extra}, but must be less than a step")
        whole = Sliding.transposed(size, window[axis], stride, dilation).count + extra[axis]
        if wanted or mode.startswith("SAME"):
            count = wanted[axis - rank] if wanted else size * stride
            before = leading_share(mode, whole - count)
        else:
            count, before = whole - pads[axis] - pads[rank + axis], pads[axis]
        call.require(count >= 1, f"the output would have size {count} on axis {2 + axis}")
        moves.append(Sliding(window[axis], count, stride, dilation, before))
    return with_bias(call, call.builder.ext.conv_transpose(x, w, moves, groups=call.attribute("group")), bias)


@translation("CausalConvWithState")
def causal_conv_with_state(
    call: NodeCall, x: MLOperand, w: MLOperand, bias: MLOperand | None = None, past: MLOperand | None = None
) -> list[MLOperand]:
    """ONNX has a function body for this only where the model declares the input's sizes."""
    builder, (batch, channels, length) = call.builder, ranked(call, "input", x, 3, 3)
    window, dilation = call.guards.fix(ranked(call, "weight", w, 3, 3)[2]), call.attribute("dilation", 1)
    call.require(min(window, dilation) > 0, f"the kernel's size {window} and dilation {dilation} must be positive")
    state = [batch, channels, (window - 1) * dilation]
    past = builder.expand(filled(call, 0, x), state) if past is None else shaped(call, "past_state", past, state)

    def joined(sizes: Sequence[Dim], position: Callable[..., Dim]) -> MLOperand:
        """Elements of the state followed by the input. A Concat would take a dispatch of its own."""
        shape = [batch, channels, *sizes]
        old = builder.ext.reindex(past, shape, lambda b, c, *i: (b, c, position(*i)), padding=0)
        return old + builder.ext.reindex(x, shape, lambda b, c, *i: (b, c, position(*i) - state[2]), padding=0)

    taps = joined([length, window], lambda token, tap: token + tap * dilation)
    y = with_bias(call, builder.reduce_sum(taps * shaped(call, "weight", w, [channels, 1, window]), axes=[3]), bias)
    is_gated = call.choice("activation", ("none", "silu", "swish"), "none") != "none"
    return [y * builder.sigmoid(y) if is_gated else y, joined(state[2:], lambda k: length + k)]


@microsoft("CausalConvWithState", only=_CPU_OPTIONS)
def microsoft_causal_conv_with_state(
    call: NodeCall, x: MLOperand, weight: MLOperand, bias: MLOperand | None, past_state: MLOperand | None
) -> list[MLOperand]:
    if not call.attribute("channels_last", 0):
        return causal_conv_with_state(call, x, weight, bias, past_state)
    builder, (batch, _, *channels) = call.builder, ranked(call, "input", x, 3)

    def channels_first(name: str, x: MLOperand) -> MLOperand:
        length = ranked(call, name, x, 3)[1]
        x = builder.reshape(shaped(call, name, x, [batch, length, *channels]), [batch, length, math.prod(channels)])
        return move_axis(call, x, 2, 1)

    past_state = None if past_state is None else channels_first("past_state", past_state)
    results = causal_conv_with_state(call, channels_first("input", x), weight, bias, past_state)
    return [builder.reshape(move_axis(call, y, 1, 2), [batch, y.shape[2], *channels]) for y in results]


@translation("Col2Im")
def col2im(call: NodeCall, x: MLOperand, image_shape: MLOperand, block_shape: MLOperand) -> MLOperand:
    space, window = call.dims(image_shape), call.integers(block_shape)
    rank, area = len(space), math.prod(window)
    call.require(len(window) == rank and min(window) > 0, f"block_shape is {window}, but must be {rank} positive sizes")
    moves, (batch, rows, _) = slidings(call, space, window), ranked(call, "input", x, 3, 3)
    counts = [move.count for move in moves]
    x = shaped(call, "input", x, [batch, rows // area * area, math.prod(counts)])
    blocks = call.builder.reshape(x, [batch, rows // area, *window, *counts])
    patches = call.builder.transpose(blocks, permutation=[0, 1, *range(2 + rank, blocks.rank), *range(2, 2 + rank)])
    return call.builder.ext.fold(patches, [attrs.evolve(m, count=n) for m, n in zip(moves, space, strict=True)])
