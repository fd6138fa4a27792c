"""Every operator in plain numpy, written from the specification and sharing no code with mlgraph.

Floats are worked in float64 and integers as Python's own, so a result is rounded or wrapped once, at the end.
"""

import functools
import inspect
import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from spec.values import numpy_type

OPERATORS = {}


def evaluate(method, arguments):
    """The list of outputs of a builder method, given arrays for operands."""
    function = OPERATORS[method]
    dtype = _output_type(method, arguments)
    parameters = inspect.signature(function).parameters if inspect.isfunction(function) else {}
    defaults = {name: parameters[name].default for name in ("alpha", "beta", "epsilon") if name in parameters}
    coefficients = {name: dtype.type(arguments.get(name, default)).item() for name, default in defaults.items()}
    given = {name: _widened(value) for name, value in arguments.items()} | coefficients
    with np.errstate(all="ignore"):
        result = function(**given) if parameters else function(*given.values())
        if method in ("cast", "quantize_linear") and dtype.kind != "f":
            result = _saturated(result, dtype) if np.asarray(result).dtype.kind == "f" else result
        if method == "max_pool2d" and dtype.kind != "f":
            result = np.maximum(result, _limits(dtype)[0])
        return [_narrowed(output, dtype) for output in (result if isinstance(result, list) else [result])]


def _output_type(method, arguments):
    if method in _TESTS:
        return np.dtype(np.uint8)
    if method in ("cast", "arg_max", "arg_min"):
        return numpy_type(arguments.get("data_type") or arguments.get("output_data_type", "int32"))
    source = {"quantize_linear": "zero_point", "dequantize_linear": "scale", "where": "true_value"}.get(method)
    first = arguments[source] if source else next(iter(arguments.values()))
    return (first[0] if isinstance(first, list) else first).dtype


def _widened(value):
    if isinstance(value, list):
        return list(map(_widened, value))
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind == "f":
        return value.astype(np.float64)
    return np.array(list(map(int, value.flat)), object).reshape(value.shape)


def _each(function, dtype=object):
    return lambda *arrays: np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype)


def _limits(dtype):
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


def _saturated(floats, dtype):
    low, high = _limits(dtype)
    return _each(lambda x: 0 if math.isnan(x) else int(min(max(x, low), high)))(floats)


def _narrowed(values, dtype):
    if dtype.kind == "f":
        return np.asarray(values, np.float64).astype(dtype)
    low, high = _limits(dtype)
    wrapped = [(int(x) - low) % (high - low + 1) + low for x in np.asarray(values, object).flat]
    return np.array(wrapped, dtype).reshape(np.shape(values))


def operator(function):
    OPERATORS[function.__name__.rstrip("_")] = function
    return function


# Element by element


def _truncated(a, b):
    return math.trunc(Fraction(a, b)) if b else 0


def _integer_power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


_TESTS = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "greater": np.greater,
    "greater_or_equal": np.greater_equal,
    "lesser": np.less,
    "lesser_or_equal": np.less_equal,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_xor": lambda a, b: (a != 0) ^ (b != 0),
    "logical_not": lambda a: a == 0,
    "is_nan": np.isnan,
    "is_infinite": np.isinf,
}
OPERATORS |= _TESTS | {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: _each(_truncated)(a, b) if a.dtype == object else a / b,
    "pow": lambda a, b: _each(_integer_power)(a, b) if a.dtype == object else a**b,
    "max": np.maximum,
    "min": np.minimum,
    "abs": np.abs,
    "neg": np.negative,
    "sign": np.sign,
    "ceil": np.ceil,
    "floor": np.floor,
    "round_even": np.rint,
    "reciprocal": np.reciprocal,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "erf": lambda input: _each(math.erf, float)(input),
    "identity": lambda input: input,
    "cast": lambda input, data_type: input,
    "where": lambda condition, true_value, false_value: np.where(condition != 0, true_value, false_value),
    "relu": lambda input: np.where(input < 0, 0, input),
    "leaky_relu": lambda input, alpha=0.01: np.where(input < 0, alpha * input, input),
    "prelu": lambda input, slope: _each(lambda x, k: k * x if x < 0 else x)(input, slope),
    "elu": lambda input, alpha=1: np.where(input < 0, alpha * np.expm1(input), input),
    "gelu": lambda input: np.maximum(input, -1e9) * _each(math.erfc, float)(-input / math.sqrt(2)) / 2,
    "sigmoid": lambda input: _sigmoid(input),
    "hard_sigmoid": lambda input, alpha=0.2, beta=0.5: np.clip(alpha * input + beta, 0, 1),
    "hard_swish": lambda input: input * np.clip(input + 3, 0, 6) / 6,
    "linear": lambda input, alpha=1, beta=0: alpha * input + beta,
    "softplus": lambda input: np.logaddexp(input, 0),
    "softsign": lambda input: input / (1 + np.abs(input)),
}


@operator
def clamp(input, min_value=-math.inf, max_value=math.inf):
    return _each(lambda x: min_value if x < min_value else max_value if x > max_value else x)(input)


@operator
def softmax(input, axis):
    powers = np.exp(input - input.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _blocks(parameter, shape):
    for axis, size in enumerate(shape):
        parameter = np.repeat(parameter, size // parameter.shape[axis], axis)
    return parameter


@operator
def quantize_linear(input, scale, zero_point):
    return np.rint(input / _blocks(scale, input.shape)) + _blocks(zero_point, input.shape).astype(float)


@operator
def dequantize_linear(input, scale, zero_point):
    return np.asarray(input - _blocks(zero_point, input.shape), float) * _blocks(scale, input.shape)


# Moving elements

OPERATORS |= {
    "reshape": lambda input, new_shape: input.reshape(new_shape),
    "expand": lambda input, new_shape: np.broadcast_to(input, new_shape),
    "transpose": lambda input, permutation=None: input.transpose(permutation),
    "reverse": lambda input, axes=None: np.flip(input, axes),
    "concat": lambda inputs, axis: np.concatenate(inputs, axis),
    "tile": lambda input, repetitions: np.tile(input, repetitions),
}


@operator
def slice_(input, starts, sizes, strides=None):
    return input[tuple(map(slice, starts, np.add(starts, sizes), strides or itertools.repeat(1)))]


@operator
def split(input, splits, axis=0):
    return np.split(input, splits if isinstance(splits, int) else np.cumsum(splits)[:-1], axis)


@operator
def pad(input, beginning_padding, ending_padding, mode="constant", value=0):
    widths = list(zip(beginning_padding, ending_padding, strict=True))
    if not widths:
        return input
    if mode == "constant":
        return np.pad(input, widths, constant_values=np.array(value, object))
    return np.pad(input, widths, {"edge": "edge", "reflection": "reflect"}[mode])


@operator
def triangular(input, upper=True, diagonal=0):
    return (np.triu if upper else np.tril)(input, diagonal)


def _clamped(indices, size):
    return _each(lambda i: min(max(i, -size), size - 1) % size, int)(indices)


def _coordinates(input, indices):
    """The position of each row of indices, and where it points."""
    for row in np.ndindex(indices.shape[:-1]):
        yield row, tuple(int(_clamped(i, size)) for i, size in zip(indices[row], input.shape, strict=False))


@operator
def gather(input, indices, axis=0):
    return np.take(input, _clamped(indices, input.shape[axis]), axis)


@operator
def gather_elements(input, indices, axis=0):
    return np.take_along_axis(input, _clamped(indices, input.shape[axis]), axis)


@operator
def gather_nd(input, indices):
    output = np.empty(indices.shape[:-1] + input.shape[indices.shape[-1] :], input.dtype)
    for row, place in _coordinates(input, indices):
        output[row] = input[place]
    return output


@operator
def scatter_elements(input, indices, updates, axis=0):
    output = input.copy()
    for index, position in np.ndenumerate(_clamped(indices, input.shape[axis])):
        output[(*index[:axis], position, *index[axis + 1 :])] = updates[index]
    return output


@operator
def scatter_nd(input, indices, updates):
    output = input.copy()
    for row, place in _coordinates(input, indices):
        output[place] = updates[row]
    return output


# Reductions


def _reduction(combine):
    def reduce(input, axes=None, keep_dimensions=False):
        axes = list(range(input.ndim) if axes is None else axes)
        kept = [axis for axis in range(input.ndim) if axis not in axes]
        rows = input.transpose(kept + axes).reshape(math.prod(input.shape[axis] for axis in kept), -1)
        shape = [
            size if axis in kept else 1 for axis, size in enumerate(input.shape) if keep_dimensions or axis in kept
        ]
        return np.array(list(map(combine, rows)), object).reshape(shape)

    return reduce


def _arg_extreme(find):
    def reduce(input, axis, keep_dimensions=False, output_data_type="int32"):
        return find(input, axis, keepdims=keep_dimensions)

    return reduce


OPERATORS |= {
    "reduce_l1": _reduction(lambda x: np.abs(x).sum()),
    "reduce_l2": _reduction(np.linalg.norm),
    "reduce_log_sum": _reduction(lambda x: np.log(x.sum())),
    "reduce_log_sum_exp": _reduction(np.logaddexp.reduce),
    "reduce_max": _reduction(np.max),
    "reduce_mean": _reduction(lambda x: _truncated(x.sum(), x.size) if x.dtype == object else x.mean()),
    "reduce_min": _reduction(np.min),
    "reduce_product": _reduction(np.prod),
    "reduce_sum": _reduction(np.sum),
    "reduce_sum_square": _reduction(lambda x: (x * x).sum()),
    "arg_max": _arg_extreme(np.argmax),
    "arg_min": _arg_extreme(np.argmin),
}


@operator
def cumulative_sum(input, axis, exclusive=False, reversed=False):
    sums = np.flip(np.flip(input, axis).cumsum(axis), axis) if reversed else input.cumsum(axis)
    return sums - input if exclusive else sums


def _spread(parameter, axes, rank):
    """A parameter's axes moved to `axes`."""
    if not np.ndim(parameter):
        return parameter
    return np.moveaxis(parameter.reshape(parameter.shape + (1,) * (rank - len(axes))), range(len(axes)), axes)


def _standardized(input, axes, epsilon):
    return (input - input.mean(axes, keepdims=True)) / np.sqrt(input.var(axes, keepdims=True) + epsilon)


@operator
def batch_normalization(input, mean, variance, scale=1, bias=0, axis=1, epsilon=1e-5):
    mean, variance, scale, bias = (_spread(x, [axis], input.ndim) for x in (mean, variance, scale, bias))
    return (input - mean) / np.sqrt(variance + epsilon) * scale + bias


@operator
def instance_normalization(input, scale=1, bias=0, epsilon=1e-5, layout="nchw"):
    space, channels = ((2, 3), [1]) if layout == "nchw" else ((1, 2), [3])
    return _standardized(input, space, epsilon) * _spread(scale, channels, 4) + _spread(bias, channels, 4)


@operator
def layer_normalization(input, scale=1, bias=0, axes=None, epsilon=1e-5):
    axes = tuple(range(1, input.ndim) if axes is None else axes)
    return _standardized(input, axes, epsilon) * _spread(scale, axes, input.ndim) + _spread(bias, axes, input.ndim)


# Products and images

OPERATORS["matmul"] = np.matmul


@operator
def gemm(a, b, c=0, alpha=1, beta=1, a_transpose=False, b_transpose=False):
    return alpha * ((a.T if a_transpose else a) @ (b.T if b_transpose else b)) + beta * c


def _taps(shape, counts, window, padding, strides, dilations):
    """Each window's position, and for each of its taps that is inside `shape`, the tap and where it lands."""
    for position, tap in itertools.product(np.ndindex(*counts), np.ndindex(*window)):
        place = np.multiply(position, strides) + np.multiply(tap, dilations) - padding[::2]
        if np.all((place >= 0) & (place < shape)):
            yield position, tap, tuple(place)


def _counts(shape, window, padding, strides, dilations, rounding=np.floor):
    reach = (np.array(window) - 1) * dilations + 1
    return rounding((np.array(shape) + padding[::2] + padding[1::2] - reach) / strides + 1).astype(int)


@operator
def conv2d(
    input,
    filter,
    padding=(0,) * 4,
    strides=(1, 1),
    dilations=(1, 1),
    groups=1,
    input_layout="nchw",
    filter_layout="oihw",
    bias=0,
):
    x, w = np.einsum(f"{input_layout}->hwnc", input), np.einsum(f"{filter_layout}->hwio", filter)
    x, w = x.reshape(*x.shape[:3], groups, -1), w.reshape(*w.shape[:3], groups, -1)
    counts = _counts(x.shape[:2], w.shape[:2], padding, strides, dilations)
    output = np.zeros((*counts, x.shape[2], *w.shape[3:]))
    for position, tap, place in _taps(x.shape[:2], counts, w.shape[:2], padding, strides, dilations):
        output[position] += np.einsum("ngi,igo->ngo", x[place], w[tap])
    return np.einsum(f"hwnc->{input_layout}", output.reshape(*output.shape[:3], -1) + bias)


@operator
def conv_transpose2d(
    input,
    filter,
    padding=(0,) * 4,
    strides=(1, 1),
    dilations=(1, 1),
    output_padding=(0, 0),
    output_sizes=None,
    groups=1,
    input_layout="nchw",
    filter_layout="iohw",
    bias=0,
):
    x, w = np.einsum(f"{input_layout}->hwnc", input), np.einsum(f"{filter_layout}->hwio", filter)
    x, w = x.reshape(*x.shape[:3], groups, -1), w.reshape(*w.shape[:2], groups, -1, w.shape[3])
    uncropped = (np.array(x.shape[:2]) - 1) * strides + (np.array(w.shape[:2]) - 1) * dilations + 1
    sizes = output_sizes or uncropped - padding[::2] - padding[1::2] + output_padding
    output = np.zeros((*sizes, x.shape[2], groups, w.shape[-1]))
    for position, tap, place in _taps(sizes, x.shape[:2], w.shape[:2], padding, strides, dilations):
        output[place] += np.einsum("ngi,gio->ngo", x[position], w[tap])
    return np.einsum(f"hwnc->{input_layout}", output.reshape(*output.shape[:3], -1) + bias)


def _pool(
    combine,
    empty,
    input,
    window_dimensions=None,
    padding=(0,) * 4,
    strides=(1, 1),
    dilations=(1, 1),
    layout="nchw",
    output_shape_rounding="floor",
    output_sizes=None,
):
    x = input.transpose([layout.index(axis) for axis in "hwnc"])
    window = window_dimensions or x.shape[:2]
    counts = output_sizes or _counts(
        x.shape[:2], window, padding, strides, dilations, getattr(np, output_shape_rounding)
    )
    output = np.full((*counts, *x.shape[2:]), empty, x.dtype)
    taps = _taps(x.shape[:2], counts, window, padding, strides, dilations)
    for position, inside in itertools.groupby(taps, lambda found: found[0]):
        output[position] = combine(np.array([x[place] for _, _, place in inside]), axis=0)
    return output.transpose(["hwnc".index(axis) for axis in layout])


OPERATORS |= {
    "average_pool2d": lambda **arguments: _pool(np.mean, 0, **arguments),
    "l2_pool2d": lambda **arguments: _pool(np.linalg.norm, 0, **arguments),
    "max_pool2d": lambda **arguments: _pool(np.max, -math.inf, **arguments),
}


@operator
def resample2d(input, mode="nearest-neighbor", scales=(1, 1), sizes=None, axes=(2, 3)):
    output = input
    for k, axis in enumerate(axes):
        old = input.shape[axis]
        new = sizes[k] if sizes else math.floor(old * float(np.float32(scales[k])))
        half = Fraction(1, 2)
        coordinates = [min(max((i + half) * old / new - half, 0), old - 1) for i in range(new)]
        line = functools.partial(np.take, output, axis=axis)
        if mode == "linear":
            lines = [line(math.floor(x)) * float(1 - x % 1) + line(math.ceil(x)) * float(x % 1) for x in coordinates]
        else:
            lines = [line(math.ceil(x - half)) for x in coordinates]
        output = np.stack(lines, axis)
    return _each(round)(output) if input.dtype == object else output


# Recurrent networks

_ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0), "sigmoid": _sigmoid, "tanh": np.tanh}


def _gates(values, layout):
    return dict(zip(layout, np.split(values, len(layout), -1), strict=True))


@operator
def gru_cell(
    input,
    weight,
    recurrent_weight,
    hidden_state,
    hidden_size,
    bias=0,
    recurrent_bias=0,
    reset_after=True,
    layout="zrn",
    activations=("sigmoid", "tanh"),
):
    f, g = (_ACTIVATIONS[name] for name in activations)
    x = _gates(input @ weight.T + bias, layout)
    h = _gates(hidden_state @ recurrent_weight.T + recurrent_bias, layout)
    z, r = f(x["z"] + h["z"]), f(x["r"] + h["r"])
    reset = r * h["n"] if reset_after else _gates(r * hidden_state @ recurrent_weight.T + recurrent_bias, layout)["n"]
    return z * hidden_state + (1 - z) * g(x["n"] + reset)


@operator
def lstm_cell(
    input,
    weight,
    recurrent_weight,
    hidden_state,
    cell_state,
    hidden_size,
    bias=0,
    recurrent_bias=0,
    peephole_weight=None,
    layout="iofg",
    activations=("sigmoid", "tanh", "tanh"),
):
    f, g, h = (_ACTIVATIONS[name] for name in activations)
    sums = _gates(input @ weight.T + bias + hidden_state @ recurrent_weight.T + recurrent_bias, layout)
    peepholes = _gates(np.zeros(3) if peephole_weight is None else peephole_weight, "iof")
    gates = {name: f(sums[name] + peepholes[name] * cell_state) for name in "iof"}
    cell = gates["f"] * cell_state + gates["i"] * g(sums["g"])
    return [gates["o"] * h(cell), cell]


def _unrolled(cell, state_names, input, steps, hidden_size, return_sequence=False, direction="forward", **options):
    orders = {"forward": [1], "backward": [-1], "both": [1, -1]}[direction]
    shape = (len(orders), input.shape[1], hidden_size)
    states = {name: options.pop(f"initial_{name}", np.zeros(shape)).copy() for name in state_names}
    sequence = np.zeros((steps, *shape))
    for nth, order in enumerate(orders):
        own = {name: value[nth] if isinstance(value, np.ndarray) else value for name, value in options.items()}
        for step in range(steps)[::order]:
            following = cell(input[step], hidden_size=hidden_size, **own, **{k: v[nth] for k, v in states.items()})
            for state, value in zip(
                states.values(), following if isinstance(following, list) else [following], strict=True
            ):
                state[nth] = value
            sequence[step, nth] = states["hidden_state"][nth]
    return [*states.values(), sequence] if return_sequence else [*states.values()]


OPERATORS |= {
    "gru": lambda **arguments: _unrolled(gru_cell, ["hidden_state"], **arguments),
    "lstm": lambda **arguments: _unrolled(lstm_cell, ["hidden_state", "cell_state"], **arguments),
}
