"""Moves that rearrange, select or repeat elements."""

import math

import numpy as np

from tests.fuzz.models.author import move
from tests.fuzz.models.bounds import need, scattered
from tests.fuzz.models.sizes import extent, number, numbers, scalar, size, vector

_END = 2**63 - 1


def replaced(items, axis, *new):
    return [*items[:axis], *new, *items[axis + 1 :]]


def reshaped(a, x, axis, count, new):
    """`x` with `count` axes from `axis` on replaced by the sizes `new`. The others are copied or asked for."""
    before = [0 if a.chance(0.4) else extent(a, x, k) for k in range(axis)]
    return a.op("Reshape", x, vector(a, [*before, *new, *(extent(a, x, k) for k in range(axis + count, x.rank))]))


def with_rank(a, x, rank):
    """`x` with axes merged or added at its front."""
    if x.rank > rank:
        return reshaped(a, x, 0, x.rank - rank + 1, [-1])
    return x if x.rank == rank else a.op("Unsqueeze", x, list(range(rank - x.rank)))


def move_to_end(a, x, axis):
    return x if axis == x.rank - 1 else a.op("Transpose", x, perm=[*replaced(range(x.rank), axis), axis])


def cut(a, x, axis, length):
    return a.op("Slice", x, [0], length, [axis])


@move(3)
def transpose(a, x):
    need(x.rank > 1)
    return a.op("Transpose", x, perm=a.random.sample(range(x.rank), x.rank))


@move(3)
def merge_axes(a, x):
    need(x.rank > 1)
    if a.chance(0.3):
        return a.op("Flatten", x, axis=a.random.randint(-x.rank, x.rank))
    axis = a.random.randrange(x.rank - 1)
    merged = -1 if a.chance(0.5) else a.op("Mul", extent(a, x, axis), extent(a, x, axis + 1))
    return reshaped(a, x, axis, 2, [merged])


def in_multiples(a, x, axis, block):
    """`x` padded or cut along an axis to a multiple of the number `block`."""
    length = extent(a, x, axis)
    if a.chance(0.5):
        return cut(a, x, axis, a.op("Mul", a.op("Div", length, block), block))
    missing = a.op("Mod", a.op("Sub", block, a.op("Mod", length, block)), block)
    return a.op("Pad", x, vector(a, replaced([0] * 2 * x.rank, x.rank + axis, missing)))


@move(4)
def split_axis(a, x):
    axis = a.axis(x)
    block = size(a, 1, max(*x.sizes(axis), 2))
    if any(np.mod(x.sizes(axis), numbers(block))) or a.depth:
        x = in_multiples(a, x, axis, block)
    count = -1 if a.chance(0.5) else a.op("Div", extent(a, x, axis), block)
    return reshaped(a, x, axis, 1, a.random.sample([count, block], 2))


@move(1)
def reshape_to_given(a, x):
    if a.chance(0.5) and (like := a.pick(lambda y: [*map(np.size, y.arrays)] == [*map(np.size, x.arrays)])):
        return a.op("Reshape", x, a.op("Shape", like))
    shapes = []
    for count in map(np.size, x.arrays):
        rows = math.gcd(count, a.choice(2, 6, 720, 5040))
        shapes.append(a.random.sample([rows, a.choice(-1, count // rows)], 2))
    return a.op("Reshape", x, a.given(shapes), allowzero=1 if a.opset >= 14 else None)


@move(2)
def squeeze(a, x):
    ones = [a.spelt(axis, x.rank) for axis in range(x.rank) if set(x.sizes(axis)) == {1}]
    if ones and a.chance(0.6):
        return a.op("Squeeze", x, [a.choice(*ones)])
    return a.op("Unsqueeze", x, [a.random.randint(-x.rank - 1, x.rank)])


@move(6)
def slice_(a, x):
    def bound(axis, far):
        offset = a.amount(max(x.sizes(axis)))
        return a.choice(far, far, offset, -offset, None, None) or number(a, large=a.chance(0.1))

    axes = list({a.axis(x) for _ in range(a.choice(1, 1, 2))})
    steps = [a.choice(1, 1, 1, 1, -1, a.amount(), -a.amount()) for _ in axes]
    starts = [bound(k, -1 if step < 0 else a.choice(1, -_END)) for k, step in zip(axes, steps, strict=True)]
    ends = [bound(k, _END * np.sign(step).item()) for k, step in zip(axes, steps, strict=True)]
    steps = a.given([steps] * len(a.runs)) if set(steps) != {1} else None
    return a.op("Slice", x, vector(a, starts), vector(a, ends), [a.spelt(k, x.rank) for k in axes], steps)


@move(4)
def pad(a, x):
    mode, widths = a.choice("constant", "constant", "edge", "reflect", "wrap"), [0] * 2 * x.rank
    need(mode != "wrap" or a.opset >= 19)
    for axis in {a.axis(x) for _ in range(a.choice(1, 1, 2))}:
        most = a.op("Sub", extent(a, x, axis), [1]) if mode == "reflect" else a.choice(4, 900, 3000)
        least = -(min(x.sizes(axis)) // 3) if mode == "constant" and a.chance(0.3) else 0
        widths[axis], widths[x.rank + axis] = (size(a, least, most) if a.chance(0.8) else 0 for _ in range(2))
    value = a.weights([], x.dtype) if mode == "constant" and a.chance(0.5) else None
    need(x.rank and (mode == "constant" or not x.is_ever_empty))
    return a.op("Pad", x, vector(a, widths), value, mode=mode)


@move(3)
def concat(a, x):
    axis = a.axis(x)

    def rest(y):
        return y.dtype, y.rank, [replaced(shape, axis) for shape in y.shapes]

    def other():
        if a.chance(0.6):
            return a.pick(lambda y: rest(y) == rest(x))
        return a.data([replaced(shape, axis, a.choice(0, 2, a.amount(30))) for shape in x.shapes], x.dtype)

    parts = [x, *(other() for _ in range(a.choice(1, 1, 2, 4)))]
    return a.op("Concat", *a.random.sample(parts, len(parts)), axis=a.spelt(axis, x.rank))


@move(2)
def split(a, x):
    axis = a.axis(x)
    if a.opset >= 18 and a.chance(0.4):
        count = a.choice(2, 3)
        return a.op("Split", x, axis=axis, num_outputs=count, outputs=count)
    whole = extent(a, x, axis)
    first = size(a, 0, whole)
    return a.op("Split", x, vector(a, [first, a.op("Sub", whole, first)]), axis=a.spelt(axis, x.rank), outputs=2)


@move(3)
def repeat(a, x):
    times = size(a, 0, a.choice(3, 3, 12, 700))
    if x.rank and a.chance(0.5):
        return a.op("Tile", x, vector(a, replaced([1] * x.rank, a.axis(x), times)))
    axis = a.random.randint(0, x.rank)
    x = a.op("Unsqueeze", x, [axis])
    shape = [times if k == axis else 1 if a.chance(0.5) else extent(a, x, k) for k in range(x.rank)]
    return a.op("Expand", x, vector(a, shape))


def _indices(a, x, axis, shapes):
    """Random positions along an axis of `x`, from either end."""
    need(0 not in x.sizes(axis))
    dtype = a.choice("i8", "i8", "i4")
    return a.given([a.generator.integers(-n, n, shape, dtype) for n, shape in zip(x.sizes(axis), shapes, strict=True)])


@move(5)
def gather(a, x):
    axis, way = a.axis(x), a.choice("one", "one", "fixed", "fed", "computed", "computed", "frames")
    length, least = extent(a, x, axis), min(x.sizes(axis))
    need(least)
    if way == "one":
        at = size(a, -least, a.op("Sub", length, [1]))
        at = scalar(a, at) if a.chance(0.6) else at
    elif way == "fixed":
        at = np.arange(-least * a.choice(0, 1), least, a.amount())[: a.amount()][:: a.choice(1, -1)]
    elif way == "fed":
        rank = a.choice(1, 2)
        at = _indices(a, x, axis, [[a.amount(40) - 1, 2][:rank] for _ in a.runs])
    elif way == "frames":
        window = a.amount(least)
        starts = a.op("Range", 0, scalar(a, a.op("Sub", length, [window - 1])), a.amount())
        at = a.op("Add", a.op("Unsqueeze", starts, [1]), np.arange(window))
    else:
        at = a.pick(lambda y: y.dtype == "i8" and y.rank < 3) or a.op("Range", 0, scalar(a, length), 1)
        at = a.op("Mod", a.op("Add", a.op("Mul", at, a.choice(1, -1, 7, 48_271)), number(a)), length)
    return a.op("Gather", x, at, axis=a.spelt(axis, x.rank))


@move(1)
def gather_elements(a, x):
    axis = a.axis(x)
    at = _indices(a, x, axis, [replaced(shape, axis, a.amount(20)) for shape in x.shapes])
    return a.op("GatherElements", x, at, axis=a.spelt(axis, x.rank))


@move(1)
def gather_nd(a, x):
    need(x.rank and not x.is_ever_empty)
    batch = a.random.randrange(min(x.rank, 2))
    depth = a.random.randint(1, x.rank - batch)
    rows = [a.generator.integers(0, s[batch:][:depth], [*s[:batch], a.amount(9), depth]) for s in x.shapes]
    return a.op("GatherND", x, a.given(rows), batch_dims=batch)


@move(2)
def scatter(a, x):
    need(x.rank and not x.is_ever_empty)
    reduction = a.choice(None, None, "add", "max", "min") if a.opset >= 18 and x.dtype != "?" else None
    options, is_nd = {"reduction": reduction, "rule": scattered if reduction == "add" else None}, a.chance(0.5)
    axis = 0 if is_nd else a.axis(x)
    # Without a reduction, ONNX does not allow a position twice.
    picks = [a.generator.choice(n, a.amount(n), replace=bool(reduction)) - n * a.chance(0.3) for n in x.sizes(axis)]
    shapes = [replaced(shape, axis, len(at)) for shape, at in zip(x.shapes, picks, strict=True)]
    updates = a.data(shapes, x.dtype)
    if is_nd:
        return a.op("ScatterND", x, a.given([at[:, None] for at in picks]), updates, **options)
    at = a.op("Expand", a.given([at.reshape(-1, *[1] * (x.rank - 1 - axis)) for at in picks]), a.op("Shape", updates))
    return a.op("ScatterElements", x, at, updates, axis=axis, **options)


@move(1)
def assign_slice(a, x):
    """`x[start::step] = value`, as PyTorch exports it."""
    length = extent(a, x, a.axis(x) * 0)
    at = a.op("Range", scalar(a, size(a, 0, length)), scalar(a, length), a.amount())
    updates = a.op("Expand", a.weights([], x.dtype), a.op("Shape", a.op("Gather", x, at)))
    return a.op("ScatterND", x, a.op("Unsqueeze", at, [-1]), updates)


@move(1.5)
def diagonals(a, x):
    need(x.rank > 1)
    if x.rank == 2 and a.chance(0.3):
        return a.op("EyeLike", x, k=a.choice(0, 1, -1) * a.amount())
    return a.op("Trilu", x, scalar(a, number(a, large=a.chance(0.2))) if a.chance(0.7) else None, upper=a.choice(0, 1))


@move(1)
def one_hot(a, x):
    at, depth = a.cast(x, "i8"), scalar(a, size(a, 1, a.choice(6, 600)))
    return a.op("OneHot", at, depth, a.weights([2], a.choice("f4", "i8")), axis=a.random.randint(-1, x.rank))


@move(1)
def blocks(a, x):
    x, block = with_rank(a, x, 4), a.choice(2, 3)
    if a.chance(0.5):
        x = in_multiples(a, x, 1, a.constant([block**2]))
        return a.op("DepthToSpace", x, blocksize=block, mode=a.choice("DCR", "CRD"))
    for axis in (2, 3):
        x = in_multiples(a, x, axis, a.constant([block]))
    return a.op("SpaceToDepth", x, blocksize=block)


@move(0.7)
def reverse_sequence(a, x):
    need(x.rank > 1 and not x.is_ever_empty)
    time = a.choice(0, 1)
    lengths = a.given([a.generator.integers(1, shape[time] + 1, shape[1 - time]) for shape in x.shapes])
    return a.op("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


@move(0.5)
def centre(a, x):
    axis = a.axis(x)
    need(max(x.sizes(axis)) < 10**5)
    return a.op("CenterCropPad", x, size(a, 1, 900), axes=[a.spelt(axis, x.rank)])


@move(4)
def select(a, x):
    """The size of the result depends on data."""
    way, axis = a.choice("nonzero", "masked", "compress", "unique"), a.axis(x)
    if way == "compress":
        return a.op("Compress", x, a.data([[n] for n in x.sizes(axis)], "?"), axis=a.choice(axis, None))
    if way == "unique":
        need(max(map(np.size, x.arrays)) < 20_000)
        results = a.op("Unique", x, axis=a.choice(axis, None), sorted=a.choice(0, 1), outputs=4)
        return a.random.sample(results, 2)
    at = a.op("NonZero", a.op("Greater", a.cast(x, "f4"), np.float32(a.choice(0, 1, 1.5))))
    return at if way == "nonzero" else a.op("GatherND", x, a.op("Transpose", at))
