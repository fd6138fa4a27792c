"""Moves for operators that fewer models use, and for those that ONNX defines by a function body."""

import math

import numpy as np

from tests.fuzz.models.arithmetic import partner
from tests.fuzz.models.author import move
from tests.fuzz.models.bounds import RULES, inexact, need, smooth
from tests.fuzz.models.layout import cut, in_multiples, replaced, with_rank
from tests.fuzz.models.sizes import extent, scalar, size, vector
from tests.fuzz.models.windows import geometry, image


def _relative(terms):
    """The rule of a root of a sum of `terms(x)` powers, in which nothing cancels."""
    return inexact(lambda x, *_: (terms(x) + 16) * math.sqrt(terms(x)) * x.magnitude)


@move(1)
def norm(a, x):
    x, axis = a.floating(x), a.axis(x)
    need(not x.is_ever_empty)
    if a.chance(0.5):
        return a.op("ReduceL2", x, [axis], keepdims=a.choice(0, 1), rule=_relative(lambda x: x.data.shape[axis]))
    x = a.op("Add", a.op("Abs", x), np.array(1, x.dtype))
    return a.op("LpNormalization", x, axis=axis, p=a.choice(1, 2), rule=inexact(lambda x: x.data.shape[axis] + 16))


@move(0.7)
def product_of_signs(a, x):
    signs = a.op("Where", a.cast(x, "?"), *np.array([-1, 1], a.choice("f4", "i8", "i4")))
    return a.op("ReduceProd", signs, [a.axis(x)], keepdims=a.choice(0, 1))


@move(1)
def bits(a, x):
    x = a.cast(a.cast(x, "i8"), a.choice("u1", "u4", "u8"))
    counts = a.op("Mod", partner(a, x), np.array(8 * x.dtype.itemsize, x.dtype))
    return a.op("BitShift", x, counts, direction=a.choice("LEFT", "RIGHT"))


@move(1)
def several(a, x):
    x = a.floating(x)
    op_type, operands = a.choice("Max", "Min", "Sum", "Mean"), [x, *(partner(a, x) for _ in range(a.choice(0, 2, 3)))]
    rule = inexact(lambda *operands: 8 * sum(x.magnitude for x in operands)) if op_type == "Mean" else None
    return a.op(op_type, *operands, rule=rule)


@move(0.5)
def cast_like(a, x):
    return a.op("CastLike", x, a.pick(), rule=RULES["Cast"])


@move(1)
def window_function(a, x):
    length = scalar(a, a.op("Max", extent(a, x, a.axis(x)), [2]))
    # The function body's angle is a float32 step times a position.
    return a.op(a.choice("Hann", "Hamming") + "Window", length, periodic=a.choice(0, 1), rule=smooth(0, 32))


@move(1)
def lp_pool(a, x):
    x = image(a, x)
    options = geometry(a, x, is_pool=True)
    terms = math.prod(options["kernel_shape"])
    return a.op("LpPool", x, p=2, work=8 * terms, rule=_relative(lambda _: terms), **options)


@move(0.7)
def unpool(a, x):
    x = image(a, x)
    need(not x.is_ever_empty)
    window = [a.amount(min(x.sizes(axis))) for axis in range(2, x.rank)]
    for axis, length in enumerate(window, 2):
        x = in_multiples(a, x, axis, a.constant([length]))
    options = {"kernel_shape": window, "strides": window}
    return a.op("MaxUnpool", *a.op("MaxPool", x, outputs=2, **options), **options)


@move(1)
def integer_convolution(a, x):
    x = a.cast(a.cast(image(a, x), "i4"), "u1")
    need(not x.is_ever_empty)
    options = geometry(a, x)
    terms = math.prod(options["kernel_shape"]) * max(x.sizes(1))
    w = a.data([[3, n, *options["kernel_shape"]] for n in x.sizes(1)], "u1")
    return a.op("ConvInteger", x, w, a.noise([], "u1"), a.noise([], "u1"), work=terms, **options)


@move(0.7)
def overlap_add(a, x):
    x = a.cast(image(a, x, 3), "f4")
    need(not x.is_ever_empty)
    stride = a.amount()
    length = a.op("Add", a.op("Mul", a.op("Sub", extent(a, x, 2), [1]), [stride]), window := extent(a, x, 1))
    need(max(x.sizes(2)) * stride * max(x.sizes(0)) < 2**21)
    sizes = [vector(a, [1, each]) for each in (length, window)]
    rule = inexact(lambda x, *_: x.data.shape[1] ** 2 * x.magnitude)
    return a.op("Col2Im", x, *sizes, strides=[1, stride], rule=rule)


@move(0.7)
def normalize_channels(a, x):
    x = a.cast(image(a, x, 4), "f4")
    need(not x.is_ever_empty)
    if a.opset < 21 or a.chance(0.4):
        # onnxruntime slides one sum along the channels, so its errors add up.
        rule = inexact(lambda x: 4 * (x.data.shape[1] + 16) * (1 + x.magnitude) ** 3)
        return a.op("LRN", x, size=a.choice(1, 3, 5), alpha=0.5, rule=rule)
    x = in_multiples(a, x, 1, a.constant([2]))
    need(not x.is_ever_empty)
    scale, bias = (a.data([[n] for n in x.sizes(1)], "f4") for _ in range(2))
    rule = inexact(lambda x, *_: 4 * (x.data[0].size + 8) * (1 + x.magnitude) ** 3)
    return a.op("GroupNormalization", x, scale, bias, num_groups=2, epsilon=1.0, rule=rule)


@move(5)
def attention_operator(a, x):
    need(a.opset >= 23)
    x = with_rank(a, a.cast(x, "f4"), 4)
    need(not x.is_ever_empty and max(x.sizes(3)) <= 64)
    lengths = [a.amount(300) for _ in a.runs] if a.chance(0.6) else x.sizes(2)
    need(max(lengths) * max(map(np.size, x.arrays)) < 2**24)
    is_shared = a.chance(0.3)
    shapes = [[s[0], 1 if is_shared else s[1], n, s[3]] for s, n in zip(x.shapes, lengths, strict=True)]
    mask = a.data(list(zip(x.sizes(2), lengths, strict=True)), "f4") if a.chance(0.4) else None
    # The result is a weighted mean of the values, whose weights have the relative error of a softmax.
    rule = inexact(lambda q, k, v, *_: 4 * (k.data.shape[2] + 16 + q.data.shape[3] ** 2 * q.magnitude) * v.magnitude)
    keys, values = a.data(shapes, "f4"), a.data(shapes, "f4")
    return a.op("Attention", x, keys, values, mask, is_causal=a.choice(0, 1), scale=0.25, rule=rule)


@move(2)
def rotary(a, x):
    need(a.opset >= 23)
    x = in_multiples(a, with_rank(a, a.cast(x, "f4"), 4), 3, a.constant([2]))
    need(not x.is_ever_empty)
    rows = [a.amount() + shape[2] for shape in x.shapes]
    cosines, sines = (a.data([[n, s[3] // 2] for n, s in zip(rows, x.shapes, strict=True)], "f4") for _ in range(2))
    positions = a.given([a.generator.integers(0, n, [s[0], s[2]]) for n, s in zip(rows, x.shapes, strict=True)])
    rule = inexact(lambda x, *_: 16 * x.magnitude)
    return a.op("RotaryEmbedding", x, cosines, sines, positions, interleaved=a.choice(0, 1), rule=rule)


@move(0.7)
def affine_grid(a, x):
    shape = vector(a, [batch := size(a, 1, 3), 1, size(a, 2, 900), a.op("Max", extent(a, x, a.axis(x)), [2])])
    theta = cut(a, a.weights([3, 2, 3], "f4"), 0, batch)
    # onnxruntime reaches each coordinate by steps, so its errors add up.
    rule = inexact(lambda _, shape: 8 * (shape.data.sum() + 4))
    return a.op("AffineGrid", theta, shape, align_corners=a.choice(0, 1), rule=rule)


@move(0.7)
def loss(a, x):
    x = with_rank(a, a.cast(x, "f4"), max(x.rank, 2))
    need(not x.is_ever_empty)
    labels = a.given([a.generator.integers(0, shape[1], replaced(shape, 1)) for shape in x.shapes])
    rule = inexact(lambda x, _: (x.data.shape[1] + 32) * (1 + x.magnitude))
    return a.op(
        a.choice("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), x, labels, reduction="none", rule=rule
    )


@move(1)
def dequantize_along(a, x):
    axis, x = a.axis(x), a.cast(a.cast(x, "i4"), a.choice("i1", "u1"))
    need(not x.is_ever_empty)
    block = a.amount(40) if a.opset >= 21 and a.chance(0.5) else None
    shapes = [replaced(s, axis, -(-s[axis] // block)) if block else [s[axis]] for s in x.shapes]
    return a.op("DequantizeLinear", x, a.data(shapes, "f4"), a.data(shapes, x.dtype), axis=axis, block_size=block)
