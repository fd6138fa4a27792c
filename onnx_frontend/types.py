"""ONNX's element types, and the WebNN types that carry them. All reconciliation of the two is here."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt
from attrs import frozen
from onnx import TensorProto

from mlgraph import MLGraphBuilder, MLOperand
from onnx_frontend import minifloats
from onnx_frontend.errors import ModelError, UnsupportedError
from onnx_frontend.minifloats import with_number

Array: TypeAlias = npt.NDArray[Any]


@frozen(eq=False)
class ElementType:
    code: int
    name: str
    numpy: np.dtype[Any]
    carrier: str

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """Types compare by identity, so an unpickled one must be the same object."""
        return from_code, (self.code,)

    @property
    def is_float(self) -> bool:
        """Whether it is a floating-point type that operators compute with."""
        return self.carrier.startswith("float")

    @property
    def is_minifloat(self) -> bool:
        """Whether it is a float of 8 or 4 bits, whose carrier holds those bits rather than its value."""
        return self.name.startswith("float") and not self.is_float

    @property
    def bits(self) -> int:
        return 4 if self.carrier.endswith("int4") else 8 * self.numpy.itemsize

    def carried(self, array: Array) -> Array:
        """An array of this type, as its carrier."""
        carrier = getattr(ml_dtypes, self.carrier, self.carrier)
        if self.is_minifloat:
            return array.astype(self.numpy, copy=False).view(carrier)
        return array.astype(carrier, copy=False)

    def restored(self, array: Array) -> Array:
        return array.view(self.numpy) if self.is_minifloat else array.astype(self.numpy, copy=False)


def _element_type(name: str, numpy: Any, carrier: str = "") -> ElementType:
    return ElementType(getattr(TensorProto, name.upper()), name, np.dtype(numpy), carrier or np.dtype(numpy).name)


FLOAT = _element_type("float", np.float32)
FLOAT16 = _element_type("float16", np.float16)
BFLOAT16 = _element_type("bfloat16", ml_dtypes.bfloat16, "float32")
DOUBLE = _element_type("double", np.float64)
BOOL = _element_type("bool", np.bool_, "uint8")
INT4 = _element_type("int4", ml_dtypes.int4)
UINT4 = _element_type("uint4", ml_dtypes.uint4)
INT8 = _element_type("int8", np.int8)
UINT8 = _element_type("uint8", np.uint8)
INT16 = _element_type("int16", np.int16, "int32")
UINT16 = _element_type("uint16", np.uint16, "uint32")
INT32 = _element_type("int32", np.int32)
UINT32 = _element_type("uint32", np.uint32)
INT64 = _element_type("int64", np.int64)
UINT64 = _element_type("uint64", np.uint64)
FLOAT8E4M3FN = _element_type("float8e4m3fn", ml_dtypes.float8_e4m3fn, "uint8")
MINIFLOATS = (
    FLOAT8E4M3FN,
    _element_type("float8e4m3fnuz", ml_dtypes.float8_e4m3fnuz, "uint8"),
    _element_type("float8e5m2", ml_dtypes.float8_e5m2, "uint8"),
    _element_type("float8e5m2fnuz", ml_dtypes.float8_e5m2fnuz, "uint8"),
    _element_type("float8e8m0", ml_dtypes.float8_e8m0fnu, "uint8"),
    _element_type("float4e2m1", ml_dtypes.float4_e2m1fn, "uint4"),
)

_INTEGERS = (INT4, UINT4, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64)
ALL = (FLOAT, FLOAT16, BFLOAT16, DOUBLE, BOOL, *_INTEGERS, *MINIFLOATS)
INDICES = (INT32, INT64)
BY_NUMPY = {element.numpy.name: element for element in ALL}
_BY_CODE = {element.code: element for element in ALL}
# The names of ONNX's other types.
REFUSED = {code: name.lower() for name, code in TensorProto.DataType.items() if code and code not in _BY_CODE}


def from_code(code: int) -> ElementType:
    """The type of a TensorProto.DataType number."""
    if code in _BY_CODE:
        return _BY_CODE[code]
    if code in REFUSED:
        raise UnsupportedError(f"the data type {REFUSED[code]} is not supported")
    raise ModelError(f"{code} is not an ONNX data type")


def as_numbers(builder: MLGraphBuilder, x: MLOperand, element: ElementType | None) -> MLOperand:
    """An operand of type `element` on a carrier that holds its values: float32, if it is a minifloat."""
    return minifloats.decode(builder, x, element.numpy) if element and element.is_minifloat else x


def convert(builder: MLGraphBuilder, x: MLOperand, target: ElementType) -> MLOperand:
    """ONNX's Cast, from numbers on any carrier: the result holds only values of `target`."""
    if target.is_minifloat:
        return minifloats.encode(builder, x, target.numpy)
    if target is BOOL:
        x = builder.cast(x, "int32") if x.data_type.endswith("int4") else x
        return builder.not_equal(x, builder.constant(x.data_type, 0))
    if x.data_type.startswith("float") and not target.is_float and target.bits < 32:
        # By way of int32, so that values out of range wrap, as they do in onnxruntime.
        x = builder.cast(builder.round_even(x) if target.bits == 4 else x, "int32")
    if x.data_type != target.carrier:
        x = builder.cast(x, target.carrier)
    if target is UINT16:
        return with_number(builder, "bit_and", x, 0xFFFF)
    if target is INT16:
        return with_number(builder, "shift_right", with_number(builder, "shift_left", x, 16), 16)
    if target is BFLOAT16:
        bits = builder.ext.bitcast(x, "uint32")
        to_even = with_number(builder, "bit_and", with_number(builder, "shift_right", bits, 16), 1)
        rounded = with_number(builder, "bit_and", bits + to_even + 0x7FFF, 0xFFFF0000)
        return builder.where(builder.is_nan(x), x, builder.ext.bitcast(rounded, "float32"))
    return x


def reconcile(builder: MLGraphBuilder, x: MLOperand, target: ElementType) -> MLOperand:
    """A translation's result as a value of its ONNX type: on the right carrier, wrapped or rounded to fit."""
    is_exact = x.data_type == target.carrier and target not in (INT16, UINT16, BFLOAT16)
    return x if is_exact else convert(builder, x, target)
