"""QuantizeLinear and its kin, and the reading of scales and zero points that all quantised operators share."""

from __future__ import annotations

import math

import ml_dtypes

from mlgraph import MLOperand
from onnx_frontend import minifloats, types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.contrib import microsoft
from onnx_frontend.ops.operands import along, filled, masked, ramp, replaced, shaped, widened
from onnx_frontend.registry import translation
from onnx_frontend.types import ElementType
from onnx_frontend.values import Typed


def to_levels(call: NodeCall, steps: MLOperand, zero: MLOperand | None, element: ElementType) -> Typed:
    """The level of type `element` that is nearest to each number of steps from the zero point."""
    saturate = call.attribute("saturate", 1)
    if element.is_minifloat:
        if (zero := unless_zero(call, zero)) is not None:
            steps += call.builder.cast(types.as_numbers(call.builder, zero, element), steps.data_type)
        return Typed(minifloats.encode(call.builder, steps, element.numpy, saturate=saturate), element)
    info = ml_dtypes.iinfo(element.numpy)
    levels = call.builder.ext.quantize(steps, element.carrier, zero_point=zero, limits=(info.min, info.max))
    return Typed(levels, element)


@translation("DynamicQuantizeLinear")
def quantize_dynamically(call: NodeCall, x: MLOperand) -> list[MLOperand]:
    """uint8 levels, and the scale and zero point that fit them to the range of `x`."""
    builder = call.builder
    # One reduction finds how far the values reach on both sides of zero.
    both = builder.expand(x, [2, *x.shape])
    both = builder.where(ramp(call, 2, 0, both.rank) > 0, both, -both)
    reaches = builder.reduce_max(both, axes=range(1, both.rank))
    below, above = (builder.max(builder.reshape(reach, []), filled(call, 0, x)) for reach in builder.split(reaches, 2))
    scale = masked(call, above + below > 0, (above + below) / 255, 1)
    zero = builder.ext.quantize(below, "uint8", scale=scale)
    return [builder.ext.quantize(x, "uint8", scale=scale, zero_point=zero), scale, zero]


def is_single(call: NodeCall, x: MLOperand) -> bool:
    return call.guards.equal(math.prod(x.shape), 1)


def unless_zero(call: NodeCall, zero: MLOperand | None) -> MLOperand | None:
    """A zero point, or None if there is nothing to subtract."""
    ext = call.builder.ext
    return None if zero is None or (ext.is_constant(zero) and not ext.evaluate(zero).any()) else zero


def per_tensor(call: NodeCall, name: str, parameter: MLOperand) -> MLOperand:
    """A scale or zero point that must be one value for a whole tensor, as a scalar."""
    call.require(is_single(call, parameter), f"{name} has shape {list(parameter.shape)}, but must be a single value")
    return widened(call, call.builder.reshape(parameter, []))


def output_levels(call: NodeCall, steps: MLOperand, zero: MLOperand | None, like: MLOperand) -> Typed:
    """`to_levels` for an output whose type is that of its zero point, or without one, that of `like`."""
    element = types.BY_NUMPY[(like if zero is None else zero).data_type]
    return to_levels(call, steps, None if zero is None else per_tensor(call, "the output's zero point", zero), element)


def in_blocks(call: NodeCall, name: str, parameter: MLOperand, x: MLOperand, axis: int, block: int) -> MLOperand:
    """A parameter with one value for each `block` elements along an axis of `x`, as a view of the shape of `x`."""
    call.require(block > 0, f"block_size is {block}, but must be positive")
    parameter = shaped(call, name, parameter, replaced(x.shape, axis, (x.shape[axis] + block - 1) // block))
    return call.builder.ext.reindex(parameter, x.shape, lambda *index: replaced(index, axis, index[axis] // block))


def _spread(call: NodeCall, name: str, parameter: MLOperand, x: MLOperand) -> MLOperand:
    """A scale or zero point of the whole tensor, of an axis or of blocks, ready to broadcast to `x`."""
    axis, block = call.attribute("axis", 1), call.attribute("block_size", 0)
    call.require(block >= 0, f"block_size is {block}, but may not be negative")
    if is_single(call, parameter) and (parameter.rank <= 1 or not block):
        return call.builder.reshape(parameter, [])
    if block:
        return in_blocks(call, name, parameter, x, call.axis(axis, x.rank), block)
    return along(call, name, parameter, x, call.axis(axis, x.rank) if x.rank != 1 else 0)


def _chosen_type(call: NodeCall, attribute: str) -> ElementType | None:
    code = call.attribute(attribute, 0)
    return types.from_code(code) if code else None


@translation("QuantizeLinear")
@microsoft("QuantizeLinear")
def quantize_linear(call: NodeCall, x: MLOperand, scale: MLOperand, zero: MLOperand | None = None) -> Typed:
    builder, chosen, precision = call.builder, _chosen_type(call, "output_dtype"), _chosen_type(call, "precision")
    element = (None if zero is None else call.input_types[2]) or chosen or types.UINT8
    call.require(chosen in (None, element), f"output_dtype is {chosen}, but the zero point is {element}")
    is_small = element.is_minifloat or ("int" in element.name and element.bits <= 16)
    call.require(is_small, f"nothing can be quantised to {element}")
    scale = types.as_numbers(builder, scale, call.input_types[1])

    def rounded(value: MLOperand) -> MLOperand:
        if precision is types.DOUBLE:
            return call.in_float64(value)
        return types.convert(builder, value, precision or types.FLOAT)

    steps = rounded(rounded(x) / rounded(_spread(call, "y_scale", scale, x)))
    return to_levels(call, steps, None if zero is None else _spread(call, "y_zero_point", zero, x), element)


@translation("DequantizeLinear")
@microsoft("DequantizeLinear")
def dequantize_linear(call: NodeCall, x: MLOperand, scale: MLOperand, zero: MLOperand | None = None) -> Typed:
    element = _chosen_type(call, "output_dtype") or call.input_types[1] or types.FLOAT
    call.require(element.is_float, f"the output would be {element}, but must be a floating-point type")
    builder, source = call.builder, call.input_types[0]
    scale = types.as_numbers(builder, scale, call.input_types[1])
    if source in types.MINIFLOATS:
        steps = types.as_numbers(builder, x, source)
        if (zero := unless_zero(call, zero)) is not None:
            steps -= _spread(call, "x_zero_point", types.as_numbers(builder, zero, source), x)
        return Typed(steps * _spread(call, "x_scale", widened(call, scale), x), element)
    if element.carrier != scale.data_type:
        scale = widened(call, scale)
    if x.data_type == "int32":  # a bias, whose zero point is nearly always 0
        zero = unless_zero(call, zero)
    zero = None if zero is None else _spread(call, "x_zero_point", zero, x)
    if zero is not None and source in (types.INT16, types.UINT16):
        zero = call.builder.cast(zero, "float32")  # exact for these, and cheaper than their carrier's difference
    return Typed(call.builder.ext.dequantize(x, _spread(call, "x_scale", scale, x), zero_point=zero), element)
