"""Resize and Upsample.

Coordinates are fractions of integers, so they are exact on an axis of any length, and a tie falls the same way on
every device. Only tf_crop_and_resize, whose region is data, has them as floats.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

import mlgraph
from mlgraph import Dim, MLOperand
from onnx_frontend import types
from onnx_frontend.calls import NodeCall
from onnx_frontend.ops.operands import filled, is_float, masked, narrow, ramp, replaced, shaped, widened
from onnx_frontend.registry import translation

_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric", "tf_crop_and_resize"),
)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
# How many elements a filter reaches on each side.
RADIUS = {"linear": 1, "cubic": 2}
# Axes are filtered in one pass while a result reads no more elements than this.
_MAX_TAPS = 8


class _Stretch(NamedTuple):
    """One axis goes from `size` to `length` elements, at a scale of `up` / `down`."""

    size: Dim
    length: Dim
    up: Dim
    down: Dim


class _Line(NamedTuple):
    """Output element i lies at (slope * i + offset) / divisor in the input."""

    slope: Dim
    offset: Dim
    divisor: Dim

    def floor(self, step: Dim) -> Dim:
        return (self.slope * step + self.offset) // self.divisor

    def remainder(self, step: Dim) -> Dim:
        return (self.slope * step + self.offset) % self.divisor


class _Filter(NamedTuple):
    """Along one axis, the positions that each output element reads and their weights. Both are [length, taps]."""

    positions: MLOperand
    weights: MLOperand


class _Method(NamedTuple):
    mode: str
    transform: str = "asymmetric"
    rounding: str | None = None  # before opset 11, it depends on the scale
    cubic_coefficient: float = -0.75
    excludes_outside: bool = False
    antialias: bool = False
    extrapolation: float = 0


def filter_weights(call: NodeCall, mode: str, distance: MLOperand, a: float = -0.75) -> MLOperand:
    """The tent, or Keys's cubic with the coefficient `a`."""
    x = abs(distance)
    if mode == "linear":
        return call.builder.relu(1 - x)
    outer = masked(call, x < 2, (x - 1) * (x - 2) * (x - 2) * a)
    return call.builder.where(x < 1, (x * (a + 2) - (a + 3)) * x * x + 1, outer)


def as_real(call: NodeCall, x: MLOperand) -> MLOperand:
    """The node's first input, of integers, in a floating-point type that holds them."""
    element = call.input_types[0]
    if element is None or element is types.BOOL:
        call.fail("bool cannot be interpolated")
    return call.builder.cast(x, "float32") if element.bits <= 16 else call.in_float64(x)


def saturated(call: NodeCall, y: MLOperand) -> MLOperand:
    """Interpolated integers, kept within their type where a cubic overshoots."""
    limits = np.iinfo((call.input_types[0] or types.INT64).numpy)
    return call.builder.clamp(y, min_value=limits.min, max_value=limits.max)


@translation("Upsample", since=7)
@translation("Resize", until=10)
def upsample(call: NodeCall, x: MLOperand, scales: MLOperand | None = None) -> MLOperand:
    factors = call.attribute("scales") if scales is None else call.array(scales).ravel().tolist()
    call.require(len(factors) == x.rank, f"scales is {factors}, but must have {x.rank} items")
    stretches = _scaled(call, x.shape, factors, scales is not None and _may_change(call, scales, 1))
    mode = call.choice("mode", ("nearest", "linear", "bilinear")).removeprefix("bi")
    return _resample(call, x, dict(enumerate(stretches)), _Method(mode), None)


@translation("Resize", since=11)
def resize(
    call: NodeCall,
    x: MLOperand,
    roi: MLOperand | None = None,
    scales: MLOperand | None = None,
    sizes: MLOperand | None = None,
) -> MLOperand:
    method = _Method(
        call.choice("mode", ("nearest", *RADIUS)),
        call.choice("coordinate_transformation_mode", _TRANSFORMS),
        call.choice("nearest_mode", _ROUNDINGS),
        call.attribute("cubic_coeff_a"),
        bool(call.attribute("exclude_outside")),
        bool(call.attribute("antialias", 0)),
        call.attribute("extrapolation_value"),
    )
    policy = call.choice("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"), "stretch")
    axes = call.axes(call.attribute("axes", None) or range(x.rank), x.rank)
    factors = [] if scales is None else call.array(scales).ravel().tolist()
    counts = [] if sizes is None else call.dims(sizes)
    call.require(not (factors and counts), "scales and sizes cannot both be given")
    call.require(len(factors or counts) == len(axes), f"scales or sizes must have {len(axes)} items")
    if scales is not None and factors:
        stretches = _scaled(call, [x.shape[axis] for axis in axes], factors, _may_change(call, scales, 2))
    else:
        stretches = _fitted(call, [x.shape[axis] for axis in axes], counts, policy)
    if method.transform != "tf_crop_and_resize":
        roi = None
    elif roi is None:
        call.fail("tf_crop_and_resize needs a roi")
    else:
        roi = shaped(call, "roi", roi, [2 * len(axes)])
    return _resample(call, x, dict(zip(axes, stretches, strict=True)), method, roi)


def _may_change(call: NodeCall, scales: MLOperand, input: int) -> bool:
    return call.is_fed(input) or not call.builder.ext.is_constant(scales)


def _scaled(call: NodeCall, sizes: Sequence[Dim], factors: Sequence[float], may_change: bool) -> list[_Stretch]:
    """Scales that may change between runs reach the shaders as parameters, and so do the lengths that follow."""
    stretches = []
    for size, factor in zip(sizes, factors, strict=True):
        call.require(0 < factor < 2**31, f"a scale is {factor}, but must be positive and finite")
        up, down = _simplest_ratio(factor)
        numbers = [_scaled_length(call, size, factor, up, down), up, down]
        if may_change and factor != 1:
            numbers = [call.parameter(number) if isinstance(number, int) else number for number in numbers]
        stretches.append(_Stretch(size, *numbers))
    return stretches


def _simplest_ratio(factor: float) -> tuple[int, int]:
    """A float32 scale is read as the simplest fraction that rounds to it: 0.6 as 3/5."""
    simpler = (Fraction(factor).limit_denominator(2**bits) for bits in itertools.count())
    return next(ratio for ratio in simpler if np.float32(ratio) == np.float32(factor)).as_integer_ratio()


def _scaled_length(call: NodeCall, size: Dim, factor: float, up: int, down: int) -> Dim:
    """The float32 product of a size and a scale, rounded down, by the simplest formula that is sure to give it."""
    guards, exact = call.guards, Fraction(factor)

    def product(scale: Fraction, plus: Fraction = Fraction(0)) -> Dim:
        divisor = max(scale.denominator, plus.denominator)
        return (size * int(scale * divisor) + int(plus * divisor)) // divisor

    if down == 1:
        return size * up
    if exact * down >= up * (1 - Fraction(1, 2**25)) and guards.decide(size * up < 2**22):
        return size * up // down
    whole = product(exact)
    if guards.decide(size <= 2**24) and guards.decide(whole < 2**23):
        # Rounding to float32 can carry the product up to the next integer, from half a unit in the last place below.
        least, most = (product(exact * (1 + Fraction(1, 2**bits))) for bits in (25, 24))
        if guards.equal(least, most):
            return least
        largest = guards.bucket(whole, [2**bits - 1 for bits in range(24)])
        return product(exact, Fraction(2 ** largest.bit_length(), 2**25))
    length = int(np.float32(factor) * np.float32(guards.fix(size)))
    return length if isinstance(size, int) else call.parameter(length)


def _fitted(call: NodeCall, sizes: list[Dim], counts: list[Dim], policy: str) -> list[_Stretch]:
    for size, count in zip(sizes, counts, strict=True):
        call.require(count >= 0, f"sizes is {counts}, but may not be negative")
        call.require(size != 0 or count == 0, f"an empty axis cannot be resized to {count}")
    ratios = [_in_lowest_terms(call, count, size) for size, count in zip(sizes, counts, strict=True)]
    if policy == "stretch":
        return [_Stretch(size, count, *ratio) for size, count, ratio in zip(sizes, counts, ratios, strict=True)]
    up, down = ratios[0]
    for other_up, other_down in ratios[1:]:
        if call.guards.decide(other_up * down < up * other_down) == (policy == "not_larger"):
            up, down = other_up, other_down
    return [_Stretch(size, (2 * size * up + down) // (2 * down), up, down) for size in sizes]


def _in_lowest_terms(call: NodeCall, up: Dim, down: Dim) -> tuple[Dim, Dim]:
    """Plain integers, if the ratio is the same at any size."""
    ratio = Fraction(call.guards.hint(up), call.guards.hint(down) or 1)
    return ratio.as_integer_ratio() if up * ratio.denominator == down * ratio.numerator else (up, down)


def _resample(
    call: NodeCall, x: MLOperand, stretches: dict[int, _Stretch], method: _Method, roi: MLOperand | None
) -> MLOperand:
    builder = call.builder
    shape = [stretches[axis].length if axis in stretches else size for axis, size in enumerate(x.shape)]
    shape = [0 if call.guards.equal(size, 0) else size for size in shape]
    if 0 in shape:
        return builder.expand(filled(call, 0, x), shape)
    is_rounded = method.mode != "nearest" and not is_float(x)
    x = as_real(call, x) if is_rounded else x
    inside, filters = [], dict[int, _Filter]()
    for axis in _in_order(call, stretches):
        stretch = stretches[axis]
        coordinates: _Line | MLOperand
        if roi is not None:
            position = list(stretches).index(axis)
            start, end = (narrow(call, roi, 0, index, 1) for index in (position, len(stretches) + position))
            coordinates = crop = _cropped(call, stretch, builder.cast(start, "float32"), builder.cast(end, "float32"))
            is_inside = (crop >= 0) & (crop <= filled(call, stretch.size - 1, crop))
            inside.append(builder.reshape(is_inside, replaced([1] * x.rank, axis, stretch.length)))
        elif _is_unchanged(call, stretch, method, is_spatial=axis > 1 or x.rank < 3):
            continue
        else:
            coordinates = _coordinates(call, stretch, method.transform)
        if method.mode == "nearest":
            rounding = method.rounding or ("ceil" if call.guards.decide(stretch.up < stretch.down) else "floor")
            x = _nearest(call, x, axis, stretch, rounding, coordinates)
            continue
        own = _filter(call, stretch, method, coordinates, widened(call, x).data_type)
        taps = functools.reduce(operator.mul, (each.weights.shape[1] for each in [*filters.values(), own]))
        if (taps <= _MAX_TAPS) is not True:
            x, filters = _filtered(call, x, filters), {}
        filters[axis] = own
    x = _filtered(call, x, filters)
    for is_inside in inside:
        x = masked(call, is_inside, x, method.extrapolation)
    return saturated(call, builder.round_even(x)) if is_rounded else x


def _in_order(call: NodeCall, stretches: dict[int, _Stretch]) -> list[int]:
    """Axes that shrink greatly come first, so that nothing on the way is far larger than both input and output."""
    if sum(stretch.up != stretch.down for stretch in stretches.values()) < 2:
        return list(stretches)
    return sorted(stretches, key=lambda axis: call.guards.decide(16 * stretches[axis].up >= stretches[axis].down))


def _is_unchanged(call: NodeCall, stretch: _Stretch, method: _Method, *, is_spatial: bool) -> bool:
    """A spatial axis whose size only happens to stay the same is resampled, to the same values, with no new trace."""
    if is_spatial and method.transform != "tf_half_pixel_for_nn":
        return stretch.up == stretch.down
    return call.guards.equal(stretch.up, stretch.down)


def _cropped(call: NodeCall, stretch: _Stretch, start: MLOperand, end: MLOperand) -> MLOperand:
    last = filled(call, stretch.size - 1, start)
    if call.guards.equal(stretch.length, 1):
        return (start + end) * 0.5 * last
    steps = ramp(call, stretch.length, 0, 1, start.data_type)
    # Dividing is not exact on every device, and the last sample must not slip outside.
    between = start * last + steps * (end - start) * last / filled(call, stretch.length - 1, start)
    return call.builder.where(steps < filled(call, stretch.length - 1, start), between, end * last)


def _coordinates(call: NodeCall, stretch: _Stretch, transform: str) -> _Line:
    size, count, up, down = stretch
    if transform == "pytorch_half_pixel" and call.guards.equal(count, 1):
        return _Line(0, 0, 1)
    slope, offset, divisor = {
        "align_corners": _Line(size - 1, 0, count - 1),
        "asymmetric": _Line(down, 0, up),
        "tf_half_pixel_for_nn": _Line(2 * down, down, 2 * up),
        "half_pixel_symmetric": _Line(2 * down, (1 - count) * down + (size - 1) * up, 2 * up),
    }.get(transform, _Line(2 * down, down - up, 2 * up))
    # The algebra needs these signs, and cannot tell them for a size such as a pooling's.
    return _Line(mlgraph.maximum(slope, 0), offset, mlgraph.maximum(divisor, 1))


def _filter(call: NodeCall, stretch: _Stretch, method: _Method, coordinates: _Line | MLOperand, real: str) -> _Filter:
    builder = call.builder
    # Antialiasing widens the filter by down / up, if that is more than 1.
    is_widened = method.antialias and (stretch.up < stretch.down) is not False
    up, down = mlgraph.maximum(mlgraph.minimum(stretch.up, stretch.down), 1), stretch.down
    radius = (RADIUS[method.mode] * down + up - 1) // up if is_widened else RADIUS[method.mode]
    shape = [stretch.length, 2 * radius]
    if isinstance(coordinates, _Line):
        whole = builder.ext.iota(shape, lambda step, _: coordinates.floor(step))
        fraction = _fractions(call, coordinates, shape, real)
    else:
        given = builder.expand(coordinates[:, None], shape)
        whole, fraction = builder.cast(builder.floor(given), "int32"), builder.cast(given - builder.floor(given), real)

    taps = builder.ext.iota(shape, lambda _, tap: tap + 1 - radius)
    positions, distances = whole + taps, builder.cast(taps, real) - fraction
    if is_widened:
        distances *= call.scalar(up, real) / call.scalar(down, real)
    weights = filter_weights(call, method.mode, distances, method.cubic_coefficient)
    if method.excludes_outside:
        weights = masked(call, (positions >= 0) & (positions < filled(call, stretch.size, positions)), weights)
    if method.excludes_outside or is_widened:
        weights /= builder.reduce_sum(weights, axes=[1], keep_dimensions=True)
    return _Filter(positions, weights)


def _filtered(call: NodeCall, x: MLOperand, filters: Mapping[int, _Filter]) -> MLOperand:
    """`x` filtered along some axes at once. The terms have an axis of taps for each, after those of the result."""
    if not filters:
        return x
    builder, tap_axes = call.builder, {axis: x.rank + k for k, axis in enumerate(filters)}
    lengths = [filters[axis].weights.shape[0] if axis in filters else size for axis, size in enumerate(x.shape)]
    shape = [*lengths, *(each.weights.shape[1] for each in filters.values())]

    def spread(axis: int, table: MLOperand) -> MLOperand:
        sizes = [size if k in (axis, tap_axes[axis]) else 1 for k, size in enumerate(shape)]
        return builder.expand(builder.reshape(table, sizes), shape)

    positions = {axis: spread(axis, each.positions) for axis, each in filters.items()}
    near = builder.ext.gather(x, shape, lambda *index: (positions.get(axis, index[axis]) for axis in range(x.rank)))
    weights = functools.reduce(operator.mul, (spread(axis, each.weights) for axis, each in filters.items()))
    return builder.reduce_sum(widened(call, near) * weights, axes=list(tap_axes.values()))


def _fractions(call: NodeCall, line: _Line, shape: Sequence[Dim], real: str) -> MLOperand:
    """How far each output element, along the first axis, lies beyond the input element before it."""
    coarse = line.divisor // 2**31 + 1 if call.guards.decide(line.divisor >= 2**31) else 1
    remainders = call.builder.ext.iota(shape, lambda step, _: line.remainder(step) // coarse)
    return call.builder.cast(remainders, real) / call.scalar(line.divisor // coarse, real)


def _nearest(
    call: NodeCall, x: MLOperand, axis: int, stretch: _Stretch, rounding: str, coordinates: _Line | MLOperand
) -> MLOperand:
    builder, shape = call.builder, replaced(x.shape, axis, stretch.length)
    is_halfway, is_upward = rounding.startswith("round"), rounding in ("ceil", "round_prefer_floor")
    if isinstance(coordinates, MLOperand):
        shift = 0.5 * is_halfway
        nearest = builder.ceil(coordinates - shift) if is_upward else builder.floor(coordinates + shift)
        positions = builder.reshape(builder.cast(nearest, "int32"), replaced([1] * x.rank, axis, stretch.length))
        return builder.ext.gather(x, shape, lambda *index: (*index[:axis], positions, *index[axis + 1 :]))
    slope, offset, divisor = coordinates
    nudge = divisor - is_upward if is_halfway else (2 * divisor - 1) * is_upward
    line = _Line(2 * slope, 2 * offset + nudge, 2 * divisor)

    def locate(*index: Dim) -> list[Dim]:
        return replaced(index, axis, mlgraph.minimum(mlgraph.maximum(line.floor(index[axis]), 0), stretch.size - 1))

    return builder.ext.reindex(x, shape, locate)
