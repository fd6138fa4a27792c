"""Batch, instance, layer and root-mean-square normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

from mlgraph.ir import build, reductions
from mlgraph.ir.build import apply
from mlgraph.ir.nodes import Node
from mlgraph.ops.call import BuilderCall
from mlgraph.ops.declare import FLOATS, TAKES_FLOATS, Takes, operator
from mlgraph.ops.elementwise import biased
from mlgraph.ops.images import IMAGES, VECTORS, InputLayout

_LINES = Takes(FLOATS, min_rank=1)


@operator(_LINES, input=_LINES, mean=VECTORS, variance=VECTORS, scale=VECTORS, bias=VECTORS)
def batch_normalization(
    call: BuilderCall,
    input: Node,
    mean: Node,
    variance: Node,
    scale: Node | None,
    bias: Node | None,
    axis: int,
    epsilon: float,
) -> Node:
    axes = [call.axis("axis", axis, input.rank)]
    centred = apply("sub", input, _along(call, "mean", mean, input, axes))
    variance = _along(call, "variance", variance, input, axes)
    deviation = apply("sqrt", apply("add", variance, call.coefficient("epsilon", epsilon, input.dtype)))
    # One factor for each feature, so that the work on the whole input has no division.
    factor = apply("div", 1 if scale is None else _along(call, "scale", scale, input, axes), deviation)
    return biased(apply("mul", centred, factor), bias and _along(call, "bias", bias, input, axes))


@operator(IMAGES, input=IMAGES, scale=VECTORS, bias=VECTORS)
def instance_normalization(
    call: BuilderCall, input: Node, scale: Node | None, bias: Node | None, epsilon: float, layout: InputLayout
) -> Node:
    call.choice("layout", layout, get_args(InputLayout))
    space = [layout.index("h"), layout.index("w")]
    standard = reductions.standardize(input, space, call.coefficient("epsilon", epsilon, input.dtype))
    return _affine(call, standard, scale, bias, [layout.index("c")])


@operator(TAKES_FLOATS, input=TAKES_FLOATS, scale=TAKES_FLOATS, bias=TAKES_FLOATS)
def layer_normalization(
    call: BuilderCall, input: Node, scale: Node | None, bias: Node | None, axes: Sequence[int] | None, epsilon: float
) -> Node:
    features = range(1, input.rank) if axes is None else call.axes("axes", axes, input.rank)
    standard = reductions.standardize(input, features, call.coefficient("epsilon", epsilon, input.dtype))
    return _affine(call, standard, scale, bias, features)


@operator(_LINES, extension=True, input=_LINES, scale=TAKES_FLOATS)
def rms_norm(call: BuilderCall, input: Node, scale: Node | None, axes: Sequence[int] | None, epsilon: float) -> Node:
    features = [input.rank - 1] if axes is None else call.axes("axes", axes, input.rank)
    normalized = reductions.rms_normalize(input, features, call.coefficient("epsilon", epsilon, input.dtype.wide))
    return _affine(call, normalized, scale, None, features)


def _affine(call: BuilderCall, x: Node, scale: Node | None, bias: Node | None, axes: Sequence[int]) -> Node:
    if scale is not None:
        x = apply("mul", x, _along(call, "scale", scale, x, axes))
    return biased(x, bias and _along(call, "bias", bias, x, axes))


def _along(call: BuilderCall, argument: str, parameter: Node, input: Node, axes: Sequence[int]) -> Node:
    """A parameter that has the sizes of `axes`, in their order, made ready to broadcast to `input`."""
    call.same_type(input=input, **{argument: parameter})
    parameter = call.shaped(argument, parameter, [input.shape[axis] for axis in axes])
    ordered = build.transpose(parameter, [axes.index(axis) for axis in sorted(axes)])
    return build.reshape(ordered, [size if axis in axes else 1 for axis, size in enumerate(input.shape)])
