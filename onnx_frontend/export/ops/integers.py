"""Integer arithmetic where ONNX leaves the result open: division by zero, overflow, and long shifts."""

from __future__ import annotations

import numpy as np

from onnx_frontend.export.writer import Value, Writer, element_of, limits_of


def _is_signed(x: Value) -> bool:
    return x.data_type.startswith("int")


def divide(w: Writer, a: Value, b: Value) -> Value:
    """Dividing by 0, or the least integer by -1, would stop a run. For both divisors the product is the answer."""
    if b.constant and not np.isin(b.constant.array(), (0, -1)).any():
        return w.op("Div", a, b)
    is_special = w.op("Equal", b, 0)
    if _is_signed(b):
        is_special = w.op("Or", is_special, w.op("Equal", b, -1))
    return w.op("Where", is_special, w.op("Mul", a, b), w.op("Div", a, w.op("Where", is_special, 1, b)))


def remainder(w: Writer, a: Value, b: Value) -> Value:
    return w.op("Where", w.op("Equal", b, 0), 0, w.op("Sub", a, w.op("Mul", divide(w, a, b), b)))


def power(w: Writer, a: Value, b: Value) -> Value:
    """By repeated squaring, since runtimes compute Pow in floating point."""
    bits = element_of(b.data_type).bits - _is_signed(b)
    if b.constant and (exponents := b.constant.array()).min(initial=0) >= 0:
        bits = max(int(exponents.max(initial=0)).bit_length(), 1)
    result, square = w.scalar(1, a.data_type), a
    for bit in range(bits):
        is_clear = w.op("Equal", w.op("BitwiseAnd", b, 1 << bit), 0)
        result, square = w.op("Mul", result, w.op("Where", is_clear, 1, square)), w.op("Mul", square, square)
    if not _is_signed(b):
        return result
    is_fraction = w.op("And", w.op("Less", b, 0), w.op("Not", w.op("Equal", w.op("Abs", a), 1)))
    return w.op("Where", is_fraction, 0, result)


def shift(w: Writer, a: Value, b: Value, direction: str) -> Value:
    """BitShift takes only unsigned types, and only shifts that are shorter than the type."""
    unsigned, bits = f"u{a.data_type.removeprefix('u')}", element_of(a.data_type).bits
    # A negative number shifts right as its complement does.
    is_arithmetic = direction == "RIGHT" and _is_signed(a)
    sign = w.op("Neg", w.cast(w.op("Less", a, 0), a.data_type)) if is_arithmetic else None
    count, source = w.cast(b, unsigned), w.cast(w.op("BitwiseXor", a, sign) if sign else a, unsigned)
    shifted = w.op("BitShift", source, w.op("BitwiseAnd", count, bits - 1), direction=direction)
    result = w.cast(w.op("Mul", shifted, w.cast(w.op("Less", count, bits), unsigned)), a.data_type)
    return w.op("BitwiseXor", result, sign) if sign else result


def truncated(w: Writer, x: Value, data_type: str) -> Value:
    """A float as an integer, saturating, with NaN as 0. Cast alone is undefined for those."""
    (low, high), x = limits_of(data_type), w.wide(x)
    carrier = "int8" if data_type.endswith("int4") else data_type  # Cast rounds to 4 bits, and truncates to others
    highest = element_of(x.data_type).numpy.type(high)
    highest = highest if int(highest) <= high else np.nextafter(highest, 0)
    inside = w.cast(w.op("Clip", w.op("Where", w.op("IsNaN", x), 0, x), low, float(highest)), carrier)
    if int(highest) == high:
        return inside
    return w.op("Add", inside, w.op("Mul", w.cast(w.op("Greater", x, float(highest)), carrier), high - int(highest)))
