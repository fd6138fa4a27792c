"""Moves that compute: element by element, along axes, and as products."""

import math

import numpy as np

from tests.fuzz.models.author import DATA_TYPES, move
from tests.fuzz.models.bounds import inexact, need, smooth
from tests.fuzz.models.layout import move_to_end, replaced, with_rank
from tests.fuzz.models.sizes import extent, scalar, size

# For each smooth function, the range to which its input is clipped, and its greatest slope there.
_SMOOTH = {
    **dict.fromkeys(["Tanh", "Sigmoid", "Softsign", "Atan", "Asinh", "Elu", "LeakyRelu", "HardSigmoid"], (None, 1)),
    **dict.fromkeys(["Erf", "Selu", "HardSwish", "Celu"], (None, 2)),
    **dict.fromkeys(["Sin", "Cos", "Softplus"], ((-50, 50), 1)),
    **dict.fromkeys(["Gelu", "Mish"], ((-4, 50), 2)),
    **dict.fromkeys(["Exp", "Sinh", "Cosh"], ((-3, 3), 21)),
    **dict.fromkeys(["Sqrt", "Log", "Reciprocal"], ((0.5, 1000), 4)),
    **dict.fromkeys(["Asin", "Acos", "Atanh", "Tan"], ((-0.75, 0.75), 3)),
}


def partner(a, x):
    """Something of the same type that broadcasts with `x`, if only in these runs."""

    def fits(y):
        pairs = (zip(*(shape[::-1] for shape in pair), strict=False) for pair in zip(x.shapes, y.shapes, strict=True))
        return y.dtype == x.dtype and all(m == n or 1 in (m, n) for pair in pairs for m, n in pair)

    if a.chance(0.5) and (y := a.pick(lambda y: y.name != x.name and fits(y))):
        return y
    ones = [a.choice(0, 0, 0, 0.5, 1, 1) for _ in range(a.random.randint(0, x.rank))]
    kept = [shape[x.rank - len(ones) :] for shape in x.shapes]
    return a.data([[1 if a.chance(p) else n for n, p in zip(shape, ones, strict=True)] for shape in kept], x.dtype)


@move(7)
def binary(a, x):
    names = ["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Equal", "Less", "GreaterOrEqual"]
    names += ["Sum", "PRelu"] if x.is_float else ["BitwiseAnd", "BitwiseXor"]
    op_type = a.choice(*(["And", "Or", "Xor"] if x.dtype == "?" else names))
    if op_type == "PRelu":
        return a.op(op_type, x, a.weights([], x.dtype), rule=smooth(2))
    return a.op(op_type, *a.random.sample([x, partner(a, x)], 2))


@move(2)
def divide(a, x):
    need(x.dtype != "?")
    divisor = a.op("Add", a.op("Abs", partner(a, x)), np.array(1, x.dtype))
    need(all((each > 0).all() for each in divisor.arrays))
    divisor = a.op("Neg", divisor) if x.dtype.kind != "u" and a.chance(0.3) else divisor
    if a.chance(0.6):
        return a.op("Div", x, divisor)
    return a.op("Mod", x, divisor, fmod=int(x.is_float or a.chance(0.3)))


@move(3)
def piecewise(a, x):
    if x.dtype == "?":
        return a.op("Not", x)
    if a.chance(0.25):
        low, high = np.sort(a.noise([2], x.dtype))
        return a.op("Clip", x, a.choice(low, low, None), a.choice(high, high, None))
    names = ["Floor", "Ceil", "Round", "ThresholdedRelu", "Dropout"] if x.is_float else ["BitwiseNot"]
    return a.op(a.choice("Abs", "Neg", "Relu", "Relu", "Sign", "Identity", *names), x)


@move(4)
def function(a, x):
    op_type, x = a.choice(*_SMOOTH), a.floating(x)
    domain, slope = _SMOOTH[op_type]
    return a.op(op_type, a.op("Clip", x, *np.array(domain, x.dtype)) if domain else x, rule=smooth(slope))


@move(0.5)
def power(a, x):
    need(x.dtype.kind in "if" and max(each.magnitude for each in x.samples) < 1000)
    exponent = np.array(a.choice(0, 1, 2, 3), a.choice(x.dtype, "i8", "f4"))
    return a.op("Pow", x, exponent, rule=inexact(lambda x, n: 4 * x.magnitude**n.magnitude) if x.is_float else None)


@move(3)
def cast(a, x):
    return a.cast(x, a.choice(*(dtype for dtype in (*DATA_TYPES, "f4", "f4", "i8") if dtype != x.dtype)))


@move(2)
def where(a, x):
    return a.op("Where", a.cast(partner(a, x), "?"), *a.random.sample([x, partner(a, x)], 2))


@move(6)
def reduce(a, x):
    op_type = "Reduce" + a.choice("Sum", "Sum", "Mean", "Max", "Max", "Min", "L1", "SumSquare", "LogSumExp")
    need(not x.is_ever_empty or op_type not in ("ReduceMean", "ReduceLogSumExp"))
    axes = [a.spelt(axis, x.rank) for axis in {a.axis(x) for _ in range(a.choice(1, 1, 1, 2, 3))}]
    x = a.floating(x) if op_type == "ReduceLogSumExp" else x
    y = a.op(op_type, x, axes if a.chance(0.9) else None, keepdims=(keepdims := a.choice(0, 1)))
    return a.op("Sub", x, y) if keepdims and a.chance(0.4) else y


@move(3)
def order(a, x):
    axis = a.axis(x)
    need(0 not in x.sizes(axis))
    if a.chance(0.5):
        options = {"keepdims": a.choice(0, 1), "select_last_index": a.choice(0, 1)}
        return a.op(a.choice("ArgMax", "ArgMin"), x, axis=a.spelt(axis, x.rank), **options)
    need(max(map(np.size, x.arrays)) < 200_000)
    count = size(a, 0, extent(a, x, axis))
    return a.op("TopK", x, count, axis=a.spelt(axis, x.rank), largest=a.choice(0, 1), outputs=2)


@move(2)
def cumulative(a, x):
    return a.op("CumSum", x, a.spelt(a.axis(x), x.rank), exclusive=a.choice(0, 1), reverse=a.choice(0, 1))


@move(3)
def softmax(a, x):
    op_type = a.choice("Softmax", "Softmax", "LogSoftmax", "Hardmax")
    return a.op(op_type, a.floating(x), axis=a.spelt(a.axis(x), x.rank))


@move(2)
def normalize(a, x):
    """An epsilon of 1 keeps the quotient well conditioned, whatever the variance."""
    need(not x.is_ever_empty)
    op_type, x = a.choice("Layer", "Layer", "RMS", "Instance", "Batch") + "Normalization", a.floating(x)
    is_by_channel = op_type.startswith(("Instance", "Batch"))
    x, axis = (with_rank(a, x, max(x.rank, 3)), 1) if is_by_channel else (x, a.axis(x))
    shapes = [shape[1:2] if is_by_channel else shape[axis:] for shape in x.shapes]
    count = {"RMSNormalization": 1, "BatchNormalization": 4}.get(op_type, 2)
    others = [a.data(shapes, x.dtype) for _ in range(count)]
    others[3:] = [a.op("Abs", variance) for variance in others[3:]]
    rule = inexact(lambda x, *_: 4 * (math.prod(x.data.shape[axis:]) + 8) * (1 + x.magnitude) ** 3)
    return a.op(op_type, x, *others, epsilon=1.0, axis=None if is_by_channel else axis, rule=rule)


@move(5)
def matmul(a, x):
    x = move_to_end(a, x, a.axis(x)) if a.chance(0.4) else x
    need(x.rank)
    depths, columns = x.sizes(-1), [a.choice(1, 3, 4, 16, 33, 128)] * len(a.runs)
    if a.chance(0.3) and (y := a.pick(lambda y: y.dtype == x.dtype and y.rank > 1 and y.sizes(-1) == depths)):
        y = move_to_end(a, y, y.rank - 2)
    else:
        columns = columns if a.chance(0.7) else [a.amount(20) for _ in a.runs]
        batch = a.choice(0, 0, max(x.rank - 2, 0))
        y = a.data([[*shape[:batch], shape[-1], n] for shape, n in zip(x.shapes, columns, strict=True)], x.dtype)
    if x.rank == y.rank == 2 and a.chance(0.4):
        bias = a.data([[n] for n in y.sizes(1)], x.dtype) if a.chance(0.7) else None
        scales = {"alpha": a.choice(1.0, 2.0), "beta": a.choice(1.0, -2.0)}
        if a.chance(0.5):
            return a.op("Gemm", x, y, bias, transA=0, work=max(depths), **scales)
        return a.op("Gemm", a.op("Transpose", x), a.op("Transpose", y), bias, transA=1, transB=1, work=max(depths))
    return a.op("MatMul", x, y, work=max(depths))


@move(1.5)
def attention(a, x):
    queries = with_rank(a, a.floating(x), a.choice(3, 4))
    need(max(queries.sizes(-1)) <= 16)
    lengths = [a.amount(300) for _ in a.runs] if a.chance(0.5) else queries.sizes(-2)
    shapes = [replaced(shape, queries.rank - 2, n) for shape, n in zip(queries.shapes, lengths, strict=True)]
    keys, values = a.data(shapes, queries.dtype), a.data(shapes, queries.dtype)
    scores = a.op("MatMul", queries, move_to_end(a, keys, keys.rank - 2), work=64)
    scores = a.op("Mul", scores, np.array(0.25, scores.dtype))
    if a.chance(0.5):
        rows, columns = (a.op("Range", 0, scalar(a, extent(a, scores, scores.rank - k)), 1) for k in (2, 1))
        is_seen = a.op("GreaterOrEqual", a.op("Unsqueeze", rows, [1]), columns)
        scores = a.op("Where", is_seen, scores, np.array(-100, scores.dtype))
    return a.op("MatMul", a.op("Softmax", scores, axis=-1), values, work=max(lengths))


@move(1.5)
def einsum(a, x):
    need(x.rank and not x.is_ever_empty)
    labels, axes = "abcdef"[: x.rank], a.random.sample(range(x.rank), a.random.randint(1, min(x.rank, 2)))
    y = a.data([[*(shape[axis] for axis in axes), 3] for shape in x.shapes], x.dtype)
    result = "".join(a.random.sample(labels + "z", a.random.randint(0, x.rank)))
    return a.op("Einsum", x, y, equation=f"{labels},{''.join(labels[axis] for axis in axes)}z->{result}")


@move(1.5)
def quantize(a, x):
    scale, zero = np.float32(a.choice(0.25, 1, 2)), a.noise([], a.choice("u1", "i1"))
    x = a.op("QuantizeLinear", a.cast(x, "f4"), scale, zero)
    if x.rank and x.dtype == "u1" and a.chance(0.5):
        w = a.data([[n, 4] for n in x.sizes(-1)], "u1")
        need(0 < min(x.sizes(-1)) <= max(x.sizes(-1)) < 10**6)  # onnxruntime leaves an empty sum unwritten
        return a.op("MatMulInteger", x, w, zero, a.noise([], "u1"))
    return a.op("DequantizeLinear", x, scale, zero)


@move(0.3)
def determinant(a, x):
    need(x.rank > 1 and not x.is_ever_empty)
    side = a.op("Min", extent(a, x, x.rank - 2), extent(a, x, x.rank - 1), [4])
    x = a.op("Slice", a.cast(x, "f4"), [0, 0], a.op("Tile", side, [2]), [-2, -1])
    # Partial pivoting at most doubles the elements with each row.
    return a.op("Det", x, rule=inexact(lambda x: 16 * (4 * x.magnitude) ** x.data.shape[-1]))
