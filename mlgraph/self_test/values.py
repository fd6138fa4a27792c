"""Checks of what drivers most often get wrong: infinities and NaN, rounding, and the ends of the integer types."""

from __future__ import annotations

import functools
from collections.abc import Collection

import numpy as np

from mlgraph.builder import MLGraphBuilder
from mlgraph.ir.dtypes import Array
from mlgraph.ir.functions import FUNCTIONS, GRADUAL
from mlgraph.operand import MLOperand
from mlgraph.self_test.check import Check, Outputs

_INTEGERS = ("int8", "uint8", "int32", "uint32", "int64", "uint64")
_EXACT = ("abs", "neg", "sign", "relu", "floor", "ceil", "round_even", "max", "min", "rem")
# The loosest bound of the manual's, which is gelu's: 10 units in the last place.
_TOLERANCE = 10 * 2.0**-23


def _pairs(values: Array) -> list[Array]:
    return [np.repeat(values, len(values)), np.tile(values, len(values))]


def _float_pairs() -> list[Array]:
    sizes = np.array([0, 1e-20, 0.3, 0.5, 1, 1.5, 2, 2.5, 7.1, 80, 2**24, 1e38, np.inf, np.nan], np.float32)
    return _pairs(np.concatenate([sizes, -sizes]))


def _integer_pairs(dtype: str) -> list[Array]:
    limits = np.iinfo(dtype)
    ends = np.array([limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 3], dtype)
    return _pairs(np.concatenate([ends, np.array([0, 1, -1, 2, 3, -7, 8, 31, 32, 64, 2**24 + 1]).astype(dtype)]))


def _applied(names: Collection[str], b: MLGraphBuilder, *operands: MLOperand) -> Outputs:
    return {name: b.ext.apply(name, *operands[: FUNCTIONS[name].arity]) for name in names}


def _integer_functions(b: MLGraphBuilder, x: MLOperand, y: MLOperand) -> Outputs:
    names = [name for name, function in FUNCTIONS.items() if function.domain != "float"]
    return {**_applied(names, b, x, y), "as float32": b.cast(x, "float32")}


def _casts(b: MLGraphBuilder, x: MLOperand, y: MLOperand) -> Outputs:
    return {name: b.cast(x * y, name) for name in _INTEGERS}


def _near_halves() -> list[Array]:
    """Every eleventh float16, the tie between it and the next, and the floats on either side of that."""
    bits = np.append(np.arange(0, 0x7BFF, 11), 0x7BFF).astype(np.uint16)
    low, high = (x.view(np.float16).astype(np.float32) for x in (bits, bits + 1))
    ties = (low + np.minimum(high, 65536)) / 2
    sizes = np.concatenate([low, ties, np.nextafter(ties, low), np.nextafter(ties, high), [1e30, np.inf, np.nan]])
    return [np.concatenate([sizes, -sizes]).astype(np.float32)]


def _half_pairs() -> list[Array]:
    return _pairs(np.array([0, 6e-8, -3e-5, 0.1, -1 / 3, 1.001, 255.9, 65504, np.inf, -np.inf, np.nan], np.float16))


def _cancellations(b: MLGraphBuilder, x: MLOperand, y: MLOperand) -> Outputs:
    return {
        "rounded": x + 12582912.0 - 12582912.0,
        "less itself": x * y - x * y,
        "times zero": x * 0.0,
        "times a test": x * b.cast(y > 1, "float32"),
    }


def _masked_inputs(dtype: str, queries: int) -> list[Array]:
    """Masks that hide all but a late key, every key, and some, and then a NaN, an infinity and the lowest number."""
    rng = np.random.default_rng(0)
    mask = np.where(rng.random((queries, 200)) < 0.3, -np.inf, 0)
    mask[:2], mask[0, 150], mask[3, 7], mask[4, 180], mask[5] = -np.inf, 0, np.nan, np.inf, np.finfo(np.float32).min
    with np.errstate(over="ignore"):
        return [x.astype(dtype) for x in (rng.normal(size=(2, queries, 16)), rng.normal(size=(2, 200, 16)), mask)]


def _masked_attention(b: MLGraphBuilder, q: MLOperand, k: MLOperand, mask: MLOperand) -> Outputs:
    weights = b.softmax(q[..., ::-1] @ k.mT * 0.3 + mask, 2)
    return {
        "attended": b.softmax(q @ k.mT * 0.25 + mask, 2) @ k,
        "with NaN as zero": b.where(b.is_nan(weights), b.constant(q.data_type, 0), weights) @ k,
    }


def _masked_rows(b: MLGraphBuilder, mask: MLOperand) -> Outputs:
    return {
        "softmax": b.softmax(mask, 1),
        "max": b.reduce_max(mask[:5], axes=[1]),
        "min": b.reduce_min(mask[:5], axes=[1]),
        "sum": b.reduce_sum(mask[:5], axes=[1]),
        "arg_max": b.arg_max(mask, 1),
        "pooled": b.max_pool2d(mask[None, None, :5], window_dimensions=[1, 3]),
    }


_OF_FLOATS = [name for name, function in FUNCTIONS.items() if function.domain != "integer" and name not in GRADUAL]
_EXACT_OF_FLOATS = [name for name in _OF_FLOATS if name in _EXACT or FUNCTIONS[name].is_test]
_ROUNDED = [name for name in _OF_FLOATS if name not in _EXACT_OF_FLOATS]

FLOAT_CHECKS = (
    Check("exact functions of special values", functools.partial(_applied, _EXACT_OF_FLOATS), _float_pairs),
    Check("other functions of special values", functools.partial(_applied, _ROUNDED), _float_pairs, _TOLERANCE),
    Check("arithmetic that must not be simplified", _cancellations, _float_pairs),
    Check("casts to integers", _casts, _float_pairs),
    Check("casts to float16", lambda b, x: {"float16": b.cast(x, "float16")}, _near_halves),
    Check("arithmetic in float16", functools.partial(_applied, ("add", "mul", "max")), _half_pairs),
    Check("rows with infinities and NaN", _masked_rows, lambda: _masked_inputs("float32", 6)[2:], 2e-5, has_sums=True),
    *(
        Check(
            f"masks for {n} queries, {dtype}", _masked_attention, functools.partial(_masked_inputs, dtype, n), x, True
        )
        for dtype, n, x in (("float32", 40, 2e-5), ("float32", 6, 2e-5), ("float16", 40, 1e-2))
    ),
)
INTEGER_CHECKS = [
    Check(f"functions of {x}", _integer_functions, functools.partial(_integer_pairs, x)) for x in _INTEGERS
]
