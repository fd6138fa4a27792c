"""Seeded, valid calls of every operator, and how close to the reference their results must be."""

import math
import random

import ml_dtypes
import numpy as np

from spec.values import numpy_type

_SAMPLERS = {}
_AWKWARD = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 31, 33, 64, 65, 127, 130, 257)
_ALL_TYPES = ("float32", "float16", "int32", "uint32", "int64", "uint64", "int8", "uint8", "int4", "uint4")
_OMITTED = object()


def sample(method, data_type, seed, *, variant=0, small=False):
    """The arguments of a call, with arrays for operands. Variants of one seed differ only in sizes and data."""
    arguments = _SAMPLERS[method](Draw(method, data_type, seed, variant, small))
    return {name: value for name, value in arguments.items() if value is not _OMITTED}


def data_types(limits):
    """The types to sample an operator in, given its support limits."""
    return next(limits[operand]["dataTypes"] for operand in limits if operand != "condition")


class Draw:
    def __init__(self, method, data_type, seed, variant, small):
        self.method, self.data_type, self.small = method, data_type, small
        self._structure = random.Random(f"{method} {data_type} {seed}")
        self._sizes = random.Random(f"{method} {data_type} {seed} {variant}")
        self._data = np.random.default_rng(self._sizes.getrandbits(64))

    # The same in every variant

    def pick(self, *choices):
        return self._structure.choice(choices)

    def between(self, low, high, length=None):
        return (
            self._structure.randint(low, high) if length is None else [self.between(low, high) for _ in range(length)]
        )

    def maybe(self, value):
        """An option is left out one time in three."""
        return self.pick(value, value, _OMITTED)

    def flag(self):
        return self.maybe(self.pick(False, True))

    def rank(self, least=0):
        return max(least, self.pick(0, 1, 2, 2, 3, 3, 4, 4 if self.small else self.between(5, 8)))

    def axes(self, rank, length=None):
        return self._structure.sample(range(rank), self.between(0, rank) if length is None else length)

    def coefficient(self):
        return self.maybe(self.pick(-1.5, 0.125, 0.75, 3.0) if "float" in self.data_type else self.pick(2, 3))

    def stretchable(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.pick(size, size, 1) for size in shape[self.pick(0, 0, self.between(0, len(shape))) :]]

    # Different in each variant

    def size(self, most=9):
        most = min(most, 3) if self.small else most
        return self._sizes.choice([size for size in _AWKWARD if size <= most])

    def up_to(self, most):
        return self._sizes.randint(0, most)

    def shape(self, rank, longest=257):
        long = self.between(0, max(rank - 1, 0))
        return [self.size(longest if axis == long else 5 if rank <= 4 else 2) for axis in range(rank)]

    def floats(self, shape, low=-2, high=2, data_type=None):
        return self._data.uniform(low, high, shape).astype(data_type or self.data_type)

    def integers(self, shape, low, high, data_type):
        return np.array(self._data.integers(low, high, shape, endpoint=True)).astype(numpy_type(data_type))

    def values(self, shape, *, extreme=True, data_type=None):
        """Moderate values; and if `extreme`, some ties, limits of the type, infinities and NaN among them."""
        dtype = numpy_type(data_type or self.data_type)
        if dtype.kind == "f":
            values, specials = (
                self.floats(shape, -4, 4, dtype),
                [0, 1, -1, 2.5, -3.5, 300, math.inf, -math.inf, math.nan],
            )
        else:
            low, high = int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
            values = self.integers(shape, max(low, -9), min(high, 9), dtype.name)
            specials = [low, low + 1, high, high - 1, high // 3, high // 255]
        rate = self._sizes.choice((0.02, 0.3)) if extreme else 0
        chosen = self._data.choice(np.array(specials, dtype), shape)
        return np.where(self._data.random(shape) < rate, chosen, values).astype(dtype)

    def indices(self, shape, size, data_type=None):
        """Some negative, some repeated, some just out of range and a few far out."""
        data_type = data_type or self.pick("int32", "uint32", "int64")
        near = self.integers(shape, 0 if data_type == "uint32" else -size - 1, size, data_type)
        return np.where(self._data.random(shape) < 0.8, near, self.values(shape, data_type=data_type))


def samples(*methods):
    return lambda sampler: _SAMPLERS.update(dict.fromkeys(" ".join(methods).split(), sampler)) or sampler


def given(value, default):
    return default if value is _OMITTED else value


# Element by element


@samples("abs neg sign ceil floor round_even reciprocal sqrt exp log sin cos tan erf identity")
@samples("relu gelu sigmoid hard_swish tanh softplus softsign")
def _unary(d):
    return {"input": d.values(d.shape(d.rank()))}


@samples("logical_not is_nan is_infinite")
def _test(d):
    return {"a": d.values(d.shape(d.rank()))}


@samples("add sub mul div max min pow equal not_equal greater greater_or_equal lesser lesser_or_equal")
@samples("logical_and logical_or logical_xor prelu")
def _binary(d):
    shape = d.shape(d.rank())
    names = ("input", "slope") if d.method == "prelu" else "ab"
    return {name: d.values(d.stretchable(shape)) for name in names}


@samples("where")
def _where(d):
    shape = d.shape(d.rank())
    condition = d.integers(d.stretchable(shape), 0, 2, "uint8")
    return {"condition": condition} | {name: d.values(d.stretchable(shape)) for name in ("true_value", "false_value")}


@samples("cast")
def _cast(d):
    return _unary(d) | {"data_type": d.pick(*_ALL_TYPES)}


@samples("clamp")
def _clamp(d):
    low = d.between(0 if d.data_type.startswith("u") else -3, 2)
    return _unary(d) | {"min_value": d.maybe(low), "max_value": d.maybe(low + d.between(0, 4))}


@samples("elu leaky_relu")
def _with_alpha(d):
    return _unary(d) | {"alpha": d.coefficient()}


@samples("linear hard_sigmoid")
def _with_alpha_and_beta(d):
    return {"input": d.floats(d.shape(d.rank()), -4, 4), "alpha": d.coefficient(), "beta": d.coefficient()}


def _blocks(d):
    """The shapes of some parameters and of the tensor that they serve."""
    blocks = d.shape(d.rank(), longest=9)
    return blocks, [size * d.pick(1, 1, 2, d.size(33 if axis == 0 else 2)) for axis, size in enumerate(blocks)]


@samples("quantize_linear")
def _quantize(d):
    blocks, shape = _blocks(d)
    scale = np.array(2.0 ** d.integers(blocks, -5, 1, "int32"), d.data_type)  # so that every driver sees the same ties
    zero_point = d.values(blocks, data_type=d.pick("int8", "uint8", "int4", "uint4", "int32", "uint32"))
    input = d.values(shape)
    return {"input": np.where(np.isnan(input), 0, input), "scale": scale, "zero_point": zero_point}


@samples("dequantize_linear")
def _dequantize(d):
    blocks, shape = _blocks(d)
    scale = d.floats(blocks, 0.01, 2, d.pick("float32", "float16"))
    return {"input": d.values(shape), "scale": scale, "zero_point": d.values(blocks)}


# Moving elements


@samples("reshape")
def _reshape(d):
    factors = d.shape(d.rank())

    def grouped():
        rank = d.rank(least=min(len(factors), 1))
        homes = d.between(0, rank - 1, len(factors))
        return [math.prod(f for f, home in zip(factors, homes, strict=True) if home == axis) for axis in range(rank)]

    return {"input": d.values(grouped()), "new_shape": grouped()}


@samples("expand")
def _expand(d):
    shape = d.shape(d.rank())
    return {"input": d.values(d.stretchable(shape)), "new_shape": shape}


@samples("transpose")
def _transpose(d):
    rank = d.rank()
    return {"input": d.values(d.shape(rank)), "permutation": d.maybe(d.axes(rank, rank))}


@samples("reverse")
def _reverse(d):
    rank = d.rank()
    return {"input": d.values(d.shape(rank)), "axes": d.maybe(d.axes(rank))}


@samples("slice")
def _slice(d):
    sizes = d.shape(d.rank())
    starts = [d.pick(0, d.up_to(2)) for _ in sizes]
    shape = [start + size + d.between(0, 1) for start, size in zip(starts, sizes, strict=True)]
    return {"input": d.values(shape), "starts": starts, "sizes": sizes, "strides": d.maybe(d.between(1, 3, len(sizes)))}


def _shape_and_axis(d, longest=257):
    """A shape, an axis, and the axis as an option whose default is 0."""
    shape = d.shape(d.rank(least=1), longest)
    axis = d.between(0, len(shape) - 1)
    return shape, axis, axis or d.maybe(0)


def _with_size(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]


@samples("split")
def _split(d):
    shape, axis, option = _shape_and_axis(d, longest=33)
    count = d.between(1, 3)
    splits = d.pick(count, [d.size() for _ in range(count)])
    whole = shape[axis] * count if splits == count else sum(splits)
    return {"input": d.values(_with_size(shape, axis, whole)), "splits": splits, "axis": option}


@samples("concat")
def _concat(d):
    shape, axis, _ = _shape_and_axis(d, longest=33)
    count = d.pick(1, 2, 3, 3 if d.small else 11)
    return {"inputs": [d.values(_with_size(shape, axis, d.size())) for _ in range(count)], "axis": axis}


@samples("tile")
def _tile(d):
    shape = d.shape(d.rank(), longest=33)
    return {"input": d.values(shape), "repetitions": [d.pick(1, d.size(3)) for _ in shape]}


@samples("pad")
def _pad(d):
    shape, mode = d.shape(d.rank(), longest=33), d.maybe(d.pick("constant", "edge", "reflection"))
    most = [size - 1 if mode == "reflection" else 3 if len(shape) < 4 else 1 for size in shape]
    before, after = ([d.pick(0, d.up_to(limit)) for limit in most] for _ in range(2))
    options = {"mode": mode, "value": d.maybe(d.between(1, 7))}
    return {"input": d.values(shape), "beginning_padding": before, "ending_padding": after} | options


@samples("triangular")
def _triangular(d):
    return {"input": d.values(d.shape(d.rank(least=2))), "upper": d.flag(), "diagonal": d.maybe(d.between(-4, 4))}


@samples("gather")
def _gather(d):
    shape, axis, option = _shape_and_axis(d, longest=65)
    indices = d.indices(d.shape(d.between(0, min(2, 9 - len(shape))), longest=9), shape[axis])
    return {"input": d.values(shape), "indices": indices, "axis": option}


def _with_updates(d, arguments, shape):
    return arguments | ({"updates": d.values(shape)} if d.method.startswith("scatter") else {})


@samples("gather_elements scatter_elements")
def _elements(d):
    shape, axis, option = _shape_and_axis(d, longest=65)
    indices = d.indices(_with_size(shape, axis, d.size(17)), shape[axis])
    return _with_updates(d, {"input": d.values(shape), "indices": indices}, indices.shape) | {"axis": option}


@samples("gather_nd scatter_nd")
def _slices(d):
    shape = d.shape(d.rank(least=1), longest=65)
    depth, data_type = d.between(1, len(shape)), d.pick("int32", "uint32", "int64")
    rows = d.shape(d.between(0, min(2, 8 + depth - len(shape))), longest=9)
    indices = np.stack([d.indices(rows, size, data_type) for size in shape[:depth]], -1)
    return _with_updates(d, {"input": d.values(shape), "indices": indices}, rows + shape[depth:])


# Reductions


@samples("reduce_l1 reduce_l2 reduce_log_sum reduce_log_sum_exp reduce_max reduce_mean reduce_min reduce_product")
@samples("reduce_sum reduce_sum_square")
def _reduce(d):
    shape = d.shape(d.rank(), longest=65 if d.method == "reduce_sum_square" else 257)
    ranges = {"reduce_log_sum": (0.1, 2), "reduce_log_sum_exp": (-200, 200), "reduce_product": (0.95, 1.05)}
    is_exact = "float" not in d.data_type or d.method in ("reduce_max", "reduce_min")
    extreme = not (d.method == "reduce_mean" and "64" in d.data_type)  # nothing wider could hold that sum
    input = d.values(shape, extreme=extreme) if is_exact else d.floats(shape, *ranges.get(d.method, (-2, 2)))
    return {"input": input, "axes": d.maybe(d.axes(len(shape))), "keep_dimensions": d.flag()}


@samples("arg_max arg_min")
def _arg_extreme(d):
    shape, axis, _ = _shape_and_axis(d)
    options = {"keep_dimensions": d.flag(), "output_data_type": d.maybe(d.pick("int32", "int64"))}
    return {"input": d.values(shape), "axis": axis} | options


@samples("cumulative_sum")
def _cumulative_sum(d):
    shape, axis, _ = _shape_and_axis(d)
    input = d.values(shape, extreme="float" not in d.data_type)
    return {"input": input, "axis": axis, "exclusive": d.flag(), "reversed": d.flag()}


@samples("softmax")
def _softmax(d):
    shape, axis, _ = _shape_and_axis(d)
    offset = d.pick(0, 100, -100)
    return {"input": d.floats(shape, offset - 4, offset + 4), "axis": axis}


def _affine(d, shape):
    # A variance near 0 magnifies rounding without limit, unless epsilon is large.
    return {"scale": d.maybe(d.floats(shape)), "bias": d.maybe(d.floats(shape)), "epsilon": d.pick(0.125, 0.5)}


@samples("batch_normalization")
def _batch_normalization(d):
    shape, axis, _ = _shape_and_axis(d)
    statistics = {"mean": d.floats(shape[axis]), "variance": d.floats(shape[axis], 0.1, 2)}
    options = {"axis": d.maybe(1) if axis == 1 else axis, "epsilon": d.maybe(0.25)}
    return {"input": d.floats(shape)} | statistics | _affine(d, shape[axis]) | options


@samples("instance_normalization")
def _instance_normalization(d):
    shape, layout = d.shape(4), d.maybe(d.pick("nchw", "nhwc"))
    return {"input": d.floats(shape), "layout": layout} | _affine(d, shape[given(layout, "nchw").index("c")])


@samples("layer_normalization")
def _layer_normalization(d):
    shape = d.shape(d.rank())
    axes = d.maybe(d.axes(len(shape)))
    features = [shape[axis] for axis in given(axes, range(1, len(shape)))]
    return {"input": d.floats(shape), "axes": axes} | _affine(d, features)


# Products and images


@samples("matmul")
def _matmul(d):
    batch = d.shape(d.between(0, 1 if d.small else 3), longest=3)
    rows, depth, columns = d.size(33), d.size(130), d.size(65)
    shapes = {"a": [rows, depth], "b": [depth, columns]}
    return {name: d.values(d.stretchable(batch) + shape, extreme=False) for name, shape in shapes.items()}


@samples("gemm")
def _gemm(d):
    rows, depth, columns = d.size(33), d.size(130), d.size(65)
    a_transpose, b_transpose = d.flag(), d.flag()
    return {
        "a": d.values([depth, rows] if a_transpose is True else [rows, depth], extreme=False),
        "b": d.values([columns, depth] if b_transpose is True else [depth, columns], extreme=False),
        "c": d.maybe(d.values(d.stretchable([rows, columns]), extreme=False)),
        "alpha": d.coefficient(),
        "beta": d.coefficient(),
        "a_transpose": a_transpose,
        "b_transpose": b_transpose,
    }


def _laid_out(layout, **sizes):
    return [sizes[letter] for letter in layout]


def _sliding(d, window):
    """Options for a window, and what they come to for height and width: reach, total padding and stride."""
    options = {
        "padding": d.maybe(d.between(0, 2, 4)),
        "strides": d.maybe(d.between(1, 3, 2)),
        "dilations": d.maybe([d.pick(1, 1, 2, 3) for _ in window]),
    }
    reach = (np.array(window) - 1) * given(options["dilations"], 1) + 1
    padding = np.reshape(given(options["padding"], [0] * 4), (2, 2)).sum(1)
    return options, reach, padding, np.array(given(options["strides"], [1, 1]))


@samples("conv2d conv_transpose2d")
def _convolution(d):
    is_transposed = d.method == "conv_transpose2d"
    window = d.between(1, 2 if d.small else 3, 2)
    options, reach, padding, strides = _sliding(d, window)
    groups, inputs, outputs = d.pick(1, 1, 2, 3), d.pick(1, 2 if d.small else 3, d.size(17)), d.pick(1, d.size(17))
    layouts = ("iohw", "hwoi", "ohwi") if is_transposed else ("oihw", "hwio", "ohwi", "ihwo")
    input_layout, filter_layout = d.maybe(d.pick("nchw", "nhwc")), d.maybe(d.pick(*layouts))
    least = np.maximum(-((reach - padding - 1) // strides) + 1 if is_transposed else reach - padding, 1)
    height, width = (int(size) + d.size() - 1 for size in least)
    i, o = (inputs * groups, outputs) if is_transposed else (inputs, outputs * groups)
    if is_transposed:
        extras = [d.between(0, stride - 1) for stride in strides]
        sizes = (np.array([height, width]) - 1) * strides + reach - padding + extras
        options |= d.pick({}, {"output_padding": extras}, {"output_sizes": sizes.tolist()})
    return {
        "input": d.floats(_laid_out(given(input_layout, "nchw"), n=d.size(2), c=inputs * groups, h=height, w=width)),
        "filter": d.floats(_laid_out(given(filter_layout, layouts[0]), i=i, o=o, h=window[0], w=window[1])),
        "bias": d.maybe(d.floats(outputs * groups)),
        "groups": groups if groups > 1 else d.maybe(1),
        "input_layout": input_layout,
        "filter_layout": filter_layout,
    } | options


@samples("average_pool2d l2_pool2d max_pool2d")
def _pooling(d):
    window, layout = d.between(1, 3, 2), d.maybe(d.pick("nchw", "nhwc"))
    options, reach, padding, strides = _sliding(d, window)
    height, width = (int(size) + d.size() - 1 for size in np.maximum(reach - padding, 1))
    counts = d.pick(np.floor, np.ceil)((np.array([height, width]) + padding - reach) / strides + 1).astype(int).tolist()
    options |= {"window_dimensions": window, "output_sizes": d.pick(counts, _OMITTED, _OMITTED)}
    options |= {"output_shape_rounding": d.maybe(d.pick("floor", "ceil"))}
    shape = _laid_out(given(layout, "nchw"), n=d.size(2), c=d.size(), h=height, w=width)
    input = d.values(shape, extreme=d.method == "max_pool2d")
    return {"input": input, "layout": layout} | d.pick(options, options, options, {})


@samples("resample2d")
def _resample(d):
    shape, axes = d.shape(4, longest=17), d.maybe(d.axes(4, 2))
    scales = [d.pick(0.5, 0.7, 1, 1.3, 2, 3) for _ in range(2)]
    for axis, scale in zip(given(axes, (2, 3)), scales, strict=True):
        shape[axis] += scale < 1
    target = d.pick({"scales": scales}, {"sizes": [d.size(17), d.size()]})
    mode = d.maybe(d.pick("nearest-neighbor", "linear", "linear"))
    return {"input": d.values(shape, extreme=mode != "linear"), "mode": mode, "axes": axes} | target


@samples("gru gru_cell lstm lstm_cell")
def _recurrent(d):
    is_gru, is_cell = d.method.startswith("gru"), d.method.endswith("cell")
    steps, batch, features, hidden = d.size(5), d.size(3), d.size(), d.size()
    direction = _OMITTED if is_cell else d.maybe(d.pick("forward", "backward", "both"))
    leading = [] if is_cell else [2 if direction == "both" else 1]
    gates = [*leading, hidden * (3 if is_gru else 4)]

    def small(*shape):  # so that relu cannot make the states explode
        return d.floats(shape, -0.4, 0.4)

    states = {name: small(*leading, batch, hidden) for name in ("hidden_state", "cell_state")[: 1 if is_gru else 2]}
    return {
        "input": small(*([] if is_cell else [steps]), batch, features),
        "weight": small(*gates, features),
        "recurrent_weight": small(*gates, hidden),
        **(states if is_cell else {"steps": steps}),
        "hidden_size": hidden,
        **({} if is_cell else {f"initial_{name}": d.maybe(state) for name, state in states.items()}),
        **({} if is_cell else {"direction": direction, "return_sequence": d.maybe(True)}),
        **({"reset_after": d.flag()} if is_gru else {"peephole_weight": d.maybe(small(*leading, 3 * hidden))}),
        "bias": d.maybe(small(*gates)),
        "recurrent_bias": d.maybe(small(*gates)),
        "layout": d.maybe(d.pick("zrn", "rzn") if is_gru else d.pick("iofg", "ifgo")),
        "activations": d.maybe([d.pick("relu", "sigmoid", "tanh") for _ in range(2 if is_gru else 3)]),
    }


# Tolerances

# These add up rounded terms, so an error is judged against the greatest output, not its own element.
_SUMMING = """average_pool2d batch_normalization conv2d conv_transpose2d cumulative_sum gemm gru gru_cell hard_sigmoid
instance_normalization l2_pool2d layer_normalization linear lstm lstm_cell matmul reduce_l1 reduce_l2
reduce_log_sum reduce_log_sum_exp reduce_mean reduce_product reduce_sum reduce_sum_square softmax"""
_ROUNDING = """add cos dequantize_linear div elu erf exp gelu hard_swish leaky_relu log mul pow prelu reciprocal
sigmoid sin softplus softsign sqrt sub tan tanh"""
_RELATIVE = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def tolerance(method, arguments, expected):
    """A metric, ULP or ATOL, and its bound. What is not listed above must be exact."""
    dtype, interpolates = expected[0].dtype, arguments.get("mode") == "linear"
    if dtype.kind != "f":
        return "ULP", int(interpolates)
    if interpolates or method in _SUMMING.split():
        greatest = max(1, *(float(np.abs(output[np.isfinite(output)]).max(initial=0)) for output in expected))
        return "ATOL", float(f"{greatest * _RELATIVE[dtype.name]:.1g}")
    return "ULP", 0 if method not in _ROUNDING.split() else 1 if dtype == np.float16 else 10
