"""Resizing images. Output element i of m is centred on input coordinate (i + 1/2) * n / m - 1/2.

Coordinates are worked out in integers, as multiples of 1 / 2m, so that every driver picks the same elements.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, get_args

from mlgraph.ir import build, dims
from mlgraph.ir.build import apply
from mlgraph.ir.dims import Dim, Shape
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.nodes import Node
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import (
    BYTES,
    FLOATS,
    Size,
    Takes,
    operator,
)

InterpolationMode: TypeAlias = Literal["nearest-neighbor", "linear"]

_IMAGES = Takes(FLOATS | BYTES, min_rank=4, max_rank=4)


@operator(_IMAGES, input=_IMAGES)
def resample2d(
    call: BuilderCall,
    input: Node,
    mode: InterpolationMode,
    scales: Sequence[float],
    sizes: Sequence[Size] | None,
    axes: Sequence[int],
) -> Node:
    call.choice("mode", mode, get_args(InterpolationMode))
    resized = call.axes("axes", call.items("axes", axes, 2), input.rank)
    listed = call.items("scales", scales, 2)
    factors = [call.coefficient(f"scales[{k}]", scale, DataType.FLOAT32) for k, scale in enumerate(listed)]
    call.require(all(0 < factor < float("inf") for factor in factors), f"scales is {listed}, but must be positive")
    shape = list(input.shape)
    given = None if sizes is None else call.dims("sizes", sizes, 2, least=call.least_size)
    for k, axis in enumerate(resized):
        numerator, denominator = factors[k].as_integer_ratio()
        shape[axis] = input.shape[axis] * numerator // denominator if given is None else given[k]
    call.check_size("the output", input.dtype, tuple(shape))
    if 0 in shape:
        return build.fill(0, input.dtype, shape)
    call.require(0 not in input.shape, f"input has shape {list(input.shape)}, so there is nothing to sample")
    changed = [axis for axis in sorted(resized) if shape[axis] != input.shape[axis]]
    if not changed:
        return input
    return (_linear if mode == "linear" else _nearest)(input, tuple(shape), changed)


def _nearest(x: Node, shape: Shape, axes: Sequence[int]) -> Node:
    factors = [dims.exact_quotient(new, old) for new, old in zip(shape, x.shape, strict=True)]
    if all(isinstance(factor, int) for factor in factors):
        return build.reindex(x, shape, lambda *index: (i // (k or 1) for i, k in zip(index, factors, strict=True)))
    positions = {}
    for axis in axes:
        centres, unit = _centres(x.shape, shape, axis)
        positions[axis] = _table(apply("div", apply("sub", centres, 1), unit), DataType.INT32)
    return _sampled(x, shape, positions)


def _linear(x: Node, shape: Shape, axes: Sequence[int]) -> Node:
    working = x.dtype.wide if x.dtype.is_float else DataType.FLOAT32

    def blended(remaining: Sequence[int], positions: Mapping[int, Node]) -> Node:
        if not remaining:
            return build.cast(_sampled(x, shape, positions), working)
        axis, *rest = remaining
        *neighbours, weight = _neighbours(x.shape, shape, axis, working)
        low, high = (blended(rest, {**positions, axis: neighbour}) for neighbour in neighbours)
        return apply("add", apply("mul", low, apply("sub", 1, weight)), apply("mul", high, weight))

    result = blended(axes, {})
    return build.relabel(result if x.dtype.is_float else apply("round_even", result), x.dtype)


def _neighbours(old: Shape, new: Shape, axis: int, dtype: DataType) -> tuple[Node, Node, Node]:
    """The positions on each side of every output element along an axis, and the weight of the second."""
    centres, unit = _centres(old, new, axis)
    last = apply("mul", _int64(old[axis] - 1), unit)
    coordinates = apply("min", apply("max", apply("sub", centres, _int64(new[axis])), 0), last)
    low, excess = apply("div", coordinates, unit), apply("rem", coordinates, unit)
    weight = apply("div", build.cast(excess, dtype), build.cast(unit, dtype))
    high = apply("add", low, apply("min", excess, 1))
    return _table(low, DataType.INT32), _table(high, DataType.INT32), _table(weight, dtype)


def _centres(old: Shape, new: Shape, axis: int) -> tuple[Node, Node]:
    """How far each output element's centre is from the input's edge, in units of 1 / 2m; and 2m."""
    along = (new[axis], *(1,) * (len(new) - axis - 1))
    odd = apply("add", apply("mul", build.iota(along, lambda i, *_: i, DataType.INT64), 2), 1)
    return apply("mul", odd, _int64(old[axis])), apply("mul", _int64(new[axis]), 2)


def _int64(size: Dim) -> Node:
    return build.size(size, DataType.INT64)


def _table(values: Node, dtype: DataType) -> Node:
    """Held in memory, so that it is worked out once for a row or column, not for each element."""
    return build.materialize(build.cast(values, dtype))


def _sampled(x: Node, shape: Shape, positions: Mapping[int, Node]) -> Node:
    return build.gather(x, shape, lambda *index: (positions.get(axis, i) for axis, i in enumerate(index)))
