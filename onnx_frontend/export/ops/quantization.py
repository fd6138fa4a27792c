"""Linear quantisation: ONNX's own operators where they fit, so that runtimes keep weights quantised."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlgraph import Dim, MLOperand
from onnx_frontend.export.ops.integers import truncated
from onnx_frontend.export.registry import exports
from onnx_frontend.export.writer import Value, Writer, element_of, limits_of


def _granularity(w: Writer, input: Value, scale: Value, zero_point: Value) -> tuple[list[Value], dict[str, int]] | None:
    """The parameters and attributes of ONNX's operators, if they are for the tensor, an axis, or blocks along one."""
    if element_of(zero_point.data_type).bits > 8 or scale.data_type != "float32":
        return None
    varying = [axis for axis, count in enumerate(scale.shape) if count != 1]
    blocked = [axis for axis, count in enumerate(scale.shape) if count != input.shape[axis]]
    if len(varying) <= 1 and not set(varying) & set(blocked):
        shape = [scale.shape[axis] for axis in varying]
        return [_reshaped(w, x, shape) for x in (scale, zero_point)], {"axis": varying[0]} if varying else {}
    axis = blocked[0] if blocked else 0
    if len(blocked) <= 1 and isinstance(block := input.shape[axis] // scale.shape[axis], int):
        return [scale, zero_point], {"axis": axis, "block_size": block}
    return None


def _reshaped(w: Writer, x: Value, shape: Sequence[Any]) -> Value:
    """Runtimes recognise quantised weights only if their parameters are initializers."""
    return w.array(x.constant.array().reshape(shape)) if x.constant else w.reshape(x, shape)


def _per_element(w: Writer, x: Value, shape: Sequence[Dim]) -> Value:
    """A parameter for each block, ready to broadcast to `shape`."""
    repeats = [1 if count == 1 else size // count for size, count in zip(shape, x.shape, strict=True)]
    if all(times == 1 for times in repeats):
        return x
    spread = w.op("Expand", w.op("Unsqueeze", x, range(1, 2 * x.rank, 2)), [n for times in repeats for n in (1, times)])
    return w.reshape(spread, [1 if count == 1 else size for size, count in zip(shape, x.shape, strict=True)])


@exports("quantize_linear")
def quantize_linear(w: Writer, output: MLOperand, input: Value, scale: Value, zero_point: Value) -> Value:
    if (native := _granularity(w, input, scale, zero_point)) is not None:
        return w.typed("QuantizeLinear", [output.data_type], [input, *native[0]], **native[1])[0]
    scale, zero_point = (_per_element(w, x, input.shape) for x in (scale, zero_point))
    return quantize(w, output, input, scale, zero_point)


@exports("dequantize_linear")
def dequantize_linear(w: Writer, output: MLOperand, input: Value, scale: Value, zero_point: Value) -> Value:
    if (native := _granularity(w, input, scale, zero_point)) is not None:
        return w.typed("DequantizeLinear", [output.data_type], [input, *native[0]], **native[1])[0]
    return dequantize(w, input, *(_per_element(w, x, input.shape) for x in (scale, zero_point)))


@exports("ext.quantize")
def quantize(
    w: Writer,
    output: MLOperand,
    input: Value,
    scale: Value | None,
    zero_point: Value | None,
    limits: Sequence[float] | None = None,
    data_type: object = None,
) -> Value:
    limits = limits or limits_of(output.data_type)
    levels = w.op("Round", w.op("Div", w.wide(input), w.wide(scale)) if scale else w.wide(input))
    if max(map(abs, limits)) > 2**23:  # more than a float can count
        levels = truncated(w, w.op("Clip", levels, -(2**32), 2**32), "int64")
    if zero_point is not None:
        levels = w.op("Add", levels, w.cast(zero_point, levels.data_type))
    levels = w.op("Clip", levels, *limits)
    return truncated(w, levels, output.data_type) if levels.is_float else levels


@exports("ext.dequantize")
def dequantize(w: Writer, input: Value, scale: Value, zero_point: Value | None) -> Value:
    scale = w.wide(scale)
    if zero_point is not None:
        is_exact = element_of(input.data_type).bits > 8 and not zero_point.is_float
        input = w.op("Sub", *(w.cast(x, "int64" if is_exact else scale.data_type) for x in (input, zero_point)))
    return w.op("Mul", w.cast(input, scale.data_type), scale)
