"""onnxruntime's operators on channels-last images. Its optimisers write them, mostly into diffusion models."""

from __future__ import annotations

from mlgraph import MLOperand
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.convolution import conv
from onnx_frontend.ops.normalization import normalized_groups
from onnx_frontend.ops.operands import along, biased_along, channels_first, move_axis, ranked, shaped
from onnx_frontend.ops.pooling import max_pool


@microsoft("NhwcConv")
def nhwc_conv(call: NodeCall, x: MLOperand, w: MLOperand, bias: MLOperand | None) -> MLOperand:
    return channels_first(call, x, lambda x: conv(call, x, move_axis(call, w, -1, 1), bias))


@microsoft("NhwcMaxPool")
def nhwc_max_pool(call: NodeCall, x: MLOperand) -> MLOperand:
    return channels_first(call, x, lambda x: max_pool(call, x)[0])


@microsoft("GroupNorm")
def group_norm(call: NodeCall, x: MLOperand, gamma: MLOperand, beta: MLOperand) -> MLOperand:
    """gamma and beta may be float32 when the image is float16."""
    builder = call.builder

    def normalized(x: MLOperand) -> MLOperand:
        y = builder.reshape(normalized_groups(call, builder.cast(x, gamma.data_type), "groups"), x.shape)
        y = y * along(call, "gamma", gamma, y, 1) + along(call, "beta", beta, y, 1)
        return builder.cast(y * builder.sigmoid(y) if call.choice("activation", (0, 1)) else y, x.data_type)

    return channels_first(call, x, normalized, is_last=call.attribute("channels_last", 1))


@microsoft("SkipGroupNorm", only={"channels_last": [1]})
def skip_group_norm(
    call: NodeCall, x: MLOperand, gamma: MLOperand, beta: MLOperand, skip: MLOperand, bias: MLOperand | None
) -> list[MLOperand]:
    batch, _, _, channels = ranked(call, "X", x, 4, 4)
    if skip.rank == 2:
        skip = call.builder.reshape(shaped(call, "skip", skip, [batch, channels]), [batch, 1, 1, channels])
    total = shaped(call, "X, broadcast with skip,", x + skip, x.shape)
    total = biased_along(call, "bias", bias, total, -1)
    return [group_norm(call, total, gamma, beta), total]
