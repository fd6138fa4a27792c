"""Moves that slide along an axis: convolutions, pools, resampling, transforms and recurrences."""

import math

import numpy as np

from tests.fuzz.models.author import move
from tests.fuzz.models.bounds import inexact, need
from tests.fuzz.models.layout import move_to_end, replaced, with_rank
from tests.fuzz.models.sizes import extent, scalar, size, vector


def image(a, x, rank=None):
    """Floats as [batch, channels, *space], mostly with the longest axis in the space."""
    x = move_to_end(a, x, a.axis(x))
    return with_rank(a, a.floating(x), rank or a.choice(3, 3, 4, 4, max(x.rank, 3)))


def geometry(a, x, *, is_pool=False):
    """The attributes of a window that fits `x` in every run."""
    axes = []
    for least in (min(x.sizes(axis)) for axis in range(2, x.rank)):
        need(least)
        before, after = (a.choice(0, 0, a.amount(4), a.amount(2 * least)) for _ in range(2))
        window = a.amount(least + before + after)
        if is_pool:  # no window may lie wholly in the padding
            window = min(window, least + min(before, window - 1) + min(after, window - 1))
            before, after = min(before, window - 1), min(after, window - 1)
        room = min((least + before + after - 1) // max(window - 1, 1), least)
        axes.append((window, a.choice(1, a.amount(), a.amount(least)), a.choice(1, 1, a.amount(room)), before, after))
    window, strides, dilations, before, after = map(list, zip(*axes, strict=True))
    # onnxruntime's SAME ignores dilations, and can be negative at long strides. ONNX says otherwise of both.
    if a.chance(0.2) and all(np.less_equal(strides, window)):
        return {"kernel_shape": window, "strides": strides, "auto_pad": a.choice("SAME_UPPER", "SAME_LOWER")}
    dilations = dilations if set(dilations) != {1} else None
    return {"kernel_shape": window, "strides": strides, "dilations": dilations, "pads": before + after}


@move(5)
def convolution(a, x):
    x = image(a, x)
    options, channels = geometry(a, x), x.sizes(1)
    group = channels[0] if len(set(channels)) == 1 and a.chance(0.3) else 1
    filters, window = group * a.choice(1, 2, 4), options["kernel_shape"]
    need(min(channels))
    w = a.data([[filters, n // group, *window] for n in channels], x.dtype)
    bias = a.weights([filters], x.dtype) if a.chance(0.5) else None
    return a.op("Conv", x, w, bias, group=group, work=math.prod(window) * max(channels), **options)


@move(2)
def transposed_convolution(a, x):
    x = image(a, x)
    need(not x.is_ever_empty)
    window, strides = ([a.amount(900 if k == x.rank - 1 else 3) for k in range(2, x.rank)] for _ in range(2))
    return a.op(
        "ConvTranspose",
        x,
        a.data([[n, 2, *window] for n in x.sizes(1)], x.dtype),
        strides=strides,
        dilations=[a.choice(1, 1, 2, a.amount(n)) for n in strides],
        pads=[a.random.randint(0, (n - 1) // 2) for n in window * 2],
        output_padding=[a.choice(0, a.random.randrange(n)) for n in strides],
        work=math.prod(window) * max(x.sizes(1)),
    )


@move(5)
def pool(a, x):
    x = image(a, x)
    if a.chance(0.15):
        need(not x.is_ever_empty)
        return a.op(a.choice("GlobalMaxPool", "GlobalAveragePool"), x)
    options = geometry(a, x, is_pool=True)
    options |= {"work": math.prod(options["kernel_shape"]), "ceil_mode": int("pads" in options and a.chance(0.3))}
    if a.chance(0.5):
        return a.op("MaxPool", x, outputs=a.choice(1, 1, 2), **options)
    return a.op("AveragePool", x, count_include_pad=a.choice(0, 1), **options)


def _interpolated(x, *_):
    """onnxruntime's coordinates are float32, so one near n is off by a few times n epsilons, on a slope of 2 max|x|."""
    return 16 * (sum(x.data.shape[2:]) + 4) * x.magnitude


@move(4)
def resize(a, x):
    x, mode = image(a, x, 4), a.choice("nearest", "nearest", "linear", "linear", "cubic")
    need(not x.is_ever_empty)
    transforms = ["half_pixel", "asymmetric", "pytorch_half_pixel"]
    if mode == "nearest":  # at a power of two, coordinates are exact, so their rounding is settled
        need(max(map(max, x.shapes)) < 2**20)
        options = {"nearest_mode": a.choice("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")}
        factors = [0.25, 0.5, 1, 1, 2, 4]
    else:
        options, factors = {"rule": inexact(_interpolated)}, [0.5, 0.75, 1, 1, 1.5, 2, 3]
        transforms += ["align_corners"] * 2
    options |= {"mode": mode, "coordinate_transformation_mode": a.choice(*transforms), "work": 8}
    if a.chance(0.5):
        scales = [np.float32([1, 1, *a.random.choices(factors, k=2)]) for _ in a.runs]
        y = a.op("Resize", x, None, a.given(scales if a.chance(0.3) else scales[:1] * len(scales)), **options)
    else:
        sizes = [extent(a, x, axis) for axis in range(4)]
        for axis in (2, 3):
            doubled = mode == "nearest" or a.chance(0.4)
            sizes[axis] = a.op("Mul", sizes[axis], [a.choice(1, 2, 4)]) if doubled else size(a, 1, a.choice(9, 900))
        y = a.op("Resize", x, None, None, vector(a, sizes), **options)
    need(not y.is_ever_empty)
    return y


@move(1)
def grid_sample(a, x):
    x, mode = a.cast(image(a, x, 4), "f4"), a.choice("nearest", "linear" if a.opset >= 20 else "bilinear")
    need(not x.is_ever_empty and max(map(max, x.shapes)) < 2**16)
    grid = a.given([a.generator.integers(-20, 21, [n, a.amount(5), 3, 2]).astype("f4") / 16 for n in x.sizes(0)])
    options = {"padding_mode": a.choice("zeros", "border"), "align_corners": a.choice(0, 1)}
    return a.op("GridSample", x, grid, mode=mode, rule=inexact(lambda x, _: 16 * x.magnitude), **options)


@move(0.7)
def regions(a, x):
    x = a.cast(image(a, x, 4), "f4")
    need(not x.is_ever_empty and max(map(max, x.shapes)) < 4000)
    corners = [np.sort(a.generator.integers(0, shape[:1:-1], [a.amount(4), 2, 2]), 1) for shape in x.shapes]
    boxes = a.given([each.reshape(-1, 4).astype("f4") for each in corners])
    if a.chance(0.3):
        scores = a.given([a.generator.permutation(len(each)).astype("f4")[None, None] for each in corners])
        return a.op(
            "NonMaxSuppression",
            a.op("Unsqueeze", boxes, [0]),
            scores,
            size(a, 1, 5),
            np.float32([a.choice(0, 0.25, 0.3, 0.5)]),
        )
    images = a.given([a.generator.integers(0, n, len(each)) for n, each in zip(x.sizes(0), corners, strict=True)])
    rule = inexact(lambda x, *_: _interpolated(x) + math.prod(x.data.shape[2:]) * x.magnitude)
    options = {"output_height": 2, "output_width": a.choice(1, 4), "sampling_ratio": a.choice(0, 2)}
    return a.op("RoiAlign", x, boxes, images, rule=rule, **options)


@move(1)
def fourier(a, x):
    x = a.op("Unsqueeze", with_rank(a, a.cast(move_to_end(a, x, a.axis(x)), "f4"), 2), [2])
    need(not x.is_ever_empty)
    length = a.amount(min(*x.sizes(1), 600))
    # onnxruntime uses Bluestein's method, whose angles grow as the square of the length.
    options = {"onesided": a.choice(0, 1), "rule": inexact(lambda x, *_: 8 * (length + 4) ** 2 * x.magnitude)}
    if a.chance(0.3):
        return a.op("DFT", a.op("Slice", x, [0], [length], [1]), work=length, **options)
    step = scalar(a, size(a, 1 + length // 8, 900))
    return a.op("STFT", x, step, a.weights([length], "f4") if a.chance(0.5) else None, length, work=4096, **options)


@move(1)
def recurrence(a, x):
    x, (op_type, gates) = with_rank(a, a.cast(x, "f4"), 3), a.choice(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    need(not x.is_ever_empty)
    x = a.op("Slice", x, [0, 0], [40, depth := min(*x.sizes(2), 8)], [0, 2])
    direction = a.choice("forward", "reverse", "bidirectional")
    shape = [1 + (direction == "bidirectional"), gates * 2, 2]
    w = a.constant(a.noise(replaced(shape, 2, depth), "f4") / 4)
    # Small recurrent weights magnify no error, so the steps' errors only add up.
    r = a.constant(a.noise(shape, "f4") / 32)
    lengths = a.given([a.generator.integers(1, s[0] + 1, s[1], "i4") for s in x.shapes]) if a.chance(0.4) else None
    rule = inexact(lambda x, *_: 64 * len(x.data) + 16 * x.data.shape[2] * x.magnitude)
    return a.op(op_type, x, w, r, None, lengths, hidden_size=2, direction=direction, outputs=2, rule=rule, work=256)
