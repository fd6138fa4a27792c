"""Random programs, grown one move at a time. A move that the builder refuses is taken back."""

import math
import random
from typing import NamedTuple

from mlgraph.ir import dims
from mlgraph.ir.dtypes import DataType
from tests.fuzz.programs import Program, Trace

N, M = dims.named("n"), dims.named("m")
FLOATS = ["float32", "float32", "float16"]
INTEGERS = ["int32", "uint32", "int64", "uint64", "int8", "uint8"]
TYPES = FLOATS * 3 + INTEGERS
SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 24, 31, 32, 33, 40, 64, 65, 130, 257, 1030, 2052, 9001]
MAX_ELEMENTS = 30_000
MOVES = []


class Value(NamedTuple):
    name: str
    type: str
    shape: list

    def __repr__(self):
        return self.name

    @property
    def rank(self):
        return len(self.shape)


class Author:
    def __init__(self, seed, host):
        self.rng, self._seed, self._host = random.Random(seed), seed, host
        self.pick = self.rng.choice
        self._named = [N, M, N, M, 4 * N, N + 1] if self.chance(0.35) else []
        self.runs = [{"n": self.pick(SIZES[:25]), "m": self.pick(SIZES[:16])} for _ in range(3 if self._named else 1)]
        self._lines, self.values, self._trace = [], [], Trace(host)

    def program(self):
        self.source(self.pick(TYPES), self.shape(self.pick([0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5])))
        results, length = [], self.rng.randint(2, 8)
        while len(results) < length:
            count = len(self._lines)
            try:
                results.append(self.pick(MOVES)(self, self.values[-1] if self.chance(0.8) else self.pick(self.values)))
            except TypeError:
                del self._lines[count:], self.values[count:]
                self._trace = Trace(self._host, self._lines)
        outputs = dict.fromkeys(x.name for x in [results[-1], *self.rng.choices(results, k=self.pick([0, 0, 1, 2]))])
        return Program(tuple(self._lines), tuple(outputs), tuple(self.runs)).pruned()

    def let(self, expression):
        name = f"v{len(self._lines)}"
        operand = self._trace.run(name, expression)
        self._lines.append((name, expression))
        if not all(map(self._trace.guards.hold, self.runs)) or not self._fits(operand.shape):
            raise TypeError("it does not suit the sizes that will run")
        self.values.append(Value(name, operand.data_type, list(operand.shape)))
        return self.values[-1]

    def _fits(self, shape, most=MAX_ELEMENTS):
        return len(shape) <= 6 and all(0 < math.prod(dims.concrete(shape, sizes)) <= most for sizes in self.runs)

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def size(self, most=10_000):
        return self.pick(self._named if self._named and self.chance(0.4) else [n for n in SIZES if n <= most])

    def shape(self, rank):
        while not self._fits(shape := [self.size() for _ in range(rank)], MAX_ELEMENTS // 2):
            pass
        return shape

    def axis(self, x):
        if not x.rank:
            raise TypeError("a scalar has no axis")
        return self.pick([x.rank - 1, self.rng.randrange(x.rank)])

    def axes(self, x):
        return sorted({self.axis(x) for _ in range(self.pick([1, 1, 2, 3]))})

    def source(self, data_type, shape):
        if not self._fits(shape):
            raise TypeError("it is too large")
        is_constant = self.values and all(isinstance(size, int) for size in shape) and self.chance()
        kind = "constant" if is_constant else "input"
        return self.let(f"{kind}('x{self._seed}_{len(self._lines)}', {data_type!r}, {shape})")

    def operand(self, data_type, shape):
        """An earlier value of this shape, or else a new source, which may lie transposed."""
        if (earlier := [x for x in self.values if x.shape == shape]) and self.chance(0.7):
            return self.cast(self.pick(earlier), data_type)
        if len(shape) > 1 and self.chance(0.2):
            return self.let(f"b.transpose({self.source(data_type, shape[::-1])})")
        return self.source(data_type, shape)

    def partner(self, x, data_type=None):
        """Something that broadcasts to `x`."""
        shape = x.shape if self.chance(0.6) else [self.pick([1, size]) for size in x.shape[self.pick([0, 0, 1, 9]) :]]
        return self.operand(data_type or x.type, shape)

    def cast(self, x, data_type):
        return x if x.type == data_type else self.let(f"b.cast({x}, {data_type!r})")

    def floating(self, x):
        return x if x.type in FLOATS else self.cast(x, self.pick(FLOATS))

    def ranked(self, x, rank):
        """`x`, reshaped if it has another rank."""
        return x if x.rank == rank else self.let(f"b.reshape({x}, {self.regrouped(x.shape, rank)})")

    def regrouped(self, shape, rank):
        parts = [factor for size in shape for factor in _factors(size)]
        if self.chance(0.3):
            self.rng.shuffle(parts)
        cuts = [0, *sorted(self.rng.randint(0, len(parts)) for _ in range(rank - 1)), len(parts)]
        return [dims.product(parts[cuts[k] : cuts[k + 1]]) for k in range(rank)]


def _factors(size):
    for factor in (N, M, 3, 5, 2):
        if (rest := dims.exact_quotient(size, factor)) is not None:
            return [factor, *_factors(rest)]
    return [size]


def move(weight):
    return lambda function: MOVES.extend([function] * weight)


def _changed(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]


# Element by element


@move(5)
def unary(a, x):
    names = ["abs", "neg", "sign", "relu"]
    if x.type in FLOATS:
        names += ["floor", "round_even", "sqrt", "exp", "log", "sin", "tanh", "erf", "gelu", "sigmoid", "softplus"]
        names += ["elu", "leaky_relu", "hard_swish", "softsign", "reciprocal", "is_nan"]
    return a.let(a.pick([f"b.{a.pick(names)}({x})"] * 5 + [f"b.clamp({x}, min_value=1, max_value=5)"]))


@move(9)
def binary(a, x):
    names = ["add", "add", "sub", "mul", "mul", "div", "max", "min", "pow", "equal", "lesser"]
    if x.type not in FLOATS:
        names += ["rem", "bit_and", "bit_xor", "shift_left", "shift_right"]
    numbers = [0, 1, 2, 3, 100, *([0.5, -1, 0.1] if x.type in FLOATS else [DataType(x.type).highest])]
    other = f"b.constant({x.type!r}, {a.pick(numbers)})" if a.chance(0.25) else a.partner(x)
    first, second = a.pick([(x, other), (x, other), (other, x)])
    return a.let(f"b.ext.apply({a.pick(names)!r}, {first}, {second})")


@move(2)
def select(a, x):
    return a.let(f"b.where({a.let(f'{a.partner(x)} > 0')}, {x}, {a.partner(x)})")


@move(3)
def cast(a, x):
    return a.let(f"b.cast({x}, {a.pick(TYPES)!r})")


@move(1)
def exported_gelu(a, x):
    x = a.floating(x)
    return a.let(f"{x} * ({a.let(f'b.erf({x} / 2**0.5)')} + 1) * 0.5")


@move(2)
def quantise(a, x):
    levels, x = a.pick(["int8", "uint8", "int4", "uint4", "int32"]), a.floating(x)
    blocks = [a.pick([1, 1, size, _factors(size)[0]]) for size in x.shape]
    scale, zero = a.source(x.type, blocks), a.source(levels, blocks)
    if a.chance():
        return a.let(f"{x} * {a.let(f'b.dequantize_linear({a.source(levels, x.shape)}, {scale}, {zero})')}")
    return a.let(f"b.dequantize_linear({a.let(f'b.quantize_linear({x}, {scale}, {zero})')}, {scale}, {zero})")


# Moving elements


@move(5)
def reshape(a, x):
    return a.let(f"b.reshape({x}, {a.regrouped(x.shape, a.rng.randint(1, 4))})")


@move(5)
def transpose(a, x):
    return a.let(f"b.transpose({x}, permutation={a.rng.sample(range(x.rank), x.rank)})")


@move(3)
def slice_(a, x):
    starts = [a.pick([0, 0, 1, size // 2]) if size != 1 else 0 for size in x.shape]
    spans = [a.pick([left, left, dims.ceil_div(left, 2), 1]) for left in map(lambda n, k: n - k, x.shape, starts)]
    return a.let(f"b.slice({x}, {starts}, {spans}, strides={[a.pick([1, 1, 1, 2, 3]) for _ in x.shape]})")


@move(3)
def pad(a, x):
    before, after = ([a.pick([0, 0, 1, 2, 4]) for _ in x.shape] for _ in range(2))
    mode = a.pick(["constant", "constant", "edge", "reflection"])
    return a.let(f"b.pad({x}, {before}, {after}, mode={mode!r}, value={a.pick([0, 0, 3])})")


@move(3)
def other_view(a, x):
    wider = [a.size(8)] * a.chance() + [a.size(8) if size == 1 else size for size in x.shape]
    expressions = [
        f"b.reverse({x}, axes={a.axes(x)})",
        f"b.expand({x}, {wider})",
        f"b.tile({x}, {[a.pick([1, 1, 2, 3]) for _ in x.shape]})",
        f"b.triangular({x}, upper={a.chance()}, diagonal={a.pick([-2, 0, 1])})",
    ]
    return a.let(a.pick(expressions))


@move(4)
def concat(a, x):
    axis = a.axis(x)
    sizes = [a.pick([x.shape[axis], a.size(17)]) for _ in range(a.pick([1, 1, 1, 2, 3, 9]))]
    parts = [x, *(a.operand(x.type, _changed(x.shape, axis, size)) for size in sizes)]
    return a.let(f"b.concat({a.rng.sample(parts, len(parts))}, {axis})")


@move(4)
def gather(a, x):
    axis, kind = a.axis(x), a.pick(["int32", "uint32", "int64"])
    match a.rng.randrange(4):
        case 0:
            indices = a.operand(kind, _changed(x.shape, axis, a.size(33)))
            return a.let(f"b.gather_elements({x}, {indices}, axis={axis})")
        case 1:
            return a.let(f"b.gather_nd({x}, {a.operand(kind, [a.size(33), axis + 1])})")
        case 2 if x.type not in FLOATS:
            return a.let(f"b.gather({a.source(a.pick(TYPES), [a.size(), a.size(8)])}, {x})")
    return a.let(f"b.gather({x}, {a.operand(kind, [a.size(9) for _ in range(a.rng.randrange(3))])}, axis={axis})")


@move(1)
def transpose_in_tiles(a, x):
    """Few other values are large enough, and have sides long enough, for tiles."""
    shape = a.pick([[132, 128], [129, 131], [a.size(5), 68, 64], [33, a.size(40), 20]])
    source = a.source(x.type, shape)
    return a.let(f"b.transpose({source}, permutation={a.rng.sample(range(len(shape)), len(shape))})")


@move(2)
def scatter(a, x):
    axis, combiner = a.axis(x), a.pick([None, None, "add", "max", "mul"])
    shape = _changed(x.shape, axis, a.size(17) if a.chance(0.8) else 300)
    updates = a.operand(x.type, shape)
    locate = f"lambda *i: (*i[:{axis}], {a.partner(updates, 'int32')}, *i[{axis + 1}:])"
    return a.let(f"b.ext.scatter({x}, {updates}, {locate}, combiner={combiner!r})")


@move(1)
def update(a, x):
    axis = a.axis(x)
    state = f"input('state{len(a.values)}', {x.type!r}, {_changed(x.shape, axis, x.shape[axis] + 3)})"
    return a.let(f"b.ext.update({state}, {x}, axis={axis}, start=b.constant('int32', {a.rng.randrange(4)}))")


# Combining elements


@move(6)
def reduce(a, x):
    names = ["sum", "sum", "max", "min", "mean", "product", "sum_square", *["l2", "log_sum_exp"] * (x.type in FLOATS)]
    name, keep = a.pick(names), a.chance()
    result = a.let(f"b.reduce_{name}({x}, axes={a.axes(x)}, keep_dimensions={keep})")
    return a.let(f"{x} {a.pick('-*+')} {result}") if keep and a.chance(0.7) else result


@move(3)
def along_lines(a, x):
    axis = a.axis(x)
    expressions = [
        f"b.arg_max({x}, {axis}, keep_dimensions={a.chance()}, output_data_type='int64')",
        f"b.arg_min({x}, {axis})",
        f"b.cumulative_sum({x}, {axis}, exclusive={a.chance()}, reversed={a.chance()})",
        f"b.ext.arg_sort({x}, {axis}, descending={a.chance()})",
        f"b.ext.top_k({x}, min({a.pick([1, 2, 5])}, {x}.shape[{axis}]), {axis}, largest={a.chance()})[1]",
    ]
    return a.let(a.pick(expressions))


@move(5)
def normalise(a, x):
    x = a.floating(x)
    axis, axes = a.axis(x), a.axes(x)
    match a.rng.randrange(6):
        case 0 | 1:
            scale = a.operand(x.type, [x.shape[axis] for axis in axes])
            return a.let(f"b.layer_normalization({x}, axes={axes}, scale={scale})")
        case 2:
            mean = a.let(f"b.reduce_mean({x} * {x}, axes={axes}, keep_dimensions=True)")
            return a.let(f"{x} / b.sqrt({mean} + 0.001)")
        case 3:
            mean, variance = (a.source(x.type, [x.shape[axis]]) for _ in range(2))
            return a.let(f"b.batch_normalization({x}, {mean}, b.abs({variance}), axis={axis})")
    return a.let(f"b.softmax({x}, {axis})")


@move(5)
def matmul(a, x):
    x = a.ranked(x, max(x.rank, 2))
    is_integer = x.type in ("int8", "uint8", "int32")
    x, method = (x, "ext.matmul_integer") if is_integer else (a.floating(x), "matmul")
    batch = [a.pick([1, size, size]) for size in x.shape[:-2]] if a.chance(0.4) else []
    if a.chance(0.25):
        return a.let(f"b.{method}({a.operand(x.type, [*batch, a.size(65), x.shape[-2]])}, {x})")
    shape = [*batch, x.shape[-1], a.size(65)]
    other = a.pick(["int8", "uint8"]) if x.type.endswith("int8") else x.type
    products = [a.let(f"b.{method}({x}, {a.operand(other, shape)})") for _ in range(a.pick([1, 1, 1, 1, 3]))]
    return products[0] if len(products) == 1 else a.let("{} * {} - {}".format(*products))


@move(4)
def convolve(a, x):
    x, layout = a.ranked(a.floating(x), 4), a.pick(["nchw", "nhwc"])
    channels, window = x.shape[layout.index("c")], [a.pick([1, 1, 2, 3, 3]) for _ in range(2)]
    groups = a.pick([1, 1, channels, _factors(channels)[0]]) if isinstance(channels, int) else 1
    each = a.pick([1, 2, 3, 4, 8])
    options = f"{_sliding(a)}, groups={groups}, input_layout={layout!r}, bias={a.source(x.type, [groups * each])}"
    if a.chance(0.25):
        return a.let(f"b.conv_transpose2d({x}, {a.source(x.type, [channels, each, *window])}, {options})")
    return a.let(f"b.conv2d({x}, {a.source(x.type, [groups * each, channels // groups, *window])}, {options})")


@move(3)
def convolve_narrowly(a, x):
    """Small groups, or few outputs, over an image that is large enough for the windows to overlap."""
    layout, channels = a.pick(["nchw", "nhwc"]), a.pick([3, 4, 8, 16, 24])
    sizes = {"n": a.size(2), "c": channels, "h": a.pick([1, a.size(17)]), "w": a.pick([8, 12, 40, a.size(40)])}
    if x.rank != 4 or x.shape[layout.index("c")] != channels:
        x = a.source(a.pick(FLOATS), [sizes[axis] for axis in layout])
    x, groups = a.floating(x), a.pick([channels, channels, _factors(channels)[0], 1])
    each, window = a.pick([1, 1, 2, 3, 4]), [a.pick([1, 3, 3, 5, 7]), a.pick([2, 3, 3, 7, 35])]
    filters, padding = (
        a.source(x.type, [groups * each, channels // groups, *window]),
        [n // 2 for n in window for _ in range(2)],
    )
    options = _sliding(a) if a.chance(0.3) else f"padding={padding}"
    return a.let(f"b.conv2d({x}, {filters}, {options}, groups={groups}, input_layout={layout!r})")


@move(2)
def convolve_in_place(a, x):
    """Of slices of an image's channels, which may be padded, enlarged and joined."""
    image = a.ranked(a.floating(x), 4)
    if image.shape[1] != 24:
        image = a.let(f"b.relu({a.source(image.type, [a.size(2), 24, a.size(9), a.size(9)])})")
    parts = [a.let(f"{image}[:, {a.pick([':', ':8', '8:', '8:16', '4:12'])}]") for _ in range(a.pick([1, 1, 2, 3]))]
    view = a.pick(["{}", "b.pad({}, [0, 0, 1, 2], [0, 0, 1, 0])", "b.resample2d({}, scales=[2, 1])", "{}[:, :, ::2]"])
    x = a.let(f"b.concat({[a.let(view.format(part)) for part in parts]}, 1)")
    return a.let(f"b.conv2d({x}, {a.source(x.type, [12, x.shape[1], *a.pick([[1, 1], [3, 2]])])}, {_sliding(a)})")


def _sliding(a):
    strides, dilations = ([a.pick([1, 1, 1, 2]) for _ in range(2)] for _ in range(2))
    return f"padding={[a.pick([0, 1, 1, 2]) for _ in range(4)]}, strides={strides}, dilations={dilations}"


@move(3)
def pool(a, x):
    x = a.ranked(x, 4)
    if a.chance(0.25):
        mode = a.pick(["nearest-neighbor", "linear"])
        return a.let(f"b.resample2d({x}, mode={mode!r}, sizes={[a.size(17), a.size(17)]})")
    name = a.pick(["max", "average", "l2"]) if x.type in FLOATS else "max"
    window = [a.pick([1, 2, 3, 3, 7]) for _ in range(2)]
    options = f"layout={a.pick(['nchw', 'nhwc'])!r}, output_shape_rounding={a.pick(['floor', 'ceil'])!r}"
    return a.let(f"b.{name}_pool2d({x}, window_dimensions={window}, {_sliding(a)}, {options})")


@move(2)
def attend(a, x):
    q = a.ranked(a.floating(x), a.pick([2, 3, 4, 4]))
    *batch, queries, depth = q.shape
    batch, keys = [a.pick([size, size, 1]) for size in batch], a.pick([queries, a.size(130)])
    k, v = a.operand(q.type, [*batch, keys, depth]), a.operand(q.type, [*batch, keys, a.pick([depth, a.size(17)])])
    k = a.let(f"b.transpose({k}, permutation={[*range(len(batch)), len(batch) + 1, len(batch)]})")
    x = a.let(f"{q} @ {k}")
    for _ in range(a.rng.randrange(3)):
        causal = f"b.ext.iota({[queries, keys]}, lambda i, j: j - i) > {a.pick([0, 2])}"
        x = a.let(
            a.pick([f"{x} * 0.3", f"{x} + {a.partner(x)}", f"b.where({causal}, b.constant({x.type!r}, -inf), {x})"])
        )
    x = a.let(f"b.softmax({x}, {x.rank - 1})")
    if a.chance(0.3):
        x = a.let(f"b.where(b.is_nan({x}), b.constant({x.type!r}, 0), {x})")
    return a.let(f"{x} @ {v}")


@move(1)
def repeat(a, x):
    axis, steps = a.axis(x), a.size(3)
    bodies = [
        f"b.reverse(s, axes=[{axis}]) + b.gather({a.operand(x.type, [steps, *x.shape])}, t)",
        f"s - b.reduce_max(s * {x}, axes=[{axis}], keep_dimensions=True)",
        f"b.tanh(s @ {a.source(x.type, [x.shape[-1]] * 2)} * 0.1)"
        if x.type in FLOATS
        else f"b.cast(t, {x.type!r}) * s",
    ]
    return a.let(f"b.ext.repeat({x}, {steps}, lambda s, t: {a.pick(bodies)})")


def _body(a, x, steps, depth):
    """An expression of a loop's states `s` and step `t` that has the type and shape of `x`."""
    if not depth:
        return a.pick(["s[0]", "s[1]", "(s[0] + s[2])", f"b.gather({a.operand(x.type, [steps, *x.shape])}, t)"])
    y, axis, width = _body(a, x, steps, depth - 1), a.axis(x), x.shape[-1]
    order = list(range(x.rank))
    other = a.pick([k for k in order if x.shape[k] == x.shape[axis]])
    order[axis], order[other] = other, axis
    leading, bounded = "[" + ":, " * axis, "b.tanh" if x.type in FLOATS else ""
    forms = [
        lambda: f"({y} {a.pick('+-*')} {_body(a, x, steps, a.rng.randrange(depth))})",
        lambda: f"({y} * {a.partner(x)} + {y})",
        lambda: f"b.transpose({y}, permutation={order})",
        lambda: f"b.concat([{y}{leading}1:], {y}{leading}:1]], {axis})",
        lambda: f"b.reverse(b.reshape({y}, {a.regrouped(x.shape, 2)}), axes=[0]).reshape({x.shape})",
        lambda: f"({y} - b.reduce_{a.pick(['max', 'sum'])}({y}, axes={a.axes(x)}, keep_dimensions=True))",
        lambda: f"{bounded}({y} @ {a.source(x.type, [width, width])})",
        lambda: f"{bounded}({a.source(x.type, x.shape[-2:-1] * 2)} @ {y})",
        lambda: f"b.max(*b.split({bounded}({y} @ {a.source(x.type, [width, 2 * width])}), 2, axis={x.rank - 1}))",
    ]
    return a.pick(forms)()


@move(2)
def loop(a, x):
    steps, history = a.size(5), [a.chance() for _ in range(3)]
    initial = [x, a.operand(x.type, x.shape), a.source(x.type, [])]
    following = [_body(a, x, steps, a.rng.randrange(4)) for _ in range(2)]
    following.append(a.pick(["s[2]", f"s[2] + b.cast(t, {x.type!r})", "b.reduce_min(s[1])"]))
    results = f"b.ext.loop({initial}, {steps}, lambda s, t: [{', '.join(following)}], history={history})"
    return a.let(f"{results}[{a.rng.randrange(3)}]")


@move(1)
def recurrent_layer(a, x):
    x, (name, gates) = a.floating(a.ranked(x, 3)), a.pick([("rnn", 1), ("gru", 3), ("lstm", 4)])
    if any(dims.evaluate(x.shape[0], sizes) > 8 for sizes in a.runs):
        raise TypeError("over many steps, the bounds of the error would judge nothing")
    size, direction = a.size(40), a.pick(["forward", "backward", "both"])
    weights = [a.source(x.type, [1 + (direction == "both"), gates * size, width]) for width in (x.shape[2], size)]
    options = f"direction={direction!r}, return_sequence=True" + f", reset_after={a.chance()}" * (name == "gru")
    return a.let(f"b.ext.{name}({x}, {weights[0]}, {weights[1]} * 0.1, {options})[{a.pick([0, -1])}]")
