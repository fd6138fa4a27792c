"""WGSL expressions for the scalar functions of `mlgraph.ir.functions`, on values held as `types` describes.

A function is a call of `<type>_<function>` where the library defines that, and otherwise one of WGSL's operators.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from mlgraph.compiler.wgsl import library
from mlgraph.compiler.wgsl.types import value_type
from mlgraph.ir.dtypes import DataType
from mlgraph.ir.functions import FUNCTIONS

_OPERATORS = {
    "abs": "abs({0})",
    "neg": "-{0}",
    "sign": "sign({0})",
    "floor": "floor({0})",
    "ceil": "ceil({0})",
    "round_even": "round({0})",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
    "bit_not": "~{0}",
    "bit_and": "{0} & {1}",
    "bit_or": "{0} | {1}",
    "bit_xor": "{0} ^ {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "lesser": "{0} < {1}",
    "lesser_or_equal": "{0} <= {1}",
}
# These can leave the range of a narrow integer type.
_WRAPPING = {"abs", "neg", "add", "sub", "mul", "div", "pow", "bit_not", "shift_left"}
_VARIABLE = re.compile(r"[A-Za-z_][\w.\[\]]*")
_FLOAT_ZERO = re.compile(r"\(?-?0(\.0*)?f\)?")


def apply(function: str, source: DataType, result: DataType, operands: Sequence[str]) -> str:
    """One of FUNCTIONS, or "where", "cast", "narrow" or "bitcast", on variables or typed literals.

    `source` is the type of the last operand. `library.definitions` supplies whatever the expression calls.
    """
    if function == "where":
        return "select({2}, {1}, {0} != 0u)".format(*operands)
    if function == "narrow":
        return operands[0]
    if function == "cast":
        return _cast(operands[0], source, result)
    if function == "bitcast":
        return _bitcast(operands[0], source, result)
    expression = _call(function, source, operands)
    if FUNCTIONS[function].is_test:
        return f"u32({expression})"
    return _wrap(expression, result) if function in _WRAPPING else expression


def _prefix(dtype: DataType) -> str:
    return value_type(dtype) if dtype.bits < 64 else "i64" if dtype.is_signed else "u64"


def _call(function: str, dtype: DataType, operands: Sequence[str]) -> str:
    if function in ("abs", "relu") and not dtype.is_signed:
        return operands[0]
    # Compilers fold x * 0 and 0 / x as if x were an ordinary number, and x / 0 to anything.
    if dtype.is_float and function in ("mul", "div") and any(map(_FLOAT_ZERO.fullmatch, operands)):
        function += "_with_zero"
    if dtype is DataType.FLOAT16 and library.defines(f"f32_{function}_for_half"):
        function += "_for_half"
    # Where signedness makes no difference, int64 shares the function of uint64.
    for prefix in (_prefix(dtype), "u64") if dtype.bits == 64 else (_prefix(dtype),):
        if library.defines(f"{prefix}_{function}"):
            return f"{prefix}_{function}({', '.join(operands)})"
    if dtype.bits < 64 and not any(map(_VARIABLE.fullmatch, operands)):
        operands = [f"{value_type(dtype)}_at_run_time({operands[0]})", *operands[1:]]
    return _OPERATORS[function].format(*operands)


def _wrap(x: str, dtype: DataType) -> str:
    """A 32-bit integer, brought into the range of a narrower type of its signedness."""
    if dtype.is_float or dtype.bits >= 32:
        return x
    return f"i32_wrap({x}, {dtype.bits}u)" if dtype.is_signed else f"({x}) & {dtype.highest}u"


def _bitcast(x: str, source: DataType, result: DataType) -> str:
    if not (source.is_float or result.is_float):
        return _cast(x, source, result)
    if source.is_float:
        return f"f32_bits({x})" if result is DataType.UINT32 else f"bitcast<i32>(f32_bits({x}))"
    return f"f32_from_bits({_cast(x, source, DataType.UINT32)})"


def _cast(x: str, source: DataType, result: DataType) -> str:
    if result.is_float:
        if not source.is_float:
            is_wide = source.bits == 64 or source is DataType.UINT32
            x = f"f32_from_{_prefix(source)}({x})" if is_wide else f"f32({x})"
        return f"f32_round_to_half({x})" if result is DataType.FLOAT16 and source.bits > 16 else x
    if source.is_float:
        x = f"{_prefix(result)}_from_f32({x})"
        suffix = _prefix(result)[0]
        return x if result.bits >= 32 else f"clamp({x}, {result.lowest}{suffix}, {result.highest}{suffix})"
    if result.bits == 64:
        return x if source.bits == 64 else f"{_prefix(source)[0]}64_from_{_prefix(source)}({x})"
    word, word_type = (f"{x}.x", "u32") if source.bits == 64 else (x, value_type(source))
    if word_type != value_type(result):
        word = f"{value_type(result)}({word})"
    return word if result.lowest <= source.lowest and source.highest <= result.highest else _wrap(word, result)
