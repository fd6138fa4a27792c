"""How far apart two right runtimes may be on each value.

Floats are fed on a coarse grid, so most sums and products are exact in any order, and must match to the bit. Any other
value has a radius, carried from node to node by the rules here. An operator without a rule may be discontinuous, so it
is given only exact inputs.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

# What one elementary function may be off by, in both runtimes together. onnxruntime's errors are absolute below 1.
_ULPS = 16


class Unfit(Exception):
    """A node would be invalid, too costly, or without a result that the specification settles."""


def need(condition):
    if not condition:
        raise Unfit


@dataclass(frozen=True, eq=False)
class Sample:
    """A value in one run: an array, or for a sequence a list of them."""

    data: np.ndarray | list
    dtype: np.dtype
    radius: float = 0

    @property
    def arrays(self):
        return self.data if isinstance(self.data, list) else [self.data]

    @functools.cached_property
    def magnitude(self):
        ends = [abs(float(end)) for x in self.arrays if x.size for end in (x.min(), x.max())]
        return np.max(ends, initial=0).item() + self.radius

    @functools.cached_property
    def grain(self):
        """A power of two of which every element is certainly a multiple, or else 0."""
        if self.radius == 0:
            for grain in (1, 2**-2, 2**-4, 2**-8, 2**-16):
                if self.dtype.kind != "f" or np.array_equal(np.rint(steps := self.data / np.float64(grain)), steps):
                    return grain
        return 0


def exact(attributes, inputs, y):
    need(not any(x.radius for x in inputs))
    return 0


def _selection(attributes, inputs, y):
    return max((x.radius for x in inputs), default=0)


def _rounding(y, ulps, magnitude):
    limits = np.finfo(y.dtype)
    return ulps * float(limits.eps) * magnitude + float(limits.tiny)


def _sum_of_products(y, terms, factors, addends=()):
    """The radius of a sum of `terms` products of the `factors`, and of the `addends`."""
    largest = math.prod(x.magnitude for x in factors)
    total = terms * largest + sum(x.magnitude for x in addends)
    if y.dtype.kind != "f":
        need(total < np.iinfo(y.dtype).max and total < 2**53)  # onnxruntime sums some integers as float64
        return 0
    grain = min([math.prod(x.grain for x in factors), *(x.grain for x in addends)])
    if total < grain / float(np.finfo(y.dtype).eps):
        return 0
    inherited = sum(x.radius * largest / x.magnitude for x in factors if x.radius)
    return terms * inherited + sum(x.radius for x in addends) + _rounding(y, terms + len(addends) + 1, total)


def _sum(attributes, inputs, y):
    return _sum_of_products(y, 0, [], inputs) if y.dtype.kind == "f" else 0


def _product(attributes, inputs, y):
    return _sum_of_products(y, 1, inputs) if y.dtype.kind == "f" else 0


def _quotient(attributes, inputs, y):
    a, b = inputs
    least = float(np.abs(b.data).min()) - b.radius if b.data.size else 1
    need(least > b.radius)
    if y.dtype.kind != "f":
        return 0
    return (a.radius + y.magnitude * b.radius) / least + _rounding(y, 4, y.magnitude)


def _cast(attributes, inputs, y):
    x = inputs[0]
    if x.radius and y.dtype.kind == "f":
        return x.radius + _rounding(y, 1, x.magnitude)
    if x.dtype.kind == "f" and y.dtype.kind in "iu":  # out of range, the result is undefined
        need(x.magnitude < np.iinfo(y.dtype).max and (y.dtype.kind == "i" or (x.data >= 0).all()))
    if y.dtype == np.float16 and not np.array_equal(x.data, y.data):  # onnxruntime may skip this rounding
        return _rounding(y, 1, x.magnitude)
    return exact(attributes, inputs, y)


def _terms(x, y):
    return x.data.size // max(y.data.size, 1)


def _mean(x, y, terms):
    if y.dtype.kind != "f":
        return _sum_of_products(y, terms, [x])
    return _sum_of_products(y, terms, [x]) / max(terms, 1) + _rounding(y, 4, x.magnitude)


def smooth(slope, ulps=_ULPS):
    """The rule of a function that magnifies a change in its inputs by at most `slope`."""

    def rule(attributes, inputs, y):
        return slope * _selection(attributes, inputs, y) + _rounding(y, ulps, max(y.magnitude, 1))

    return rule


def inexact(radius):
    """The rule of an operator on exact inputs whose error is `radius(*inputs)` times its type's epsilon."""
    return lambda attributes, inputs, y: exact(attributes, inputs, y) + _rounding(y, 1, radius(*inputs))


def _exponential(attributes, inputs, y):
    """Softmax and its logarithms: a sum of exponentials of differences, each rounded."""
    x = inputs[0]
    need(x.radius < 0.01)
    spanned = x.data.shape[attributes.get("axis") :][: 1 if attributes["opset"] >= 13 else None]
    terms = math.prod(spanned) if "axis" in attributes else _terms(x, y)
    return 3 * x.radius + _rounding(y, terms + _ULPS, 1) + _rounding(y, 4, x.magnitude)


def _windowed(attributes, inputs, y):
    x, w, *bias = inputs
    return _sum_of_products(y, w.data.size // max(min(w.data.shape[:2]), 1), [x, w], bias)


RULES = {
    **dict.fromkeys(
        """Abs Clip Compress Concat ConcatFromSequence DepthToSpace Dropout Expand Flatten Gather GatherElements
        GatherND GlobalMaxPool Identity Max Min Neg Pad ReduceMax ReduceMin Relu Reshape ReverseSequence SequenceAt
        SequenceConstruct SequenceErase SequenceInsert SequenceLength Shape Size Slice SpaceToDepth Split
        SplitToSequence Squeeze Tile Transpose Trilu Unsqueeze Where CenterCropPad""".split(),  # noqa: SIM905
        _selection,
    ),
    **dict.fromkeys(["Add", "Sub", "Sum"], _sum),
    **dict.fromkeys(["Softmax", "LogSoftmax", "ReduceLogSumExp"], _exponential),
    **dict.fromkeys(["Conv", "ConvTranspose"], _windowed),
    **dict.fromkeys(["ReduceSum", "ReduceL1"], lambda _, xs, y: _sum_of_products(y, _terms(xs[0], y), xs[:1])),
    **dict.fromkeys(["ReduceMean", "GlobalAveragePool"], lambda _, xs, y: _mean(xs[0], y, _terms(xs[0], y))),
    "ReduceSumSquare": lambda _, xs, y: _sum_of_products(y, _terms(xs[0], y), xs[:1] * 2),
    "AveragePool": lambda at, xs, y: smooth(1, 0)(at, xs, y) + _mean(xs[0], y, math.prod(at["kernel_shape"])),
    "CumSum": lambda _, xs, y: _sum_of_products(y, xs[0].data.shape[xs[1].data.item()], xs[:1]),
    "MatMul": lambda _, xs, y: _sum_of_products(y, xs[0].data.shape[-1], xs),
    "Gemm": lambda at, xs, y: _sum_of_products(y, 2 * xs[0].data.shape[1 - at["transA"]], xs[:2], xs[2:] * 2),
    "Einsum": lambda _, xs, y: _sum_of_products(y, max(x.data.size for x in xs), xs),
    "Cast": _cast,
    "Div": _quotient,
    "Mul": _product,
}


def scattered(attributes, inputs, y):
    """The rule of a scatter that adds."""
    x, indices, updates = inputs
    return _sum_of_products(y, indices.data.size, [updates], [x])
