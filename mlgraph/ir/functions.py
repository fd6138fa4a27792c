"""The scalar functions that a Map can apply, and what each means, in numpy.

Floats follow IEEE 754. Integers wrap. Truth values are uint8 0 and 1.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from attrs import evolve, frozen

from mlgraph.ir.dtypes import Array, DataType

_ERF_REACH = 28  # where erfc has underflowed
_ERF_STEPS = 1024  # table entries in each unit


@frozen
class Function:
    arity: int
    domain: Literal["float", "integer", "any"]
    compute: Callable[..., Any]
    is_test: bool = False


def _in_float64(compute: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: compute(*(x.astype(np.float64) for x in xs))


@functools.cache
def _tabulate(function: Callable[[float], float]) -> Array:
    steps = _ERF_REACH * _ERF_STEPS
    return np.array([function(step / _ERF_STEPS) for step in range(-steps, steps + 1)])


def _error_function(function: Callable[[float], float], slope: int, x: Array) -> Any:
    """math.erf (slope 1) or math.erfc (slope -1): the nearest tabulated value, and a series for the rest."""
    x = np.clip(x, -_ERF_REACH, _ERF_REACH)
    step = np.rint(np.fmax(x, -_ERF_REACH) * _ERF_STEPS)  # fmax finds NaN a place in the table
    width = x - step / _ERF_STEPS
    w, m = width**2, (x - width / 2) ** 2  # the integral of exp(-t^2), expanded about the middle of the interval
    integral = width * np.exp(-m) * (1 + w * ((m - 0.5) / 6 + w * ((m - 3) * m + 0.75) / 120))
    nearest = _tabulate(function)[step.astype(np.intp) + _ERF_REACH * _ERF_STEPS]
    return nearest + slope * 2 / math.sqrt(math.pi) * integral


def _erf(x: Array) -> Any:
    return np.copysign(_error_function(math.erf, 1, x), x)


def _gelu(x: Array) -> Any:
    x = np.maximum(x, -2 * _ERF_REACH)  # so that minus infinity gives the limit
    return 0.5 * x * _error_function(math.erfc, -1, x / -math.sqrt(2))


def _divide(a: Array, b: Array) -> Any:
    """Integer division truncates, and gives 0 for a divisor of 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    """A negative integer exponent truncates towards zero, like division."""
    if a.dtype.kind == "f":
        return np.power(a.astype(np.float64), b.astype(np.float64))
    negative = b < 0
    return np.where(negative & (np.abs(a) != 1), 0, np.power(a, np.where(negative, b & 1, b)))


FUNCTIONS: dict[str, Function] = {
    "abs": Function(1, "any", np.abs),
    "neg": Function(1, "any", np.negative),
    "sign": Function(1, "any", np.sign),
    "relu": Function(1, "any", lambda x: np.maximum(x, 0)),
    "floor": Function(1, "float", np.floor),
    "ceil": Function(1, "float", np.ceil),
    "round_even": Function(1, "float", np.rint),
    "sqrt": Function(1, "float", np.sqrt),
    "exp": Function(1, "float", _in_float64(np.exp)),
    "expm1": Function(1, "float", _in_float64(np.expm1)),
    "log": Function(1, "float", _in_float64(np.log)),
    "log1p": Function(1, "float", _in_float64(np.log1p)),
    "sin": Function(1, "float", _in_float64(np.sin)),
    "cos": Function(1, "float", _in_float64(np.cos)),
    "tan": Function(1, "float", _in_float64(np.tan)),
    "atan": Function(1, "float", _in_float64(np.arctan)),
    "tanh": Function(1, "float", _in_float64(np.tanh)),
    "erf": Function(1, "float", _in_float64(_erf)),
    "gelu": Function(1, "float", _in_float64(_gelu)),
    "sigmoid": Function(1, "float", _in_float64(lambda x: 1 / (1 + np.exp(-x)))),
    "softplus": Function(1, "float", _in_float64(lambda x: np.logaddexp(x, 0))),
    "add": Function(2, "any", np.add),
    "sub": Function(2, "any", np.subtract),
    "mul": Function(2, "any", np.multiply),
    "div": Function(2, "any", _divide),
    "rem": Function(2, "any", np.fmod),  # takes the sign of the dividend; 0 for an integer divisor of 0
    "pow": Function(2, "any", _power),
    "max": Function(2, "any", np.maximum),
    "min": Function(2, "any", np.minimum),
    "bit_not": Function(1, "integer", np.invert),
    "bit_and": Function(2, "integer", np.bitwise_and),
    "bit_or": Function(2, "integer", np.bitwise_or),
    "bit_xor": Function(2, "integer", np.bitwise_xor),
    "shift_left": Function(2, "integer", np.left_shift),  # by the width or more, every bit is shifted out
    "shift_right": Function(2, "integer", np.right_shift),
    "equal": Function(2, "any", np.equal, is_test=True),
    "not_equal": Function(2, "any", np.not_equal, is_test=True),
    "lesser": Function(2, "any", np.less, is_test=True),
    "lesser_or_equal": Function(2, "any", np.less_equal, is_test=True),
    "is_nan": Function(1, "float", np.isnan, is_test=True),
    "is_infinite": Function(1, "float", np.isinf, is_test=True),
}
# The compiler's second names for some functions, under which a shader keeps subnormals that its driver would flush.
GRADUAL = {f"gradual_{name}": name for name in ("abs", "neg", "sqrt", "add", "sub", "mul", "div", "max", "min")}
FUNCTIONS |= {gradual: evolve(FUNCTIONS[name], domain="float") for gradual, name in GRADUAL.items()}


def apply(function: str, dtype: DataType, *operands: Array) -> Array:
    """The result, of `dtype`, of one of FUNCTIONS or of "where", "cast", "narrow" or "bitcast"."""
    if function == "narrow":  # float32 as float16, rounded only when stored
        return operands[0]
    if function == "cast":
        return _cast(operands[0], dtype)
    if function == "bitcast":
        return operands[0].view(dtype.numpy)
    compute = np.where if function == "where" else FUNCTIONS[function].compute
    return np.asarray(compute(*operands)).astype(dtype.working, copy=False)


def _cast(x: Array, dtype: DataType) -> Array:
    """Integers wrap. A float becomes an integer by truncating and saturating, and NaN becomes 0."""
    if x.dtype.kind == "f" and not dtype.is_float:
        above = x >= float(dtype.highest + 1)
        inside = np.where(above | np.isnan(x), 0, np.maximum(x, dtype.lowest)).astype(dtype.working)
        return np.where(above, dtype.working.type(dtype.highest), inside)
    return x.astype(dtype.numpy).astype(dtype.working, copy=False)


def identity(combiner: str, dtype: DataType) -> int | float:
    """The value that a reduction starts from."""
    return {"add": 0, "mul": 1, "max": dtype.lowest, "min": dtype.highest}[combiner]
