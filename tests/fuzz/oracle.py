"""The unfused interpreter's results, each with a radius within which any right result must lie.

Radii are error bounds, carried from node to node in float64. They allow what docs/accuracy.md allows and no more:
each function's stated error, sums in any order, and float16 rounded at every node or at none. So a well-conditioned
element is held to a few roundings, and an ill-conditioned one, such as the floor of nearly 1, has an infinite radius
and is not judged. An integer's radius is 0 unless it came from such a float.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from mlgraph.ir import build, dims, functions, interpreter, nodes
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.graph import loop_bodies, walk

ULP = 2.0**-23
LEAST_NORMAL = 2.0**-126
HALF_ULP, LEAST_HALF, GREATEST_HALF = 2.0**-10, 2.0**-24, 65504
# What the shader and the interpreter may differ by, in ULP. Functions that are not listed are exact.
ERRORS = dict.fromkeys(["add", "sub", "mul"], 1) | {"gelu": 11, "pow": 3, "log": 2, "log1p": 2}
ERRORS |= dict.fromkeys(["div", "sqrt", "exp", "expm1", "sin", "cos", "tan", "atan", "tanh", "erf", "softplus"], 4)
ERRORS |= {"sigmoid": 5}


class Ball(NamedTuple):
    value: np.ndarray
    radius: np.ndarray

    def excludes(self, actual):
        """Where `actual` is wrong. Like the interpreter's own float16, the bounds are rounded to its type."""
        with np.errstate(all="ignore"):
            is_same = actual == self.value.astype(actual.dtype)
            if actual.dtype.kind == "f":
                is_same |= np.isnan(actual) & np.isnan(self.value) | (_distance(actual, self.value) <= self.radius)
        return ~is_same & np.isfinite(self.radius)

    def is_sharp(self):
        """Where a misplaced element would be noticed."""
        size = np.abs(np.nan_to_num(self.value.astype(np.float64), posinf=0, neginf=0))
        return self.radius <= 0.05 * np.maximum(size, np.median(size))


def evaluate(outputs, feeds, sizes):
    order, balls = walk(outputs), {}
    inside = loop_bodies(order)

    def compute(node):
        operands = [balls[source] for source in node.inputs]
        value = interpreter.compute(node, [x.value for x in operands], sizes)
        with np.errstate(all="ignore"):
            radius = np.broadcast_to(_radius(node, value, operands, sizes), value.shape)
            return Ball(value, radius.copy() if isinstance(node, nodes.Carry) else radius)

    for node in order:
        if isinstance(node, nodes.Input):
            balls[node] = Ball(feeds[node.name].copy(), np.zeros(feeds[node.name].shape))
        elif isinstance(node, nodes.Repeat):
            loop = inside[node.inputs[0]]
            body = [member for member in order if inside.get(member) is loop and member not in balls]
            for step, member in itertools.product(range(dims.evaluate(loop.steps, sizes)), body):
                balls[member] = Ball(np.array(step, np.int32), np.zeros(())) if member is loop else compute(member)
            balls[node] = balls[node.inputs[0].inputs[0]]
        elif node not in inside:
            balls[node] = compute(node)
    return [balls[node] for node in outputs]


def _radius(node, value, operands, sizes):
    radii = [x.radius for x in operands]
    match node:
        case nodes.Constant() | nodes.Iota():
            return 0.0
        case nodes.Fill():
            radius = 0.0
        case nodes.Reindex():
            return _in_float64(node.evolve(padding=node.padding and nodes.Scalar.of(0, node.dtype)), radii, sizes)
        case nodes.Concat() | nodes.Materialize() | nodes.Carry():
            return _in_float64(node, radii, sizes)
        case nodes.Gather():
            return sum(radii[1:], _in_float64(node, [radii[0], *(x.value for x in operands[1:])], sizes))
        case nodes.Write():
            target = radii[0] if radii[0].flags.writeable else radii[0].copy()
            return interpreter.compute(node, [target, radii[1], *(x.value for x in operands[2:])], sizes)
        case nodes.Sort():
            gaps = np.diff(np.sort(operands[0].value.astype(np.float64)))
            widest = radii[0].max(-1, keepdims=True)
            return _unless(((widest > 0) & ~(gaps > 2 * widest)).any(-1, keepdims=True), 0)
        case nodes.Map():
            radius = _map_radius(node, value, operands)
        case _:
            radius = _combined_radius(node, value, operands, sizes)
    if node.dtype is DataType.FLOAT16:
        reach = np.where(np.isfinite(value), np.abs(value) + radius, 0)
        is_exact = (radius == 0) & (_distance(value.astype(np.float16), value) == 0)
        radius = _unless(reach > GREATEST_HALF, np.where(is_exact, 0, radius + reach * HALF_ULP + LEAST_HALF))
    return _unless(np.isnan(radius) | ((radius > 0) & (not node.dtype.is_float)), radius)


def _unless(is_unknown, radius):
    return np.where(is_unknown, np.inf, radius)


def _distance(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return np.where((a == b) | np.isnan(a) & np.isnan(b), 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def _in_float64(node, operands, sizes):
    """What the node does to other values, of float64, in the place of its own."""
    inputs = tuple(
        build.fill(0, DataType.FLOAT64, source.shape) if x.dtype == np.float64 else source
        for source, x in zip(node.inputs, operands, strict=True)
    )
    return interpreter.compute(node.evolve(dtype=DataType.FLOAT64, inputs=inputs), operands, sizes)


def _map_radius(node, value, operands):
    """How far the result moves as each operand goes to either end of its ball, plus the function's own error."""
    function, radii = node.function, [x.radius for x in operands]
    if function == "where":
        return radii[0] + np.where(operands[0].value, radii[1], radii[2])
    spread = sum(radii)
    if function == "narrow" or not node.inputs[0].dtype.is_float:
        return spread
    centres = [x.value.astype(np.float64) for x in operands]
    if function in ("bitcast", "rem"):  # NaNs and zeros have several forms, and a remainder jumps
        return _unless((spread > 0) | (function == "bitcast") & ~(np.abs(centres[0]) > 0), 0)
    dtype = DataType.FLOAT64 if node.dtype.is_float and function != "cast" else node.dtype
    corners = itertools.product(*((x - r, x, x + r) if r.any() else (x,) for x, r in zip(centres, radii, strict=True)))
    results = (functions.apply(function, dtype, *corner) for corner in corners)
    radius = functools.reduce(np.maximum, (_distance(result, value) for result in results))
    if function in ("sin", "cos", "gelu"):  # they may turn between the corners
        radius = np.where(spread > 0.01, np.maximum(radius, 1.2 * spread), radius)
    if function in ERRORS:
        # A driver may regroup a chain of sums, so their error goes by the terms rather than by the result.
        size = sum(map(np.abs, centres)) if function in ("add", "sub") else np.abs(value)
        radius += np.where(np.isfinite(value), (size + radius) * ERRORS[function] * ULP + 2 * LEAST_NORMAL, 0)
    return _unless(np.isinf(spread) | _holds_a_singularity(function, centres, radii), radius)


def _holds_a_singularity(function, centres, radii):
    """Whether the function may jump inside the ball. A pole counts even for an exact zero, which has either sign."""
    match function:
        case "equal" | "not_equal":
            return (sum(radii) > 0) & (np.abs(centres[0] - centres[1]) <= sum(radii))
        case "div":
            return np.abs(centres[1]) <= radii[1] + LEAST_NORMAL
        case "pow":
            return (np.abs(centres[0]) <= radii[0]) & (centres[1] <= radii[1]) | (centres[0] < 0) & (radii[1] > 0)
        case "tan":
            return np.abs(np.cos(centres[0])) <= 2 * radii[0]
    return False


def _combined_radius(node, value, operands, sizes):
    """For Reduce, Scan, Scatter and Contract. A sum or product of magnitudes bounds that of the values."""
    is_scatter, is_product = isinstance(node, nodes.Scatter), isinstance(node, nodes.Contract)
    terms, positions = (operands[:2], operands[2:]) if is_scatter else (operands, [])
    if any(x.radius.any() for x in positions):
        return np.inf

    def combined(arrays, **changes):
        return _in_float64(node.evolve(**changes), [*arrays, *(x.value for x in positions)], sizes)

    def touches(masks):
        if is_product:
            return sum(combined([masks[0] * k + 1.0 - k, masks[1] * (1.0 - k) + k]) for k in (0, 1)) > 0
        return combined([mask * 1.0 for mask in masks], combiner=node.combiner and "add") > 0

    unknown = touches([np.isinf(x.radius) for x in terms])
    if not node.dtype.is_float:
        return _unless(unknown, 0)
    centres, radii = [x.value.astype(np.float64) for x in terms], [np.nan_to_num(x.radius, posinf=0) for x in terms]
    if not is_product and node.combiner is None:
        return _unless(unknown, combined(radii))
    if not is_product and node.combiner in ("max", "min"):
        ends = (combined([x + sign * r for x, r in zip(centres, radii, strict=True)]) for sign in (-1, 1))
        return _unless(unknown, np.maximum(*(_distance(end, value) for end in ends)))
    sizes_ = [np.nan_to_num(np.abs(x), posinf=0) for x in centres]
    outer = [x + r for x, r in zip(sizes_, radii, strict=True)]
    most = combined(outer)
    count = (
        dims.evaluate(dims.product(node.extents[3]), sizes)
        if is_product
        else combined([np.ones(x.shape) for x in centres], combiner="add")
    )
    if is_product or node.combiner == "mul":  # infinity times nearly zero
        unknown |= touches([np.isinf(x) for x in centres])
    if not is_product and node.combiner == "mul":  # in some order, the product may overflow or underflow
        unknown |= combined([np.abs(np.log2(np.where(x == 0, 1, x))) for x in outer], combiner="add") > 120
    return _unless(unknown | (most > 1e38), most - combined(sizes_) + (count + 1) * (most * ULP / 2 + LEAST_NORMAL))
